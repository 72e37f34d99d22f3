"""A tensor in a GGUF file, which is read or mapped only when it is asked for."""

import math
import mmap
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

from .... import _core
from ...._support.errors import InputError
from ...._tensor import Tensor
from ...._tensor.ops.exchange import from_numpy

# Each type's id, and the weights and the bytes of a block.
TYPES = {
    **{"F32": (0, 1, 4), "F16": (1, 1, 2), "BF16": (30, 1, 2), "Q4_0": (2, 32, 18), "Q4_1": (3, 32, 20)},
    **{"Q5_0": (6, 32, 22), "Q5_1": (7, 32, 24), "Q8_0": (8, 32, 34), "Q2_K": (10, 256, 84), "Q3_K": (11, 256, 110)},
    **{"Q4_K": (12, 256, 144), "Q5_K": (13, 256, 176), "Q6_K": (14, 256, 210), "IQ4_NL": (20, 32, 18)},
    "IQ4_XS": (23, 256, 136),
}
_FLOATS = {"F32": _core.float32, "F16": _core.float16, "BF16": _core.bfloat16}


class File:
    """It stays open while anything refers to it, so another file that takes its name changes nothing here."""

    def __init__(self, name: str, stream: IO[bytes], is_local: bool = True) -> None:
        self.name, self.stream, self.is_local, self._lock = name, stream, is_local, threading.Lock()
        weakref.finalize(self, stream.close)
        self.size = stream.seek(0, 2)
        stream.seek(0)

    def fill(self, buffer: NDArray[np.uint8], start: int) -> None:
        with self._lock:
            self.stream.seek(start)
            if self.stream.readinto(buffer) != buffer.size:  # type: ignore[attr-defined]
                raise InputError(f"cannot load {self.name}: it has been cut short since it was opened")

    @cached_property
    def mapped(self) -> NDArray[np.uint8]:
        """Privately: nothing that is done to a tensor reaches the file."""
        return np.frombuffer(mmap.mmap(self.stream.fileno(), self.size, access=mmap.ACCESS_COPY), np.uint8)


@dataclass(frozen=True)
class Entry:
    """It stands in for a `_core.Stored`. The shape is outermost first."""

    file: File
    start: int
    type_name: str
    shape: list[int]

    @property
    def dtype(self) -> _core.dtype | None:
        """None for one that is in blocks."""
        return _FLOATS.get(self.type_name)

    @property
    def nbytes(self) -> int:
        return self._bytes_of(self.numel())

    def numel(self) -> int:
        return math.prod(self.shape)

    def _bytes_of(self, elements: int) -> int:
        _, weights, size = TYPES[self.type_name]
        assert elements % weights == 0
        return elements // weights * size

    def part(self, first: int, shape: Sequence[int]) -> Self:
        """Whole blocks, from the element `first` on."""
        assert 0 <= first <= self.numel() - math.prod(shape)
        return replace(self, start=self.start + self._bytes_of(first), shape=list(shape))

    def data(self) -> NDArray[np.uint8]:
        """A copy, for which no page of the file is mapped."""
        self.file.fill(data := np.empty(self.nbytes, np.uint8), self.start)
        return data

    def _copied_words(self) -> Tensor:
        words = np.zeros(-(-self.nbytes // 4), np.int32)
        self.file.fill(words.view(np.uint8)[: self.nbytes], self.start)
        return from_numpy(words)

    def words(self) -> Tensor:
        """Its bytes as int32, on the mapped file wherever they are whole words there."""
        if self.start % 4 or self.nbytes % 4:
            return self._copied_words()
        return from_numpy(self.file.mapped[self.start : self.start + self.nbytes].view(np.int32))

    def read(self) -> Tensor:
        """In its own dtype, or decoded to float32."""
        words, count = self._copied_words(), self.numel()
        if self.dtype is None:
            blocks = _core.Quantised(self.type_name, count // self.shape[-1], self.shape[-1])
            return blocks.decode(words, None).view(self.shape)
        assert words._address is not None
        return _core.from_address(words._address, self.dtype, [count], [1], words).view(self.shape)
