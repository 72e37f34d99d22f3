"""Writing an adapter as peft stores it."""

import re
from collections.abc import Callable
from typing import Any

from .... import nn
from ...._tensor import Tensor
from ..architecture import Options, Pretrained
from ..lora import Lora, sizes_of
from ..model import LanguageModel
from .lookup import COPY
from .peft_names import entries_of, is_named, is_transposed
from .targets import shortest_names, sites_of
from .terms import terms_of


def _patterns(values: dict[str, Any], usual: float, shorten: Callable[[list[str]], list[str]]) -> dict[str, Any]:
    others = dict.fromkeys(value for value in values.values() if value != usual)
    return {
        re.escape(name): value for value in others for name in shorten([key for key in values if values[key] == value])
    }


def _has_copies(module: nn.Module) -> bool:
    return any(name.startswith(COPY) for name in module._parameters)


def written(model: LanguageModel, lora: Lora, architecture: Pretrained) -> tuple[Options, dict[str, Tensor]]:
    """The options, apart from where the base model is, and the tensors."""
    theirs = {path: architecture.peft_name(path) for path, _ in model.named_modules()}
    sites = {name: site for name, site in sites_of(model).items() if site.parameter in terms_of(site.layer)}
    keys = {
        name: f"{theirs[site.path]}.{site.parameter}" if site.kind == "bare" else theirs[site.path]
        for name, site in sites.items()
    }
    known = {*theirs.values(), *keys.values()}
    known |= {f"{theirs[site.path]}.{site.parameter}" for site in sites_of(model).values()}

    def shorten(chosen: list[str]) -> list[str]:
        # A tower's layers have the same short names, and are not in this model.
        if any(path != name for path, name in theirs.items()):
            return sorted(chosen)
        return shortest_names(chosen, lambda short: [key for key in known if is_named(key, [short])])

    sizes = sizes_of(lora, sites)
    # A head that shares the embedding's adapter has its rank and alpha.
    if lora.tied:
        first = {id(site.weight): sizes[name] for name, site in reversed(sites.items())}
        sizes = {name: first[id(site.weight)] for name, site in sites.items()}
    in_full = [path for path, module in model.named_modules() if _has_copies(module)]
    outermost = [path for path in in_full if not any(path.startswith(f"{other}.") for other in in_full)]
    layers = [name for name, site in sites.items() if site.kind != "bare"]
    options = {
        **{"peft_type": "LORA", "task_type": "CAUSAL_LM", "inference_mode": True, "bias": "none"},
        **{"r": lora.rank, "lora_alpha": lora.alpha or 2 * lora.rank, "lora_dropout": lora.dropout},
        "target_modules": shorten([keys[name] for name in layers]),
        "fan_in_fan_out": any(sites[name].transposed or is_transposed(model, f"{name}.weight") for name in layers),
    }
    variants = {
        **{"use_rslora": lora.rslora, "use_dora": lora.dora, "ensure_weight_tying": lora.tied},
        "target_parameters": shorten([key for name, key in keys.items() if name not in layers]),
        "modules_to_save": shorten([theirs[path] for path in outermost]),
        "rank_pattern": _patterns({keys[name]: rank for name, (rank, _) in sizes.items()}, lora.rank, shorten),
        "alpha_pattern": _patterns({keys[name]: each for name, (_, each) in sizes.items()}, lora.usual_alpha, shorten),
    }
    tensors = {label: each.as_pefts(each.parameter.detach()) for label, each in entries_of(model, architecture).items()}
    # An older peft stumbles over an option that it does not know.
    return options | {name: value for name, value in variants.items() if value}, tensors
