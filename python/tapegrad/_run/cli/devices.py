"""List the CPU and every GPU, or test one."""

import argparse
import os
import platform
import re
from pathlib import Path

from ... import _core, gpu
from ..._support.errors import InputError
from ..._support.terminal import counted, printable
from ..train.placement import is_contested
from .options import between, opened

_SECONDS, _REPORT_SECONDS = 60, 300
# The variables that change which driver is loaded, or how it is used.
_VARIABLES = ("TAPEGRAD_BACKEND", "TAPEGRAD_BLAS", "TAPEGRAD_GPU_", "TAPEGRAD_ISA", "WGPU_")


def _cpu_name() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def describe(device: _core.device) -> str:
    """A device's hardware, in a line."""
    if device.index is None:
        threads = counted(_core.get_num_threads(), "thread")
        return ", ".join(filter(None, (_cpu_name(), threads, _core.active_isa(), _core.blas())))
    adapter = gpu.devices()[device.index]
    kind = "software: for testing, slower than the cpu" if adapter.kind == "software" else adapter.kind
    return ", ".join(filter(None, (adapter.name, adapter.backend, adapter.driver, kind)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's flags."""
    add = parser.add_argument
    add("--check", action="store_true", help="test a GPU against the CPU, and print a report to paste into a bug")
    add("--report", type=Path, metavar="FILE", help="test, train on and profile a GPU, and write a report to send")
    add("--device", metavar="gpu:N", help="the one to test (default: the best)")
    limits = f"about how long --check takes ({_SECONDS}), or the most that --report does ({_REPORT_SECONDS})"
    add("--seconds", type=between(float, 0, 10**6), metavar="N", help=limits)


def _write(text: str) -> None:
    print(printable(text), end="", flush=True)


def _list() -> None:
    for device in (_core.device("cpu"), *(adapter.device for adapter in gpu.devices())):
        _write(f"{device!s:<6} {describe(device)}\n")


def _check(name: str, seconds: float) -> bool:
    from ..._selftest.report import Report

    _write(f"tapegrad {_core.__version__}, Python {platform.python_version()}, {platform.platform()}\n")
    _write("".join(f"{key}={value}\n" for key, value in sorted(os.environ.items()) if key.startswith(_VARIABLES)))
    _list()
    device = opened(name)
    if device.index is None:
        raise InputError("--check tests a GPU against the CPU, so --device must be gpu or gpu:N")
    _write(f"\nTesting {device}\n")
    for fact, value in _core.gpu_facts(device).items():
        _write(f"  {fact.replace('_', ' '):<24}{value:{'#06x' if fact in ('vendor', 'device') else ','}}\n")
    passed = Report(device, seconds, _write).run(gpu.devices()[device.index].kind == "software")
    if not passed:
        _write(f"Do not train on {device}: use --device cpu, or update its driver. Please send this report as a bug.\n")
    return passed


def _report(path: Path, name: str, seconds: float) -> bool:
    from ..._selftest import survey

    # Opening it is left to the parts, since a driver's crash or hang must be in the report.
    if not re.fullmatch(r"gpu(:\d+)?", name):
        raise InputError("--report tests a GPU against the CPU, so --device must be gpu or gpu:N")
    return survey.write([*survey.correctness(name), survey.profile(name)], path, seconds)


def main(arguments: argparse.Namespace) -> int:
    """Runs the command, and returns its status."""
    name, seconds = arguments.device or "gpu", arguments.seconds
    if arguments.report:
        return int(not _report(arguments.report, name, _REPORT_SECONDS if seconds is None else seconds))
    if arguments.check:
        return int(not _check(name, _SECONDS if seconds is None else seconds))
    if arguments.device or seconds is not None:
        raise InputError("--device and --seconds are for --check and --report")
    _list()
    if not gpu.is_available():
        print("No GPU was found. It needs a Vulkan, Metal or DX12 driver.")
    best = _core.best_device()
    print(f"--device auto {'times a step on the cpu and on' if is_contested(best) else 'chooses'} {best}.")
    return 0
