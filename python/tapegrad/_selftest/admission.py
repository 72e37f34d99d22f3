"""The short check that an adapter must pass before it is trusted with a model, and the memory of its passing."""

import contextlib
import hashlib
import json
from pathlib import Path

from .. import _core
from .._support.cache_folder import cache_folder
from .._support.files import write_text
from . import cooperative
from .check import run
from .families import ADAMW, SMALL_GPT
from .traps import BAD_STEPS, ERROR_FLAG, LARGE_ARGUMENTS

QUICK = [SMALL_GPT, ADAMW, LARGE_ARGUMENTS, BAD_STEPS, ERROR_FLAG]

# For when the cache cannot be written.
_passed: set[str] = set()


def _record(identity: str) -> Path:
    return cache_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:40]}.gpu"


def _has_passed(identity: str) -> bool:
    with contextlib.suppress(OSError, RuntimeError):
        return identity in _passed or _record(identity).read_bytes() == identity.encode()
    return False


def _remember(identity: str) -> None:
    _passed.add(identity)
    with contextlib.suppress(OSError, RuntimeError):
        _record(identity).parent.mkdir(parents=True, exist_ok=True)
        write_text(_record(identity), identity)


def objection(device: _core.device, mixed: bool = False) -> str | None:
    """Why this device must not be used, or else its cooperative matrices, and what to do; or None."""
    if device.index is None:
        return None
    # An error that the program's own ops have left is no fault of the driver's.
    _core.synchronize(device)
    name, _, backend, driver = _core.adapters()[device.index]
    about = {"adapter": name, "backend": backend, "driver": driver, "tapegrad": _core.__version__}
    identity = json.dumps(about | {"precision": "mixed"} if mixed else about)
    remedy = "Set precision to float32" if mixed else "Use the CPU (--device cpu)"
    if _has_passed(identity):
        return None
    for check in cooperative.short_check(device) if mixed else QUICK:
        if not (outcome := run(check, device)).passed:
            is_wrong = outcome.raised is None or outcome.raised.startswith(AssertionError.__name__)
            fault = "computes wrongly" if is_wrong else "could not run a check"
            return (
                f"{device} ({', '.join(filter(None, (name, backend, driver)))}) {fault}: {check.name}: {outcome}. "
                f"{remedy}, or update the GPU's driver. "
                f"For a report to send with a bug: tapegrad devices --check --device gpu:{device.index}"
            )
    _remember(identity)
    return None
