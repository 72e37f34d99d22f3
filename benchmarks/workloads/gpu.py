"""Another workload on a GPU, where a call returns as soon as its work is queued."""

import contextlib
import functools
import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

# A wait costs up to a few hundred microseconds, so an op's calls are queued until they last about this long.
BATCH_SECONDS = 0.01
# The calling thread's own time. Windows counts that in ticks of 16 ms, so there it is the time until the call returns.
HOST_CLOCK = time.perf_counter if sys.platform == "win32" else time.thread_time
COUNTERS = ("dispatches", "submissions")


class Queued:
    """A step that times itself. A call only queues it, and its result is read by whoever checks it."""

    def __init__(self, T: Any, step: Callable[[], Any], device: str, reads_result: bool, tiling: str | None) -> None:
        self._step, self._device, self._reads_result, self._tiling = step, device, reads_result, tiling
        self._library, self._ours = T, T.__name__ == "tapegrad" and device != "cpu"
        self._calls = 1

    @contextlib.contextmanager
    def _tiled(self) -> Iterator[None]:
        if self._tiling:
            self._library._core.force_matmul_tiling(self._device, self._tiling)
        yield
        if self._tiling:
            self._library._core.force_matmul_tiling(self._device, None)

    def __call__(self) -> Any:
        with self._tiled():
            return self._step()

    def _wait(self) -> None:
        if self._ours:
            self._library.gpu.synchronize(self._device)
        elif self._device != "cpu":
            getattr(self._library, self._device).synchronize()

    def _counters(self) -> dict[str, int]:
        return self._library._core.gpu_counters(self._device) if self._ours else {}

    def _batch(self) -> dict[str, float]:
        """A call's share of the time and the counts, from an idle device to an idle device."""
        before, began, host_began = self._counters(), time.perf_counter(), HOST_CLOCK()
        for _ in range(self._calls - 1):
            self._step()
        result = self._step()
        host = HOST_CLOCK() - host_began
        if self._reads_result:
            # The queue is in order, so this waits for the optimizer too.
            result.item()
        else:
            self._wait()
        totals = {"seconds": time.perf_counter() - began, "host_seconds": host}
        totals |= {name: count - before[name] for name, count in self._counters().items() if name in COUNTERS}
        return {name: total / self._calls for name, total in totals.items()}

    def turn(self, seconds: float) -> dict[str, float]:
        """The medians of the batches that fit in `seconds`, of which there is at least one."""
        self._wait()
        batches, end = [], time.perf_counter() + seconds
        with self._tiled():
            while not batches or time.perf_counter() < end:
                batch = self._batch()
                if not self._reads_result and batch["seconds"] * self._calls < BATCH_SECONDS / 2:
                    self._calls = round(BATCH_SECONDS / batch["seconds"])
                else:
                    batches.append(batch)
        return {name: statistics.median(batch[name] for batch in batches) for name in batches[0]}


@functools.lru_cache(maxsize=1)
def _built(T: Any, workload: str, device: str, arguments: str) -> Callable[[], Any]:
    """Cached, so that a product's tilings share its operands."""
    module, _, function = workload.partition(":")
    return getattr(importlib.import_module(module), function)(T, device=device, **json.loads(arguments))


def queued(T: Any, workload: str, arguments: dict[str, Any], device: str, tiling: str | None = None) -> Queued:
    """`workload` names a function that takes a `device`. A training step ends with reading its loss."""
    training = workload.endswith("_step")
    if T.__name__ == "torch":
        T.set_float32_matmul_precision("highest")
    step = _built(T, workload, device, json.dumps(arguments | ({"read_loss": False} if training else {})))
    return Queued(T, step, device, training, tiling)
