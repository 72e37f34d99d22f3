"""What a user has asked of `tapegrad train`: a preset, then a TOML file, then flags."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from ..._language.data import DataOptions
from ..._language.models import TransformerConfig
from ..._language.models.lora import Lora
from ..._language.models.quantised import SCHEMES
from ..._language.objectives.dpo import BETA
from ..._support.errors import InputError, suggestion
from ..._support.settings import COUNT, POSITIVE, check_settings, declared, fields_in, setting, values_of
from .presets import DEFAULT, FINE_TUNING, RECIPES, Recipe
from .settings import EPOCHS, Settings

# Settings by the user's names, as a file or the flags give them and as a run records them.
Values: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Setup:
    """The settings that only the command has, since `fit` is given a model."""

    preset: str | None = setting(
        None, f"{', '.join(f'`{name}`' for name in RECIPES)}; `{DEFAULT}` unless set", flag="NAME"
    )
    from_: str | None = setting(
        None, "The model to fine-tune: a Hugging Face folder, a hub name, a run or an adapter", flag="MODEL"
    )
    quantize: str | None = setting(
        None, "`q8_0` or `q4_k_m`: with LoRA, quantise that model's matrices as they are read", flag="NAME"
    )
    device: str = setting("auto", "`cpu`, `gpu` or `gpu:N`; `auto` takes a GPU if that is faster", flag="NAME")
    epochs: float | None = setting(None, "Passes over the data, in the place of `steps`", EPOCHS, flag="N")
    context: int | None = setting(None, "The most tokens in a row", COUNT, flag="N")
    dpo_beta: float | None = setting(
        None, f"For pairs: the higher, the closer the model stays to its start; {BETA} unless set", POSITIVE, flag="X"
    )
    activation_checkpointing: bool | None = setting(
        None, "Compute each layer twice, and hold the activations of one; unless set, if the run needs it", flag=""
    )

    def __post_init__(self) -> None:
        check_settings(self)
        for name, value in values_of(self).items():
            if value == "":
                raise InputError(f"{name} is empty")
        if self.quantize not in (None, *SCHEMES):
            raise InputError(f"quantize must be {' or '.join(SCHEMES)}, not {self.quantize!r}")
        if self.preset is not None and self.preset not in RECIPES:
            raise InputError(f"there is no preset {self.preset!r}. {suggestion(self.preset, RECIPES)}")


def names_of(*groups: Any) -> list[str]:
    return [each.name for group in groups for each in declared(group)]


LORA = names_of(Lora)
ARCHITECTURE = [name for name in names_of(TransformerConfig) if name != "context"]
KNOWN = [*names_of(Setup, Settings), *LORA, *ARCHITECTURE, "data"]


def layered(*layers: Mapping[str, Any]) -> Values:
    """Later layers win, in `data` too. `steps` and `epochs` say one thing, so each replaces the other."""
    values: Values = {}
    for layer in layers:
        if {"steps", "epochs"} <= layer.keys():
            raise InputError("give steps or epochs, not both")
        if layer.keys() & {"steps", "epochs"}:
            values = {name: value for name, value in values.items() if name not in ("steps", "epochs")}
        values |= {**layer, "data": values.get("data", {}) | layer.get("data", {})}
    return values


@dataclass(frozen=True)
class Plan:
    setup: Setup
    settings: Settings
    lora: Lora | None
    architecture: Values  # the fields of a `TransformerConfig` that are set
    data: DataOptions
    given: frozenset[str]  # the names that no default may change

    @classmethod
    def of(cls, values: Values) -> Self:
        """Exactly these values, as for a run that has recorded them all."""
        lora = fields_in(Lora, values)
        if lora and "rank" not in lora:
            raise InputError(f"lora_{next(iter(lora))} needs --lora-rank")
        return cls(
            Setup(**fields_in(Setup, values)),
            Settings(**fields_in(Settings, values)),
            Lora(**lora) if lora else None,
            {name: values[name] for name in ARCHITECTURE if name in values},
            DataOptions.from_json(values.get("data", {})),
            frozenset(values),
        )

    @classmethod
    def new(cls, given: Values) -> Self:
        """Over a preset's values, or those of fine-tuning. It refuses all that it can before anything is read."""
        setup = Setup(**fields_in(Setup, given))
        if setup.from_ and (
            fixed := [name for name in ("preset", *ARCHITECTURE) if name in given and name != "dropout"]
        ):
            raise InputError(f"--from brings the model's own architecture, so leave out {fixed[0]}")
        preset = {} if setup.from_ else {"preset": setup.preset or DEFAULT}
        recipe = RECIPES[preset["preset"]] if preset else FINE_TUNING
        plan = replace(cls.of(layered(preset, recipe.values, given)), given=frozenset(given))
        if plan.lora and not setup.from_:
            raise InputError("LoRA adapts a trained model: name one with --from, or leave out --lora-rank")
        if setup.quantize and not setup.from_:
            raise InputError("--quantize is for a trained model under LoRA: name one with --from, or leave it out")
        if setup.from_ and not plan.data.sources:
            raise InputError("name the data to fine-tune on: tapegrad train FILE --from MODEL")
        return plan

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.setup.preset] if self.setup.preset else FINE_TUNING

    @property
    def context(self) -> int:
        """Once it has been decided."""
        assert self.setup.context
        return self.setup.context

    def values(self) -> Values:
        """In one order, however they were given, so that equal runs save equal bytes."""
        values = (
            values_of(self.setup) | self.settings.as_values() | (self.lora.recorded(Lora.PREFIX) if self.lora else {})
        )
        values |= self.architecture | {"data": self.data.to_json()}
        return {name: values[name] for name in KNOWN if values.get(name) is not None}

    def setting(self, **values: Any) -> Self:
        return replace(self.of(self.values() | values), given=self.given)

    def unless_given(self, **values: Any) -> Self:
        return self.setting(**{name: value for name, value in values.items() if name not in self.given})
