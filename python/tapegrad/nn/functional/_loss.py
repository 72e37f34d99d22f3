"""Losses."""

from ... import _core
from ..._ops.arguments import refuse
from ..._tensor import Tensor


def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The negative log-probability of each target class, from (rows, classes) logits.

    The mean is over the targets that are not `ignore_index`. If all are, it is NaN, with a zero gradient.
    """
    refuse("cross_entropy", weight=weight)
    if reduction == "mean":
        return _core.cross_entropy(input, target, ignore_index)
    if reduction not in ("sum", "none"):
        raise ValueError(f'the reduction must be "mean", "sum" or "none", not {reduction!r}')
    losses = _core.cross_entropy_rows(input, target, ignore_index)
    return (losses.sum() if reduction == "sum" else losses).to(input.dtype)
