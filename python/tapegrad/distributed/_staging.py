"""Tensors as memory that MPI can read and write."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .._tensor import Tensor

# MPI has no portable narrow floats, and no arithmetic on bool. Each of these holds the other's values exactly.
_NARROW = (_core.float16, _core.bfloat16, _core.float8_e4m3fn, _core.float8_e5m2)
_CARRIERS = dict.fromkeys(_NARROW, _core.float32) | {_core.bool_: _core.uint8}


class Staged:
    """Tensors of one dtype, end to end in `array`. For one plain CPU tensor that is its own memory."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"expected a tensor, but got {type(tensor).__name__}")
            if tensor.dtype is not tensors[0].dtype:
                raise ValueError(f"expected tensors of one dtype, but got {tensors[0].dtype} and {tensor.dtype}")
        self.tensors = [tensor.detach() for tensor in tensors]
        first, rows = self.tensors[0], [tensor.reshape(-1) for tensor in self.tensors]
        flat = rows[0].contiguous() if len(rows) == 1 else _core.cat([row.to(first.device) for row in rows], 0)
        self.flat = _core.to(flat, _CARRIERS.get(first.dtype, first.dtype), None)
        self.array: NDArray[Any] = self.flat.numpy()
        self.dtype: str = first.dtype._name
        self.is_a_copy = len(rows) > 1 or self.flat._storage_id != first._storage_id

    def pieces(self, flat: Tensor) -> list[Tensor]:
        """Each tensor's part of `flat`, or of something laid out as it is."""
        parts = _core.split(flat, [tensor.numel() for tensor in self.tensors], 0)
        return [part.view(tensor._shape) for part, tensor in zip(parts, self.tensors, strict=True)]

    def write_back(self) -> None:
        """Gives the tensors what `array` now holds."""
        if self.is_a_copy:
            first = self.tensors[0]
            for tensor, piece in zip(self.tensors, self.pieces(self.flat.to(first.device, first.dtype)), strict=True):
                _core.copy_(tensor, piece)
