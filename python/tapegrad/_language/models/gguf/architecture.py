"""The model in a GGUF file: its architecture, and its tensors as that architecture's weights."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .... import _core
from ...._serialization.stored import read_into
from ...._tensor import Tensor
from ...._tensor.ops.exchange import from_numpy
from ....nn._quantised import Part, QuantisedMatrix
from ..native import Native
from ..weights import Weight
from .container import Contents, Entry
from .families import Place, understand

# Tensors that a file may hold as one, with the rows of each after those of the last.
_FUSED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}
_IN_A_BLOCK = re.compile(r"(blk\.\d+\.)(\w+)(\.\w+)")


@dataclass(frozen=True, kw_only=True)
class Rearranged(Weight):
    """One whose rows, columns or values the file holds in llama.cpp's own way. None is larger than a layer's matrix."""

    place: Place

    def read_into(self, values: Tensor) -> None:
        _core.copy_(values.detach(), self.place.from_file(self.stored.read()))

    @property
    def format(self) -> str | None:
        return None if self.place.change else super().format

    def blocks(self) -> QuantisedMatrix:
        """Rows are moved in a copy, and their pages of the file are never mapped. Columns stay inside their blocks."""
        entry: Any = self.stored
        rows, columns = self.place.rows, self.place.columns
        if rows is None:
            words = entry.words()
        else:
            moved = np.zeros(-(-entry.nbytes // 4), np.int32)
            moved.view(np.uint8)[: entry.nbytes].reshape(len(rows), -1)[rows] = entry.data().reshape(len(rows), -1)
            words = from_numpy(moved)
        order = None if columns is None else from_numpy(columns)
        return QuantisedMatrix(self.shape, [Part(entry.type_name, self.shape[0], words)], order)


@dataclass(frozen=True, kw_only=True)
class Halves(Weight):
    """A stack in which each matrix has the rows of one of `stored`'s, and then those of one of `second`'s."""

    second: Any

    @property
    def shape(self) -> tuple[int, ...]:
        count, rows, columns = self.stored.shape
        return count, 2 * rows, columns

    @property
    def pieces(self) -> tuple[_core.Stored, ...]:
        count, *matrix = self.stored.shape
        starts = (index * math.prod(matrix) for index in range(count))
        return tuple(half.part(start, matrix) for start in starts for half in (self.stored, self.second))

    @property
    def format(self) -> str | None:
        return super().format if self.second.dtype is None else None

    def read_into(self, values: Tensor) -> None:
        for half, stored in zip(values.detach().chunk(2, 1), (self.stored, self.second), strict=True):
            read_into(half, stored)


def _significant(shape: Any) -> list[int]:
    """ggml takes outer dimensions of one for granted."""
    return list(shape[next((axis for axis, size in enumerate(shape) if size > 1), len(shape)) :])


def _shaped(label: str, entry: Entry, shape: tuple[int, ...]) -> Entry:
    if _significant(entry.shape) != _significant(shape):
        raise ValueError(f"{label} has the shape {tuple(entry.shape)}, but its metadata implies {shape}")
    if entry.dtype is None and len(shape) == 1:
        raise ValueError(f"{label} is a vector, and cannot be {entry.type_name}")
    return entry.part(0, shape)


def _unfused(tensors: dict[str, Entry], places: dict[str, Place]) -> Iterator[tuple[str, Entry]]:
    for label, entry in tensors.items():
        found = None if label in places else _IN_A_BLOCK.fullmatch(label)
        labels = [found[1] + part + found[3] for part in _FUSED.get(found[2], ())] if found else []
        if not labels or any(each in tensors or each not in places for each in labels):
            yield label, entry
            continue
        shapes, first = [places[each].shape for each in labels], 0
        entry = _shaped(label, entry, (sum(shape[0] for shape in shapes), *shapes[0][1:]))
        for each, shape in zip(labels, shapes, strict=True):
            yield each, entry.part(first, shape)
            first += math.prod(shape)


def _spelt_as(tensors: dict[str, Entry], places: list[Place]) -> Iterator[Place]:
    """Any family's gates and ups may lie in one stack or in two."""
    for place in places:
        joined = re.sub(r"ffn_(gate|up)_exps", "ffn_gate_up_exps", place.label)
        if "ffn_gate_up_exps" not in joined:
            yield place
        elif joined in tensors:
            yield Place(joined, place.name, place.whole)
        else:
            for half, label in enumerate(joined.replace("gate_up", each) for each in ("gate", "up")):
                yield Place(label, place.name, place.whole, half=half)


def _weights(tensors: dict[str, Entry], places: dict[str, Place]) -> dict[str, Weight]:
    for label in (label for label in places if label not in tensors):
        raise ValueError(f"it lacks the tensor {label}")
    for label in (label for label in tensors if label not in places):
        raise ValueError(f"its architecture has no place for the tensor {label}")
    weights = dict[str, Weight]()
    for label, place in places.items():
        entry: Any = _shaped(label, tensors[label], place.shape)
        if place.half is None:
            entry = entry.part(0, place.whole)
        if place.half:
            first = weights[place.name]
            weights[place.name] = Halves(first.label, first.stored, second=entry)
        elif place.row_shuffle or place.column_shuffle or place.change:
            weights[place.name] = Rearranged(label, entry, place=place)
        else:
            weights[place.name] = Weight(label, entry)
    return weights


def model_in(contents: Contents) -> tuple[Native, dict[str, Weight]]:
    """Every key and tensor is honoured, or is a ValueError that names it."""
    shapes = {label: tuple(entry.shape) for label, entry in contents.tensors.items()}
    architecture, places, passed = understand(
        contents.metadata, shapes, lambda label: contents.tensors[label].read().to(_core.float32).numpy()
    )
    tensors = {label: entry for label, entry in contents.tensors.items() if label not in passed}
    by_label = {place.label: place for place in _spelt_as(tensors, places)}
    return architecture, _weights(dict(_unfused(tensors, by_label)), by_label)
