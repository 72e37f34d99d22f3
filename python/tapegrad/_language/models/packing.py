"""Rows laid end to end as the segments of their tree: no padding, and what they share is computed once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from ... import _core
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy
from .layout import Layout, Scoring, State, Step, causal_attention
from .tree import Ints, Segment, Worth, in_tree_order, segments_of

WORTH_A_SEGMENT = Worth(length=4, spared=8)
# Short segments attend in one call, up to this many tokens, and so share one copy of their ancestors' keys.
_GROUP_TOKENS = 128
# Segments scan as one padded batch while their lengths are within this ratio.
_LIKE_LENGTHS = 1.5


@dataclass
class Past:
    """What each layer has of the tokens that come before a pass."""

    length: int = 0
    # In pieces, of (1, heads, time, size).
    keys: dict[int, tuple[Tensor, ...]] = field(default_factory=dict)
    values: dict[int, tuple[Tensor, ...]] = field(default_factory=dict)
    states: dict[int, State] = field(default_factory=dict)


def joined(pieces: list[Tensor], dim: int) -> Tensor:
    return _core.cat(pieces, dim) if len(pieces) > 1 else pieces[0]


def _split(whole: Tensor, sizes: list[int], dim: int) -> list[Tensor]:
    return _core.split(whole, sizes, dim) if len(sizes) > 1 else [whole]


def pays(ids: Ints, lengths: Ints, width: int, layers: int) -> bool:
    """Whether packing beats plain rows, for a model of these sizes. Costs are in tokens' worth of arithmetic."""
    # A token's products grow with the square of the width. Masks and copies grow with the width, and Python not at all.
    a_token, a_row = 1.02 + 16 / width, 20_000 / layers / width**2
    a_token += 70_000 / _GROUP_TOKENS / width**2
    room = (len(ids) * lengths.max() - a_row * len(ids)) / a_token
    if lengths.sum() < room:
        return True
    if len(ids) == 1 or lengths.max() <= WORTH_A_SEGMENT.spared:
        return False
    shared = in_tree_order(ids, lengths)[1]
    return bool(lengths.sum() - shared[shared >= WORTH_A_SEGMENT.spared].sum() < room)


