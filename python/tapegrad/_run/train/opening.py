"""The one way to open a run, for the command and for `fit`."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..._support.errors import InputError
from ..._support.files import write_text
from .config_file import to_toml
from .folder import RunFolder, free_folder, numbered_folder
from .job import Job
from .log import tensorboard_library
from .migrations import keep_for_adapters
from .process_group import process_group
from .progress import Display
from .replicas import copy_from_leader
from .rounds import RoundTrainer
from .saved import Saved
from .trainer import Trainer


@dataclass(frozen=True)
class Intent:
    """What is to be done with the folder. With no `out`, it is the first free one."""

    out: Path | None
    resume: bool
    overwrite: bool
    accept_changes: bool
    # How the user asks for one of those three.
    asking_for: Callable[[str], str]
    dry_run: bool = False


def _check_free(folder: RunFolder, intent: Intent) -> None:
    if folder.holds_run() and not (intent.resume or intent.overwrite):
        raise InputError(
            f"{folder.path} already holds a run: {intent.asking_for('resume')} to go on with it, "
            f"{intent.asking_for('overwrite')} to replace it, or choose another folder"
        )


def _take(folder: RunFolder, intent: Intent, saved: Saved | None, job: Job) -> None:
    folder.lock()
    _check_free(folder, intent)
    if intent.resume:
        folder.settle(saved.path if saved else None)
    else:
        folder.set_aside()
    if saved and saved.step < job.learner.settings.steps:
        keep_for_adapters(folder.newest, saved.version, saved.step, saved.described)
    if job.bundle and job.bundle.base_file:
        folder.keep_base(job.bundle.base_file)
    write_text(folder.config, to_toml(job.identity))


@contextlib.contextmanager
def open_run(intent: Intent, display: Display, job_for: Callable[[RunFolder, Saved | None], Job]) -> Iterator[Trainer]:
    """Nothing is written until the job is known to be good. The folder stays locked to the end of the block."""
    ranks = process_group()
    ranks.check_alike(
        {"out": str(intent.out), **{name: getattr(intent, name) for name in ("resume", "overwrite", "dry_run")}}
    )

    def find_checkpoint() -> Path | None:
        if folder.holds_run() and not intent.dry_run:
            folder.lock()
            _check_free(folder, intent)
        return folder.newest_whole() if intent.resume else None

    with contextlib.ExitStack() as held:
        folder = held.enter_context(RunFolder(intent.out or free_folder(), display.note))
        whole = held.enter_context(ranks.leaders_file(find_checkpoint))
        saved = Saved.at(whole) if whole else None
        job = job_for(folder, saved)
        if job.learner.settings.tensorboard:
            tensorboard_library()
        if ranks.size > 1:
            job.unite()
            if not intent.dry_run:
                copy_from_leader(job.learner)
        if not intent.out and not intent.dry_run:
            # Another process may have taken that number while the data was read.
            folder = held.enter_context(
                RunFolder(ranks.by_leader(numbered_folder, "the making of a folder"), display.note)
            )
        trainer = (RoundTrainer if job.learner.settings.local_steps > 1 else Trainer)(job, folder, display)
        if saved:
            trainer.resume(saved, intent.accept_changes, intent.asking_for("accept_changes"), not intent.dry_run)
        if not intent.dry_run:
            ranks.by_leader(lambda: _take(folder, intent, saved, job), "the taking of the folder")
        yield trainer
