"""Qwen3.5: gated delta layers, with gated attention in every fourth. Its norms scale by 1 + w."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from .... import _core, nn
from ...._tensor import Tensor
from ....nn import functional as F
from ..layers import ACTIVATIONS, FULL, MLP, Angles, Attention, DecoderConfig, Linear, Norm, Tower, dropped, unset
from ..layers.convolution import ShortConvolution
from ..layers.delta import delta_rule, in_spans
from ..layout import Layout, State
from ._base import Decoder

LINEAR = "linear_attention"
# transformers makes the text model alone of such a checkpoint, from `text_config`.
TOWER = Tower("qwen3_5", "qwen3_5_text", ("visual",), body="model.", tied=None)


@dataclass(frozen=True, kw_only=True)
class Qwen35Config(DecoderConfig):
    vocab_size: int = 248_320
    intermediate_size: int = 12_288
    num_attention_heads: int = 16
    num_key_value_heads: int = 4
    head_dim: int = 256
    max_position_embeddings: int = 32_768
    attention_bias: bool = False
    partial_rotary_factor: float | None = 0.25
    layer_types: tuple[str, ...] | None = None
    full_attention_interval: int = 4
    linear_conv_kernel_dim: int = 4
    linear_key_head_dim: int = 128
    linear_value_head_dim: int = 128
    linear_num_key_heads: int = 16
    linear_num_value_heads: int = 32

    norm_kind = "gemma"
    known_layer_types = (FULL, LINEAR)
    rotates_part = True
    # These share the frequencies among an image's three axes, on all of which a token of text stands alike.
    other_rope_options = ("mrope_section", "mrope_interleaved")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (heads := self.linear_num_value_heads) % (groups := self.linear_num_key_heads):
            raise ValueError(f"linear_num_value_heads, {heads}, must be a multiple of linear_num_key_heads, {groups}")

    def usual_layer_type(self, layer: int) -> str:
        return LINEAR if (layer + 1) % self.full_attention_interval else FULL


class GatedAttention(Attention):
    """Each head's query comes with a gate for its output."""

    def __init__(self, config: DecoderConfig, layer: int) -> None:
        super().__init__(config, layer, qk_norm=True)
        self.q_proj = Linear(config.width, 2 * config.heads * self.head_size, config.attention_bias)

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        query, gate = self.q_proj(x).unflatten(2, (-1, 2, self.head_size)).unbind(3)
        key, value = self.heads(self.k_proj(x)), self.heads(self.v_proj(x))
        attended = self.attend(self.q_norm(query), self.k_norm(key), value, angles, layout)
        out: Tensor = self.o_proj(attended * gate.sigmoid().flatten(2))
        return out


class GatedDeltaNet(nn.Module):
    """A short convolution and the delta rule, in attention's place."""

    def __init__(self, config: Qwen35Config, layer: int) -> None:
        super().__init__()
        self.layer, self.activation, heads = layer, config.activation, config.linear_num_value_heads
        self.key_size, self.value_size = config.linear_key_head_dim, config.linear_value_head_dim
        keys, values = config.linear_num_key_heads * self.key_size, heads * self.value_size
        self.sizes = [keys, keys, values]
        self.dt_bias, self.A_log = unset(heads), unset(heads)
        self.conv1d = ShortConvolution(sum(self.sizes), config.linear_conv_kernel_dim)
        self.norm, self.out_proj = Norm(self.value_size, config.rms_norm_eps), Linear(values, config.width)
        self.in_proj_qkv, self.in_proj_z = Linear(config.width, sum(self.sizes)), Linear(config.width, values)
        self.in_proj_b, self.in_proj_a = Linear(config.width, heads), Linear(config.width, heads)

    def unit_heads(self, x: Tensor) -> Tensor:
        """Each head divided by its length."""
        heads = x.unflatten(2, (-1, self.key_size))
        return heads * ((heads * heads).sum(-1, keepdim=True) + 1e-6).rsqrt()

    def step(self, state: State | None, qkv: Tensor, log_decay: Tensor, rate: Tensor) -> tuple[Tensor, State]:
        mixed, tail = self.conv1d(state and state[:1], qkv)
        query, key, value = _core.split(ACTIVATIONS[self.activation](mixed), self.sizes, 2)
        query, key = self.unit_heads(query) * self.key_size**-0.5, self.unit_heads(key)
        value = value.unflatten(2, (-1, self.value_size))
        output, memory = delta_rule(state and state[1:], query, key, value, log_decay, rate)
        return output, tail + memory

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        log_decay = -self.A_log.exp() * F.softplus(self.in_proj_a(x) + self.dt_bias)
        inputs = self.in_proj_qkv(x), log_decay, self.in_proj_b(x).sigmoid()
        heads = layout.scan(self.layer, partial(in_spans, self.step), *inputs)
        out: Tensor = self.out_proj(_core.gated(self.in_proj_z(x), self.norm(heads).flatten(2), "silu"))
        return out


class Qwen35Block(nn.Module):
    def __init__(self, config: Qwen35Config, layer: int, mlp: nn.Module) -> None:
        super().__init__()
        self.is_linear, self.dropout = config.layer_type(layer) == LINEAR, config.dropouts.residual
        if self.is_linear:
            self.linear_attn = GatedDeltaNet(config, layer)
        else:
            self.self_attn = GatedAttention(config, layer)
        self.mlp, self.input_layernorm, self.post_attention_layernorm = mlp, config.norm(), config.norm()

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        normed = self.input_layernorm(x)
        update = self.linear_attn(normed, layout) if self.is_linear else self.self_attn(normed, angles, layout)
        x = x + dropped(update, self.dropout, self.training)
        return x + dropped(self.mlp(self.post_attention_layernorm(x)), self.dropout, self.training)


class Qwen35(Decoder):
    model_type, class_name, config_class = "qwen3_5_text", "Qwen3_5ForCausalLM", Qwen35Config
    _roles: ClassVar[dict[str, str]] = Decoder._roles | {"linear_attn": "attention", "out_proj": "out"}

    config: Qwen35Config

    def _block(self, layer: int) -> Qwen35Block:
        return Qwen35Block(self.config, layer, MLP(self.config))

    def _is_unused(self, name: str) -> bool:
        # A head that drafts several tokens at once.
        return name.startswith("model.mtp.")
