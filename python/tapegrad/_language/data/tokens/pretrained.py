"""Reading a tokenizer, its special tokens and its chat template from a Hugging Face folder."""

from pathlib import Path
from typing import Any, NamedTuple

from ...._support.errors import InputError
from ..text import read_json, read_text
from .library import LibraryTokenizer, vocabulary_of, with_special_tokens
from .tokenizer import added_token

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "config.json",
)
# What transformers calls the token of each role.
TOKEN_NAMES = {"start": "bos_token", "end": "eos_token", "pad": "pad_token", "separator": "sep_token"}

USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|end|>")


def _read_object(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _leading_ids(processor: dict[str, Any]) -> list[int]:
    """What a tokenizer.json puts before every text. Version 2.0 of the format gives ids where 1.0 gives names."""
    if "processors" in processor:
        return [token for step in processor["processors"] for token in _leading_ids(step)]
    if "single" in processor:
        first = processor["single"][0]
        entry = processor["special_tokens"][first["SpecialToken"]["id"]] if "SpecialToken" in first else first
        return list(entry.get("ids", []))
    return list(processor.get("cls", [])[1:])


def _template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return read_text(path)
    template = settings.get("chat_template") or _read_object(folder / "chat_template.json").get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}["default"]
    if not isinstance(template, str | None):
        raise TypeError("the chat template is not a string")
    return template


def _with_listed_tokens(definition: dict[str, Any], settings: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    """transformers adds the tokens that only the files beside tokenizer.json list, and takes their flags from there."""
    listed: list[dict[str, Any]] = [
        added_token(spelling, token) | {"special": False} for spelling, token in others.items()
    ]
    if "added_tokens_decoder" in settings:
        entries = settings["added_tokens_decoder"].items()
        listed = [added_token("", int(token)) | {"special": False} | entry for token, entry in entries]
    vocabulary, added = (
        vocabulary_of(definition),
        {each["content"]: each for each in definition.get("added_tokens") or []},
    )
    size = max(vocabulary.values()) + 1
    for entry in sorted(listed, key=lambda entry: entry["id"]):
        spelling = entry["content"]
        if spelling not in vocabulary:
            vocabulary[spelling], size = size, size + 1
        entry = {name: entry[name] for name in added_token("", 0)} | {"id": vocabulary[spelling]}
        added[spelling] = entry | {"special": entry["special"] or added.get(spelling, {}).get("special", False)}
    extra = [*_listed(settings.get("additional_special_tokens")), *_listed(settings.get("extra_special_tokens"))]
    named = [each.get("content") if isinstance(each, dict) else each for each in extra]
    return with_special_tokens(definition | {"added_tokens": [*added.values()]}, filter(None, named))


def _with_one_leading_space(definition: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Llama 2's file puts a space after every special token. transformers does only if the settings say `legacy`."""
    steps = [step["type"] for step in (definition.get("normalizer") or {}).get("normalizers", ())]
    is_marked = steps == ["Prepend", "Replace"] or (definition.get("pre_tokenizer") or {}).get("type") == "Metaspace"
    if not is_marked or "LlamaTokenizer" not in str(settings.get("tokenizer_class")):
        return definition
    scheme = "never" if settings.get("add_prefix_space") is False else "always" if settings.get("legacy") else "first"
    marking = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme, "split": False}
    return definition | {"normalizer": None, "pre_tokenizer": marking}


class Pretrained(NamedTuple):
    tokenizer: LibraryTokenizer
    template: str | None
    settings: dict[str, Any]  # tokenizer_config.json
    generation: dict[str, Any]  # generation_config.json
    stops: list[int]


def read_pretrained(path: Path) -> Pretrained:
    """A tokenizer.json, and the files beside it."""
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. A SentencePiece model or a vocab.json must be converted first, with "
            "transformers' AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"
        )
    folder, definition = path.parent, _read_object(path)
    settings = _read_object(folder / "special_tokens_map.json") | _read_object(folder / "tokenizer_config.json")
    configs = [_read_object(folder / name) for name in ("generation_config.json", "config.json")]
    configs += [text] if isinstance(text := configs[1].get("text_config"), dict) else []
    try:
        definition = _with_listed_tokens(definition, settings, _read_object(folder / "added_tokens.json"))
        definition, vocabulary = _with_one_leading_space(definition, settings), vocabulary_of(definition)
        # A config's ids are often defaults that nobody set, and must not make an ordinary token special.
        spellings = {entry["id"]: entry["content"] for entry in definition.get("added_tokens") or []}
        stops = [token for config in configs for token in _listed(config.get("eos_token_id")) if token in spellings]
        named = {}
        for name in (*TOKEN_NAMES.values(), "unk_token"):
            given = [value["content"] if isinstance(value, dict) else value for value in _listed(settings.get(name))]
            if name in ("bos_token", "eos_token"):
                given += [spellings.get(token) for config in configs for token in _listed(config.get(f"{name}_id"))]
            if known := [text for text in (*given, *(USUAL_ENDS if name == "eos_token" else ())) if text in vocabulary]:
                named[name] = known[0]
        roles = {role: named[name] for role, name in TOKEN_NAMES.items() if name in named and role != "start"}
        # Many models name a start token that they never saw at the start of a text.
        if leading := _leading_ids(definition.get("post_processor") or {}):
            roles["start"] = {token: spelling for spelling, token in vocabulary.items()}[leading[0]]
        elif settings.get("add_bos_token") and "bos_token" in named:
            roles["start"] = named["bos_token"]
        special = [*named.values(), *roles.values(), *(spellings[token] for token in stops)]
        tokenizer = LibraryTokenizer(with_special_tokens(definition, special), roles)
        template = _template(folder, settings)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path}, or a settings file beside it, does not describe a tokenizer: {cause}") from None
    settings.pop("chat_template", None)
    return Pretrained(tokenizer, template, settings | named, configs[0], sorted(set(stops)))
