"""A run's folder: who may write to it, and how its checkpoints succeed each other."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Self

from ... import checkpoint
from ..._language.models.opening import KEPT_BASE
from ..._serialization.checkpoint import RUN_CHECKPOINT
from ..._support.errors import InputError
from ..._support.files import duplicate, remove_temporaries, rename, try_lock

REFERENCE = "reference.safetensors"


def free_folder() -> Path:
    """The first of runs/1, runs/2 and so on that does not exist."""
    return next(path for number in itertools.count(1) if not os.path.lexists(path := Path("runs", str(number))))


def numbered_folder() -> Path:
    """Makes that folder."""
    Path("runs").mkdir(exist_ok=True)
    while True:
        with contextlib.suppress(FileExistsError):
            (path := free_folder()).mkdir()
            return path


class RunFolder:
    """Nothing is written until `lock`, and the lock is held to the end of the `with` block."""

    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, and a run needs a folder")
        self.path, self._note = path, note
        self.newest, self.previous = path / RUN_CHECKPOINT, path / "previous.safetensors"
        self.best, self._damaged = path / "best.safetensors", path / "damaged.safetensors"
        self.config, self.metrics, self.events = path / "config.toml", path / "metrics.jsonl", path / "tensorboard"
        self.answers, self.reference = path / "answers.jsonl", path / REFERENCE
        # A new checkpoint waits here while the one before it becomes `previous`.
        self._next = path / "next.safetensors"
        # And a run that is being replaced waits here, until the new one has saved.
        self._replaced, self._base = path / "replaced", path / KEPT_BASE
        self._is_locked, self._held = False, contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def lock(self) -> None:
        """Makes the folder, and keeps other processes out of it."""
        if self._is_locked:
            return
        self.path.mkdir(parents=True, exist_ok=True)
        if (lock := try_lock(self.path / ".lock")) is None:
            raise InputError(f"another process is training in {self.path}: stop it, or choose another folder")
        self._is_locked = True
        self._held.callback(lock.release)
        if not lock.is_locked:
            self._note(f"The filesystem of {self.path} has no locks: take care that no other process trains there.")

    def _files(self) -> list[Path]:
        """Oldest state first, so that a kill while they are moved leaves a run that is true to its settings."""
        checkpoints = [self._damaged, self.best, self.previous, self.newest, self._next]
        return [
            *checkpoints,
            self.reference,
            self._base,
            self.answers,
            self.metrics,
            self.config,
            *self.events.glob("events.out.tfevents.*"),
        ]

    def holds_run(self) -> bool:
        """Whether there is anything to lose. A run that failed before its first step has nothing."""
        found = {path for path in self._files() if path.exists() and path.parent != self.events}
        found -= {self._base, self.answers}
        return bool(found) and not (found == {self.config, self.metrics} and not self.metrics.stat().st_size)

    def _has_saved(self) -> bool:
        return any(path.exists() for path in (self.previous, self.newest, self._next))

    def _clear(self) -> None:
        """Removes a run's own files, and no others."""
        for path in self._files():
            path.unlink(missing_ok=True)
        remove_temporaries(self.path)

    def set_aside(self) -> None:
        """Makes room for a new run. If that ends with no checkpoint, as on a full disk, the old one comes back."""
        if self._has_saved():
            self._drop_replaced()
            self._replaced.mkdir(exist_ok=True)
            self._held.callback(self._bring_back)
            for path in filter(Path.exists, self._files()):
                rename(path, self._replaced / path.name)
        self._clear()

    def _bring_back(self) -> None:
        if not self._has_saved() and (self._replaced / self.config.name).exists():
            self._clear()
            for path in self._replaced.iterdir():
                rename(path, (self.events if path.name.startswith("events.") else self.path) / path.name)
            self._replaced.rmdir()
            self._note(
                f"The new run saved nothing, so {self.path} holds the old one again. To free its room, delete it."
            )

    def _drop_replaced(self) -> None:
        names = [path.name for path in self._files()]
        for path in self._replaced.glob("*"):
            if path.name in names or path.name.startswith("events.out.tfevents."):
                path.unlink()
        with contextlib.suppress(OSError):
            self._replaced.rmdir()

    def keep_base(self, checkpoint: Path) -> None:
        """Links to the checkpoint under an adapter, which then outlives whatever becomes of its own run."""
        if not (self._base.exists() and self._base.samefile(checkpoint)):
            duplicate(checkpoint, self._base)

    def free_bytes(self) -> int:
        path = self.path.absolute()
        return shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free

    def save(self, write: Callable[[Path], None]) -> None:
        """Has a checkpoint written, and only then lets go of the oldest one."""
        write(self._next)
        self._promote()

    def _promote(self) -> None:
        if self.newest.exists():
            duplicate(self.newest, self.previous)
        rename(self._next, self.newest)
        self._drop_replaced()

    def newest_whole(self) -> Path | None:
        """The checkpoint to go on from, or None if there has not been one. It changes nothing."""
        faults = []
        for path in (self._next, self.newest, self.previous):
            try:
                step = checkpoint.verify(path).step
            except FileNotFoundError:
                continue
            except checkpoint.DamagedCheckpointError as error:
                faults.append(str(error))
                continue
            if faults or path == self.previous:
                cause = "; ".join(faults) or f"{self.newest} is missing"
                self._note(f"Falling back to the previous checkpoint, of step {step:,}: {cause}")
            return path
        if faults:
            weights = f". {self.best} may still hold the best weights" if self.best.exists() else ""
            raise InputError(f"{self.path} has no whole checkpoint to resume from: {'; '.join(faults)}{weights}")
        return None

    def settle(self, whole: Path | None) -> None:
        """Makes what `newest_whole` found the newest checkpoint, and tidies what a kill has left."""
        if whole is None and (self._next.exists() or self.newest.exists()):
            # A folder that holds no run is not locked while the data is read.
            raise InputError(f"another process has saved a run in {self.path} since this one began: start it again")
        if whole == self._next:
            self._promote()
        elif whole == self.previous:
            if self.newest.exists():
                rename(self.newest, self._damaged)
            rename(self.previous, self.newest)
        self._next.unlink(missing_ok=True)
        remove_temporaries(self.path)
