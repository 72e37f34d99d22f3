"""Completing many prompts at once."""

import hashlib
import operator
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..._support.errors import InputError
from ..._support.settings import COUNT, Range, checked
from ..data import Codec, Message
from ..data.tokens.tokenizer import Decoder
from .bundle import own_codec
from .model import LanguageModel
from .opening import generation_of
from .sampling import Draft, Sampling
from .writing import sampler_for, unseen


@dataclass(frozen=True)
class Completion:
    """What `generate_batch` drew after one prompt.

    `ids` has every token that was drawn, an end token included, and `text` is theirs up to any stop. It is empty if the
    model has no tokenizer. `finished` is false if the limit on tokens ended it.

    >>> config = tg.models.TransformerConfig(vocabulary=10, context=8, layers=1, heads=2, width=8)
    >>> [completion] = tg.models.generate_batch(tg.models.Transformer(config), [[3, 1]], 4)
    >>> completion.prompt_ids, len(completion.ids), completion.finished
    ([3, 1], 4, False)
    """

    prompt_ids: list[int]
    ids: list[int]
    text: str
    finished: bool


class Request(NamedTuple):
    ids: list[int]
    tokens: int  # the most to draw
    continued: bool = False  # whether its text goes on from the prompt's, or is an answer
    # Is given the text so far, and may end it.
    is_hopeless: Callable[[str], bool] | None = None


@dataclass(eq=False)
class _Draft(Draft):
    request: Request
    decoder: Decoder | None
    drawn: list[int] = field(default_factory=list)
    text: str = ""
    finished: bool = False

    def write(self, piece: str, stops: Collection[str]) -> None:
        before, self.text = len(self.text), self.text + piece
        if found := [at for stop in stops if (at := self.text.find(stop, max(0, before - len(stop)))) >= 0]:
            self.text, self.decoder, self.finished = self.text[: min(found)], None, True

    def take(self, token: int, stop_ids: Collection[int], stops: Collection[str]) -> None:
        self.drawn.append(token)
        if token in stop_ids:
            self.finished = True
        elif self.decoder:
            self.write(self.decoder.push(token), stops)
        if self.finished or (self.request.is_hopeless and self.request.is_hopeless(self.text)):
            self.left = 0


def complete(
    model: LanguageModel,
    codec: Codec | None,
    requests: Iterable[Request],
    sampling: Sampling,
    seed: int | None = None,
    stop: Collection[str | int] = (),
    most_rows: int | None = None,
) -> Iterator[Completion]:
    """In order, a batch at a time, so that any number of requests take no more memory than a few."""
    sampler, entropy = sampler_for(model, codec, sampling), np.random.SeedSequence(seed).entropy
    stops = [each for each in stop if isinstance(each, str)]
    stop_ids = {each for each in stop if not isinstance(each, str)} | (codec.stop_ids if codec else set())
    repeats = Counter[int]()

    def draft(request: Request) -> _Draft:
        # A prompt's draws depend on itself and on how often it has come before, and not on what else is asked.
        key = int.from_bytes(hashlib.blake2b(np.array(request.ids, "<i8").tobytes(), digest_size=8).digest())
        repeats[key] += 1
        random = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(key, repeats[key])))
        decoder = codec.tokenizer.stream(request.ids if request.continued else ()) if codec else None
        return _Draft(list(request.ids), request.tokens, random, request, decoder)

    for batch in sampler.batches(map(draft, requests), most_rows):
        for each, token in sampler.tokens(batch):
            each.take(token, stop_ids, stops)
        for each in batch:
            if each.decoder:
                each.write(each.decoder.finish(), stops)
            yield Completion(list(each.request.ids), each.drawn, each.text, each.finished)


def _is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(value.get(name), str) for name in ("role", "content"))


def _request(prompt: Any, tokens: int, codec: Codec | None, context: int) -> Request:
    if not isinstance(prompt, Iterable) or isinstance(prompt, Mapping | bytes):
        raise TypeError(f"a prompt is a text, a list of messages or a list of token ids, but one is {prompt!r:.60}")
    if not isinstance(prompt, str) and not any(isinstance(each, Mapping) for each in prompt):
        if not (ids := [operator.index(token) for token in prompt]):
            raise InputError("a prompt needs at least one token")
        return Request(ids, tokens)
    if codec is None:
        raise InputError("this model came with no tokenizer, so its prompts must be token ids")
    if isinstance(prompt, str) and not (prompt and codec.answers):
        text, request = prompt, Request(codec.text_ids(prompt), tokens, continued=True)
    else:
        chat = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        if not all(map(_is_message, chat)) or chat[-1]["role"] == "assistant":
            raise InputError("a chat's messages each need a role and a content, and the last cannot be the assistant's")
        text, request = "".join(each["content"] for each in chat), Request(codec.chat_ids(chat), tokens)
    for note in unseen(codec, text, len(request.ids), context):
        warnings.warn(note, stacklevel=1)
    return request


def generate_batch(
    model: LanguageModel,
    prompts: Iterable[str | Sequence[Message] | Sequence[int]],
    tokens: int,
    *,
    samples: int = 1,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    repetition_penalty: float | None = None,
    seed: int | None = None,
    stop: Collection[str | int] = (),
) -> list[Completion]:
    """`generate` for many prompts: `samples` completions of the first, then of the second, and so on.

    A prompt is a text, a list of messages or a list of token ids. Each completion ends after `tokens` tokens, at the
    end token of a model that has its tokenizer, or at a text or an id in `stop`. What prompts share at their start is
    read once, and memory does not grow with their number. With a `seed`, a prompt's completions are the same
    whichever others are beside it, but for rounding.

    >>> config = tg.models.TransformerConfig(vocabulary=10, context=8, layers=1, heads=2, width=8)
    >>> found = tg.models.generate_batch(tg.models.Transformer(config), [[3, 1, 4], [2]], 5, samples=2, seed=0)
    >>> [(each.prompt_ids, len(each.ids)) for each in found]
    [([3, 1, 4], 5), ([3, 1, 4], 5), ([2], 5), ([2], 5)]
    """
    if isinstance(prompts, str):
        raise TypeError("generate_batch takes a list of prompts, and not one text")
    tokens, samples = checked("tokens", tokens, int, Range(0, 2**63 - 1)), checked("samples", samples, int, COUNT)
    given = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    sampling = Sampling.of(generation_of(model._origin), **given, repetition_penalty=repetition_penalty)
    codec = own_codec(model)
    stop = [each if isinstance(each, str) else operator.index(each) for each in ([stop] if type(stop) is str else stop)]
    if "" in stop or (codec is None and any(isinstance(each, str) for each in stop)):
        raise InputError(f"stop takes ids, and texts that are not empty if the model has a tokenizer, but is {stop!r}")
    requests = [_request(prompt, tokens, codec, model.config.context) for prompt in prompts]
    return list(complete(model, codec, (each for each in requests for _ in range(samples)), sampling, seed, stop))
