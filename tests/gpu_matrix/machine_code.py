"""Reads AMD's machine code, to see how a tiled kernel's main loop waits for memory."""

import re
from typing import NamedTuple

LOAD = re.compile(r"(t?buffer|global|flat)_load")
MULTIPLY = re.compile(r"v_(pk_|dual_)?(fma|mac|mad)\w*_f(32|16)|v_fma_mix|v_wmma|v_dot")
STAGE = re.compile(r"ds_(write|store)")


class Prefetch(NamedTuple):
    loads: int
    # How often a turn of the loop issues loads and then waits for one. The best is once.
    trips: int
    # The share of its multiplications that run while every load is still on its way.
    overlap: float


def loops(lines):
    """The lines from each label to the last branch back to it."""
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    ends = {}
    for number, line in enumerate(lines):
        if (branch := re.match(r"s_c?branch\w* (\w+)", line)) and labels.get(branch[1], number) < number:
            ends[labels[branch[1]]] = number
    return [lines[start : end + 1] for start, end in ends.items()]


def prefetch(code):
    """Of the innermost loop that loads, stages in workgroup memory and multiplies. None if there is no such loop.

    Both sides of a branch count, as they do for a wave whose threads take both.
    """
    lines = [line.partition(";")[0].strip() for line in code.splitlines()]
    tiled = [loop for loop in loops(lines) if all(any(map(kind.match, loop)) for kind in (LOAD, STAGE, MULTIPLY))]
    if not tiled:
        return None
    loop, pending, waited = min(tiled, key=len), 0, False
    # The first turn finds what the second inherits.
    for _ in range(2):
        loads = trips = multiplies = overlapped = 0
        for line in loop:
            if LOAD.match(line):
                loads, pending, waited = loads + 1, pending + 1, False
            elif (wait := re.match(r"s_waitcnt .*vmcnt\((\d+)\)", line)) and int(wait[1]) < pending:
                trips, pending, waited = trips + (not waited), int(wait[1]), True
            elif MULTIPLY.match(line):
                multiplies, overlapped = multiplies + 1, overlapped + (pending > 0 and not waited)
    return Prefetch(loads, trips, overlapped / multiplies)
