"""The folder of tokenised corpora. An entry is one file: its payload, a JSON description, and a trailer."""

import contextlib
import hashlib
import json
import math
import mmap
import os
import re
import struct
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..._support.cache_folder import cache_folder
from ..._support.errors import InputError
from ..._support.files import atomic_write, check_writable, remove_temporaries

# A change to what the same files and options turn into must raise this.
_VERSION = 3
_DEFAULT_GB = 20.0
# An entry can be decoded back into the data.
_PRIVATE = 0o600
_DAY = 24 * 3600
_ENTRY = re.compile(r"[0-9a-f]{40}\.tokens")
# The payload's length; the SHA-256 of the payload; that of the description.
_TRAILER = struct.Struct("<Q32s32s")

Write = Callable[[bytes], None]


@dataclass(frozen=True)
class Entry:
    payload: memoryview  # mapped, so it takes no memory of the process's own
    digest: str
    about: dict[str, Any]


def _limit() -> float:
    text = os.environ.get("TAPEGRAD_CACHE_GB") or _DEFAULT_GB
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= math.inf:
            return float(text) * 1e9
    raise InputError(f"TAPEGRAD_CACHE_GB must be a number of gigabytes, but is {text!r}")


def _write(file: IO[bytes], build: Callable[[Write], dict[str, Any]]) -> None:
    digest = hashlib.sha256()

    def write(data: bytes) -> None:
        digest.update(data)
        file.write(data)

    about = json.dumps(build(write)).encode()
    file.write(about + _TRAILER.pack(file.tell(), digest.digest(), hashlib.sha256(about).digest()))
    file.flush()


def _map(file: IO[bytes]) -> Entry | None:
    """The entry, if every byte of it is as it was written."""
    if os.fstat(file.fileno()).st_size < _TRAILER.size:
        return None
    whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    length, *digests = _TRAILER.unpack(whole[-_TRAILER.size :])
    payload, about = whole[:length], whole[length : -_TRAILER.size]
    if [hashlib.sha256(part).digest() for part in (payload, about)] != digests:
        return None
    return Entry(payload, digests[0].hex(), json.loads(bytes(about)))


def _open(path: Path) -> Entry | None:
    try:
        with path.open("rb") as file:
            entry = _map(file)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return entry


def _tidy(folder: Path, keep: Path, limit: float) -> None:
    """Drops the least recently used entries that are over the limit. A process that has one mapped keeps its view."""
    entries = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if _ENTRY.fullmatch(path.name):
                entries.append((path == keep, path.stat().st_mtime_ns, path.stat().st_size, path))
                # An earlier release left its entries open to all.
                path.chmod(_PRIVATE)
    for kept, _, size, path in sorted(entries, reverse=True):
        if (limit := limit - size) < 0 and not kept:
            with contextlib.suppress(OSError):
                path.unlink()


def _writable_folder() -> Path | None:
    try:
        (folder := cache_folder()).mkdir(0o700, parents=True, exist_ok=True)
        check_writable(folder)
        return folder
    except (OSError, RuntimeError):
        return None


def _name(key: Any) -> str:
    return hashlib.sha256(json.dumps([_VERSION, key], sort_keys=True).encode()).hexdigest()[:40] + ".tokens"


def find(key: Any) -> Entry | None:
    return _open(folder / _name(key)) if (folder := _writable_folder()) else None


def cached(key: Any, build: Callable[[Write], dict[str, Any]]) -> Entry:
    """The entry for a JSON key. If there is none, `build` writes the payload and returns the description."""
    name, limit, folder = _name(key), _limit(), _writable_folder()
    if folder and (entry := _open(folder / name)):
        return entry
    try:
        if folder is None:
            with tempfile.TemporaryFile() as scratch:
                _write(scratch, build)
                entry = _map(scratch)
        else:
            remove_temporaries(folder, older_than=_DAY)
            # Two processes write the same bytes, so either may win; on Windows the loser cannot replace a mapped file.
            with contextlib.suppress(PermissionError), atomic_write(folder / name, _PRIVATE) as file:
                _write(file, build)
            entry = _open(folder / name)
            _tidy(folder, folder / name, limit)
        if entry is None:
            raise OSError("they could not be read back")
    except OSError as error:
        raise InputError(
            f"cannot keep the tokens in {folder or tempfile.gettempdir()}: {error.strerror or error}. Make room there, "
            "or set TAPEGRAD_CACHE to another folder"
        ) from None
    return entry
