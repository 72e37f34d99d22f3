"""The whole self-test, within a time, as lines of plain text."""

import math
import time
from collections.abc import Callable, Iterable

from .. import _core
from . import cooperative, families, traps
from .admission import QUICK
from .check import Check, explain, isolated, run
from .speeds import BANDWIDTH, MATMUL, SPEEDS, Speed

_NAME_WIDTH = 46
# Shares of the time: by when the small checks must end, and the longest that one timed call may take.
_FOR_SMALL_CHECKS, _FOR_A_TIMING = 0.75, 1 / 120


class Report:
    """Tests a GPU, and writes each check's name before it runs, so that a driver's crash shows where it was."""

    def __init__(self, device: _core.device, seconds: float, write: Callable[[str], None]) -> None:
        self._device, self._seconds, self._write = device, seconds, write
        self._started = time.monotonic()
        self._passed: list[str] = []
        self._failed: list[str] = []
        self._left_out: list[str] = []
        self._rates: dict[Speed, float] = {}

    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _expected_seconds(self, check: Check) -> float:
        amounts = {MATMUL: check.flops, BANDWIDTH: check.traffic}
        # Few kernels reach the best rates, and the CPU has its part to do.
        return 2 * sum(amount / 1e9 / self._rates.get(speed, 1e-9) for speed, amount in amounts.items())

    def _section(self, title: str, checks: Iterable[Check], until: float) -> None:
        heading = f"\n{title}\n"
        for check in checks:
            if self._elapsed() + self._expected_seconds(check) > until:
                self._left_out.append(check.name)
                continue
            self._write(f"{heading}  {check.name:<{_NAME_WIDTH}}")
            outcome, heading = run(check, self._device), ""
            (self._passed if outcome.passed else self._failed).append(check.name)
            self._write(f"{'ok' if outcome.passed else 'FAILED':<8}{outcome}\n")

    def _speed(self, speed: Speed, device: _core.device) -> float:
        with isolated():
            rate, size = speed.measure(device, self._seconds * _FOR_A_TIMING)
        figure = f"{device} {rate:{',.0f' if rate >= 100 else '.3g'}} {speed.unit} ({speed.label.format(size)})"
        self._write(figure if device.index is None else f"{figure:<{_NAME_WIDTH}}")
        return rate

    def _speeds(self, software: bool) -> None:
        heading = "\nSpeeds" + " (a software adapter runs on the CPU, so these are no GPU's figures)" * software + "\n"
        for speed in SPEEDS:
            if self._elapsed() > self._seconds:
                self._left_out.append(f"the timing of {speed.name}")
                continue
            self._write(f"{heading}  {speed.name:<14}")
            heading = ""
            try:
                self._rates[speed] = self._speed(speed, self._device)
                self._speed(speed, _core.device("cpu"))
            except Exception as error:
                self._failed.append(f"the timing of {speed.name}")
                self._write(f"FAILED  {explain(error, self._device)}")
            self._write("\n")

    def _timed_tilings(self) -> None:
        if timed := _core.matmul_speeds(self._device):
            self._write("\nThe tilings as they were timed, in GFLOP/s. One with 0 gave other bits, and is not used\n")
            self._write("".join(f"  {name:<{_NAME_WIDTH}}{2 * speed:,.1f}\n" for name, speed in timed.items()))

    def run(self, software: bool) -> bool:
        """Writes the report, and returns whether all that ran has passed."""
        soon = self._seconds * _FOR_SMALL_CHECKS
        self._section("The trainer's short check", QUICK, math.inf)
        self._section("Known faults of drivers", traps.TRAPS, soon)
        self._section("Kernels, forward and backward, against the CPU", families.FAMILIES, soon)
        self._section("Cooperative matrices", cooperative.checks(self._device), soon)
        self._section("The matmul's tilings", families.tilings(self._device), soon)
        self._speeds(software)
        self._timed_tilings()
        self._section("Large sizes", [*traps.PAST_THE_LIMITS, *families.AT_FULL_SIZE], self._seconds)
        if self._left_out:
            self._write("\nLeft out for lack of time, of which --seconds gives more\n")
            self._write("".join(f"  {name}\n" for name in self._left_out))
        counts = f"{len(self._passed)} passed, {len(self._failed)} failed, {len(self._left_out)} left out"
        self._write(f"\n{counts}, in {self._elapsed():.0f} s.\n")
        return not self._failed
