"""Reading the folders of transformers and peft."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from ... import _core
from ..._serialization.damage import LFS_POINTER, describe_stranger
from ..._support.errors import InputError
from ..data.text import read_json
from .config import TransformerConfig
from .lora import Lora
from .old_families import Family, understand
from .options import unsupported
from .source import Weight
from .transformer import Transformer

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
SHARDS = "model*-of-*.safetensors"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

_OFF: tuple[object, ...] = (None, False, {}, [])
# Masks and frequencies that old versions of transformers saved, and that follow from the configuration.
_DERIVED = re.compile(r".*\.(attn\.bias|attn\.masked_bias|rotary_emb\.inv_freq)")
# Any other option of peft's that is switched on changes the maths, or which layers have it.
_PLAIN_ADAPTER_OPTIONS = {
    *("peft_type", "r", "lora_alpha", "lora_dropout", "bias", "init_lora_weights", "fan_in_fan_out"),
    *("target_modules", "task_type", "base_model_name_or_path", "revision", "inference_mode", "auto_mapping"),
    *("peft_version", "megatron_core", "qalora_group_size", "use_rslora"),
}
# Other ways to start an adapter also change the base model's weights.
_PLAIN_VALUES: dict[str, list[object]] = {
    "peft_type": ["LORA"],
    "bias": ["none"],
    "init_lora_weights": [True, False, "gaussian"],
}


def read_config(folder: Path) -> tuple[dict[str, Any], Family, TransformerConfig]:
    options = read_json(folder / CONFIG)
    try:
        return options, *understand(options)
    except ValueError as error:
        raise InputError(f"cannot load {folder / CONFIG}: {error}") from None


def _tensors(path: Path) -> dict[str, _core.Stored]:
    try:
        return _core.open_safetensors(path).tensors
    except ValueError as error:
        with path.open("rb") as file:
            if (start := file.read(len(LFS_POINTER))) == LFS_POINTER:
                raise InputError(f"cannot load {path}: {describe_stranger(start, 'not safetensors')}") from None
        raise InputError(str(error)) from None


def _homes(folder: Path) -> dict[str, str]:
    """The shard that holds each weight."""
    homes = read_json(folder / INDEX).get("weight_map")
    if not isinstance(homes, dict) or not all(isinstance(home, str) for home in homes.values()):
        raise InputError(f"cannot read {folder / INDEX}: it has no weight_map of file names")
    if strays := [home for home in homes.values() if Path(home).name != home or "\0" in home]:
        raise InputError(f"cannot read {folder / INDEX}: the shard {strays[0]!r} is not a file of that folder")
    return homes


def has_weights(folder: Path) -> bool:
    if (folder / WEIGHTS).exists() or (folder / ADAPTER_WEIGHTS).exists():
        return True
    return (folder / INDEX).exists() and all((folder / home).exists() for home in set(_homes(folder).values()))


def _all_tensors(folder: Path) -> dict[str, _core.Stored]:
    if (folder / WEIGHTS).exists():
        return _tensors(folder / WEIGHTS)
    if not (folder / INDEX).exists():
        raise InputError(f"{folder} has no {WEIGHTS}. To convert other weights, load and save them with transformers")
    homes = _homes(folder)
    shards = {home: _tensors(folder / home) for home in set(homes.values())}
    return {name: shards[home][name] for name, home in homes.items() if name in shards[home]}


def _ranks(config: TransformerConfig) -> dict[str, int]:
    return {name: parameter.ndim for name, parameter in Transformer(config, _initialise=False).named_parameters()}


def read_weights(folder: Path, family: Family, config: TransformerConfig) -> dict[str, Weight]:
    """By our names. One that has no place keeps its own, to be refused."""
    needed = _ranks(config)
    ours = {family.name(name): name for name in [*needed, "head.weight"]}
    weights = {}
    for label, stored in _all_tensors(folder).items():
        if not _DERIVED.fullmatch(label):
            name = ours.get(label) or ours.get(family.body + label) or f"unknown {label}"
            weights[name] = Weight(label, stored, family.transposes(name, len(stored.shape)))
    # A tied matrix may be stored under either name, or under both.
    if config.tied_head and (head := weights.pop("head.weight", None)):
        tokens = weights.setdefault("tokens.weight", head)
        if tokens is not head and tokens.digest() != head.digest():
            raise InputError(f"cannot load {folder}: tie_word_embeddings is true, but {head.label} has its own values")
    if missing := [family.name(name) for name in needed if name not in weights]:
        raise InputError(f"cannot load {folder}: it lacks the weight {missing[0]}")
    return weights


def adapter_name(family: Family, ours: str) -> str:
    """peft's name for a `lora_a` or a `lora_b`."""
    module, _, kind = ours.rpartition(".")
    return f"base_model.model.{family.module_name(module)}.lora_{kind[-1].upper()}.weight"


def _is_targeted(module: str, targets: object) -> bool:
    """By peft's rule. It passes over the weights of any other layer."""
    if isinstance(targets, str):
        return targets == "all-linear" or bool(re.fullmatch(targets, module))
    return not isinstance(targets, list) or any(module == each or module.endswith(f".{each}") for each in targets)


def shortest_names(chosen: Collection[str], projections: Collection[str]) -> list[str]:
    """Their names within a block, if every block has the same ones."""
    within = {name.split(".", 2)[2] for name in chosen}
    return sorted(within if sum(name.split(".", 2)[2] in within for name in projections) == len(chosen) else chosen)


def read_adapter(folder: Path, family: Family, config: TransformerConfig) -> tuple[Lora, dict[str, Weight]]:
    options, tensors = read_json(folder / ADAPTER_CONFIG), _tensors(folder / ADAPTER_WEIGHTS)
    for name, value in options.items():
        if value not in _PLAIN_VALUES.get(name, [value]) or (name not in _PLAIN_ADAPTER_OPTIONS and value not in _OFF):
            raise InputError(f"cannot load {folder / ADAPTER_CONFIG}: {unsupported(name, value)}")
    projections = [name[: -len(".weight")] for name, ndim in _ranks(config).items() if ndim == 2 and "blocks." in name]
    ours = {adapter_name(family, f"{name}.lora_{kind}"): f"{name}.lora_{kind}" for name in projections for kind in "ab"}
    try:
        idle = {
            name for name in projections if not _is_targeted(family.module_name(name), options.get("target_modules"))
        }
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"cannot load {folder / ADAPTER_CONFIG}: target_modules is no pattern: {error}") from None
    weights = {ours.get(label, f"unknown {label}"): Weight(label, stored) for label, stored in tensors.items()}
    weights = {name: weight for name, weight in weights.items() if name.rpartition(".")[0] not in idle}
    if not (held := [name for name in projections if f"{name}.lora_a" in weights]):
        raise InputError(f"cannot load {folder}: it has no weights for the layers that target_modules names")
    lora = Lora(options.get("r", 8), options.get("lora_alpha", 8), options.get("lora_dropout", 0.0))
    # rsLoRA scales by alpha over the root of the rank.
    alpha = lora.scale * lora.rank**1.5 if options.get("use_rslora") else lora.alpha
    targets = "all" if held == projections else ",".join(shortest_names(held, projections))
    return replace(lora, alpha=alpha, targets=targets), weights
