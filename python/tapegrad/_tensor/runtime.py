"""Threads, devices and memory."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar, overload

from .. import _core
from .._support.cache_folder import cache_folder
from . import modes
from .arguments import DeviceLike

_T = TypeVar("_T")

# Ranks on one machine share out its cores, unless the program has made its own choice.
threads_were_chosen = False
_matmul_precision = "highest"

# For the timings of a GPU's matmul tilings.
_core.find_cache_with(cache_folder)


def get_num_threads() -> int:
    """How many threads the CPU kernels use."""
    return _core.get_num_threads()


def set_num_threads(count: int, /) -> None:
    """Sets how many threads the CPU kernels use. Results have the same bits for any number."""
    if count < 1:
        raise RuntimeError(f"set_num_threads: expected a positive number, but got {count}")
    global threads_were_chosen
    threads_were_chosen = True
    _core.set_num_threads(count)


def set_float32_matmul_precision(precision: str) -> None:
    """With "medium", a CPU that has bfloat16 dot-product instructions rounds a product's operands to bfloat16.

    Sums stay in float32. "highest", the default, and "high" keep float32 throughout, as other CPUs and GPUs always do.
    """
    global _matmul_precision
    if precision not in ("highest", "high", "medium"):
        warnings.warn(f"the matmul precision must be highest, high or medium, so {precision!r} is unused", stacklevel=2)
        return
    _matmul_precision = precision
    _core.allow_bfloat16_products(precision == "medium")


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` last set."""
    return _matmul_precision


def best_device() -> _core.device:
    """A hardware GPU if there is one, else the CPU; never a software adapter."""
    return _core.best_device()


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    """A device's memory, as a dict.

    It has `live_bytes`, `peak_bytes` and `pooled_bytes`, the count of `allocations`, and how many of those were
    `system_allocations`, which the pool could not supply.

    >>> x = tg.zeros(1000)
    >>> tg.memory_stats("cpu")["live_bytes"] >= x.nbytes
    True
    """
    return _core.memory_stats(device)


@overload
def compile(model: None = None, **options: object) -> Callable[[_T], _T]: ...
@overload
def compile(model: _T, **options: object) -> _T: ...
def compile(model: Any = None, **options: object) -> Any:
    """Compiles nothing: tapegrad is eager. A function comes back as it is.

    A module comes back as one of its class that shares all its attributes, and has it as `_orig_mod`. Its state dict
    keeps its keys, and it also loads those that PyTorch gives a compiled model.

    >>> model = tg.compile(nn.Linear(2, 1, bias=False))
    >>> model.load_state_dict({"_orig_mod.weight": tg.ones(1, 2)})
    <All keys matched successfully>
    """
    if model is None:
        return compile
    return model._compiled_alias() if hasattr(type(model), "_compiled_alias") else model


def get_default_device() -> _core.device:
    """Where a new tensor goes unless told otherwise."""
    return _core.device(modes.settings.devices[-1])


def set_default_device(device: DeviceLike) -> None:
    """Sets where this thread's new tensors and layers go. A device also does so as a `with` block.

    >>> with tg.device("meta"):
    ...     layer = nn.Linear(100_000, 100_000)
    >>> layer(tg.ones(8, 100_000, device="meta")).shape
    tapegrad.Size([8, 100000])
    """
    modes.settings.devices[-1] = None if device is None else _core.device(device)
    modes.switch(modes.DEFAULT_DEVICE, device is not None)


def _enter(device: _core.device) -> _core.device:
    modes.settings.devices.append(None)
    set_default_device(device)
    return device


def _exit(device: _core.device, *exception: object) -> None:
    modes.settings.devices.pop()
    set_default_device(modes.settings.devices[-1])


_device_class: Any = _core.device
_device_class.__enter__, _device_class.__exit__ = _enter, _exit
