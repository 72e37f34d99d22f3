"""A parameter's values, while they are still in a file or on their way to one."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ... import _core
from ..._serialization.stored import read_into
from ..._tensor import Tensor
from ...nn import Module

FLOATS = (_core.float32, _core.float16, _core.bfloat16)
_PIECE_ELEMENTS = 2**20


@dataclass(frozen=True)
class Weight:
    """A file's tensor, under the file's name for it."""

    label: str
    stored: _core.Stored
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The parameter's."""
        return tuple(self.stored.shape[:: -1 if self.transposed else 1])

    @property
    def pieces(self) -> tuple[_core.Stored, ...]:
        return (self.stored,)

    def read_into(self, values: Tensor) -> None:
        read_into(values.T if self.transposed else values, self.stored)

    def read(self, dtype: _core.dtype, device: _core.device | None = None) -> Tensor:
        """No more than a few megabytes are ever held in any other dtype or place."""
        self.read_into(values := _core.empty(self.shape, dtype, device))
        return values

    def digest(self) -> bytes:
        hashed = hashlib.sha256(f"{self.stored.type_name} {self.shape}".encode())
        for stored in self.pieces:
            for first in range(0, count := stored.numel(), _PIECE_ELEMENTS):
                piece = stored.part(first, [min(_PIECE_ELEMENTS, count - first)]).read()
                assert piece._address is not None
                size = piece.numel() * piece.dtype.itemsize
                hashed.update(_core.from_address(piece._address, _core.uint8, [size], [1], piece).numpy().data)
        return hashed.digest()


@dataclass(frozen=True, kw_only=True)
class Joined(Weight):
    """Tensors that lie one after another in a parameter, as experts' matrices do. `stored` is the first."""

    others: tuple[_core.Stored, ...]
    whole: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.whole

    @property
    def pieces(self) -> tuple[_core.Stored, ...]:
        return self.stored, *self.others

    def read_into(self, values: Tensor) -> None:
        places = _core.split(values.view(-1), [piece.numel() for piece in self.pieces], 0)
        for place, piece in zip(places, self.pieces, strict=True):
            read_into(place.view(piece.shape), piece)


class Pending(NamedTuple):
    """A tensor to write, which is computed only when its turn comes."""

    elements: int
    values: Callable[[], Tensor]


def places_of(model: Module) -> dict[str, Tensor]:
    """The parameters and the buffers that a file gives values to. A tied one has only its first name."""
    kept = model.state_dict(keep_vars=True)
    return {name: each for name, each in (*model.named_parameters(), *model.named_buffers()) if name in kept}
