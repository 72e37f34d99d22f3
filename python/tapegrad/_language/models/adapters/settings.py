"""What a user chooses of an adapter."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from ...._support.errors import InputError
from ...._support.settings import BELOW_ONE, POSITIVE, Range, check_settings, checked, setting

RANKS = Range(1, 4096)
_ALWAYS_RECORDED = ("rank", "alpha", "dropout", "targets")


def _exceptions(name: str, text: str | None, kind: type, within: Range) -> dict[str, Any]:
    values = {}
    for entry in () if text is None else text.split(","):
        target, _, number = entry.partition("=")
        try:
            value = kind(number)
        except ValueError:
            raise InputError(f"{name} must be like 'mlp=16,query=4', but has {entry!r}") from None
        values[target.strip()] = checked(f"each of {name}", value, kind, within)
    return values


@dataclass(frozen=True)
class Lora:
    """The settings of an adapter, as `add_lora` takes them."""

    PREFIX: ClassVar[str] = "lora_"

    rank: int = setting(meaning="With `--from`: train only an adapter of this rank", within=RANKS, flag="R")
    alpha: float | None = setting(
        None, "It is scaled by this over its rank. Twice the rank unless set", POSITIVE, flag="X"
    )
    dropout: float = setting(0.0, "On the adapter's input", BELOW_ONE, flag="X")
    targets: str = setting(
        "all", "The blocks' linear layers to adapt: `attention`, `mlp`, or names such as `query,value`", flag="NAMES"
    )
    rslora: bool = setting(False, "rsLoRA: scale by alpha over the root of the rank", flag="")
    dora: bool = setting(False, "DoRA: also train the length of each row of the matrix", flag="")
    modules: str | None = setting(None, "Modules to train in full, such as `embedding,head,norms`", flag="NAMES")
    tied: bool = setting(False, "An embedding and a head that share their matrix share their adapter too", flag="")
    ranks: str | None = setting(None, "Other ranks for some targets, such as `mlp=16,query=4`", flag="LIST")
    alphas: str | None = setting(None, "Other alphas for some targets, likewise", flag="LIST")

    def __post_init__(self) -> None:
        check_settings(self)
        self.exceptions()

    def exceptions(self) -> tuple[dict[str, int], dict[str, float]]:
        """`ranks` and `alphas`, by target."""
        ranks = _exceptions("lora_ranks", self.ranks, int, RANKS)
        return ranks, _exceptions("lora_alphas", self.alphas, float, POSITIVE)

    @property
    def usual_alpha(self) -> float:
        return self.alpha or 2.0 * self.rank

    def scale(self, rank: int, alpha: float) -> float:
        return alpha / (math.sqrt(rank) if self.rslora else rank)

    def __str__(self) -> str:
        name = f"{'rs' if self.rslora else ''}{'DoRA' if self.dora else 'LoRA'}"
        return f"{name} of rank {self.rank} on {self.targets}" + (
            f", and all of {self.modules}" if self.modules else ""
        )

    def recorded(self, prefix: str = "") -> dict[str, Any]:
        """Without the variants that are not used, so that a new one changes no run's description."""
        kept = (each for each in fields(self) if each.name in _ALWAYS_RECORDED or getattr(self, each.name))
        return {prefix + each.name: getattr(self, each.name) for each in kept}
