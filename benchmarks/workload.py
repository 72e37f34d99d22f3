"""What every library's GPT step shares: the sizes, the data, the timing and the report."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple


class Sizes(NamedTuple):
    layers: int
    heads: int
    width: int
    context: int
    batch: int
    vocabulary: int

    @property
    def flop(self) -> int:
        """A step's matmul work, with causal attention counted once."""
        weights = 12 * self.layers * self.width**2 + self.vocabulary * self.width
        return self.batch * self.context * 6 * (weights + self.layers * self.width * self.context)


SIZES = {
    "micro": Sizes(2, 4, 64, 32, 4, 256),
    "nano": Sizes(4, 4, 128, 64, 12, 65),
    "baby": Sizes(6, 6, 384, 256, 4, 65),
    "gpt2": Sizes(12, 12, 768, 64, 4, 50257),
}


def sizes_of(text: str) -> Sizes:
    return SIZES.get(text) or Sizes(*map(int, text.split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("size", type=sizes_of, help=f"{', '.join(SIZES)}, or {','.join(Sizes._fields)}")
    parser.add_argument("--seconds", type=float, default=4, help="how long to time steps for; 0 only gives the losses")


def peak_megabytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def measure(step: Callable[[], float], seconds: float) -> None:
    """Prints one JSON line: the first three losses, the median time of later steps, and the peak memory."""
    losses, times, end = [step() for _ in range(3)], [], time.perf_counter() + seconds
    while seconds and (len(times) < 3 or time.perf_counter() < end):
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    milliseconds = statistics.median(times) * 1e3 if times else None
    print(json.dumps({"losses": losses, "ms": milliseconds, "peak_mb": peak_megabytes()}))
