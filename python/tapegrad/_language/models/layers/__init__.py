"""The layers that models are built from."""

from .attention import Attention, SelfAttention, attend
from .config import FULL, SLIDING, Config, DecoderConfig, Dropouts, Tower
from .decoder import Block, RunBlock, Stack, dropped
from .mlp import ACTIVATIONS, MLP
from .options import NotNative, Options, activation_named, unmatched, unsupported
from .rope import Angles, Rope
from .weights import Embedding, Linear, Norm, unset, widened

__all__ = [
    "ACTIVATIONS", "FULL", "MLP", "SLIDING", "Angles", "Attention", "Block", "Config", "DecoderConfig", "Dropouts",
    "Embedding", "Linear", "Norm", "NotNative", "Options", "Rope", "RunBlock", "SelfAttention", "Stack", "Tower",
    "activation_named", "attend", "dropped", "unmatched", "unset", "unsupported", "widened",
]  # fmt: skip
