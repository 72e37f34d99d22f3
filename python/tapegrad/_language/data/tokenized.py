"""Tokenising a set of files into the cache, and mapping the result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._support.errors import InputError
from .cache import Entry, Write, cached
from .datasets import Sequences
from .encoding import Encoder, kind_of, mixed
from .options import OF_TRAINING, DataOptions
from .parallel import mapped
from .reading.reader import Block, Item, Reader, Tally, Understand
from .reading.sources import Source
from .tokens.tokenizer import Ids

# Told the stage, and how many of the files' bytes it has been through, out of how many.
Progress: TypeAlias = Callable[[str, int, int], None]


@dataclass
class Files:
    """Sources, and what identifies their content."""

    sources: Sequence[Source]
    options: DataOptions
    understand: Understand
    progress: Progress | None = None
    _stamps: list[tuple[int, int]] = field(init=False)

    def __post_init__(self) -> None:
        self._stamps = [source.stamp() for source in self.sources]

    @cached_property
    def key(self) -> list[Any]:
        options = {
            name: value for name, value in self.options.to_json().items() if name not in ("sources", *OF_TRAINING)
        }
        return [[(source.format, source.digest) for source in self.sources], options]

    @cached_property
    def first(self) -> Item:
        return next(iter(Reader(self.sources, self.options, self.understand)))

    def ends_with(self, item: Item) -> bool:
        """Whether the item is the last file's whole text."""
        return item.layout is None and item.file == len(self.sources) - 1

    def reader(self, stage: str) -> Reader:
        total, done = sum(size for size, _ in self._stamps), 0

        def advance(size: int) -> None:
            nonlocal done
            done += size
            if self.progress:
                self.progress(stage, min(done, total), total)

        return Reader(self.sources, self.options, self.understand, advance)

    @property
    def are_records(self) -> bool:
        return all(source.format != "text" for source in self.sources)

    def check_unchanged(self) -> None:
        """Tokens must never be kept under the key of other content."""
        for source, stamp in zip(self.sources, self._stamps, strict=True):
            if source.stamp() != stamp:
                raise InputError(f"{source} changed while it was being read. Try again when it is complete")


def all_blocks(reader: Reader) -> Iterator[Block]:
    return (block for file in range(len(reader.sources)) for block in reader.blocks(file))


@dataclass(frozen=True)
class Tokenized:
    files: Files
    entry: Entry

    @property
    def ids(self) -> Ids:
        """A text's tokens, or the packed tokens of examples."""
        return np.frombuffer(self.entry.payload, self.entry.about["type"], self.entry.about["tokens"])

    @property
    def index(self) -> NDArray[np.int64]:
        """As `Encoded` has it. It is empty unless every file holds records."""
        return np.frombuffer(self.entry.payload, "<i8", offset=self.ids.nbytes).reshape(-1, self.entry.about["columns"])

    @cached_property
    def tally(self) -> Tally:
        return Tally(**self.entry.about["tally"])

    @cached_property
    def sequences(self) -> Sequences:
        lengths, first_scored = self.index.T[:2]
        return Sequences(self.ids, np.cumsum(lengths) - lengths, lengths, first_scored)


def _records(reader: Reader, encoder: Encoder, index: list[bytes]) -> Iterator[Ids]:
    used = set()
    for encoded in mapped(encoder, all_blocks(reader)):
        reader.tally.add(encoded.tally)
        used |= {encoded.file} if encoded.records else set()
        index.append(encoded.index.astype("<i8").tobytes())
        yield encoded.ids
    for file in set(range(len(reader.sources))) - used:
        raise reader.nothing_in(file)


def _with_text_files(files: Files, reader: Reader, encoder: Encoder) -> Iterator[Ids]:
    for item in reader:
        if item.chat:
            raise mixed(files.sources[item.file].at(item.line), kind_of(item), "text")
        yield from encoder.text_file(iter(item.pieces), files.ends_with(item), reader.tally)


def tokenize(files: Files, encoder: Encoder) -> Tokenized:
    def build(write: Write) -> dict[str, Any]:
        reader, index, tokens = files.reader("tokenising"), list[bytes](), 0
        for ids in _records(reader, encoder, index) if files.are_records else _with_text_files(files, reader, encoder):
            write(ids.astype(encoder.dtype, copy=False).tobytes())
            tokens += len(ids)
        if encoder.examples and not tokens:
            raise InputError(f"{files.sources[0]} has no usable example: every row was skipped")
        for lines in index:
            write(lines)
        files.check_unchanged()
        return {"type": encoder.dtype.str, "tokens": tokens, "columns": 4, "tally": vars(reader.tally)}

    codec = encoder.codec.to_json()
    read = ("tokenizer", "stops", *(("chat", "system", "unlearnt") if encoder.examples else ()))
    key = ["tokens", files.key, [codec[name] for name in read], encoder.kind, encoder.as_text]
    return Tokenized(files, cached(key, build))
