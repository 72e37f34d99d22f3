"""A run from its first step to its last, and the folder that it writes."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .._errors import InputError
from ..models._saved import CHECKPOINT
from .trainer import Trainer

CONFIG, METRICS = "config.toml", "metrics.jsonl"


def _numbered_folder() -> Path:
    Path("runs").mkdir(exist_ok=True)
    number = 1
    while True:
        try:
            Path("runs", str(number)).mkdir()
            return Path("runs", str(number))
        except FileExistsError:
            number += 1


def claim_folder(out: Path | None, overwrite: bool) -> Path:
    """Makes the run folder: by default the first free one of runs/1, runs/2 and so on."""
    if out is None:
        return _numbered_folder()
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and --out names a folder")
    taken = [name for name in (CHECKPOINT, METRICS, CONFIG) if (out / name).exists()]
    if taken and not overwrite:
        raise InputError(f"{out} already holds a run ({taken[0]}): choose another --out, or add --overwrite")
    out.mkdir(parents=True, exist_ok=True)
    # An old checkpoint must not pass for the new run's.
    (out / CHECKPOINT).unlink(missing_ok=True)
    return out


def run(trainer: Trainer, folder: Path, should_stop: Callable[[], bool]) -> Iterator[dict[str, float]]:
    """Trains, and yields each step's metrics. It saves at intervals, at the end, and when asked to stop."""
    settings = trainer.settings
    (folder / CONFIG).write_text(settings.to_toml(), encoding="utf-8")
    with (folder / METRICS).open("w", encoding="utf-8", newline="\n") as log:
        seconds, timed_steps = 0.0, 0
        for step in range(1, settings.steps + 1):
            started = time.perf_counter()
            metrics = {"step": step, **trainer.step()}
            seconds, timed_steps = seconds + time.perf_counter() - started, timed_steps + 1
            metrics["tokens_per_s"] = round(timed_steps * settings.batch_size * settings.context / seconds, 1)
            last, stopping = step == settings.steps, should_stop()
            if last or stopping or step % settings.checkpoint_every == 0:
                # Validation comes first, so that weights which have diverged never replace a checkpoint.
                metrics["val_loss"] = trainer.validate(whole=last)
                trainer.save(folder / CHECKPOINT)
            if "val_loss" in metrics or step == 1 or step % settings.log_every == 0:
                print(json.dumps(metrics), file=log, flush=True)
                seconds, timed_steps = 0.0, 0
            yield metrics
            if stopping:
                return
