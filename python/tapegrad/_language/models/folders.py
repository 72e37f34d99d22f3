"""Reading the folders of transformers and peft."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from ... import _core
from ..._serialization.damage import LFS_POINTER, describe_stranger
from ..._support.errors import InputError
from ..data.text import read_json
from .architecture import Pretrained
from .kinds import understand
from .lora import Lora, targeted
from .weights import Weight

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
# What prepares the inputs of a vision or an audio tower.
PROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"]
SHARDS = "model*-of-*.safetensors"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

# Picks tensors by their names in a folder.
Wanted: TypeAlias = Callable[[str], bool]

_OFF: tuple[object, ...] = (None, False, {}, [])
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


def read_config(folder: Path) -> Pretrained:
    options = read_json(folder / CONFIG)
    try:
        return understand(options)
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


def shards_of(folder: Path, wanted: Wanted) -> set[str]:
    """Those that the index names, and that hold a tensor that is wanted."""
    return {home for label, home in _homes(folder).items() if wanted(label)}


def has_weights(folder: Path, wanted: Wanted) -> bool:
    if (folder / WEIGHTS).exists() or (folder / ADAPTER_WEIGHTS).exists():
        return True
    return (folder / INDEX).exists() and all((folder / home).exists() for home in shards_of(folder, wanted))


def tensors_in(folder: Path, wanted: Wanted) -> dict[str, _core.Stored]:
    """A shard that holds none of them is not opened."""
    if (folder / WEIGHTS).exists():
        return {label: stored for label, stored in _tensors(folder / WEIGHTS).items() if wanted(label)}
    if not (folder / INDEX).exists():
        raise InputError(f"{folder} has no {WEIGHTS}. To convert other weights, load and save them with transformers")
    homes = {label: home for label, home in _homes(folder).items() if wanted(label)}
    shards = {home: _tensors(folder / home) for home in set(homes.values())}
    return {label: shards[home][label] for label, home in homes.items() if label in shards[home]}


def read_weights(folder: Path, architecture: Pretrained) -> dict[str, Weight]:
    tensors = tensors_in(folder, architecture.reads)
    try:
        return architecture.placed(tensors)
    except ValueError as error:
        raise InputError(f"cannot load {folder}: {error}") from None


def adapter_name(architecture: Pretrained, ours: str) -> str:
    """peft's name for a `lora_a` or a `lora_b`."""
    module, _, kind = ours.rpartition(".")
    return f"base_model.model.{architecture.peft_name(module)}.lora_{kind[-1].upper()}.weight"


def _is_targeted(module: str, targets: object) -> bool:
    """By peft's rule. It passes over the weights of any other layer."""
    if isinstance(targets, str):
        return targets == "all-linear" or bool(re.fullmatch(targets, module))
    return not isinstance(targets, list) or any(module == each or module.endswith(f".{each}") for each in targets)


def shortest_names(chosen: Collection[str], projections: Collection[str]) -> list[str]:
    """Their names within a block, if every block has the same ones."""
    within = {name.split(".", 3)[3] for name in chosen}
    return sorted(within if sum(name.split(".", 3)[3] in within for name in projections) == len(chosen) else chosen)


def read_adapter(folder: Path, architecture: Pretrained) -> tuple[Lora, dict[str, Weight]]:
    options, tensors = read_json(folder / ADAPTER_CONFIG), _tensors(folder / ADAPTER_WEIGHTS)
    for name, value in options.items():
        if value not in _PLAIN_VALUES.get(name, [value]) or (name not in _PLAIN_ADAPTER_OPTIONS and value not in _OFF):
            raise InputError(
                f"cannot load {folder / ADAPTER_CONFIG}: the option {name} = {value!r:.200} is not supported"
            )
    projections = list(targeted(architecture.hollow(), "all"))
    ours = {
        adapter_name(architecture, f"{name}.lora_{kind}"): f"{name}.lora_{kind}"
        for name in projections
        for kind in "ab"
    }
    try:
        idle = {
            name
            for name in projections
            if not _is_targeted(architecture.peft_name(name), options.get("target_modules"))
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
