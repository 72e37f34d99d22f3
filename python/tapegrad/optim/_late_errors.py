"""An optimizer's share in the rule that a step which follows a GPU's error leaves no trace."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _core
from .._tensor import Tensor
from .._tensor.late_errors import Snapshot, account_for, keep

if TYPE_CHECKING:
    from .optimizer import Optimizer


def first_param(optimizer: Optimizer) -> Tensor | None:
    """It stands for all: a model that is spread over devices reads back before each step."""
    return next((param for group in getattr(optimizer, "param_groups", ()) for param in group["params"]), None)


def undoable(step: Callable[..., Any]) -> Callable[..., Any]:
    """For a step that may change anything in the optimizer."""
    takes_closure_first = list(inspect.signature(step).parameters)[1:2] == ["closure"]

    @functools.wraps(step)
    def kept_step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        param = first_param(self)
        if param is None or param.is_cpu:
            return step(self, *args, **kwargs)
        snapshots: list[Snapshot | None] = []

        def keep_all() -> None:
            snapshots.append(keep(param, getattr(self, "state", {}), vars(self)))

        def watched(closure: Callable[..., Any]) -> Callable[..., Any]:
            """The error may lie in the closure."""

            @functools.wraps(closure, updated=())
            def run(*args: Any, **kwargs: Any) -> Any:
                loss = closure(*args, **kwargs)
                keep_all()
                return loss

            return run

        if kwargs.get("closure") is not None:
            kwargs["closure"] = watched(kwargs["closure"])
        elif takes_closure_first and args and args[0] is not None:
            args = (watched(args[0]), *args[1:])
        keep_all()
        result = step(self, *args, **kwargs)
        account_for(param, [tensor for snapshot in snapshots if snapshot for tensor in snapshot.displaced()])
        return result

    return kept_step


def add_state(optimizer: Optimizer, param: Tensor, name: str, value: Tensor) -> None:
    """Adds to a parameter's state, for a step that takes no snapshot."""
    state = optimizer.state

    def remove() -> None:
        state[param].pop(name, None)
        if not state[param]:
            del state[param]

    state[param][name] = value
    _core.on_late_error(param, 0, remove)
