"""List the CPU and every GPU."""

import argparse
import platform
from pathlib import Path

from .. import _core, gpu


def _cpu_name() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def describe(device: _core.device) -> str:
    if device.index is None:
        threads = _core.get_num_threads()
        return f"{_cpu_name()}, {threads} thread{'s' * (threads > 1)}, {_core.active_isa()}"
    adapter = gpu.devices()[device.index]
    kind = "software: for testing, slower than the cpu" if adapter.kind == "software" else adapter.kind
    return ", ".join(filter(None, (adapter.name, adapter.backend, adapter.driver, kind)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def main(arguments: argparse.Namespace) -> int:
    for device in (_core.device("cpu"), *(adapter.device for adapter in gpu.devices())):
        print(f"{device!s:<6} {describe(device)}")
    if not gpu.is_available():
        print("No GPU was found. It needs a Vulkan, Metal or DX12 driver.")
    print(f"--device auto chooses {_core.best_device()}.")
    return 0
