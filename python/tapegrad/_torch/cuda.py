"""`torch.cuda`, for a process in which it stands for a GPU."""

import contextlib
import time
import warnings
from dataclasses import dataclass
from typing import Any

from .. import _core
from .._tensor import legacy as _legacy
from .._tensor.ops import random
from .._tensor.ops.convert import LEGACY_NAMES
from .stubs import returning

_adapter: _core.device | None = None


def adapter() -> _core.device | None:
    """The GPU that `cuda` means, if any."""
    return _adapter


def _synchronize(device: object = None) -> None:
    _core.synchronize(_adapter)


class Stream(contextlib.nullcontext[None]):
    """All work goes in order through one queue, so no stream has another to wait for."""

    def __init__(self, device: object = None, priority: int = 0) -> None:
        super().__init__()
        self.device = _adapter

    def synchronize(self) -> None:
        """Waits for all queued work."""
        _synchronize()

    def wait_stream(self, stream: object) -> None:
        """Has nothing to do."""

    wait_event = wait_stream


class Event:
    """A moment in the queue. To time it, the host waits until the GPU has got there."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._timed = enable_timing
        self._seconds: float | None = None

    def record(self, stream: object = None) -> None:
        """Marks the end of the work queued so far."""
        if self._timed:
            _synchronize()
            self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        """The milliseconds from this event to a later one."""
        if self._seconds is None or end_event._seconds is None:
            raise ValueError("elapsed_time: both events must be made with enable_timing=True, and recorded")
        return 1000 * (end_event._seconds - self._seconds)

    def synchronize(self) -> None:
        """Waits for all queued work."""
        _synchronize()

    def wait(self, stream: object = None) -> None:
        """Has nothing to do, since there is one queue."""


class _DeviceEvent(Event):
    """`torch.Event`, which also takes the device."""

    def __init__(self, device: object = None, **options: bool) -> None:
        super().__init__(**options)


@dataclass(frozen=True)
class _Properties:
    name: str
    # No NVIDIA generation, so scripts take their plainest path.
    major: int = 0
    minor: int = 0
    # wgpu does not tell these, and libraries take 0 to mean that.
    memory_clock_rate: int = 0
    memory_bus_width: int = 0

    @property
    def total_memory(self) -> int:
        warnings.warn("wgpu does not tell how much memory a GPU has: this is its largest buffer's size", stacklevel=2)
        return _core.gpu_facts(_adapter)["max_buffer_bytes"]


def _memory_info(device: object = None) -> tuple[int, int]:
    total = _Properties("").total_memory
    return max(0, total - _core.memory_stats(_adapter)["live_bytes"]), total


def _memory(*figures: str) -> Any:
    return lambda device=None: sum(_core.memory_stats(_adapter)[f"{figure}_bytes"] for figure in figures)


def _seed(seed: int) -> None:
    random.manual_seed(seed)


def stand_for(gpu: _core.device) -> dict[str, dict[str, Any]]:
    """Makes every `cuda` device this GPU, and returns the names that then differ in each module."""
    global _adapter
    _adapter = gpu
    _core.set_cuda_alias(gpu)

    def properties(device: object = None) -> _Properties:
        return _Properties(_core.adapters()[gpu.index or 0][0])

    allocated, reserved, peak = _memory("live"), _memory("live", "pooled"), _memory("peak")
    shared = {
        "synchronize": _synchronize,
        "current_stream": Stream,
        "memory_allocated": allocated,
        "max_memory_allocated": peak,
        "memory_reserved": reserved,
        "max_memory_reserved": lambda device=None: max(peak(), reserved()),
        "reset_peak_memory_stats": lambda device=None: _core.reset_peak_memory(gpu),
        "empty_cache": lambda: _core.empty_pool(gpu),
        **returning(True, "is_available"),
        **returning(1, "device_count"),
    }
    cuda = {
        **shared,
        "OutOfMemoryError": MemoryError,
        "Event": Event,
        "Stream": Stream,
        "default_stream": Stream,
        "get_device_properties": properties,
        "get_device_name": lambda device=None: properties().name,
        "mem_get_info": _memory_info,
        "reset_max_memory_allocated": shared["reset_peak_memory_stats"],
        # One generator serves every device.
        "manual_seed": _seed,
        "manual_seed_all": _seed,
        "seed": random.seed,
        "seed_all": random.seed,
        "initial_seed": random.initial_seed,
        "get_rng_state": lambda device=None: random.get_rng_state(),
        "set_rng_state": lambda new_state, device=None: random.set_rng_state(new_state),
        "get_rng_state_all": lambda: [random.get_rng_state()],
        "set_rng_state_all": lambda new_states: random.set_rng_state(new_states[0]) if new_states else None,
        **returning(True, "is_initialized is_bf16_supported"),
        **returning(gpu.index, "current_device"),
        **returning((0, 0), "get_device_capability"),
        **returning(None, "init set_device ipc_collect"),
        **returning(contextlib.nullcontext(), "device device_of stream"),
        **{name: type(name, (getattr(_legacy, name),), {"_home": gpu}) for name in LEGACY_NAMES.values()},
    }
    accelerator = shared | returning(gpu, "current_accelerator") | returning(gpu.index, "current_device_index")
    return {
        "torch": {"OutOfMemoryError": MemoryError, "Event": _DeviceEvent, "Stream": Stream},
        "torch.cuda": cuda,
        "torch.cuda.nvtx": returning(None, "range_push range_pop mark") | returning(contextlib.nullcontext(), "range"),
        "torch.accelerator": accelerator | returning(None, "set_device_index"),
        "torch.backends.cuda": returning(True, "is_built"),
    }
