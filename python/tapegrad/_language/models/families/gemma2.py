"""Gemma 2: Gemma with norms after attention and the MLP too, soft caps, and a window on every other layer."""

from dataclasses import dataclass
from typing import ClassVar

from .... import nn
from ...._tensor import Tensor
from ..layers import FULL, MLP, SLIDING, Angles, Attention, Block, DecoderConfig, activation_named
from ..layout import Layout, Scoring
from ._base import Decoder
from .gemma import SharedGemmaConfig


@dataclass(frozen=True, kw_only=True)
class LaterGemmaConfig(SharedGemmaConfig):
    """What the generations from the second on have."""

    hidden_size: int = 2304
    intermediate_size: int = 9216
    num_hidden_layers: int = 26
    num_attention_heads: int = 8
    num_key_value_heads: int = 4
    hidden_activation: str = "gelu_pytorch_tanh"
    sliding_window: int | None = 4096
    layer_types: tuple[str, ...] | None = None
    final_logit_softcapping: float | None = None

    @property
    def activation(self) -> str:
        return activation_named("hidden_activation", self.hidden_activation)

    @property
    def logit_cap(self) -> float | None:
        return self.final_logit_softcapping


@dataclass(frozen=True, kw_only=True)
class Gemma2Config(LaterGemmaConfig):
    query_pre_attn_scalar: float = 256
    attn_logit_softcapping: float | None = 50.0
    final_logit_softcapping: float | None = 30.0

    def usual_layer_type(self, layer: int) -> str:
        return FULL if layer % 2 else SLIDING

    def scoring(self, layer: int) -> Scoring:
        return super().scoring(layer)._replace(scale=self.query_pre_attn_scalar**-0.5, cap=self.attn_logit_softcapping)


class Gemma2Block(Block):
    """Here `post_attention_layernorm` is what its name says."""

    def __init__(self, config: DecoderConfig, attention: nn.Module, mlp: nn.Module) -> None:
        super().__init__(config, attention, mlp, mlp_norm="pre_feedforward_layernorm")
        self.post_attention_layernorm, self.post_feedforward_layernorm = config.norm(), config.norm()

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        x = self.add(x, self.post_attention_layernorm(self.self_attn(self.input_layernorm(x), angles, layout)))
        return self.add(x, self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x))))


class Gemma2(Decoder):
    model_type, class_name, config_class = "gemma2", "Gemma2ForCausalLM", Gemma2Config
    _roles: ClassVar[dict[str, str]] = Decoder._roles | {
        "post_attention_layernorm": "attention_post_norm",
        "pre_feedforward_layernorm": "mlp_norm",
        "post_feedforward_layernorm": "mlp_post_norm",
    }

    def _block(self, layer: int) -> Block:
        return Gemma2Block(self.config, Attention(self.config, layer), MLP(self.config))
