"""A parameter's values with any adapter merged in, a few rows at a time, so that no model has to be built."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .... import _core, nn
from ...._tensor import Tensor
from ...._tensor.ops.creation import arange
from ....nn._quantised import QuantisedMatrix, size_of
from ..adapters.lookup import COPY
from ..adapters.terms import Term, stored, terms_of
from ..weights import Joined, Weight
from .architecture import Halves

_FLOAT_NAMES = {_core.float16: "F16", _core.bfloat16: "BF16"}


class Matrix(ABC):
    """Any parameter, seen as rows of its last axis."""

    shape: tuple[int, ...]

    @abstractmethod
    def rows(self, first: int, end: int) -> Tensor:
        """In float32."""

    @abstractmethod
    def type_at(self, row: int) -> str:
        """How it is stored under any adapter. The parts of a stack may differ."""

    def is_as_stored(self, columns: NDArray[np.int64] | None) -> bool:
        """Whether its stored type holds it exactly, with the columns in this order."""
        return True

    def blocks(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        """The bytes of rows that are in blocks of one type."""
        raise NotImplementedError

    def whole(self) -> Tensor:
        return self.rows(0, math.prod(self.shape[:-1])).reshape(self.shape)


# By a parameter's name.
Matrices: TypeAlias = Callable[[str], Matrix]


def _overlaps(sizes: Sequence[int], first: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Of parts that lie one after another, each that has some of these rows: its number, and the span in it."""
    start = 0
    for number, size in enumerate(sizes):
        if first < start + size and start < end:
            yield number, max(first - start, 0), min(end - start, size)
        start += size


