"""Where a parameter lies in a file, and how its values are changed on the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..... import _core
from ....._tensor import Tensor
from ....._tensor.ops.exchange import from_numpy

Indices: TypeAlias = NDArray[np.int64]


class Shuffle(NamedTuple):
    """After the first `kept`, rows or columns are seen as having this shape, whose middle two axes change places."""

    shape: tuple[int, int, int, int]
    kept: int = 0

    def indices(self) -> Indices:
        moved = np.arange(math.prod(self.shape)).reshape(self.shape).swapaxes(1, 2).reshape(-1)
        return np.concatenate([np.arange(self.kept), self.kept + moved])


class Change(NamedTuple):
    """Of each value by itself."""

    to_file: Callable[[Tensor], Tensor]
    from_file: Callable[[Tensor], Tensor]


PLUS_ONE = Change(lambda values: values + 1, lambda values: values - 1)
NEGATIVE_EXP = Change(lambda values: -values.exp(), lambda values: (-values).log())


def taken(values: Tensor, axis: int, indices: Indices | None) -> Tensor:
    return values if indices is None else _core.index_select(values, axis, from_numpy(indices).to(values.device))


@dataclass(frozen=True)
class Place:
    """A file's tensor `label`, which holds the parameter `name`, or one `half` of each matrix in that stack."""

    label: str
    name: str
    # The parameter's.
    whole: tuple[int, ...]
    row_shuffle: Shuffle | None = None
    column_shuffle: Shuffle | None = None
    half: int | None = None
    change: Change | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """In the file, outermost first."""
        if self.half is not None:
            return self.whole[0], self.whole[1] // 2, self.whole[2]
        if self._is_a_convolution:
            return self.whole[0], self.whole[2]
        return self.whole[1:] if self.label.endswith("ffn_gate_inp_shexp.weight") else self.whole

    @property
    def _is_a_convolution(self) -> bool:
        return self.label.endswith(("conv1d.weight", ".conv.weight"))

    @property
    def is_plain(self) -> bool:
        """Whether llama.cpp wants it in F32."""
        is_small = self.label.endswith(("ffn_gate_inp.weight", "position_embd.weight"))
        return len(self.shape) == 1 or self._is_a_convolution or is_small

    @property
    def width(self) -> int:
        """Of a row. A vector has a row for each element."""
        return self.whole[-1] if len(self.whole) > 1 else 1

    @property
    def rows(self) -> Indices | None:
        """For each of the file's rows, which of the parameter's it is, counting through a stack."""
        if self.half is not None:
            experts, rows, _ = self.whole
            return np.arange(experts * rows).reshape(experts, 2, -1)[:, self.half].reshape(-1)
        return self.row_shuffle.indices() if self.row_shuffle else None

    @property
    def columns(self) -> Indices | None:
        return self.column_shuffle.indices() if self.column_shuffle else None

    def to_file(self, values: Tensor) -> Tensor:
        matrix = taken(taken(values.reshape(-1, self.width), 0, self.rows), 1, self.columns)
        return (self.change.to_file(matrix.to(_core.float32)) if self.change else matrix).reshape(self.shape)

    def from_file(self, values: Tensor) -> Tensor:
        """Of a tensor that holds the whole parameter."""
        rows, columns = (None if each is None else np.argsort(each) for each in (self.rows, self.columns))
        matrix = taken(taken(values.reshape(-1, self.width), 0, rows), 1, columns)
        return (self.change.from_file(matrix.to(_core.float32)) if self.change else matrix).reshape(self.whole)

    def lora(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """(rank, inputs) and (outputs, rank), or stacks of them, such that `b @ a` is in the file's order."""
        rows = taken(b.reshape(-1, b.size(-1)), 0, self.rows)
        return taken(a, a.ndim - 1, self.columns), rows.reshape(*b.shape[:-2], -1, b.size(-1))
