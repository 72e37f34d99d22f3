"""One pass over the user's files, as documents and chats. Records come in blocks, which any process can read."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ...._support.errors import InputError
from ..options import DataOptions
from ..text import Advance, has_text
from .arrow_rows import arrow_rows
from .fields import Layout, UnknownFieldsError, find_layout
from .json_rows import BrokenArrayError, json_lines, json_rows
from .messages import Chat
from .preferences import Pair, pair_of
from .rows import LONGEST_RECORD, EmptyRowError, Row, RowError
from .sources import COLUMNAR, Source
from .splits import split_named
from .table_rows import BrokenTableError, find_header, settle_dialect, table_rows
from .values import is_blank

# About how many characters a block has.
BLOCK = 1 << 18
Understand: TypeAlias = Callable[[dict[str, Any], Layout], str | Chat]


@dataclass(slots=True)
class Item:
    """A chat, or a document. A text file's pieces can be read only once."""

    file: int
    line: int
    pieces: Iterable[str] = ()
    chat: Chat | None = None
    layout: Layout | None = None  # None for a plain text file
    split: str = ""  # as the record's own field has it
    pair: Pair | None = None  # whose chosen side is `chat`


@dataclass
class Tally:
    """What was not learnt as it stood."""

    # For each reason to skip a row: how many were, and the file and line of the first.
    skipped: dict[str, list[int]] = field(default_factory=dict)
    # The fields with text that were not read, and the flag that would read each.
    unused: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    unknown: str = ""  # the characters that have no token

    def skip(self, reason: str, file: int, line: int, rows: int = 1) -> None:
        self.skipped.setdefault(reason, [0, file, line])[0] += rows

    def count(self, what: str, number: int = 1) -> None:
        self.counts[what] = self.counts.get(what, 0) + number

    def add(self, other: "Tally") -> None:
        for reason, (rows, file, line) in other.skipped.items():
            self.skip(reason, file, line, rows)
        for what, number in other.counts.items():
            self.count(what, number)
        self.unused = other.unused | self.unused if len(self.unused) < 100 else self.unused
        self.unknown = "".join(sorted({*self.unknown, *other.unknown}))


def _holds_text(value: Any) -> bool:
    return any(map(str.isalpha, value[:200])) if isinstance(value, str) else isinstance(value, list | dict)


def _size_of(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_size_of, value.values() if isinstance(value, dict) else value))
    return len(value) + 16 if isinstance(value, str) else 16


@dataclass
class Block:
    """Some records of a file: their rows, or the JSON of them from a line on."""

    source: Source
    file: int
    options: DataOptions
    understand: Understand
    rows: Sequence[Row] = ()
    json: str = ""
    line: int = 1
    tally: Tally = field(default_factory=Tally)

    def reject(self, line: int, error: ValueError) -> None:
        """Counts a row that may be skipped, and refuses any other."""
        empty = isinstance(error, EmptyRowError)
        if not (empty or self.options.skip_bad_rows):
            cure = "" if isinstance(error, UnknownFieldsError) else ". To leave such rows out: --skip-bad-rows"
            raise InputError(f"{self.source.at(line)}: {error}{cure}")
        self.tally.skip(f"with {error if empty else 'a fault'}", self.file, line)

    def _item(self, line: int, record: dict[str, Any], layout: Layout) -> Item:
        content = pair_of(record, layout) if layout.rejected else self.understand(record, layout)
        for name in layout.unused:
            if name not in self.tally.unused and _holds_text(record[name]) and not is_blank(record[name]):
                self.tally.unused[name] = layout.flag_for(name)
        split = split_named(str(record[layout.split])) if layout.split else ""
        if isinstance(content, str):
            return Item(self.file, line, [content], None, layout, split)
        if isinstance(content, Pair):
            return Item(self.file, line, (), content.chosen, layout, split, content)
        return Item(self.file, line, (), content, layout, split)

    def __iter__(self) -> Iterator[Item]:
        layouts: dict[tuple[str, ...], Layout] = {}
        try:
            for line, record in self.rows or json_lines(self.json, self.line):
                try:
                    if isinstance(record, RowError):
                        raise record
                    if (layout := layouts.get(names := tuple(record))) is None:
                        layout = layouts[names] = find_layout(names, self.options)
                    item = self._item(line, record, layout)
                except RowError as error:
                    self.reject(line, error)
                except RecursionError:
                    self.reject(line, RowError("the record is nested too deeply"))
                else:
                    yield item
        except BrokenArrayError as error:
            raise InputError(f"{self.source}, {error}") from None


