"""Measuring a run on its held-out data, with each rank taking a share."""

from collections.abc import Callable, Iterator

from .evaluation import evaluating, mean_loss, summed_loss
from .job import Job
from .log import Metrics
from .process_group import process_group
from .randomness import reseed
from .source import ALL, Part

_LONG_IN_STEPS = 300


class Abandoned(Exception):
    """A request to stop came during a long last validation."""


class Validation:
    def __init__(self, job: Job, is_stopped: Callable[[], bool], note: Callable[[str], None]) -> None:
        assert job.validation
        self._job, self._source, self._is_stopped, self._note = job, job.validation, is_stopped, note
        self._settings = settings = job.learner.settings
        self._rows = self._source.steps_per_epoch(1)
        self.is_sampled = self._rows > settings.validation_rows
        # Such a run saves before its last step, so that the validation after it can be broken off.
        self.ends_slowly = min(self._rows, settings.last_rows) > _LONG_IN_STEPS * settings.rows

    def _measure(self, most: int | None, may_stop: bool = False) -> Metrics:
        job, learner, ranks = self._job, self._job.learner, process_group()

        def parts(share: slice) -> Iterator[Part]:
            for part in self._source.in_order(self._settings.pass_rows, most, share):
                if may_stop and self._is_stopped():
                    raise Abandoned
                yield part

        reseed(self._settings.seed, "validation")
        try:
            with evaluating(learner.model), learner.objective.measuring() as figures:
                with learner.passes(parts(ranks.share)) as passes:
                    mine = summed_loss(learner.loss_of, passes)
                others = job.measure(parts(ALL)) if job.measure else {}
        except Abandoned:
            ranks.gather(None, "validation", patient=True)
            raise
        if None in (sums := ranks.gather(mine, "validation", patient=True)):
            raise Abandoned
        (loss, weight), everyones = mean_loss(*sums), ranks.gather(dict(figures), "validation")
        means = {f"val_{name}": sum(each.get(name, 0) for each in everyones) / weight for name in everyones[0]}
        return {"val_loss": loss, **means, **others}

    def on_the_sample(self) -> Metrics:
        """It is the same each time, and it alone decides what is best."""
        return self._measure(self._settings.validation_rows)

    def at_the_end(self, of_the_sample: Metrics) -> Metrics:
        """On all that the run can afford."""
        if not self.is_sampled:
            return of_the_sample
        sampled = self._settings.validation_rows
        if (most := max(sampled, self._settings.last_rows)) >= self._rows:
            if self.ends_slowly:
                self._note("Validating on the whole split.")
            return self._measure(None, self.ends_slowly)
        self._note(
            f"The last validation takes a sample, {most:,} of {self._rows:,} rows, so as not to outlast the training."
        )
        return (self._measure(most, self.ends_slowly) if most > sampled else of_the_sample) | {"val_rows": most}
