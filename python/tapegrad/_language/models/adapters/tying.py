"""An embedding and a head that share their matrix, and may or may not share what an adapter does to it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import Any

from .... import nn
from ...._support.errors import InputError
from ...._tensor import Tensor
from ..architecture import untied
from ..layers import Linear
from ..transformer import Transformer
from .lookup import COPY
from .targets import Site, head_of
from .terms import stored, terms_of

# Marks a head that was given a layer only for the sake of an adapter.
_LENT = "_is_lent"


def _holders(model: nn.Module) -> list[list[tuple[str, nn.Module, str]]]:
    """For each parameter that several modules hold: their paths, the modules, and their names for it."""
    holders = defaultdict(list)
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            holders[id(parameter)].append((path, module, name))
    return [each for each in holders.values() if len(each) > 1]


def _change(layer: nn.Module, name: str) -> object:
    """Equal for two layers only if their adapters do the same to this parameter."""
    own, term = stored(layer), terms_of(layer).get(name)
    if term:
        return id(layer) if term.dora else id(own[term.name("a")])
    return id(own[COPY + name]) if COPY + name in own else None


def drop_idle_head(model: nn.Module) -> None:
    for key, head in [(key, child) for key, child in model.named_children() if _LENT in vars(child)]:
        sharing = next((each for each in _holders(model) if any(layer is head for _, layer, _ in each)), [])
        if not any(_change(layer, name) for _, layer, name in sharing):
            delattr(model, key)


@contextmanager
def own_head(model: nn.Module) -> Iterator[None]:
    """Gives a tied head a layer, which stays if it or the embedding then has an adapter."""
    if isinstance(matrix := head_of(model), Tensor):
        head = Linear(matrix.size(1), matrix.size(0))
        vars(head)[_LENT] = True
        head.register_parameter("weight", matrix)  # type: ignore[arg-type]
        model.add_module("head" if isinstance(model, Transformer) else "lm_head", head.train(model.training))
    try:
        yield
    finally:
        drop_idle_head(model)


def with_partners(
    every: dict[str, Site], sites: dict[str, Site], modules: dict[str, nn.Module]
) -> tuple[dict[str, Site], dict[str, nn.Module]]:
    """Adds the layers that share a matrix with one of these."""
    in_full = {id(parameter) for module in modules.values() for parameter in module.parameters()}
    low_rank = {id(site.weight) for site in sites.values()}
    touched = [id(site.weight) for site in every.values() if id(site.weight) in in_full | low_rank]
    if len(touched) == len(set(touched)):
        raise InputError("lora_tied has nothing to tie: no layer among the targets and modules shares its matrix")
    partners = {site.path: site.layer for site in every.values() if id(site.weight) in in_full}
    return {name: site for name, site in every.items() if id(site.weight) in low_rank}, modules | partners


def parts_head(model: nn.Module) -> bool:
    """Whether merging leaves the head with a matrix of its own. No other shared weight can be parted."""
    parted = [each for each in _holders(model) if len({_change(layer, name) for _, layer, name in each}) > 1]
    head = head_of(model)
    for holders in parted:
        if len(holders) > 2 or not any(layer is head for _, layer, _ in holders):
            path = next(path for path, layer, name in holders if _change(layer, name))
            raise InputError(f"{path} shares its weight with another layer, which merging would change too")
    return bool(parted)


def untie(model: Any) -> None:
    head: Any = head_of(model)
    head.register_parameter("weight", nn.Parameter(stored(head)["weight"].detach(), requires_grad=False))
    vars(head).pop(_LENT, None)
    for flag in ("tied_head", "tie_word_embeddings"):
        if is_dataclass(model.config) and flag in vars(model.config):
            model.config = replace(model.config, **{flag: False})  # type: ignore[type-var]
    if options := model._origin.get("transformers"):
        model._origin = model._origin | {"transformers": untied(options)}
