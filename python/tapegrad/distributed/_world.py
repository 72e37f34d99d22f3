"""This process as one of an MPI job: joining, waiting for the others, and leaving without stranding them."""

import atexit
import contextlib
import functools
import math
import os
import signal
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from types import TracebackType
from typing import Any, NoReturn

from .._support.errors import InputError, MissingExtra, import_extra
from ._launcher import launch, others_would_wait
from ._machine import share_cores, usable_cores
from ._presence import Presence
from ._watchdog import watchdog

_SPIN_SECONDS, _LONGEST_NAP, _LONGEST_GAP = 1e-3, 1e-3, 1.0
_TIMEOUT_SECONDS, _ABORT_SECONDS = 30 * 60, 3
_give_way = getattr(os, "sched_yield", functools.partial(time.sleep, 0))


class DistError(RuntimeError):
    """Another rank has left, has not come in time, or is in another operation."""

    __module__ = "tapegrad.distributed"


def polls() -> Iterator[float]:
    """Paces a wait, and yields how long it has lasted. MPI's own waits keep a core busy, and shut out signals."""
    waited, last = 0.0, time.monotonic()
    while True:
        yield waited
        # The time for which a job was suspended is no rank's fault.
        now = time.monotonic()
        waited, last = waited + min(now - last, _LONGEST_GAP), now
        if waited < _SPIN_SECONDS:
            _give_way()
        else:
            time.sleep(min(waited / 100, _LONGEST_NAP))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    # A launcher that ends a job drops whatever output it has yet to pass on.
    time.sleep(0.2)


def _die() -> None:
    _flush()
    signal.raise_signal(signal.SIGTERM)


def _timeout() -> float:
    text = os.environ.get("TAPEGRAD_MPI_TIMEOUT") or _TIMEOUT_SECONDS
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"TAPEGRAD_MPI_TIMEOUT must be a number of seconds above 0, but is {text!r}")


def _load_mpi() -> Any:
    import_extra("mpi4py", "mpi", "Training across processes")
    # Left to choose, Open MPI sums in place by a binomial tree, in which links take turns. This is Rabenseifner's.
    os.environ.setdefault("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "3")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise MissingExtra(
            f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]}): "
            "load your cluster's MPI module, or run pip install mpich"
        ) from error
    return MPI


class World:
    """MPI, started. There is one for the life of the process, since MPI cannot be started twice."""

    def __init__(self, seconds: float | None) -> None:
        self._process = os.getpid()
        # How many operations of each series this rank has begun, and those that have yet to finish their handshakes.
        self.begun: Counter[Hashable] = Counter()
        self._queues: defaultdict[Hashable, deque[Callable[[], bool]]] = defaultdict(deque)
        self._lock = threading.Lock()
        try:
            # For how long a rank may be late, unless a group says otherwise, and for how long a machine may be silent.
            self.timeout = _timeout()
            seconds = seconds or self.timeout
            late = f"waited {seconds:g} s for the other ranks to start. One may have ended, or be out of reach"
            with watchdog(seconds, late) if launch() else contextlib.nullcontext():
                self._join()
        except (InputError, MissingExtra):
            if others_would_wait():
                # It does end them if a rank dies of a signal.
                atexit.register(_die)
            raise
        sys.excepthook = functools.partial(self._report_and_abort, sys.excepthook)
        atexit.register(self._leave)

    def _join(self) -> None:
        self.mpi: Any = _load_mpi()
        self.rank: int = self.mpi.COMM_WORLD.rank
        self.size: int = self.mpi.COMM_WORLD.size
        if (found := launch()) and (found.size != self.size if found.size else (found.rank or 0) >= self.size):
            raise InputError(
                f"the launcher started {found.size or 'several'} processes, but {self.mpi.get_vendor()[0]} sees "
                f"{self.size}, so each would train alone. Use the mpiexec of the MPI that mpi4py loads, or give srun "
                "the --mpi that this MPI needs. For runs that are meant to be separate, set TAPEGRAD_MPI=0"
            )
        self.communicators = self.mpi.COMM_WORLD.Dup(), self.mpi.COMM_WORLD.Dup()
        machine = self.mpi.COMM_WORLD.Split_type(self.mpi.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank: int = machine.rank
        self.local_size: int = machine.size
        share_cores(machine.allgather(usable_cores()))
        self.presence = Presence(self.mpi, machine.allgather(self.rank), self.timeout)
        machine.Free()

    @property
    def is_running(self) -> bool:
        """False in a forked child too, which has no place in the job."""
        return os.getpid() == self._process and not self.mpi.Is_finalized()

    def enqueue(self, series: Hashable, attempt: Callable[[], bool]) -> None:
        """Has `advance` try something until it says that it is done, once all before it in its series are."""
        with self._lock:
            self._queues[series].append(attempt)

    def advance(self) -> None:
        """Every wait calls this, since the rank that it waits for may be waiting in another operation."""
        with self._lock:
            for series, queue in list(self._queues.items()):
                while queue and queue[0]():
                    queue.popleft()
                if not queue:
                    del self._queues[series]

    def abort(self, status: int) -> NoReturn:
        """Ends every rank that can be reached."""
        _flush()
        # MPI waits for the launcher to act, which may be on the far side of a cut link.
        with watchdog(_ABORT_SECONDS):
            self.mpi.COMM_WORLD.Abort(status)
        os._exit(status)

    def _report_and_abort(
        self, show: Callable[..., object], kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        show(kind, error, trace)
        if joined():
            print(f"tapegrad: rank {self.rank} of {self.size} failed, which ends the job", file=sys.stderr)
            self.abort(130 if isinstance(error, KeyboardInterrupt) else 1)

    def _leave(self) -> None:
        """MPI's own ending waits for all ranks in silence, so those that still count on this one are told first."""
        for _ in polls() if self.is_running else ():
            self.advance()
            if self.presence.leave(self.begun):
                return
            if silence := self.presence.silence(self.timeout):
                print(f"tapegrad: rank {self.rank} has ended, but {silence}", file=sys.stderr)
                self.abort(1)


_joined: list[World] = []


def world(seconds: float | None = None) -> World:
    """Joins the job, which all its ranks must do within so long, unless this one has already."""
    if not _joined:
        _joined.append(World(seconds))
    return _joined[0]


def joined() -> World | None:
    """The job, if this process has joined one that has other ranks."""
    return world() if _joined and world().size > 1 and world().is_running else None
