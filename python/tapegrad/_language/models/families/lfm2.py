"""LFM2: gated short convolutions, with attention in a few layers."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

from .... import _core, nn
from ...._support.settings import ANY_NUMBER, setting
from ...._tensor import Tensor
from ..layers import FULL, Angles, DecoderConfig, Dropouts, Linear, Norm, Options, SelfAttention, Stack, dropped
from ..layers.convolution import ShortConvolution
from ..layout import Layout
from ._base import Decoder

CONV = "conv"


@dataclass(frozen=True, kw_only=True)
class SharedLfm2Config(DecoderConfig):
    """What it has with experts too. transformers reads neither `hidden_act` nor `attention_dropout` here."""

    vocab_size: int = 65_536
    num_key_value_heads: int = 8
    max_position_embeddings: int = 128_000
    norm_eps: float = 1e-5
    rope_theta: float | None = 1_000_000.0
    tie_word_embeddings: bool = True
    pad_token_id: int | None = 0
    conv_bias: bool = False
    conv_L_cache: int = 3
    layer_types: tuple[str, ...] | None = None

    known_layer_types = (FULL, CONV)

    @classmethod
    def from_json(cls, options: Options) -> Self:
        if "tie_embedding" in options:
            options = {**options, "tie_word_embeddings": options["tie_embedding"]}
        return super().from_json(options)

    @property
    def _published_dropouts(self) -> Dropouts:
        return Dropouts()

    def norm(self, size: int | None = None) -> Norm:
        return Norm(size or self.width, self.norm_eps)


@dataclass(frozen=True, kw_only=True)
class Lfm2Config(SharedLfm2Config):
    hidden_size: int = 2560
    intermediate_size: int = 12_288
    block_ff_dim: int | None = None
    block_auto_adjust_ff_dim: bool = True
    block_ffn_dim_multiplier: float = 1.0
    block_multiple_of: int = 256
    full_attn_idxs: tuple[int, ...] | None = setting(None, within=ANY_NUMBER)

    def usual_layer_type(self, layer: int) -> str:
        return FULL if self.full_attn_idxs is None or layer in self.full_attn_idxs else CONV

    @property
    def mlp_size(self) -> int:
        size = self.block_ff_dim or self.intermediate_size
        if not self.block_auto_adjust_ff_dim:
            return size
        size = int(self.block_ffn_dim_multiplier * (2 * size // 3))
        return math.ceil(size / self.block_multiple_of) * self.block_multiple_of


class Lfm2Attention(SelfAttention):
    """Qwen3's, under other names."""

    def __init__(self, config: DecoderConfig, layer: int) -> None:
        size, width = config.head_size(layer), config.width
        super().__init__(layer, size, config.scoring(layer))
        queries, keys = config.heads * size, config.kv_heads(layer) * size
        self.q_proj, self.k_proj, self.v_proj = Linear(width, queries), Linear(width, keys), Linear(width, keys)
        self.out_proj = Linear(queries, width)
        self.q_layernorm, self.k_layernorm = config.norm(size), config.norm(size)

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        query, key = self.q_layernorm(self.heads(self.q_proj(x))), self.k_layernorm(self.heads(self.k_proj(x)))
        out: Tensor = self.out_proj(self.attend(query, key, self.heads(self.v_proj(x)), angles, layout))
        return out


class GatedConvolution(nn.Module):
    def __init__(self, config: SharedLfm2Config, layer: int) -> None:
        super().__init__()
        self.layer, width, bias = layer, config.width, config.conv_bias
        self.conv = ShortConvolution(width, config.conv_L_cache, bias)
        self.in_proj, self.out_proj = Linear(width, 3 * width, bias), Linear(width, width, bias)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        gate_in, gate_out, values = self.in_proj(x).chunk(3, 2)
        out: Tensor = self.out_proj(gate_out * layout.scan(self.layer, self.conv, gate_in * values))
        return out


class FeedForward(nn.Module):
    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.w1, self.w3, self.w2 = Linear(width, size), Linear(width, size), Linear(size, width)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.w2(_core.gated(self.w1(x), self.w3(x), "silu"))
        return out


class Lfm2Block(nn.Module):
    def __init__(self, config: SharedLfm2Config, layer: int, feed_forward: nn.Module) -> None:
        super().__init__()
        self.convolves, self.dropout = config.layer_type(layer) == CONV, config.dropouts.residual
        if self.convolves:
            self.conv = GatedConvolution(config, layer)
        else:
            self.self_attn = Lfm2Attention(config, layer)
        self.feed_forward, self.operator_norm, self.ffn_norm = feed_forward, config.norm(), config.norm()

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        normed = self.operator_norm(x)
        update = self.conv(normed, layout) if self.convolves else self.self_attn(normed, angles, layout)
        x = x + dropped(update, self.dropout, self.training)
        return x + dropped(self.feed_forward(self.ffn_norm(x)), self.dropout, self.training)


class Lfm2(Decoder):
    model_type, class_name, config_class = "lfm2", "Lfm2ForCausalLM", Lfm2Config
    _roles: ClassVar[dict[str, str]] = Decoder._roles | {
        **{"feed_forward": "mlp", "w1": "gate", "w3": "up", "w2": "down"},
        **{"out_proj": "out", "q_layernorm": "query_norm", "k_layernorm": "key_norm"},
        **{"operator_norm": "attention_norm", "ffn_norm": "mlp_norm", "embedding_norm": "norm"},
    }

    config: Lfm2Config

    def _block(self, layer: int) -> Lfm2Block:
        return Lfm2Block(self.config, layer, FeedForward(self.config.width, self.config.mlp_size))

    def _stack(self) -> Stack:
        return Stack(self.config, map(self._block, range(self.config.layers)), norm_name="embedding_norm")
