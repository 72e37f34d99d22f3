"""Installing the package `torch` into this Python's environment, as an installer would, and removing it."""

import base64
import contextlib
import csv
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from .._support import files
from .._support.errors import InputError
from .._torch import VERSION
from .distribution import METADATA, SITE, is_stand_in

_ANY_VERSION = "torch-*+tapegrad"
_CONSTRAINTS = "constraints.txt"
_WHEEL = "Wheel-Version: 1.0\nGenerator: tapegrad\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_PIP_COMMENT = "# tapegrad as-torch made this file, which goes when that is undone."
_OUR_CONSTRAINT = re.compile(rf"file:\S+tapegrad\.dist-info/{_CONSTRAINTS}")
# An option with no value, neither beside it nor on an indented line after it.
_EMPTY_OPTION = re.compile(r"^constraint *=[ \t]*(\n|\Z)(?!([ \t]*([#;].*)?\n)*[ \t]+[^\s#;])", re.M)


def _site_packages() -> Path:
    return Path(sysconfig.get_path("purelib"))


def _pip_settings() -> Path:
    return Path(sys.prefix) / ("pip.ini" if os.name == "nt" else "pip.conf")


def _settings_with_our_constraint() -> str | None:
    """What pip's settings say, with whatever the user has added, if our constraint is in them."""
    text = _pip_settings().read_text(encoding="latin-1") if _pip_settings().is_file() else ""
    return text if _OUR_CONSTRAINT.search(text) else None


def _real_pytorch() -> str | None:
    """Where a `torch` that is not ours is installed, if anywhere."""
    # The first entry is the working directory or the command's own.
    folders = sys.path if sys.flags.safe_path else sys.path[1:]
    for found in metadata.distributions(name="torch", path=folders):
        if not is_stand_in(found):
            return str(found.locate_file("torch"))
    for folder in folders:
        spec = PathFinder.find_spec("torch", [folder])
        if spec and spec.origin:
            is_ours = Path(spec.origin).name == "torch.py" and any(Path(folder).glob(f"{_ANY_VERSION}.dist-info"))
            if not is_ours:
                return spec.origin
    return None


def _pip_has_settings() -> bool:
    """Whether our settings would replace a file of the user's, or override their constraints."""
    if _pip_settings().exists() or os.environ.get("PIP_CONSTRAINT"):
        return True
    if find_spec("pip") is None:
        return False
    listed = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, check=False)
    return b".constraint=" in listed.stdout


def _record(contents: dict[Path, bytes]) -> bytes:
    """The list by which pip and uv uninstall a package."""
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for path, data in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow([Path(os.path.relpath(path, _site_packages())).as_posix(), f"sha256={digest}", len(data)])
    rows.writerow([f"{METADATA}/RECORD", "", ""])
    return text.getvalue().encode()


def _contents(holds_pip: bool, earlier_settings: str | None) -> dict[Path, bytes]:
    """Each file, in an order in which every prefix is harmless, and can be undone."""
    folder = _site_packages() / METADATA
    contents = {folder / path.name: path.read_bytes() for path in (SITE / METADATA).iterdir()}
    contents[folder / "WHEEL"] = _WHEEL.encode()
    contents[folder / "INSTALLER"] = b"tapegrad\n"
    contents[folder / _CONSTRAINTS] = f"torch=={VERSION}\n".encode()
    contents[_site_packages() / "torch.py"] = (SITE / "torch.py").read_bytes()
    if holds_pip:
        # Left alone, pip takes the newest torchvision, and then a newer torch to suit it. A URL has no spaces.
        url = (folder / _CONSTRAINTS).as_uri()
        settings = earlier_settings or f"{_PIP_COMMENT}\n[install]\nconstraint = {url}\n"
        contents[_pip_settings()] = _OUR_CONSTRAINT.sub(url, settings).encode("latin-1")
    return contents | {folder / "RECORD": _record(contents)}


def install() -> bool:
    """Makes `torch` mean tapegrad here, anew if it already does. Returns whether pip is held to it."""
    if real := _real_pytorch():
        raise InputError(
            f"the real PyTorch is installed, at {real}. Use a new virtual environment, or pip uninstall torch first. "
            "`tapegrad run SCRIPT.py` works beside it"
        )
    if sys.prefix == sys.base_prefix and not (Path(sys.prefix) / "conda-meta").is_dir():
        raise InputError(
            f"{sys.executable} is in no virtual or conda environment, so this would change `torch` for every program. "
            "Make one with python -m venv, or use `tapegrad run SCRIPT.py`"
        )
    files.check_writable(_site_packages())
    earlier_settings = _settings_with_our_constraint()
    uninstall()
    holds_pip = earlier_settings is not None or not _pip_has_settings()
    contents, folder = _contents(holds_pip, earlier_settings), _site_packages() / METADATA
    try:
        # The metadata comes first and whole, so that whatever a crash leaves has an owner.
        staged = folder.with_suffix(".partial")
        staged.mkdir()
        for path in [path for path in contents if path.parent == folder]:
            (staged / path.name).write_bytes(contents.pop(path))
        files.rename(staged, folder)
        for path, data in contents.items():
            with files.atomic_write(path) as file:
                file.write(data)
    except BaseException:
        uninstall()
        raise
    return holds_pip


def _release_pip() -> None:
    """Takes our lines out of pip's settings, and leaves any that were added since."""
    if (settings := _settings_with_our_constraint()) is None:
        return
    rest = _EMPTY_OPTION.sub("", _OUR_CONSTRAINT.sub("", settings)).replace(f"{_PIP_COMMENT}\n", "")
    if rest.strip() == "[install]":
        _pip_settings().unlink()
    else:
        with files.atomic_write(_pip_settings()) as file:
            file.write(rest.encode("latin-1"))


def uninstall() -> bool:
    """Removes what `install` made, and nothing of a real PyTorch. Returns whether there was anything."""
    site = _site_packages()
    _release_pip()
    folders = list(site.glob(f"{_ANY_VERSION}.dist-info"))
    if folders:
        for path in (site / "torch.py", *site.glob("__pycache__/torch.*.pyc")):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            (site / "__pycache__").rmdir()
    for folder in (*folders, *site.glob(f"{_ANY_VERSION}.partial")):
        shutil.rmtree(folder)
    return bool(folders)
