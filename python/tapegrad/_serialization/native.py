"""tapegrad's format: a safetensors file whose metadata says how its tensors and some plain values are nested.

The metadata has the format's version, and the structure as JSON. There None, booleans, strings and ordinary numbers
stand for themselves, and anything else is a list: its kind, then its contents. A tensor is stored under the keys that
lead to it, joined by dots, so a saved state dict is also an ordinary safetensors file. An object is its
class's name and its attributes, and a class or a function is its name.
"""

import io
import json
import math
import warnings
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

import numpy as np

from .. import _core
from .._tensor import Tensor
from .._tensor.arguments import DTYPES, Size
from .._tensor.ops.exchange import from_numpy
from .._tensor.storage import map_file
from ..nn._quantised import Part, QuantisedMatrix
from ..nn.parameter import Parameter
from . import objects
from .header_json import LONGEST_INLINE, parse_json
from .names import FUNCTIONS, Resolver, is_known_by_name, name_of
from .placement import Placement, saved_name
from .values import NUMPY_KINDS, array_from, counts, numpy_dtype

FORMAT_VERSION = 1
_VERSION_KEY = "tapegrad.save.version"
_STRUCTURE_KEY = "tapegrad.save.structure"
# Readers refuse a header over 100 MB, so a structure that could come near it is stored as a tensor.
_LONGEST_INLINE_STRUCTURE = LONGEST_INLINE
_DEEPEST = 100

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, Size)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter, defaultdict)}
_FACTORIES: dict[str | None, Any] = {None: None} | {kind.__name__: kind for kind in (list, dict, set, int, float)}
_SINGLE_VALUES = (type(None), bool, int, float, complex, str, bytes, _core.dtype, _core.device)
_FILE_PATHS: dict[str, Any] = {"Path": Path, "PurePosixPath": PurePosixPath, "PureWindowsPath": PureWindowsPath}
_FILE_PATH_NAMES = {type(kind()): name for name, kind in _FILE_PATHS.items()}

_Path = tuple[object, ...]


def _unsavable(what: str, path: _Path, advice: str) -> TypeError:
    return TypeError(f"save: obj{''.join(f'[{key!r}]' for key in path)} is {what}, which cannot be saved. {advice}")


def _identity(tensor: Tensor) -> tuple[Hashable, list[int]]:
    """What tensors on the very same elements have in common, even if transposed; and its dimensions in that order."""
    order = sorted(range(tensor.ndim), key=lambda dim: (tensor._strides[dim], tensor._shape[dim]))
    start = tensor._address or (tensor._storage_id, tensor.storage_offset())
    return (start, tensor.dtype, tuple((tensor._strides[dim], tensor._shape[dim]) for dim in order)), order


def _is_data(value: Any, depth: int) -> bool:
    if type(value) is dict or type(value) in _COLLECTIONS.values():
        items = value.items() if type(value) is dict else value
        return depth < _DEEPEST and all(_is_data(item, depth + 1) for item in items)
    return isinstance(value, Tensor) or type(value) in _SINGLE_VALUES


