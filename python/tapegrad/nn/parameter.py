"""The tensors that a module trains."""

from typing import Self

from .. import _core
from .._tensor import Tensor

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A leaf on `data`'s memory. Assigned to a module, it becomes one of that module's parameters."""

    # A copy of a model, such as a target network, starts with no gradients.
    _COPIES_GRAD = False

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        made = _core.TensorBase.__new__(cls, _core.empty((0,), _core.float32, None) if data is None else data)
        made.requires_grad = requires_grad
        return made

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
