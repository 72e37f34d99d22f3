"""Mistral 7B, Nemo and Small: Llama with no biases, and one window for all layers or for those in `layer_types`."""

from dataclasses import dataclass
from typing import ClassVar

from ...._support.settings import setting
from ..layers import MLP, Attention, Block, DecoderConfig, unmatched
from ..layers.config import POSITIONS
from ._base import Decoder


@dataclass(frozen=True, kw_only=True)
class MinistralConfig(DecoderConfig):
    intermediate_size: int = 14_336
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 131_072
    sliding_window: int | None = setting(4096, within=POSITIONS)
    layer_types: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class MistralConfig(MinistralConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        # transformers takes a `mistral` that has these for a `ministral`, but not beside a tower.
        if self.tower and self.layer_types:
            raise unmatched("text_config.layer_types", list(self.layer_types))


class Mistral(Decoder):
    model_type, class_name = "mistral", "MistralForCausalLM"
    config_class: ClassVar[type[MinistralConfig]] = MistralConfig

    def _block(self, layer: int) -> Block:
        return Block(self.config, Attention(self.config, layer), MLP(self.config))
