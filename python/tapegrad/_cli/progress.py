"""Showing a run as it goes: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TypeAlias

Show: TypeAlias = Callable[[dict[str, float]], None]


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


class _Status:
    """The latest figures. The loss and the pace are those of recent steps, so that they hold still enough to read."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.recent: deque[dict[str, float]] = deque(maxlen=20)
        self.times = deque([time.monotonic()], maxlen=300)
        self.validation = ""

    def update(self, metrics: dict[str, float]) -> str:
        self.recent.append(metrics)
        self.times.append(time.monotonic())
        if "val_loss" in metrics:
            self.validation = f"  val {metrics['val_loss']:.3f}"
        loss, pace = (sum(past[name] for past in self.recent) / len(self.recent) for name in ("loss", "tokens_per_s"))
        left = (self.steps - metrics["step"]) * (self.times[-1] - self.times[0]) / (len(self.times) - 1)
        return f"loss {loss:.3f}{self.validation}  {pace:,.0f} tokens/s  {clock(left)} left"


@contextlib.contextmanager
def progress_display(steps: int) -> Iterator[Show]:
    status = _Status(steps)
    if sys.stdout.isatty():
        # Imported here, so that other commands start faster.
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        columns = BarColumn(bar_width=None), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, refresh_per_second=4) as bar:
            task = bar.add_task("starting", total=steps)
            yield lambda metrics: bar.update(task, completed=metrics["step"], description=status.update(metrics))
        return

    last_printed = float("-inf")

    def print_line(metrics: dict[str, float]) -> None:
        nonlocal last_printed
        line = status.update(metrics)
        if "val_loss" in metrics or time.monotonic() - last_printed >= 10:
            last_printed = time.monotonic()
            print(f"step {metrics['step']:>{len(str(steps))}}/{steps}  {line}")

    yield print_line
