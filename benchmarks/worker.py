"""One library in a process of its own. It answers each line of JSON on stdin with one, and sleeps in between."""

import contextlib
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Step = Callable[[], Any]

# It ends when its stdin closes, so it cannot outlive this process.
BUSY_LOOP = """
import os, sys, threading
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
print(flush=True)
while True: pass
"""


def peak_megabytes() -> float | None:
    """The most memory that this process has had resident."""
    if sys.platform == "linux":
        # getrusage would start from the parent's peak.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return None


def fingerprint(value: Any) -> list[float]:
    """A number as it is, or an array's norm and two random projections, which an error in any element moves."""
    array = np.asarray(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    if array.ndim == 0:
        return [float(array)]
    # Sums in float16 would overflow.
    array = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
    matrix, rng = array.reshape(-1, array.shape[-1]), np.random.default_rng(0)
    # einsum, since matmul would wake a second library's threads.
    numbers = [np.sqrt(np.einsum("ij,ij->i", matrix, matrix).sum(dtype=np.float64))]
    for _ in range(2):
        left, right = (rng.choice(np.float32([-1, 1]), length) for length in matrix.shape)
        numbers.append((np.einsum("ij,j->i", matrix, right) * left).sum(dtype=np.float64))
    return [float(number) for number in numbers]


def median_seconds(step: Step, seconds: float) -> float:
    """The median time of the calls that fit in `seconds`, of which there is at least one."""
    times, now = [], time.perf_counter()
    end = now + seconds
    while not times or now < end:
        step()
        started, now = now, time.perf_counter()
        times.append(now - started)
    return statistics.median(times)


def settle() -> None:
    """Waits until this process's threads have stopped spinning, so that they take nothing from the next turn."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.016)
        if time.process_time() - used < 0.002:
            return


@contextlib.contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", BUSY_LOOP], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield


class Server:
    def __init__(self, library: str) -> None:
        self.library = importlib.import_module(library)
        self.steps: list[tuple[Step, bool]] = []

    def load(self, cases: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Replaces the cases held, and makes the first calls of each."""
        self.steps.clear()
        return [self._start(**case) for case in cases]

    def _start(self, workload: str, arguments: dict[str, Any], checks: int, busy: bool, **_: Any) -> dict[str, Any]:
        module, _, function = workload.partition(":")
        build = getattr(importlib.import_module(module), function)
        idle_mb = peak_megabytes()
        step = build(self.library, **arguments)
        self.steps.append((step, busy))
        results, times = [], []
        for _ in range(checks):
            started = time.perf_counter()
            result = step()
            times.append(time.perf_counter() - started)
            results += map(fingerprint, result if isinstance(result, tuple | list) else [result])
        return {"results": results, "first_seconds": times[0], "idle_mb": idle_mb, "peak_mb": peak_megabytes()}

    def turn(self, seconds: float) -> list[dict[str, Any]]:
        """Times each case held. A step on a GPU returns before its work is done, so it times itself."""
        reports = []
        for step, busy in self.steps:
            with busy_neighbour() if busy else contextlib.nullcontext():
                timed = step.turn(seconds) if hasattr(step, "turn") else {"seconds": median_seconds(step, seconds)}
            reports.append(timed | {"peak_mb": peak_megabytes()})
        return reports

    def repeat(self, calls: int) -> float | None:
        """The peak memory after so many more calls of each case held."""
        for step, _ in self.steps:
            for _ in range(calls):
                step()
        return peak_megabytes()


def main() -> None:
    # Whatever a library prints goes to stderr, clear of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    server = Server(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        answer = getattr(server, method)(*arguments)
        settle()
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
