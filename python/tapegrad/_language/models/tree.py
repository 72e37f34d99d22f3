"""Rows as a tree of their prefixes, in which tokens that several rows begin with stand once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..data import IGNORED

Ints: TypeAlias = NDArray[np.int64]


class Worth(NamedTuple):
    """Sharing has a cost, so it needs a run of at least `length` tokens, and must spare at least `spared` in all."""

    length: int
    spared: int

    def __call__(self, length: int, sharers: int) -> bool:
        return length >= self.length and length * (sharers - 1) >= self.spared


def needed_lengths(targets: Ints) -> Ints:
    """Of each row, up to its last scored target. No loss depends on a later token."""
    scored = targets != IGNORED
    lengths: Ints = (targets.shape[1] - scored[:, ::-1].argmax(1)) * scored.any(1)
    return lengths


def in_tree_order(ids: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """The rows' numbers as in a dictionary, and how many tokens each of those shares with the next."""
    words = [row[:length].tobytes() for row, length in zip(ids, lengths.tolist(), strict=True)]
    order = np.array(sorted(range(len(words)), key=words.__getitem__), np.int64)
    ids, lengths = ids[order], lengths[order]
    alike = np.logical_and.accumulate(ids[1:] == ids[:-1], axis=1).sum(1)
    return order, np.minimum(alike, np.minimum(lengths[1:], lengths[:-1]))


def branches(shared: Sequence[int], rows: range) -> tuple[int, list[range]]:
    """How many tokens two or more rows in tree order all share, and the runs of them that share more."""
    depth = min(shared[rows.start : rows.stop - 1])
    cuts = [rows.start, *(row + 1 for row in rows[:-1] if shared[row] == depth), rows.stop]
    return depth, [range(*ends) for ends in pairwise(cuts)]


class Segment(NamedTuple):
    """The columns from `start` to `stop`, which some rows have in common. It follows its parent, or -1 for none."""

    rows: Ints
    start: int
    stop: int
    parent: int

    @property
    def length(self) -> int:
        return self.stop - self.start


def segments_of(ids: Ints, lengths: Ints, start: int, worth: Worth) -> list[Segment]:
    """The rows' tokens from a column on, depth first. A segment's last row is one that reaches its end."""
    order, shared = in_tree_order(ids, lengths)
    # A row that the next one begins with needs no tokens of its own, and goes wherever that one does.
    tips = np.flatnonzero(np.append(shared < lengths[order[:-1]], True))
    firsts, ends, forks = [0, *(tips + 1).tolist()], lengths[order[tips]].tolist(), shared[tips[:-1]].tolist()
    segments: list[Segment] = []
    waiting = [(range(len(tips)), start, -1)]
    while waiting:
        run, first, parent = waiting.pop()
        stop, below = branches(forks, run) if len(run) > 1 else (ends[run.start], [])
        if stop > first and (not below or worth(stop - first, len(run))):
            segments.append(Segment(order[firsts[run.start] : firsts[run.stop]], first, stop, parent))
            first, parent = stop, len(segments) - 1
        # Single rows come off first, and by length, so that like segments lie side by side.
        below.sort(key=lambda branch: (len(branch), ends[branch.start]), reverse=True)
        waiting += [(branch, first, parent) for branch in below]
    return segments
