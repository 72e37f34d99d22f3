"""From a record's fields to a pair of answers, of which one is preferred."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .fields import Layout
from .messages import Chat, Message
from .records import add_answer, as_messages, finished, opening
from .rows import EmptyRowError, RowError
from .values import field_of, is_blank, structure_of, text_of

# A transcript as Anthropic's hh-rlhf writes it.
_TRANSCRIPT, _SPEAKER = re.compile(r"\s*Human: "), re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")
_LAST_WORD = re.compile(r"\s+\S*\Z")
# The most characters by which a shared start is cut back, so as to end with a whole word.
_LONGEST_WORD = 40


class Texts(NamedTuple):
    """A pair as plain text, in which each answer goes straight on from the prompt."""

    prompt: str
    chosen: str
    rejected: str


@dataclass(slots=True)
class Pair:
    """Two chats that part ways at an answer. Nothing before that is scored."""

    chosen: Chat
    rejected: Chat
    # If the record has nothing but these.
    texts: Texts | None = None
    # Whether it is two texts that begin alike, and so asks no question.
    is_text: bool = False


def _is_transcript(text: Any) -> bool:
    return isinstance(text, str) and bool(_TRANSCRIPT.match(text)) and "\n\nAssistant:" in text


def _turns(transcript: str) -> list[Message]:
    parts = _SPEAKER.split(transcript)[1:]
    return [{"role": role, "content": text.strip()} for role, text in zip(parts[::2], parts[1::2], strict=True)]


def _parted(chosen: str, rejected: str) -> Texts:
    """The prompt is what two whole texts begin with."""
    shared = os.path.commonprefix([chosen, rejected])  # noqa: RUF071 (they are no paths)
    if _is_transcript(shared):
        edge = shared.rindex("\n\nAssistant:") + len("\n\nAssistant:")
    else:
        word = _LAST_WORD.search(shared, max(len(shared) - _LONGEST_WORD, 0))
        edge = word.start() if word else len(shared)
    return Texts(shared[:edge], chosen[edge:], rejected[edge:])


def _unwrapped(record: dict[str, Any], layout: Layout) -> tuple[dict[str, Any], Layout]:
    """OpenAI's layout has the messages and the tools inside its `input`."""
    inner = structure_of(field_of(record, name := layout.prompt[0])) if layout.prompt else None
    if not isinstance(inner, dict) or "messages" not in inner:
        return record, layout
    extras = (*layout.extras, ("tools", f"{name}.tools"))
    return record | {name: inner["messages"], f"{name}.tools": inner.get("tools")}, replace(layout, extras=extras)


def _answer_in(value: Any) -> Any:
    """A table's cell may spell one message, as ShareGPT's pairs have."""
    return as_messages(structure_of(value)) or value


def _has_prompt(record: dict[str, Any], layout: Layout) -> bool:
    return any(not is_blank(field_of(record, name)) for name in (*layout.prompt, layout.messages) if name)


def _system_of(chat: Chat) -> Chat:
    messages = [message for message in chat.messages[:1] if message["role"] == "system"]
    return Chat(messages, [False] * len(messages))


def _side(record: dict[str, Any], layout: Layout, name: str) -> Chat:
    """An answer goes on from the prompt. A whole chat holds the prompt itself, which some files give again."""
    chat, own = opening(record, layout) if _has_prompt(record, layout) else Chat([], []), Chat([], [])
    add_answer(own, field_of(record, name), name)
    if chat.messages and own.messages[0]["role"] != "assistant":
        asked = [each["content"].strip() for each in chat.messages if each["role"] == "user"]
        if asked and any(each["role"] == "user" and asked[-1] in each["content"] for each in own.messages):
            chat = Chat([], []) if own.messages[0]["role"] == "system" else _system_of(chat)
        elif chat.messages[-1]["role"] == "user":
            raise RowError(f"{name!r} is a whole chat, and the record's prompt is not in it")
    elif chat.messages and chat.messages[-1]["role"] == "assistant":
        raise RowError(f"the prompt ends with an answer, so {name!r} would answer nothing")
    return finished(Chat(chat.messages + own.messages, chat.scored + own.scored), record, layout)


def _score_from_the_fork(chosen: Chat, rejected: Chat) -> None:
    sides = zip(chosen.messages, rejected.messages, strict=False)
    if (fork := next((at for at, (one, other) in enumerate(sides) if one != other), None)) is None:
        raise EmptyRowError("equal answers" if chosen.messages == rejected.messages else "an empty answer")
    for chat in chosen, rejected:
        if chat.messages[fork]["role"] != "assistant":
            raise RowError(f"the two chats first differ in a {chat.messages[fork]['role']}'s turn, not in an answer")
        chat.scored[:fork] = [False] * fork
        if True not in chat.scored:
            raise EmptyRowError("no answer that is to be scored")
    if all(message["role"] == "system" for message in chosen.messages[:fork]):
        raise EmptyRowError("an empty prompt")


def pair_of(record: dict[str, Any], layout: Layout) -> Pair:
    record, layout = _unwrapped(record, layout)
    assert layout.answer
    assert layout.rejected
    names, texts, is_text = (layout.answer, layout.rejected), None, False
    values = [_answer_in(field_of(record, name)) for name in names]
    record = record | dict(zip(names, values, strict=True))
    if any(value in (None, [], "") for value in values):
        raise EmptyRowError("an empty answer")
    answers = [text_of(value, name) for value, name in zip(values, names, strict=True) if not as_messages(value)]
    if len(answers) == 2 and not layout.messages:
        if answers[0] == answers[1]:
            raise EmptyRowError("equal answers")
        if not layout.prompt or (all(map(_is_transcript, answers)) and not _has_prompt(record, layout)):
            texts = _parted(*answers)
            if not texts.prompt.strip():
                raise RowError("no field is known as the prompt, nor do the two begin alike. Give --prompt-field")
            is_text, layout = not _is_transcript(texts.prompt), replace(layout, prompt=("their start",))
            record = record | {"their start": texts.prompt, names[0]: texts.chosen, names[1]: texts.rejected}
        elif isinstance(prompt := field_of(record, layout.prompt[0]), str) and not as_messages(prompt):
            texts = Texts(text_of(prompt, layout.prompt[0]), *answers)
    if texts and _is_transcript(texts.prompt) and texts.prompt.rstrip().endswith("\n\nAssistant:"):
        said = zip(names, (_turns(f"Assistant:{answer}") for answer in texts[1:]), strict=True)
        record = record | {layout.prompt[0]: _turns(texts.prompt)[:-1], **dict(said)}
    chosen, rejected = (_side(record, layout, name) for name in names)
    _score_from_the_fork(chosen, rejected)
    # A system message, a history or a second field of the prompt would be lost from the texts.
    if texts and not _is_transcript(texts.prompt):
        texts = texts._replace(prompt=chosen.messages[0]["content"]) if len(chosen.messages) == 2 else None
    has_more = chosen.context or chosen.variables or chosen.messages[0]["role"] == "system"
    return Pair(chosen, rejected, None if has_more else texts, is_text)
