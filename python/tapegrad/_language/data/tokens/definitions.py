"""The tokenizers made here, written in tokenizer.json's terms so that other tools can load them."""

from collections.abc import Sequence
from typing import Any

from .tokenizer import added_token


def byte_spellings() -> list[str]:
    """GPT-2's printable stand-in for each byte, which the format's ByteLevel steps assume."""
    hidden = [byte for byte in range(256) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]


def _definition(vocabulary: Sequence[str], merges: Sequence[Sequence[str]], specials: dict[str, int]) -> dict[str, Any]:
    return {
        "version": "1.0",
        "added_tokens": [added_token(spelling, token) for spelling, token in specials.items()],
        "normalizer": None,
        "pre_tokenizer": None,
        "post_processor": None,
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": {text: token for token, text in enumerate(vocabulary)}, "merges": merges},
    }


def character_definition(characters: str, specials: dict[str, int]) -> dict[str, Any]:
    return _definition(characters, [], specials)


def byte_level_definition(merges: Sequence[tuple[bytes, bytes]], specials: dict[str, int]) -> dict[str, Any]:
    """A byte's id is its value, and the merges' products follow in order."""
    spellings = byte_spellings()
    spelt = [["".join(spellings[byte] for byte in half) for half in pair] for pair in merges]
    vocabulary = list(dict.fromkeys([*spellings, *map("".join, spelt)]))
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    return _definition(vocabulary, spelt, specials) | {"pre_tokenizer": step, "decoder": step}
