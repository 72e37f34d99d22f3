"""Answers `import torch` with tapegrad, in this process and those that it starts."""

import functools
import importlib
import multiprocessing
import multiprocessing.spawn
import os
import re
import sys
from typing import Any

from .. import _core
from .._support.terminal import printable
from .._tensor.arguments import DeviceLike
from .._torch import cuda
from .._torch.boilerplate import BOILERPLATE
from .._torch.missing import hide_refused_packages, report
from .._torch.stand_ins import Importer, StandIn
from ..distributed._launcher import set_torchrun_variables
from ..distributed._machine import own_gpu
from .distribution import Metadata, show_to_subprocesses

__all__ = ["install_as_torch"]

_DEVICE_VARIABLE = "TAPEGRAD_CUDA"


def install_as_torch(device: DeviceLike = None) -> None:
    """Makes `import torch` give tapegrad in this process and those that it starts. Call it before any import.

    With a `device` of "gpu" or "gpu:N", CUDA is available and every `cuda` device means that adapter. One that is
    missing, or that computes wrongly, raises RuntimeError. The default is the variable TAPEGRAD_CUDA.
    """
    if isinstance(sys.modules.get("torch"), StandIn):
        if device is not None and (_core.device(device).type == "cpu") != (cuda.adapter() is None):
            raise RuntimeError("install_as_torch: only the first call can choose a device. Start Python again")
        return
    if sys.modules.get("torch") is not None:
        raise RuntimeError(
            "install_as_torch: the real PyTorch is already imported. Call install_as_torch() before anything "
            "imports torch; in a notebook, restart the kernel first"
        )
    _install(_chosen_gpu(device))
    show_to_subprocesses()
    if device is not None:
        gpu = cuda.adapter()
        # With no number, a process that a launcher starts still gets the GPU of its own rank.
        os.environ[_DEVICE_VARIABLE] = "cpu" if gpu is None else "gpu" if device == "gpu" else f"gpu:{gpu.index or 0}"


def replace_importing_torch() -> None:
    """What `site/torch.py` does: Python gives an importer whatever `sys.modules` holds once the file has run."""
    _install(_chosen_gpu(None))


def _chosen_gpu(device: DeviceLike) -> _core.device | None:
    set_torchrun_variables()
    if device is None and os.environ.get(_DEVICE_VARIABLE):
        device = os.environ[_DEVICE_VARIABLE]
        if not re.fullmatch(r"cpu|gpu(:[0-9]+)?", device):
            raise ValueError(f"{_DEVICE_VARIABLE} must be gpu, gpu:N or cpu, but is {device!r}")
    return None if _core.device(device).type == "cpu" else _announced_gpu(device)


def _announced_gpu(device: DeviceLike) -> _core.device:
    from .._selftest.admission import objection

    gpu = _core.device(device)
    if device == "gpu" and (kinds := [kind for _, kind, _, _ in _core.adapters()]):
        gpu = _core.device("gpu", own_gpu(int(os.environ.get("LOCAL_RANK") or 0), kinds))
    if reason := objection(gpu):
        raise RuntimeError(reason)
    name, kind, backend, _ = _core.adapters()[gpu.index or 0]
    print(printable(f"tapegrad: `cuda` means {gpu} ({name}, {backend}, {kind})"), file=sys.stderr)
    return gpu


def _install(gpu: _core.device | None) -> None:
    """It touches no driver, so a worker that only loads data opens no GPU."""
    if isinstance(sys.modules.get("torch"), StandIn):
        return
    if gpu is not None:
        for module, names in cuda.stand_for(gpu).items():
            BOILERPLATE[module] = BOILERPLATE.get(module, {}) | names
    # With the package `kernels`, transformers would fetch code that is compiled against PyTorch.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    sys.modules.pop("torch", None)
    sys.meta_path[:0] = [Importer(), Metadata()]
    importlib.import_module("torch")
    hide_refused_packages()
    _install_in_workers()
    sys.excepthook = functools.partial(report, sys.excepthook)


class _InstalledOnArrival:
    """Installs the shim in the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _install, (cuda.adapter(),)


def _install_in_workers() -> None:
    """A worker that is not forked unpickles its preparation data before it imports the script, so the shim goes there.
    By `site/torch.py` each would open the GPU to check it."""
    describe_parent = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**describe_parent(name), "tapegrad": _InstalledOnArrival()}

    multiprocessing.spawn.get_preparation_data = get_preparation_data
    if "forkserver" in multiprocessing.get_all_start_methods():
        # The server has no shim, so it must leave the import of the script to its children.
        multiprocessing.set_forkserver_preload([])
