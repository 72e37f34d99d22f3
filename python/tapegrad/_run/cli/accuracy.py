"""How many of a data set's answers a model gives exactly, and how many its base does."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ... import _core
from ..._language.data import Codec, Dataset
from ..._language.models import adapter_off
from ..._language.models.bundle import Bundle, open_base
from ..._language.models.model import LanguageModel
from ..._language.models.opening import Base
from ..._support.errors import InputError, MissingExtra
from ..._support.files import atomic_write, check_writable
from ..._support.terminal import counted
from ..train.answers import Question, likeliest, prompts_of, questions_in

# A wrong answer that is to be read goes on for this many characters more than the right one has.
_WORTH_READING = 200


def check_replaceable(path: Path) -> None:
    """Only answers may make way for answers, and that is known before any are drawn."""
    if path.exists() and not path.is_file():
        raise InputError(f"--answers takes a file's name, and {path} is a folder or a device")
    if path.exists() and path.stat().st_size:
        with contextlib.suppress(OSError, TypeError, ValueError), path.open("rb") as file:
            if {"prompt", "expected", "answer", "exact"} <= set(json.loads(file.readline(1 << 24))):
                return
        raise InputError(f"{path} already exists, and holds no answers of an earlier eval: choose another name")
    check_writable(path.parent)


@dataclass
class Marks:
    """For each question: whether it was answered exactly, and the answer if those are kept."""

    right: list[bool]
    texts: list[str]

    @property
    def share(self) -> float | None:
        return sum(self.right) / len(self.right) if self.right else None


class Exam:
    """The marks of the `model`, and of its `base` where that has sat too."""

    def __init__(self, dataset: Dataset, codec: Codec, keeps_texts: bool, most_rows: int | None) -> None:
        self._dataset, self._codec, self._keeps_texts = dataset, codec, keeps_texts
        self._most_rows = most_rows
        self._cut = sum(not question.is_whole for question in questions_in(dataset, codec))
        self.model = Marks([], [])
        self.base: Marks | None = None

    def _questions(self) -> Iterator[Question]:
        return (question for question in questions_in(self._dataset, self._codec) if question.is_whole)

    def _marks(self, model: LanguageModel) -> Marks:
        marks, keeps = Marks([], []), self._keeps_texts
        requests = (each.request(len(each.expected) + _WORTH_READING if keeps else 0) for each in self._questions())
        for question, completion in zip(
            self._questions(), likeliest(model, self._codec, requests, self._most_rows), strict=True
        ):
            marks.right.append(question.is_answered_by(completion))
            if keeps:
                marks.texts.append(completion.text)
        return marks

    def sit(self, bundle: Bundle[Codec], note: Callable[[str], None]) -> None:
        """A model whose every weight was tuned gives those up, so that it and its base need not fit together."""
        model, device = bundle.model, bundle.model.device
        self.model = self._marks(model)
        if bundle.lora:
            with adapter_off(model):
                self.base = self._marks(model)
        elif bundle.base:
            for parameter in model.parameters():
                parameter.data = parameter.new_empty(0)
            try:
                self.base = self._marks(self._opened(bundle.base, device))
            except (InputError, MissingExtra, OSError) as error:
                note(f"The base model, {bundle.base.source}, could not be measured: {error}")

    def _opened(self, base: Base, device: _core.device) -> LanguageModel:
        found = open_base(base, device)
        if not found.codec.tokenizer.agrees_with(self._codec.tokenizer):
            raise InputError("it now has another tokenizer")
        return found.model

    def figures(self) -> dict[str, float | None]:
        figures = {"exact": self.model.share, "answers": len(self.model.right), "cut_answers": self._cut}
        return figures | ({"base_exact": self.base.share} if self.base else {})

    def summary(self) -> str:
        lines = [
            f"{whose}{marks.share:.1%} exactly right: {sum(marks.right):,} of {counted(len(marks.right), 'answer')}"
            for whose, marks in (("", self.model), ("its base has ", self.base))
            if marks and marks.right
        ]
        if self._cut:
            lines.append(f"that leaves out {counted(self._cut, 'answer')} cut to the context: raise --context")
        return "\n".join(lines)

    def write(self, path: Path) -> None:
        with atomic_write(path) as file:
            prompts = prompts_of(self._questions(), self._codec)
            for at, (question, prompt) in enumerate(zip(self._questions(), prompts, strict=True)):
                line: dict[str, object] = {"prompt": prompt, "expected": question.expected}
                line |= {"answer": self.model.texts[at], "exact": self.model.right[at]}
                if self.base:
                    line |= {"base": self.base.texts[at], "base_exact": self.base.right[at]}
                file.write(f"{json.dumps(line, ensure_ascii=False)}\n".encode())
