"""Stochastic gradient descent."""

from .. import _core
from .._tensor import Tensor
from ._elementwise import ElementwiseOptimizer, check_not_negative, new_buffer, with_grads
from ._late_errors import add_state
from .optimizer import ParamsT

__all__ = ["SGD"]


class SGD(ElementwiseOptimizer):
    """Gradient descent with optional momentum, whose buffer starts as the first gradient. One kernel steps it all.

    >>> x = tg.tensor([4.0], requires_grad=True)
    >>> optimizer = tg.optim.SGD([x], lr=0.25)
    >>> (x * x).backward()
    >>> optimizer.step()
    >>> x.item()
    2.0
    """

    _BUFFERS = _NEEDED = ("momentum_buffer",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        check_not_negative(momentum=momentum)
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError(f"Nesterov momentum needs a momentum and no dampening, not {momentum} and {dampening}")
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _entry(self, param: Tensor, has_momentum: bool) -> tuple[Tensor, Tensor | None, bool]:
        if not has_momentum:
            return param, None, False
        buffer = self.state[param].get("momentum_buffer")
        return param, new_buffer(param) if buffer is None else buffer, buffer is None

    def _update_all(self) -> None:
        groups = [
            (
                [self._entry(param, group["momentum"] != 0) for param in with_grads(group)],
                float(group["lr"]),
                float(group["momentum"]),
                float(group["dampening"]),
                float(group["weight_decay"]),
                bool(group["nesterov"]),
                bool(group["maximize"]),
            )
            for group in self.param_groups
        ]
        _core.sgd_step(groups)
        # New buffers are kept last, so that a refused step does not count as the first.
        for entries, *_ in groups:
            for param, buffer, is_first in entries:
                if is_first and buffer is not None:
                    add_state(self, param, "momentum_buffer", buffer)
