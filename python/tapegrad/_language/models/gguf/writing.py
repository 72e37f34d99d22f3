"""The bytes of a GGUF file, a piece of a tensor at a time."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from ...._support.errors import InputError
from ...._support.files import FilePath, atomic_write
from .entry import TYPES

_VERSION, _ALIGNMENT = 3, 32
# llama.cpp keeps a name in 64 bytes, the last of which is zero.
_LONGEST_NAME = 63
_NUMBERS = {"u1": 0, "i1": 1, "u2": 2, "i2": 3, "u4": 4, "i4": 5, "f4": 6, "b1": 7, "u8": 10, "i8": 11, "f8": 12}
_STRING, _ARRAY = 8, 9


class Outgoing(NamedTuple):
    """A tensor to write. Its shape is outermost first, and `pieces` gives its bytes in order, when its turn comes."""

    name: str
    shape: tuple[int, ...]
    type_name: str
    pieces: Callable[[], Iterable[Any]]

    @property
    def nbytes(self) -> int:
        _, weights, size = TYPES[self.type_name]
        if self.shape[-1] % weights:
            raise ValueError(f"{self.name} has rows of {self.shape[-1]}, and {self.type_name} blocks of {weights}")
        return math.prod(self.shape) // weights * size


def _string(text: str | bytes) -> bytes:
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def _numbers(value: Any) -> np.ndarray[Any, Any]:
    """NumPy's keep their type. Python's get those that llama.cpp reads: u32 for a count, and i32 in a list."""
    array = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) or array.dtype == bool:
        return array
    if array.dtype.kind == "f":
        return array.astype("<f4")
    return np.array(value, "<i4" if array.ndim or value < 0 else "<u4")


def _value(value: Any) -> bytes:
    """With its type before it."""
    if isinstance(value, str | bytes):
        return struct.pack("<I", _STRING) + _string(value)
    if isinstance(value, list | tuple) and all(isinstance(each, str | bytes) for each in value):
        return struct.pack("<IIQ", _ARRAY, _STRING, len(value)) + b"".join(map(_string, value))
    array = _numbers(value)
    kind = _NUMBERS[array.dtype.str[1:]]
    return (struct.pack("<IIQ", _ARRAY, kind, array.size) if array.ndim else struct.pack("<I", kind)) + array.tobytes()


def _header(metadata: Mapping[str, Any], tensors: Sequence[Outgoing]) -> bytes:
    parts, offset = [b"GGUF", struct.pack("<IQQ", _VERSION, len(tensors), len(metadata))], 0
    for key, value in metadata.items():
        try:
            parts += [_string(key), _value(value)]
        except (KeyError, OverflowError, TypeError, UnicodeError):
            raise InputError(f"GGUF cannot hold {key} = {value!r:.80}") from None
    for tensor in tensors:
        if len(tensor.name.encode()) > _LONGEST_NAME:
            raise InputError(f"llama.cpp reads no tensor with so long a name as {tensor.name}")
        rank, kind = len(tensor.shape), TYPES[tensor.type_name][0]
        parts += [_string(tensor.name), struct.pack(f"<I{rank}QIQ", rank, *reversed(tensor.shape), kind, offset)]
        offset += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
    return b"".join(parts)


def _write_to(file: IO[bytes], metadata: Mapping[str, Any], tensors: Sequence[Outgoing]) -> None:
    file.write(header := _header(metadata, tensors))
    file.write(bytes(-len(header) % _ALIGNMENT))
    for tensor in tensors:
        if (written := sum(map(file.write, tensor.pieces()))) != tensor.nbytes:
            raise InputError(f"{tensor.name} came to {written} bytes, and its shape implies {tensor.nbytes}")
        file.write(bytes(-written % _ALIGNMENT))


def write(path: FilePath, metadata: Mapping[str, Any], tensors: Sequence[Outgoing] = ()) -> None:
    """The file is there whole, or not at all."""
    with atomic_write(path) as file:
        _write_to(file, metadata, tensors)
