"""Muon: momentum, orthogonalised by Newton-Schulz iterations."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

from .. import _core
from .._tensor import Tensor
from ._elementwise import ElementwiseOptimizer, check_not_negative, new_buffer, with_grads
from ._late_errors import add_state
from .optimizer import Optimizer, ParamsT

_Coefficients: TypeAlias = tuple[float, float, float]
_ADJUSTMENTS = (None, "original", "match_rms_adamw")


def _iterations(group: dict[str, Any]) -> list[tuple[float, ...]]:
    """The coefficients of each iteration."""
    given, steps = group["ns_coefficients"], group["ns_steps"]
    if not isinstance(steps, numbers.Integral) or not 0 <= int(steps) < 100:
        raise ValueError(f"Invalid ns_steps: {steps!r}. Expected a whole number from 0 to 99")
    triples = given if len(given) and hasattr(given[0], "__len__") else [given]
    if any(len(triple) != 3 for triple in triples):
        raise ValueError(f"Invalid ns_coefficients: {given!r}. Expected three numbers, or three for each iteration")
    if len(triples) > max(int(steps), 1):
        raise ValueError(f"ns_coefficients are for {len(triples)} iterations, but ns_steps is {steps}: raise it")
    return [tuple(map(float, triples[min(step, len(triples) - 1)])) for step in range(steps)]


def _adjustment(name: str | None, rows: int, columns: int) -> float:
    if name == "match_rms_adamw":
        return 0.2 * math.sqrt(max(rows, columns))
    return math.sqrt(max(1, rows / max(columns, 1)))


def _check_group(group: dict[str, Any]) -> None:
    check_not_negative(**{name: group[name] for name in ("lr", "weight_decay", "momentum", "eps")})
    _iterations(group)
    if group["adjust_lr_fn"] not in _ADJUSTMENTS:
        raise ValueError(f"Invalid adjust_lr_fn: {group['adjust_lr_fn']!r}. Expected one of {_ADJUSTMENTS}")
    for param in group["params"]:
        if param.ndim != 2:
            raise ValueError(
                f"Muon only supports 2D parameters, but one has the shape {param._shape}. Give the others to AdamW"
            )


def kernel_group(optimizer: Optimizer, group: dict[str, Any]) -> dict[str, Any]:
    def entry(param: Tensor) -> tuple[Tensor, Tensor, float]:
        state = optimizer.state[param]
        if "momentum_buffer" not in state:
            add_state(optimizer, param, "momentum_buffer", new_buffer(param))
        return param, state["momentum_buffer"], _adjustment(group["adjust_lr_fn"], *param._shape)

    return {name: float(group[name]) for name in ("lr", "weight_decay", "momentum", "eps")} | {
        "entries": [*map(entry, with_grads(group))],
        "nesterov": bool(group["nesterov"]),
        "iterations": _iterations(group),
    }


class Muon(ElementwiseOptimizer):
    """Moves each matrix along its momentum with the singular values brought near 1. It is for hidden layers' weights.

    An iteration maps X to aX + b(XXᵀ)X + c(XXᵀ)²X, in float32, or float64 for such a parameter. `ns_coefficients` is
    (a, b, c), or one such triple for each iteration, of which the last serves any further ones. The rate is multiplied
    by √max(1, rows / columns), or with `adjust_lr_fn="match_rms_adamw"` by 0.2 √max(rows, columns), which suits
    AdamW's rates.

    >>> weight = tg.zeros(2, 2, requires_grad=True)
    >>> weight.grad = tg.tensor([[100.0, 0.0], [0.0, -5.0]])
    >>> tg.optim.Muon([weight], lr=0.1, ns_coefficients=(1.875, -1.25, 0.375), ns_steps=10).step()
    >>> weight.detach()
    tensor([[-0.1000,  0.0000],
            [ 0.0000,  0.1000]])
    """

    _BUFFERS = _NEEDED = ("momentum_buffer",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: _Coefficients | Sequence[_Coefficients] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            _check_group(self.param_groups[-1])
        except Exception:
            self.param_groups.pop()
            raise

    def _update_all(self) -> None:
        _core.muon_step([kernel_group(self, group) for group in self.param_groups])
