"""Adam with decoupled weight decay."""

from collections.abc import Callable
from typing import Any

from .. import _core
from .._ops.arguments import refuse
from .._tensor import Tensor
from ..autograd import enable_grad
from .optimizer import Optimizer, _Params

__all__ = ["AdamW"]


class AdamW(Optimizer):
    """One fused kernel steps every parameter of every group, on the parameters' own device."""

    def __init__(
        self,
        params: _Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        refuse("AdamW", capturable=capturable, differentiable=differentiable)
        for name, value in {"learning rate": lr, "epsilon value": eps, "weight_decay value": weight_decay}.items():
            if not value >= 0:
                raise ValueError(f"Invalid {name}: {value}")
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"Invalid betas: {betas}. Expected two numbers from 0 up to, but without, 1")
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, {**settings, "maximize": maximize, "foreach": foreach, "fused": fused})

    def _entry(self, param: Tensor, amsgrad: bool) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        state = self.state[param]
        if not state:
            state["step"] = _core.full((), 0, _core.float32, None)
            # A narrow parameter's own dtype would round the moments' updates away.
            dtype = _core.promote_types(param.dtype, _core.float32)
            for name in ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 2 + amsgrad]:
                state[name] = _core.zeros_like(param).to(dtype)
        return param, state["step"], state["exp_avg"], state["exp_avg_sq"], state["max_exp_avg_sq"] if amsgrad else None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with enable_grad():
            loss = None if closure is None else closure()
        groups = []
        for group in self.param_groups:
            entries = [self._entry(param, group["amsgrad"]) for param in group["params"] if param.grad is not None]
            betas = tuple(group["betas"])
            groups.append((entries, group["lr"], betas, group["eps"], group["weight_decay"], group["maximize"]))
        _core.adamw_step(groups)
        return loss
