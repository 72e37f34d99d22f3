"""From a record's fields to a text or a chat."""

import re
import string
from typing import Any

from .fields import Layout, is_message, plain_name
from .messages import Chat, add_messages
from .rows import EmptyRowError, RowError
from .values import field_of, is_blank, json_of, structure_of, text_of, truth_of

_MESSAGES_IN_A_CELL = re.compile(r"""\s*\[\s*\{\s*["'](role|from|content|value)["']""")


def _refuse_structure(value: Any, name: str) -> None:
    if isinstance(value, dict | list):
        inside = f"{name}.{next(iter(value), 'key') if isinstance(value, dict) else 0}"
        kind = "an object" if isinstance(value, dict) else "a list"
        raise RowError(f"{name!r} holds {kind}, not text. A field flag can name a path into it, as in {inside[:60]!r}")


def _add(chat: Chat, role: str, content: str) -> None:
    chat.messages.append({"role": role, "content": content})
    chat.scored.append(role == "assistant")


def as_messages(value: Any) -> Any:
    """The messages that stand in the place of a prompt or an answer, if any do."""
    if isinstance(value, str):
        value = structure_of(value) if _MESSAGES_IN_A_CELL.match(value) else None
    first = value[0] if isinstance(value, list) and value else value
    is_one = isinstance(first, dict) and (is_message(first) or {"role", "tool_calls"} <= first.keys())
    return value if is_one else None


def _paragraphs(value: Any, name: str) -> list[str]:
    is_several = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return [text_of(each, name) for each in (value if is_several else [value])]


def _choices(record: dict[str, Any], names: tuple[str, ...]) -> str:
    """One a line, under the labels that the record gives them, or else under letters."""
    value = structure_of(record[names[0]]) if len(names) == 1 else {name[-1].upper(): record[name] for name in names}
    if isinstance(value, dict) and isinstance(value.get("text"), list) and isinstance(value.get("label"), list):
        value = dict(zip(map(str, value["label"]), value["text"], strict=False))
    if isinstance(value, list):
        texts = [text_of(each, names[0]) for each in value]
        if len(texts) > len(string.ascii_uppercase) or (texts and re.match(r"\(?[Aa][.):]", texts[0])):
            return "\n".join(texts)
        value = dict(zip(string.ascii_uppercase, texts, strict=False))
    if not isinstance(value, dict):
        return text_of(value, names[0])
    return "\n".join(f"{label}. {text}" for label, each in value.items() if (text := text_of(each, names[0])))


def _add_prompt(chat: Chat, record: dict[str, Any], layout: Layout) -> None:
    values, before = [field_of(record, name) for name in layout.prompt], len(chat.messages)
    if messages := as_messages(values[0]):
        add_messages(chat, messages, layout.prompt[0])
        # Answers inside a prompt are part of what is given.
        chat.scored[before:] = [False] * (len(chat.messages) - before)
        values[0] = chat.messages[-1]["content"]
    else:
        _add(chat, "user", "")
    texts = [text for value, name in zip(values, layout.prompt, strict=True) for text in _paragraphs(value, name)]
    texts += [_choices(record, layout.choices)] if layout.choices else []
    chat.messages[-1]["content"] = "\n\n".join(text for text in texts if text.strip())


def add_answer(chat: Chat, value: Any, name: str) -> None:
    if messages := as_messages(value):
        add_messages(chat, messages, name)
        return
    # Under these names a list holds the answers that would each be right, and SQuAD's object holds such a list.
    if plain_name(name).endswith("s") or (plain_name(name) == "answer" and isinstance(value, list)):
        _refuse_structure(value, name)
    _add(chat, "assistant", text_of(value, name))


def _add_history(chat: Chat, value: Any, name: str) -> None:
    """Alpaca's earlier turns."""
    pairs = [] if is_blank(value) else structure_of(value)
    if as_messages(pairs):
        add_messages(chat, pairs, name)
        return
    if not isinstance(pairs, list) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise RowError(f"{name!r} must be a list of [prompt, answer] pairs. With --prompt-field it is not read")
    for prompt, answer in pairs:
        _add(chat, "user", text_of(prompt, name))
        _add(chat, "assistant", text_of(answer, name))


