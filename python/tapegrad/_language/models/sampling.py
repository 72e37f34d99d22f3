"""Drawing tokens from a model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._support.errors import InputError
from ..._support.settings import COUNT, POSITIVE, SHARE, Range, check_settings, fields_in, setting
from ..._tensor.ops.exchange import from_numpy, host_values
from ...autograd import no_grad
from .cache import Cache
from .model import LanguageModel

# A context up to this long slides by one token once it is full. A longer one is too slow to read again so often.
_SLIDING_CONTEXT = 128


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


class Reader:
    """Gives the logits that follow a sequence, reading only what differs from the sequence before."""

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._cache = model, Cache()
        self._read: list[int] = []

    @no_grad()
    def next_logits(self, ids: list[int]) -> NDArray[np.floating]:
        shared = min(len(self._read), len(ids) - 1)
        if self._read[:shared] != ids[:shared]:
            shared = next(position for position in range(shared) if self._read[position] != ids[position])
        if self._cache.states and shared < len(self._read):
            # A recurrent layer cannot go back.
            shared = 0
        self._cache.place(shared, len(ids) - shared)
        del self._read[shared:]
        hidden = self._model._hidden(from_numpy(np.array([ids[shared:]], np.int64)).to(self._model.device), self._cache)
        self._read += ids[shared:]
        return host_values(self._model._head.logits(_core.select(hidden, 1, -1)))[0]  # type: ignore[no-any-return]

    def tokens(
        self,
        prompt: Sequence[int],
        count: int,
        sampling: Sampling,
        random: np.random.Generator,
        stop: Collection[int] = (),
        vocabulary: int | None = None,
        start_id: int | None = None,
    ) -> Iterator[int]:
        """Up to `count` tokens below `vocabulary`, as they are drawn. One in `stop` ends them, and is left out.

        A prompt that begins with `start_id` keeps it when the context fills, since the model never trained without it.
        """
        context, rows = self._model.config.context, self._model.config.vocabulary
        if strays := [token for token in prompt if not 0 <= token < rows]:
            raise InputError(
                f"the model has {rows:,} tokens, and the prompt has id {strays[0]}: is the tokenizer its own?"
            )
        pinned = [prompt[0]] if prompt[0] == start_id and context > 1 else []

        def last(ids: list[int], length: int) -> list[int]:
            return ids if len(ids) <= length else pinned + ids[len(pinned) - length :]

        ids, kept = last(list(prompt), context), context if context <= _SLIDING_CONTEXT else context * 3 // 4
        for _ in range(count):
            if len(ids) > context:
                ids = last(ids, kept)
            ids.append(sampling.draw(sampling.penalised(self.next_logits(ids)[:vocabulary], ids), random))
            if ids[-1] in stop:
                return
            yield ids[-1]
