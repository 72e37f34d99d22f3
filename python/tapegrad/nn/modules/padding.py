"""Padding as layers. One number pads every side; four are left, right, top and bottom."""

from ..._ops.arguments import Sizes
from ..._tensor import Tensor
from .. import functional as F
from ._common import as_sizes
from .module import Module

__all__ = ["ReflectionPad2d", "ReplicationPad2d", "ZeroPad2d"]


class _Pad2d(Module):
    _mode: str

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = as_sizes(padding, 4)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad2d(_Pad2d):
    """Pads an image with zeros."""

    _mode = "constant"


class ReflectionPad2d(_Pad2d):
    """Pads an image with its mirror image."""

    _mode = "reflect"


class ReplicationPad2d(_Pad2d):
    """Pads an image by repeating its edges."""

    _mode = "replicate"
