"""The old spelling of a leaf tensor."""

import warnings

from .. import _core
from .._tensor import Tensor

__all__ = ["Variable"]


class _EveryTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """Makes a plain leaf tensor on `data`'s memory. Every tensor counts as an instance."""

    def __new__(  # type: ignore[misc]
        cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False
    ) -> Tensor:
        if not isinstance(data, Tensor | None):
            raise TypeError(f"Variable: expected a tensor, but got {type(data).__name__}")
        if volatile:
            warnings.warn("Variable: volatile has no effect: use `with no_grad():`", stacklevel=2)
        leaf = _core.empty((0,), _core.float32, None) if data is None else data.detach()
        return leaf.requires_grad_(requires_grad)
