"""Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values, and windows on the later layers if asked."""

from dataclasses import dataclass

from ...._support.settings import Range, setting
from ..layers import FULL, MLP, SLIDING, Attention, Block, DecoderConfig
from ._base import Decoder


@dataclass(frozen=True, kw_only=True)
class Qwen2Config(DecoderConfig):
    vocab_size: int = 151_936
    intermediate_size: int = 22_016
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 32_768
    use_sliding_window: bool = False
    sliding_window: int | None = setting(4096, within=Range(0, 2**31 - 1))
    max_window_layers: int = setting(28, within=Range(0))
    layer_types: tuple[str, ...] | None = None

    @property
    def window(self) -> int | None:
        if self.use_sliding_window and self.sliding_window == 0:
            raise ValueError("sliding_window must be at least 1 where use_sliding_window is true, but is 0")
        return self.sliding_window if self.use_sliding_window else None

    def usual_layer_type(self, layer: int) -> str:
        return SLIDING if self.window and layer >= self.max_window_layers else FULL


class Qwen2(Decoder):
    model_type, class_name, config_class = "qwen2", "Qwen2ForCausalLM", Qwen2Config

    def _block(self, layer: int) -> Block:
        return Block(self.config, Attention(self.config, layer, qkv_bias=True), MLP(self.config))
