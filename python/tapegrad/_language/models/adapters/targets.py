"""From the names that a user gives to the matrices and modules that they mean."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from .... import nn
from ...._support.errors import InputError
from ..families import Family
from ..foreign.model import ForeignModel
from ..layers import Embedding
from ..layers.experts import routers_of
from ..model import LanguageModel
from .terms import Kind, stored

# Names that mean the same in every model, and what transformers' models call those parts.
_BLOCKS = ("layers", "h")
_ATTENTION = ("attention", "self_attn", "attn", "self_attention", "linear_attn")
_MLP = ("mlp", "feed_forward", "block_sparse_moe", "ffn")
_IN_ATTENTION = {
    "query": ("q_proj",),
    "key": ("k_proj",),
    "value": ("v_proj",),
    "qkv": ("qkv_proj", "c_attn", "query_key_value", "in_proj_qkv"),
    "out": ("o_proj", "out_proj", "c_proj", "dense"),
}
_IN_MLP = {
    "gate": ("gate_proj", "w1"),
    "up": ("up_proj", "c_fc", "fc1", "w3", "dense_h_to_4h"),
    "gate_up": ("gate_up_proj",),
    "down": ("down_proj", "c_proj", "fc2", "w2", "dense_4h_to_h"),
}


def _portable(model: nn.Module, name: str) -> str:
    """`blocks.0.attention.query` for `model.layers.0.self_attn.q_proj`. A native family knows its own."""
    if isinstance(model, Family):
        return model._portable_name(name)
    # OPT has no module around these two.
    parts, words = [], dict[str, tuple[str, ...]](up=("fc1",), down=("fc2",))
    for part in name.split("."):
        if part in _ATTENTION or part in _MLP:
            part, words = ("attention", _IN_ATTENTION) if part in _ATTENTION else ("mlp", _IN_MLP)
        parts.append("blocks" if part in _BLOCKS else next((word for word in words if part in words[word]), part))
    return ".".join(parts)


@dataclass(frozen=True)
class Site:
    """A matrix, or a stack of them, that can have an adapter. One that is not `usual` has to be named itself."""

    name: str
    path: str
    layer: nn.Module
    parameter: str
    kind: Kind
    transposed: bool
    usual: bool
    role: str | None
    portable: str

    @property
    def weight(self) -> Any:
        return stored(self.layer).get(self.parameter)


def _is_embedding(module: nn.Module) -> bool:
    return isinstance(module, nn.Embedding | Embedding)


def _is_conv1d(module: nn.Module) -> bool:
    """transformers' linear layer for GPT-2, which stores its matrix transposed."""
    return any(kind.__name__ == "Conv1D" for kind in type(module).__mro__) and hasattr(module, "nf")


def head_of(model: nn.Module) -> object:
    """A language model's last layer, or the matrix that stands for it."""
    if isinstance(model, ForeignModel):
        return model._head_layer
    return model._head.layer if isinstance(model, LanguageModel) else None


def _roles(model: nn.Module) -> dict[int, str]:
    """By the modules' ids."""
    roles = {id(module): "router" for router in routers_of(model) for module in router.modules()}
    roles |= {id(module): "norms" for module in model.modules() if "norm" in type(module).__name__.lower()}
    if isinstance(model, LanguageModel):
        tables = (each for each in model.modules() if _is_embedding(each))
        tokens = next((each for each in tables if len(each.weight) == model.config.vocabulary), None)
        roles |= {id(tokens): "embedding", id(head_of(model)): "head"}
    return roles


def _matrices(path: str, layer: nn.Module, role: str | None) -> list[tuple[str, Kind, bool]]:
    """Each one's name, its kind, and whether it is stored as (inputs, outputs)."""
    own = stored(layer)
    if "weight" in own and (isinstance(layer, nn.Linear) or _is_conv1d(layer)):
        return [("weight", "linear", _is_conv1d(layer))]
    if "weight" in own and _is_embedding(layer):
        return [("weight", "embedding", False)]
    if isinstance(layer, nn.Linear):
        # It computes its weight, as under a parametrization.
        return [("weight", "linear", False)]
    if role == "router" and getattr(own.get("weight"), "ndim", 0) == 2:
        return [("weight", "bare", False)]
    stacks = [name for name, each in own.items() if getattr(each, "ndim", 0) == 3 and not name.startswith("lora_")]
    return [(name, "bare", getattr(layer, "is_transposed", False)) for name in stacks if path.endswith("experts")]


