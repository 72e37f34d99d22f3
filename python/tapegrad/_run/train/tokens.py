"""Token data as the trainer takes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from ..._language.data import IGNORED, Batch, Dataset, PairBatch
from ..._language.models import LanguageModel
from ..._language.models.model import Sizes
from ..._language.models.tree import needed_lengths
from ..._support.errors import InputError
from ..._tensor.ops.exchange import from_numpy
from .log import Metrics
from .samples import scored_in
from .source import ALL, Part


def as_part(batch: Batch) -> Part:
    tokens = int(needed_lengths(batch.targets).sum())
    return Part((from_numpy(batch.inputs), from_numpy(batch.targets)), batch.scored, tokens)


@dataclass(frozen=True)
class Tokens:
    """Its parts are (inputs, targets), on the CPU. One of pairs weighs as many as it has."""

    dataset: Dataset
    fingerprint: str
    # A user's loss, which may ignore or weigh some tokens.
    loss: object = None

    def _part(self, batch: Batch) -> Part:
        part = as_part(batch)
        if isinstance(batch, PairBatch):
            return part._replace(weight=len(batch.inputs) // 2)
        return part if self.loss is None else part._replace(weight=scored_in(part.batch, len(batch.inputs), self.loss))

    def steps_per_epoch(self, rows: int) -> int:
        return self.dataset.steps_per_epoch(rows)

    def parts(self, rows: int, part_rows: int, seed: int, step: int, share: slice = ALL) -> list[Part]:
        return [self._part(batch) for batch in self.dataset.batch(rows, seed, step).parts(part_rows)[share]]

    def in_order(self, part_rows: int, most: int | None, share: slice = ALL) -> Iterator[Part]:
        return map(self._part, islice(self.dataset.in_order(part_rows, most), share.start, None, share.step))


def check_context(config: Sizes, context: int) -> None:
    if context > config.context:
        raise InputError(f"the model takes at most {config.context:,} tokens, so lower --context to that")


def exact_share(model: LanguageModel, parts: Iterator[Part]) -> Metrics:
    """The share of rows whose every scored target is the likeliest token, which greedy decoding would get right."""
    right = rows = 0
    for inputs, targets in (part.batch for part in parts):
        likeliest, wanted = model(inputs.to(model.device)).argmax(-1).cpu().numpy(), targets.numpy()
        right += int(((likeliest == wanted) | (wanted == IGNORED)).all(axis=1).sum())
        rows += len(wanted)
    return {"val_exact": right / rows}
