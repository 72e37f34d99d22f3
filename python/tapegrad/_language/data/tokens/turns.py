"""The one rule for what is scored: what the model would have to write after the prompt that sampling gives it."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..reading.messages import Message
from .dialects import CLOSE, OPEN, Dialect, inline, is_thinking, reasoning_of, shared_start
from .formats import ChatFormat, TemplateError

_PROBE = "zqPzq"
_ASKED = [{"role": "user", "content": "a"}]
# Where the prompt has opened a thought, an answer does not open it again.
_OPENING = re.compile(rf"\A\s*({CLOSE})?{OPEN}\s*")


class Exchange(NamedTuple):
    prompt: str
    reply: str


class NeedsThinking(Exception):
    """The data has reasoning, and the template leaves room for it only with a switch. Its argument is that format."""


def _answer(content: str) -> Message:
    return {"role": "assistant", "content": content}


def _alternatives(spellings: Collection[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)")


@dataclass(frozen=True)
class Turns:
    dialect: Dialect
    specials: re.Pattern[str]
    # The spellings at which the model's own settings stop it, and the one to end with where the format has none.
    stops: tuple[str, ...]
    end: str
    unlearnt: tuple[str, ...] = ()

    @cached_property
    def _after_an_answer(self) -> str:
        with contextlib.suppress(TemplateError):
            return self.dialect.whole(_ASKED, _answer(_PROBE)).partition(_PROBE)[2]
        return ""

    @cached_property
    def closing(self) -> str | None:
        """The special token with which the format ends an answer."""
        after, later = self._after_an_answer, ""
        if not (first := self.specials.match(after.lstrip())):
            return None
        with contextlib.suppress(TemplateError):
            later = self.dialect.prompt([*_ASKED, _answer(_PROBE), *_ASKED]).partition(_PROBE)[2]
        # Some formats close the text and then the turn. What closes only the whole chat is not there later.
        lasting: list[str] = self.specials.findall(shared_start(after, later))
        return next(
            (each for each in lasting if each in self.stops), lasting[-1] if later.startswith(after) else first[0]
        )

    @cached_property
    def tail(self) -> str:
        """What a finished chat has after its last answer's closing token, such as a newline."""
        return self._after_an_answer.partition(self.closing)[2] if self.closing else ""

    @cached_property
    def _stop(self) -> re.Pattern[str]:
        return _alternatives([*self.stops, *filter(None, [self.closing])])

    def _end_without_a_stop(self, history: Sequence[Message], answer: Message, context: Mapping[str, Any]) -> str:
        """In some formats a turn ends where the next role's token begins, which the model's settings then stop at."""
        following = {"role": "tool" if "tool_calls" in answer else "user", "content": _PROBE}
        with contextlib.suppress(TemplateError):
            before = self.dialect.prompt([*history, answer, following], context).rpartition(_PROBE)[0]
            for found in reversed(list(self.specials.finditer(before[-80:]))):
                return found[0] if found[0] in self.stops else self.end
        return self.end

    def _rewritten(self, history: Sequence[Message], context: Mapping[str, Any], prompt: str, whole: str) -> str:
        """The answer's turn, where the finished conversation does not begin as its prompt did."""
        before, found, _ = self.dialect.whole(history, _answer(_PROBE), context).partition(_PROBE)
        if not found:
            raise TemplateError("the model's chat template never writes an assistant's 'content'")
        # The turn's header ends where the prompt, a plain answer and this answer part ways.
        shared = shared_start(before, whole)
        start, last = len(shared_start(prompt, shared)), history[-1]["content"].strip()[-40:] if history else ""
        if last and last in shared[start:]:
            # It moves something among the earlier turns, so the header is found from the question's end.
            start = shared.rindex(last) + len(last)
            start += len(shared_start(prompt.rpartition(last)[2], shared[start:]))
        return whole[start:]

    def _check_reasoning(self) -> None:
        if not self.dialect.can_reason:
            thinking: ChatFormat | None = self.dialect.thinking()
            if thinking:
                raise NeedsThinking(thinking)
            raise TemplateError(
                "the answer has reasoning, but the chat template's prompt has already closed the thought"
            )

    def exchange(self, history: Sequence[Message], answer: Message, context: Mapping[str, Any]) -> Exchange:
        prompt, (reasoning, rest), thought = self.dialect.prompt(history, context), reasoning_of(answer), ""
        if reasoning:
            self._check_reasoning()
        if self.dialect.reasoning == "text" and reasoning and not rest:
            # Some templates write a call only where there is no text.
            thought, answer = inline(answer), {**answer, "content": "", "reasoning_content": ""}
        elif not reasoning and rest != answer["content"] and not self.dialect.can_reason:
            answer = answer | {"content": rest}
        whole = self.dialect.whole(history, answer, context)
        follows = whole.startswith(prompt)
        turn = thought + (whole[len(prompt) :] if follows else self._rewritten(history, context, prompt, whole))
        if (frame := self.dialect.thought) and reasoning.strip() not in turn:
            turn = reasoning.join(frame) + turn
        if is_thinking(prompt):
            turn = _OPENING.sub("", turn)
            turn = turn if CLOSE in turn else f"\n{CLOSE}\n\n{turn}"
        elif not follows and prompt.rstrip().endswith(CLOSE) and not reasoning:
            turn = re.sub(rf"\A\s*({OPEN})?\s*{CLOSE}\s*", "", turn)
        if stop := self._stop.search(turn):
            return Exchange(prompt, turn[: stop.start()] + (self.end if stop[0] in self.unlearnt else stop[0]))
        turn = turn.removesuffix(self._after_an_answer)
        return Exchange(prompt, turn + self._end_without_a_stop(history, answer, context))
