"""A tokenizer and its chat format as GGUF metadata, from which llama.cpp gets the same tokens."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ....._support.errors import InputError
from ....data import Codec
from ....data.tokens.definitions import byte_spellings
from ....data.tokens.formats import TemplateError, TemplateFormat, before_template, quoted
from ....data.tokens.library import LibraryTokenizer, vocabulary_of
from ....data.tokens.simple import CharacterTokenizer
from . import vocabulary as _v
from .splitting import SPLITTINGS, name_of, steps_of
from .vocabulary import KEY, SPACE

_ASKED = [{"role": "user", "content": "a"}]
_BYTE = re.compile("<0x[0-9A-F]{2}>")
_MARKING = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
_PREPENDING = {"type": "Prepend", "prepend": SPACE}
# What SentencePiece's converters give a token that is no merge's product.
_NO_SCORE = -1e9


def _refuse(problem: str) -> InputError:
    return InputError(f"llama.cpp cannot tokenise as this model does: {problem}")


def _definition(codec: Codec) -> dict[str, Any]:
    if not isinstance(tokenizer := codec.tokenizer, CharacterTokenizer):
        return tokenizer.definition()
    if not tokenizer.characters.isascii():
        beyond = next(character for character in tokenizer.characters if not character.isascii())
        raise _refuse(f"its tokens are characters, and {beyond!r} is not ASCII. Train with --tokenizer bpe or bytes")
    # Each is then one byte.
    spellings = byte_spellings()
    model = {"type": "BPE", "merges": []}
    vocabulary = {spellings[ord(character)]: token for token, character in enumerate(tokenizer.characters)}
    steps = {"pre_tokenizer": SPLITTINGS["gpt-2"].step(), "model": model | {"vocab": vocabulary}}
    return tokenizer.definition() | steps


def _pairs(definition: dict[str, Any]) -> list[tuple[str, ...]]:
    return [tuple(merge.split(" ") if isinstance(merge, str) else merge) for merge in definition["model"]["merges"]]


def _merges(definition: dict[str, Any]) -> list[str]:
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in definition["model"]["merges"]]
    if any(merge.count(" ") != 1 for merge in merges):
        raise _refuse("a merge has a space in it")
    return merges


def _tokens(codec: Codec, definition: dict[str, Any], rows: int) -> tuple[list[str], list[int]]:
    tokens, types = list(map(_v.padding, range(rows))), [_v.UNUSED] * rows
    model, added = definition["model"], {entry["content"]: entry for entry in definition.get("added_tokens") or []}
    has_bytes, template = model.get("byte_fallback"), codec.chat.jinja() if codec.chat else ""
    for text, token in vocabulary_of(definition).items():
        if token >= rows:
            # Some tokenizers list a token for images, say, that their text model has no row for.
            if text not in added or token in (codec.tokenizer.start_id, *codec.stop_ids) or text in _prompt(codec):
                raise InputError(f"the token {text!r} has the id {token}, and the model has only {rows} embeddings")
            continue
        tokens[token], types[token] = text, _v.BYTE if has_bytes and _BYTE.fullmatch(text) else _v.NORMAL
        if text in added and added[text]["special"]:
            types[token] = _v.UNKNOWN if text == model.get("unk_token") and text not in template else _v.CONTROL
        # A run of SentencePiece's spaces is found by merging, since no text spells it so.
        elif text in added and not (has_bytes and not text.strip(SPACE)):
            types[token] = _v.USER_DEFINED
    if len(set(tokens)) < rows or "" in tokens:
        raise _refuse("a token is empty, or is spelt like padding")
    return tokens, types


def _prompt(codec: Codec) -> str:
    with contextlib.suppress(TemplateError):
        return codec.scribe.prompt(_ASKED) if codec.chat else ""
    return ""


def _unmerged(definition: dict[str, Any], tokens: list[str]) -> int:
    """How many tokens are other tokens to a BPE that takes the opposite view of `ignore_merges`."""
    flipped = definition | {
        "model": definition["model"] | {"ignore_merges": not definition["model"].get("ignore_merges")}
    }
    one, other = LibraryTokenizer(definition, {}), LibraryTokenizer(flipped, {})
    texts = [one.decode([token]) for token in range(min(len(one), len(tokens)))]
    _, lengths = one.encode_marked(texts, [""] * len(texts))
    return int((lengths != other.encode_marked(texts, [""] * len(texts))[1]).sum())


def _byte_level(definition: dict[str, Any], tokens: list[str], notes: list[str]) -> dict[str, Any]:
    ignores, normalizers = bool(definition["model"].get("ignore_merges")), steps_of(definition.get("normalizer"))
    if not (name := name_of(steps_of(definition["pre_tokenizer"]), ignores)):
        raise _refuse("it has no pre-tokenizer that splits words in the same way")
    if others := [step["type"] for step in normalizers if step["type"] != "NFC"]:
        raise _refuse(f"it has no {others[0]} normaliser")
    if normalizers:
        notes.append("llama.cpp does not compose accents (NFC), so a text with separate ones gets other tokens there")
    if SPLITTINGS[name].ignore_merges != ignores and (count := _unmerged(definition, tokens)):
        notes.append(f"llama.cpp merges {count:,} of the {len(tokens):,} tokens' own words into other tokens")
    return {"model": "gpt2", "pre": name, "merges": _merges(definition)}


def _space_prefix(codec: Codec, definition: dict[str, Any], notes: list[str]) -> bool:
    """llama.cpp puts a space before a text and after each special token, or before neither."""
    # Gemma's cuts at spaces, of which its normaliser has left none.
    cuts = [step for step in steps_of(definition.get("pre_tokenizer")) if step.get("pattern") != {"String": " "}]
    match steps_of(definition.get("normalizer")), cuts:
        case steps, [] if steps in ([_MARKING], [_PREPENDING, _MARKING]):
            return len(steps) == 2
        case [], [{"type": "Metaspace", "replacement": "\u2581", "split": False, "prepend_scheme": scheme}]:
            if scheme == "first" and codec.tokenizer.special_pattern.match(_prompt(codec)):
                notes.append(
                    "in llama.cpp a chat gets the same tokens, but a plain text no space before its first word"
                )
                return False
            if scheme != "never":
                where = "after a special token" if scheme == "first" else "before a text that begins with one"
                notes.append(f"llama.cpp puts a space {where}, where this tokenizer does not")
            return bool(scheme != "never")
    raise _refuse("it has nothing that normalises and splits a text in the same way")


def _sentencepiece(definition: dict[str, Any], tokens: list[str], types: list[int]) -> dict[str, Any]:
    """Scores give the same merges only where any two tokens that spell a third are a merge."""
    ranks, pairs = dict[str, int](), _pairs(definition)
    for pair in pairs:
        ranks.setdefault("".join(pair), len(ranks))
    products = {text for text, kind in zip(tokens, types, strict=True) if kind == _v.NORMAL}
    if missing := set(_v.splits(products, definition["model"]["vocab"])).difference(pairs):
        raise _refuse(f"it would merge {' and '.join(map(repr, min(missing)))}, and this tokenizer does not")
    scores = [-ranks[text] if text in ranks else _NO_SCORE for text in tokens]
    return {"model": "llama", "pre": "default", "scores": np.array(scores, np.float32)}


def _by_structure(codec: Codec, rows: int, architecture: object, notes: list[str]) -> dict[str, Any]:
    model = (definition := _definition(codec))["model"]
    if model.get("type", "BPE") != "BPE" or "merges" not in model:
        raise _refuse(f"its tokenizer is of the kind {model.get('type')}, and only BPE is written")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise _refuse("its tokens mark where words go on or end")
    tokens, types = _tokens(codec, definition, rows)
    if any(step["type"] == "ByteLevel" for step in steps_of(definition.get("pre_tokenizer"))):
        values = _byte_level(definition, tokens, notes)
    elif types.count(_v.BYTE) == 0:
        raise _refuse("its BPE neither works on bytes nor falls back on them")
    elif not (prefix := _space_prefix(codec, definition, notes)) and architecture == "gemma4":
        values = {"model": "gemma4", "merges": _merges(definition), "add_space_prefix": False}
    else:
        values = _sentencepiece(definition, tokens, types) | {"add_space_prefix": prefix}
    values |= {"tokens": tokens, "token_type": np.array(types, np.int32), "add_eos_token": False}
    specials, roles = codec.tokenizer.specials, codec.tokenizer.roles
    # With no start token, llama.cpp would take token 11 for one.
    unnamed = None if codec.chat and "bos_token" in codec.chat.jinja() else roles.get("end")
    named = {"bos": roles.get("start") or codec.settings.get("bos_token") or unnamed, "eos": roles.get("end")}
    named |= {"unknown": model.get("unk_token"), "padding": roles.get("pad")}
    ids = {name: specials.get(text, rows) for name, text in named.items() if isinstance(text, str)}
    values |= {f"{name}_token_id": token for name, token in ids.items() if token < rows}
    return {KEY + name: value for name, value in (values | {"add_bos_token": adds_start(codec)}).items()}


def _as_it_came(codec: Codec, rows: int) -> dict[str, Any] | None:
    """A GGUF file's own tokenizer, unless it has been given more tokens."""
    kept, definition = codec.gguf, codec.tokenizer.definition()
    if not kept or len(definition["model"]["vocab"]) < len(codec.tokenizer) or len(codec.tokenizer) > rows:
        return None
    values: dict[str, Any] = kept | {f"{KEY}tokens": _tokens(codec, definition, rows)[0]}
    if kept[f"{KEY}model"] != "llama":
        values[f"{KEY}merges"] = _merges(definition)
    for name, filler, dtype in (("token_type", _v.UNUSED, np.int32), ("scores", _NO_SCORE, np.float32)):
        if KEY + name in kept:
            values[KEY + name] = np.array((kept[KEY + name] + [filler] * rows)[:rows], dtype)
    if f"{KEY}token_type" in kept:
        # llama.cpp finds in a prompt only the tokens whose type says so.
        types, specials = values[f"{KEY}token_type"], list(codec.tokenizer.specials.values())
        types[[token for token in specials if types[token] == _v.NORMAL]] = _v.CONTROL
    if type(kept.get(f"{_v.SAMPLING}top_k")) is int:
        values[f"{_v.SAMPLING}top_k"] = np.int32(kept[f"{_v.SAMPLING}top_k"])
    # It would end every prompt, and no prompt was learnt so.
    return values | ({f"{KEY}add_eos_token": False} if kept.get(f"{KEY}add_eos_token") else {})


