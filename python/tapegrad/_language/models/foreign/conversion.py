"""Between a folder's tensors and the weights of transformers' model, which it renames, joins and splits on the way."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, TypeAlias

from .... import _core
from ...._tensor import Tensor
from ....autograd import no_grad
from ..architecture import NotTied, Values
from ..weights import FLOATS, Pending, Weight, places_of
from .library import transformers

_Read: TypeAlias = Callable[[Weight], Tensor]
_BLOCK = re.compile(r".*?\.\d+\.|")


def _shape_alone(weight: Weight | Tensor) -> Tensor:
    return _core.empty(weight.shape, _core.float32, _core.device("meta"))


@dataclass(frozen=True)
class _Conversion:
    """One of transformers' converters, with the tensors that it takes and the pattern by which it knows each."""

    network: Any
    name: str
    converter: Any
    inputs: list[tuple[str, Weight]]

    @no_grad()
    def outputs(self, read: _Read) -> dict[str, Tensor]:
        converter = copy.deepcopy(self.converter)
        for pattern, weight in self.inputs:
            converter.add_tensor(self.name, weight.label, pattern, partial(read, weight))
        found = converter.convert(self.name, model=self.network, config=self.network.config)
        return {name: each[0] if isinstance(each, list) else each for name, each in found.items()}


@dataclass(frozen=True, kw_only=True)
class _Converted(Weight):
    """One output of a conversion. `stored` is its first input."""

    conversion: _Conversion
    name: str
    whole: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.whole

    @property
    def pieces(self) -> tuple[_core.Stored, ...]:
        return tuple(weight.stored for _, weight in self.conversion.inputs)

    @no_grad()
    def read_into(self, values: Tensor) -> None:
        values.copy_(self.conversion.outputs(lambda weight: weight.read(_core.float32))[self.name])


def _converted(conversion: _Conversion) -> dict[str, Weight]:
    (_, first), *_ = conversion.inputs
    for odd in (weight for _, weight in conversion.inputs if weight.stored.dtype not in FLOATS):
        raise ValueError(f"{odd.label} is {odd.stored.type_name}, and only F32, F16 and BF16 are supported")
    try:
        outputs = conversion.outputs(_shape_alone)
    except (IndexError, KeyError, RuntimeError, ValueError) as error:
        raise ValueError(f"{first.label} and the weights with it do not make up {conversion.name}: {error}") from None
    return {
        name: _Converted(first.label, first.stored, conversion=conversion, name=name, whole=tuple(each.shape))
        for name, each in outputs.items()
    }


def _renamed(network: Any, tensors: Mapping[str, _core.Stored]) -> list[tuple[str, Weight]]:
    loading, places = transformers("core_model_loading"), network.state_dict()
    transforms = transformers("conversion_mapping").get_model_conversion_mapping(network)
    renamings = [each for each in transforms if isinstance(each, loading.WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, loading.WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    weights, conversions = [], dict[str, _Conversion]()
    # Experts are stacked in this order.
    for label in sorted(tensors, key=loading.dot_natural_key):
        name, pattern = loading.rename_source_key(label, renamings, converters, network.base_model_prefix, places)
        if name not in places and label in places:
            name, pattern = label, None
        weight = Weight(label, tensors[label])
        if pattern is None or name not in places:
            weights.append((name, weight))
        else:
            conversion = conversions.setdefault(name, _Conversion(network, name, by_pattern[pattern], []))
            conversion.inputs.append((pattern, weight))
    return weights + [each for conversion in conversions.values() for each in _converted(conversion).items()]


def placed(network: Any, tensors: Mapping[str, _core.Stored]) -> dict[str, Weight]:
    """By the model's names, without those that transformers knows to be of no use."""
    places = places_of(network)
    first_names = {id(each): name for name, each in places.items()}
    homes = {name: first_names.get(id(each), name) for name, each in network.state_dict(keep_vars=True).items()}
    found = _renamed(network, tensors)
    derived = dict(network.named_buffers(remove_duplicate=False))
    strays = SimpleNamespace(missing_keys=set(), unexpected_keys={name for name, _ in found} - {*homes, *derived})
    network._adjust_missing_and_unexpected_keys(strays)
    weights: dict[str, Weight] = {}
    for name, weight in found:
        if name in strays.unexpected_keys:
            weights[f"unknown {weight.label}"] = weight
        elif name in homes and (first := weights.setdefault(homes[name], weight)) is not weight:  # noqa: SIM102
            if first.digest() != weight.digest():
                raise NotTied(f"its configuration ties {weight.label} to {first.label}, but their values differ")
    if missing := [name for name in places if name not in weights]:
        raise ValueError(f"it lacks the weight {missing[0]}")
    return weights


def published(network: Any, values: Values) -> dict[str, Pending]:
    """As `save_pretrained` would write them, a block at a time."""
    revert, places = transformers("core_model_loading").revert_weight_conversion, places_of(network)
    blocks: dict[str, list[str]] = {}
    for name in places:
        blocks.setdefault(_BLOCK.findall(name)[0], []).append(name)

    @lru_cache(1)
    def reverted(block: str) -> Any:
        return revert(network, {name: values(name) for name in blocks[block]})

    def tensor(block: str, label: str) -> Any:
        return reverted(block)[label]

    return {
        label: Pending(like.numel(), partial(tensor, block, label))
        for block, names in blocks.items()
        for label, like in revert(network, {name: _shape_alone(places[name]) for name in names}).items()
    }
