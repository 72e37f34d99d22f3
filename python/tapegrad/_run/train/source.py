"""What the trainer needs of data and of a loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from ..._tensor import Tensor
from ...nn import Module


class Part(NamedTuple):
    """A micro-batch. Its `weight` is how many things its loss is the mean of: its scored tokens, or its rows."""

    batch: Any
    weight: float
    tokens: int


class Objective(ABC):
    # The loss of a model that knows nothing, where that can be told.
    guessing: float | None = None
    # If set, a batch is a tuple of ids, targets and whatever else has an entry for each row, with so many rows of an
    # example side by side. It may then be cut between examples. The model may be going on from a shared prefix, so
    # the loss must run it as it is: not, say, with its adapter off.
    rows_an_example = 0

    def weight(self, batch: Any) -> float:
        """That of a part which was cut from another."""
        return len(batch[0]) / self.rows_an_example

    @abstractmethod
    def __call__(self, model: Module, batch: Any) -> Tensor:
        """The batch's mean loss."""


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
