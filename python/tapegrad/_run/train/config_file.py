"""A run's config.toml, and any other file of settings."""

import tomllib
from pathlib import Path
from typing import Any

from ..._language.data import DataOptions
from ..._language.data.options import TOKENIZERS, is_path
from ..._language.data.text import read_text
from ..._language.models.gguf.finding import resolved
from ..._support.errors import InputError, closest, suggestion
from .plan import KNOWN, Values, names_of

_DATA = [name for name in names_of(DataOptions) if name != "version"]

# What other trainers call them.
OTHER_NAMES = {
    "learning_rate": "lr",
    **dict.fromkeys(("max_steps", "max_iters", "iters", "iterations"), "steps"),
    **dict.fromkeys(("num_epochs", "num_train_epochs"), "epochs"),
    **dict.fromkeys(("block_size", "seq_len", "max_length", "max_seq_length"), "context"),
    **dict.fromkeys(("gradient_accumulation_steps", "grad_accum"), "accumulate"),
    **dict.fromkeys(("save_every", "save_steps"), "checkpoint_every"),
    **dict.fromkeys(("eval_every", "eval_steps", "eval_interval"), "validate_every"),
    **dict.fromkeys(("n_layer", "num_layers"), "layers"),
    **dict.fromkeys(("n_head", "num_heads"), "heads"),
    **dict.fromkeys(("n_embd", "d_model", "hidden_size"), "width"),
    **dict.fromkeys(("grad_clip", "max_grad_norm"), "clip"),
    **dict.fromkeys(("lr_scheduler_type", "lr_schedule"), "schedule"),
    "gradient_checkpointing": "activation_checkpointing",
    "beta": "dpo_beta",
    "model": "from",
}
_OTHER_DATA = {"val_data": "validation", "files": "sources", "path": "sources"}


def _check_names(path: Path, values: Values) -> None:
    for name, value in values.items():
        if isinstance(value, dict) and name != "data":
            raise InputError(
                f"{path}: the only table is [data]. Remove the line [{name}], and keep its settings on top"
            )
        if name in _DATA and name not in KNOWN:
            raise InputError(f"{path}: {name} belongs under a line [data], after the other settings")
        if name not in KNOWN:
            meant = OTHER_NAMES.get(name) or closest(name, KNOWN)
            hint = f"Did you mean {meant}?" if meant else "A run's config.toml lists them"
            raise InputError(f"{path}: there is no setting {name!r}. {hint}")
    if not isinstance(data := values.get("data", {}), dict):
        raise InputError(f'{path}: data is a table. Write a line [data], and under it sources = ["FILE"]')
    for name in data:
        if name not in _DATA:
            meant = _OTHER_DATA.get(name) or name
            hint = "Move it above the line [data]" if name in KNOWN else suggestion(meant, _DATA)
            raise InputError(f"{path}: [data] has no setting {name!r}. {hint}")


def _beside(folder: Path, name: Any) -> Any:
    """A path in a file is relative to the file. A name that is no path there, such as a hub's, stays as it is."""
    return str(resolved(folder / name)) if isinstance(name, str) and name and (folder / name).exists() else name


def _data_beside(folder: Path, name: Any) -> Any:
    """Data may be a wildcard, which does not exist."""
    is_a_path = isinstance(name, str) and name and is_path(name)
    return str((folder / name).absolute()) if is_a_path else name


def read_config(path: Path) -> Values:
    try:
        values = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if values.get("loss") == "own":
        raise InputError(f"{path} is of a run with a loss of its own, which only its Python code can train: use fit")
    _check_names(path, values)
    if "from" in values:
        values["from"] = _beside(path.parent, values["from"])
    data = values.get("data", {})
    for name in data.keys() & {"sources", "validation"}:
        listed = data[name] if isinstance(data[name], list) else [data[name]]
        data[name] = [_data_beside(path.parent, each) for each in listed]
    if isinstance(tokenizer := data.get("tokenizer"), str) and tokenizer not in TOKENIZERS:
        data["tokenizer"] = _data_beside(path.parent, tokenizer) if (path.parent / tokenizer).exists() else tokenizer
    return values


def edits_in(path: Path, saved: Values) -> Values:
    """What a run's config.toml says that its checkpoint does not: a user's edit, or a longer run not yet saved."""
    written = tomllib.loads(to_toml(saved))
    return {name: value for name, value in read_config(path).items() if value != written.get(name)}


def _plain(value: Any) -> Any:
    """TOML has no None, and no spelling for a file name that is not Unicode, which gets a readable one."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items() if item is not None and name != "version"}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def to_toml(values: Values) -> str:
    import tomli_w

    return tomli_w.dumps(_plain(values))