class Encoder:
    """Turns values into JSON, and adds their tensors to `tensors`."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        self._stored: dict[Hashable, tuple[str, list[int]]] = {}
        self._numbers: dict[Tensor, int] = {}
        self._object_numbers: dict[int, int] = {}

    def store(self, tensor: Tensor, path: _Path) -> str:
        name = wanted = ".".join(map(str, path)).encode(errors="backslashreplace").decode()[:1000] or "tensor"
        suffix = len(self.tensors)
        while name in self.tensors or name in ("__metadata__", _STRUCTURE_KEY):
            name, suffix = f"{wanted}#{suffix}", suffix + 1
        self.tensors[name] = tensor
        return name

    def _store_bytes(self, data: bytes | bytearray, path: _Path) -> str:
        return self.store(_as_tensor(data), path)

    def node(self, value: Any, path: _Path) -> Any:
        kind = type(value)
        if value is None or kind in (bool, str):
            return value
        if kind is int:
            return value if value.bit_length() <= 64 else ["int", hex(value)]
        if kind is float:
            return value if math.isfinite(value) else ["float", repr(value)]
        if len(path) > _DEEPEST:
            raise _unsavable(f"inside itself, or nested over {_DEEPEST} deep", path[:4], "Flatten it")
        if isinstance(value, Tensor):
            return self._with_attributes(value, path)
        if kind in (set, frozenset, *_MAPPINGS.values()) and any(map(objects.hashes_with_own_code, value)):
            raise _unsavable("keyed by objects with a __hash__ or __eq__ of their own", path, "Convert it to a list")
        if kind in _COLLECTIONS.values():
            return [kind.__name__, [self.node(item, (*path, index)) for index, item in enumerate(value)]]
        if kind in _MAPPINGS.values():
            return self._mapping(value, path)
        if objects.is_enum(kind):
            # Only a combination of flags has no name of its own.
            return ["enum", name_of(kind), value.name if value.name in kind.__members__ else value.value]
        if objects.is_storable(kind):
            return self._object(value, path)
        if isinstance(value, (type, *FUNCTIONS)):
            if not (isinstance(value, type) or is_known_by_name(value)):
                advice = "Define it with def, at the top level of a module"
                raise _unsavable(f"{value.__qualname__}, a function that its name does not lead to", path, advice)
            return ["global", *name_of(value)]
        return self._other(value, path)

    def _object(self, value: Any, path: _Path) -> Any:
        if id(value) in self._object_numbers:
            return ["object_again", self._object_numbers[id(value)]]
        fields = objects.tuple_fields(type(value))
        # A tuple exists only after its items, but any object exists before its attributes, which may lead back to it.
        items = [self.node(tuple.__getitem__(value, at), (*path, field)) for at, field in enumerate(fields or ())]
        if fields is None:
            self._object_numbers[id(value)] = len(self._object_numbers)
        return ["object", name_of(type(value)), fields, items, self._mapping(objects.attributes_of(value), path)]

    def _mapping(self, value: Any, path: _Path) -> Any:
        pairs = [[self.node(key, (*path, key)), self.node(item, (*path, key))] for key, item in value.items()]
        if not isinstance(value, defaultdict):
            return [type(value).__name__, pairs]
        if value.default_factory not in _FACTORIES.values():
            raise _unsavable("a defaultdict with a function of its own", path, "Convert it with dict()")
        return ["defaultdict", pairs, getattr(value.default_factory, "__name__", None)]

    def _with_attributes(self, tensor: Tensor, path: _Path) -> Any:
        is_own = tensor not in self._numbers and not isinstance(tensor, QuantisedMatrix)
        node, attributes = self._tensor(tensor, path), dict(vars(tensor)) if is_own else {}
        for name in [name for name, value in attributes.items() if not _is_data(value, len(path))]:
            # Any other object could keep the whole file from loading.
            warnings.warn(f"save: a tensor's attribute {name!r} is not plain data, so it is left out", stacklevel=1)
            del attributes[name]
        return ["attributed", node, self._mapping(attributes, path)] if attributes else node

    def _tensor(self, tensor: Tensor, path: _Path) -> Any:
        if tensor in self._numbers:
            return ["again", self._numbers[tensor]]
        if isinstance(tensor, QuantisedMatrix):
            parts = [[*part[:2], self._tensor(part.words, (*path, part.format))] for part in tensor.parts]
            order = None if tensor.order is None else self._tensor(tensor.order, (*path, "order"))
            self._numbers[tensor] = len(self._numbers)
            return ["quantised", tensor._shape, parts, order]
        self._numbers[tensor] = len(self._numbers)
        kind = "parameter" if isinstance(tensor, Parameter) else "tensor"
        if tensor.is_meta:
            return ["meta", kind, tensor._shape, tensor.dtype._name, tensor.requires_grad]
        if tensor.dtype is _core.complex128:
            # safetensors has no such type.
            return ["complex128", kind, self.store(_core.view_as_real(tensor._detach()), path), tensor.requires_grad]
        identity, order = _identity(tensor)
        if identity not in self._stored:
            self._stored[identity] = self.store(tensor.detach(), path), order
        name, stored_order = self._stored[identity]
        dims = [stored_order[order.index(dim)] for dim in range(tensor.ndim)]
        return [kind, name, dims, saved_name(tensor.device), tensor.requires_grad]

    def _other(self, value: Any, path: _Path) -> Any:
        kind = type(value)
        if kind is complex:
            return ["complex", repr(value)]
        if kind in (bytes, bytearray):
            return [kind.__name__, self._store_bytes(value, path)]
        if kind in _FILE_PATH_NAMES:
            return ["path", _FILE_PATH_NAMES[kind], str(value)]
        if kind is _core.dtype:
            return ["dtype", value._name]
        if kind is _core.device:
            return ["device", saved_name(value)]
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            array = np.asarray(value)
            if array.dtype.kind not in NUMPY_KINDS:
                raise _unsavable(f"a NumPy array of {array.dtype}", path, "Convert it with tolist()")
            if isinstance(value, np.generic):
                return ["numpy_scalar", array.dtype.str, array.tobytes().hex()]
            return ["numpy_array", array.dtype.str, array.shape, self._store_bytes(array.tobytes(), path)]
        advice = (
            "Save its state_dict(), and restore that with load_state_dict()"
            if hasattr(value, "state_dict")
            else "A file holds only tensors, numbers, strings, bytes, arrays, paths, enums, classes and functions, "
            f"in dicts, lists, tuples, sets, {objects.KINDS}"
        )
        raise _unsavable(f"of the type {kind.__qualname__}", path, advice)


def _as_tensor(data: bytes | bytearray) -> Tensor:
    return from_numpy(np.frombuffer(data, np.uint8))


def encode(value: object) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata of the file."""
    encoder = Encoder({})
    structure = json.dumps(encoder.node(value, ()), separators=(",", ":"))
    # Readers of PyTorch's weights look for "format".
    metadata = {"format": "pt", _VERSION_KEY: str(FORMAT_VERSION)}
    if len(structure) > _LONGEST_INLINE_STRUCTURE:
        encoder.tensors[_STRUCTURE_KEY] = _as_tensor(structure.encode())
    else:
        metadata[_STRUCTURE_KEY] = structure
    return encoder.tensors, metadata


