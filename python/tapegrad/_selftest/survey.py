"""The report that a user can send: whether a GPU is right, how fast it is, and where its time goes."""

import sys
from collections.abc import Sequence
from pathlib import Path

from .. import _core
from .supervisor import Command, Part, supervise

_STEPS = 200
_NO_MATRICES = "needs a GPU with cooperative matrices"


def _tapegrad(*words: object) -> Command:
    return [sys.executable, "-m", "tapegrad", *words]


def correctness(device: str, text: Path | None = None) -> list[Part]:
    """The self-test, and then the trainer in each precision, by default on text that comes with Python."""

    def check(seconds: float) -> list[Command]:
        # It ends the check that it has begun, which may be compiling.
        return [_tapegrad("devices", "--check", "--device", device, "--seconds", f"{0.7 * seconds:.0f}")]

    def training(*words: str) -> Command:
        data = [text.resolve()] if text else []
        return _tapegrad("train", *data, "--preset", "nano", "--steps", _STEPS, "--device", device, *words)

    return [
        Part("The self-test", 5, check),
        Part("Training nano", 1.2, lambda _: [training()]),
        Part("Training nano in mixed precision", 1, lambda _: [training("--precision", "mixed")], _NO_MATRICES),
    ]


def profile(device: str) -> Part:
    """The profiler's table of a step."""
    return Part("A step, op by op", 1, lambda _: [[sys.executable, "-m", f"{__package__}.profiled", device]])


def write(parts: Sequence[Part], path: Path, seconds: float) -> bool:
    """Runs the parts, and returns whether all of them passed."""
    return supervise(f"tapegrad {_core.__version__} on a GPU", parts, path, seconds)
