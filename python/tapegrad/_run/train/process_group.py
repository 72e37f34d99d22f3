"""The processes that train one run together. One on its own is a group too, and never touches MPI."""

import contextlib
import functools
import hashlib
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from ... import _core
from ..._support.errors import InputError
from ..._tensor import Tensor
from ...distributed._group import everyone
from ...distributed._launcher import launch
from ...distributed._machine import own_gpu
from ...distributed._objects import gathered
from ...distributed._replicas import broadcast_values, first_difference
from ...distributed._world import world

_T = TypeVar("_T")
_CHUNK_BYTES = 2 << 20


def _digest(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


class ProcessGroup:
    """Every rank must call the same methods in the same order. `what` names the occasion, should one not come."""

    def __init__(self, launched: bool) -> None:
        self.rank, self.size, self.local_rank, self.local_size = 0, 1, 0, 1
        if launched:
            job = world()
            self.rank, self.size, self.local_rank, self.local_size = job.rank, job.size, job.local_rank, job.local_size
            self.in_step, self._patient = everyone(), everyone(math.inf)
        self.most_on_a_machine = max(self.gather(self.local_size, "the start of the run"))
        # The one that logs and saves.
        self.leads = self.rank == 0
        # Which of a list of parts are this rank's.
        self.share = slice(self.rank, None, self.size)

    def gather(self, value: _T, what: str, patient: bool = False) -> list[_T]:
        """Every rank's value. It must be `patient` after work that has no bound, such as reading the data."""
        return gathered(self._patient if patient else self.in_step, value, what) if self.size > 1 else [value]

    def by_leader(self, work: Callable[[], _T], what: str) -> _T:
        """Has rank 0 alone do something. Every rank gets the result, or the refusal."""
        if self.size == 1:
            return work()
        result: Any = None
        try:
            result = work() if self.leads else None
        except (InputError, OSError) as error:
            result = error
        if isinstance(result := self.gather(result, what, patient=True)[0], Exception):
            raise result
        return cast(_T, result)

    def numbered(self, parts: Iterable[_T]) -> Iterator[tuple[int, _T]]:
        """This rank's `share` of some parts, each with its number among all."""
        return ((self.rank + turn * self.size, part) for turn, part in enumerate(parts))

    def part_rows(self, rows: int, most: int) -> int:
        """The size of the parts that share a batch out evenly, whatever number of ranks it was sized for."""
        if self.size == 1:
            return most
        return math.ceil(rows / (self.size * math.ceil(rows / (self.size * most))))

    def place(self, device: _core.device) -> _core.device:
        """This rank's own GPU, where any GPU would do."""
        if device.type == "cpu" or self.size == 1:
            return device
        return _core.device("gpu", own_gpu(self.local_rank, [kind for _, kind, _, _ in _core.adapters()]))

    @contextlib.contextmanager
    def one_a_machine_first(self) -> Iterator[None]:
        """Its neighbours then find in the caches what it has downloaded and tokenised."""
        if self.local_rank:
            self.gather(None, "the reading of the data", patient=True)
        yield
        if not self.local_rank:
            self.gather(None, "the reading of the data", patient=True)

    def check_alike(self, values: Mapping[str, Any]) -> None:
        """Refuses, on every rank, values that are not the same on all."""
        first, *others = self.gather(dict(values), "the comparison of the settings", patient=True)
        for rank, theirs in enumerate(others, 1):
            found = [
                f"the {name.replace('_', ' ')} differs"
                if name.endswith("_data")
                else f"{name} is {first.get(name)!r} on rank 0 and {theirs.get(name)!r} on rank {rank}"
                for name in first | theirs
                if first.get(name) != theirs.get(name)
            ]
            if found:
                raise InputError(
                    f"ranks 0 and {rank} were not given the same run: {'; '.join(found)}. Give every rank the same "
                    "data and settings, or set TAPEGRAD_MPI=0 for runs that are meant to be separate"
                )

    def copy_from_leader(self, tensors: Mapping[str, Tensor]) -> None:
        if difference := first_difference(self.in_step, tensors):
            raise InputError(f"the ranks' models differ: {difference}")
        broadcast_values(self.in_step, dict.fromkeys(tensors.values()))

    def compute_alike(self, device: _core.device) -> bool:
        """Whether the same step gives the same bits on every rank: not so on other instruction sets or GPUs."""
        cpu = _core.active_isa(), _core.blas()
        hardware = cpu if device.type == "cpu" else _core.adapters()[device.index or 0]
        return len(set(self.gather((_core.__version__, hardware), "the comparison of the hardware"))) == 1

    @contextlib.contextmanager
    def leaders_file(self, find: Callable[[], Path | None]) -> Iterator[Path | None]:
        """The file that rank 0 finds, if any. A rank that does not see that same file is sent a copy."""
        path = self.by_leader(find, "the search for a checkpoint")
        with contextlib.ExitStack() as stack:
            if path and self.size > 1:
                digests = self.gather(_digest(path), "the comparison of checkpoints", patient=True)
                if lacking := digests[self.rank] != digests[0]:
                    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name)
                if len(set(digests)) > 1:
                    self._send(path, lacking)
            yield path

    def _send(self, path: Path, receiving: bool) -> None:
        with path.open("wb" if receiving else "rb") as file:
            while chunk := self.by_leader(lambda: file.read(_CHUNK_BYTES), "the sending of a checkpoint"):
                if receiving:
                    file.write(chunk)


@functools.cache
def process_group() -> ProcessGroup:
    """The ranks that a launcher started with this one."""
    return ProcessGroup(launched=launch() is not None)
