"""The old constructors, such as `LongTensor([1, 2])` and `FloatTensor(2, 3)`, which also serve `isinstance`."""

from typing import Any

from . import _core
from ._ops.convert import LEGACY_NAMES
from ._ops.creation import legacy
from ._tensor import Tensor


class _TensorType(type):
    dtype: _core.dtype

    def __call__(cls, *arguments: Any) -> Tensor:
        return legacy(*arguments, dtype=cls.dtype)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype and instance.device.type == "cpu"


def _of(dtype: _core.dtype) -> _TensorType:
    return _TensorType(LEGACY_NAMES[dtype], (), {"dtype": dtype, "__module__": "tapegrad"})


BoolTensor, ByteTensor, CharTensor = map(_of, (_core.bool_, _core.uint8, _core.int8))
IntTensor, LongTensor = map(_of, (_core.int32, _core.int64))
HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor = map(
    _of, (_core.float16, _core.bfloat16, _core.float32, _core.float64)
)
