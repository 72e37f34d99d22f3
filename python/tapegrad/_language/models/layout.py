"""Where the tokens of one pass stand, and which earlier ones each of them sees.

All else in a model treats each token alone. So its layers need not know whether they run on plain rows, on rows that
are packed together, or on from a cache.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy

# What a recurrent layer carries past a token. Each tensor's first dimension is the batch.
State: TypeAlias = tuple[Tensor, ...]
# `step(state, *inputs)` gives `(output, state)`, and writes to neither. A sequence starts from a state of None.
Step: TypeAlias = Callable[..., tuple[Tensor, State]]


class Scoring(NamedTuple):
    """How a layer's queries weigh its keys."""

    scale: float
    window: int | None = None
    cap: float | None = None
    dropout: float = 0.0


def causal_attention(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
    """`Layout.attend`, where the queries are those of the keys' last positions."""
    (batch, _, time, size), (_, groups, length, _) = query._shape, key._shape
    scale, window, cap, dropout = scoring
    if time > 1:
        attended = _core.attention(query, key, value, None, scale, True, dropout, True, length - time, window, cap)
        return _core.reshape(_core.transpose(attended, 1, 2), (batch, time, -1))
    # One position needs no mask, so the heads that share keys can be the queries of one head, and read them once.
    if window is not None and length > window:
        key, value = (_core.slice(part, 2, length - window, window, 1) for part in (key, value))
    query = _core.reshape(query, (batch, groups, -1, size))
    attended = _core.attention(query, key, value, None, scale, False, dropout, False, 0, None, cap)
    return _core.reshape(attended, (batch, 1, -1))


def are_consecutive(positions: NDArray[np.int64]) -> bool:
    return len(positions) == 1 or bool((np.diff(positions) == 1).all())


def on_device(positions: NDArray[np.int64], device: _core.device) -> Tensor:
    """Those of plain rows are counted there, which spares a GPU an upload."""
    if are_consecutive(positions):
        return _core.arange(len(positions), device) + int(positions[0])
    return from_numpy(positions).to(device)


class Layout(ABC):
    """`layer` names what a layout may keep for later tokens. Within a pass, a call may be repeated with the same
    keys and values: by a layer that borrows another's, or by activation checkpointing.
    """

    # Of each column of the ids. Sequences that differ in these lie end to end in a batch of one.
    positions: NDArray[np.int64]

    @abstractmethod
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        """Causal attention of (batch, heads, time, size) operands, as (batch, time, heads * size)."""

    @abstractmethod
    def scan(self, layer: int, step: Step, *inputs: Tensor) -> Tensor:
        """Runs a recurrence along each sequence. The inputs and the output are (batch, time, ...)."""


class Rows(Layout):
    """Each row is one sequence, from its start."""

    def __init__(self, time: int) -> None:
        self.positions = np.arange(time)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        return causal_attention(query, key, value, scoring)

    def scan(self, layer: int, step: Step, *inputs: Tensor) -> Tensor:
        return step(None, *inputs)[0]
