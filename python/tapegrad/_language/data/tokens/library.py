"""Any tokenizer.json, run by the `tokenizers` library."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from ...._support.errors import InputError, import_extra
from .chunks import CHUNK, encode_in_chunks
from .tokenizer import BREAK, OWN_ROLES, Ids, Tokenizer, added_token

_LARGEST_ID = 1 << 30


class _Engine:
    """The library's two interfaces as one: transformers needs a version before 1.0, and pip installs a later one."""

    def __init__(self, definition: dict[str, Any]) -> None:
        library = import_extra("tokenizers", "tokenizers", "a BPE or pretrained tokenizer")
        # Dropout would give other tokens each time.
        model = definition["model"] | ({"dropout": None} if "dropout" in definition["model"] else {})
        try:
            self.tokenizer = library.Tokenizer.from_str(
                json.dumps(definition | {"model": model, "padding": None, "truncation": None})
            )
            self._compiled = hasattr(self.tokenizer, "compile")
            if self._compiled:
                self.tokenizer = self.tokenizer.compile()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic is no Exception, and its class cannot be imported.
            raise InputError(f"tokenizers {library.__version__} cannot load this tokenizer: {error}") from None

    def encode(self, text: str, *, marked: bool = False) -> list[int]:
        if not text.isascii():
            text = text.encode(errors="replace").decode()
        try:
            if self._compiled:
                encoding = self.tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=not marked)
            else:
                self.tokenizer.encode_special_tokens = not marked
                encoding = self.tokenizer.encode(text, add_special_tokens=False)
        except Exception as error:
            raise InputError(f"the tokenizer cannot encode the text {text[:40]!r}: {error}") from None
        ids: list[int] = encoding.ids
        return ids

    def encode_all_marked(self, texts: list[str]) -> list[Ids]:
        try:
            if self._compiled:
                # Its batches would start threads, beside the workers that already fill the cores.
                encodings = (self.tokenizer.encode(text, add_special_tokens=False) for text in texts)
                return [cast(Ids, np.from_dlpack(encoding.ids_dlpack)) for encoding in encodings]
            self.tokenizer.encode_special_tokens = False
            lists = [encoding.ids for encoding in self.tokenizer.encode_batch(texts, add_special_tokens=False)]
        except Exception:  # One at a time, the text at fault is named.
            lists = [self.encode(text, marked=True) for text in texts]
        return [np.array(ids, np.uint32) for ids in lists]


def _joined(parts: Iterable[Ids]) -> Ids:
    return np.concatenate([np.empty(0, np.uint32), *parts], dtype=np.uint32, casting="unsafe")


def vocabulary_of(definition: dict[str, Any]) -> dict[str, int]:
    """Every token's id by its spelling."""
    entries = definition["model"]["vocab"]
    vocabulary = entries if isinstance(entries, dict) else {entry[0]: token for token, entry in enumerate(entries)}
    return vocabulary | {entry["content"]: entry["id"] for entry in definition.get("added_tokens") or []}


def with_special_tokens(definition: dict[str, Any], spellings: Iterable[str]) -> dict[str, Any]:
    """The definition with these tokens marked as special. One that it lacks takes the next id."""
    vocabulary = vocabulary_of(definition)
    added = {entry["content"]: entry for entry in definition.get("added_tokens") or []}
    for spelling in spellings:
        if spelling not in vocabulary:
            vocabulary[spelling] = max(vocabulary.values()) + 1
        added[spelling] = added.get(spelling, added_token(spelling, vocabulary[spelling])) | {"special": True}
    return definition | {"added_tokens": sorted(added.values(), key=lambda entry: entry["id"])}


