"""Qwen3: Qwen2 with a norm on each head's queries and keys, in place of the biases."""

from dataclasses import dataclass

from ..layers import MLP, Attention, Block
from ._base import Decoder
from .qwen2 import Qwen2Config


@dataclass(frozen=True, kw_only=True)
class Qwen3Config(Qwen2Config):
    head_dim: int = 128
    attention_bias: bool = False


class Qwen3(Decoder):
    model_type, class_name, config_class = "qwen3", "Qwen3ForCausalLM", Qwen3Config

    def _block(self, layer: int) -> Block:
        return Block(self.config, Attention(self.config, layer, qk_norm=True), MLP(self.config))
