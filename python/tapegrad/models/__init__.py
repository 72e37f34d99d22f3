"""Language models: one transformer for several families, read from and written for transformers."""

from .._language.models import Transformer, TransformerConfig, adapter_off, add_lora, generate, load, merge_lora, save

__all__ = ["Transformer", "TransformerConfig", "adapter_off", "add_lora", "generate", "load", "merge_lora", "save"]
