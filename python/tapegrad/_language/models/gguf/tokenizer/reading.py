"""A GGUF file's tokenizer, as a tokenizer.json that gives llama.cpp's tokens."""

import contextlib
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from ....._support.errors import InputError, MissingExtra
from ....data import Codec
from ....data.tokens.formats import TemplateFormat
from ....data.tokens.library import LibraryTokenizer
from ....data.tokens.pretrained import Pretrained
from ....data.tokens.tokenizer import added_token
from . import vocabulary as _v
from .splitting import BYTE_LEVEL, SPLITTINGS
from .vocabulary import KEY, SPACE

_T = TypeVar("_T")

# Gemma has 262,144 tokens of under 2 million characters, and half a million merges.
_MOST_TOKENS, _MOST_MERGES, _MOST_CHARACTERS = 1 << 19, 1 << 20, 1 << 22
_LONGEST_TOKEN, _MOST_ADDED_CHARACTERS, _LONGEST_TEMPLATE = 1 << 10, 1 << 20, 1 << 17
_NAMES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_SENTENCEPIECE_IDS = {"unk_token": 0, "bos_token": 1, "eos_token": 2}
_LARGE = (f"{KEY}tokens", f"{KEY}merges")


class _Keys:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.metadata = metadata

    def get(self, key: str, kind: type[_T]) -> _T | None:
        if (value := self.metadata.get(key)) is not None and type(value) is not kind:
            raise ValueError(f"{key} is not of the type {kind.__name__}")
        return value

    def flag(self, name: str, default: bool) -> bool:
        return default if (value := self.get(KEY + name, bool)) is None else value

    def strings(self, name: str, most: int) -> list[str]:
        if not isinstance(values := self.metadata.get(KEY + name), list):
            raise ValueError(f"{KEY}{name} is missing, or no list of strings")
        if len(values) > most:
            raise ValueError(f"it has {len(values):,} {name}, and {most:,} is the most")
        return values

    def numbers(self, name: str, count: int | None, kinds: str) -> list[Any] | None:
        if (values := self.metadata.get(KEY + name)) is None:
            return None
        if not isinstance(values, np.ndarray) or values.dtype.kind not in kinds or not np.isfinite(values).all():
            raise ValueError(f"{KEY}{name} is no list of {'finite' if 'f' in kinds else 'whole'} numbers")
        if len(values) > _MOST_TOKENS or count not in (None, len(values)):
            raise ValueError(f"{KEY}{name} has {len(values):,} entries, which does not fit the tokens")
        return list(values.tolist())


def _is_text(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _tokens(keys: _Keys) -> tuple[list[str], list[int]]:
    """With their types, and without the padding at their end."""
    tokens = [text or f"[EMPTY_{token}]" for token, text in enumerate(keys.strings("tokens", _MOST_TOKENS))]
    types = keys.numbers("token_type", len(tokens), "iu") or [_v.NORMAL] * len(tokens)
    if len(longest := max(tokens, key=len, default="")) > _LONGEST_TOKEN:
        raise ValueError(f"a token has {len(longest):,} characters, and {_LONGEST_TOKEN:,} is the most")
    if sum(map(len, tokens)) > _MOST_CHARACTERS:
        raise ValueError(f"its tokens have over {_MOST_CHARACTERS:,} characters")
    if not _is_text("".join(tokens)):
        raise ValueError(f"token {next(at for at, text in enumerate(tokens) if not _is_text(text))} is not UTF-8")
    if len(set(tokens)) < len(tokens):
        raise ValueError(f"it has the token {Counter(tokens).most_common(1)[0][0][:40]!r} more than once")
    if strange := set(types).difference(range(_v.NORMAL, _v.BYTE + 1)):
        raise ValueError(f"a token has the unknown type {min(strange)}")
    while tokens and tokens[-1] == _v.padding(len(tokens) - 1) and types[len(tokens) - 1] != _v.NORMAL:
        tokens.pop()
    if not tokens:
        raise ValueError("it has no tokens")
    return tokens, types[: len(tokens)]


def _listed_merges(keys: _Keys, vocabulary: dict[str, int]) -> list[str]:
    merges = keys.strings("merges", _MOST_MERGES)
    for merge in merges:
        left, _, right = merge.partition(" ")
        if " " in right or left not in vocabulary or right not in vocabulary or left + right not in vocabulary:
            raise ValueError(f"the merge {merge[:40]!r} does not join two tokens into a third")
    # Of a merge that comes twice, llama.cpp takes the first rank, and `tokenizers` the last.
    return list(dict.fromkeys(merges))


def _scored_merges(keys: _Keys, vocabulary: dict[str, int], types: list[int]) -> list[list[str]]:
    scores = keys.numbers("scores", len(keys.metadata[f"{KEY}tokens"]), "iuf")
    products = [text for text, token in vocabulary.items() if types[token] == _v.NORMAL and len(text) > 1]
    if scores is None or (len(products) > 1 and len({scores[vocabulary[text]] for text in products}) == 1):
        raise ValueError("its tokens have no scores, or all the same one, so the order of its merges is lost")
    tokens = list(vocabulary)
    # The vocabulary's own strings are shared, where slices would be copies.
    merges = [
        [tokens[vocabulary[left]], tokens[vocabulary[right]]]
        for left, right in islice(_v.splits(products, vocabulary), _MOST_MERGES + 1)
    ]
    if len(merges) > _MOST_MERGES:
        raise ValueError(f"its tokens make over {_MOST_MERGES:,} merges")
    # Among equals SentencePiece takes the leftmost, which in a run of spaces has the longest left half.
    merges.sort(key=lambda pair: -len(pair[0]))
    merges.sort(key=lambda pair: -scores[vocabulary[pair[0] + pair[1]]])
    return merges


def _spaces_marked(prefix: bool) -> dict[str, Any]:
    """With `prefix`, a space goes before the text and after every added token, as in llama.cpp."""
    marking = [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE}]
    decoding: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": SPACE}, "content": " "}]
    decoding += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if prefix:
        marking.insert(0, {"type": "Prepend", "prepend": SPACE})
        decoding.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    normalizer = {"type": "Sequence", "normalizers": marking} if prefix else marking[0]
    return {"normalizer": normalizer, "pre_tokenizer": None, "decoder": {"type": "Sequence", "decoders": decoding}}


