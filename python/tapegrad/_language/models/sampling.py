"""Drawing tokens from a model."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._support.errors import InputError
from ..._support.settings import COUNT, POSITIVE, SHARE, Range, check_settings, fields_in, setting
from .model import LanguageModel

# A context up to this long slides by one token once it is full. A longer one is too slow to read again so often.
_SLIDING_CONTEXT = 128
# A batch's rows, and the tokens that it may come to hold. Past these a larger one is no faster.
_MOST_ROWS, _MOST_HELD = 32, 8192
# A large model's batch holds fewer. This counts a key and a value for every head, so most take a fraction of it.
_CACHE_BYTES = 2 << 30


def _likeliest(scores: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """The positions of the `count` largest, largest first and the earlier of equals first. Only they are sorted."""
    count = min(count, len(scores))
    contenders = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]]


@dataclass(frozen=True)
class Sampling:
    """They apply as in transformers: the penalty first, and then the rest in this order."""

    temperature: float = setting(0.8, "0 always takes the likeliest token", Range(0, 1e38), flag="X")
    top_k: int | None = setting(None, "Draw only from the N likeliest tokens", COUNT, flag="N")
    top_p: float = setting(1.0, "And of those, from the fewest that hold X of the mass", SHARE, flag="X")
    min_p: float = setting(0.0, "And from none that is under X times as likely as the likeliest", SHARE, flag="X")
    repetition_penalty: float = setting(1.0, "Above 1, tokens already in the text grow less likely", POSITIVE, flag="X")

    def __post_init__(self) -> None:
        check_settings(self)

    @classmethod
    def of(cls, generation: Mapping[str, Any], **given: Any) -> Self:
        """What is given, over a model's generation_config.json."""
        own = {name: value for name, value in fields_in(cls, dict(generation)).items() if value is not None}
        own = own | {"top_k": None} if own.get("top_k") in (0, -1) else own
        if generation.get("do_sample") is False:
            own["temperature"] = 0.0
        elif generation.get("do_sample"):
            own.setdefault("temperature", 1.0)
        return cls(**own | {name: value for name, value in given.items() if value is not None})

    def penalised(self, logits: NDArray[np.floating], ids: Sequence[int]) -> NDArray[np.floating]:
        if (penalty := self.repetition_penalty) == 1:
            return logits
        logits, seen = logits.astype(np.float64), np.array([token for token in set(ids) if token < len(logits)], int)
        logits[seen] *= np.where(logits[seen] < 0, penalty, 1 / penalty)
        return logits

    def candidates(self, logits: NDArray[np.floating]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The tokens that may be drawn, and weights in proportion to their probabilities."""
        best = logits.argmax()
        if not np.isfinite(logits[best]):
            raise InputError("the model's output is not finite, so its weights are damaged")
        if not self.temperature:
            return np.array([best]), np.ones(1)
        tokens = np.arange(len(logits)) if self.top_k is None else _likeliest(logits, self.top_k)
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self.temperature)
        if self.top_p == 1:
            return tokens, weights
        # The fewest tokens that hold `top_p` of the mass are mostly a tiny part of the vocabulary.
        wanted, count = self.top_p * weights.sum(), 64
        while (mass := np.cumsum(weights[order := _likeliest(weights, count)]))[-1] < wanted and count < len(weights):
            count *= 16
        kept = order[: np.searchsorted(mass, wanted) + 1]
        return tokens[kept], weights[kept]

    def draw(self, logits: NDArray[np.floating], random: np.random.Generator) -> int:
        tokens, weights = self.candidates(logits)
        # The likeliest token's weight is 1.
        mass = np.cumsum(weights * (weights >= self.min_p) if self.min_p else weights)
        return int(tokens[np.searchsorted(mass, random.random() * mass[-1], side="right")])


@dataclass(eq=False)
class Draft:
    """A sequence that is being written. Setting `left` to 0 ends it."""

    ids: list[int]  # those that the model sees
    left: int  # the most tokens still to be drawn
    random: np.random.Generator


_Draft = TypeVar("_Draft", bound=Draft)


class Sampler:
    """Draws tokens below `vocabulary`. Its cache lasts from one call to the next.

    A prompt that begins with `start_id` keeps it when the context fills, since the model never trained without it.
    """

    def __init__(
        self, model: LanguageModel, sampling: Sampling, vocabulary: int | None = None, start_id: int | None = None
    ) -> None:
        self._reader, self._config, self._sampling = model._reader(), model.config, sampling
        self._vocabulary, self._start_id = vocabulary, start_id
        self._room = min(_MOST_HELD, _CACHE_BYTES // (8 * model.config.layers * model.config.width))

    def _cut(self, draft: Draft, length: int) -> None:
        if len(draft.ids) > self._config.context:
            pinned = draft.ids[:1] if draft.ids[0] == self._start_id and length > 1 else []
            draft.ids = pinned + draft.ids[len(pinned) - length :]

    def _fit_together(self, drafts: Sequence[Draft], most: int) -> bool:
        prompts = [draft.ids for draft in drafts]
        if len(drafts) > most or max(map(len, prompts)) > self._reader.longest_batched:
            return False
        growth = sum(min(draft.left, self._config.context - len(draft.ids)) for draft in drafts)
        return self._reader.held(prompts) + growth <= self._room

    def batches(self, drafts: Iterable[_Draft], most: int | None = None) -> Iterator[list[_Draft]]:
        """In order, and as large as the cache has room for."""
        batch, rows = list[_Draft](), self._config.vocabulary
        for draft in drafts:
            if strays := [token for token in draft.ids if not 0 <= token < rows]:
                raise InputError(
                    f"the model has {rows:,} tokens, and the prompt has id {strays[0]}: is the tokenizer its own?"
                )
            self._cut(draft, self._config.context)
            if batch and not self._fit_together([*batch, draft], min(most or _MOST_ROWS, _MOST_ROWS)):
                yield batch
                batch = []
            batch.append(draft)
        if batch:
            yield batch

    def tokens(self, drafts: Sequence[_Draft]) -> Iterator[tuple[_Draft, int]]:
        """The tokens of some drafts, as they are drawn."""
        context = self._config.context
        while drafts := [draft for draft in drafts if draft.left > 0]:
            for batch in self.batches(drafts):
                yield from self._run(batch)
            # Any that go on have outgrown their batch.
            for draft in drafts:
                self._cut(draft, context if context <= _SLIDING_CONTEXT else context * 3 // 4)

    def _run(self, batch: list[_Draft]) -> Iterator[tuple[_Draft, int]]:
        reader, sampling, longest = self._reader, self._sampling, self._config.context
        if len(batch[0].ids) <= reader.longest_batched:
            longest = min(longest, reader.longest_batched)
        logits = reader.start([draft.ids for draft in batch])
        while True:
            for draft, scores in zip(batch, logits, strict=True):
                draft.ids.append(sampling.draw(sampling.penalised(scores[: self._vocabulary], draft.ids), draft.random))
                draft.left -= 1
                yield draft, draft.ids[-1]
            if not (rows := [at for at, draft in enumerate(batch) if draft.left > 0 and len(draft.ids) <= longest]):
                return
            batch = [batch[at] for at in rows]
            logits = reader.extend(rows, [draft.ids[-1] for draft in batch])

    def alone(
        self, prompt: Sequence[int], count: int, random: np.random.Generator, stop: Collection[int]
    ) -> Iterator[int]:
        """Up to `count` tokens after one prompt. One in `stop` ends them, and is left out."""
        for _, token in self.tokens([Draft(list(prompt), count, random)]):
            if token in stop:
                return
            yield token
