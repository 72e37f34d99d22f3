"""The ways in which byte-level BPE cuts a text into words, by their names in `tokenizer.ggml.pre`."""

from typing import Any, NamedTuple

_DIGIT = r"\p{N}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_CLITIC = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_OTHER_CLITICS = (r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])", r"'(?i:[sdmt]|ll|ve|re)")
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _by_letters(digits: str) -> str:
    return rf"{_CLITIC}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(clitic: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{clitic}|{_LEAD}{_UPPER}+{_LOWER}*{clitic}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_GPT4 = _by_letters(r"\p{N}{1,3}")
_QWEN35 = rf"{_CLITIC}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"


class Splitting(NamedTuple):
    patterns: tuple[str, ...]  # each cuts the pieces of the one before
    ignore_merges: bool = False  # a word that is a token is not merged up to
    add_bos: bool = False  # where the file does not say

    def step(self) -> dict[str, Any]:
        """As a tokenizer.json's `pre_tokenizer`."""
        steps: list[dict[str, Any]] = [
            {"type": "Digits", "individual_digits": True}
            if pattern == _DIGIT
            else {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
            for pattern in self.patterns
            if pattern != _GPT2
        ]
        last = BYTE_LEVEL | {"use_regex": self.patterns[-1] == _GPT2}
        return {"type": "Sequence", "pretokenizers": [*steps, last]} if steps else last


BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
# Of those that split alike, the first is written.
SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "gpt-2 phi-2 mpt olmo granite-docling": Splitting((_GPT2,)),
        "smollm starcoder refact command-r codeshell exaone minerva-7b": Splitting((_DIGIT, _GPT2)),
        "qwen2 deepseek-r1-qwen stablelm2 megrez": Splitting((_by_letters(_DIGIT),)),
        "qwen35": Splitting((_QWEN35,)),
        "llama-bpe llama3 llama-v3 lfm2 falcon3": Splitting((_GPT4,), ignore_merges=True, add_bos=True),
        "dbrx smaug-bpe": Splitting((_GPT4,)),
        "gpt-4o llama4": Splitting((_by_case(f"{_CLITIC}?", r"\p{N}{1,3}"),)),
        "tekken pixtral": Splitting((_by_case("", _DIGIT),), ignore_merges=True, add_bos=True),
    }.items()
    for name in names.split()
}


def steps_of(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Of a tokenizer.json's `normalizer` or `pre_tokenizer`."""
    if step and step["type"] == "Sequence":
        return [each for inner in step.get("pretokenizers", step.get("normalizers", ())) for each in steps_of(inner)]
    return [step] if step else []


def _pattern_of(step: dict[str, Any]) -> str | None:
    match step:
        case {"type": "Digits", "individual_digits": True}:
            return _DIGIT
        # The second keeps only the matches, and the known patterns match everything.
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated"} | {
            "type": "Split",
            "pattern": {"Regex": str(pattern)},
            "behavior": "Removed",
            "invert": True,
        } if pattern != _DIGIT or step["behavior"] == "Isolated":
            for clitic in _OTHER_CLITICS:
                pattern = pattern.replace(clitic, _CLITIC)
            return pattern.replace("\r", r"\r").replace("\n", r"\n")
    return None


def name_of(steps: list[dict[str, Any]], ignore_merges: bool) -> str | None:
    """Of the splitting that cuts as these steps do. It agrees on `ignore_merges` too, if any such does."""
    *first, last = steps
    if last["type"] != "ByteLevel" or last.get("add_prefix_space"):
        return None
    patterns = (*map(_pattern_of, first), *([_GPT2] if last.get("use_regex", True) else []))
    alike = [name for name, each in SPLITTINGS.items() if each.patterns == patterns]
    return min(alike, key=lambda name: SPLITTINGS[name].ignore_merges != ignore_merges, default=None)
