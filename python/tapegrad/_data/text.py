"""Reading text as people save it."""

import codecs
from collections.abc import Sequence
from pathlib import Path

from .._errors import InputError

BUILT_IN = "the Python language reference (pydoc_data.topics)"

# UTF-32's marks come first, since one of them starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path) -> str:
    """A file's text, from UTF-8 or from what its byte-order mark names, with every line ending as a newline."""
    if path.is_dir():
        raise InputError(f"{path} is a folder: name the text files in it")
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist: check the path") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    encoding = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), "utf-8")
    not_text = InputError(f"{path} is not plain text: it holds zero bytes. Unpack it, or save it as UTF-8 text")
    if encoding == "utf-8" and b"\0" in data:
        raise not_text
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{path}, line {line}: the text is not valid {encoding.upper()}. Save it as UTF-8") from None
    if "\0" in text:
        raise not_text
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_corpus(paths: Sequence[Path]) -> str:
    """The files' text, each starting on a new line; with no files, text that every Python has."""
    if not paths:
        try:
            from pydoc_data.topics import topics
        except ImportError:
            raise InputError("this Python comes without pydoc_data: name a text file to train on") from None
        # Several topics have the same text, which would leak into the validation split.
        return "\n".join(dict.fromkeys(topics.values()))
    texts = [read_text(path) for path in paths]
    for path, text in zip(paths, texts, strict=True):
        if not text.strip():
            raise InputError(f"{path} is empty: there is no text to train on")
    return "".join(text if text.endswith("\n") else f"{text}\n" for text in texts[:-1]) + texts[-1]
