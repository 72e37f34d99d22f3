"""Flags from the declarations of settings."""

import argparse
from collections.abc import Collection
from typing import Any, Literal, get_args, get_origin

from ..._language.data import DataOptions
from ..._language.data.options import OF_TRAINING, REVERSAL, TOKENIZERS, absolute, tokenizer_path
from ..._support.settings import Setting, declared


def _numbers(text: str) -> list[float]:
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 0,0,1,1, but got {text!r}") from None


def _how_to_read(setting: Setting) -> dict[str, Any]:
    meaning = setting.meaning.replace("`", "").replace("%", "%%")
    if setting.kind is bool:
        return {"action": argparse.BooleanOptionalAction if setting.optional else "store_true", "help": meaning}
    if get_origin(setting.kind) is Literal:
        return {"metavar": setting.flag, "help": f"{meaning}: {', '.join(get_args(setting.kind))}"}
    return {
        "type": _numbers if get_origin(setting.kind) is tuple else setting.kind,
        "metavar": setting.flag,
        "help": meaning,
    }


def add_flags(parser: argparse.ArgumentParser, title: str, *groups: Any, without: Collection[str] = ()) -> Any:
    """A flag that is not given is None. Returns their section of the help."""
    section = parser.add_argument_group(title)
    for each in (each for group in groups for each in declared(group)):
        if each.flag is not None and each.name not in without:
            section.add_argument(f"--{each.name.replace('_', '-')}", default=None, **_how_to_read(each))
    return section


def given_flags(arguments: argparse.Namespace, *groups: Any) -> dict[str, Any]:
    names = (each.name for group in groups for each in declared(group) if each.flag is not None)
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def add_data_arguments(parser: argparse.ArgumentParser, *, training: bool) -> None:
    meaning = f"text, JSON, CSV, TSV, Parquet or Arrow files; folders of them; hf:OWNER/NAME; or {REVERSAL}"
    default = " (default: the Python language reference)" if training else ""
    parser.add_argument("data", nargs="*" if training else "+", metavar="DATA", help=meaning + default)
    section = add_flags(parser, "data", DataOptions, without=() if training else OF_TRAINING)
    if training:
        section.add_argument("--val-data", action="append", metavar="DATA", help="Validate on this; may be repeated")


def data_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as the fields of `DataOptions`."""
    given = given_flags(arguments, DataOptions)
    named = {"sources": arguments.data, "validation": getattr(arguments, "val_data", None)}
    given |= {name: absolute(names) for name, names in named.items() if names}
    if given.get("tokenizer", TOKENIZERS[0]) not in TOKENIZERS:
        given["tokenizer"] = str(tokenizer_path(given["tokenizer"]).absolute())
    return given


def flags_to_read(options: DataOptions) -> list[str]:
    """Those with which `eval` reads data as a run did. The model itself knows its system message."""
    words = []
    for each in declared(DataOptions):
        value, flag = getattr(options, each.name), f"--{each.name.replace('_', '-')}"
        if each.flag is None or each.name in (*OF_TRAINING, "system") or value == getattr(DataOptions, each.name):
            continue
        text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value).replace("\t", "tab")
        words += [flag] if value is True else [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return words
