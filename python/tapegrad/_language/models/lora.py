"""Giving a model an adapter."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ... import _core, nn
from ..._serialization.objects import MIGRATIONS
from ..._support.errors import InputError
from ..._tensor import Tensor
from .adapters import lookup, tying
from .adapters.lookup import COPY
from .adapters.settings import Lora
from .adapters.targets import Site, choose, choose_modules, matching, modules_matching, sites_of
from .adapters.terms import ExpertsTerm, Term, terms_of
from .foreign.model import ForeignModel
from .layers import Linear
from .layers.experts import Experts
from .model import LanguageModel

__all__ = ["Lora"]

_Model = TypeVar("_Model", bound=nn.Module)


def is_adapters(name: str) -> bool:
    """Whether the parameter of this name belongs to an adapter, and not to the model under it."""
    return name.rpartition(".")[2].startswith("lora_")


def adapted(model: nn.Module) -> dict[str, nn.Module]:
    """The layers that have a part of an adapter, by name."""
    modules = model.named_modules()
    return {name: layer for name, layer in modules if terms_of(layer) or isinstance(layer._parameters, lookup.Lookup)}


def targeted(model: nn.Module, targets: str) -> dict[str, nn.Module]:
    return {site.path: site.layer for site in choose(sites_of(model), targets).values()}


def lora_of(model: LanguageModel) -> Lora | None:
    return Lora(**settings) if (settings := model._origin.get("lora")) else None


def _register(layer: nn.Module, term: Term) -> None:
    vars(layer).setdefault("_lora_terms", {})[term.parameter] = term
    if isinstance(layer, Experts):
        layer.terms[term.parameter] = ExpertsTerm(term)
    elif term.kind != "bare":
        nn.Module.register_forward_hook(layer, term, prepend=True, with_kwargs=True)


def _migrate_saved_layer(layer: Linear) -> None:
    """In a whole model that the first release gave `tg.save`, a layer holds its adapter's settings itself."""
    scale, dropout = (vars(layer).pop(name, 0.0) for name in ("lora_scale", "lora_dropout"))
    # The truth of anything else could be a method of a file's choice.
    if not all(type(each) in (int, float, bool) or issubclass(type(each), np.number) for each in (scale, dropout)):
        raise ValueError("it has an adapter whose scale or dropout is not a number")
    if type(vars(layer).get("_parameters")) is lookup.Lookup:
        return
    if not issubclass(type(layer.weight), Tensor):
        raise ValueError("it has a linear layer whose weight is not a tensor")
    layer.out_features, layer.in_features = layer.weight.shape
    if scale:
        vars(layer).pop("_lora_terms", None)
        _register(layer, Term(scale, dropout, wide=True))


MIGRATIONS[Linear] = _migrate_saved_layer
# As models that were saved whole name it.
_LowRankTerm = Term


def _trained_dtype(weight: Tensor) -> _core.dtype:
    # Steps as small as an adapter's would be lost in 16 bits.
    return _core.promote_types(weight.dtype, _core.float32)


def _pair(site: Site, rank: int, initialise: bool) -> tuple[nn.Parameter, nn.Parameter]:
    """A and B, drawn as peft draws them."""
    weight, dtype = site.weight, _trained_dtype(site.weight)
    *stack, outputs, inputs = (weight.mT if site.transposed else weight).shape
    if not initialise:
        zero = _core.full((), 0, dtype, weight.device)
        return nn.Parameter(zero.expand(*stack, rank, inputs)), nn.Parameter(zero.expand(*stack, outputs, rank))
    a = _core.full((*stack, rank, inputs), 0, dtype, None)
    nn.init.normal_(a) if site.kind == "embedding" else nn.init.uniform_(a, -(inputs**-0.5), inputs**-0.5)
    b = _core.full((*stack, outputs, rank), 0, dtype, weight.device)
    return nn.Parameter(a.to(weight.device)), nn.Parameter(b)


def _copy(weight: Tensor, initialise: bool) -> nn.Parameter:
    if initialise:
        return nn.Parameter(weight.detach().to(_trained_dtype(weight), copy=True))
    return nn.Parameter(_core.full((), 0, _trained_dtype(weight), weight.device).expand(weight.shape))


def sizes_of(lora: Lora, sites: dict[str, Site]) -> dict[str, tuple[int, float]]:
    """Each one's rank and alpha. Of two exceptions, the later counts."""
    ranks, alphas = (
        {name: value for target, value in each.items() for name in choose(sites, target)} for each in lora.exceptions()
    )
    return {name: (int(ranks.get(name, lora.rank)), alphas.get(name, lora.usual_alpha)) for name in sites}


