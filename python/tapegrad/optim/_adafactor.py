"""Adafactor."""

import math
from typing import Any

from .._tensor import Tensor
from .._tensor.ops.limits import finfo
from ..autograd import no_grad
from ._elementwise import ElementwiseOptimizer, check_not_negative, state_dtype, with_grads
from ._late_errors import undoable
from .optimizer import ParamsT


def _root_mean_square(x: Tensor) -> Tensor:
    return x.norm() / math.sqrt(max(x.numel(), 1))


class Adafactor(ElementwiseOptimizer):
    """Keeps a matrix's mean squared gradients only by row and by column, and steps in proportion to the weights' size.

    `eps` has the floors of the gradients' and the weights' sizes. An update's root mean square is clipped to `d`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        check_not_negative(eps1=eps[0] or 0, eps2=eps[1])
        if not (beta2_decay <= 0 and d >= 1):
            raise ValueError(f"Invalid beta2_decay or d: {beta2_decay} must be at most 0, and {d} at least 1")
        defaults = {
            "lr": lr,
            "beta2_decay": beta2_decay,
            "eps": eps,
            "d": d,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _buffer_shapes(self, param: Tensor) -> dict[str, tuple[int, ...]]:
        if param.ndim < 2:
            return {"variance": param._shape}
        *batch, rows, columns = param._shape
        return {"row_var": (*batch, rows, 1), "col_var": (*batch, 1, columns)}

    def _needed(self, param: Tensor) -> tuple[str, ...]:
        return ("step", *self._buffer_shapes(param))

    def _variance(self, state: dict[str, Any], grad: Tensor, weight: float, floor: float) -> Tensor:
        if grad.ndim < 2:
            variance: Tensor = state["variance"].lerp_(grad.square(), weight)
            return variance.clone()
        squares = grad.square()
        rows: Tensor = state["row_var"].lerp_(squares.mean(-1, keepdim=True), weight)
        columns: Tensor = state["col_var"].lerp_(squares.mean(-2, keepdim=True), weight)
        return rows / rows.mean(-2, keepdim=True).clamp(min=floor) * columns

    @undoable
    @no_grad()
    def _update_all(self) -> None:
        for group in self.param_groups:
            lr, (eps1, eps2) = float(group["lr"]), group["eps"]
            for param in with_grads(group):
                assert param.grad is not None
                state, grad = self._state_with(param, ()), param.grad.to(state_dtype(param))
                for name, shape in self._buffer_shapes(param).items():
                    if name not in state:
                        state[name] = grad.new_zeros(shape)
                step, floor = float(state["step"].add_(1)), finfo(param.dtype).eps if eps1 is None else eps1
                variance = self._variance(state, grad, step ** group["beta2_decay"], floor)
                update = variance.clamp_(min=floor * floor).rsqrt_().mul_(grad)
                # The sizes stay tensors, so that a GPU is not waited for.
                size = _root_mean_square(param.to(grad.dtype)).clamp(min=eps2) * min(lr, step**-0.5)
                size = size / (_root_mean_square(update) / group["d"]).clamp(min=1)
                if group["weight_decay"]:
                    param.mul_(1 - lr * group["weight_decay"])
                param.sub_(update.mul_(-size if group["maximize"] else size))
