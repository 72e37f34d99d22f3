"""NumPy's, DLPack's, pickle's and `copy`'s protocols."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..arguments import DTYPES
from ..dispatch import op
from ..storage import UntypedStorage
from ..tensor import Tensor
from . import exchange
from .storages import view_of

_protocol = op(function=False, complex=True)


@_protocol
def __array__(input: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    array = input.numpy()
    return np.array(array, dtype=dtype) if copy else np.asarray(array, dtype=dtype)


@_protocol
def __array_wrap__(input: Tensor, array: NDArray[Any], *context: object) -> Tensor:
    return exchange.from_numpy(np.asarray(array))


@_protocol
def __dlpack_device__(input: Tensor) -> tuple[int, int]:
    return input.detach().numpy().__dlpack_device__()


@_protocol
def __reduce_ex__(input: Tensor, protocol: object) -> tuple[Any, ...]:
    stored = (
        input._shape if input.is_meta else exchange.host_values(input),
        input.dtype._name,
        input.device,
        input.requires_grad,
    )
    return _rebuild, (type(input), *stored), input.__dict__ or None


@_protocol
def __copy__(input: Tensor) -> Tensor:
    made = _core.TensorBase.__new__(type(input), input).requires_grad_(input.requires_grad)
    made.__dict__.update(input.__dict__)
    return made


class _Views:
    """Keeps together the copies of tensors that share a storage. That is copied whole only once a second is met."""

    def __init__(self) -> None:
        self._firsts: dict[int, tuple[Tensor, Tensor]] = {}
        self._storages: dict[int, UntypedStorage] = {}

    def add(self, source: Tensor, made: Tensor) -> None:
        first = self._firsts.setdefault(key := source._storage_id, (source, made))
        if first[0] is source:
            return
        if key not in self._storages:
            self._storages[key] = UntypedStorage._of(source).clone()
            self._move(*first)
        self._move(source, made)

    def _move(self, source: Tensor, made: Tensor) -> None:
        storage = self._storages[source._storage_id]
        made.data = view_of(storage, source.dtype, source.storage_offset(), source._shape, source._strides)


@_protocol
def __deepcopy__(input: Tensor, memo: dict[int, Any]) -> Tensor:
    if not input.is_leaf:
        raise RuntimeError("only a leaf tensor can be deep-copied: use detach().clone() for a computed one")
    made = memo[id(input)] = _core.TensorBase.__new__(type(input), input.detach().clone())
    if input._COPIES_VIEWS and input.numel() and not input.is_meta:
        memo.setdefault(id(_Views), _Views()).add(input, made)
    made.requires_grad = input.requires_grad
    if input._COPIES_GRAD:
        made.grad = deepcopy(input.grad, memo)
    made.__dict__.update(deepcopy(input.__dict__, memo))
    return made


@_protocol
def __dlpack__(input: Tensor, **options: Any) -> Any:
    return exchange.to_dlpack(input, **options)


def _rebuild(cls: type[Tensor], values: Any, dtype: str, device: _core.device, requires_grad: bool) -> Tensor:
    """What a pickle calls, so its name and arguments have to stay. On the meta device, `values` is the shape."""
    is_meta = device.type == "meta"
    made = (
        _core.empty(values, DTYPES[dtype], device) if is_meta else exchange.from_numpy(values).to(device, DTYPES[dtype])
    )
    return _core.TensorBase.__new__(cls, made).requires_grad_(requires_grad)


_rebuild.__module__ = "tapegrad._tensor"
