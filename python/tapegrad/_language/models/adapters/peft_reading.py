"""Reading an adapter as peft stores it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .... import _core
from ...._support.errors import InputError
from ...._tensor import Tensor
from ..architecture import Options, Pretrained
from ..layers import unsupported
from ..lora import Lora, attach
from ..weights import FLOATS, Weight
from .peft_names import PREFIX, Entry, entries_of, is_named
from .targets import Site, matching, modules_matching, shortest_names, sites_of
from .terms import terms_of
from .tying import own_head

_OFF: tuple[object, ...] = (None, False, {}, [])
_NAMES, _PATTERN_OR_NAMES = (list, type(None)), (str, list, type(None))
_HONOURED: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("target_modules", "exclude_modules", "layers_pattern"), _PATTERN_OR_NAMES),
    **dict.fromkeys(("target_parameters", "modules_to_save"), _NAMES),
    **dict.fromkeys(("rank_pattern", "alpha_pattern"), (dict, type(None))),
    **dict.fromkeys(("use_rslora", "use_dora", "ensure_weight_tying"), (bool, type(None))),
    **dict.fromkeys(("r", "lora_alpha", "lora_dropout"), (int, float)),
    "layers_to_transform": (int, list, type(None)),
}
# peft itself corrects `fan_in_fan_out` to suit each layer.
_WITHOUT_EFFECT = {
    *("task_type", "base_model_name_or_path", "revision", "inference_mode", "auto_mapping", "peft_version"),
    *("fan_in_fan_out", "megatron_core", "qalora_group_size", "eva_config"),
}
# Other ways to start an adapter also change the base model's weights.
_ALLOWED: dict[str, list[object]] = {
    "peft_type": ["LORA"],
    "bias": ["none"],
    "init_lora_weights": [True, False, "gaussian", "eva", "orthogonal"],
}


@dataclass(frozen=True, kw_only=True)
class _Stacked(Weight):
    """peft has one matrix for all experts: their As one below another, and their Bs' columns interleaved."""

    whole: tuple[int, ...]
    is_b: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.whole

    def read_into(self, values: Tensor) -> None:
        place = values.permute(1, 2, 0) if self.is_b else values
        place.copy_(self.stored.read().view(place.shape))


def _check(options: Options) -> None:
    for name, value in options.items():
        if name in _HONOURED:
            items = value if isinstance(value, list) and name != "layers_to_transform" else ()
            is_fine = isinstance(value, _HONOURED[name]) and all(isinstance(item, str) for item in items)
        else:
            is_fine = value in _ALLOWED[name] if name in _ALLOWED else name in _WITHOUT_EFFECT or value in _OFF
        if not is_fine:
            raise unsupported(name, value)


def _is_in_chosen_layer(module: str, options: Options) -> bool:
    chosen, lists = options.get("layers_to_transform"), options.get("layers_pattern")
    if chosen is None or chosen == []:
        return True
    starts = [rf"(?:.*?\.)??{each}" for each in ([lists] if isinstance(lists, str) else lists)] if lists else []
    found = (re.match(rf"{start}\.(?P<layer>\d+)\.", module) for start in starts or [r".*?\.[^.]*"])
    match = next(filter(None, found), None)
    return match is not None and int(match["layer"]) in (chosen if isinstance(chosen, list) else [chosen])


def _is_targeted(site: Site, module: str, options: Options) -> bool:
    """By peft's rules. It passes over the weights of any other layer."""
    targets, parameters = options.get("target_modules"), options.get("target_parameters")
    if is_named(f"{module}.{site.parameter}", parameters):
        return True
    if site.parameter != "weight" or is_named(module, options.get("exclude_modules") or None):
        return False
    if targets is None:
        # peft has defaults for each family, which are the layers that it then saved.
        return not parameters
    if isinstance(targets, str):
        is_linear = site.kind != "embedding" and site.role != "head"
        return is_linear if targets.lower() == "all-linear" else is_named(module, targets)
    return module in targets or (is_named(module, targets) and _is_in_chosen_layer(module, options))


def _exceptions(patterns: Mapping[str, Any] | None, keys: dict[str, str], sites: dict[str, Site]) -> str | None:
    """`ranks` or `alphas`. The first of peft's patterns that fits the end of a name counts."""
    alike: dict[str, list[str]] = {}
    for name, key in keys.items():
        fitting = [value for pattern, value in (patterns or {}).items() if re.match(rf"(.*\.)?({pattern})$", key)]
        if fitting:
            alike.setdefault(repr(fitting[0]), []).append(name)
    return ",".join(f"{name}={value}" for value, names in alike.items() for name in _ours(names, sites)) or None


def _ours(chosen: Collection[str], sites: dict[str, Site]) -> list[str]:
    if set(chosen) == set(matching(sites.values(), "all")):
        return ["all"]
    return shortest_names(chosen, lambda target: matching(sites.values(), target))


