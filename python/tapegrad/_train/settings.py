"""A run's settings: a preset, then a TOML file, then flags."""

import difflib
import math
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from .._data.text import read_text
from .._errors import InputError
from ..models import TransformerConfig


def _setting(default: float, low: float, high: float = 10**9) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Settings:
    """The defaults are the `nano` preset, nanoGPT's recipe for a CPU."""

    layers: int = _setting(4, 1, 1024)
    heads: int = _setting(4, 1, 1024)
    width: int = _setting(128, 1, 65_536)
    context: int = _setting(64, 1)
    dropout: float = _setting(0.0, 0, 0.99)
    steps: int = _setting(2000, 1)
    batch_size: int = _setting(12, 1, 10**6)
    lr: float = _setting(1e-3, 0)
    final_lr_ratio: float = _setting(0.1, 0, 1)
    warmup_steps: int = _setting(100, 0)
    beta1: float = _setting(0.9, 0, 1 - 1e-9)
    beta2: float = _setting(0.99, 0, 1 - 1e-9)
    weight_decay: float = _setting(0.1, 0)
    clip: float = _setting(1.0, 1e-9, math.inf)
    seed: int = _setting(0, 0, 2**63 - 1)
    log_every: int = _setting(10, 1)
    checkpoint_every: int = _setting(250, 1)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, (low, high) = getattr(self, setting.name), setting.metadata["range"]
            if type(value) not in (int, setting.type):
                raise InputError(f"{setting.name} must be a {'whole ' * (setting.type is int)}number, but is {value!r}")
            if not low <= value <= high:
                raise InputError(f"{setting.name} must be from {low:,} to {high:,}, but is {value}")
        try:
            self.model(vocabulary=1)
        except ValueError as error:
            raise InputError(str(error)) from None

    def model(self, vocabulary: int) -> TransformerConfig:
        sizes = {name: getattr(self, name) for name in ("context", "layers", "heads", "width", "dropout")}
        return TransformerConfig(vocabulary=vocabulary, **sizes)

    def lr_at(self, step: int) -> float:
        """The rate of a step, counted from 1: a linear warm-up, then a cosine down to its last value."""
        if step <= self.warmup_steps:
            return self.lr * step / self.warmup_steps
        progress = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        return self.lr * (self.final_lr_ratio + (1 - self.final_lr_ratio) * (1 + math.cos(math.pi * progress)) / 2)

    def to_toml(self) -> str:
        return "".join(f"{name} = {value!r}\n" for name, value in asdict(self).items())


PRESETS: dict[str, dict[str, Any]] = {
    "nano": {},
    "baby": {"layers": 6, "heads": 6, "width": 384, "context": 256, "batch_size": 64, "dropout": 0.2, "steps": 5000},
}


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean {close[0]}?" if close else f"The choices are {', '.join(known)}"


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    known = [setting.name for setting in fields(Settings)]
    for name in values:
        if name not in known:
            raise InputError(f"{path}: there is no setting {name!r}. {_suggestion(name, known)}")
    return values


def resolve(preset: str, config: Path | None, flags: dict[str, Any]) -> Settings:
    if preset not in PRESETS:
        raise InputError(f"there is no preset {preset!r}. {_suggestion(preset, PRESETS)}")
    values = PRESETS[preset] | (_read_config(config) if config else {}) | flags
    settings = Settings(**values)
    # Unless told otherwise, a short run does not spend itself warming up.
    return Settings(**{"warmup_steps": min(settings.warmup_steps, settings.steps // 10), **values})
