"""Activations."""

from ... import _core
from ..._ops.arguments import DTypeLike
from ..._tensor import Tensor

_RELU = _core.Op("relu")
_GELU = {"none": _core.Op("gelu"), "tanh": _core.Op("gelu_tanh")}


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or with "tanh" GPT-2's approximation of it."""
    if approximate not in _GELU:
        raise RuntimeError(f'gelu: approximate must be "none" or "tanh", not {approximate!r}')
    return _GELU[approximate].apply(input)


def _softmax_dim(input: Tensor, dim: int | None) -> int:
    """With no dimension given, the one that PyTorch picks."""
    return (0 if input.ndim in (0, 1, 3) else 1) if dim is None else dim


def softmax(input: Tensor, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """exp(x) / sum(exp(x)) along a dimension."""
    return input.softmax(_softmax_dim(input, dim), dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return input.log_softmax(_softmax_dim(input, dim), dtype)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    if not inplace:
        return _RELU.apply(input)
    _RELU.apply_to(input, input)
    return input
