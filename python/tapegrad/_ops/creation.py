"""New tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .arguments import DeviceLike, DTypeLike, Number, Operand, Sizes, sizes_of
from .exchange import from_numpy, host_values

if TYPE_CHECKING:
    from .._tensor import Tensor


def leaf(made: Tensor, requires_grad: bool) -> Tensor:
    if requires_grad:
        made.requires_grad = True
    return made


def _plain(data: Any, found: set[type]) -> Any:
    """Nested data with its tensors as arrays. `found` gets the types of the innermost items."""
    if isinstance(data, _core.TensorBase):
        data = host_values(data)  # type: ignore[arg-type]
    if not isinstance(data, list | tuple):
        found.add(data.dtype.type if isinstance(data, np.ndarray) else type(data))
        return data
    types = set(map(type, data))
    if types <= {bool, int, float}:
        found |= types
        return data
    return [_plain(item, found) for item in data]


def tensor(
    data: Any,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor. Python's floats become float32."""
    if isinstance(data, _core.TensorBase):
        source, device = data.detach(), device or data.device
    else:
        found: set[type] = set()
        array = np.array(_plain(data, found), order="C")
        if array.dtype.kind in "OuU" and found <= {bool, int} and found:
            raise OverflowError("tensor: an integer in the data does not fit int64")
        source = from_numpy(array)
        if dtype is None and source.dtype is _core.float64 and np.float64 not in found:
            dtype = _core.float32
        if dtype in (_core.uint8, _core.int8, _core.int32) and array.size and found <= {bool, int, float}:
            # Python's numbers must fit; only arrays wrap around.
            for extreme in (array.min(), array.max()):
                _core.full((), extreme, dtype, None)
    made = _core.to(source, dtype or source.dtype, device)
    return leaf(
        _core.clone(made) if made._address is not None and made._address == source._address else made, requires_grad
    )


def empty(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of arbitrary values."""
    return leaf(_core.empty(sizes_of(sizes, size), dtype or _core.float32, device), requires_grad)


def full(
    size: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of one value, whose type gives the default dtype."""
    if dtype is None:
        value = fill_value.item() if hasattr(fill_value, "item") else fill_value
        dtype = {bool: _core.bool_, int: _core.int64}.get(type(value), _core.float32)
    return leaf(_core.full(size, fill_value, dtype, device), requires_grad)


def zeros(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of zeros."""
    return full(sizes_of(sizes, size), 0.0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of ones."""
    return full(sizes_of(sizes, size), 1.0, dtype=dtype, device=device, requires_grad=requires_grad)


def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full`, with the input's shape and by default its dtype and device."""
    dtype, device = dtype or input.dtype, device or input.device
    return full(input._shape, fill_value, dtype=dtype, device=device, requires_grad=requires_grad)


def zeros_like(
    input: Tensor, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`zeros`, with the input's shape and by default its dtype and device."""
    return full_like(input, 0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones_like(
    input: Tensor, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`ones`, with the input's shape and by default its dtype and device."""
    return full_like(input, 1, dtype=dtype, device=device, requires_grad=requires_grad)


def arange(
    start: Operand = 0,
    end: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` up to, but without, `end`. Given one number, that is the end."""
    given = (0, start, step) if end is None else (start, end, step)
    first, last, stride = (_number(value) for value in given)
    if stride == 0 or not math.isfinite(last - first) or (last - first) * stride < 0:
        raise RuntimeError(f"arange: a step of {stride} does not lead from {first} to {last}")
    if isinstance(first, int) and isinstance(last, int) and isinstance(stride, int):
        made = _core.arange(-((first - last) // stride), device)
        if (first, stride) != (0, 1):
            made = made * stride + first
        return leaf(made if dtype is None else _core.to(made, dtype, device), requires_grad)
    # In float64, and so on the CPU, since the error of a float32 step would grow along the range.
    exact = _core.to(_core.arange(math.ceil((last - first) / stride), None), _core.float64, None) * stride + first
    return leaf(_core.to(exact, dtype or _core.float32, device), requires_grad)


def _number(value: Any) -> Number:
    value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, float) else operator.index(value)
