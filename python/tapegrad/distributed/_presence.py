"""Which of the other ranks have ended, and which have fallen silent."""

import contextlib
import threading
from collections import Counter
from collections.abc import Hashable
from typing import Any

_BEATS_IN_A_TIMEOUT, _LONGEST_PERIOD = 20, 5.0


class Presence:
    """A rank says farewell when it ends, and until then sends heartbeats to the ranks on other machines.

    TCP tells neither end of a cut link or a machine that has lost power, so only the heartbeats tell those from a rank
    that is busy.
    """

    def __init__(self, mpi: Any, machine: list[int], timeout: float) -> None:
        self._mpi, self._communicator = mpi, mpi.COMM_WORLD.Dup()
        self._rank, ranks = self._communicator.rank, range(self._communicator.size)
        self._others = [rank for rank in ranks if rank != self._rank]
        self._hosts: list[str] = self._communicator.allgather(mpi.Get_processor_name())
        self._left: dict[int, Counter[Hashable]] = {}
        self._farewells: list[Any] | None = None
        self._lock, self._over = threading.RLock(), threading.Event()
        can_beat = all(self._communicator.allgather(mpi.Query_thread() == mpi.THREAD_MULTIPLE))
        # In beats and not by the clock, which runs on while a whole job is suspended.
        self._missed = {rank: 0 for rank in ranks if can_beat and rank not in machine}
        self._beats = dict.fromkeys(self._missed, mpi.REQUEST_NULL)
        self._period = min(timeout / _BEATS_IN_A_TIMEOUT, _LONGEST_PERIOD)
        if self._missed:
            threading.Thread(target=self._beat, name="tapegrad heartbeat", daemon=True).start()

    def _beat(self) -> None:
        while not self._over.wait(self._period):
            # A broken connection shows as silence.
            with self._lock, contextlib.suppress(self._mpi.Exception):
                if self._over.is_set() or self._mpi.Is_finalized():
                    return
                for rank in self._missed:
                    self._missed[rank] += 1
                for rank, last in self._beats.items():
                    if self._farewells is None and last.Test():
                        self._beats[rank] = self._communicator.isend((self._rank, None), rank)
                self._listen()

    def _listen(self) -> None:
        # Open MPI looks for a message before it reads its sockets, so one that finds nothing proves nothing.
        while message := self._communicator.improbe() or self._communicator.improbe():
            rank, begun = message.recv()
            if begun is None:
                self._missed[rank] = 0
            else:
                self._left[rank] = begun
                self._missed.pop(rank, None)

    def left(self) -> dict[int, Counter[Hashable]]:
        """The ranks that have come to their end, each with how many operations of each series it had begun."""
        with self._lock:
            self._listen()
            return dict(self._left)

    def silence(self, seconds: float) -> str | None:
        """The news of a rank that has not been heard from for so long."""
        with self._lock:
            for rank, missed in self._missed.items():
                if (silent := (missed - 1) * self._period) >= max(seconds, 2 * self._period):
                    return (
                        f"nothing has come from rank {rank}, on {self._hosts[rank]}, for {silent:.0f} s. "
                        "Its machine is down, or the link to it is cut"
                    )
        return None

    def leave(self, begun: Counter[Hashable]) -> bool:
        """Says farewell, once. Returns whether all have, after which nothing more is sent or received."""
        with self._lock:
            if self._farewells is None:
                self._farewells = [self._communicator.isend((self._rank, begun), rank) for rank in self._others]
            sent = [*self._farewells, *self._beats.values()]
            if len(self.left()) == len(self._others) and self._mpi.Request.Testall(sent):
                self._over.set()
            return self._over.is_set()
