"""SmolLM3: Llama in which every fourth layer is told no positions."""

from dataclasses import dataclass

from ...._support.settings import setting
from ..layers import FULL, MLP, SLIDING, Attention, Block, Rope
from ..layers.config import POSITIONS
from ._base import Decoder
from .llama import LlamaConfig


@dataclass(frozen=True, kw_only=True)
class SmolLM3Config(LlamaConfig):
    vocab_size: int = 128_256
    hidden_size: int = 2048
    num_hidden_layers: int = 36
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 4
    max_position_embeddings: int = 32_768
    rope_theta: float | None = 2_000_000.0
    pad_token_id: int | None = 128_004
    tie_word_embeddings: bool = True
    # Despite the name, 1 for each layer that has RoPE.
    no_rope_layers: tuple[int, ...] | None = None
    no_rope_layer_interval: int = 4
    use_sliding_window: bool = False
    sliding_window: int | None = setting(None, within=POSITIONS)
    layer_types: tuple[str, ...] | None = None

    @property
    def window(self) -> int | None:
        return self.sliding_window if self.use_sliding_window else None

    def has_rope(self, layer: int) -> bool:
        if self.no_rope_layers is None:
            return (layer + 1) % self.no_rope_layer_interval != 0
        if len(self.no_rope_layers) < self.layers:
            raise ValueError(f"no_rope_layers must have an entry for each of {self.layers} layers")
        return bool(self.no_rope_layers[layer])

    def usual_layer_type(self, layer: int) -> str:
        return FULL if self.window is None or self.has_rope(layer) else SLIDING

    def rope(self, layer: int) -> Rope | None:
        return super().rope(layer) if self.has_rope(layer) else None


class SmolLM3(Decoder):
    model_type, class_name, config_class = "smollm3", "SmolLM3ForCausalLM", SmolLM3Config

    def _block(self, layer: int) -> Block:
        return Block(self.config, Attention(self.config, layer), MLP(self.config))
