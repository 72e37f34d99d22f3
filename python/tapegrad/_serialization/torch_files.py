"""Reading PyTorch's files: a pickle whose tensors are views of storages, which lie beside it as raw bytes."""

import io
import math
import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .. import _core
from .._tensor import Tensor
from .._tensor.arguments import DTYPES, Size
from .._tensor.layouts import Layout, MemoryFormat
from .._tensor.storage import UntypedStorage
from .._tensor.typed_storage import NAMED_STORAGES, TypedStorage
from ..nn.parameter import Parameter
from .names import Resolver
from .objects import attributed
from .pickled_objects import Objects, class_of, needs_own_setstate
from .pickled_values import PLAIN_NAMES, builders, expect
from .placement import Placement
from .torch_containers import Archive, Contents, Sequel
from .unpickler import Builder, Internal, Refused, Unpickler, full_name
from .values import counts


@dataclass(frozen=True)
class _StorageType(Internal):
    name: str
    dtype: _core.dtype | None


@dataclass(eq=False)
class _Storage(Internal):
    name = "a storage outside any tensor"
    dtype: _core.dtype | None
    device: str
    data: UntypedStorage
    place: Placement
    _rows: dict[_core.dtype, Tensor] = field(default_factory=dict)

    def row(self, dtype: _core.dtype) -> Tensor:
        """All its elements, on their device. They move together, so that views of them still share them."""
        if dtype not in self._rows:
            read = self.data._elements(dtype)
            if dtype is _core.bool_ and read.numel() and not read.is_meta:
                values = self.data._host_bytes()
                values[values > 1] = 1
            placed = read if read.is_meta else self.place(read, self.device)
            if not isinstance(placed, Tensor) or placed._shape != read._shape:
                raise TypeError("map_location must return None, or a tensor of the shape that it was given")
            self._rows[dtype] = _core.contiguous(placed._detach())
        return self._rows[dtype]

    def value(self) -> TypedStorage | UntypedStorage:
        row = self.row(self.dtype or _core.uint8)
        return row.storage() if self.dtype else row.untyped_storage()


def _counts(values: Any) -> tuple[int, ...]:
    return counts(expect(values, tuple))


def _trainable(tensor: Tensor, requires_grad: object) -> Tensor:
    if requires_grad and not (tensor.is_floating_point() or tensor.is_complex()):
        raise ValueError(f"it has a tensor of {tensor.dtype} that requires a gradient")
    return tensor.requires_grad_(bool(requires_grad))


def _with_attributes(tensor: Tensor, state: Any) -> Tensor:
    attributes = state[0] if type(state) is tuple and state else state
    return attributed(tensor, expect({} if attributes is None else attributes, dict))


def _parameter(data: object, requires_grad: object, hooks: object, attributes: object = None) -> Tensor:
    return _with_attributes(_trainable(Parameter(expect(data, Tensor), False), requires_grad), attributes)


def _of_class(rebuild: object, kind: object, arguments: Any, attributes: object) -> Tensor:
    plain = expect(expect(rebuild, Builder).call(expect(arguments, tuple)), Tensor)
    wanted = Tensor if type(kind) is _TensorClass else class_of(kind)
    if type(plain) is not Tensor or wanted is None or not issubclass(wanted, Tensor):
        raise Refused("a tensor of a class that is not one")
    if needs_own_setstate(wanted):
        raise Refused(f"a {wanted.__name__} that its own __setstate__ has to finish")
    return _with_attributes(_core.as_class(plain, wanted), attributes)


