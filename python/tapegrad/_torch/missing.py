"""Saying what is missing, and who needs it."""

import functools
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, TracebackType

# These link against PyTorch's C++ libraries, so installing them would not help.
BUILT_ON_PYTORCH = frozenset({"torchaudio", "torchcodec", "torchtext", "flash_attn", "xformers"})
_SIGNS_OF_PYTORCH = re.compile(
    r"PyTorch|found for torch$|libtorch|libc10|\b(c10|torch_\w+)\.dll|_ZN\w*(3c10|2at|5torch)"
)
_MACHINERY = ("tapegrad._torch", "tapegrad._standin", "importlib", "_frozen_importlib")
_NEEDS_PYTORCH = "needs the real PyTorch"


def needs_pytorch(package: str) -> str:
    """The words for a package that cannot work here."""
    return f"{package} {_NEEDS_PYTORCH}, and in this process `torch` is tapegrad"


def absence(path: str) -> str:
    """The words for a missing name, with the installed package that asked for it."""
    *_, outermost = machinery_frames()
    package = _installed_package(outermost.f_back)
    return f"tapegrad has no {path}" + (f". {needs_pytorch(package)}" if package else "")


def machinery_frames() -> Iterator[FrameType]:
    """The frames of this package and of importlib, between here and the code that called on them."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_MACHINERY):
        yield frame
        frame = frame.f_back


@functools.cache
def _is_installed(file: str, package: str) -> bool:
    """Whether an installer put this file of a package where it is."""
    homes = (part.parent for part in (Path(file), *Path(file).parents) if part.name.partition(".")[0] == package)
    return any(home.name in ("site-packages", "dist-packages") or any(home.glob("*.dist-info")) for home in homes)


def _installed_package(frame: FrameType | None) -> str | None:
    """The third-party package that a frame runs in, if any."""
    if frame is None:
        return None
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package if package != "tapegrad" and _is_installed(frame.f_code.co_filename, package) else None


def is_users_own(package: str) -> bool:
    """Whether there is a module of this name that no installer put there."""
    spec = PathFinder.find_spec(package)
    return spec is not None and spec.origin is not None and not _is_installed(spec.origin, package)


def hide_refused_packages() -> None:
    """Libraries ask `find_spec` before they import an optional package. A finder can only pass the question on to the
    next, which would find one that is installed for a real PyTorch."""
    find = importlib.util.find_spec

    @functools.wraps(find)
    def find_spec(name: str, package: str | None = None) -> ModuleSpec | None:
        return None if name in BUILT_ON_PYTORCH and not is_users_own(name) else find(name, package)

    importlib.util.find_spec = find_spec


def _causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__
    return chain


def _is_about_pytorch(error: BaseException) -> bool:
    return isinstance(error, ImportError | OSError | AttributeError) and bool(_SIGNS_OF_PYTORCH.search(str(error)))


def report(
    show: Callable[..., object], kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """Explains an uncaught error from a package that looked for PyTorch's files by itself, or wrapped our error."""
    show(kind, error, trace)
    if _NEEDS_PYTORCH not in str(error) and any(map(_is_about_pytorch, _causes(error))):
        packages = (_installed_package(frame) for frame, _ in traceback.walk_tb(trace))
        print(f"tapegrad: {needs_pytorch(next(filter(None, packages), 'this code'))}", file=sys.stderr)
