"""The training loop. All that a run logs and saves is decided here."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from ... import checkpoint
from ..._support.errors import InputError
from ..._support.terminal import counted
from ...distributed import DistError
from .changes import FREE, differences, only_shared_anew
from .diagnosis import diagnose
from .evaluation import evaluating, mean_loss, summed_loss
from .folder import RunFolder
from .job import Job
from .likeness import changed_loss, changed_parts, layers_of, likeness
from .log import Metrics, MetricsLog
from .migrations import VERSION
from .plan import ARCHITECTURE, LORA
from .process_group import process_group
from .progress import Display
from .randomness import generators_kept, reseed
from .saved import Saved, Tally
from .settings import GROUPING
from .signals import StopRequests
from .source import ALL, Outset, Part, Source

_SKIPS_TOLD = 10
_LONG_IN_STEPS = 300
_MOST_DRIFT_STEPS = 100
# The losses of two steps can be compared only while these stay as they were.
_WHAT_BEST_MEANS = ("validation_data", "validation_rows", "context", "dpo_beta")
# The model itself is compared, and not the settings that made it.
_OF_THE_MODEL = ("preset", "from", *LORA, *ARCHITECTURE)
# The last weights are clearly worse than the best if their loss is higher by this share, and by this much.
_WORSE_SHARE, _WORSE_BY = 0.02, 1e-3
_IN_THE_GROUPS = ("optimizer", "beta1", "beta2", "momentum", "weight_decay")


class _Abandoned(Exception):
    """A request to stop came during a long last validation."""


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
        # Such a run saves before its last step, so that the validation after it can be broken off.
        last_rows = min(job.validation.steps_per_epoch(1), self.settings.last_rows) if job.validation else 0
        self._ends_slowly = last_rows > _LONG_IN_STEPS * self.settings.rows
        self._layers = layers_of(self.learner.model)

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
        steps, note, job = self.settings.steps, self._display.note, self.job
        before = {"ranks": 1} | saved.identity | saved.data
        now = {"ranks": 1} | job.identity | self._fingerprints
        if "lr" in before and "lr" in now and (regrouped := differences(before, now, GROUPING)):
            raise InputError(
                f"a run keeps its optimizer and the proportions of its rates, but {'; '.join(regrouped)}. "
                "Undo that, or start a new run"
            )

        def check(changes: list[str]) -> list[str]:
            if changes and not accept_changes:
                raise InputError(
                    f"this is not the run that was saved: {'; '.join(changes)}. "
                    f"Undo that to continue it exactly, or {how_to_accept} to go on regardless"
                )
            return changes

        shared_anew = only_shared_anew(before, now)
        compared = [name for name in before | now if name not in (*FREE, *_OF_THE_MODEL, *shared_anew)]
        remade = changed_parts(saved, job, self._layers) if job.has_own_code else []
        changes = check(differences(before, now, compared) + remade)
        step, planned = saved.step, saved.identity["steps"]
        if steps != planned and steps <= step:
            raise InputError(f"the run has already taken {step:,} steps, so it cannot end at step {steps:,}")
        self.step = self.saved_step = step
        if not weights:
            return
        with generators_kept():
            checkpoint.load(saved.path, self.learner.model, self.learner.optimizer, trainable_only=job.trainable_only)
        if not changes and job.has_own_code:
            changes = remade = check(self._team.by_leader(lambda: changed_loss(saved, job), "the check of the loss"))
        # Rank 0 goes on to rename the file.
        self._team.gather(None, "the loading of the checkpoint", patient=True)
        # Otherwise the groups stay as they were saved, since some optimizers keep counts in them.
        if differences(before, now, _IN_THE_GROUPS):
            self.learner.reset_groups()
        self.tally = saved.tally
        self._changed = bool(changes or shared_anew)
        if changes:
            note(f"Going on although {'; '.join(changes)}.")
        if remade or differences(before, now, _WHAT_BEST_MEANS):
            self.tally = Tally(self.tally.skipped, self.tally.skipped_in_a_row)
        elif changes:
            self._keep_later_best()
        if steps != planned and not self._is_out_of_patience:
            note(f"The run now ends at step {steps:,}, not {planned:,}, and the rate follows the schedule to there.")
        if saved.device != str(self.learner.device) and step < steps:
            note(f"The run was on {saved.device}. On {self.learner.device} it goes on alike, but not to the bit.")
        if (ran := saved.ranks) != self._team.size and step < steps:
            note(
                f"The run was on {ran} rank{'s' * (ran > 1)}. On {self._team.size} it goes on alike, with "
                f"{self.settings.rows:,} rows a step, but not to the bit."
            )

    def _keep_later_best(self) -> None:
        """The best weights may be from lost steps, which a changed run will not take again."""
        with contextlib.suppress(OSError, InputError):
            if (best := Saved.at(self.folder.best).tally).best_step > self.step:
                self.tally = Tally(self.tally.skipped, self.tally.skipped_in_a_row, best.best_step, best.best_loss)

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
                    note, stop = self._display.note, self._stop
                    self.job.prepare(Outset(self.step, self.folder.reference, note, lambda: stop.signal is not None))
                self._loop(log, on_step)
                if self.is_finished:
                    self._check_result()
        except _Abandoned:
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
        settings = self.settings
        failure: BaseException | None = None
        while not self.is_finished and self._agree(failure is not None):
            last = self.step + 1 == settings.steps
            if last and self._ends_slowly:
                self._save(log)
            metrics = self._take_step()
            at_an_end = last or self.step == 1
            if self.job.validation and (at_an_end or self.step % settings.validate_every == 0):
                metrics |= self._validate(self.job.validation, last)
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
        elif (gradient := learner.joint_gradient(parts, step, weight)).is_finite:
            learner.apply(step)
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
            learner.copy_from_leader()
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

    def _measure(self, source: Source, most: int | None, may_stop: bool = False) -> Metrics:
        def parts(share: slice) -> Iterator[Part]:
            for part in source.in_order(self.settings.pass_rows, most, share):
                if may_stop and self._stop.signal is not None:
                    raise _Abandoned
                yield part

        reseed(self.settings.seed, "validation")
        try:
            with evaluating(self.learner.model), self.learner.objective.measuring() as figures:
                with self.learner.passes(parts(self._team.share)) as passes:
                    mine = summed_loss(self.learner.loss_of, passes)
                others = self.job.measure(parts(ALL)) if self.job.measure else {}
        except _Abandoned:
            self._team.gather(None, "validation", patient=True)
            raise
        if None in (sums := self._team.gather(mine, "validation", patient=True)):
            raise _Abandoned
        (loss, weight), everyones = mean_loss(*sums), self._team.gather(dict(figures), "validation")
        means = {f"val_{name}": sum(each.get(name, 0) for each in everyones) / weight for name in everyones[0]}
        return {"val_loss": loss, **means, **others}

    def _validate(self, source: Source, last: bool) -> Metrics:
        """Validates on the fixed sample, which alone decides what is best, and at the end on all that it can afford."""
        metrics = self._measure(source, self.settings.validation_rows)
        tally, loss = self.tally, metrics["val_loss"]
        tally.since_best, tally.last_loss = tally.since_best + 1, loss if math.isfinite(loss) else None
        if math.isfinite(loss) and (tally.best_loss is None or loss < tally.best_loss):
            tally.best_step, tally.best_loss, tally.since_best = self.step, loss, 0
            if self._team.leads:
                self._write(self.folder.best, with_optimizer=False)
        if last and (rows := source.steps_per_epoch(1)) > (sampled := self.settings.validation_rows):
            most = max(sampled, self.settings.last_rows)
            if most < rows:
                self._display.note(
                    f"The last validation takes a sample, {most:,} of {rows:,} rows, so as not to outlast the training."
                )
            elif self._ends_slowly:
                self._display.note("Validating on the whole split.")
            if most > sampled:
                metrics = self._measure(source, most if most < rows else None, self._ends_slowly)
            metrics |= {"val_rows": most} if most < rows else {}
        elif self._is_out_of_patience and source.steps_per_epoch(1) > self.settings.validation_rows:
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
