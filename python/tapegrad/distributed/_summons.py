"""Calling together ranks that are working apart. Nothing is sent unless one of them calls."""

from typing import Any

from ._group import ProcessGroup
from ._objects import gathered


class Summons:
    def __init__(self, group: ProcessGroup) -> None:
        self._group, self._sent = group._copy(), list[Any]()

    def call(self) -> None:
        others = (rank for rank in range(self._group.size()) if rank != self._group.rank())
        self._sent = [self._group._communicator.Isend(b"", rank) for rank in others]

    def has_come(self) -> bool:
        """Whether another rank has called. It never waits."""
        # The first look may only bring the message in.
        return any(self._group._communicator.Iprobe() for _ in range(4))

    def meet(self, step: int, seconds: float) -> list[int]:
        """Every rank's step, once all have come, called or not. They may take so much longer than is usual."""
        usual = self._group._seconds
        self._group._seconds += seconds
        everyones = gathered(self._group, (step, bool(self._sent)), "the end of a round")
        self._group._seconds = usual
        for rank, (_, has_called) in enumerate(everyones):
            if has_called and rank != self._group.rank():
                self._sent.append(self._group._communicator.Irecv(bytearray(), rank))
        while self._sent:
            self._sent.pop().Wait()
        return [step for step, _ in everyones]
