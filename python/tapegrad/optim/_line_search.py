"""A line search for the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._tensor import Tensor

_DECREASE = 1e-4
_CURVATURE = 0.9
_SMALLEST_MOVE = 1e-9


class Trial(NamedTuple):
    """The objective at some distance along the line."""

    length: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Trial, b: Trial, lowest: float, highest: float) -> float:
    """Where the cubic with both trials' values and slopes is least, within bounds; the middle if it has no minimum."""
    left, right = (a, b) if a.length <= b.length else (b, a)
    width = right.length - left.length
    try:
        bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        root = math.sqrt(bend * bend - left.slope * right.slope)
        found = right.length - width * (right.slope + root - bend) / (right.slope - left.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        found = math.nan
    return (lowest + highest) / 2 if math.isnan(found) else min(max(found, lowest), highest)


class WolfeSearch:
    """One search from `start`. It may call `attempt` once, and then `retries` times more."""

    def __init__(self, attempt: Callable[[float], Trial], start: Trial, retries: int, largest_element: float) -> None:
        self._attempt = attempt
        self._start = start
        self._retries = retries
        self._largest_element = largest_element

    def _retry(self, length: float) -> Trial:
        self._retries -= 1
        return self._attempt(length)

    def _falls_enough(self, trial: Trial) -> bool:
        return trial.loss <= self._start.loss + _DECREASE * trial.length * self._start.slope

    def _is_flat_enough(self, trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * self._start.slope

    def run(self, length: float) -> Trial:
        """Goes further until a trial is acceptable, or until two of them enclose one that is."""
        previous, trial, extensions = self._start, self._attempt(length), 0
        while self._retries > 0:
            if not self._falls_enough(trial) or (extensions > 1 and trial.loss >= previous.loss):
                return self._narrow(previous, trial)
            if self._is_flat_enough(trial):
                return trial
            if trial.slope >= 0:
                return self._narrow(previous, trial)
            nearest = trial.length + (trial.length - previous.length) / 100
            previous, trial = trial, self._retry(_cubic_minimum(previous, trial, nearest, 10 * trial.length))
            extensions += 1
        return trial if trial.loss < self._start.loss else self._start

    def _narrow(self, near: Trial, far: Trial) -> Trial:
        best, other = (far, near) if far.loss < near.loss else (near, far)
        was_at_edge = False
        while self._retries > 0:
            low, high = sorted((best.length, other.length))
            if (high - low) * self._largest_element < _SMALLEST_MOVE:
                break
            length, margin = _cubic_minimum(best, other, low, high), (high - low) / 10
            inside = min(max(length, low + margin), high - margin)
            # A trial near an end hardly shrinks the interval, so there are never two in a row.
            if was_at_edge or length in (low, high):
                length = inside
            was_at_edge = length != inside
            trial = self._retry(length)
            if not self._falls_enough(trial) or trial.loss >= best.loss:
                best, other = (trial, best) if trial.loss < best.loss else (best, trial)
            elif self._is_flat_enough(trial):
                return trial
            else:
                best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
        return best
