"""Llama 2 and 3, SmolLM2 and TinyLlama."""

from dataclasses import dataclass

from ..layers import MLP, Attention, Block, DecoderConfig
from ._base import Decoder


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(DecoderConfig):
    attention_bias: bool = False
    mlp_bias: bool = False


class Llama(Decoder):
    model_type, class_name, config_class = "llama", "LlamaForCausalLM", LlamaConfig

    def _block(self, layer: int) -> Block:
        return Block(self.config, Attention(self.config, layer), MLP(self.config))