def _size(node: object) -> int:
    if type(node) is not int:
        raise ValueError("it has a Size of something other than integers")
    return node


class Decoder:
    """Turns JSON back into values. `take` gives a stored tensor, and `tensor_readers` read the nodes of tensors."""

    def __init__(
        self, take: Callable[[str], Tensor], tensor_readers: dict[str, Callable[..., Any]], resolver: Resolver
    ) -> None:
        self._take, self._resolver = take, resolver
        self._objects: list[object] = []
        self._readers: dict[str, Callable[..., Any]] = tensor_readers | {
            "int": lambda digits: int(digits, 16),
            "float": float,
            "complex": complex,
            "bytes": self.take_bytes,
            "bytearray": lambda name: bytearray(self.take_bytes(name)),
            "dtype": DTYPES.__getitem__,
            "device": _core.device,
            "numpy_scalar": lambda dtype, digits: array_from(bytes.fromhex(digits), numpy_dtype(dtype), ())[()],
            "numpy_array": lambda dtype, shape, name: array_from(self.take_bytes(name), numpy_dtype(dtype), shape),
            "path": lambda kind, text: _FILE_PATHS[kind](text),
            "attributed": lambda tensor, attributes: objects.attributed(self.value(tensor), self.value(attributes)),
            "global": resolver.find,
            "enum": self._enum,
            "object": self._object,
            "object_again": self._objects.__getitem__,
        }
        self._scanned: dict[int, object] = {}

    def take_bytes(self, name: str) -> bytes:
        return self._take(name).numpy().tobytes()

    def value(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        kind, *fields = node
        if kind in _COLLECTIONS:
            read = {"set": self._key, "frozenset": self._key, "Size": _size}.get(kind, self.value)
            return _COLLECTIONS[kind]([read(item) for item in fields[0]])
        if kind in _MAPPINGS:
            items = {self._key(key): self.value(item) for key, item in fields[0]}
            return defaultdict(_FACTORIES[fields[1]], items) if kind == "defaultdict" else _MAPPINGS[kind](items)
        if kind not in self._readers:
            raise ValueError(f"it has a value of the unknown kind {kind!r}")
        return self._readers[kind](*fields)

    def _key(self, node: Any) -> Any:
        key = self.value(node)
        if objects.hashes_with_own_code(key):
            raise ValueError(f"it has a {type(key).__name__} as a key, and hashing that would run code")
        return key

    def _enum(self, name: list[str], member: str | int) -> object:
        kind = self._resolver.enum(*name)
        return objects.member_named(kind, member) if type(member) is str else objects.member_valued(kind, member)

    def _object(self, name: list[str], fields: list[str] | None, items: list[Any], attributes: list[Any]) -> object:
        made = objects.blank(self._resolver.storable_class(*name), fields, [self.value(item) for item in items])
        if fields is None:
            self._objects.append(made)
        if attributes[0] != "dict" or any(type(key) is not str for key, _ in attributes[1]):
            raise ValueError(f"the attributes of its {name[1]} are not a dict with names for keys")
        objects.fill(made, self.value(attributes), self._scanned)
        return made


class _TensorMaker:
    """Makes the tensors of one file, with their ties."""

    def __init__(self, take: Callable[[str], Tensor], place: Placement) -> None:
        self._take, self._place = take, place
        self._placed: dict[str, Tensor] = {}
        self._made: list[Tensor] = []
        self.readers: dict[str, Callable[..., Any]] = {
            "tensor": lambda *fields: self._tensor(False, *fields),
            "parameter": lambda *fields: self._tensor(True, *fields),
            "meta": lambda kind, shape, dtype, trains: self._leaf(
                kind == "parameter", _core.empty(counts(shape), DTYPES[dtype], "meta"), trains
            ),
            "complex128": lambda kind, name, trains: self._leaf(
                kind == "parameter", place(_core.view_as_complex(take(name)), "cpu").detach(), trains
            ),
            "quantised": self._quantised,
            "again": self._made.__getitem__,
        }

    def _tensor(self, is_parameter: bool, name: str, dims: list[int], device: str, requires_grad: bool) -> Tensor:
        if name not in self._placed:
            self._placed[name] = self._place(self._take(name), device)
        stored = self._placed[name]
        if sorted(dims) != list(range(stored.ndim)) or (
            requires_grad and not (stored.is_floating_point() or stored.is_complex())
        ):
            raise ValueError(f"what it says of the tensor {name} does not fit {stored.dtype} and {stored._shape}")
        return self._leaf(is_parameter, stored.permute(dims).detach(), requires_grad)

    def _quantised(self, shape: list[int], parts: list[list[Any]], order: list[Any] | None) -> Tensor:
        def read(kind: str, *fields: Any) -> Tensor:
            made: Tensor = self.readers[kind](*fields)
            return made

        blocks = [Part(format, rows, read(*words)) for format, rows, words in parts]
        self._made.append(matrix := QuantisedMatrix(counts(shape), blocks, None if order is None else read(*order)))
        matrix.check()
        return matrix

    def _leaf(self, is_parameter: bool, tensor: Tensor, requires_grad: bool) -> Tensor:
        self._made.append(Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad))
        return self._made[-1]


