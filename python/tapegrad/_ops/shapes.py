"""Views, and joining and cutting tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import _core
from .arguments import Dims, size_along, wrap_dim

if TYPE_CHECKING:
    from .._tensor import Tensor


def reshape(input: Tensor, shape: Sequence[int]) -> Tensor:
    """The same elements in another shape, of which one size may be -1: a view if possible, else a copy."""
    return _core.reshape(input, shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges a range of dimensions into one."""
    shape = input._shape
    start, end = (wrap_dim("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return _core.reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """A view without those of the given dimensions, or of all, whose size is 1."""
    return _core.squeeze(input, dim if dim is None or isinstance(dim, Sequence) else (dim,))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    return _core.unsqueeze(input, dim)


def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    """A view with the dimensions in another order."""
    return _core.permute(input, dims)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    return _core.transpose(input, dim0, dim1)


def t(input: Tensor) -> Tensor:
    """A matrix's transpose."""
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most two dimensions, but got {input._shape}")
    return _core.transpose(input, 0, -1)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` positions of one dimension."""
    size = size_along("narrow", input, dim)
    if not -size <= start <= size:
        raise IndexError(f"narrow: the start {start} is out of range for a dimension of size {size}")
    if length < 0:
        raise RuntimeError(f"narrow: the length cannot be negative, but got {length}")
    return _core.slice(input, dim, start + size if start < 0 else start, length, 1)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one position of a dimension, which is dropped."""
    return _core.select(input, dim, index)


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive views of one size, the last perhaps smaller, or of the listed sizes."""
    sizes = split_size_or_sections
    if not isinstance(sizes, tuple | list):
        total, size = size_along("split", tensor, dim), int(sizes)  # type: ignore[arg-type]
        if size < 0 or (size == 0 and total > 0):
            raise RuntimeError(f"split: cannot cut a dimension of size {total} into parts of {size}")
        sizes = [size] * (total // size) + [total % size] * (total % size > 0) if total else [0]
    return tuple(_core.split(tensor, sizes, dim))


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along a dimension that they have."""
    return _core.cat(_listed("cat", tensors), dim)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension."""
    expanded = [_core.unsqueeze(tensor, dim) for tensor in _listed("stack", tensors)]
    shapes = list(dict.fromkeys(tensor._shape for tensor in tensors))
    if len(shapes) != 1:
        raise RuntimeError(f"stack: expected one or more tensors of one shape, but got the shapes {shapes}")
    return _core.cat(expanded, dim)


def _listed(name: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, tuple | list):
        raise TypeError(f"{name}: expected a list or tuple of tensors, but got {type(tensors).__name__}")
    return tensors
