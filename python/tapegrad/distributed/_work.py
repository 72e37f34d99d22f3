"""An operation under way, and the handshake by which the ranks learn that they all mean the same one."""

import zlib
from collections.abc import Callable, Hashable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from ._world import DistError, polls, world

_ALONE_SECONDS, _PATIENCE_SECONDS = 1e-3, 0.05
_CARD = np.dtype([("text", "S112"), ("digest", np.int64), ("number", np.int64)])
# MPI writes to an operation's memory until it is over, whether or not anyone still holds its handle.
_under_way: dict["Work", None] = {}

# Hands MPI the data, and returns its requests, or anything else that advances in a `Test` and says there if it is over.
Start = Callable[[], Sequence[Any]]
Finish = Callable[[], object] | None


class Handshake:
    """MPI takes it on trust that ranks agree on an operation, and gives wrong numbers if they do not. So each rank
    shows the others a card, whose size is always the same.

    `terms` must be alike on all ranks. `text` is what an error says of this one, and `number` is free for any use.
    """

    def __init__(self, ranks: Sequence[int], text: str, terms: str, number: int = 0) -> None:
        self.ranks = ranks
        self.cards = np.zeros(len(ranks), _CARD)
        self.cards[:] = text.encode(), zlib.crc32(terms.encode()), number
        # The cards as bytes, a row for each rank.
        self.rows = self.cards.view(np.uint8).reshape(len(ranks), -1)
        self.requests: list[Any] = []

    def difference(self) -> str | None:
        digests = self.cards["digest"].tolist()
        if len(set(digests)) == 1:
            return None
        places = 0, next(place for place, digest in enumerate(digests) if digest != digests[0])
        texts = (f"rank {self.ranks[at]} is in {self.cards['text'][at].decode(errors='replace')}" for at in places)
        return f"the ranks are out of step: {', but '.join(texts)}"


class Work:
    """An operation under way. It advances only while this process is in a call to MPI, such as these methods."""

    __module__ = "tapegrad.distributed"

    def __init__(
        self,
        group: Any,
        what: str,
        handshake: Handshake,
        start: Start,
        finish: Finish,
        series: Hashable,
        partners_series: Hashable,
    ) -> None:
        self._group, self._what, self._handshake, self._finish = group, what, handshake, finish
        self._seconds: float = group._seconds
        job = world()
        job.begun[series] += 1
        self._series, self._number = partners_series, job.begun[series]
        # None until the data has set out.
        self._requests = start() if group._eager else None
        self._start, self._agreed = start, False
        self._fault: str | None = None
        self._failure: str | None = None
        _under_way[self] = None
        job.enqueue(series, self._shake_hands)

    def _failed(self, error: Exception) -> str:
        cause = str(error).splitlines()[0].removesuffix(", error stack:")
        return f"MPI failed on rank {world().rank} in {self._what}: {cause}. Another rank, or its link, may be down"

    def _shake_hands(self) -> bool:
        """Whether the handshake is over. The data then sets out, unless it has already or the ranks disagree."""
        try:
            if not world().mpi.Request.Testall(self._handshake.requests):
                return False
            self._fault = self._handshake.difference()
            if not self._fault and self._requests is None:
                self._requests = self._start()
        except world().mpi.Exception as error:
            self._fault = self._failed(error)
        self._agreed = not self._fault
        if self._fault and self._requests is not None:
            # Data is on its way that nothing matches.
            self._group._fault = self._group._fault or self._fault
        return True

    def _push(self) -> None:
        if self._requests and not self._failure:
            try:
                self._requests = [request for request in self._requests if not request.Test()]
            except world().mpi.Exception as error:
                # It is kept back until the handshake is over, which may give the cause.
                self._failure = self._failed(error)

    def is_completed(self) -> bool:
        """Whether the result is in place. Raises DistError if the ranks disagree on the operation."""
        if self in _under_way:
            world().advance()
            self._push()
            if self._agreed and self._failure:
                self._group._fault = self._group._fault or self._failure
            if self._group._fault:
                raise DistError(self._group._fault)
            if self._fault or (self._agreed and not self._requests):
                del _under_way[self]
                # Those two have kept the operation's memory alive.
                finish, self._finish, self._start = self._finish, None, list
                if finish and not self._fault:
                    finish()
        if self._fault:
            raise DistError(self._fault)
        return self not in _under_way

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Returns once the result is in place. Raises DistError if a rank has left, or the time is up."""
        limit = seconds_in(timeout) or self._seconds
        for waited in polls():
            if self.is_completed():
                break
            if waited > _ALONE_SECONDS:
                # The rank that this one waits for may be waiting in an operation that moves only when it is tested.
                for work in list(_under_way):
                    work._push()
            if waited > min(_PATIENCE_SECONDS, limit):
                self._check_partners(waited, limit)
        return True

    def _check_partners(self, waited: float, limit: float) -> None:
        job = world()
        for rank, begun in job.presence.left().items():
            if rank in self._handshake.ranks and begun[self._series] < self._number:
                raise DistError(f"rank {rank} has ended, while rank {job.rank} waits for it in {self._what}")
        if waited > limit:
            silence = job.presence.silence(limit / 2)
            cause = f": {silence}" if silence else ""
            raise DistError(f"rank {job.rank} has waited {limit:g} s in {self._what} for the other ranks{cause}")
        if silence := job.presence.silence(job.timeout):
            raise DistError(f"rank {job.rank} gives up in {self._what}: {silence}")


def seconds_in(timeout: timedelta | None) -> float | None:
    """None, or zero, leaves it to the default."""
    if timeout is not None and not isinstance(timeout, timedelta):
        raise TypeError(f"timeout must be a datetime.timedelta, but is {timeout!r}")
    return timeout.total_seconds() if timeout else None


def under_way(series: Hashable) -> list[Work]:
    return [work for work in _under_way if work._series == series]
