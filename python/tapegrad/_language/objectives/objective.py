"""What the trainer needs of a loss."""

import contextlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ..._tensor import Tensor
from ...nn import Module

# A run has diverged if its last loss is this many times its first, and worse than guessing.
_DIVERGED = 1.5


class Objective(ABC):
    # The loss of a model that knows nothing, where that can be told.
    guessing: float | None = None
    # If set, a batch is a tuple of ids, targets and whatever else has an entry for each row, with so many rows of an
    # example side by side. It may then be cut between examples. The model may be going on from a shared prefix, so
    # the loss must run it as it is: not, say, with its adapter off.
    rows_an_example = 0
    _sums: dict[str, float] | None = None

    @abstractmethod
    def __call__(self, model: Module, batch: Any) -> Tensor:
        """The batch's mean loss."""

    def weight(self, batch: Any) -> float:
        """How many things that is the mean of, if the batch may be cut."""
        return len(batch[0]) / self.rows_an_example

    @contextlib.contextmanager
    def measuring(self) -> Iterator[dict[str, float]]:
        """Gives the sums of any further figures over the calls within it. They are averaged as the loss is."""
        self._sums = defaultdict(float)
        try:
            yield self._sums
        finally:
            self._sums = None

    def sign_of_divergence(self, losses: Sequence[float]) -> str | None:
        """From the losses that a finished run has logged."""
        if self.guessing is None or losses[-1] <= max(self.guessing, _DIVERGED * losses[0]):
            return None
        return f"the loss went from {losses[0]:.4g} to {losses[-1]:.4g}, and guessing gives {self.guessing:.4g}"
