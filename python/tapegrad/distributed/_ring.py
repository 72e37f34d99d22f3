"""Sums and broadcasts that pass from each rank to the next, a piece at a time.

MPI's own take temporary buffers as large as the data, and load the root's link several times over. Here every link
carries each byte once at most, and the order of a sum depends on its root alone, whichever MPI it is.
"""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _core
from .._tensor import Tensor
from ._group import ProcessGroup
from ._work import Finish, Work
from ._world import world

_PIECE_BYTES = 512 << 10
# Every MPI has so many.
_TAGS = 2**15


def window_bytes(ranks: int) -> int:
    """Enough on its way at once to keep every link busy."""
    return max(8 << 20, 4 * ranks * _PIECE_BYTES)


@dataclass
class _Transfer:
    """A tensor on its way, which a `Work` takes for a request of MPI's."""

    advance: Callable[[], None]
    adds: bool
    passes_on: bool
    pieces_left: int = 0

    def Test(self) -> bool:
        if self.pieces_left:
            self.advance()
        return not self.pieces_left


class _Piece(NamedTuple):
    values: Tensor
    tag: int
    transfer: _Transfer


def _memory(values: Tensor) -> Any:
    return values.view(_core.uint8).numpy()


class Ring:
    """Every rank begins the same transfers in the same order, of flat, contiguous CPU tensors of any dtype."""

    def __init__(self, group: ProcessGroup) -> None:
        self.rank, self.size, self._group = group.rank(), group.size(), group._copy()
        self._next, self._previous = (self.rank + 1) % self.size, (self.rank - 1) % self.size
        self._tags, self._expected = itertools.cycle(range(_TAGS)), deque[_Piece]()
        # Each of MPI's requests, with its piece, and the buffer that it is coming into if it is not going out.
        self._moving: dict[int, tuple[Any, _Piece, Tensor | None]] = {}
        self._free_buffers = max(4, 2 * self.size)

    def reduce(self, what: str, flat: Tensor, root: int, finish: Finish = None) -> Work:
        """Leaves the sum in the root's tensor, and part of it in the others'."""
        return self._begin(what, flat, (root + 1) % self.size, True, finish)

    def broadcast(self, what: str, flat: Tensor, root: int, finish: Finish = None) -> Work:
        return self._begin(what, flat, root, False, finish)

    def _begin(self, what: str, flat: Tensor, first: int, adds: bool, finish: Finish) -> Work:
        transfer, length = _Transfer(self._advance, adds, self._next != first), _PIECE_BYTES // flat.dtype.itemsize
        for start in range(0, len(flat), length):
            transfer.pieces_left += 1
            piece = _Piece(flat[start : start + length], next(self._tags), transfer)
            (self._send if self.rank == first else self._expected.append)(piece)
        self._listen()
        terms = f"{len(flat):,} of {flat.dtype._name}, {'summed' if adds else 'copied'} from rank {first} on"
        return self._group._begin(what, terms, lambda: [transfer], finish)

    def _send(self, piece: _Piece) -> None:
        request = self._group._communicator.Isend(_memory(piece.values), self._next, piece.tag)
        self._moving[id(request)] = request, piece, None

    def _listen(self) -> None:
        """In order, so the oldest piece of all is awaited wherever it comes, and the ring cannot jam."""
        while self._expected and self._free_buffers:
            piece = self._expected.popleft()
            buffer = _core.empty(piece.values._shape, piece.values.dtype, "cpu")
            request = self._group._communicator.Irecv(_memory(buffer), self._previous, piece.tag)
            self._moving[id(request)] = request, piece, buffer
            self._free_buffers -= 1

    def _advance(self) -> None:
        requests = [request for request, _, _ in self._moving.values()]
        for index in world().mpi.Request.Testsome(requests) or ():
            _, piece, received = self._moving.pop(id(requests[index]))
            if received is not None:
                (piece.values.add_ if piece.transfer.adds else piece.values.copy_)(received)
                self._free_buffers += 1
            if received is not None and piece.transfer.passes_on:
                self._send(piece)
            else:
                piece.transfer.pieces_left -= 1
        self._listen()


def to_first(group: ProcessGroup, what: str, flat: Tensor | None, sender: int) -> None:
    """One rank's tensor into rank 0's. The others call it too, with none."""
    call, other = (group._communicator.Isend, 0) if group.rank() else (group._communicator.Irecv, sender)
    group._begin(what, f"from rank {sender}", lambda: [] if flat is None else [call(_memory(flat), other)]).wait()


class Window:
    """Transfers under way. It waits for the oldest when they hold too much, which bounds the memory that they take."""

    def __init__(self, ranks: int) -> None:
        self._most, self._works = window_bytes(ranks), deque[tuple[Work, int]]()

    def add(self, work: Work, size: int) -> None:
        self._works.append((work, size))
        while len(self._works) > 1 and sum(size for _, size in self._works) > self._most:
            self._works.popleft()[0].wait()

    def wait(self) -> None:
        while self._works:
            self._works.popleft()[0].wait()
