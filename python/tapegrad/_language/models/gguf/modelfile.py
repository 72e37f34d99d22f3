"""A Modelfile, from which Ollama builds the prompts that the model was trained on."""

import re
import unicodedata
from pathlib import Path

from ...._support.errors import InputError
from ...data import Codec
from ..sampling import Sampling
from .go_template import derive
from .tokenizer.writing import adds_start, ends_of

_PLAIN = re.compile(r"[\w./:<>|\[\]-]+", re.ASCII)


def _survives(text: str, spaces: str = "") -> bool:
    """Ollama's parser has no escapes, and drops what its Unicode tables, of whatever age, do not call printable."""
    return all(each in spaces or (each.isprintable() and unicodedata.ucd_3_2_0.category(each) != "Cn") for each in text)


def _value(text: str) -> str | None:
    """On one line, where a quotation mark inside cannot end it."""
    return text if _PLAIN.fullmatch(text) else f'"{text}"' if _survives(text) and '"' not in text else None


def _path(path: str) -> str:
    """With no folder, a name would be looked up in Ollama's library if the file were gone."""
    if not (value := _value(path if Path(path).is_absolute() else f"./{path}")):
        raise InputError(f"a Modelfile cannot name {path!r}: use a name with no quotation mark or unusual character")
    return value


def _parameters(codec: Codec) -> list[tuple[str, object]]:
    """All are given, since Ollama's defaults are not tapegrad's: its penalty on repeats changes a learnt answer."""
    sampling, spellings = (
        Sampling.of(codec.generation),
        {token: text for text, token in codec.tokenizer.specials.items()},
    )
    stops = [_value(spellings[token]) for token in ends_of(codec) if token in spellings]
    return [
        *(("stop", stop) for stop in stops if stop),
        *(("temperature", sampling.temperature), ("top_k", sampling.top_k or 0), ("top_p", sampling.top_p)),
        *(("min_p", sampling.min_p), ("repeat_penalty", sampling.repetition_penalty)),
    ]


def text_of(codec: Codec, name: str, base: str | None = None, context: int | None = None) -> tuple[str, list[str]]:
    """For the file `name` beside it, which is an adapter if it has a `base`; and notes on where Ollama differs."""
    lines, notes = [f"FROM {_path(base or name)}", *([f"ADAPTER {_path(name)}"] if base else [])], list[str]()
    if not codec.chat:
        lines.append("TEMPLATE {{ .Prompt }}")
    else:
        template, notes = derive(codec, adds_start(codec))
        lines += [f'TEMPLATE """{template}"""'] if template else []
        if "<turn|>" in codec.tokenizer.specials:
            notes.append("Ollama writes Gemma 4's chats in its own way, whatever the TEMPLATE says")
        # The template has it too, in a form that holds any text.
        if (system := codec.system) and _survives(system, "\n\t") and '""' not in system and system == system.strip():
            lines.append(f'SYSTEM """{system}"""')
    parameters = _parameters(codec) + ([("num_ctx", context)] if context else [])
    return "\n".join([*lines, *(f"PARAMETER {key} {value}" for key, value in parameters), ""]), notes
