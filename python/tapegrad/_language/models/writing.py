"""A model's text as it is drawn: continuing a prompt, or answering it in the model's chat format."""

import contextlib
import operator
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from ..._support.errors import InputError
from ..data import Codec, Message
from .bundle import own_codec
from .model import LanguageModel
from .opening import generation_of
from .sampling import Sampler, Sampling


def _until(stops: Collection[str], pieces: Iterable[str]) -> Iterator[str]:
    """The text before the first stop. What might turn out to begin one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            yield held[: min(found)]
            return
        safe = next((at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in stops)), len(held))
        yield held[:safe]
        held = held[safe:]
    yield held


def sampler_for(model: LanguageModel, codec: Codec | None, sampling: Sampling) -> Sampler:
    # A model may have more rows than the tokenizer has tokens.
    return (
        Sampler(model, sampling, len(codec.tokenizer), codec.tokenizer.start_id) if codec else Sampler(model, sampling)
    )


def unseen(codec: Codec, text: str, tokens: int, context: int) -> Iterator[str]:
    """What the model will not see of a prompt with this text and so many tokens."""
    if unknown := codec.tokenizer.unknown(text):
        yield f"the model's tokenizer cannot spell {unknown!r:.100}, so that is replaced or left out"
    if tokens > context:
        yield f"the prompt has {tokens:,} tokens, and the model sees only the last {context:,}"


class Writer:
    """Its cache lasts from one turn of a chat to the next. `note` is told what of a prompt the model will not see."""

    def __init__(
        self,
        model: LanguageModel,
        codec: Codec,
        sampling: Sampling,
        tokens: int,
        seed: int | None,
        stops: Collection[str],
        note: Callable[[str], None],
    ) -> None:
        self._codec, self._context, self._sampler = codec, model.config.context, sampler_for(model, codec, sampling)
        self._tokens, self._stops, self._note = tokens, stops, note
        self._random = np.random.default_rng(seed)

    def _pieces(self, ids: list[int], continued: bool) -> Iterator[str]:
        decoder = self._codec.tokenizer.stream(ids if continued else ())
        yield from map(decoder.push, self._sampler.alone(ids, self._tokens, self._random, self._codec.stop_ids))
        yield decoder.finish()

    def _write(self, ids: list[int], prompt: str, continued: bool) -> Iterator[str]:
        for note in unseen(self._codec, prompt, len(ids), self._context):
            self._note(note)
        return _until(self._stops, self._pieces(ids, continued))

    def continuation(self, prompt: str) -> Iterator[str]:
        return self._write(self._codec.text_ids(prompt), prompt, continued=True)

    def answer(self, system: list[Message], turns: list[Message]) -> Iterator[str]:
        """To the last turn. The oldest exchanges are dropped from `turns` until the answer has room."""
        room = self._context - min(self._tokens, self._context // 4)
        while len(ids := self._codec.chat_ids(system + turns)) > room and len(turns) > 1:
            del turns[:2]
        return self._write(ids, turns[-1]["content"], continued=False)

    def reply(self, prompt: str) -> Iterator[str]:
        """The answer, if the model was trained to give one, or else the continuation."""
        if prompt and self._codec.answers:
            return self.answer([], [{"role": "user", "content": prompt}])
        return self.continuation(prompt)


@overload
def generate(
    model: LanguageModel,
    prompt: str,
    tokens: int,
    *,
    temperature: float | None = ...,
    top_k: int | None = ...,
    top_p: float | None = ...,
    min_p: float | None = ...,
    repetition_penalty: float | None = ...,
    seed: int | None = ...,
    stop: Collection[str] = ...,
) -> Iterator[str]: ...
@overload
def generate(
    model: LanguageModel,
    prompt: Sequence[int],
    tokens: int,
    *,
    temperature: float | None = ...,
    top_k: int | None = ...,
    top_p: float | None = ...,
    min_p: float | None = ...,
    repetition_penalty: float | None = ...,
    seed: int | None = ...,
    stop: Collection[int] = ...,
) -> Iterator[int]: ...
def generate(
    model: LanguageModel,
    prompt: str | Sequence[int],
    tokens: int,
    *,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    repetition_penalty: float | None = None,
    seed: int | None = None,
    stop: Collection[Any] = (),
) -> Iterator[str] | Iterator[int]:
    """Up to `tokens` tokens after the prompt, as they are drawn: pieces of text for a text, and ids for ids.

    Text needs a model that was loaded with its tokenizer, or trained by `fit` on a `Text`. One that has a chat format
    answers it, as in `tapegrad sample`, and stops at its end token. A text or an id in `stop` also ends the output,
    and is left out. A temperature of 0 always takes the likeliest. Dropout is on unless the model is in eval mode.
    What is not given is as in the model's generation_config.json, or else a temperature of 0.8 and no other limit.

    >>> config = tg.models.TransformerConfig(vocabulary=10, context=8, layers=1, heads=2, width=8)
    >>> len(list(tg.models.generate(tg.models.Transformer(config), [3, 1, 4], 20, top_k=5)))
    20
    """
    given = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    sampling = Sampling.of(generation_of(model._origin), **given, repetition_penalty=repetition_penalty)
    if isinstance(prompt, str):
        if (codec := own_codec(model)) is None:
            raise InputError("this model came with no tokenizer, so its prompt must be token ids")
        stops = [stop] if isinstance(stop, str) and stop else stop
        if not all(isinstance(each, str) and each for each in stops):
            raise InputError(f"with a text for a prompt, stop takes texts that are not empty, but is {stop!r}")
        writer = Writer(model, codec, sampling, tokens, seed, stops, lambda note: warnings.warn(note, stacklevel=1))
        return writer.reply(prompt)
    try:
        ids = [operator.index(token) for token in prompt]
    except TypeError:
        raise TypeError("the prompt must be a text or one sequence of token ids. generate_batch takes many") from None
    if not ids:
        raise InputError("the prompt needs at least one token")
    start_id = _start_id(model) if len(ids) + tokens > model.config.context else None
    return Sampler(model, sampling, start_id=start_id).alone(ids, tokens, np.random.default_rng(seed), stop)


def _start_id(model: LanguageModel) -> int | None:
    """Token ids need no tokenizer, so one that cannot be read is no error."""
    with contextlib.suppress(ImportError, OSError, ValueError):
        if codec := own_codec(model):
            return codec.tokenizer.start_id
    return None