class _InParts(Matrix):
    """Runs of rows that are each of one type."""

    @property
    @abstractmethod
    def _sizes(self) -> list[int]: ...

    @abstractmethod
    def _type(self, part: int) -> str: ...

    @abstractmethod
    def _values(self, part: int, first: int, end: int) -> Tensor: ...

    @abstractmethod
    def _bytes(self, part: int, first: int, end: int) -> NDArray[np.uint8]: ...

    def rows(self, first: int, end: int) -> Tensor:
        return _core.cat([self._values(*span).float() for span in _overlaps(self._sizes, first, end)], 0)

    def type_at(self, row: int) -> str:
        return self._type(next(_overlaps(self._sizes, row, row + 1))[0])

    def blocks(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        data = np.empty((len(rows), size_of(self.type_at(rows[0]), self.shape[-1])), np.uint8)
        starts = np.cumsum([0, *self._sizes])
        parts = np.searchsorted(starts, rows, "right") - 1
        for part in np.unique(parts).tolist():
            wanted = rows[parts == part] - starts[part]
            first, end = int(wanted.min()), int(wanted.max()) + 1
            data[parts == part] = self._bytes(part, first, end).reshape(end - first, -1)[wanted - first]
        return data


@dataclass
class _InFile(_InParts):
    pieces: tuple[Any, ...]
    shape: tuple[int, ...]

    @cached_property
    def _sizes(self) -> list[int]:
        return [piece.numel() // self.shape[-1] for piece in self.pieces]

    def _part(self, part: int, first: int, end: int) -> Any:
        return self.pieces[part].part(first * self.shape[-1], [end - first, self.shape[-1]])

    def _type(self, part: int) -> str:
        return str(self.pieces[part].type_name)

    def _values(self, part: int, first: int, end: int) -> Any:
        return self._part(part, first, end).read()

    def _bytes(self, part: int, first: int, end: int) -> Any:
        return self._part(part, first, end).data()

    def is_as_stored(self, columns: NDArray[np.int64] | None) -> bool:
        return columns is None or self.pieces[0].dtype is not None


@dataclass
class _InBlocks(_InParts):
    matrix: QuantisedMatrix
    shape: tuple[int, ...]

    @cached_property
    def _sizes(self) -> list[int]:
        return [part.rows for part in self.matrix.parts]

    def _type(self, part: int) -> str:
        return self.matrix.parts[part].format

    def _values(self, part: int, first: int, end: int) -> Tensor:
        return self.matrix._decode(self.matrix.parts[part], arange(first, end, device=self.matrix.device))

    def _bytes(self, part: int, first: int, end: int) -> NDArray[np.uint8]:
        size, words = size_of(self._type(part), self.shape[-1]), self.matrix.parts[part].words
        data: NDArray[np.uint8] = words[first * size // 4 : -(-end * size // 4)].cpu().numpy().view(np.uint8)
        return data[first * size % 4 :][: (end - first) * size]

    def is_as_stored(self, columns: NDArray[np.int64] | None) -> bool:
        order = self.matrix.order
        return (None if order is None else order.tolist()) == (None if columns is None else columns.tolist())


@dataclass
class _InMemory(Matrix):
    values: Tensor
    shape: tuple[int, ...]

    def rows(self, first: int, end: int) -> Tensor:
        return self.values.reshape(-1, self.shape[-1])[first:end].float()

    def type_at(self, row: int) -> str:
        return _FLOAT_NAMES.get(self.values.dtype, "F32")


def held(tensor: Tensor) -> Matrix:
    if isinstance(tensor, QuantisedMatrix):
        return _InBlocks(tensor, tuple(tensor.shape))
    return _InMemory(tensor.detach(), tuple(tensor.shape))


@dataclass
class _Rearranged(Matrix):
    """One whose file does not have its rows in order. It is read whole, as it is stored, once that is needed."""

    weight: Weight
    shape: tuple[int, ...]

    @cached_property
    def _held(self) -> Matrix:
        weight, narrow = self.weight, self.weight.stored.dtype if len(self.shape) > 1 else None
        return held(weight.blocks() if weight.format else weight.read(narrow or _core.float32))

    def rows(self, first: int, end: int) -> Tensor:
        return self._held.rows(first, end)

    def type_at(self, row: int) -> str:
        return self.weight.format or _FLOAT_NAMES.get(self.weight.stored.dtype or _core.float32, "F32")

    def is_as_stored(self, columns: NDArray[np.int64] | None) -> bool:
        return columns is None or self._held.is_as_stored(columns)

    def blocks(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        return self._held.blocks(rows)


def filed(weight: Weight) -> Matrix:
    is_in_order = type(weight) in (Weight, Joined, Halves) and not weight.transposed
    return _InFile(weight.pieces, weight.shape) if is_in_order else _Rearranged(weight, weight.shape)


@dataclass
class _Adapted(Matrix):
    under: Matrix
    term: Term
    own: dict[str, Any]
    shape: tuple[int, ...]

    def _merged(self, values: Tensor, a: Tensor, b: Tensor, magnitude: Tensor | None) -> Tensor:
        """Some rows are merged as a layer that had only those would be."""
        term, layer = replace(self.term, wide=True), nn.Module()
        parts = {term.parameter: values, term.name("a"): a, term.name("b"): b, "lora_magnitude": magnitude}
        vars(layer)["_parameters"] = parts
        return term.merged(layer)

    @cached_property
    def _at_once(self) -> Tensor:
        return self._merged(self.under.whole(), self.own["lora_a"], self.own["lora_b"], self.own["lora_magnitude"])

    def rows(self, first: int, end: int) -> Tensor:
        term, height = self.term, self.shape[-2]
        if term.dora and term.kind == "embedding":
            # Its trained lengths are those of the columns.
            return self._at_once[first:end]
        a, b = (each.reshape(-1, *each.shape[-2:]) for each in (self.own[term.name("a")], self.own[term.name("b")]))
        pieces = []
        for matrix, start, stop in _overlaps([height] * len(a), first, end):
            values = self.under.rows(matrix * height + start, matrix * height + stop)
            magnitude = self.own["lora_magnitude"][start:stop] if term.dora else None
            pieces.append(self._merged(values, a[matrix], b[matrix, start:stop], magnitude))
        return _core.cat(pieces, 0)

    def type_at(self, row: int) -> str:
        return self.under.type_at(row)

    def is_as_stored(self, columns: NDArray[np.int64] | None) -> bool:
        return False


def merged(model: nn.Module, under: Matrices | None = None) -> Matrices:
    """`under` gives the values under the adapter, for a model that has only the shapes of those."""

    def matrix(name: str) -> Matrix:
        path, _, leaf = name.rpartition(".")
        own = stored(layer := model.get_submodule(path))
        if COPY + leaf in own:
            return held(own[COPY + leaf])
        base = under(name) if under else held(own[leaf] if leaf in own else getattr(layer, leaf))
        return _Adapted(base, term, own, base.shape) if (term := terms_of(layer).get(leaf)) else base

    return matrix
