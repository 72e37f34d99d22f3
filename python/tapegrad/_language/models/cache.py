"""The keys, values and states of what has been read, so that each new token costs one position's work.

The keys of all sequences lie in one store, in the order in which they were read, and a mask says which are whose.
So nothing is padded, a prefix that sequences share is held once, and a layer attends for all of them in one call.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy
from .layout import Layout, Scoring, State, Step, causal_attention

_LEAST_ROOM = 64
# A windowed layer keeps this many keys more than it needs, since a chat's next turn often goes back a little.
_SPARE_KEYS = 64


@dataclass(eq=False)
class Row:
    """A sequence, as far as it has been read. Every token that is read gets a serial number."""

    ids: list[int] = field(default_factory=list)
    serials: NDArray[np.int64] = field(default_factory=lambda: np.arange(0))
    states: dict[int, State] = field(default_factory=dict)
    # What the head reads after the last token, where that has been kept.
    hidden: Tensor | None = None

    def branch(self, length: int) -> "Row":
        """A row that goes its own way after this one's first tokens. With states, it must take them all."""
        hidden = self.hidden if length == len(self.ids) else None
        return Row(self.ids[:length], self.serials[:length], self.states, hidden)


class _Store:
    """The keys and values of the layers that have one window, each (1, heads, room, size)."""

    def __init__(self, window: int | None) -> None:
        self._window, self._room = window, 0
        self._layers: dict[int, list[Tensor]] = {}
        self._serials = self._positions = np.arange(0)
        self._views: dict[int, tuple[Tensor | None, Tensor]] = {}

    def _of(self, row: Row) -> NDArray[np.bool_]:
        if not row.ids:
            return np.zeros(len(self._serials), bool)
        return np.equal(row.serials.take(self._positions, mode="clip"), self._serials)

    def _needed_by(self, row: Row, spare: int) -> NDArray[np.bool_]:
        if self._window is None:
            return self._of(row)
        return self._of(row) & (self._positions > len(row.ids) - self._window - spare)

    def serves(self, row: Row) -> bool:
        """Whether it still has all that the row's next token sees."""
        needed = len(row.ids) if self._window is None else min(len(row.ids), self._window - 1)
        return int(self._needed_by(row, 0).sum()) == needed

    def tidy(self, rows: Sequence[Row], coming: int = 0, bearable: float = 0) -> None:
        """Makes room for more, and drops what no row needs, unless that is only a `bearable` share."""
        kept = np.flatnonzero(np.any([self._needed_by(row, _SPARE_KEYS) for row in rows], axis=0))
        count, held = len(kept), len(self._serials)
        if held + coming <= self._room and count >= (1 - bearable) * held:
            return
        self._serials, self._positions = self._serials[kept], self._positions[kept]
        self._room = max(count + coming + count // 2, _LEAST_ROOM)
        for pair in self._layers.values():
            for at, old in enumerate(pair):
                pair[at] = self._empty(old)
                if count:
                    old = _core.slice(old, 2, 0, held, 1)
                    old = old if count == held else _core.index_select(old, 2, from_numpy(kept).to(old.device))
                    _core.copy_(_core.slice(pair[at], 2, 0, count, 1), old)

    def _empty(self, like: Tensor) -> Tensor:
        return _core.empty((1, like._shape[1], self._room, like._shape[3]), like.dtype, like.device)

    def expect(self, serials: NDArray[np.int64], positions: NDArray[np.int64], rows: Sequence[Row]) -> None:
        """The tokens of the next pass."""
        if len(self._serials) + len(serials) > self._room:
            self.tidy(rows, len(serials))
        self._serials = np.concatenate([self._serials, serials])
        self._positions = np.concatenate([self._positions, positions])
        self._views.clear()

    def put(self, layer: int, *new: Tensor) -> list[Tensor]:
        """Writes the pass's keys and values, and returns all that are held."""
        if (pair := self._layers.get(layer)) is None:
            pair = self._layers[layer] = [self._empty(part) for part in new]
        held, count = len(self._serials), new[0]._shape[2]
        for store, part in zip(pair, new, strict=True):
            _core.copy_(_core.slice(store, 2, held - count, count, 1), part)
        return [_core.slice(store, 2, 0, held, 1) for store in pair]

    def view(self, parts: Sequence[tuple[Row, int]], copies: int, like: Tensor) -> tuple[Tensor | None, Tensor]:
        """Which keys to attend to, unless all; and the mask of those, for so many copies of the pass's queries."""
        if copies not in self._views:
            counts = [count for _, count in parts]
            seen = np.repeat([self._of(row) for row, _ in parts], counts, axis=0)
            positions = self._positions[-sum(counts) :, None]
            seen &= self._positions <= positions
            if self._window is not None:
                seen &= self._positions > positions - self._window
            # Gathering costs a copy, which pays only where many queries then pass over fewer keys.
            which = np.flatnonzero(seen.any(axis=0))
            gathers = len(seen) > len(parts) and len(which) < len(self._serials)
            mask = np.where(seen[:, which] if gathers else seen, np.float32(0), np.float32(-np.inf))
            self._views[copies] = (
                from_numpy(which).to(like.device) if gathers else None,
                from_numpy(np.tile(mask, (copies, 1))).to(like.device, like.dtype),
            )
        return self._views[copies]


class Cache(Layout):
    """A pass reads on in some of the `rows`, whose new tokens lie end to end."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        # A prefix of all the rows, which is kept for later ones to start from.
        self.trunk = Row()
        self._stores: dict[int | None, _Store] = {}
        self._serials, self._read = np.arange(0), 0
        self._parts: list[tuple[Row, int]] = []
        self._states: list[dict[int, State]] = []

    def serves(self, row: Row) -> bool:
        return all(store.serves(row) for store in self._stores.values())

    def keep(self, rows: list[Row]) -> None:
        """Lets go of the others. A lone row needs no mask, so no key of theirs may then stay."""
        self.rows = rows
        for store in self._stores.values():
            store.tidy([self.trunk, *rows], bearable=0.25 if len(rows) > 1 else 0)

    def place(self, parts: Sequence[tuple[Row, Sequence[int]]]) -> None:
        """The next pass adds these ids to these rows."""
        self.positions = np.array([at for row, ids in parts for at in range(len(row.ids), len(row.ids) + len(ids))])
        self._serials = np.arange(self._read, self._read + len(self.positions))
        for store in self._stores.values():
            store.expect(self._serials, self.positions, [self.trunk, *self.rows])
        self._parts, self._states = [(row, len(ids)) for row, ids in parts], [row.states for row, _ in parts]
        for row, ids in parts:
            row.ids += ids
            row.serials = np.concatenate([row.serials, np.arange(self._read, self._read + len(ids))])
            row.states, row.hidden = {}, None
            self._read += len(ids)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        if (store := self._stores.get(scoring.window)) is None:
            store = self._stores[scoring.window] = _Store(scoring.window)
            store.expect(self._serials, self.positions, self.rows)
        key, value = store.put(layer, key, value)
        if len(self.rows) == 1:
            return causal_attention(query, key, value, scoring)
        (_, heads, time, size), (scale, _, cap, dropout) = query._shape, scoring
        # With a token a row, the heads that share keys are the queries of one head, and read them once.
        copies = heads // key._shape[1] if time == len(self._parts) else 1
        which, mask = store.view(self._parts, copies, query)
        if which is not None:
            key, value = _core.index_select(key, 2, which), _core.index_select(value, 2, which)
        query = _core.reshape(query, (1, heads // copies, copies * time, size))
        attended = _core.attention(query, key, value, mask, scale, False, dropout, True, 0, None, cap)
        return _core.reshape(_core.transpose(_core.reshape(attended, (1, heads, time, -1)), 1, 2), (1, time, -1))

    def scan(self, layer: int, step: Step, *inputs: Tensor) -> Tensor:
        outputs, start = [], 0
        parts = [
            (row, count, states.get(layer)) for (row, count), states in zip(self._parts, self._states, strict=True)
        ]
        # Neighbours that read as many tokens are a batch, as all are once the prompts have been read.
        for (count, _), group in itertools.groupby(parts, lambda part: (part[1], part[2] is None)):
            rows, _, before = zip(*group, strict=True)
            state = before[0]
            if state is not None and len(rows) > 1:
                state = tuple(_core.cat(each, 0) for each in zip(*before, strict=True))
            spans = [_core.slice(each, 1, start, len(rows) * count, 1) for each in inputs]
            output, state = step(state, *(_core.reshape(each, (len(rows), count, *each._shape[2:])) for each in spans))
            for at, row in enumerate(rows):
                row.states[layer] = tuple(_core.slice(each, 0, at, 1, 1) for each in state)
            outputs.append(_core.reshape(output, (1, -1, *output._shape[2:])))
            start += len(rows) * count
        return outputs[0] if len(outputs) == 1 else _core.cat(outputs, 1)