@dataclass
class Reader:
    sources: Sequence[Source]
    options: DataOptions
    understand: Understand
    advance: Advance | None = None
    tally: Tally = field(default_factory=Tally)

    def __iter__(self) -> Iterator[Item]:
        for file in range(len(self.sources)):
            items = self._items(file)
            if (first := next(items, None)) is None:
                raise self.nothing_in(file)
            yield first
            yield from items

    def nothing_in(self, file: int) -> InputError:
        source, skipped = self.sources[file], self.tally.skipped.items()
        reasons = ", ".join(reason for reason, (_, where, _) in skipped if where == file)
        what = f"has only rows {reasons}" if reasons else "is empty" if source.format == "text" else "has no rows"
        return InputError(
            f"{source} {what}: there is nothing to {'train on' if self.options.needs_answers else 'answer'}"
        )

    def _items(self, file: int) -> Iterator[Item]:
        source = self.sources[file]
        if source.format != "text":
            for block in self.blocks(file):
                yield from block
                self.tally.add(block.tally)
        elif source.path is None or has_text(source.path, source.encoding):
            yield Item(file, 1, pieces=source.read(self.advance))

    def blocks(self, file: int) -> Iterator[Block]:
        source = self.sources[file]
        try:
            if source.path and source.format in COLUMNAR:
                yield from self._gathered(file, arrow_rows(source.path, source.format, self.advance))
            elif source.format == "json":
                yield from self._json_blocks(file)
            else:
                yield from self._gathered(file, self._table_rows(file))
        except (BrokenArrayError, BrokenTableError) as error:
            raise InputError(f"{source}, {error}") from None

    def _block(self, file: int, **contents: Any) -> Block:
        return Block(self.sources[file], file, self.options, self.understand, **contents)

    def _gathered(self, file: int, rows: Iterable[Row]) -> Iterator[Block]:
        gathered, size = list[Row](), 0
        for row in rows:
            gathered.append(row)
            try:
                size += (grown := _size_of(row[1]))
            except RecursionError:
                gathered[-1], grown = (row[0], RowError("the record is nested too deeply")), 0
            if grown > 2 * LONGEST_RECORD:
                gathered[-1] = row[0], RowError(f"the record is longer than {LONGEST_RECORD:,} characters")
            if size >= BLOCK:
                yield self._block(file, rows=gathered)
                gathered, size = [], 0
        if gathered:
            yield self._block(file, rows=gathered)

    def _json_blocks(self, file: int) -> Iterator[Block]:
        """JSON Lines is cut unparsed: only between two records can an object end one line and start the next."""
        pieces, text, line = self.sources[file].read(self.advance), "", 1
        for piece in pieces:
            text += piece
            cut = text.rfind("}\n{") + 2
            if cut < 2 or text.lstrip()[:1] != "{":
                break
            yield self._block(file, json=text[:cut], line=line)
            text, line = text[cut:], line + text.count("\n", 0, cut)
        rows = json_rows(itertools.chain([text], pieces), line)
        head = list(itertools.islice(rows, 2))
        if line == 1 and len(head) == 1 and isinstance(head[0][1], dict) and (inner := self._wrapped(head[0][1])):
            head = [(head[0][0], record) for record in inner]
        yield from self._gathered(file, itertools.chain(head, rows))

    def _wrapped(self, record: dict[str, Any]) -> list[dict[str, Any]]:
        """The records of a file like {"version": 1, "data": [...]}."""
        lists = [v for v in record.values() if isinstance(v, list) and v and all(isinstance(e, dict) for e in v)]
        try:
            find_layout(tuple(record), self.options)
        except RowError as error:
            if isinstance(error, UnknownFieldsError) and len(lists) == 1:
                return lists[0]
        return []

    def _table_rows(self, file: int) -> Iterator[Row]:
        source = self.sources[file]
        header = find_header(source.read(), self.options, "\t" if source.format == "tsv" else ",")
        if not header.names:
            return iter(())
        try:
            find_layout(header.names, self.options)
        except RowError as error:
            numbers = ". Without a header, columns go by number: --prompt-field 1 --answer-field 2"
            hint = numbers if isinstance(error, UnknownFieldsError) else ""
            raise InputError(f"{source.at(max(header.line, 1))}: {error}{hint}") from None
        if header.line > 1:
            self.tally.skip("above the header", file, 1, header.line - 1)
        return table_rows(source.read(self.advance), settle_dialect(source.read, header, self.options.version == 1))
