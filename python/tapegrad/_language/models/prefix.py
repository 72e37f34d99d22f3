"""Tokens that the rows of several passes begin with: run once before them, and gone back through once after."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _core, autograd
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy
from ...utils.checkpoint import checkpoint
from .layout import Layout, Scoring, State, Step, causal_attention
from .packing import Past, joined
from .tree import Ints


class Recording(Layout):
    """One sequence that goes on from the `past`. It keeps what its layers leave for later tokens."""

    def __init__(self, past: Past, length: int) -> None:
        self.positions, self._past = np.arange(past.length, length), past
        self.keys_and_values: dict[int, State] = {}
        self.states: dict[int, State] = {}

    def checkpoint(self, block: Callable[..., Any], *inputs: Any) -> Any:
        """Makes what a block leaves one of the checkpoint's outputs. Otherwise it would hold the block's graph."""

        def run(*inputs: Any) -> Any:
            kept = self.keys_and_values, self.states
            self.keys_and_values, self.states = {}, {}
            try:
                return block(*inputs), self.keys_and_values, self.states
            finally:
                self.keys_and_values, self.states = kept

        output, keys_and_values, states = checkpoint(run, *inputs)
        self.keys_and_values, self.states = keys_and_values | self.keys_and_values, states | self.states
        return output

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        self.keys_and_values.setdefault(layer, (key, value))
        if self._past.length:
            key, value = joined([*self._past.keys[layer], key], 2), joined([*self._past.values[layer], value], 2)
        return causal_attention(query, key, value, scoring)

    def scan(self, layer: int, step: Step, *inputs: Tensor) -> Tensor:
        output, state = step(self._past.states[layer] if self._past.length else None, *inputs)
        self.states.setdefault(layer, state)
        return output


class Prefix:
    """The passes read its keys, values and states as leaves, in which their gradients add up until `backward`.

    `ids` are those from a row's start. Of them, it runs the ones after its `parent`'s.
    """

    def __init__(
        self, run: Callable[[Tensor, Layout], Tensor], ids: Ints, device: _core.device, parent: "Prefix | None"
    ) -> None:
        self.ids, self._cuts = ids, list[tuple[Tensor, Tensor]]()
        self._has_gradients = _core.is_grad_enabled()
        before = parent.past if parent else Past()
        layout = Recording(before, len(ids))
        hidden = run(from_numpy(ids[None, before.length :].copy()).to(device), layout)
        # What the head reads, in pieces, since a prefix may have scored targets too.
        self.hidden: list[Tensor] = [*(parent.hidden if parent else ()), self._leaf(hidden)]
        self.past: Past = Past(len(ids))
        for layer, (key, value) in layout.keys_and_values.items():
            self.past.keys[layer] = (*before.keys.get(layer, ()), self._leaf(key))
            self.past.values[layer] = (*before.values.get(layer, ()), self._leaf(value))
        self.past.states = {layer: tuple(map(self._leaf, state)) for layer, state in layout.states.items()}
        # A checkpoint holds the layout, which would make a cycle with these.
        layout.keys_and_values, layout.states = {}, {}

    def _leaf(self, computed: Tensor) -> Tensor:
        if not computed.requires_grad:
            return computed
        self._cuts.append((computed, leaf := computed.detach().requires_grad_()))
        return leaf

    def serves(self, ids: Ints, lengths: Ints) -> bool:
        """Whether these rows can go on from it."""
        length = len(self.ids)
        if self._has_gradients != _core.is_grad_enabled() or lengths.min() < length:
            return False
        return bool((ids[:, :length] == self.ids).all())

    def backward(self) -> None:
        """Takes what the passes have gathered on to the weights, and to the parent."""
        reached = [(computed, leaf.grad) for computed, leaf in self._cuts if leaf.grad is not None]
        self._cuts.clear()
        if reached:
            autograd.backward([computed for computed, _ in reached], [grad for _, grad in reached])
