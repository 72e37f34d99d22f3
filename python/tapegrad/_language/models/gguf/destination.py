"""Where a GGUF file and its Modelfile go, and putting them there whole."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...._support import files as _files
from ...._support.errors import InputError
from ...._support.terminal import size
from .container import parts_of
from .writing import Outgoing, write

_MODELFILE = "Modelfile"
_NAMING = re.compile(r"^[ \t]*(FROM|ADAPTER)[ \t]+(.*\S)", re.IGNORECASE | re.MULTILINE)
# A line of a system message or of a template is no command.
_LONG_TEXT = re.compile('""".*?"""', re.DOTALL)


def _is_for(modelfile: Path, file: Path) -> bool:
    try:
        found = _NAMING.findall(_LONG_TEXT.sub("", modelfile.read_text(encoding="utf-8", errors="replace")))
    except OSError:
        return False
    # One with an adapter is that adapter's, and not its base's.
    named: dict[str, str] = {word.upper(): name.strip('"') for word, name in reversed(found)}
    target = modelfile.parent / named.get("ADAPTER", named.get("FROM", ""))
    return os.path.normpath(target.absolute()) == os.path.normpath(file.absolute())


def modelfile_of(file: Path) -> Path:
    """`Modelfile`, unless that is another file's: then NAME.Modelfile."""
    usual, own = file.with_name(_MODELFILE), file.with_suffix(f".{_MODELFILE}")
    return usual if _is_for(usual, file) or not (os.path.lexists(usual) or os.path.lexists(own)) else own


def check_destination(file: Path, overwrite: bool, cure: str) -> None:
    if file.is_dir():
        raise FileExistsError(f"{file} is a folder, and GGUF is a file: choose another name")
    if len(parts_of(file.name)) > 1:
        raise InputError(f"{file.name} would pass for one part of a split model: choose another name")
    for path in (file, modelfile_of(file)):
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError(f"{path} already exists: choose another name, or {cure}")


def check_spares(file: Path, needed: Iterable[Path]) -> None:
    if file.exists() and any(path.exists() and file.samefile(path) for path in needed):
        raise InputError(f"{file} holds weights that this model is read from: choose another name")


def put(file: Path, metadata: Mapping[str, Any], tensors: Sequence[Outgoing], modelfile: str | None) -> Path | None:
    """Nothing is replaced until both are whole. Returns the Modelfile's path."""
    with _files.staging(file.parent) as stage:
        if (needed := sum(each.nbytes for each in tensors)) > (free := shutil.disk_usage(stage).free):
            raise OSError(errno.ENOSPC, f"it takes {size(needed)}, and {size(free)} is free", os.fspath(file))
        try:
            write(stage / file.name, metadata, tensors)
            if modelfile is not None:
                _files.write_text(stage / _MODELFILE, modelfile)
        except OSError as error:
            error.filename = os.fspath(file) if str(error.filename).startswith(str(stage)) else error.filename
            raise
        _files.rename(stage / file.name, file)
        if modelfile is None:
            if _is_for(stale := modelfile_of(file), file):
                stale.unlink()
            return None
        # Another export may have taken the usual name meanwhile.
        _files.rename(stage / _MODELFILE, path := modelfile_of(file))
        return path