class LibraryTokenizer(Tokenizer):
    """The library is imported when text first passes through, so a model loads without it."""

    def __init__(self, definition: dict[str, Any], roles: dict[str, str], kind: str = "pretrained") -> None:
        self._definition, self.kind = definition, kind
        vocabulary, model = vocabulary_of(definition), definition["model"]
        if not all(type(token) is int and 0 <= token < _LARGEST_ID for token in vocabulary.values()):
            raise ValueError("a token's id is not a whole number below 2^30")
        self._unknown_id = model.get("unk_id", vocabulary.get(model.get("unk_token")))
        self._is_known: dict[str, bool] = {}
        self._marked = lru_cache(4096)(lambda text: self._engine.encode(text, marked=True))
        added = definition.get("added_tokens") or []
        specials = {entry["content"]: entry["id"] for entry in added if entry["special"] and entry["content"]}
        self._spellings = {token: spelling for spelling, token in specials.items() if token != self._unknown_id}
        # After this token, a text is encoded as if in the middle of another.
        anchors = (entry["content"] for entry in added if entry["content"] in specials and not entry.get("rstrip"))
        self._anchor = next(anchors, "")
        super().__init__(max(vocabulary.values()) + 1, specials, roles)

    @cached_property
    def _engine(self) -> _Engine:
        engine = _Engine(self._definition)
        for spelling, token in self.specials.items():
            if engine.tokenizer.token_to_id(spelling) != token:
                raise InputError(f"the tokenizer gives {spelling!r} the id {token}, which does not follow its others")
        return engine

    def _encode_text(self, text: str) -> list[int]:
        ids = self._engine.encode(text)
        if self._spellings.keys().isdisjoint(ids):
            return ids
        # A Unigram or word-level vocabulary finds special tokens by itself, so spell those out.
        spelt = {token: self._spelt_out(self._spellings[token]) for token in self._spellings.keys() & ids}
        return [part for token in ids for part in spelt.get(token, [token])]

    def _spelt_out(self, spelling: str) -> list[int]:
        return self._engine.encode(spelling[:-1]) + self._engine.encode(spelling[-1])

    def encode_pieces(self, pieces: Iterable[str]) -> Iterator[Ids]:
        return (np.array(ids, np.uint32) for ids in encode_in_chunks(pieces, self._encode_text))

    def encode_marked_pieces(self, pieces: Iterable[str], lead: str = "") -> Iterator[Ids]:
        """As `encode_pieces`, but a special token's spelling is that token."""
        chunks = encode_in_chunks(pieces, lambda text: self._engine.encode(text, marked=True), lead)
        return (np.array(ids, np.uint32) for ids in chunks)

    def joins(self, lead: str, text: str) -> bool:
        before = self._marked(lead)
        # A word's later letters seldom bear on this, and without them the answer is nearly always at hand.
        return (
            self._marked(
                lead + (text[:1] if text[:1].isalnum() and not lead[-1:].isalnum() else text[:8]).replace(BREAK, "")
            )[: len(before)]
            != before
        )

    def _in_fragments(self, text: str, lead: str) -> Iterator[Ids]:
        """A spelling that is cut in two cannot be found."""
        for number, fragment in enumerate(text.split(BREAK)):
            lead = self._anchor if number or self.joins(lead, fragment) else lead
            yield from self.encode_marked_pieces([fragment], lead)

    def encode_marked(self, texts: Sequence[str], leads: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        usual = [
            lead + text if len(text) <= CHUNK and BREAK not in text else ""
            for text, lead in zip(texts, leads, strict=True)
        ]
        parts = self._engine.encode_all_marked(usual)
        for at, (text, lead, whole, ids) in enumerate(zip(texts, leads, usual, parts, strict=True)):
            if whole and not lead:
                continue
            before = self._marked(lead)
            if whole and ids[: len(before)].tolist() == before:
                parts[at] = ids[len(before) :]
            else:
                parts[at] = _joined(self._in_fragments(text, self._anchor if whole else lead))
        return _joined(parts), np.fromiter(map(len, parts), np.int64, len(parts))

    def unknown(self, text: str) -> str:
        characters = set(text)
        for character in characters.difference(self._is_known):
            ids = self._engine.encode(character)
            self._is_known[character] = self._unknown_id not in ids if ids else character.isspace()
        return "".join(sorted(character for character in characters if not self._is_known[character]))

    def decode(self, ids: Iterable[int]) -> str:
        known = [int(token) for token in ids if 0 <= token < len(self)]
        return str(self._engine.tokenizer.decode(known, skip_special_tokens=True))

    def with_roles(self, roles: Iterable[str]) -> Self:
        new = {role: OWN_ROLES[role] for role in roles if role not in self.roles}
        return type(self)(with_special_tokens(self._definition, new.values()), self.roles | new, self.kind)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "roles": self.roles, "definition": self._definition}

    def definition(self) -> dict[str, Any]:
        return self._definition
