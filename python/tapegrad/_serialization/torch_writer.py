"""Writing PyTorch's files: a pickle whose tensors are views of storages, which follow it as raw bytes."""

import io
import pickle
import struct
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._tensor import Tensor
from .._tensor.arguments import Size
from .._tensor.layouts import Layout, MemoryFormat
from .._tensor.storage import UntypedStorage
from .._tensor.typed_storage import NAMED_STORAGES, TypedStorage
from ..nn._quantised import QuantisedMatrix
from ..nn.parameter import Buffer, Parameter
from .names import name_of
from .pickled_objects import needs_own_code, needs_own_setstate
from .torch_containers import LEGACY_MAGIC
from .torch_files import TORCH_NAMES
from .torch_names import derived_attributes, torch_name

_PIECE_BYTES = 16 << 20
# Of each record in the archive, so that a reader can map it.
_ALIGNMENT = 64
_LOCAL_HEADER_BYTES, _ZIP64_FIELD_BYTES = 30, 20


@dataclass(frozen=True)
class _Name:
    """One of PyTorch's, which need not exist here."""

    module: str
    qualified: str

    def __call__(self) -> None:
        """Pickle wants what it is told to call to be callable."""


@dataclass(frozen=True)
class _Stored:
    key: str
    storage: UntypedStorage
    dtype: _core.dtype | None

    def count(self) -> int:
        return self.storage.nbytes() // (self.dtype.itemsize if self.dtype else 1)

    def length(self) -> int:
        return self.count() * (self.dtype.itemsize if self.dtype else 1)

    def pieces(self) -> Iterator[memoryview]:
        """From where they lie, or from a GPU a few megabytes at a time."""
        for start in range(0, self.length(), _PIECE_BYTES):
            yield self.storage[start : min(start + _PIECE_BYTES, self.length())]._host_bytes().data


def _no_hooks() -> OrderedDict[int, Any]:
    return OrderedDict()


def _rebuild(name: str) -> _Name:
    return _Name("torch._utils", f"_rebuild_{name}")


# The one that is written in Python, since the other insists on importing each name that it writes.
_PythonPickler: Any = pickle._Pickler


class _Pickler(_PythonPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, protocol: int, is_legacy: bool) -> None:
        super().__init__(file, protocol)
        self._is_legacy = is_legacy
        self._names: dict[tuple[str, str], _Name] = {}
        self.stored: dict[Hashable, _Stored] = {}
        # The classes of the objects that `load` will refuse.
        self.unloadable: dict[str, None] = {}

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) in (TypedStorage, UntypedStorage):
            obj = self._store(obj.untyped(), getattr(obj, "dtype", None))
        if type(obj) is not _Stored:
            return None
        named = NAMED_STORAGES[obj.dtype].__name__ if obj.dtype else None
        kind = _Name("torch", named) if named else _Name("torch.storage", "UntypedStorage")
        description = "storage", kind, obj.key, str(obj.storage.device), obj.count()
        return (*description, None) if self._is_legacy else description

    def _store(self, storage: UntypedStorage, dtype: _core.dtype | None) -> _Stored:
        """PyTorch cannot read one storage as two dtypes, so it is stored for each."""
        if storage.device.type == "meta":
            raise pickle.PicklingError("save: a storage on the meta device has no bytes: save its tensor")
        identity = storage.device, storage.data_ptr(), storage.nbytes(), dtype
        made = _Stored(str(len(self.stored)), storage, dtype if dtype in NAMED_STORAGES else None)
        return self.stored.setdefault(identity, made)

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        kind = type(obj)
        if kind is _Name:
            self._save_name(obj.module, obj.qualified)
        elif kind is _core.dtype or kind is MemoryFormat:
            self._save_name("torch", obj._name if kind is _core.dtype else obj.name)
        else:
            # The stand-in's `__version__` is text that compares as a version.
            is_version = issubclass(kind, str) and kind.__module__.startswith("tapegrad._torch")
            super().save(str.__str__(obj) if is_version else obj, save_persistent_id)

    def _save_name(self, module: str, qualified: str) -> None:
        name = self._names.setdefault((module, qualified), _Name(module, qualified))
        if id(name) in self.memo:
            self.write(self.get(self.memo[id(name)][0]))
        else:
            self.write(pickle.GLOBAL + f"{module}\n{qualified}\n".encode())
            self.memoize(name)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if issubclass(kind, np.dtype) and obj.kind in "OVMm":
            self.unloadable[f"NumPy values of {obj}"] = None
        if kind is Size:
            return _Name("torch", "Size"), (tuple(obj),)
        if kind is _core.device:
            return _Name("torch", "device"), (obj.type,) if obj.index is None else (obj.type, obj.index)
        if kind is Layout:
            return _Name("torch.serialization", "_get_layout"), (f"torch.{obj.name}",)
        if kind is QuantisedMatrix:
            return self._reduce_tensor(Parameter(obj.decoded(), False))
        if issubclass(kind, Tensor) and kind.__reduce_ex__ is Tensor.__reduce_ex__:
            return self._reduce_tensor(obj)
        return NotImplemented

    def _reduce_tensor(self, tensor: Tensor) -> tuple[_Name, tuple[Any, ...]]:
        kind, attributes = type(tensor), vars(tensor)
        if issubclass(kind, Parameter):
            arguments = tensor._detach(), tensor.requires_grad, _no_hooks()
            if attributes:
                return _rebuild("parameter_with_state"), (*arguments, attributes)
            return _rebuild("parameter"), arguments
        rebuild, view = self._reduce_view(tensor)
        if kind is Buffer or (kind is Tensor and not attributes):
            return rebuild, view
        if needs_own_setstate(kind):
            self.unloadable[kind.__qualname__] = None
        return _Name("torch._tensor", "_rebuild_from_type_v2"), (rebuild, kind, view, attributes)

    def _reduce_view(self, tensor: Tensor) -> tuple[_Name, tuple[Any, ...]]:
        dtype, form = tensor.dtype, (tensor._shape, tensor._strides, tensor.requires_grad)
        if tensor.is_meta:
            return _rebuild("meta_tensor_no_storage"), (dtype, *form)
        stored = self._store(UntypedStorage._of(tensor._detach()), dtype)
        view = stored, tensor.storage_offset(), *form, _no_hooks()
        return (_rebuild("tensor_v2"), view) if stored.dtype else (_rebuild("tensor_v3"), (*view, dtype))

    def save_global(self, obj: Any, name: str | None = None) -> None:
        own = str(getattr(obj, "__module__", None)), name or getattr(obj, "__qualname__", "")
        if (theirs := torch_name(obj, *own)) != own and "." not in theirs[1]:
            self._save_name(*theirs)
        else:
            super().save_global(obj, name)

    dispatch = _PythonPickler.dispatch | {type(save_global): save_global}

    def save_reduce(self, func: Any, args: Any, state: Any = None, *others: Any, obj: Any = None) -> None:
        is_known = type(func) is _Name or ".".join(name_of(func)) in TORCH_NAMES
        if obj is not None and not is_known and needs_own_code(obj, func, args, state):
            self.unloadable[type(obj).__qualname__] = None
        if type(state) is dict and (derived := derived_attributes(obj)):
            state = state | derived
        super().save_reduce(func, args, state, *others, obj=obj)


