"""Which examples go through the model together, where a pass may have only so many tokens."""

import heapq
import math
from itertools import count
from typing import NamedTuple

import numpy as np

from ..._language.models.tree import Ints, Worth, branches, in_tree_order


def stem_lengths(ids: Ints, lengths: Ints, rows: int) -> Ints:
    """For each run of so many rows, how many tokens they all begin with."""
    runs = ids.reshape(-1, rows, ids.shape[1])
    alike = np.logical_and.accumulate((runs == runs[:, :1]).all(1), axis=1).sum(1)
    stems: Ints = np.minimum(alike, lengths.reshape(-1, rows).min(1))
    return stems


class _Branch(NamedTuple):
    """Examples that stay together, and the tokens that they add to a pass."""

    tokens: int
    examples: list[int]


def _balanced(kept: list[_Branch], most: int) -> list[list[int]]:
    """Few passes, of like size so that they can use each other's buffers."""
    kept = sorted(kept, reverse=True)
    # A branch that is over the limit sets the peak of memory anyway.
    most = max(most, kept[0].tokens, 1)
    for number in count(max(1, math.ceil(sum(branch.tokens for branch in kept) / most))):
        passes = [_Branch(0, [])] * number
        for branch in kept:
            heapq.heapreplace(passes, _Branch(passes[0].tokens + branch.tokens, passes[0].examples + branch.examples))
        if max(passes).tokens <= most:
            break
    return [each.examples for each in sorted(passes, reverse=True) if each.examples]


def packed_cut(ids: Ints, lengths: Ints, rows: int, most: int, worth: Worth) -> list[list[int]]:
    """The examples of each pass. A branch of their tree stays whole if it fits, or else has passes of its own."""
    stems = stem_lengths(ids, lengths, rows)
    order, shared = in_tree_order(ids[::rows], stems)
    sizes, forks = (lengths.reshape(-1, rows).sum(1) - (rows - 1) * stems)[order], shared.tolist()
    passes: list[list[int]] = []
    trees = [([range(len(order))], 0)]
    while trees:
        (waiting, depth), kept = trees.pop(), []
        while waiting:
            run = waiting.pop()
            tokens = int(sizes[run].sum() - shared[run.start : run.stop - 1].sum()) - depth
            fork, below = branches(forks, run) if len(run) > 1 else (depth, [])
            if not below or (tokens <= most and worth(fork - depth, len(run))):
                kept.append(_Branch(tokens, order[run].tolist()))
            elif worth(fork - depth, math.ceil(tokens / most)):
                trees.append((below, fork))
            else:
                waiting += below
        passes += _balanced(kept, most) if kept else []
    return passes


def plain_cut(lengths: Ints, rows: int, most: int) -> list[list[int]]:
    """The same, where padding counts and nothing is shared."""
    widths, passes = lengths.reshape(-1, rows).max(1), list[list[int]]()
    for example in np.argsort(-widths, kind="stable").tolist():
        if passes and (len(passes[-1]) + 1) * rows * widths[passes[-1][0]] <= most:
            passes[-1].append(example)
        else:
            passes.append([example])
    return passes
