"""The base of every optimizer."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from .. import _core
from .._tensor import Tensor

__all__ = ["Optimizer"]

_Params: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]]


class Optimizer:
    """Holds `param_groups`, each a dict of "params" and their settings, and each parameter's `state`."""

    def __init__(self, params: _Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or of dicts, not one tensor")
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError("the optimizer got an empty parameter list")
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds parameters with settings of their own; the rest are the optimizer's defaults."""
        params = param_group["params"]
        if isinstance(params, set):
            raise TypeError("a group's parameters need a fixed order, which a set does not have")
        params = [params] if isinstance(params, Tensor) else list(params)
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer can only optimize tensors, but got {type(param).__name__}")
            if not param.is_leaf:
                raise ValueError("can't optimize a non-leaf tensor")
        if any(not set(params).isdisjoint(group["params"]) for group in self.param_groups):
            raise ValueError("some parameters appear in more than one parameter group")
        # A tied parameter that is listed twice gets one update.
        param_group["params"] = list(dict.fromkeys(params))
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Frees the gradients, or fills them with zeros."""
        _core.zero_grad([param for group in self.param_groups for param in group["params"]], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have gradients. A closure computes them first, and its result is returned."""
        raise NotImplementedError
