"""Finding and counting values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import _core
from ..arguments import Operand, is_tensor, needs_values, size_along
from ..dispatch import op
from ..modes import kind_of
from ..tensor import Tensor
from .creation import tensor
from .cumulative import cumsum, diff
from .exchange import from_numpy, host_values
from .pointwise import where
from .sorting import sort


def _slices(name: str, input: Tensor, dim: int | None) -> Tensor:
    """What is compared, along the first dimension."""
    needs_values(name, input)
    if dim is None:
        return input.flatten()
    if size_along(name, input, dim) and not input.numel():
        raise RuntimeError(f"{name}: the slices of {input._shape} along dimension {dim} are empty")
    return input.movedim(dim, 0)


def _runs(
    input: Tensor, dim: int | None, slices: Tensor, order: Tensor | None, return_inverse: bool, return_counts: bool
) -> Any:
    """One of each run of equal slices, once they are in that order, and whatever else is asked for."""
    slices = slices if order is None else slices.index_select(0, order)
    differs = slices[1:] != slices[:-1]
    differs = differs.flatten(1).any(1) if differs.ndim > 1 else differs
    is_first = _core.cat([differs.new_ones(min(len(slices), 1)), differs], 0)
    starts = is_first.nonzero().flatten()
    distinct = slices.index_select(0, starts)
    results = [distinct.movedim(0, dim).contiguous() if dim else distinct]
    if return_inverse:
        places = cumsum(is_first, 0) - 1
        places = places if order is None else order.index_copy(0, order, places)
        results.append(places.view(input._shape) if dim is None else places)
    if return_counts:
        results.append(diff(_core.cat([starts, starts.new_full((1,), len(slices))], 0)))
    return tuple(results) if len(results) > 1 else results[0]


@op()
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in order; if asked, also each one's place among them, and counts.

    >>> tg.tensor([7, 2, 7]).unique(return_counts=True)
    (tensor([2, 7]), tensor([1, 2]))
    """
    slices = _slices("unique", input, dim)
    if slices.ndim == 1:
        order = slices.argsort()
    else:
        keys = host_values(slices.flatten(1)).T[::-1]
        order = from_numpy(np.lexsort(keys) if keys.size else np.arange(0)).to(input.device, _core.int64)
    return _runs(input, dim, slices, order, return_inverse, return_counts)


@op()
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, which here merges only neighbours, and does not sort.

    >>> tg.tensor([7, 7, 2, 7]).unique_consecutive(return_counts=True)
    (tensor([7, 2, 7]), tensor([2, 1, 1]))
    """
    return _runs(input, dim, _slices("unique_consecutive", input, dim), None, return_inverse, return_counts)


@op()
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each whole number from 0 up occurs, or the sum of its weights.

    Weights that are not float32 sum as float64. A GPU sums as float32, and refuses those that this would round.

    >>> tg.tensor([0, 3, 3]).bincount()
    tensor([1, 0, 0, 2])
    """
    needs_values("bincount", input)
    if input.ndim != 1 or input.is_floating_point() or (len(input) and input.min() < 0):
        raise RuntimeError("bincount: expected a vector of integers that are not negative")
    if input.is_cpu and weights is None:
        return from_numpy(np.bincount(input.long().numpy(), minlength=max(minlength, 0)))
    addends = input.new_ones((), dtype=_core.int64).expand(len(input)) if weights is None else weights
    if weights is not None and weights.dtype is not _core.float32:
        is_on_gpu = kind_of(weights.device) == "gpu"
        if is_on_gpu and weights.itemsize > 2:
            raise TypeError(
                f"bincount: {weights.dtype._name} weights sum as float64, which the GPU lacks: pass weights.float(), "
                "or move both tensors to the CPU"
            )
        addends = weights.float() if is_on_gpu else weights.double()
    return addends.new_zeros(max(minlength, int(input.max()) + 1 if len(input) else 0)).index_add(
        0, input.long(), addends
    )


def _beside(given: Operand, other: Tensor) -> Tensor:
    """A number as a tensor that compares with `other` as the number would, and not by way of float32."""
    if is_tensor(given):
        return given
    return tensor(given, dtype=other.dtype if other.is_floating_point() else None, device=other.device)


@op(method=False)
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """How many elements of a sorted vector, or of each sorted row, lie below each value (with `right`, or on it).

    With a `sorter`, the sequence is sorted once it is taken in that order.

    >>> tg.searchsorted(tg.tensor([10, 20, 30]), tg.tensor([5, 20, 25]))
    tensor([0, 1, 2])
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f'searchsorted: side must be "left" or "right", and agree with right, but is {side!r}')
    right = right or side == "right"
    size = size_along("searchsorted", sorted_sequence, -1)
    values = _beside(input, sorted_sequence)
    if sorted_sequence.ndim > 1 and values._shape[:-1] != sorted_sequence._shape[:-1]:
        raise RuntimeError(f"searchsorted: {values._shape} does not have the rows of {sorted_sequence._shape}")
    if sorter is not None:
        if sorter._shape != sorted_sequence._shape:
            raise RuntimeError(f"searchsorted: the sorter must be {sorted_sequence._shape}, but is {sorter._shape}")
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    sought = values.flatten() if sorted_sequence.ndim == 1 else values
    count = sought.new_zeros(sought._shape, dtype=_core.int64)
    # A binary search, one bit of the count at a time.
    for bit in reversed(range(size.bit_length())):
        trial = count + 2**bit
        last = sorted_sequence.gather(-1, trial.clamp(max=size) - 1)
        count = where((trial <= size) & ~(last > sought if right else last >= sought), trial, count)
    return (count.int() if out_int32 else count).view(values._shape)


@op(method=False)
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """`searchsorted`, with the arguments the other way round."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: the boundaries must be a vector, but are {boundaries._shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@op(method=False)
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element is one of the test elements. `assume_unique` is a hint.

    >>> tg.isin(tg.tensor([1, 2, 3]), tg.tensor([3, 1]))
    tensor([ True, False,  True])
    """
    if not is_tensor(elements):
        if not is_tensor(test_elements):
            raise TypeError("isin: at least one argument must be a tensor")
        elements = _beside(elements, test_elements)
    known = _beside(test_elements, elements).flatten()
    if not len(known):
        return elements.new_full(elements._shape, invert, dtype=_core.bool_)
    known = sort(known).values
    # NaNs sort last, and must compare so too.
    ordered = known.masked_fill(known.isnan(), math.inf) if known.is_floating_point() else known
    nearest = known.index_select(0, searchsorted(ordered, elements).flatten().clamp(max=len(known) - 1))
    return (nearest.view(elements._shape) == elements) ^ invert