def adds_start(codec: Codec) -> bool:
    """Whether llama.cpp is to put the start token first. It takes away one that the template has written."""
    start = codec.tokenizer.roles.get("start")
    return start is not None and (not codec.answers or _prompt(codec).startswith(start))


def ends_of(codec: Codec) -> list[int]:
    """Where the model stops. First comes the token with which it has learnt to end an answer."""
    learnt = []
    if _prompt(codec):
        reply = codec.turns.exchange(_ASKED, {"role": "assistant", "content": "a"}, {}).reply
        learnt = [codec.tokenizer.specials[text] for text in codec.tokenizer.special_pattern.findall(reply)[-1:]]
    return list(dict.fromkeys([*learnt, *sorted(codec.stop_ids)]))


def _stops(codec: Codec, values: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """The end token stays, since the template may write it. There are two more keys, and a list that Ollama reads."""
    tokens, ends, found = values[f"{KEY}tokens"], ends_of(codec), dict[str, Any]()
    keys = [f"{KEY}{name}_token_id" for name in ("eos", "eot", "eom")]
    free = [key for key in keys[1:] if key not in values]
    for token in (token for token in ends if token not in map(values.get, keys)):
        if tokens[token] in _v.ENDS and (codec.gguf or token != ends[0]):
            continue
        if free:
            found[free.pop(0)] = token
        else:
            notes.append(f"llama.cpp will not stop at {tokens[token]!r}, since a file can name only three end tokens")
    return found | ({f"{KEY}eos_token_ids": np.array(ends, np.int32)} if len(ends) > 1 and not codec.gguf else {})


def _template(codec: Codec, values: dict[str, Any]) -> str:
    """llama.cpp tells a template only of the start and end tokens."""
    if not isinstance(chat := codec.chat, TemplateFormat):
        return codec.template()
    if chat.template == _v.with_start(own := codec.gguf.get(_v.TEMPLATE, "")):
        codec = replace(codec, chat=replace(chat, template=own))
    ids = {f"{name}_token": values.get(f"{KEY}{name}_token_id") for name in ("bos", "eos")}
    told = {name: values[f"{KEY}tokens"][token] for name, token in ids.items() if token is not None}
    untold = {name: chat.tokens.get(name, "") for name in (*ids, *chat.tokens) if name.isidentifier()}
    statements = (
        f"{{% set {name} = {quoted(text)} %}}"
        for name, text in untold.items()
        if re.search(rf"\b{name}\b", chat.template) and told.get(name) != text
    )
    return before_template("".join(statements), codec.template())


def _name(codec: Codec, name: str, tokens: list[str], notes: list[str]) -> str:
    added = codec.tokenizer.definition().get("added_tokens") or []
    stripping = {entry["content"] for entry in added if entry.get("rstrip") or entry.get("lstrip")}
    if stripping and not any(entry.get("lstrip") for entry in added) and {"</s>", *_v.PHI3_UNSTRIPPED} <= set(tokens):
        return name if _v.PHI3.search(name) else f"{name} (Phi-3)".lstrip()
    if used := sorted(text for text in stripping if text in _prompt(codec)):
        notes.append(f"llama.cpp keeps the white space beside {used[0]!r}, which this tokenizer drops")
    return _v.PHI3.sub(r"\1 \2", name)


def _sampling(generation: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(generation) | ({"temperature": 0} if generation.get("do_sample") is False else {})
    return {
        _v.SAMPLING + key: np.int32(given[name]) if name == "top_k" else float(given[name])
        for name, key in _v.SAMPLING_KEYS.items()
        if type(given.get(name)) in (int, float) and abs(given[name]) < 2**31
    }


def metadata_of(codec: Codec, rows: int, general: Mapping[str, Any] = {}) -> tuple[dict[str, Any], list[str]]:
    """For a model with so many embeddings; and sentences on where llama.cpp will still differ.

    `general` is the rest of the metadata. Its `general.name` may be replaced, since llama.cpp tokenises by it.
    """
    notes: list[str] = []
    if not (values := _as_it_came(codec, rows)):
        values = _by_structure(codec, rows, general.get("general.architecture"), notes) | _sampling(codec.generation)
    values |= _stops(codec, values, notes)
    if name := _name(codec, general.get("general.name", ""), values[f"{KEY}tokens"], notes):
        values["general.name"] = name
    if codec.chat:
        values[_v.TEMPLATE] = _template(codec, values)
    if spelt := codec.tokenizer.special_pattern.search(codec.system or ""):
        notes.append(f"the system message spells {spelt[0]!r}, which llama.cpp and Ollama will read as that token")
    return values, notes
