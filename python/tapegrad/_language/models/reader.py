"""What generation needs of a model: the logits that follow some sequences, as they grow a token at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy, host_values
from ...autograd import no_grad
from .cache import Cache, Row
from .head import Head
from .layout import Layout

# (rows, vocabulary)
Logits: TypeAlias = NDArray[np.floating]

# The most tokens in a pass, which bounds its activations.
_PIECE = 512
# Past what all prompts share, a few of them must share this many tokens for those to be worth a pass of their own.
_WORTH_SHARING = 8


class Reader(ABC):
    """It may keep what it has read, so it serves only while the weights stay as they are."""

    # A longer sequence is started alone, and one that grows past this is started again.
    longest_batched: int

    @abstractmethod
    def start(self, prompts: Sequence[list[int]]) -> Logits:
        """Makes these the rows, in place of any others. None is empty, or longer than the context."""

    @abstractmethod
    def extend(self, rows: Sequence[int], tokens: Sequence[int]) -> Logits:
        """Keeps only these rows, which are in order and are then numbered from 0, and adds a token to each."""

    def held(self, prompts: Sequence[list[int]]) -> int:
        """How many tokens' keys it would hold after starting on these."""
        return len(prompts) * max(map(len, prompts))


def shared_length(sequences: Collection[list[int]]) -> int:
    """Of the prefix that all have, which is that of the first and the last in order."""
    first, last = min(sequences), max(sequences)
    if last[: len(first)] == first:
        return len(first)
    return next(at for at, token in enumerate(first) if token != last[at])


class CachedReader(Reader):
    """For a model whose layers mix tokens only through a `Layout`."""

    def __init__(
        self, hidden: Callable[[Tensor, Layout], Tensor], head: Head, device: _core.device, longest_packed: int
    ) -> None:
        self._hidden, self._head, self._device, self.longest_batched = hidden, head, device, longest_packed
        self._cache, self._is_long = Cache(), False

    def held(self, prompts: Sequence[list[int]]) -> int:
        distinct = set(map(tuple, prompts))
        return sum(map(len, distinct)) - (len(distinct) - 1) * shared_length(prompts)

    def _pass(self, parts: Sequence[tuple[Row, Sequence[int]]]) -> Tensor:
        self._cache.place(parts)
        ids = np.array([[token for _, ids in parts for token in ids]], np.int64)
        return _core.select(self._hidden(from_numpy(ids).to(self._device), self._cache), 0, 0)

    def _read(self, goals: Sequence[tuple[Row, list[int]]]) -> None:
        """Takes each row on to its goal, a piece at a time."""
        while goals := [(row, goal) for row, goal in goals if len(row.ids) < len(goal)]:
            # A model knows a long sequence by the positions of the pass, so the first piece has to reach that far.
            room = max(_PIECE, self.longest_batched + 1 - len(goals[0][0].ids)) if self._is_long else _PIECE
            parts = []
            for row, goal in goals:
                if ids := goal[len(row.ids) : len(row.ids) + room]:
                    parts.append((row, ids))
                    room -= len(ids)
            ends = np.cumsum([len(ids) for _, ids in parts]) - 1
            hidden = _core.index_select(self._pass(parts), 0, from_numpy(ends).to(self._device))
            for at, (row, _) in enumerate(parts):
                row.hidden = _core.slice(hidden, 0, at, 1, 1)

    def _head_start(self, prefix: list[int]) -> Row:
        """As much of a prefix as the cache already has."""
        best = Row()
        for row in (self._cache.trunk, *self._cache.rows):
            length = shared_length([row.ids, prefix])
            if length == len(prefix) and (length < len(row.ids) or row.hidden is None):
                length -= 1
            # A recurrent layer cannot go back.
            can_branch = length == len(row.ids) or not row.states
            if length > len(best.ids) and can_branch and self._cache.serves(branch := row.branch(length)):
                best = branch
        return best

    @no_grad()
    def start(self, prompts: Sequence[list[int]]) -> Logits:
        if (is_long := len(prompts[0]) > self.longest_batched) != self._is_long:
            self._cache, self._is_long = Cache(), is_long
        cache, prefix = self._cache, prompts[0][: shared_length(prompts)]
        cache.trunk = root = self._head_start(prefix)
        cache.keep([root])
        self._read([(root, prefix)])
        cache.trunk, rows = root.branch(len(prefix)), [root] * len(prompts)
        # Down the tree of the prompts, a level at a time. The prompts of one branch have one row until they part.
        while any(len(row.ids) < len(prompt) for row, prompt in zip(rows, prompts, strict=True)):
            branches: dict[tuple[Row, tuple[int, ...]], list[int]] = {}
            for at, (row, prompt) in enumerate(zip(rows, prompts, strict=True)):
                branches.setdefault((row, tuple(prompt[len(row.ids) :][:_WORTH_SHARING])), []).append(at)
            goals = []
            for (row, _), members in branches.items():
                shared = shared_length([prompts[at] for at in members])
                goals.append((row.branch(len(row.ids)), prompts[members[0]][:shared]))
                for at in members:
                    rows[at] = goals[-1][0]
            cache.rows = [row for row, _ in goals]
            self._read(goals)
        cache.rows = [row.branch(len(row.ids)) for row in rows]
        return self._logits(_core.cat([row.hidden for row in rows if row.hidden is not None], 0))

    @no_grad()
    def extend(self, rows: Sequence[int], tokens: Sequence[int]) -> Logits:
        cache = self._cache
        if len(rows) < len(cache.rows):
            cache.keep([cache.rows[at] for at in rows])
        return self._logits(self._pass([(row, [token]) for row, token in zip(cache.rows, tokens, strict=True)]))

    def _logits(self, hidden: Tensor) -> Logits:
        return host_values(self._head.logits(hidden))
