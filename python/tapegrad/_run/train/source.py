"""What the trainer needs of data."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class Part(NamedTuple):
    """A micro-batch. Its `weight` is how many things its loss is the mean of: its scored tokens, rows or pairs."""

    batch: Any
    weight: float
    tokens: int


class Outset(NamedTuple):
    """For work that comes before the steps after `step`. It may keep its results in the run's `file`."""

    step: int
    file: Path
    note: Callable[[str], None]
    is_stopped: Callable[[], bool]


# A `share` picks out one rank's parts.
ALL = slice(None)


class Source(Protocol):
    @property
    def fingerprint(self) -> str:
        """Differs for different data."""

    def steps_per_epoch(self, rows: int) -> int: ...

    def parts(self, rows: int, part_rows: int, seed: int, step: int, share: slice = ALL) -> list[Part]:
        """A step's batch of `rows`, cut into parts. The seed and the step alone decide which rows they are."""

    def in_order(self, part_rows: int, most: int | None, share: slice = ALL) -> Iterator[Part]:
        """Every row once, or a fixed sample of at most `most`."""
