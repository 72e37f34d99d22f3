"""Which device a run gets, and whether it may have it."""

import contextlib
import gc
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ... import _core
from ..._support.errors import InputError
from .process_group import process_group

Note: TypeAlias = Callable[[str], None]
CPU = _core.device("cpu")


def objection(device: _core.device, mixed: bool = False) -> str | None:
    """Why a device must not be used, if it fails the short check."""
    if device == CPU:
        return None
    # A run on the CPU need not load the self-test.
    from ..._selftest import admission

    return admission.objection(device, mixed)


def admit(device: _core.device, mixed: bool = False) -> None:
    """Refuses, on every rank, a GPU that fails the short check on any."""
    reasons = process_group().gather(objection(device, mixed), "the check of the GPUs", patient=True)
    for rank, reason in enumerate(reasons):
        if reason:
            raise InputError(f"on rank {rank}, " * (process_group().size > 1) + reason)


def is_contested(device: _core.device) -> bool:
    """Whether this is an integrated GPU, which shares the CPU's memory and may well be slower."""
    return device.index is not None and _core.adapters()[device.index][1] == "integrated"


@dataclass(frozen=True, order=True)
class Timing:
    """The seconds that some work takes on a device; or infinitely many, and why."""

    seconds: float
    fault: str = ""


def timed(gpu: _core.device, seconds: Callable[[], float]) -> Timing:
    """Times work on a GPU. One that fails the check, lacks the memory or breaks down takes for ever."""
    try:
        return Timing(math.inf, reason) if (reason := objection(gpu)) else Timing(seconds())
    except (MemoryError, RuntimeError) as error:
        return Timing(math.inf, f"{gpu} could not do it: {str(error) or 'out of memory'}")


def faster(gpu: _core.device, on_cpu: Timing, on_gpu: Timing, work: str, note: Note) -> _core.device:
    """Chooses, and says why."""
    chosen = gpu if on_gpu < on_cpu else CPU
    of_gpu = f". {on_gpu.fault}" if on_gpu.fault else f" and {on_gpu.seconds:.3g} s on {gpu}."
    note(f"--device auto takes {chosen}: {work} needs {on_cpu.seconds:.3g} s on the cpu{of_gpu}")
    return chosen


def release(device: _core.device) -> None:
    """Gives back the memory of a trial that is over."""
    gc.collect()
    # A GPU that was lost has none to give.
    with contextlib.suppress(RuntimeError):
        _core.empty_pool(device)
        _core.reset_peak_memory(device)


def decide(best: _core.device, auto: bool, saved_on: str | None, note: Note) -> _core.device | None:
    """The device for a run, which may have been saved on one. None, on every rank, asks for a `contest`."""
    everyones = process_group().gather((auto, best != CPU, is_contested(best)), "the choice of a device", patient=True)
    autos, gpus, integrated = zip(*everyones, strict=True)
    contested = any(integrated)
    if not all(autos):
        return best
    if not all(gpus):
        # The team goes at its slowest rank's pace, which an integrated GPU elsewhere does nothing for.
        return CPU if contested else best
    if saved_on == "cpu":
        note("The run was on the cpu, and stays there so as to keep its bits. --device gpu moves it.")
        return CPU
    return None if contested and saved_on is None else best


def contest(gpu: _core.device, step_seconds: Callable[[_core.device, float], float], note: Note) -> _core.device:
    """The device on which a step is faster for the slowest rank. `step_seconds` is also given the time to beat."""

    def slowest(device: _core.device, mine: Timing) -> Timing:
        release(device)
        return max(process_group().gather(mine, f"the timing of a step on the {device.type}", patient=True))

    on_cpu = slowest(CPU, Timing(step_seconds(CPU, math.inf)))
    on_gpu = slowest(gpu, timed(gpu, lambda: step_seconds(gpu, on_cpu.seconds)))
    return faster(gpu, on_cpu, on_gpu, "a step", note)
