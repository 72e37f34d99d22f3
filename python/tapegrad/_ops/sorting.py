"""Running totals, and order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _core
from .arguments import DTypeLike, Operand, is_tensor, numpy_names, refuse, size_along, wrap_dim
from .creation import tensor
from .pointwise import where, widened
from .reduction import Picked, picked

if TYPE_CHECKING:
    from .._tensor import Tensor


@numpy_names
def cumsum(input: Tensor, dim: int, *, dtype: DTypeLike = None) -> Tensor:
    """The sum up to each element. Integers and bools sum as int64."""
    return _core.cumsum(input, dim) if dtype is None else _core.cumsum(input.to(dtype), dim).to(dtype)


@numpy_names
def cumprod(input: Tensor, dim: int, *, dtype: DTypeLike = None) -> Tensor:
    """The product up to each element. Integers and bools multiply as int64."""
    dtype = dtype or (input.dtype if input.is_floating_point() else _core.int64)
    size, reach = (input._shape or (1,))[wrap_dim("cumprod", dim, input.ndim)], 1
    products = widened(input.to(dtype, copy=True))
    # By doubling, which has the right gradient even where an element is 0.
    while reach < size:
        done, rest = products.split([reach, size - reach], dim)
        products, reach = _core.cat([done, rest * products.narrow(dim, 0, size - reach)], dim), 2 * reach
    return products.to(dtype)


@numpy_names
def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    """The differences between neighbours, taken `n` times."""
    if n < 1:
        return input.clone()
    for _ in range(min(n, size_along("diff", input, dim))):
        later, earlier = (input.narrow(dim, start, input.size(dim) - 1) for start in (1, 0))
        input = later ^ earlier if input.dtype is _core.bool_ else later - earlier
    return input


@numpy_names
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The positions that sort a dimension. It is always stable, and NaN counts as largest."""
    return _core.argsort(input, dim, descending)


@numpy_names
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Picked:
    """(values, indices) in order. It is always stable, and NaN counts as largest."""
    return picked(input, dim, _core.argsort(input, dim, descending))


@numpy_names
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Picked:
    """(values, indices) of the `k` largest or smallest elements, in order."""
    size = (input._shape or (1,))[wrap_dim("topk", dim, input.ndim)]
    if not 0 <= k <= size:
        raise RuntimeError(f"topk: k is {k}, which is out of range for a dimension of size {size}")
    order = _core.argsort(input, dim, largest)
    return picked(input, dim, order.narrow(dim, 0, k).contiguous() if input.ndim else order)


@numpy_names
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, the lower of two, or NaN if there is one; along a dimension, (values, indices)."""
    if dim is None:
        middle = median(input.flatten(), 0).values
        # Equal elements share the gradient.
        ties = (input == middle) | input.isnan()
        return (
            middle
            if not input.requires_grad
            else middle.detach() + (where(ties, input - input.detach(), 0).sum() / ties.sum()).nan_to_num()
        )
    size = size_along("median", input, dim)
    if size == 0:
        raise IndexError(f"median: cannot reduce an empty dimension of {input._shape}")
    middle = _core.argsort(input, dim, False).narrow(dim, (size - 1) // 2, 1)
    return picked(input, dim, where(input.isnan().any(dim, True), input.argmax(dim, True), middle), keepdim)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements in order; if asked, also each element's place among them, and their counts."""
    refuse("unique", dim=None if input.ndim == 1 and dim in (0, -1) else dim)
    ordered, order = sort(input.flatten())
    is_first = _core.cat(
        [ordered[:1].new_ones(min(len(ordered), 1), dtype=_core.bool_), ordered[1:] != ordered[:-1]], 0
    )
    starts = is_first.nonzero().flatten()
    results = [ordered.index_select(0, starts)]
    if return_inverse:
        results.append(order.index_copy(0, order, cumsum(is_first, 0) - 1).view(input._shape))
    if return_counts:
        results.append(diff(_core.cat([starts, starts.new_full((1,), len(ordered))], 0)))
    return tuple(results) if len(results) > 1 else results[0]


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each whole number from 0 up occurs, or the sum of its weights."""
    if input.ndim != 1 or input.is_floating_point() or (len(input) and input.min() < 0):
        raise RuntimeError("bincount: expected a vector of integers that are not negative")
    addends = input.new_ones(len(input), dtype=_core.int64) if weights is None else weights
    if weights is not None and weights.dtype is not _core.float32:
        addends = weights.double() if weights.is_cpu else weights.float()
    return addends.new_zeros(max(minlength, int(input.max()) + 1 if len(input) else 0)).index_add(
        0, input.long(), addends
    )


def searchsorted(sorted_sequence: Tensor, input: Operand, *, right: bool = False) -> Tensor:
    """How many elements of a sorted vector, or of each sorted row, lie below each value (with `right`, or on it)."""
    size = size_along("searchsorted", sorted_sequence, -1)
    values = input if is_tensor(input) else tensor(input, device=sorted_sequence.device)
    sought = values.flatten() if sorted_sequence.ndim == 1 else values
    count = sought.new_zeros(sought._shape, dtype=_core.int64)
    # A binary search, one bit of the count at a time.
    for bit in reversed(range(size.bit_length())):
        trial = count + 2**bit
        last = sorted_sequence.gather(-1, trial.clamp(max=size) - 1)
        count = where((trial <= size) & ~(last > sought if right else last >= sought), trial, count)
    return count.view(values._shape)


def bucketize(input: Operand, boundaries: Tensor, *, right: bool = False) -> Tensor:
    """`searchsorted`, with the arguments the other way round."""
    return searchsorted(boundaries, input, right=right)


def isin(elements: Tensor, test_elements: Operand, *, invert: bool = False) -> Tensor:
    """Whether each element is one of the test elements."""
    known = (test_elements if is_tensor(test_elements) else tensor(test_elements, device=elements.device)).flatten()
    known = sort(known[~known.isnan()]).values
    return (searchsorted(known, elements) < searchsorted(known, elements, right=True)) ^ invert