class Packed(Layout):
    """A batch of one, in which each segment sees its ancestors and itself. All rows begin with the `past`."""

    def __init__(self, ids: Ints, lengths: Ints, past: Past) -> None:
        self._past, self.start = past, past.length
        self._segments = segments_of(ids, lengths, past.length, WORTH_A_SEGMENT)
        self._offsets = [0, *accumulate(segment.length for segment in self._segments)]
        self.ids, self.positions = np.empty((2, self._offsets[-1]), np.int64)
        # Where each token of the rows is, counted from the start of the past.
        self.places = np.tile(np.arange(ids.shape[1]), (len(ids), 1))
        for (rows, start, stop, _), (first, last) in zip(self._segments, pairwise(self._offsets), strict=True):
            self.ids[first:last], self.positions[first:last] = ids[rows[-1], start:stop], np.arange(start, stop)
            self.places[rows, start:stop] += past.length + first - start
        self._masks: dict[tuple[int, int | None], Tensor] = {}
        self._paddings: dict[int, tuple[Tensor, Tensor]] = {}

    def _tokens(self, run: range) -> int:
        return self._offsets[run.stop] - self._offsets[run.start]

    def _ancestors(self, number: int) -> list[int]:
        line = []
        while (number := self._segments[number].parent) >= 0:
            line.append(number)
        return line[::-1]

    @cached_property
    def _groups(self) -> list[range]:
        """The runs of segments that attend together. All of a run descend from the parent of its first."""
        groups: list[range] = []
        for number, segment in enumerate(self._segments):
            grown = range(groups[-1].start if groups else 0, number + 1)
            if groups and self._tokens(grown) <= _GROUP_TOKENS and segment.parent >= self._segments[grown.start].parent:
                groups[-1] = grown
            else:
                groups.append(range(number, number + 1))
        return groups

    @cached_property
    def _reads(self) -> tuple[list[int], list[list[int]]]:
        """The sizes of the pieces that the keys are split into, and those of them that each group reads."""
        lines = [self._ancestors(group.start) for group in self._groups]
        cuts = {0, *(group.stop for group in self._groups)} | {
            n + end for line in lines for n in line for end in (0, 1)
        }
        piece = {cut: number for number, cut in enumerate(sorted(cuts))}
        return [self._tokens(range(*ends)) for ends in pairwise(piece)], [
            [*(piece[number] for number in line), *range(piece[group.start], piece[group.stop])]
            for line, group in zip(lines, self._groups, strict=True)
        ]

    @property
    def copied_keys(self) -> int:
        """The tokens whose keys and values a layer holds a second time, or more."""
        return sum(self._segments[group.start].start for group in self._groups)

    def _mask(self, group: range, window: int | None, device: _core.device) -> Tensor:
        """Hides a group's segments from each other. Every layer uses the same."""
        if (group.start, window) not in self._masks:
            before, origin = self._segments[group.start].start, self._offsets[group.start]
            positions = self.positions[origin : self._offsets[group.stop]]
            seen = np.zeros((len(positions), before + len(positions)), bool)
            seen[:, :before] = True
            for number in group:
                first, last = self._offsets[number] - origin, self._offsets[number + 1] - origin
                if (parent := self._segments[number].parent) in group:
                    seen[first:last] = seen[self._offsets[parent] - origin]
                seen[first:last, before + first : before + last] = True
            if window is not None:
                seen &= positions[:, None] - np.append(np.arange(before), positions) < window
            self._masks[group.start, window] = from_numpy(np.where(seen, 0, -np.inf).astype(np.float32)).to(device)
        return self._masks[group.start, window]

    def _attend(self, group: range, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        if len(group) == 1:
            return causal_attention(query, key, value, scoring)
        scale, window, cap, dropout = scoring
        mask, before = self._mask(group, window, query.device), self._segments[group.start].start
        attended = _core.attention(query, key, value, mask, scale, True, dropout, True, before, None, cap)
        return _core.reshape(_core.transpose(attended, 1, 2), (1, self._tokens(group), -1))

    def _read(self, whole: Tensor, past: tuple[Tensor, ...]) -> Iterator[Tensor]:
        sizes, reads = self._reads
        pieces = _split(whole, sizes, 2)
        return (joined([*past, *(pieces[number] for number in read)], 2) for read in reads)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        past = (self._past.keys[layer], self._past.values[layer]) if self._past.length else ((), ())
        queries = _split(query, [self._tokens(group) for group in self._groups], 2)
        calls = zip(self._groups, queries, self._read(key, past[0]), self._read(value, past[1]), strict=True)
        return joined([self._attend(*operands, scoring) for operands in calls], 1)

    @cached_property
    def _batches(self) -> list[range]:
        """The runs of segments that scan together: siblings of like length, from which none goes on."""
        parents, batches = {segment.parent for segment in self._segments}, list[range]()

        def is_like(first: Segment, segment: Segment) -> bool:
            return first.parent == segment.parent and first.length <= segment.length <= _LIKE_LENGTHS * first.length

        for number, segment in enumerate(self._segments):
            if batches and number not in parents and is_like(self._segments[batches[-1].start], segment):
                batches[-1] = range(batches[-1].start, number + 1)
            else:
                batches.append(range(number, number + 1))
        return batches

    def _padding(self, batch: range, device: _core.device) -> tuple[Tensor, Tensor]:
        """The indices that pad a batch's segments with their last tokens, and those that undo it."""
        if batch.start not in self._paddings:
            lengths = np.array([[self._segments[number].length] for number in batch])
            columns = np.arange(lengths.max())
            padded = lengths.cumsum(0) - lengths + np.minimum(columns, lengths - 1)
            real = np.flatnonzero(columns < lengths)
            self._paddings[batch.start] = from_numpy(padded.reshape(-1)).to(device), from_numpy(real).to(device)
        return self._paddings[batch.start]

    def _scan_together(self, batch: range, step: Step, state: State | None, inputs: list[Tensor]) -> Tensor:
        padded, real = self._padding(batch, inputs[0].device)
        rows = [_core.index_select(each, 1, padded).reshape(len(batch), -1, *each._shape[2:]) for each in inputs]
        if state is not None:
            state = tuple(each.expand(len(batch), *each._shape[1:]) for each in state)
        return _core.index_select(step(state, *rows)[0].flatten(0, 1).unsqueeze(0), 1, real)

    def scan(self, layer: int, step: Step, *inputs: Tensor) -> Tensor:
        states, outputs = {-1: self._past.states[layer] if self._past.length else None}, []
        sizes = [self._tokens(batch) for batch in self._batches]
        for batch, *pieces in zip(self._batches, *(_split(each, sizes, 1) for each in inputs), strict=True):
            state = states[self._segments[batch.start].parent]
            if len(batch) > 1:
                output = self._scan_together(batch, step, state, pieces)
            else:
                output, states[batch.start] = step(state, *pieces)
            outputs.append(output)
        return joined(outputs, 1)
