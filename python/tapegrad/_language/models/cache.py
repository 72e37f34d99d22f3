"""The keys and values of the positions already read, so that each new token costs one position's work."""

import numpy as np

from ... import _core
from ..._tensor import Tensor
from .layout import Layout, Scoring, State, Step, causal_attention

_LEAST_ROOM = 64


class _Growing:
    """A (batch, heads, positions, size) tensor with room to add positions."""

    def __init__(self) -> None:
        self._store: Tensor | None = None
        self._room = 0

    def put(self, new: Tensor, start: int) -> Tensor:
        """Writes from position `start` on, and returns all up to the last written."""
        batch, heads, count, size = new._shape
        if self._store is None or start + count > self._room:
            self._room = max(2 * start, start + count, _LEAST_ROOM)
            old, self._store = self._store, _core.empty((batch, heads, self._room, size), new.dtype, new.device)
            if old is not None:
                _core.copy_(_core.slice(self._store, 2, 0, start, 1), _core.slice(old, 2, 0, start, 1))
        _core.copy_(_core.slice(self._store, 2, start, count, 1), new)
        return _core.slice(self._store, 2, 0, start + count, 1)


class Cache(Layout):
    """One sequence, which is read a part at a time."""

    def __init__(self) -> None:
        self._layers: dict[int, tuple[_Growing, _Growing]] = {}
        self.states: dict[int, State] = {}

    def place(self, start: int, count: int) -> None:
        """The next pass reads these positions, in place of any later ones."""
        self.positions = np.arange(start, start + count)
        if not start:
            self.states.clear()

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        (keys, values), start = self._layers.setdefault(layer, (_Growing(), _Growing())), int(self.positions[0])
        return causal_attention(query, keys.put(key, start), values.put(value, start), scoring)

    def scan(self, layer: int, step: Step, *inputs: Tensor) -> Tensor:
        output, self.states[layer] = step(self.states.get(layer), *inputs)
        return output
