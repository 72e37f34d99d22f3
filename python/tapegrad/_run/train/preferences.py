"""Pairs as the trainer takes them, and the pass that finds the reference's log-probabilities before the first step."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._language.data import Batch, Dataset
from ..._support.terminal import counted, duration
from .process_group import process_group
from .reference import Reference, read
from .settings import Settings
from .source import Outset, Part
from .tokens import Tokens

_SECONDS_BETWEEN_NOTES = 20


@dataclass(frozen=True)
class Preferences(Tokens):
    """Its parts are (inputs, targets, the reference's log-probabilities)."""

    reference: Reference = field(kw_only=True)

    def _part(self, batch: Batch) -> Part:
        part = super()._part(batch)
        return part._replace(batch=(*part.batch, self.reference.of(batch)))


@dataclass(frozen=True)
class ReferencePass:
    """Its batches depend on the settings alone, and it saves between them. So a kill changes none of its bits."""

    reference: Reference
    training: Dataset
    validation: Dataset | None
    settings: Settings

    def _wanted(self, done: int) -> Iterator[Batch]:
        """Every pair that the steps after `done` will use."""
        settings, an_epoch = self.settings, self.training.steps_per_epoch(self.settings.rows)
        for step in range(1, an_epoch + 1) if settings.steps > an_epoch else range(done + 1, settings.steps + 1):
            yield from self.training.batch(settings.rows, settings.seed, step).parts(settings.pass_rows)
        if self.validation:
            for most in settings.validation_rows, max(settings.validation_rows, settings.last_rows):
                yield from self.validation.in_order(settings.pass_rows, most)

    def _compute(self, outset: Outset, total: int) -> None:
        ranks, known, batches = process_group(), self.reference.known, self.reference.missing(self._wanted(outset.step))
        had, started = len(known), time.monotonic()
        saved_at = told_at = started
        with self.reference.opened() as model:
            while turn := list(itertools.islice(batches, ranks.size)):
                mine = self.reference.computed(model, turn[ranks.rank]) if ranks.rank < len(turn) else {}
                everyones = ranks.gather((mine, outset.is_stopped()), "the reference's pass", patient=True)
                for found, _ in everyones:
                    known.update(found)
                if any(is_stopped for _, is_stopped in everyones):
                    return
                now, done = time.monotonic(), len(known) - had
                if ranks.leads and now - saved_at >= 60 * self.settings.checkpoint_minutes:
                    self.reference.save(outset.file)
                    saved_at = now
                if now - told_at >= _SECONDS_BETWEEN_NOTES:
                    left, told_at = duration((now - started) * (total - done) / done), now
                    outset.note(f"reference: {done:,} of {total:,} pairs, {left} left")

    def __call__(self, outset: Outset) -> None:
        ranks, reference = process_group(), self.reference
        if not outset.step:
            reference.begin()
        if stored := ranks.by_leader(lambda: read(outset.file), "the reading of the reference"):
            reference.adopt(stored)
        elif outset.step:
            outset.note(f"{outset.file} is missing or damaged, so it is made again from the model that --from named.")
        if total := sum(len(batch.inputs) // 2 for batch in reference.missing(self._wanted(outset.step))):
            outset.note(f"First, the reference's log-probabilities of {counted(total, 'pair')}.")
            self._compute(outset, total)
            ranks.by_leader(lambda: reference.save(outset.file), "the saving of the reference")
        reference.has_moved = True
