"""Reading and adding at indices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _core
from .arguments import Number

if TYPE_CHECKING:
    from .._tensor import Tensor


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at a vector of indices."""
    return _core.index_select(input, dim, index)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """A copy with `source`'s slices added at a vector of indices. Repeats add up, with the same bits each run."""
    return _core.index_add(input, dim, index, source if alpha == 1 else source * alpha)
