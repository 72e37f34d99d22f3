"""Language models: made from scratch or pretrained, read from and written for transformers."""

from .adapters.merging import merge_lora
from .adapters.switch import adapter_off
from .bundle import load
from .chats import as_batch, decode, encode_chat
from .completions import Completion, generate_batch
from .config import TransformerConfig
from .export import save
from .lora import add_lora
from .model import LanguageModel
from .transformer import Transformer
from .writing import generate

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
