"""A chat format in Go's template language, for Ollama. It is found from stand-in chats, and checked on others."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...data import Codec
from ...data.tokens.formats import TemplateError

_STAND_INS = {"system": "zqSzq", "user": "zqUzq", "assistant": "zqAzq"}
# Questions and answers by turns.
_CHATS = [["One?"], ["One?", "Un.", "Two?"], ["1 {{ a }}", 'b "c" \\', "d\n\ne", "<b>\u00e9</b>", "/f", "g", "h's"]]
_PADDED = [" \n One? \n ", " \n Un. \n ", " \n Two? \n "]
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\\": r"\\", '"': r"\x22"}


def _quoted(text: str) -> str:
    """In printable ASCII with no quotation mark inside, so that neither Go's parser nor the Modelfile's changes it."""

    def escaped(found: re.Match[str]) -> str:
        point = ord(found[0])
        return _ESCAPES.get(found[0]) or (f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}")

    return '"' + re.sub(r'[^ -~]|["\\]', escaped, text) + '"'


def _written(text: str) -> str:
    return f"{{{{ {_quoted(text)} }}}}" if text else ""


@dataclass(frozen=True)
class _Frame:
    """What stands around the texts of a chat."""

    start: str  # of a chat with no system message, up to the first question
    before_answer: str
    after_answer: str
    end: str  # after the last question
    before_system: str = ""
    after_system: str = ""
    system_is_last: bool = False  # it stands before the last question, and not in the place of `start`

    def prompt(self, system: str, texts: Sequence[str]) -> str:
        """What Ollama makes of `template`."""
        framed = system and self.before_system + system + self.after_system
        parts = [self.start if self.system_is_last else framed or self.start]
        for at, text in enumerate(texts):
            between = "" if at == 0 else self.before_answer if at % 2 else self.after_answer
            parts += between, framed if self.system_is_last and at == len(texts) - 1 else "", text
        return "".join(parts) + self.end

    def template(self, default: str) -> str:
        framed = f"{_written(self.before_system)}{{{{ $system }}}}{_written(self.after_system)}"
        start, last = f"{{{{ if $system }}}}{framed}{{{{ else }}}}{_written(self.start)}{{{{ end }}}}", ""
        if self.system_is_last:
            start = _written(self.start)
            last = f"{{{{ if and $system (eq (len (slice $.Messages $i)) 1) }}}}{framed}{{{{ end }}}}"
        lines = [
            f"{{{{ $system := or .System {_quoted(default)} }}}}" if default else "{{ $system := .System }}",
            "{{ $answered := false }}" + start,
            "{{ range $i, $message := .Messages }}",
            f'{{{{ if eq .Role "assistant" }}}}{_written(self.before_answer)}{{{{ .Content }}}}',
            "{{ $answered = true }}",
            f'{{{{ else if ne .Role "system" }}}}{{{{ if $answered }}}}{_written(self.after_answer)}{{{{ end }}}}',
            last + "{{ .Content }}{{ $answered = false }}",
            "{{ end }}{{ end }}",
            # A chat that ends with an answer asks for the rest of it.
            f"{{{{ if not $answered }}}}{_written(self.end)}{{{{ end }}}}",
        ]
        return "\n".join("{{-" + line[2:] for line in lines)


class _Format:
    def __init__(self, codec: Codec, start: str) -> None:
        self._dialect, self._start = codec.turns.dialect, start

    def prompt(self, system: str, texts: Sequence[str]) -> str:
        """Without the start token that Ollama adds; or nothing, if the format refuses."""
        turns = [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(texts)]
        with contextlib.suppress(TemplateError):
            first = [{"role": "system", "content": system}] if system else []
            return self._dialect.prompt([*first, *turns]).removeprefix(self._start)
        return ""

    def frames(self) -> list[_Frame]:
        system, question, answer = _STAND_INS.values()
        parts = re.split("|".join(_STAND_INS.values()), self.prompt("", [question, answer, question]))
        if len(parts) != 4:
            return []
        frame = _Frame(parts[0], parts[1], parts[2], parts[3])
        before, found, rest = self.prompt(system, [question]).partition(system)
        if not found:
            return [replace(frame, before_system=frame.start, after_system="\n\n")]
        frame = replace(frame, before_system=before, after_system=rest.partition(question)[0])
        return [frame, replace(frame, before_system=before.removeprefix(frame.start), system_is_last=True)]


def derive(codec: Codec, adds_start: bool) -> tuple[str | None, list[str]]:
    """The template, unless none gives the same prompts; and sentences on where Ollama will differ."""
    format = _Format(codec, codec.tokenizer.roles["start"] if adds_start else "")
    takes_system = _STAND_INS["system"] in format.prompt(_STAND_INS["system"], _CHATS[0])
    systems = ["", "Be brief.\nBe kind."] if takes_system else [""]
    default = codec.system or ""
    for frame in format.frames():
        if not all(frame.prompt(each, chat) == format.prompt(each, chat) for each in systems for chat in _CHATS):
            continue
        wanted = [format.prompt(default, chat) for chat in _CHATS]
        for text in (default, default.strip()):
            if [frame.prompt(text, chat) for chat in _CHATS] == wanted:
                return frame.template(text), _differences(codec, format, frame)
    return None, [
        "the Modelfile has no TEMPLATE, since none was found that writes chats as the model's own does. "
        "An Ollama that cannot run the file's Jinja template will build other prompts"
    ]


def _differences(codec: Codec, format: _Format, frame: _Frame) -> list[str]:
    notes = []
    if frame.prompt("", _PADDED) != format.prompt("", _PADDED):
        notes.append("Ollama keeps the white space around a message, which the model's own template trims")
    if codec.turns.dialect.writes_calls and codec.chat and codec.chat.kind == "template":
        notes.append("the Modelfile's TEMPLATE writes no tools: for those, use the file's own template, in llama.cpp")
    return notes