def sites_of(model: nn.Module) -> dict[str, Site]:
    sites, roles = {}, _roles(model)
    for path, layer in model.named_modules():
        role = roles.get(id(layer))
        is_in_a_block = any(map(str.isdigit, path.split(".")))
        for parameter, kind, transposed in _matrices(path, layer, role):
            if isinstance(model, LanguageModel):
                usual = is_in_a_block and role is None and kind != "embedding" and "_is_spared" not in vars(layer)
            else:
                usual = kind == "linear" or parameter != "weight"
            name = path if parameter == "weight" else f"{path}.{parameter}"
            sites[name] = Site(name, path, layer, parameter, kind, transposed, usual, role, _portable(model, name))
    return sites


def _ends(name: str, target: str) -> bool:
    return f".{name}".endswith(f".{target}")


def matching(sites: Collection[Site], target: str) -> list[str]:
    """The model's own names come first, and the portable ones count only where those find nothing."""
    if target == "all":
        return [site.name for site in sites if site.usual]

    def fits(site: Site, name: str) -> bool:
        return f".{target}." in f".{name}." if site.usual else _ends(name, target)

    return (
        [site.name for site in sites if fits(site, site.name)]
        or [site.name for site in sites if site.role == target]
        or [site.name for site in sites if fits(site, site.portable)]
    )


def _known(names: Iterable[str]) -> str:
    return ", ".join(list(dict.fromkeys(part for part in names if part and not part.isdigit()))[:40])


def choose(sites: dict[str, Site], targets: str) -> dict[str, Site]:
    if not sites:
        raise InputError("the model has no nn.Linear for LoRA to adapt")
    wanted = set[str]()
    for target in map(str.strip, targets.split(",")):
        if not (found := matching(sites.values(), target)):
            spellings = [name for site in sites.values() if site.usual for name in (site.portable, site.name)]
            parts = [part for name in spellings for part in name.split(".")[-2:]]
            known = _known(["all", *parts, *(site.role or name for name, site in sites.items() if not site.usual)])
            raise InputError(f"this model has no LoRA target {target!r}. It has {known}")
        wanted.update(found)
    return {name: site for name, site in sites.items() if name in wanted}


def modules_matching(model: nn.Module, target: str) -> list[str]:
    roles = _roles(model)
    modules = {
        path: module for path, module in model.named_modules() if path and any(True for _ in module.parameters())
    }
    return (
        [path for path in modules if _ends(path, target)]
        or [path for path, module in modules.items() if roles.get(id(module)) == target]
        or [path for path in modules if _ends(_portable(model, path), target)]
    )


def choose_modules(model: nn.Module, names: str | None) -> dict[str, nn.Module]:
    """Those that hold the parameters of the named modules, by path."""
    chosen: dict[str, nn.Module] = {}
    for target in map(str.strip, () if names is None else names.split(",")):
        if not (found := modules_matching(model, target)):
            leaves = (name.split(".")[-2] for name, _ in model.named_parameters(remove_duplicate=False) if "." in name)
            known = _known([*_roles(model).values(), *leaves])
            raise InputError(f"this model has no module {target!r} with weights to train. It has {known}")
        for path in found:
            chosen |= dict(model.get_submodule(path).named_modules(prefix=path))
    for path, module in chosen.items():
        buffers = [name for name, _ in module.named_buffers(recurse=False)]
        if kept := [name for name in buffers if name not in module._non_persistent_buffers_set]:
            raise InputError(f"{path} cannot be trained in full, since an adapter cannot hold its buffer {kept[0]}")
    return {path: module for path, module in chosen.items() if any(True for _ in module.parameters(recurse=False))}


def shortest_names(chosen: Collection[str], select: Callable[[str], Iterable[str]]) -> list[str]:
    """Each by its name within its block, where that selects only what was chosen."""
    wanted, names = set(chosen), dict[str, str]()
    for name in chosen:
        parts = name.split(".")
        names[name] = ".".join(parts[next((at + 1 for at, part in enumerate(parts[:-1]) if part.isdigit()), 0) :])
    exact = {short for short in set(names.values()) if wanted.issuperset(select(short))}
    return sorted({short if short in exact else name for name, short in names.items()})
