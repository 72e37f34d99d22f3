"""Reductions. With no `dim` they reduce every dimension."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _core
from .arguments import Dims, DTypeLike, dims_of

if TYPE_CHECKING:
    from .._tensor import Tensor


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike = None) -> Tensor:
    """The sum. Integers and bools sum as int64."""
    if dtype is None:
        return _core.sum(input, dims_of(dim), keepdim)
    return _core.sum(input.to(dtype), dims_of(dim), keepdim).to(dtype)


def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike = None) -> Tensor:
    """The mean."""
    return _core.mean(input if dtype is None else input.to(dtype), dims_of(dim), keepdim)


def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest value. Ties share the gradient."""
    return _core.extreme(input, True, dims_of(dim), keepdim)


def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest value. Ties share the gradient."""
    return _core.extreme(input, False, dims_of(dim), keepdim)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest value."""
    return _core.extreme_position(input, True, dims_of(dim), keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest value."""
    return _core.extreme_position(input, False, dims_of(dim), keepdim)


def softmax(input: Tensor, dim: int, dtype: DTypeLike = None) -> Tensor:
    """exp(x) / sum(exp(x)) along a dimension."""
    return _core.softmax(input if dtype is None else input.to(dtype), dim)


def log_softmax(input: Tensor, dim: int, dtype: DTypeLike = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _core.log_softmax(input if dtype is None else input.to(dtype), dim)