def add_system(chat: Chat, text: str) -> None:
    """It comes before the chat's own system message, unless that already holds it."""
    if chat.messages and (first := chat.messages[0])["role"] == "system":
        if text.strip() not in first["content"]:
            first["content"] = f"{text}\n\n{first['content']}" if first["content"].strip() else text
    else:
        chat.messages.insert(0, {"role": "system", "content": text})
        chat.scored.insert(0, False)


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    value = structure_of(value)
    objects = [structure_of(each) for each in (value if isinstance(value, list) else [value])]
    if not all(isinstance(each, dict) for each in objects):
        raise RowError(f"{name!r} must be a list of JSON objects")
    json_of(objects, name)
    return objects


def add_extra(chat: Chat, role: str, value: Any, name: str) -> None:
    if role == "tools":
        # Older layouts give the function bare.
        tools = _objects(value, name)
        chat.context[role] = [{"type": "function", "function": tool} if "name" in tool else tool for tool in tools]
    elif role == "documents":
        chat.context[role] = _objects(value, name)
    elif role == "variables":
        chat.variables = _objects(value, name)[0]
    elif role == "label" and str(value).strip().lower() == "false":
        raise RowError(f"{name!r} is false, which marks an answer to avoid. Preferences need 'chosen' and 'rejected'")
    elif role == "weight" and not truth_of(value):
        raise RowError(f"{name!r} is {value!r:.40}, and every example is scored in full")
    elif role == "media":
        raise RowError(f"{name!r} is not text. To learn the text without it, name the fields to use with their flags")


def _trimmed(chat: Chat) -> Chat:
    """Up to the last answer that is scored."""
    if True not in chat.scored:
        has_answer = any(message["role"] == "assistant" for message in chat.messages)
        raise EmptyRowError("no answer that is to be scored" if has_answer else "no assistant turn")
    while not chat.scored[-1]:
        del chat.messages[-1], chat.scored[-1]
    blank = [at for at, message in enumerate(chat.messages) if not message["content"].strip()]
    for at in reversed(blank):
        if (message := chat.messages[at])["role"] == "tool" or "tool_calls" in message:
            continue
        if message["role"] != "system":
            raise EmptyRowError("an empty answer" if message["role"] == "assistant" else "an empty prompt")
        del chat.messages[at], chat.scored[at]
    return chat


def opening(record: dict[str, Any], layout: Layout) -> Chat:
    """All that comes before the record's answer."""
    chat = Chat([], [])
    if layout.history:
        _add_history(chat, record[layout.history], layout.history)
    if layout.messages:
        add_messages(chat, field_of(record, layout.messages), layout.messages)
    else:
        _add_prompt(chat, record, layout)
    return chat


def finished(chat: Chat, record: dict[str, Any], layout: Layout) -> Chat:
    """With what the record has beside its turns."""
    if layout.system and (system := text_of(record[layout.system], layout.system)).strip():
        add_system(chat, system)
    for role, name in layout.extras:
        if not is_blank(record[name]):
            add_extra(chat, role, record[name], name)
    last = _trimmed(chat).messages[-1]
    reasoning = "\n".join(_paragraphs(field_of(record, layout.reasoning), layout.reasoning)) if layout.reasoning else ""
    if reasoning.strip() and "</think>" not in last["content"]:
        last.setdefault("reasoning_content", reasoning)
    return chat


def understand(record: dict[str, Any], layout: Layout) -> str | Chat:
    if layout.text:
        _refuse_structure(value := field_of(record, layout.text), layout.text)
        if not (text := text_of(value, layout.text)).strip():
            raise EmptyRowError("an empty text")
        return text
    chat = opening(record, layout)
    is_unanswered = bool(chat.messages) and chat.messages[-1]["role"] != "assistant"
    if layout.answer and (layout.prompt or (is_unanswered and not is_blank(record[layout.answer]))):
        add_answer(chat, field_of(record, layout.answer), layout.answer)
    return finished(chat, record, layout)
