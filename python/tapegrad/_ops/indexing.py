"""`tensor[...]`, to read and to assign."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from .. import _core

if TYPE_CHECKING:
    from .._tensor import Tensor


def getitem(input: Tensor, key: Any) -> Tensor:
    items = key if isinstance(key, tuple) else (key,)
    taken = sum(item is not None and item is not ... for item in items)
    if taken > input.ndim:
        raise IndexError(f"too many indices for a tensor of shape {input._shape}")
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can have only one ellipsis")
    view, dim = input, 0
    for item in items:
        if item is None:
            view, dim = _core.unsqueeze(view, dim), dim + 1
        elif item is ...:
            dim += input.ndim - taken
        elif isinstance(item, slice):
            view, dim = _sliced(view, dim, item), dim + 1
        elif isinstance(item, bool) or getattr(item, "ndim", 0) > 0 or getattr(item, "dtype", None) is _core.bool_:
            raise NotImplementedError("indexing takes integers, slices, None and ...: use index_select() for tensors")
        else:
            view = _core.select(view, dim, operator.index(item))
    return _core.view(input, input._shape) if view is input else view


def _sliced(input: Tensor, dim: int, item: slice) -> Tensor:
    size = input._shape[dim]
    positions = range(*item.indices(size))
    if positions.step < 0:
        raise ValueError("a slice's step must be greater than zero")
    if len(positions) == size:
        return input
    return _core.slice(input, dim, positions.start, len(positions), min(positions.step, size))


def setitem(input: Tensor, key: Any, value: Any) -> None:
    target = getitem(input, key)
    if isinstance(value, _core.TensorBase):
        _core.copy_(target, value)  # type: ignore[arg-type]
    else:
        _core.fill_(target, value)
