"""Clipping gradients."""

import math
from collections.abc import Iterable

from ... import _core
from ..._ops.shapes import stack
from ..._tensor import Tensor
from ...autograd import no_grad

__all__ = ["clip_grad_norm_"]


@no_grad()
def _other_norm(parameters: list[Tensor], order: float) -> Tensor:
    grads = [p.grad.abs() for p in dict.fromkeys(parameters) if p.grad is not None and p.numel()]
    if not grads:
        return _core.full((), 0, _core.float32, None)
    if order == math.inf:
        return stack([grad.amax().to(grads[0].device) for grad in grads]).amax()
    return stack([(grad**order).sum().to(grads[0].device) for grad in grads]).sum() ** (1 / order)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their norm, all taken together, is at most `max_norm`.

    Returns the norm before scaling, on the gradients' device. A tied parameter counts once.
    """
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    norm = _core.grad_norm(listed) if float(norm_type) == 2 else _other_norm(listed, float(norm_type))
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(
            f"clip_grad_norm_: the gradients' norm is non-finite ({norm.item()}), so they cannot be clipped"
        )
    _core.clip_grads_with_norm(listed, float(max_norm), norm)
    return norm
