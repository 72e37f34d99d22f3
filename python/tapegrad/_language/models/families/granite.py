"""Granite 3: Llama with four constant factors."""

from dataclasses import dataclass

from .... import nn
from ...._tensor import Tensor
from ..layers import MLP, Attention, Block
from ..layout import Layout, Scoring
from ._base import Decoder
from .llama import LlamaConfig


@dataclass(frozen=True, kw_only=True)
class GraniteConfig(LlamaConfig):
    embedding_multiplier: float = 1.0
    attention_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    logits_scaling: float = 1.0

    @property
    def embedding_scale(self) -> float:
        return self.embedding_multiplier

    def scoring(self, layer: int) -> Scoring:
        return super().scoring(layer)._replace(scale=self.attention_multiplier)


class GraniteBlock(Block):
    def __init__(self, config: GraniteConfig, layer: int) -> None:
        super().__init__(config, Attention(config, layer), MLP(config))
        self.multiplier = config.residual_multiplier

    def add(self, x: Tensor, update: Tensor) -> Tensor:
        return super().add(x, update * self.multiplier)


class Granite(Decoder):
    model_type, class_name, config_class = "granite", "GraniteForCausalLM", GraniteConfig
    config: GraniteConfig

    def _block(self, layer: int) -> nn.Module:
        return GraniteBlock(self.config, layer)

    def _hidden(self, ids: Tensor, layout: Layout) -> Tensor:
        # The head has no bias, so the logits can be divided on the narrow side of its product.
        return super()._hidden(ids, layout) / self.config.logits_scaling
