"""GPUs, through wgpu. Nothing touches a driver before the first call."""

from dataclasses import dataclass
from typing import Literal

from . import _core
from ._ops.arguments import DeviceLike

__all__ = ["Adapter", "devices", "is_available", "synchronize"]


@dataclass(frozen=True)
class Adapter:
    """One GPU, or a software driver that stands in for one."""

    device: _core.device
    name: str
    kind: Literal["discrete", "integrated", "other", "software"]
    backend: str
    driver: str


def devices() -> list[Adapter]:
    """Every adapter, best first."""
    return [Adapter(_core.device("gpu", index), *found) for index, found in enumerate(_core.adapters())]


def is_available() -> bool:
    """Whether the device "gpu" exists, even as a software adapter."""
    return bool(_core.adapters())


def synchronize(device: DeviceLike = None) -> None:
    """Waits for a GPU's queued work, and raises any error that it met."""
    _core.synchronize(device or "gpu")