def _settings(options: Options, labels: Collection[str], architecture: Pretrained) -> Lora:
    model = architecture.hollow()
    with own_head(model):
        every, theirs = sites_of(model), {path: architecture.peft_name(path) for path, _ in model.named_modules()}
        holders = {path for path, module in model.named_modules() if any(True for _ in module.parameters())}
        saved = [path for path in theirs if path in holders and is_named(theirs[path], options.get("modules_to_save"))]
        modules = shortest_names(saved, lambda target: modules_matching(model, target))
    owners = {label.partition(".lora_")[0].replace(".base_layer", "") for label in labels if ".lora_" in label}
    sites = {
        name: site
        for name, site in every.items()
        if PREFIX + theirs[site.path] in owners
        and _is_targeted(site, theirs[site.path], options)
        and not any(f"{site.path}.".startswith(f"{path}.") for path in saved)
    }
    if not sites:
        raise InputError("it has no weights for the layers that target_modules names")
    # With the two tied, peft names only the embedding, and saves the head's tensors too.
    ends = [site for site in every.values() if site.role in ("embedding", "head")]
    are_held = [
        PREFIX + theirs[site.path] in owners or f"{PREFIX}{theirs[site.path]}.weight" in labels for site in ends
    ]
    is_shared = (
        len(ends) == 2 and ends[0].weight is ends[1].weight and any(site.name in [*sites, *saved] for site in ends)
    )
    parameters = options.get("target_parameters")
    keys = {name: theirs[site.path] for name, site in sites.items()}
    keys |= {name: key for name in sites if is_named(key := f"{keys[name]}.{sites[name].parameter}", parameters)}
    return Lora(
        rank=options.get("r", 8),
        alpha=options.get("lora_alpha", 8),
        dropout=options.get("lora_dropout", 0.0),
        targets=",".join(_ours(sites, every)),
        rslora=bool(options.get("use_rslora")),
        dora=bool(options.get("use_dora")),
        modules=",".join(modules) or None,
        tied=bool(options.get("ensure_weight_tying")) and is_shared and all(are_held),
        ranks=_exceptions(options.get("rank_pattern"), keys, sites),
        alphas=_exceptions(options.get("alpha_pattern"), keys, sites),
    )


def _is_same(one: Weight, other: Weight) -> bool:
    return one.shape == other.shape and one.read(_core.float32).equal(other.read(_core.float32))


def _weight(label: str, tensor: _core.Stored, entry: Entry) -> Weight:
    expected = tuple(entry.as_pefts(entry.parameter).shape)
    if tuple(tensor.shape) != expected:
        raise InputError(f"{label} has the shape {tuple(tensor.shape)}, but its configuration implies {expected}")
    if entry.form.startswith("stacked"):
        return _Stacked(label, tensor, whole=tuple(entry.parameter.shape), is_b=entry.form == "stacked B")
    return Weight(label, tensor, entry.form == "transposed")


def _without_idle(tensors: Mapping[str, _core.Stored], architecture: Pretrained) -> dict[str, _core.Stored]:
    """Names such as `q_proj` reach a tower's layers too. Tuning on text leaves their B at zero."""
    idle = {
        module
        for label, tensor in tensors.items()
        if (module := label.removesuffix(".lora_B.weight")) != label
        and architecture.is_beside(f"{module.removeprefix(PREFIX)}.weight")
        and tensor.dtype in FLOATS
        and not tensor.read().any()
    }
    return {label: tensor for label, tensor in tensors.items() if label.partition(".lora_")[0] not in idle}


def read(
    options: Options, tensors: Mapping[str, _core.Stored], architecture: Pretrained, base: Mapping[str, Weight]
) -> tuple[Lora, dict[str, Weight]]:
    """The settings, and the weights by our names. `base` has the weights under it, if they have been fetched."""
    _check(options)
    tensors = _without_idle(tensors, architecture)
    try:
        lora = _settings(options, tensors, architecture)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"target_modules, or another option that names layers, is no pattern: {error}") from None
    model = architecture.hollow()
    with own_head(model):
        sites = {PREFIX + architecture.peft_name(site.path): site for site in sites_of(model).values()}
    attach(model, lora, initialise=False)
    entries, names = entries_of(model, architecture), {id(each): name for name, each in model.named_parameters()}
    weights: dict[str, Weight] = {}
    for label, tensor in tensors.items():
        if entry := entries.get(label):
            weight = _weight(label, tensor, entry)
            first = weights.setdefault(names[id(entry.parameter)], weight)
            if first is not weight and not _is_same(first, weight):
                raise InputError(f"ensure_weight_tying is true, but {label} differs from {first.label}")
        elif (site := sites.get(re.sub(r"(\.base_layer|\.original_module)?\.weight$", "", label))) is not None:
            # peft saves the embedding and the head whole if either has an adapter, or has been resized.
            if (under := base.get(names[id(site.weight)])) and not _is_same(Weight(label, tensor), under):
                raise InputError(f"{label} differs from the base model's, and is not among modules_to_save")
        elif (site := sites.get(label.partition(".lora_")[0])) is None or terms_of(site.layer) or site.kind == "bare":
            weights[f"unknown {label}"] = Weight(label, tensor)
    return lora, weights
