"""The ways to write a conversation out as one text, in which special tokens are spelt."""

import datetime
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from typing import Any, ClassVar

from ...._support.errors import InputError, import_extra
from ..reading.messages import Message


class TemplateError(InputError):
    """A chat format cannot write one conversation."""


@dataclass(frozen=True)
class ChatFormat(ABC):
    kind: ClassVar[str]

    @abstractmethod
    def render(self, messages: Sequence[Message], asking: bool, context: Mapping[str, Any] = {}) -> str:
        """With `asking`, the text ends where the assistant's next turn begins. `context` may have `tools`."""

    @abstractmethod
    def jinja(self) -> str:
        """The same format, as a chat template for other tools."""

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}


def literal(value: object) -> str:
    """Jinja reads JSON's texts, numbers, lists and objects alike."""
    return json.dumps(value, ensure_ascii=False)


def quoted(value: object) -> str:
    """As `literal`, but a rare control character stands for itself, since llama.cpp's Jinja has no escape for it."""
    return re.sub(r"\\(?:u(....)|.)", lambda found: chr(int(found[1], 16)) if found[1] else found[0], literal(value))


@dataclass(frozen=True)
class PlainFormat(ChatFormat):
    """Each turn is its role, a colon and a newline, then its text. An assistant's ends with the end token.

    Tools come first, as a turn with one a line. Each call is a line of JSON between tags.
    """

    kind = "plain"
    start: str
    end: str

    def _turn(self, message: Message) -> str:
        if message["role"] != "assistant":
            return f"{message['role'].capitalize()}:\n{message['content']}"
        calls = [f"<tool_call>{literal(call['function'])}</tool_call>" for call in message.get("tool_calls", ())]
        return "Assistant:\n" + "\n".join(filter(None, [message["content"], *calls])) + self.end

    def render(self, messages: Sequence[Message], asking: bool, context: Mapping[str, Any] = {}) -> str:
        tools = ["\n".join(["Tools:", *map(literal, context["tools"])])] if context.get("tools") else []
        return self.start + "\n\n".join([*tools, *map(self._turn, messages), *(["Assistant:\n"] if asking else [])])

    def jinja(self) -> str:
        return (
            "{{ " + literal(self.start) + " }}{% if tools %}Tools:{% for tool in tools %}"
            "{{ '\\n' + (tool | tojson) }}{% endfor %}{{ '\\n\\n' }}{% endif %}{% for message in messages %}"
            "{% if not loop.first %}{{ '\\n\\n' }}{% endif %}"
            "{{ (message['role'] | capitalize) + ':\\n' + (message['content'] or '') }}"
            "{% for call in message['tool_calls'] or [] %}{% if message['content'] or not loop.first %}{{ '\\n' }}"
            "{% endif %}<tool_call>{{ call['function'] | tojson }}</tool_call>{% endfor %}"
            "{% if message['role'] == 'assistant' %}{{ " + literal(self.end) + " }}{% endif %}{% endfor %}"
            "{% if add_generation_prompt %}{{ '\\n\\nAssistant:\\n' }}{% endif %}"
        )


@dataclass(frozen=True)
class SeparatorFormat(ChatFormat):
    """`prompt SEP answer END`. A system message is a line before the prompt."""

    kind = "separator"
    start: str
    separator: str
    end: str

    def _endings(self) -> dict[str, str]:
        return {"system": "\n", "user": self.separator, "tool": self.separator, "assistant": self.end}

    def render(self, messages: Sequence[Message], asking: bool, context: Mapping[str, Any] = {}) -> str:
        endings = self._endings()
        return self.start + "".join(message["content"] + endings[message["role"]] for message in messages)

    def jinja(self) -> str:
        return (
            "{{ " + literal(self.start) + " }}{% set endings = " + literal(self._endings())
            + " %}{% for message in messages %}{{ message['content'] + endings[message['role']] }}{% endfor %}"
        )  # fmt: skip


@lru_cache(maxsize=4)
def _compiled(template: str) -> Callable[[dict[str, Any]], str]:
    import_extra("jinja2", "tokenizers", "a model's chat template")
    from .sandbox import compiled

    return compiled(template)


@dataclass(frozen=True)
class TemplateFormat(ChatFormat):
    """A model's own template. `today` is fixed, so that one which prints the date gives a resumed run the same text."""

    kind = "template"
    template: str
    tokens: dict[str, str]
    today: str | None = None
    # Its switches, such as `enable_thinking`.
    variables: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def _given(self) -> dict[str, Any]:
        return {**self.tokens, "tools": None, "documents": None, **self.variables, "strftime_now": self._date}

    def render(self, messages: Sequence[Message], asking: bool, context: Mapping[str, Any] = {}) -> str:
        render = _compiled(self.template)
        try:
            return render({**self._given, **context, "messages": list(messages), "add_generation_prompt": asking})
        except InputError:
            raise
        except Exception as error:  # A template is a program, and can fail in any way.
            raise TemplateError(f"the model's chat template refuses the conversation: {error}") from None

    def _date(self, pattern: str) -> str:
        return datetime.date.fromisoformat(self.today or "").strftime(pattern)

    def jinja(self) -> str:
        defaults = (
            f"{{% set {name} = {name} if {name} is defined else {literal(value)} %}}"
            for name, value in self.variables.items()
        )
        return before_template("".join(defaults), self.template)


def before_template(statements: str, template: str) -> str:
    """Jinja drops the newline that follows a statement, so the template's own first one must not be that."""
    return f"{statements}\n{template}" if statements else template


FORMATS: dict[str, type[ChatFormat]] = {kind.kind: kind for kind in (PlainFormat, SeparatorFormat, TemplateFormat)}
