"""Batches of windows over a sequence of tokens. Each target is the token after its input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError

Batch: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int64]]


@dataclass(frozen=True)
class Windows:
    tokens: NDArray[np.unsignedinteger]
    context: int

    def _at(self, starts: NDArray[np.int64], length: int) -> Batch:
        positions = starts[:, None] + np.arange(length)
        return self.tokens[positions].astype(np.int64), self.tokens[positions + 1].astype(np.int64)

    def random(self, batch_size: int, seed: int, step: int) -> Batch:
        """A step's batch. It depends on nothing but the seed and the step, which so are the place in the data."""
        starts = np.random.default_rng([seed, step]).integers(0, len(self.tokens) - self.context, batch_size)
        return self._at(starts, self.context)

    def in_order(self, batch_size: int, most: int | None = None) -> Iterator[Batch]:
        """Every target once; or, if that is over `most` windows, that many spread evenly."""
        whole, rest = divmod(len(self.tokens) - 1, self.context)
        numbers = np.arange(whole) if most is None or whole <= most else np.arange(most) * whole // most
        for first in range(0, len(numbers), batch_size):
            yield self._at(numbers[first : first + batch_size] * self.context, self.context)
        if rest and len(numbers) == whole:
            yield self._at(np.array([whole * self.context]), rest)


def split(tokens: NDArray[np.unsignedinteger], context: int) -> tuple[Windows, Windows]:
    """The first nine tenths, to train on, and the rest, to validate on."""
    edge = len(tokens) * 9 // 10
    if min(edge, len(tokens) - edge) <= context:
        raise InputError(
            f"the text is too short: its {len(tokens):,} characters split into {edge:,} to train on and "
            f"{len(tokens) - edge:,} to validate on, and with a context of {context:,} each part needs "
            f"{context + 1:,}. Give it at least {10 * context + 1:,} characters, or lower --context"
        )
    return Windows(tokens[:edge], context), Windows(tokens[edge:], context)