def _form(shape: Any, strides: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    shape, strides = _counts(shape), _counts(strides)
    if len(shape) != len(strides):
        raise ValueError(f"it has a tensor of shape {shape} with strides {strides}")
    if math.prod(size or 1 for size in shape) >= 2**63:
        raise ValueError(f"it has a tensor of shape {shape}, which is too many elements")
    return shape, strides


def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _view(row: Tensor, offset: int, shape: Any, strides: Any, requires_grad: object, flags: object = None) -> Tensor:
    (offset,), (shape, strides) = _counts((offset,)), _form(shape, strides)
    if flags:
        raise ValueError("it has a tensor that is stored negated or conjugated")
    if 0 in shape:
        return _trainable(_core.empty(shape, row.dtype, row.device), requires_grad)
    if offset + _span(shape, strides) > row.numel():
        raise ValueError(
            f"it has a tensor of shape {shape}, strides {strides} and offset {offset}, "
            f"which reaches beyond its storage of {row.numel()} elements"
        )
    # A dimension of size 1 may have any stride, which the check above does not bound.
    strides = tuple(min(stride, row.numel()) for stride in strides)
    return _trainable(_core.as_strided(row, shape, strides, row.storage_offset() + offset)._detach(), requires_grad)


def _tensor(
    stored: object,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: object = False,
    hooks: object = None,
    flags: object = None,
) -> Tensor:
    storage = expect(stored, _Storage)
    return _view(storage.row(storage.dtype or _core.uint8), offset, shape, strides, requires_grad, flags)


def _tensor_of_bytes(
    stored: object,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: object,
    hooks: object,
    dtype: object,
    flags: object = None,
) -> Tensor:
    """How the dtypes that have no class of storage are kept."""
    if (element := expect(dtype, _core.dtype)) in NAMED_STORAGES:
        raise ValueError(f"it has a tensor of {element._name} on a storage of another type")
    return _view(expect(stored, _Storage).row(element), offset, shape, strides, requires_grad, flags)


def _meta_tensor(dtype: object, shape: Any, strides: Any, requires_grad: object) -> Tensor:
    row = _core.empty(_counts((_span(*_form(shape, strides)),)), expect(dtype, _core.dtype), "meta")
    return _view(row, 0, shape, strides, requires_grad)


def _device(kind: object, index: int | None = None) -> _core.device | str:
    """A device that tapegrad cannot name is only a note in the file, and comes back as text."""
    name = expect(kind, str) + ("" if index is None else f":{expect(index, int)}")
    try:
        return _core.device(name)
    except (RuntimeError, ValueError):
        return name


class _TensorClass(Internal):
    name = "torch.Tensor"


_TENSOR_BUILDERS: dict[str, Callable[..., Tensor]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_of_bytes,
}
TORCH_NAMES: dict[str, object] = {
    **PLAIN_NAMES,
    **{f"torch.{name}": value for name, value in (DTYPES | dict(MemoryFormat.__members__)).items()},
    **{
        f"{module}.{kind.__name__}": _StorageType(f"{module}.{kind.__name__}", dtype)
        for module in ("torch", "torch.cuda")
        for dtype, kind in NAMED_STORAGES.items()
    },
    "torch.storage.UntypedStorage": _StorageType("torch.storage.UntypedStorage", None),
    "torch.Tensor": _TensorClass(),
    "torch._tensor._rebuild_from_type_v2": Builder("torch._tensor._rebuild_from_type_v2", _of_class, True),
    **builders(
        {
            **_TENSOR_BUILDERS,
            "torch.Size": lambda sizes: Size(_counts(sizes)),
            "torch.device": _device,
            "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch.serialization._get_layout": lambda name: Layout[expect(name, str).removeprefix("torch.")],
            "torch.torch_version.TorchVersion": lambda text: expect(text, str),
        }
    ),
}


def _described(description: object) -> tuple[str, _core.dtype | None, str, int]:
    """A storage's key, dtype, device and count."""
    tag, kind, key, device, count, *view = expect(description, tuple)
    if expect(tag, str) != "storage" or any(part is not None for part in view):
        raise ValueError("its pickle refers to something other than a whole storage")
    return expect(key, str), expect(kind, _StorageType).dtype, expect(device, str), _counts((count,))[0]


def _unpickle(pickled: io.BytesIO, source: Archive | Sequel, place: Placement, resolver: Resolver) -> Any:
    storages: dict[str, _Storage] = {}

    def storage(description: object) -> _Storage:
        key, dtype, device, count = _described(description)
        length = count * (dtype or _core.uint8).itemsize
        if key not in storages:
            source.check(key, length)
            data = UntypedStorage(length, device="meta") if place.is_meta else source.storage(key, length)
            storages[key] = _Storage(dtype, device, data, place)
        if not count:
            return _Storage(dtype, device, storages[key].data[:0], place)
        if (storages[key].dtype, storages[key].data.nbytes()) != (dtype, length):
            raise ValueError(f"it describes storage {key} in two ways")
        return storages[key]

    return Unpickler(Objects(TORCH_NAMES, resolver), storage).load(pickled)


def read_zip(contents: Contents, place: Placement, resolver: Resolver) -> Any:
    archive = Archive(contents)
    return _unpickle(io.BytesIO(archive.read("data.pkl")), archive, place, resolver)


def read_legacy(contents: Contents, place: Placement, resolver: Resolver) -> Any:
    """Three pickles of header, the object's, one of the storages' keys, and their bytes."""
    contents.file.seek(0)
    # In memory, where a length that a pickle claims cannot make a read allocate it.
    file = io.BytesIO(contents.file.read())
    sizes: dict[str, tuple[int, int]] = {}

    def note(description: object) -> None:
        key, dtype, _, count = _described(description)
        sizes.setdefault(key, (count, (dtype or _core.uint8).itemsize))

    nothing = builders(dict.fromkeys(_TENSOR_BUILDERS, lambda *_: _core.empty((0,), _core.float32, "cpu")))
    survey = Unpickler(Objects(TORCH_NAMES | nothing, resolver), note)
    _, _, machine = (survey.load(file) for _ in range(3))
    if expect(machine, dict)["little_endian"] is not True:
        raise ValueError("it was written on a big-endian machine")
    # The storages come last, and where each one lies follows from sizes that only the object's pickle gives.
    start = file.tell()
    survey.load(file)
    listed = [(key, *sizes[expect(key, str)]) for key in expect(survey.load(file), list)]
    sequel = Sequel(contents, file.tell(), listed)
    file.truncate(file.tell())
    file.seek(start)
    return _unpickle(file, sequel, place, resolver)


def refused_names(contents: Contents, resolver: Resolver) -> list[str]:
    """Those that the pickle imports and `load` would not resolve. Nothing is built."""
    objects = Objects(TORCH_NAMES, resolver)
    refused: dict[str, None] = {}
    pushed: list[Any] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(Archive(contents).read("data.pkl")):
        if opcode.name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = pushed[-1]
        elif opcode.name != "FRAME":
            if opcode.name in ("GLOBAL", "STACK_GLOBAL"):
                module, name = map(str, argument.split(" ", 1) if argument else pushed[-2:])
                try:
                    objects.find(module, name)
                except Refused:
                    refused[full_name(module, name)] = None
            pushed = [*pushed[-1:], memo[argument] if opcode.name.endswith("BINGET") else argument]
    return list(refused)
