"""The docs' tables of settings, from their declarations. `python tests/settings_tables.py` writes them anew."""

import re
from dataclasses import MISSING
from pathlib import Path
from typing import Literal, get_args, get_origin

from tapegrad._language.data import DataOptions
from tapegrad._language.models.lora import Lora
from tapegrad._language.models.sampling import Sampling
from tapegrad._run.train.plan import Setup
from tapegrad._run.train.settings import Settings
from tapegrad._support.settings import declared

DOCS = Path(__file__).parent.parent / "docs"
TABLES = {
    "training.md": (Setup, Settings),
    "adapters.md": (Lora,),
    "data.md": (DataOptions,),
    "models.md": (Sampling,),
}
_HEAD = "| Setting | Flag | Default | Meaning |\n|---|---|---|---|\n"


def _row(setting):
    choices = get_args(setting.kind) if get_origin(setting.kind) is Literal else ()
    others = ", ".join(f"`{each}`" for each in choices if each != setting.default)
    default = "" if setting.default in (None, (), MISSING) else f"`{str(setting.default).lower()}`"
    cells = f"`{setting.name}`", "" if setting.flag is None else "yes", f"{default}; or {others}" if others else default
    return f"| {' | '.join(cells)} | {setting.meaning} |\n"


def with_table(name):
    """The page, with its table as the declarations have it."""
    rows = "".join(_row(each) for group in TABLES[name] for each in declared(group) if each.meaning)
    text, found = re.subn(rf"{re.escape(_HEAD)}(\|.*\n)*", lambda _: _HEAD + rows, (DOCS / name).read_text("utf-8"))
    assert found == 1, f"{name} needs one table of settings"
    return text


if __name__ == "__main__":
    for name in TABLES:
        (DOCS / name).write_text(with_table(name), "utf-8")
