"""Writing files so that a crash at any moment leaves the old one or the new one, whole. The core does the work."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias

from .. import _core

if TYPE_CHECKING:
    from filelock import BaseFileLock

FilePath: TypeAlias = str | os.PathLike[str]

_STAGE, _LOCK = ".unfinished-", ".lock"


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A new name beside `path`, for the block to write and close. If the block succeeds, it becomes `path`."""
    replacement = _core.Replacement(path)
    try:
        yield Path(replacement.temporary)
        replacement.commit()
    except OSError as error:
        # A failed write names no file, and the temporary name would mean nothing to the user.
        if error.errno is not None and error.filename in (None, replacement.temporary):
            error.filename = os.fspath(path)
        raise
    finally:
        replacement.discard()


@contextlib.contextmanager
def atomic_write(path: FilePath, permissions: int = 0o666) -> Iterator[IO[bytes]]:
    """A binary file that becomes `path` if the block succeeds."""
    with replacing(path) as temporary, open(temporary, "xb", opener=partial(os.open, mode=permissions)) as file:
        yield file


def write_text(path: FilePath, text: str) -> None:
    """Replaces a file with UTF-8 text, whose line ends are kept."""
    with atomic_write(path) as file:
        file.write(text.encode())


def check_writable(folder: Path) -> None:
    """Raises OSError if no file can be made there. On Windows, `tempfile` would try other names almost for ever."""
    probe = _core.Replacement(folder / ".probe")
    try:
        Path(probe.temporary).touch()
    except OSError as error:
        error.filename = os.fspath(folder)
        raise
    finally:
        probe.discard()


def duplicate(source: FilePath, destination: FilePath) -> None:
    """Gives a file a second name, which keeps these contents when the first is replaced."""
    with replacing(destination) as temporary:
        try:
            os.link(os.path.realpath(source), temporary)
        except (OSError, AttributeError):
            # FAT and many network drives have no hard links, and Android's Python has no `os.link` at all.
            shutil.copyfile(source, temporary)


def rename(source: FilePath, destination: FilePath) -> None:
    """Renames a file or a folder, over any file of that name, and makes that last through a power cut."""
    _core.rename(source, destination)


def remove_temporaries(folder: FilePath, *, older_than: float = 0.0) -> None:
    """Removes what killed writes left. If another process may be writing there, give it some seconds to go on."""
    _core.remove_temporaries(folder, older_than)


def try_lock(path: Path) -> "BaseFileLock | None":
    """A lock that the system releases however the process ends; or None, if another process has it."""
    from filelock import FileLock, Timeout

    # If the file were removed, two processes could each lock one of that name.
    lock = FileLock(path, blocking=False, thread_local=False, preserve_lock_file=True, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        return None
    except OSError as error:
        # Some network filesystems have no locks at all. The caller then gets one that is not held.
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    return lock


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A folder inside `folder`, for files that are moved out once all are whole. It clears what killed writers left."""
    folder.mkdir(parents=True, exist_ok=True)
    check_writable(folder)
    for stage in folder.glob(f"{_STAGE}*"):
        # Its lock is free only if the process that wrote there was killed.
        if lock := try_lock(stage / _LOCK):
            lock.release()
            shutil.rmtree(stage, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_STAGE, dir=folder) as name, contextlib.ExitStack() as locks:
        if lock := try_lock(Path(name, _LOCK)):
            locks.callback(lock.release)
        yield Path(name)
