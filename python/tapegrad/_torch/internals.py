"""Private functions of PyTorch that libraries call all the same, and its names for types."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import IO, Any

from .. import _core
from .._tensor import Tensor
from .._tensor.arguments import DeviceLike, DTypeLike, Size
from .._tensor.layouts import Layout, MemoryFormat
from .._tensor.ops.convert import destination
from .._tensor.ops.creation import tensor
from .._tensor.overrides import disabled, hooks_off
from . import cuda

_Message = Callable[[], object] | None


def _check_with(error_type: type[Exception], cond: bool, message: _Message = None) -> None:
    if not isinstance(cond, bool):
        raise TypeError(f"_check: expected a bool, but got {type(cond).__name__}")
    if not cond:
        raise error_type("Expected cond to be True, but got False" if message is None else str(message()))


def _check(cond: bool, message: _Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: _Message = None) -> None:
    if not isinstance(cond, Tensor) or cond.dtype is not _core.bool_:
        raise TypeError(f"_check_tensor_all: expected a tensor of bools, but got {cond!r}")
    _check_with(error_type, cond.is_meta or bool(cond.all()), message)


def _check_tensor_all(cond: Tensor, message: _Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_async(input: Tensor, assert_msg: str = "Expected a nonzero value, but got zero") -> None:
    _check(input.is_meta or bool(input), lambda: assert_msg)


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: _core.dtype) -> Tensor:
    return ((grad_output - (grad_output * output).sum(dim, keepdim=True)) * output).to(input_dtype)


def _shape_as_tensor(input: Tensor) -> Tensor:
    return tensor(input._shape, dtype=_core.int64, device="cpu")


def _parse_to(
    *arguments: Any,
    device: DeviceLike = None,
    dtype: DTypeLike = None,
    non_blocking: bool = False,
    memory_format: MemoryFormat | None = None,
) -> tuple[DeviceLike, DTypeLike, bool, MemoryFormat | None]:
    dtype, device = destination(arguments, dtype, device)
    return device, dtype, next((each for each in arguments if isinstance(each, bool)), non_blocking), memory_format


def _get_accelerator() -> _core.device:
    return cuda.adapter() or _core.device("cpu")


class Placement:
    """How a tensor would be spread over ranks. transformers describes its plans by these as it is imported."""


@dataclass(frozen=True)
class Replicate(Placement):
    """Every rank has all of it."""


@dataclass(frozen=True)
class Shard(Placement):
    """Each rank has a slice along `dim`."""

    dim: int


@dataclass(frozen=True)
class Partial(Placement):
    """Each rank has a term of it."""

    reduce_op: str = "sum"


_PLACEMENTS = {each.__name__: each for each in (Placement, Replicate, Shard, Partial)}
_CHECKS = (_check, _check_with, _check_tensor_all, _check_tensor_all_with, _assert, _assert_async)

INTERNALS: dict[str, dict[str, Any]] = {
    "torch": {each.__name__: each for each in (*_CHECKS, _softmax_backward_data, _shape_as_tensor)},
    "torch._C": {
        "DisableTorchFunction": hooks_off,
        "DisableTorchFunctionSubclass": hooks_off,
        "_disabled_torch_function_impl": disabled,
        "_get_accelerator": _get_accelerator,
        "_get_privateuse1_backend_name": lambda: "privateuseone",
    },
    "torch._C._nn": {"_parse_to": _parse_to},
    "torch.distributed.constants": {"default_pg_timeout": timedelta(minutes=30)},
    "torch.distributed.tensor": _PLACEMENTS,
    "torch.distributed.tensor.placement_types": _PLACEMENTS,
    "torch.types": {
        "Device": _core.device | str | int | None,
        "FileLike": str | os.PathLike[str] | IO[bytes],
        "Number": int | float | bool,
        "_bool": bool,
        "_device": _core.device,
        "_dtype": _core.dtype,
        "_float": float,
        "_int": int,
        "_layout": Layout,
        "_size": Size | Sequence[int],
    },
}
