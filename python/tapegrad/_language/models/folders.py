"""Reading the folders of transformers and peft."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from ... import _core
from ..._serialization.damage import LFS_POINTER, describe_stranger
from ..._support.errors import InputError
from ..data.text import read_json
from .adapters import peft_reading
from .architecture import NotTied, Pretrained
from .kinds import understand
from .lora import Lora
from .weights import Weight

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
# What prepares the inputs of a vision or an audio tower.
PROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"]
SHARDS = "model*-of-*.safetensors"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

# Picks tensors by their names in a folder.
Wanted: TypeAlias = Callable[[str], bool]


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


def read_weights(folder: Path, architecture: Pretrained) -> tuple[Pretrained, dict[str, Weight]]:
    """As in transformers, a head with values of its own is not tied, whatever config.json says or leaves unsaid."""
    tensors = tensors_in(folder, architecture.reads)
    try:
        try:
            return architecture, architecture.placed(tensors)
        except NotTied:
            return (untied := architecture.untied()), untied.placed(tensors)
    except ValueError as error:
        raise InputError(f"cannot load {folder}: {error}") from None


def read_adapter(folder: Path, architecture: Pretrained, base: dict[str, Weight]) -> tuple[Lora, dict[str, Weight]]:
    options, tensors = read_json(folder / ADAPTER_CONFIG), _tensors(folder / ADAPTER_WEIGHTS)
    try:
        return peft_reading.read(options, tensors, architecture.named_as(tensors), base)
    except ValueError as error:
        raise InputError(f"cannot load {folder}: {error}") from None
