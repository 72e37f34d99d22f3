"""LoRA: a frozen weight W acts as W + (alpha / rank) B A, and only the thin A and B are trained."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from ... import _core, nn
from ..._serialization.objects import MIGRATIONS
from ..._support.errors import InputError
from ..._support.settings import BELOW_ONE, POSITIVE, Range, check_settings, setting
from ..._tensor import Tensor
from ...autograd import no_grad
from .adapters.switch import OFF
from .layers import Linear
from .model import LanguageModel

_Model = TypeVar("_Model", bound=nn.Module)


@dataclass(frozen=True)
class Lora:
    """The settings of an adapter, as `add_lora` takes them."""

    PREFIX: ClassVar[str] = "lora_"

    rank: int = setting(meaning="With `--from`: train only an adapter of this rank", within=Range(1, 4096), flag="R")
    alpha: float | None = setting(None, "It is scaled by this over its rank: by 2 unless set", POSITIVE, flag="X")
    dropout: float = setting(0.0, "On the adapter's input", BELOW_ONE, flag="X")
    targets: str = setting(
        "all", "The blocks' linear layers to adapt: `attention`, `mlp`, or names such as `query,value`", flag="NAMES"
    )

    def __post_init__(self) -> None:
        check_settings(self)

    @property
    def scale(self) -> float:
        return 2.0 if self.alpha is None else self.alpha / self.rank


@dataclass(frozen=True)
class _LowRankTerm:
    """A forward hook. The layer thus keeps its class, its own arithmetic and the names of its weights."""

    scale: float
    dropout: float

    def __call__(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], y: Tensor) -> Tensor:
        if id(layer) in OFF.get():
            return y
        # Attribute access on a module is slow enough to show when generating.
        own: dict[str, Any] = layer._parameters
        x, down = args[0] if args else next(iter(kwargs.values())), own["lora_a"]
        x = x if x.dtype is down.dtype else x.to(down.dtype)
        if layer.training and self.dropout:
            x = _core.dropout(x, self.dropout)
        total = y + _core.linear(_core.linear(x, down, None) * self.scale, own["lora_b"], None)
        return total if total.dtype is y.dtype else total.to(y.dtype)


def _hook(layer: nn.Module, scale: float, dropout: float) -> None:
    nn.Module.register_forward_hook(layer, _LowRankTerm(scale, dropout), prepend=True, with_kwargs=True)


def _terms(layer: nn.Module) -> dict[int, _LowRankTerm]:
    return {key: hook for key, hook in layer._forward_hooks.items() if isinstance(hook, _LowRankTerm)}


def _migrate_saved_layer(layer: Linear) -> None:
    """In a whole model that the first release gave `tg.save`, a layer holds its adapter's settings itself."""
    scale, dropout = (vars(layer).pop(name, 0.0) for name in ("lora_scale", "lora_dropout"))
    # The truth of anything else could be a method of a file's choice.
    if not all(type(each) in (int, float, bool) or issubclass(type(each), np.number) for each in (scale, dropout)):
        raise ValueError("it has an adapter whose scale or dropout is not a number")
    if not issubclass(type(layer.weight), Tensor):
        raise ValueError("it has a linear layer whose weight is not a tensor")
    layer.out_features, layer.in_features = layer.weight.shape
    if scale:
        _hook(layer, scale, dropout)


MIGRATIONS[Linear] = _migrate_saved_layer


def _linear_layers(model: nn.Module) -> dict[str, nn.Linear]:
    """Of a `LanguageModel`, those of its blocks."""
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    return {name: layer for name, layer in layers.items() if "." in name or not isinstance(model, LanguageModel)}


def is_adapters(name: str) -> bool:
    """Whether the parameter of this name belongs to an adapter, and not to the model under it."""
    return name.rpartition(".")[2].startswith("lora_")


def adapted(model: nn.Module) -> dict[str, nn.Linear]:
    """The layers that have an adapter, by name."""
    return {name: layer for name, layer in _linear_layers(model).items() if _terms(layer)}