def _pipeline(keys: _Keys, kind: str, vocabulary: dict[str, int], types: list[int]) -> tuple[dict[str, Any], bool]:
    """A tokenizer.json's steps, and whether a text begins with the start token."""
    model, name = {"type": "BPE", "vocab": vocabulary}, keys.get(f"{KEY}pre", str)
    if kind == "llama":
        pieces = model | {"merges": _scored_merges(keys, vocabulary, types), "byte_fallback": True}
        return _spaces_marked(keys.flag("add_space_prefix", True)) | {"model": pieces}, keys.flag("add_bos_token", True)
    if kind == "gemma4" or (kind, name) == ("gpt2", "gemma4"):
        pieces = model | {"merges": _listed_merges(keys, vocabulary), "byte_fallback": True}
        return _spaces_marked(False) | {"model": pieces}, True
    if kind != "gpt2":
        raise ValueError(f"its kind is {kind[:40]!r}, and only gpt2, llama and gemma4 are supported")
    if name in (None, "", "default"):
        raise ValueError(f"it has no {KEY}pre to say how words are split: convert it with a newer llama.cpp")
    if not (splitting := SPLITTINGS.get(name or "")):
        raise ValueError(f"{KEY}pre is {name!r:.40}, which is not supported. These are: {', '.join(SPLITTINGS)}")
    pieces = model | {"merges": _listed_merges(keys, vocabulary), "ignore_merges": splitting.ignore_merges}
    steps = {"normalizer": None, "pre_tokenizer": splitting.step(), "decoder": BYTE_LEVEL, "model": pieces}
    return steps, keys.flag("add_bos_token", splitting.add_bos)


def _spelling(keys: _Keys, name: str, tokens: list[str]) -> str | None:
    if (token := keys.get(f"{KEY}{name}_token_id", int)) is None:
        return None
    if 0 <= token < len(tokens):
        return tokens[token]
    # Some files pad with a row that has no token, or with -1.
    if name in ("padding", "unknown"):
        return None
    raise ValueError(f"{KEY}{name}_token_id is {token:,}, and there are {len(tokens):,} tokens")


def _ends(keys: _Keys, tokens: list[str], kinds: dict[str, int], template: str) -> list[str]:
    """The tokens at which llama.cpp stops, but for those that are ordinary text to this model, such as HTML's </s>."""
    listed = keys.numbers("eos_token_ids", None, "iu") or []
    if not all(0 <= token < len(tokens) for token in listed):
        raise ValueError(f"{KEY}eos_token_ids has an id that no token has")
    named = [*(_spelling(keys, name, tokens) for name in ("eos", "eot", "eom")), *(tokens[token] for token in listed)]
    usual = [text for text in _v.ENDS if text in kinds and (kinds[text] == _v.CONTROL or text in template)]
    return list(dict.fromkeys([*filter(None, named), *usual]))


def _added(keys: _Keys, kinds: dict[str, int], special: set[str]) -> list[dict[str, Any]]:
    strips = bool(_v.PHI3.search(keys.get("general.name", str) or ""))
    added: list[dict[str, Any]] = [
        added_token(text, token)
        | {"special": kind != _v.USER_DEFINED or text in special, "rstrip": strips and text not in _v.PHI3_UNSTRIPPED}
        for token, (text, kind) in enumerate(kinds.items())
        if kind in (_v.UNKNOWN, _v.CONTROL, _v.USER_DEFINED) or text in special
    ]
    if sum(len(entry["content"]) + 8 for entry in added) > _MOST_ADDED_CHARACTERS:
        raise ValueError(f"its {len(added):,} control and user-defined tokens are too many, or too long")
    return added


