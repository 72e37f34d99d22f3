"""Causal self-attention."""

from .... import _core, nn
from ...._tensor import Tensor
from ..layout import Layout, Scoring
from .config import DecoderConfig
from .rope import Angles
from .weights import Linear


def attend(
    layout: Layout, layer: int, query: Tensor, key: Tensor, value: Tensor, angles: Angles | None, scoring: Scoring
) -> Tensor:
    """From (batch, time, heads, size) operands that have yet to be turned, to (batch, time, heads * size)."""
    query, key, value = _core.transpose(query, 1, 2), _core.transpose(key, 1, 2), _core.transpose(value, 1, 2)
    if angles is not None:
        query, key = _core.rope(query, *angles), _core.rope(key, *angles)
    return layout.attend(layer, query, key, value, scoring)


class SelfAttention(nn.Module):
    """What lies between the projections, which a subclass has."""

    def __init__(self, layer: int, head_size: int, scoring: Scoring) -> None:
        super().__init__()
        self.layer, self.head_size = layer, head_size
        self.training_scoring, self.scoring = scoring, scoring._replace(dropout=0.0)

    def heads(self, x: Tensor) -> Tensor:
        """(batch, time, heads * size) as (batch, time, heads, size)."""
        batch, time, _ = x._shape
        return _core.view(x, (batch, time, -1, self.head_size))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        scoring = self.training_scoring if self.training else self.scoring
        return attend(layout, self.layer, query, key, value, angles, scoring)


class Attention(SelfAttention):
    """Llama's. `qk_norm` normalises each head's queries and keys, and `qkv_bias` biases all but the output."""

    def __init__(self, config: DecoderConfig, layer: int, *, qk_norm: bool = False, qkv_bias: bool = False) -> None:
        size, bias = config.head_size(layer), qkv_bias or config.attention_bias
        super().__init__(layer, size, config.scoring(layer))
        self.q_proj = Linear(config.width, config.heads * size, bias)
        self.k_proj = Linear(config.width, config.kv_heads(layer) * size, bias)
        self.v_proj = Linear(config.width, config.kv_heads(layer) * size, bias)
        self.o_proj = Linear(config.heads * size, config.width, config.attention_bias)
        self.qk_norm = qk_norm
        if qk_norm:
            self.q_norm, self.k_norm = config.norm(size), config.norm(size)

    def project(self, x: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
        """The heads' queries, keys and values."""
        query, key, value = self.heads(self.q_proj(x)), self.heads(self.k_proj(x)), self.heads(self.v_proj(x))
        return (self.q_norm(query), self.k_norm(key), value) if self.qk_norm else (query, key, value)

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        out: Tensor = self.o_proj(self.attend(*self.project(x, layout), angles, layout))
        return out
