"""A decoder's block, and the stack of them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from .... import _core, nn
from ...._tensor import Tensor
from ..layout import Layout
from .config import DecoderConfig
from .rope import Angles, Rotary
from .weights import Embedding, widened

# `run(block, *inputs)` calls the block, with activation checkpointing if that is on.
RunBlock: TypeAlias = Callable[..., Any]


def dropped(x: Tensor, probability: float, training: bool) -> Tensor:
    return _core.dropout(x, probability) if training and probability else x


class Block(nn.Module):
    """Attention and an MLP, each reading a normalised copy of the residual stream and adding to it."""

    def __init__(
        self, config: DecoderConfig, attention: nn.Module, mlp: nn.Module, mlp_norm: str = "post_attention_layernorm"
    ) -> None:
        super().__init__()
        self.dropout, self.mlp_norm_name = config.dropouts.residual, mlp_norm
        # A checkpoint holds the optimizer's state in the order in which these are added.
        self.input_layernorm, self.self_attn = config.norm(), attention
        self.add_module(mlp_norm, config.norm())
        self.mlp = mlp

    def add(self, x: Tensor, update: Tensor) -> Tensor:
        return x + dropped(update, self.dropout, self.training)

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        x = self.add(x, self.self_attn(self.input_layernorm(x), angles, layout))
        return self.add(x, self.mlp(getattr(self, self.mlp_norm_name)(x)))


class Stack(nn.Module):
    """All but the head: an embedding, blocks that are called with `(x, angles, layout)`, and a norm."""

    def __init__(self, config: DecoderConfig, blocks: Iterable[nn.Module], norm_name: str = "norm") -> None:
        super().__init__()
        self.scale, self.dropout, self.norm_name = config.embedding_scale, config.dropouts.embedding, norm_name
        self.embed_tokens = Embedding(config.vocabulary, config.width, config.padding_id)
        self.layers = nn.ModuleList(blocks)
        self.add_module(norm_name, config.norm())
        ropes = [config.rope(layer) for layer in range(config.layers)]
        distinct = [rope for rope in dict.fromkeys(ropes) if rope]
        self.rotaries = [Rotary(rope) for rope in distinct]
        self.rotary_of = [distinct.index(rope) if rope else None for rope in ropes]

    @property
    def last_norm(self) -> nn.Module:
        norm: nn.Module = getattr(self, self.norm_name)
        return norm

    def embedded(self, ids: Tensor) -> Tensor:
        x = widened(self.embed_tokens(ids), self.last_norm)
        return dropped(x if self.scale == 1 else x * self.scale, self.dropout, self.training)

    def angles(self, layout: Layout, device: _core.device) -> list[Angles | None]:
        """For each block."""
        found = [rotary.angles(layout.positions, device) for rotary in self.rotaries]
        return [None if index is None else found[index] for index in self.rotary_of]

    def forward(self, ids: Tensor, layout: Layout, run: RunBlock) -> Tensor:
        x = self.embedded(ids)
        for block, angles in zip(self.layers, self.angles(layout, x.device), strict=True):
            x = run(block, x, angles, layout)
        hidden: Tensor = self.last_norm(x)
        return hidden
