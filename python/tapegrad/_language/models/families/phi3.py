"""Phi-3, Phi-3.5, Phi-4 and Phi-4-mini: Llama with fused matrices, and RoPE that may be partial or LongRoPE."""

from dataclasses import dataclass
from typing import ClassVar

from .... import _core, nn
from ...._support.settings import BELOW_ONE, setting
from ...._tensor import Tensor
from ..layers import Angles, Block, DecoderConfig, Dropouts, Linear, Options, SelfAttention, unsupported
from ..layers.config import POSITIONS
from ..layers.rope import ORIGINAL, rope_kind
from ..layout import Layout
from ._base import Decoder


@dataclass(frozen=True, kw_only=True)
class Phi3Config(DecoderConfig):
    vocab_size: int = 32_064
    hidden_size: int = 3072
    intermediate_size: int = 8192
    max_position_embeddings: int = 4096
    original_max_position_embeddings: int = 4096
    rms_norm_eps: float = 1e-5
    pad_token_id: int | None = 32_000
    sliding_window: int | None = setting(None, within=POSITIONS)
    # transformers does not apply `embd_pdrop`.
    resid_pdrop: float = setting(0.0, within=BELOW_ONE)

    rotates_part = True

    @property
    def _published_dropouts(self) -> Dropouts:
        return super()._published_dropouts._replace(residual=self.resid_pdrop)

    def rope_options(self, layer: int) -> Options:
        options = super().rope_options(layer)
        # The first releases had other names for LongRoPE.
        if (kind := rope_kind(options)) in ("longrope", "su", "yarn"):
            return {**options, "rope_type": "longrope", ORIGINAL: self.original_max_position_embeddings}
        if kind != "default":
            raise unsupported("rope_type", kind)
        # transformers writes this whatever the kind.
        return {name: value for name, value in options.items() if name != ORIGINAL}


class Phi3Attention(SelfAttention):
    def __init__(self, config: Phi3Config, layer: int) -> None:
        size = config.head_size(layer)
        super().__init__(layer, size, config.scoring(layer))
        self.counts = [config.heads, config.kv_heads(layer), config.kv_heads(layer)]
        self.qkv_proj = Linear(config.width, sum(self.counts) * size)
        self.o_proj = Linear(config.heads * size, config.width)

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        query, key, value = _core.split(self.heads(self.qkv_proj(x)), self.counts, 2)
        out: Tensor = self.o_proj(self.attend(query, key, value, angles, layout))
        return out


class Phi3MLP(nn.Module):
    def __init__(self, config: Phi3Config) -> None:
        super().__init__()
        self.size, self.activation = config.intermediate_size, config.activation
        self.gate_up_proj, self.down_proj = Linear(config.width, 2 * self.size), Linear(self.size, config.width)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = _core.split(self.gate_up_proj(x), [self.size, self.size], 2)
        out: Tensor = self.down_proj(_core.gated(gate, up, self.activation))
        return out


class Phi3(Decoder):
    model_type, class_name, config_class = "phi3", "Phi3ForCausalLM", Phi3Config
    config: Phi3Config
    _roles: ClassVar[dict[str, str]] = Decoder._roles | {"gate_up_proj": "gate_up"}

    def _block(self, layer: int) -> Block:
        return Block(self.config, Phi3Attention(self.config, layer), Phi3MLP(self.config))
