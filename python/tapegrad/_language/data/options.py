"""Which data to read, and how."""

import codecs
import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from ..._support.errors import InputError, suggestion
from ..._support.settings import BELOW_ONE, Range, check_settings, checked, setting, values_of

TOKENIZERS = ("characters", "bytes", "bpe")
REVERSAL, HUB = "task:reverse", "hf:"
LONGEST_REVERSAL = 64
DEFAULT_VOCAB_SIZE = 4096
# The options that say only how a run is made of the data, which `eval` therefore lacks.
OF_TRAINING = ("validation", "val_fraction", "tokenizer", "vocab_size", "chat_format")


def tokenizer_path(name: str) -> Path:
    """Of a tokenizer that is none of `TOKENIZERS`."""
    if not name or not Path(name).exists():
        raise InputError(f"there is no tokenizer or file {name!r}. {suggestion(name, TOKENIZERS)}")
    return Path(name)


def is_path(source: str) -> bool:
    return not source.startswith(("task:", HUB))


def absolute(sources: Iterable[Any]) -> tuple[str, ...]:
    """So that a run resumes from any folder."""
    names = checked("the data", tuple(sources), tuple[str, ...])
    if "" in names:
        raise InputError("the name of a data file is empty")
    return tuple(str(Path(name).absolute()) if is_path(name) else name for name in names)


@dataclass(frozen=True)
class DataOptions:
    """With no sources, the data is the built-in text."""

    needs_answers: ClassVar[bool] = True

    sources: tuple[str, ...] = setting((), "DATA: files, folders, wildcards and hub data sets")
    validation: tuple[str, ...] = setting((), "What `--val-data` names, to validate on")
    val_fraction: float | None = setting(
        None, "The share of DATA to validate on: a tenth unless set, and 0 for none", BELOW_ONE, flag="X"
    )
    format: Literal["auto", "text", "json", "jsonl", "csv", "tsv", "parquet", "arrow"] = setting(
        "auto", "The files' format, which otherwise goes by their names and contents", flag="NAME"
    )
    encoding: str | None = setting(None, "Of files with no byte-order mark, such as cp1252; else UTF-8", flag="NAME")
    delimiter: str | None = setting(None, "Between a table's cells, or the word tab; else as in its header", flag="C")
    text_field: str | None = setting(None, "The field that holds plain text", flag="NAME")
    prompt_field: str | None = setting(None, "The field that holds the prompt, or several to join", flag="NAME[,NAME]")
    answer_field: str | None = setting(None, "The field that holds the answer", flag="NAME")
    reasoning_field: str | None = setting(None, "The field that holds the reasoning before the answer", flag="NAME")
    messages_field: str | None = setting(None, "The field that holds a list of chat messages", flag="NAME")
    chosen_field: str | None = setting(None, "The field that holds a pair's better answer", flag="NAME")
    rejected_field: str | None = setting(None, "The field that holds its worse one", flag="NAME")
    system: str | None = setting(None, "A system message for every chat that has none", flag="TEXT")
    skip_bad_rows: bool = setting(False, "Count broken rows and go on, instead of stopping", flag="")
    tokenizer: str | None = setting(
        None, "`characters` unless set; `bytes`, `bpe`, or the path of a tokenizer.json", flag="NAME"
    )
    vocab_size: int | None = setting(
        None, f"Of `--tokenizer bpe`: {DEFAULT_VOCAB_SIZE:,} unless set", Range(260, 1 << 18), flag="N"
    )
    chat_format: Literal["auto", "plain", "separator", "none"] = setting(
        "auto", "How examples are written out, if not by the model's template", flag="NAME"
    )
    reverse_lengths: tuple[float, ...] | None = setting(
        None, f"`{REVERSAL}`'s weights for 1, 2, ... digits", flag="W,W,..."
    )
    # The rules of reading. Only a run that an earlier release began has others: see migrations.py.
    version: int = setting(2, within=Range(1, 2))

    def __post_init__(self) -> None:
        check_settings(self)
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                codecs.getincrementaldecoder(self.encoding)
            except (LookupError, ValueError):
                raise InputError(f"there is no encoding {self.encoding!r}: try utf-8, cp1252 or utf-16-le") from None
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n '):
            raise InputError(f"--delimiter takes one character, such as ';', or the word tab: not {self.delimiter!r}")
        if sum(map(bool, (self.text_field, self.messages_field, self.prompt_field or self.answer_field))) > 1:
            raise InputError("give one of --text-field, --messages-field, or --prompt-field with --answer-field")
        if (self.chosen_field or self.rejected_field) and (self.text_field or self.answer_field):
            raise InputError(
                "--chosen-field and --rejected-field are for pairs: leave out --answer-field or --text-field"
            )
        if self.chosen_field and self.chosen_field == self.rejected_field:
            raise InputError("--chosen-field and --rejected-field must name two fields")
        if self.text_field and self.reasoning_field:
            raise InputError("--reasoning-field is for answers, and --text-field reads none")
        if self.val_fraction is not None and self.validation:
            raise InputError("--val-data is the validation split, so leave out --val-fraction")
        if self.vocab_size is not None and self.tokenizer != "bpe":
            raise InputError("--vocab-size sets the size of a trained tokenizer: add --tokenizer bpe")
        self._check_task()

    def _check_task(self) -> None:
        for source in (*self.sources, *self.validation):
            if source.startswith("task:") and source != REVERSAL:
                raise InputError(f"there is no {source}. The one built-in task is {REVERSAL}")
        if REVERSAL not in (*self.sources, *self.validation):
            if self.reverse_lengths is not None:
                raise InputError(f"--reverse-lengths is only for {REVERSAL}")
            return
        others = [field for field in fields(self) if field.name not in ("sources", "reverse_lengths", "version")]
        if self.sources != (REVERSAL,) or any(getattr(self, field.name) != field.default for field in others):
            raise InputError(f"{REVERSAL} makes its own data: it takes no files, and only the flag --reverse-lengths")
        if (weights := self.reverse_lengths) is not None and not (
            len(weights) <= LONGEST_REVERSAL and 0 < sum(weights) < math.inf and min(weights) >= 0
        ):
            raise InputError(
                f"--reverse-lengths takes up to {LONGEST_REVERSAL} weights, none negative and not all zero: 0,0,1,1 "
                "gives 3 or 4 digits"
            )

    @property
    def named_fields(self) -> list[str]:
        """The fields that flags chose. A prompt may join several, written with commas between them."""
        prompt = self.prompt_field.split(",") if self.prompt_field else []
        answers = self.answer_field, self.chosen_field, self.rejected_field
        return [name for name in (self.text_field, self.messages_field, *prompt, *answers) if name]

    def to_json(self) -> dict[str, Any]:
        return values_of(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        try:
            return cls(**stored)
        except TypeError as error:
            raise InputError(f"the stored data options are malformed: {error}") from None
