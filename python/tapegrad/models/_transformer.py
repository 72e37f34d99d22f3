"""The one transformer. A model family is a configuration of it."""

import math
from dataclasses import dataclass

from .. import nn
from .._ops.creation import arange
from .._tensor import Tensor
from ..nn import functional as F


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The sizes of a `Transformer`."""

    vocabulary: int
    context: int
    layers: int
    heads: int
    width: int
    dropout: float = 0.0

    def __post_init__(self) -> None:
        for name in ("vocabulary", "context", "layers", "heads", "width"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, but is {getattr(self, name)}")
        if self.width % self.heads:
            raise ValueError(f"the width, {self.width}, must be a multiple of the number of heads, {self.heads}")


def _linear(inputs: int, outputs: int, std: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=std)
    return layer


class _Block(nn.Module):
    """Attention and an MLP, each reading a normalised copy of the residual stream and adding to it."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        # Smaller weights into the residual keep its variance from growing with depth.
        residual_std = 0.02 / math.sqrt(2 * config.layers)
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.qkv = _linear(width, 3 * width, 0.02)
        self.out = _linear(width, width, residual_std)
        self.mlp_norm = nn.LayerNorm(width, bias=False)
        self.up = _linear(width, 4 * width, 0.02)
        self.down = _linear(4 * width, width, residual_std)

    def forward(self, x: Tensor) -> Tensor:
        batch, time, width = x.shape
        heads, dropout = self.config.heads, self.config.dropout if self.training else 0.0
        parts = self.qkv(self.attention_norm(x)).split(width, dim=2)
        query, key, value = (part.view(batch, time, heads, width // heads).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=True)
        x = x + F.dropout(self.out(attended.transpose(1, 2).reshape(batch, time, width)), dropout)
        return x + F.dropout(self.down(F.gelu(self.up(self.mlp_norm(x)))), dropout)


class Transformer(nn.Module):
    """A GPT: `model(ids)` maps (batch, time) token ids to (batch, time, vocabulary) logits for each next token."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.positions.weight, std=0.02)
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        if ids.ndim != 2 or ids.size(1) > self.config.context:
            raise ValueError(f"expected ids of shape (batch, up to {self.config.context}), but got {tuple(ids.shape)}")
        x = self.tokens(ids) + self.positions(arange(ids.size(1), device=ids.device))
        x = F.dropout(x, self.config.dropout, self.training)
        for block in self.blocks:
            x = block(x)
        return F.linear(self.norm(x), self.tokens.weight)
