"""All that a model needs to read and write text: its tokenizer and its chat format."""

import contextlib
import datetime
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ...._support.errors import InputError, MissingExtra
from ...._support.files import write_text
from ..reading.messages import Message
from .conversations import Scribe
from .dialects import CLOSE, OPEN, dialect_of
from .formats import FORMATS, ChatFormat, PlainFormat, TemplateFormat, before_template, quoted
from .library import LibraryTokenizer, with_special_tokens
from .pretrained import TOKEN_NAMES, USUAL_ENDS, Pretrained, read_pretrained
from .simple import ByteTokenizer, CharacterTokenizer
from .tokenizer import Tokenizer
from .turns import Turns


def plain_format(tokenizer: Tokenizer) -> PlainFormat:
    return PlainFormat(tokenizer.roles.get("start", ""), tokenizer.roles.get("end", ""))


def _tokenizer_from_json(stored: dict[str, Any]) -> Tokenizer:
    match stored["kind"]:
        case "characters":
            return CharacterTokenizer(stored["characters"], stored["roles"])
        case "bytes":
            return ByteTokenizer(stored["roles"])
        case "bpe" | "pretrained" as kind:
            return LibraryTokenizer(stored["definition"], stored["roles"], kind)
    raise ValueError(f"its kind is {stored['kind']!r}, so it needs a newer tapegrad")


def _with_specials(tokenizer: Tokenizer, spellings: Collection[str]) -> Tokenizer:
    if tokenizer.specials.keys() >= set(spellings):
        return tokenizer
    return LibraryTokenizer(with_special_tokens(tokenizer.definition(), spellings), tokenizer.roles, tokenizer.kind)


def _added_tokens(tokenizer: Tokenizer) -> dict[str, int]:
    return {entry["content"]: entry["id"] for entry in tokenizer.definition()["added_tokens"]}


def _role_tokens(tokenizer: Tokenizer, chat: ChatFormat) -> list[str]:
    """The added tokens that part the turns. Where they are not marked special, a user's text could pass for one."""
    ordinary = _added_tokens(tokenizer).keys() - tokenizer.specials.keys() - {OPEN, CLOSE}
    turns, written = [{"role": role, "content": "a"} for role in ("system", "user", "assistant", "user")], ""
    for messages in (turns, turns[1:]) if ordinary else ():
        with contextlib.suppress(InputError, MissingExtra):
            written += dialect_of(chat).prompt(messages)
    return [spelling for spelling in ordinary if spelling in written and spelling.strip()[:1] in ("<", "[")]


