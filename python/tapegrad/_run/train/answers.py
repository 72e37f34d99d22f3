"""Asking a model the questions in some examples, and comparing its answers with theirs."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._language.data import Codec, Dataset
from ..._language.models.completions import Completion, Request, complete
from ..._language.models.model import LanguageModel
from ..._language.models.sampling import Sampling
from .evaluation import evaluating

# The tokens that a right answer may spend on white space around it, and on its end.
_SPARE_TOKENS = 16
_PROBE = "zqPzq"


class Question(NamedTuple):
    ids: list[int]
    expected: str  # without the white space around it
    # An answer that was cut to the context has lost its end, so no other can be judged by it.
    is_whole: bool

    def is_answered_by(self, completion: Completion) -> bool:
        return completion.finished and completion.text.strip() == self.expected

    def _is_lost(self, at_least: int, text: str) -> bool:
        may_match = self.expected.startswith(text.lstrip()) or text.strip() == self.expected
        return len(text) >= at_least and not may_match

    def request(self, at_least: int = 0) -> Request:
        """It ends once it can no longer match, and has so many characters. No token holds less than a byte."""
        tokens = max(len(self.expected.encode()) + _SPARE_TOKENS, at_least)
        return Request(self.ids, tokens, is_hopeless=partial(self._is_lost, at_least))


def questions_in(dataset: Dataset, codec: Codec, most: int | None = None) -> Iterator[Question]:
    """One for each scored answer, of `most` rows if given. A later one in a chat follows the chat's own answers."""
    for ids, scored in dataset.examples(most):
        for start, end in np.flatnonzero(np.diff(scored, prepend=False, append=False)).reshape(-1, 2):
            answer = ids[start:end].tolist()
            is_whole = answer[-1] in codec.stop_ids
            if start:
                expected = codec.tokenizer.decode(answer[:-1] if is_whole else answer).strip()
                yield Question(ids[:start].tolist(), expected, is_whole)


def prompts_of(questions: Iterable[Question], codec: Codec) -> Iterator[str]:
    """As the model reads them, less what the chat format puts around every question."""
    decode = codec.tokenizer.decode
    before, _, after = decode(codec.chat_ids([{"role": "user", "content": _PROBE}])).partition(_PROBE)
    return (decode(question.ids).removeprefix(before).removesuffix(after) for question in questions)


def likeliest(
    model: LanguageModel, codec: Codec, requests: Iterable[Request], most_rows: int | None = None
) -> Iterator[Completion]:
    """By greedy generation, whatever the model's own settings say."""
    with evaluating(model):
        yield from complete(model, codec, requests, Sampling(temperature=0), most_rows=most_rows)
