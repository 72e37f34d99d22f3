"""The held-out prompts with which a run ends: the base's answer, the model's own, and the expected one."""

import contextlib
import json
from collections.abc import Callable, Iterator

from ..._language.models import adapter_off
from ..._language.models.completions import Request
from ..._support.files import write_text
from ..._support.terminal import printable
from ..train.answers import likeliest, prompts_of, questions_in
from ..train.language import Design
from ..train.trainer import Trainer

_PROMPTS, _TOKENS = 4, 80
_SHOWN_CHARACTERS = 300


@contextlib.contextmanager
def dispensable(what: str, note: Callable[[str], None]) -> Iterator[None]:
    """For what only illustrates a run, and so must not fail it."""
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        note(f"Could not write {what}: {str(error) or type(error).__name__}")


def _one_line(text: str, keeps_end: bool) -> str:
    text = text.strip()
    if len(text) > _SHOWN_CHARACTERS:
        text = f"[...] {text[-_SHOWN_CHARACTERS:]}" if keeps_end else f"{text[:_SHOWN_CHARACTERS]} [...]"
    return printable(text).replace("\n", "\\n")


class HeldOut:
    """It has no `questions` if the data has none, or if nothing is held out."""

    def __init__(self, trainer: Trainer, design: Design) -> None:
        assert trainer.job.bundle
        self._bundle, self._codec, self._file = trainer.job.bundle, design.corpus.codec, trainer.folder.answers
        asks = design.validation and self._codec.answers
        found = list(questions_in(design.validation, self._codec, _PROMPTS)) if design.validation and asks else []
        self.questions = found[:: max(1, len(found) // _PROMPTS)][:_PROMPTS]

    def _answers(self) -> list[str]:
        requests = [Request(question.ids, _TOKENS) for question in self.questions]
        found = likeliest(self._bundle.model, self._codec, requests)
        return [each.text if each.finished else f"{each.text} [...]" for each in found]

    def _save(self, **answers: list[str]) -> list[dict[str, str]]:
        prompts = prompts_of(self.questions, self._codec)
        lines = [
            {
                "prompt": prompt,
                **{name: texts[at] for name, texts in answers.items() if texts},
                "expected": each.expected,
            }
            for at, (prompt, each) in enumerate(zip(prompts, self.questions, strict=True))
        ]
        write_text(self._file, "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in lines))
        return lines

    def ask_base(self) -> None:
        """Before the first step. Where every weight is tuned, that is the one time that the base is in memory."""
        if self.questions and self._bundle.base and not self._bundle.lora:
            self._save(base=self._answers())

    def _bases(self) -> list[str]:
        if self._bundle.lora:
            with adapter_off(self._bundle.model):
                return self._answers()
        # A run that was resumed may since have been given other prompts.
        with contextlib.suppress(OSError, LookupError, TypeError, ValueError):
            saved = {line["prompt"]: line["base"] for line in map(json.loads, self._file.read_bytes().splitlines())}
            return [str(saved[prompt]) for prompt in prompts_of(self.questions, self._codec)]
        return []

    def show(self) -> None:
        lines = self._save(base=self._bases(), answer=self._answers())
        print(printable(f"Its likeliest answers to held-out prompts, which are also in {self._file}:"))
        for line in lines:
            print()
            for name, text in line.items():
                label = "tuned" if name == "answer" and self._bundle.base else name
                print(f"{label:<10}{_one_line(text, name == 'prompt')}")
