"""Running totals and differences."""

from __future__ import annotations

import math

from ... import _core
from ..arguments import DTypeLike, size_along, wrap_dim
from ..dispatch import op
from ..in_place import copied
from ..tensor import Tensor
from .convert import widened
from .pointwise import where
from .reduction import Picked, picked
from .through_numpy import recorded


@op(in_place=copied, complex=True, autocast="float32 on gpu")
def cumsum(input: Tensor, dim: int, *, dtype: DTypeLike = None) -> Tensor:
    """The sum up to each element. Integers and bools sum as int64.

    >>> tg.tensor([1, 2, 3]).cumsum(0)
    tensor([1, 3, 6])
    """
    return _core.scan(input, "sum", dim) if dtype is None else _core.scan(input.to(dtype), "sum", dim).to(dtype)


@op(in_place=copied, complex=True, autocast="float32 on gpu")
def cumprod(input: Tensor, dim: int, *, dtype: DTypeLike = None) -> Tensor:
    """The product up to each element. Integers and bools multiply as int64.

    >>> tg.tensor([2, 3, 4]).cumprod(0)
    tensor([ 2,  6, 24])
    """
    typed = input if dtype is None else input.to(dtype)
    products = _core.scan(widened(typed), "prod", dim)
    return products.to(typed.dtype) if dtype or typed.dtype.is_floating_point else products


def _paired_log_sums(rows: Tensor, tops: Tensor) -> Tensor:
    """Along the last dimension. Those of the pairs give every other one, so the work is linear.

    Each element, and each result, is less its top.
    """
    size = rows.size(-1)
    if size < 2:
        return rows.clone()
    drops = tops[..., :-1] - tops[..., 1:]
    odd = _paired_log_sums((rows[..., :-1:2] + drops[..., ::2]).logaddexp(rows[..., 1::2]), tops[..., 1::2])
    later = (odd[..., : (size - 1) // 2] + drops[..., 1::2]).logaddexp(rows[..., 2::2])
    even = _core.cat([rows[..., :1], later], -1)
    woven = _core.cat([even[..., : size // 2, None], odd[..., None]], -1).flatten(-2)
    return _core.cat([woven, even[..., -1:]], -1) if size % 2 else woven


def _log_sums(rows: Tensor) -> Tensor:
    """The largest so far is set aside and added last, so that a large result is rounded once."""
    tops = _core.scan(rows.detach(), "amax", -1)
    tops = where(tops.isfinite(), tops, 0)
    return _paired_log_sums(rows - tops, tops) + tops


def _log_sums_gradient(saved: list[Tensor], grads: list[Tensor], needs: list[bool]) -> list[Tensor | None]:
    """PyTorch's rule, which keeps two tensors and so rounds as it does: the sums run backwards, once for each sign."""
    (rows, sums), (grad,) = saved, grads
    if _core.is_grad_enabled():
        # The logarithm of a zero in the gradient has no derivative.
        return _core.grad([(_log_sums(rows), grad)], [rows], True, True)
    logs = _core.cat([grad[None], -grad[None]], 0).relu().log()
    # Where nothing has been summed yet, nothing has a share.
    shares = (_log_sums(where(sums == -math.inf, sums, logs - sums).flip(-1)).flip(-1) + rows).exp()
    return [shares[0] - shares[1]]


@op()
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(x))), without overflow.

    >>> tg.tensor([0.0, 1000.0, 1000.0]).logcumsumexp(0)
    tensor([   0.0000, 1000.0000, 1000.6932])
    """
    if not input.is_floating_point():
        raise NotImplementedError(f"logcumsumexp: expected a floating-point tensor, but got {input.dtype._name}")
    dim = wrap_dim("logcumsumexp", dim, input.ndim)
    if input.ndim == 0:
        return input.clone()
    rows = widened(input).movedim(dim, -1)
    sums = _log_sums(rows.detach())
    (sums,) = recorded("logcumsumexp", [rows], [sums], [rows, sums], _log_sums_gradient)
    return sums.movedim(-1, dim).to(input.dtype).contiguous()


def _running_extreme(name: str, input: Tensor, dim: int, largest: bool) -> Picked:
    dim = wrap_dim(name, dim, input.ndim)
    if input.ndim == 0:
        return Picked(input.clone(), input.new_zeros((), dtype=_core.int64))
    places = _core.arange(input.size(dim), input.device).view(-1, *[1] * (input.ndim - 1 - dim)) if input.numel() else 0
    leads = (input == _core.scan(input, "amax" if largest else "amin", dim)) | input.isnan()
    return picked(input, dim, _core.scan(where(leads, places, 0), "amax", dim))


@op()
def cummax(input: Tensor, dim: int) -> Picked:
    """(values, indices) of the largest element so far: the last of equals, or of NaNs.

    >>> tg.tensor([1, 4, 2, 5]).cummax(0).values
    tensor([1, 4, 4, 5])
    """
    return _running_extreme("cummax", input, dim, True)


@op()
def cummin(input: Tensor, dim: int) -> Picked:
    """(values, indices) of the smallest element so far: the last of equals, or of NaNs."""
    return _running_extreme("cummin", input, dim, False)


@op(complex=True)
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences between neighbours, taken `n` times, after `prepend` and `append` have been joined on.

    >>> tg.tensor([1, 4, 9]).diff()
    tensor([3, 5])
    """
    if n < 0:
        raise RuntimeError(f"diff: n cannot be negative, but got {n}")
    if n == 0:
        return input.clone()
    if prepend is not None or append is not None:
        input = _core.cat([part for part in (prepend, input, append) if part is not None], dim)
    for _ in range(min(n, size_along("diff", input, dim))):
        later, earlier = (input.narrow(dim, start, input.size(dim) - 1) for start in (1, 0))
        input = later ^ earlier if input.dtype is _core.bool_ else later - earlier
    return input


@op(method=False, complex=True)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of `N` powers of each element of a vector, by default as many as it has, falling to the power 0."""
    if x.ndim != 1 or (N is not None and N < 0):
        raise RuntimeError(f"vander: expected a vector and an N of 0 or more, but got {x._shape} and {N}")
    is_first = _core.arange(len(x) if N is None else N, x.device) == 0
    powers = cumprod(where(is_first, 1, x.unsqueeze(1)), 1)
    return powers if increasing else powers.flip(1)