def mapped_reader(file: IO[bytes]) -> Callable[[str, _core.Stored], Tensor]:
    """For a file whose header the core has checked, a function that gives a tensor where it lies."""
    mapped = map_file(file, file.seek(0, io.SEEK_END))
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    header = parse_json(file.read(length).decode(), longest=length)

    def read(name: str, stored: _core.Stored) -> Tensor:
        # Reading makes each bool 0 or 1, and names a type that tapegrad lacks.
        if stored.dtype is None or stored.dtype is _core.bool_:
            return stored.read()
        start = 8 + length + header[name]["data_offsets"][0]
        return _core.view(mapped[start : start + stored.nbytes]._elements(stored.dtype), stored.shape)._detach()

    return read


def decode(
    file: _core.OpenTensorFile,
    place: Placement,
    resolver: Resolver,
    mapped: Callable[[str, _core.Stored], Tensor] | None = None,
) -> Any:
    """What `encode` was given; or, of any other safetensors file, its tensors by name."""
    if mapped is None:
        file.verify()
    read = mapped or (lambda name, stored: stored.read())
    unread, metadata = file.tensors, file.metadata
    if _VERSION_KEY not in metadata:
        return {name: place(read(name, stored), "cpu") for name, stored in unread.items()}
    if int(metadata[_VERSION_KEY]) > FORMAT_VERSION:
        raise ValueError(f"its format is version {metadata[_VERSION_KEY]}, so it needs a newer tapegrad")

    def take(name: str) -> Tensor:
        # Only once, so that a small file cannot ask for endless copies.
        return read(name, unread.pop(name))

    decoder = Decoder(take, _TensorMaker(take, place).readers, resolver)
    if _STRUCTURE_KEY in metadata:
        return decoder.value(parse_json(metadata[_STRUCTURE_KEY]))
    structure = decoder.take_bytes(_STRUCTURE_KEY).decode()
    return decoder.value(parse_json(structure, longest=len(structure)))
