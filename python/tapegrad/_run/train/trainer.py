"""The training loop. All that a run logs and saves is decided here."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from ... import checkpoint
from ..._support.errors import InputError
from ..._support.terminal import counted
from ...distributed import DistError
from .diagnosis import diagnose
from .folder import RunFolder
from .job import Job
from .likeness import layers_of, likeness
from .log import Metrics, MetricsLog
from .migrations import VERSION
from .process_group import process_group
from .progress import Display
from .randomness import generators_kept, reseed
from .replicas import Replicas, copy_from_leader
from .resuming import Resumption
from .saved import Saved, Tally
from .signals import StopRequests
from .source import Outset
from .validation import Abandoned, Validation

_SKIPS_TOLD = 10
_MOST_DRIFT_STEPS = 100
# The last weights are clearly worse than the best if their loss is higher by this share, and by this much.
_WORSE_SHARE, _WORSE_BY = 0.02, 1e-3


class Trainer:
    def __init__(self, job: Job, folder: RunFolder, display: Display) -> None:
        self.job, self.folder, self._display = job, folder, display
        self.learner, self.settings = job.learner, job.learner.settings
        if self.settings.patience and not job.validation:
            raise InputError(
                "patience counts validations, and nothing is held out: leave it out, or hold some data out"
            )
        self.step, self.saved_step, self.tally = 0, 0, Tally()
        self.lines: list[Metrics] = []
        self._fingerprints, self._team = job.fingerprints, process_group()
        self._part_rows = self._team.part_rows(self.settings.rows, self.settings.pass_rows)
        self.replicas = Replicas(self.learner)
        self._drifts = self._team.size > 1 and not self._team.compute_alike(self.learner.device)
        if self._drifts:
            display.note(
                f"The ranks have unlike hardware, so all take rank 0's weights every {_MOST_DRIFT_STEPS} steps."
            )
        # What the ranks have agreed on: the signal to stop for, and those of them that have failed.
        self._stopped_by: int | None = None
        self._failed: list[int] = []
        self._tokens, self._seconds = 0, 0.0
        self._changed = self._validation_failed = False
        self._stop, self._saved_at = StopRequests(display.note), time.monotonic()
        self._validation = Validation(job, self._is_stopped, display.note) if job.validation else None
        self._layers = layers_of(self.learner.model)

    def _is_stopped(self) -> bool:
        return self._stop.signal is not None

    @property
    def _is_out_of_patience(self) -> bool:
        return 0 < self.settings.patience <= self.tally.since_best

    @property
    def is_finished(self) -> bool:
        return self.step >= self.settings.steps or self._is_out_of_patience

    @property
    def stopped_early(self) -> str | None:
        """The news of it, if it did."""
        if self.step >= self.settings.steps or not self._is_out_of_patience:
            return None
        waited = counted(self.tally.since_best, "validation")
        return f"The run stopped early, at step {self.step:,} of {self.settings.steps:,}: {waited} brought no new best."

    @property
    def worsened(self) -> str | None:
        """The news that the last weights are clearly worse than the best, if they are."""
        best, last = self.tally.best_loss, self.tally.last_loss
        if best is None or last is None or last - best <= max(_WORSE_SHARE * abs(best), _WORSE_BY):
            return None
        return (
            f"The last checkpoint is clearly worse than that of step {self.tally.best_step:,}: on the same validation "
            f"sample, its loss is {last:.4f} against {best:.4f}."
        )

    def resume(self, saved: Saved, accept_changes: bool, how_to_accept: str, weights: bool = True) -> None:
        """Takes up a checkpoint's state, once it is known to be of this run. Without `weights`, only its step."""
        resumption = Resumption(self.job, saved, self._layers, None if accept_changes else how_to_accept)
        self.step = self.saved_step = saved.step
        if weights:
            resumption.load()
            self.tally, self._changed = resumption.tally(self.folder.best), resumption.has_changed
            resumption.tell(self._display.note, not self.is_finished)

    def run(self, on_step: Callable[[Metrics], object] | None = None) -> int | None:
        """Trains until it is finished. Returns the signal that asked it to stop, if one did."""
        events = self.folder.events if self.settings.tensorboard else None
        try:
            with self._stop, generators_kept(), contextlib.ExitStack() as files:
                # The rank that has the log is the one that saves.
                log = None
                if self._team.leads:
                    log = files.enter_context(MetricsLog(self.folder.metrics, self.step, events))
                    self.lines = log.lines
                if log and self._changed:
                    # Changes that were accepted once stay accepted.
                    self._write(self.folder.newest)
                if self.job.prepare and not self.is_finished:
                    self.job.prepare(Outset(self.step, self.folder.reference, self._display.note, self._is_stopped))
                self._loop(log, on_step)
                if self.is_finished:
                    self._check_result()
        except Abandoned:
            self._agree()
            self.step = self.saved_step
        except BaseException as error:
            error.add_note(
                f"The checkpoint of step {self.saved_step:,} in {self.folder.path} is whole."
                if self.saved_step
                else "No checkpoint had been saved yet."
            )
            raise
        finally:
            self.learner.reset_groups()
        return self._stopped_by

    def _agree(self, failed: bool = False) -> bool:
        """Whether to go on. A signal or an error may have come to one rank only, and rank 0 alone has saved."""
        everyones = self._team.gather((self._stop.signal, failed, self.saved_step), f"the end of step {self.step:,}")
        self._stopped_by = next((signal for signal, _, _ in everyones if signal is not None), None)
        self._failed = [rank for rank, (_, failed, _) in enumerate(everyones) if failed]
        self.saved_step = everyones[0][2]
        return self._stopped_by is None and not self._failed

    def _loop(self, log: MetricsLog | None, on_step: Callable[[Metrics], object] | None) -> None:
        settings, validation = self.settings, self._validation
        failure: BaseException | None = None
        while not self.is_finished and self._agree(failure is not None):
            last = self.step + 1 == settings.steps
            if last and validation and validation.ends_slowly:
                self._save(log)
            metrics = self._take_step()
            at_an_end = last or self.step == 1
            if validation and (at_an_end or self.step % settings.validate_every == 0):
                metrics |= self._validate(validation, last)
            if "val_loss" in metrics or ("loss" in metrics and (at_an_end or self.step % settings.log_every == 0)):
                if log:
                    log.add(metrics)
                self._tokens, self._seconds = 0, 0.0
            if self.is_finished or self._save_is_due():
                self._save(log)
            try:
                self._display.step(metrics)
                if on_step:
                    on_step(dict(metrics))
            except BaseException as error:
                # Between steps the state is whole, so a closed pipe or a faulty callback need cost nothing.
                failure = error
        self._save(log)
        self._agree(failure is not None)
        if failure is not None:
            raise failure
        if self._failed:
            raise DistError(f"rank {self._failed[0]} failed after step {self.step:,}")

    def _save_is_due(self) -> bool:
        # A run that may be diverging must not push out the checkpoints from before.
        if self.tally.skipped_in_a_row:
            return False
        if (every := self.settings.checkpoint_every) and self.step // every > self.saved_step // every:
            return True
        return time.monotonic() - self._saved_at >= 60 * self.settings.checkpoint_minutes

    def _check_result(self) -> None:
        if self.tally.skipped == self.step:
            raise InputError("every step was skipped, so nothing was learnt. Check that the data has targets to score")
        if self._validation_failed:
            raise FloatingPointError(
                "training diverged, or the validation data is not finite: the last validation loss is not. "
                "Try a lower learning rate"
            )
        if sign := self._team.by_leader(self._sign_of_divergence, "the end of the run"):
            raise FloatingPointError(f"training diverged: {sign}. Try a lower learning rate")

    def _sign_of_divergence(self) -> str | None:
        losses = [line["loss"] for line in self.lines if "loss" in line]
        return self.learner.objective.sign_of_divergence(losses) if losses else None

    def _take_step(self) -> Metrics:
        settings, learner, tally, step = self.settings, self.learner, self.tally, self.step + 1
        started = time.perf_counter()
        ranks = self._team
        reseed(settings.seed, step, *(() if ranks.leads else ("rank", ranks.rank)))
        parts = self.job.training.parts(settings.rows, self._part_rows, settings.seed, step, ranks.share)
        mine = sum(part.weight for part in parts), sum(part.tokens for part in parts)
        weight, tokens = map(sum, zip(*ranks.gather(mine, f"step {step:,}"), strict=True))
        metrics: Metrics = {"step": step}
        if not weight:
            self._skip(step, "none of its targets is scored")
        elif (gradient := self.replicas.gradient(parts, step, weight)).is_finite:
            self.replicas.apply(step)
            tally.skipped_in_a_row = 0
            metrics |= {"loss": gradient.loss, "lr": learner.lr_at(step), "grad_norm": gradient.norm}
        else:
            learner.discard()
            tally.skipped_in_a_row += 1
            if tally.skipped_in_a_row >= min(settings.max_skipped, settings.steps):
                raise FloatingPointError(
                    f"training diverged at step {step:,}: {tally.skipped_in_a_row} steps in a row were not finite. "
                    f"In the last, {diagnose(learner, parts, step, gradient)}"
                )
            self._skip(step, "its loss, its gradient or a buffer is not finite")
        if self._drifts and (step % _MOST_DRIFT_STEPS == 0 or step == settings.steps):
            copy_from_leader(learner)
        self.step = step
        self._tokens += tokens
        self._seconds += time.perf_counter() - started
        metrics["tokens_per_s"] = round(self._tokens / self._seconds, 1)
        return metrics | ({"skipped": tally.skipped} if tally.skipped else {})

    def _skip(self, step: int, cause: str) -> None:
        self.tally.skipped += 1
        if self.tally.skipped <= _SKIPS_TOLD:
            rest = " Further skips are only counted." * (self.tally.skipped == _SKIPS_TOLD)
            self._display.note(f"Skipped step {step:,}: {cause}.{rest}")

    def _validate(self, validation: Validation, last: bool) -> Metrics:
        metrics = validation.on_the_sample()
        tally, loss = self.tally, metrics["val_loss"]
        tally.since_best, tally.last_loss = tally.since_best + 1, loss if math.isfinite(loss) else None
        if math.isfinite(loss) and (tally.best_loss is None or loss < tally.best_loss):
            tally.best_step, tally.best_loss, tally.since_best = self.step, loss, 0
            if self._team.leads:
                self._write(self.folder.best, with_optimizer=False)
        if last:
            metrics = validation.at_the_end(metrics)
        elif self._is_out_of_patience and validation.is_sampled:
            # These weights are not the ones to keep, so they are not worth the whole split.
            metrics["val_rows"] = self.settings.validation_rows
        self._validation_failed = not math.isfinite(metrics["val_loss"])
        if not self._validation_failed:
            return metrics
        self._display.note(f"The validation loss after step {self.step:,} is not finite.")
        return {}

    def _save(self, log: MetricsLog | None) -> None:
        if log and self.step > self.saved_step:
            log.sync()
            self.folder.save(self._write)
            self.saved_step, self._saved_at = self.step, time.monotonic()

    def _write(self, path: Path, with_optimizer: bool = True) -> None:
        learner = self.learner
        if not learner.is_finite():
            raise FloatingPointError(
                f"training diverged at step {self.step:,}: the optimizer's step overflowed. Try a lower learning rate"
            )
        training = {"version": VERSION, "step": self.step, "device": str(learner.device), "tally": asdict(self.tally)}
        training |= {"identity": self.job.identity, "data": self._fingerprints}
        training |= {"ranks": self._team.size} if self._team.size > 1 else {}
        if self.job.has_own_code and with_optimizer:
            training["likeness"] = likeness(self.job, self._layers)
        # Whatever a callback drew last must not show in the file.
        reseed(self.settings.seed, self.step, "saved")
        checkpoint.save(
            path,
            learner.model,
            learner.optimizer if with_optimizer else None,
            step=self.step,
            config=(self.job.bundle.describe() if self.job.bundle else {}) | {"training": training},
            trainable_only=self.job.trainable_only,
        )