def targeted(model: nn.Module, targets: str) -> dict[str, nn.Linear]:
    layers, wanted = _linear_layers(model), set[str]()
    if not layers:
        raise InputError("the model has no nn.Linear for LoRA to adapt")
    for target in map(str.strip, targets.split(",")):
        portable = getattr(model, "_portable_name", str)
        if not (
            found := [name for name in layers if target == "all" or f".{target}." in f".{name}. .{portable(name)}."]
        ):
            known = dict.fromkeys(part for name in layers for part in name.split(".")[-2:])
            raise InputError(f"this model has no LoRA target {target!r}. It has {', '.join(['all', *known][:30])}")
        wanted.update(found)
    return {name: layer for name, layer in layers.items() if name in wanted}


def attach(model: nn.Module, lora: Lora, *, initialise: bool = True) -> None:
    """Freezes the model and gives it an adapter: one that changes nothing yet, or room for a file's."""
    if adapted(model):
        raise InputError("the model already has a LoRA adapter")
    layers = targeted(model, lora.targets)
    model.requires_grad_(False)
    for layer in layers.values():
        # Steps as small as an adapter's would be lost in 16 bits.
        dtype, device = _core.promote_types(layer.weight.dtype, _core.float32), layer.weight.device
        down = _core.full((lora.rank, layer.in_features), 0, dtype, None)
        if initialise:
            nn.init.uniform_(down, -(layer.in_features**-0.5), layer.in_features**-0.5)
        layer.lora_a = nn.Parameter(down.to(device))
        layer.lora_b = nn.Parameter(_core.full((layer.out_features, lora.rank), 0, dtype, device))
        _hook(layer, lora.scale, lora.dropout)
    if isinstance(model, LanguageModel):
        model._origin = model._origin | {"lora": vars(lora).copy()}


def add_lora(
    model: _Model, rank: int, *, alpha: float | None = None, dropout: float = 0.0, targets: str = "all"
) -> _Model:
    """Freezes any module, and gives its linear layers a trainable adapter that at first changes nothing. Returns it.

    `alpha` is twice the rank by default. `targets` lists, with commas, parts of the layers' names, such as
    "attention" or "query,value". "all" is every `nn.Linear`, and in a `LanguageModel` every one but the head.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    >>> model = tg.models.add_lora(model, rank=2, targets="0")
    >>> [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    ['0.lora_a', '0.lora_b']
    """
    attach(model, Lora(rank, alpha, dropout, targets))
    return model


def lora_of(model: LanguageModel) -> Lora | None:
    return Lora(**settings) if (settings := model._origin.get("lora")) else None


@no_grad()
def merged_weight(layer: nn.Linear) -> Tensor:
    """The one matrix that does what the weight and its adapter do together."""
    weight: Tensor = layer.weight
    for term in _terms(layer).values():
        weight = weight + (layer.lora_b * term.scale) @ layer.lora_a
    return weight


def detach(layer: nn.Linear) -> None:
    for key in _terms(layer):
        del layer._forward_hooks[key], layer._forward_hooks_with_kwargs[key], layer.lora_a, layer.lora_b


def merge_lora(model: _Model) -> _Model:
    """Folds the adapter into the weights, which stay frozen, and removes it. Returns the model.

    >>> model = tg.models.merge_lora(tg.models.add_lora(nn.Linear(4, 2), rank=1))
    >>> list(model.state_dict())
    ['weight', 'bias']
    """
    layers, uses = adapted(model), [id(weight) for _, weight in model.named_parameters(remove_duplicate=False)]
    if tied := [name for name, layer in layers.items() if uses.count(id(layer.weight)) > _uses_of(layer, model)]:
        raise InputError(f"{tied[0]} shares its weight with another layer, which merging would change too")
    for layer in layers.values():
        # Only a `LanguageModel`'s layers compute in a wider type than they store.
        layer.weight.data = (
            merged_weight(layer) if isinstance(layer, Linear) else merged_weight(layer).to(layer.weight.dtype)
        )
        detach(layer)
    if layers and isinstance(model, LanguageModel):
        model._origin = model._origin | {"lora": None, "published": None, "under": None}
    return model


def _uses_of(layer: nn.Module, model: nn.Module) -> int:
    return sum(each is layer for _, each in model.named_modules(remove_duplicate=False))