class _Sink:
    """Counts from where the archive starts and cannot seek, so any file gets the same bytes."""

    def __init__(self, write: Callable[[Any], object]) -> None:
        self._write, self._position = write, 0

    def write(self, data: Any) -> int:
        self._write(data)
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        pass


class TorchFile:
    """An object, pickled: whatever cannot be saved is found before any file is touched."""

    def __init__(self, obj: object, protocol: int, is_legacy: bool) -> None:
        pickled = io.BytesIO()
        pickler = _Pickler(pickled, protocol, is_legacy)
        pickler.dump(obj)
        self._pickled, self._stored, self._protocol = pickled.getbuffer(), list(pickler.stored.values()), protocol
        if pickler.unloadable:
            warnings.warn(
                f"save: only PyTorch will load this file, since rebuilding its {', '.join(pickler.unloadable)} runs "
                "code, which tapegrad's load never does. Save a state_dict() or plain values instead",
                stacklevel=3,
            )

    def write_zip(self, write: Callable[[Any], object], has_byte_order: bool) -> None:
        sink: Any = _Sink(write)
        with zipfile.ZipFile(sink, "w") as archive:

            def record(name: str, length: int, pieces: Any) -> None:
                entry, is_large = zipfile.ZipInfo(f"archive/{name}"), length * 1.05 > zipfile.ZIP64_LIMIT
                header = _LOCAL_HEADER_BYTES + len(entry.filename) + 4 + (_ZIP64_FIELD_BYTES if is_large else 0)
                padding = -(sink.tell() + header) % _ALIGNMENT
                entry.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
                with archive.open(entry, "w", force_zip64=is_large) as file:
                    for piece in pieces:
                        file.write(piece)
                # The directory at the end needs no padding.
                entry.extra = b""

            record("data.pkl", len(self._pickled), [self._pickled])
            if has_byte_order:
                record("byteorder", 6, [b"little"])
            for stored in self._stored:
                record(f"data/{stored.key}", stored.length(), stored.pieces())
            record("version", 2, [b"3\n"])

    def write_legacy(self, write: Callable[[Any], object]) -> None:
        machine = {"protocol_version": 1001, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
        for part in (LEGACY_MAGIC, 1001, machine):
            write(pickle.dumps(part, self._protocol))
        write(self._pickled)
        write(pickle.dumps([stored.key for stored in self._stored], self._protocol))
        for stored in self._stored:
            write(stored.count().to_bytes(8, "little"))
            for piece in stored.pieces():
                write(piece)
