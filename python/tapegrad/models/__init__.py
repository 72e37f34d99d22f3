"""Language models: made from scratch or pretrained, read from and written for transformers."""

from .._language.models import (
    Completion,
    LanguageModel,
    Transformer,
    TransformerConfig,
    adapter_off,
    add_lora,
    as_batch,
    decode,
    encode_chat,
    generate,
    generate_batch,
    load,
    merge_lora,
    save,
)

__all__ = [
    "Completion",
    "LanguageModel",
    "Transformer",
    "TransformerConfig",
    "adapter_off",
    "add_lora",
    "as_batch",
    "decode",
    "encode_chat",
    "generate",
    "generate_batch",
    "load",
    "merge_lora",
    "save",
]