def _chosen(model: nn.Module, lora: Lora) -> tuple[dict[str, Site], dict[str, nn.Module]]:
    """The matrices to adapt, and the modules to train in full."""
    every, modules = sites_of(model), choose_modules(model, lora.modules)
    sites = choose(every, lora.targets)
    if computed := [name for name, site in sites.items() if site.weight is None]:
        raise InputError(f"{computed[0] or 'the layer'} computes its weight, as under a parametrization: remove that")
    if lora.tied:
        sites, modules = tying.with_partners(every, sites, modules)
    twice = [name for name, site in sites.items() if site.path in modules]
    if twice and (len(twice) == len(sites) or not all(sites[name].usual for name in twice)):
        name = next((name for name in twice if not sites[name].usual), twice[0])
        raise InputError(f"{name} is among both lora_targets and lora_modules: leave it out of one")
    sites = {name: site for name, site in sites.items() if name not in twice}
    if (lora.dora or lora.dropout) and (bare := [name for name, site in sites.items() if site.kind == "bare"]):
        raise InputError(
            f"{'DoRA' if lora.dora else 'lora_dropout'} is not defined for {bare[0]}, which is no layer of its own: "
            "leave it out, or name other targets, such as attention"
        )
    return sites, modules


def fitted(lora: Lora, model: nn.Module) -> Lora:
    """Much the same adapter, to measure on a model that has only the first layers, and so may lack some targets."""

    def kept(names: str | None, find: Callable[[str], object]) -> str | None:
        return ",".join(each for each in (names or "").split(",") if find(each.partition("=")[0].strip())) or None

    with tying.own_head(model):
        every = sites_of(model)
        # What names a block stands for all of them.
        targets = kept(re.sub(r"[^,]*\.\d+\.", "", lora.targets), partial(matching, every.values()))
        modules = kept(lora.modules, partial(modules_matching, model))
        sites = choose(every, targets or "all")
    ranks = kept(lora.ranks, partial(matching, sites.values()))
    if any(site.kind == "bare" for site in sites.values()):
        lora = replace(lora, dora=False, dropout=0.0)
    return replace(lora, targets=targets or "all", modules=modules, ranks=ranks, alphas=None)


def runner(model: nn.Module) -> nn.Module:
    """The module whose `forward` calls the others."""
    return model._network if isinstance(model, ForeignModel) else model


def _guard_reads(model: nn.Module, site: Site, wide: bool) -> None:
    """tapegrad's own modules call their layers. Any other might read the weight instead."""
    if isinstance(site.layer, Experts):
        return
    parts = site.path.split(".") if site.path else []
    above = [runner(model).get_submodule(".".join(parts[:depth])) for depth in range(len(parts))]
    strangers = [module for module in above if not type(module).__module__.startswith("tapegrad.")]
    if strangers or site.kind == "bare":
        lookup.intercept(site.layer, wide)
        for module in (*strangers, site.layer):
            lookup.watch(module)


def attach(model: nn.Module, lora: Lora, *, initialise: bool = True) -> None:
    """Freezes the model and gives it an adapter: one that changes nothing yet, or room for a file's."""
    if adapted(model):
        raise InputError("the model already has a LoRA adapter")
    wide = isinstance(model, LanguageModel)
    with tying.own_head(model):
        sites, modules = _chosen(model, lora)
        sizes = sizes_of(lora, sites)
        model.requires_grad_(False)
        shared: dict[object, Any] = {}
        for name, site in sites.items():
            layer, key = site.layer, id(site.weight) if lora.tied else name
            if key not in shared:
                shared[key] = lora.scale(*sizes[name]), *_pair(site, sizes[name][0], initialise)
            scale, a, b = shared[key]
            term = Term(scale, lora.dropout, site.kind, site.parameter, site.transposed, lora.dora, wide)
            layer.register_parameter(term.name("a"), a)
            layer.register_parameter(term.name("b"), b)
            if lora.dora:
                outputs = a[0] if site.kind == "embedding" else b[:, 0]
                layer.lora_magnitude = _copy(term.lengths(layer) if initialise else outputs, initialise)
            _register(layer, term)
            _guard_reads(model, site, wide)
        for path, module in modules.items():
            for name, weight in list(module.named_parameters(recurse=False)):
                if (key := id(weight) if lora.tied else f"{path}.{name}") not in shared:
                    shared[key] = _copy(weight, initialise)
                module.register_parameter(COPY + name, shared[key])
            lookup.intercept(module, wide)
    if isinstance(model, LanguageModel):
        model._origin = model._origin | {"lora": lora.recorded()}


def add_lora(
    model: _Model,
    rank: int,
    *,
    alpha: float | None = None,
    dropout: float = 0.0,
    targets: str = "all",
    rslora: bool = False,
    dora: bool = False,
    modules: str | None = None,
    tied: bool = False,
    ranks: str | None = None,
    alphas: str | None = None,
) -> _Model:
    """Freezes any module, and gives its linear layers a trainable adapter that at first changes nothing. Returns it.

    `alpha` is twice the rank by default. `targets` lists, with commas, parts of the layers' names, such as
    "attention" or "query,value". "all" is every `nn.Linear`, and in a language model those of the blocks, with
    any experts. `ranks` and `alphas` make exceptions, as in "mlp=16,query=4".

    `rslora` divides alpha by the root of the rank, and `dora` also trains the length of each row. `modules`, such as
    "embedding,head,norms", are trained in full, as copies. With `tied`, layers that share a matrix share its adapter.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    >>> model = tg.models.add_lora(model, rank=2, targets="0")
    >>> [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    ['0.lora_a', '0.lora_b']
    """
    attach(model, Lora(rank, alpha, dropout, targets, rslora, dora, modules, tied, ranks, alphas))
    return model