def _starting_with(spelling: str, token: int) -> dict[str, Any]:
    """A tokenizer.json's `post_processor`, so that transformers starts a text so too."""
    start = {"SpecialToken": {"id": spelling, "type_id": 0}}
    one, other = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    known = {spelling: {"id": spelling, "ids": [token], "tokens": [spelling]}}
    layouts = {"single": [start, one], "pair": [start, one, start, other]}
    return {"type": "TemplateProcessing", **layouts, "special_tokens": known}


def generation_in(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The model's own sampling settings, as generation_config.json has them."""
    given = {name: metadata.get(_v.SAMPLING + key) for name, key in _v.SAMPLING_KEYS.items()}
    # To llama.cpp a negative temperature or top_k is zero.
    return {
        name: max(value, 0)
        for name, value in given.items()
        if isinstance(value, int if name == "top_k" else int | float)
        and type(value) is not bool
        and math.isfinite(value)
    }


def _kept(keys: _Keys) -> dict[str, Any]:
    """What a tokenizer.json has no place for, so that it can be written again as it came."""
    count = len(keys.metadata[f"{KEY}tokens"])
    lists = {"token_type": (count, "iu"), "scores": (count, "iuf"), "eos_token_ids": (None, "iu")}
    lists["suppress_tokens"] = None, "iu"
    kept = {KEY + name: values for name, form in lists.items() if (values := keys.numbers(name, *form))}
    for key, value in keys.metadata.items():
        is_short = type(value) is str and len(value) <= _LONGEST_TEMPLATE and _is_text(value)
        is_number = type(value) in (bool, int, float) and abs(value) < 2**31
        if key.startswith(("tokenizer.", _v.SAMPLING)) and key not in _LARGE and (is_short or is_number):
            kept[key] = value
    return kept


def _starting_chats(codec: Codec) -> Codec:
    if (start := codec.tokenizer.roles.get("start")) and isinstance(codec.chat, TemplateFormat):
        # A template that cannot run is refused when a chat needs it.
        with contextlib.suppress(InputError, MissingExtra):
            if not codec.scribe.prompt([{"role": "user", "content": "a"}]).startswith(start):
                return replace(codec, chat=replace(codec.chat, template=_v.with_start(codec.chat.template)))
    return codec


def _codec(keys: _Keys, kind: str) -> Codec:
    template = keys.get(_v.TEMPLATE, str) or ""
    if len(template) > _LONGEST_TEMPLATE or not _is_text(template):
        raise ValueError(f"its chat template is not UTF-8, or has over {_LONGEST_TEMPLATE:,} characters")
    tokens, types = _tokens(keys)
    vocabulary, kinds = {text: token for token, text in enumerate(tokens)}, dict(zip(tokens, types, strict=True))
    definition, starts = _pipeline(keys, kind, vocabulary, types)
    named = {
        name: tokens[token] for name, token in _SENTENCEPIECE_IDS.items() if kind == "llama" and token < len(tokens)
    }
    named |= {name: text for name, key in _NAMES.items() if (text := _spelling(keys, key, tokens))}
    ends = _ends(keys, tokens, kinds, template)
    if ends:
        named.setdefault("eos_token", ends[0])
    if starts and "bos_token" not in named:
        raise ValueError(f"it begins each text with a start token, and has no {KEY}bos_token_id")
    # These ids are often defaults that nobody set, and must not make an ordinary token special.
    for name in ("unk_token", "pad_token", *(() if starts else ["bos_token"])):
        if kinds.get(named.get(name, "")) == _v.NORMAL and named[name] not in ends:
            del named[name]
    roles = {role: named[name] for role, name in (("end", "eos_token"), ("pad", "pad_token")) if name in named}
    definition |= {"version": "1.0", "added_tokens": _added(keys, kinds, {*named.values(), *ends})}
    definition["post_processor"] = None
    if starts:
        roles["start"] = named["bos_token"]
        definition["post_processor"] = _starting_with(roles["start"], vocabulary[roles["start"]])
    if "unk_token" in named and definition["model"].get("byte_fallback"):
        definition["model"] |= {"unk_token": named["unk_token"], "fuse_unk": True}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False, **named}
    stops = [vocabulary[text] for text in ends]
    found = Pretrained(LibraryTokenizer(definition, roles), template, settings, generation_in(keys.metadata), stops)
    codec = replace(Codec.of(found), answers=bool(template), gguf=_kept(keys))
    return _starting_chats(codec)


def codec_of(metadata: Mapping[str, Any], source: object = "the file") -> Codec | None:
    """None if the file has no tokenizer. `source` names it in errors."""
    try:
        keys = _Keys(metadata)
        kind = keys.get(f"{KEY}model", str)
        return None if kind is None or kind in ("none", "no_vocab") else _codec(keys, kind)
    except ValueError as error:
        raise InputError(f"cannot read the tokenizer of {source}: {error}") from None
