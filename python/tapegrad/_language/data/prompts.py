"""A file of prompts: a text with one on each line, or records, which need no answers."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..._support.errors import InputError
from ..._support.terminal import counted
from .options import DataOptions
from .reading.fields import Layout
from .reading.finding import TO_TEST, Finder
from .reading.messages import Chat
from .reading.reader import Item, Reader, Tally
from .reading.records import understand
from .reading.rows import LONGEST_RECORD, RowError
from .reading.values import field_of, is_blank
from .tokens.codec import Codec
from .tokens.formats import TemplateError

# It stands in for an answer that is not there, and for the name of its field.
_ABSENT = "zqAzq"


class PromptOptions(DataOptions):
    needs_answers = False


class Prompt(NamedTuple):
    place: str
    line: int
    chat: Chat  # up to where the assistant answers
    expected: str | None = None

    @property
    def text(self) -> str:
        """What was last said."""
        return str(self.chat.messages[-1]["content"])

    @property
    def is_bare(self) -> bool:
        """Whether that is all there is to it."""
        return len(self.chat.messages) == 1 and not (self.chat.context or self.chat.variables)

    def chat_ids(self, codec: Codec) -> list[int]:
        """As training gives it, with any tools and switches."""
        messages = [*self.chat.messages, {"role": "assistant", "content": _ABSENT}]
        chat = replace(self.chat, messages=messages, scored=[False] * len(self.chat.messages) + [True])
        try:
            given = codec.scribe.rows(chat, Tally())[0][0]
        except (RowError, TemplateError) as error:
            raise InputError(f"{self.place}: {error}") from None
        ids: list[int] = codec.tokenizer.encode_marked([given], [""])[0].tolist()
        return ids or codec.text_ids("")


def _understand(record: dict[str, Any], layout: Layout) -> str | Chat:
    if not layout.text and (not layout.answer or is_blank(field_of(record, layout.answer))):
        record, layout = record | {_ABSENT: _ABSENT}, replace(layout, answer=_ABSENT)
    return understand(record, layout)


def _lines(pieces: Iterable[str], name: object) -> Iterator[str]:
    rest = ""
    for piece in pieces:
        *lines, rest = (rest + piece).split("\n")
        yield from lines
        if len(rest) > LONGEST_RECORD:
            raise InputError(f"{name} has a line of over {LONGEST_RECORD:,} characters, and each line is a prompt")
    yield rest


def _asking(text: str) -> Chat:
    return Chat([{"role": "user", "content": text}], [False])


class Prompts:
    """They are read anew each time, and never held together. `notes` has what is left out, or is not used."""

    def __init__(self, options: PromptOptions) -> None:
        finder = Finder(options)
        self._options, self._sources = options, finder.find(options.sources, TO_TEST)[0]
        # So a fault in the last line is found before any work is done on the first.
        reader = self._reader()
        self.count = sum(1 for item in reader for _ in self._in(item))
        self.notes = [f"left out {counted(len(names), 'file')} {why}" for why, names in finder.left_out.items()]
        self.notes += [
            f"skipped {counted(count, 'row')} {why} (first: {self._sources[file].at(line)})"
            for why, (count, file, line) in reader.tally.skipped.items()
        ]
        self.notes += [f"the field {name[:40]!r} is not used" for name in list(reader.tally.unused)[:12]]

    def _reader(self) -> Reader:
        return Reader(self._sources, self._options, _understand)

    def _in(self, item: Item) -> Iterator[Prompt]:
        source = self._sources[item.file]
        if item.layout is None:
            for number, line in enumerate(_lines(item.pieces, source), 1):
                if text := line.strip():
                    yield Prompt(source.at(number), number, _asking(text))
        elif item.chat is None:
            yield Prompt(source.at(item.line), item.line, _asking("".join(item.pieces)))
        else:
            *messages, answer = item.chat.messages
            if not messages:
                raise InputError(f"{source.at(item.line)}: the chat has an answer, and nothing before it")
            chat = replace(item.chat, messages=messages, scored=[False] * len(messages))
            yield Prompt(
                source.at(item.line), item.line, chat, None if answer["content"] == _ABSENT else answer["content"]
            )

    def __iter__(self) -> Iterator[Prompt]:
        return (prompt for item in self._reader() for prompt in self._in(item))