@dataclass(frozen=True, eq=False)
class Codec:
    tokenizer: Tokenizer
    chat: ChatFormat | None = None
    answers: bool = False  # it was trained here on conversations, so a prompt is a question
    stops: tuple[int, ...] = ()  # the ids at which a pretrained model's settings end a text
    settings: dict[str, Any] = field(default_factory=dict)  # a pretrained model's tokenizer_config.json, for export
    generation: dict[str, Any] = field(default_factory=dict)  # and its generation_config.json
    system: str | None = None  # for a chat that has no system message
    unlearnt: tuple[str, ...] = ()  # special tokens that the model cannot tell from others, and so cannot write
    gguf: dict[str, Any] = field(default_factory=dict)  # the rest of a GGUF file's tokenizer, for export

    @classmethod
    def from_folder(cls, folder: Path) -> Self:
        """From a Hugging Face folder, or from a tokenizer.json and the files beside it."""
        return cls.of(read_pretrained(folder / "tokenizer.json" if folder.is_dir() else folder))

    @classmethod
    def of(cls, found: Pretrained) -> Self:
        tokenizer: Tokenizer = found.tokenizer
        chat = None
        if template := found.template:
            named = {
                name: text for name, text in found.settings.items() if name.endswith("_token") and type(text) is str
            }
            chat = TemplateFormat(template, named, str(datetime.date.today()) if "strftime_now" in template else None)
            tokenizer = _with_specials(tokenizer, _role_tokens(tokenizer, chat))
        return cls(tokenizer, chat, False, tuple(found.stops), found.settings, found.generation)

    def template(self) -> str:
        """The chat format with its system message, for other tools."""
        assert self.chat
        system = quoted([{"role": "system", "content": self.system}])
        default = f"{{% if messages[0]['role'] != 'system' %}}{{% set messages = {system} + messages %}}{{% endif %}}"
        return before_template(default if self.system else "", self.chat.jinja())

    def save(self, folder: Path) -> None:
        """Writes the files from which transformers loads the tokenizer and the chat format."""
        named = {TOKEN_NAMES[role]: spelling for role, spelling in self.tokenizer.roles.items()}
        own = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
        settings = (self.settings or own) | named | ({"chat_template": self.template()} if self.chat else {})
        write_text(folder / "tokenizer.json", json.dumps(self.tokenizer.definition(), ensure_ascii=False))
        write_text(folder / "tokenizer_config.json", json.dumps(settings, ensure_ascii=False, indent=2) + "\n")

    def to_json(self) -> dict[str, Any]:
        return {
            **{"tokenizer": self.tokenizer.to_json(), "chat": self.chat.to_json() if self.chat else None},
            **{"answers": self.answers, "stops": list(self.stops), "settings": self.settings},
            **{"generation": self.generation, "system": self.system, "unlearnt": list(self.unlearnt)},
            **({"gguf": self.gguf} if self.gguf else {}),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        try:
            tokenizer, chat = _tokenizer_from_json(stored["tokenizer"]), None
            if stored["chat"] is not None:
                values = dict(stored["chat"])
                chat = FORMATS[values.pop("kind")](**values)
                if not all(type(values[name]) is str for name in values.keys() - {"tokens", "today", "variables"}):
                    raise TypeError("its chat format holds something other than text")
            stops, system = tuple(map(int, stored["stops"])), stored.get("system")
            rest = (
                dict(stored.get("generation", {})),
                system and str(system),
                tuple(map(str, stored.get("unlearnt", ()))),
                dict(stored.get("gguf", {})),
            )
            return cls(tokenizer, chat, bool(stored["answers"]), stops, dict(stored["settings"]), *rest)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise InputError(f"the stored tokenizer cannot be read: {cause}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_json, (self.to_json(),)

    def markup(self) -> dict[str, int]:
        """The added tokens that an answer may hold or end with, by their spellings."""
        template, stops = self.chat.jinja() if self.chat else "", {self.tokenizer.end_id, *self.stops}
        return {
            spelling: token
            for spelling, token in _added_tokens(self.tokenizer).items()
            if spelling.strip() and (token in stops or spelling in (OPEN, CLOSE, *USUAL_ENDS) or spelling in template)
        }

    def without(self, unlearnt: Collection[str]) -> Self:
        """Answers then spell those tokens out as text, and end with one that the model has learnt, if there is any."""
        endings = {token: spelling for spelling, token in self.markup().items() if spelling not in unlearnt}
        own = (self.tokenizer.end_id, *self.stops, *(token for token, text in endings.items() if text in USUAL_ENDS))
        if not unlearnt or (ending := next((token for token in own if token in endings), None)) is None:
            return self
        tokenizer = _with_specials(self.tokenizer, [*unlearnt, endings[ending]])
        return replace(self, tokenizer=tokenizer, stops=tuple(sorted({*self.stops, ending})), unlearnt=tuple(unlearnt))

    @cached_property
    def turns(self) -> Turns:
        tokenizer = self.tokenizer
        spellings = {token: spelling for spelling, token in tokenizer.specials.items()}
        stops = tuple(spellings[token] for token in (tokenizer.end_id, *self.stops) if token in spellings)
        end = next((stop for stop in stops if stop not in self.unlearnt), "")
        dialect = dialect_of(self.chat or plain_format(tokenizer))
        return Turns(dialect, tokenizer.special_pattern, stops, end, self.unlearnt)

    @cached_property
    def scribe(self) -> Scribe:
        return Scribe(self.turns, self.tokenizer, self.system)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        closing = self.tokenizer.specials.get(self.turns.closing or "") if self.chat else None
        return frozenset(token for token in (self.tokenizer.end_id, *self.stops, closing) if token is not None)

    def is_marked_up(self, text: str) -> bool:
        """Whether a text is already in a pretrained model's format: a special token begins or ends one of its lines."""
        found = self.tokenizer.special_pattern.finditer(text) if self.tokenizer.kind == "pretrained" else ()
        edges = ((text[max(each.start() - 8, 0) : each.start()], text[each.end() : each.end() + 8]) for each in found)
        return any(before.rstrip(" ")[-1:] in "\n" or after.lstrip(" ")[:1] in "\n" for before, after in edges)

    def _marked_ids(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode_marked([text], [""])[0].tolist()
        return ids

    def text_ids(self, text: str) -> list[int]:
        """A text to continue. With none, the model starts as it would after another text, or on a new line."""
        tokenizer = self.tokenizer
        ids = self._marked_ids(_whole(text)) if self.is_marked_up(text) else tokenizer.encode(text)
        ids = ids if tokenizer.start_id is None or ids[:1] == [tokenizer.start_id] else [tokenizer.start_id, *ids]
        return ids or ((tokenizer.encode("\n") or [0]) if tokenizer.end_id is None else [tokenizer.end_id])

    def chat_ids(self, messages: Sequence[Message]) -> list[int]:
        """A conversation, up to where the assistant answers."""
        messages = [message | {"content": _whole(message["content"])} for message in messages]
        return self._marked_ids(self.scribe.prompt(messages)) or self.text_ids("")


def _whole(text: str) -> str:
    """A command line may hold bytes that are no characters."""
    return text.encode(errors="replace").decode()
