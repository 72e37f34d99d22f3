"""The architecture of a family that is written here, and where a folder holds its weights."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, Self

from ... import _core
from ..._tensor import Tensor
from . import families
from .architecture import NotTied, Options, Pretrained, Values
from .families import Family
from .families._base import HEAD
from .model import LanguageModel
from .weights import Joined, Pending, Weight, places_of

# A stack's name, and the index in it of one expert's matrix.
_Piece = tuple[str, tuple[int, slice]]


def _stacks(model: LanguageModel, apart_only: bool = False) -> Iterator[tuple[str, _Piece]]:
    """The names of experts' single matrices, in the order in which they lie in their stacks."""
    for path, module in model.named_modules():
        if hasattr(module, "pieces") and (module.published_apart or not apart_only):
            yield from ((f"{path}.{name}", (f"{path}.{stack}", at)) for name, (stack, at) in module.pieces().items())


@dataclass(frozen=True)
class Native(Pretrained):
    """A config.json that no family matches exactly is a `NotNative`."""

    def __post_init__(self) -> None:
        _ = self.config

    @cached_property
    def _understood(self) -> tuple[type[Family], Any]:
        family, config = families.understand(self.options)
        return family, config if self.dropout is None else config.with_dropout(self.dropout)

    @cached_property
    def _shapes(self) -> Family:
        return self.hollow()

    @property
    def config(self) -> Any:
        return self._understood[1]

    @property
    def settings(self) -> dict[str, Any]:
        return {"model_type": self._understood[0].model_type} | asdict(self.config)

    def hollow(self) -> Family:
        family, config = self._understood
        return family(config)

    def cut_down(self, layers: int, vocabulary: int) -> Self:
        options = families.exported(self.options)
        for name in ("layer_types", "no_rope_layers"):
            options |= {name: options[name][:layers]} if options.get(name) else {}
        # Without the earlier layers, none can share their keys.
        options |= {"num_hidden_layers": layers, "vocab_size": vocabulary, "num_kv_shared_layers": 0}
        return type(self)(options, self.dropout)

    def placed(self, tensors: Mapping[str, _core.Stored]) -> dict[str, Weight]:
        model, weights = self._shapes, dict[str, Weight]()
        for label, stored in tensors.items():
            if (name := model._placed(label)) is None:
                continue
            if name in weights:
                raise ValueError(f"it has one weight twice, as {weights[name].label} and as {label}")
            weights[name] = Weight(label, stored, model._is_transposed(name))
        self._join_experts(weights)
        # A tied matrix may be stored under either name, or under both.
        if model._head_name != HEAD and (head := weights.pop(HEAD, None)):
            embedding = weights.setdefault(model._head_name, head)
            if embedding is not head and embedding.digest() != head.digest():
                raise NotTied(f"tie_word_embeddings is true, but {head.label} has its own values")
        if missing := [name for name in places_of(model) if name not in weights]:
            raise ValueError(f"it lacks the weight {missing[0]}")
        return weights

    def _join_experts(self, weights: dict[str, Weight]) -> None:
        stacks: dict[str, list[Weight]] = {}
        whole = set(weights)
        for name, (stack, at) in _stacks(self._shapes):
            if stack in whole:
                continue
            if (piece := weights.pop(name, None)) is None:
                raise ValueError(f"it lacks the weight {name}")
            if piece.shape != (shape := tuple(self._shapes.get_parameter(stack)[at].shape)):
                raise ValueError(f"{piece.label} has the shape {piece.shape}, but its configuration implies {shape}")
            stacks.setdefault(stack, []).append(piece)
        for stack, (first, *others) in stacks.items():
            if odd := [each.label for each in others if each.stored.type_name != first.stored.type_name]:
                raise ValueError(f"{odd[0]} is not {first.stored.type_name}, as {first.label} is")
            shape = tuple(self._shapes.get_parameter(stack).shape)
            weights[stack] = Joined(
                first.label, first.stored, others=tuple(each.stored for each in others), whole=shape
            )

    def published(self, model: LanguageModel, values: Values) -> tuple[Options, dict[str, Pending]]:
        shapes, pieces = self._shapes, dict(_stacks(self._shapes, apart_only=True))
        # A layer's two stacks are merged once, and not once for each expert.
        stack_values = lru_cache(2)(values)

        def whole(name: str) -> Tensor:
            return values(name).T if shapes._is_transposed(name) else values(name)

        def piece(stack: str, at: tuple[int, slice]) -> Tensor:
            return stack_values(stack)[at]

        places, apart = places_of(shapes), {stack for stack, _ in pieces.values()}
        tensors = {
            name: Pending(each.numel(), partial(whole, name)) for name, each in places.items() if name not in apart
        }
        for name, (stack, at) in pieces.items():
            tensors[name] = Pending(places[stack][at].numel(), partial(piece, stack, at))
        return families.exported(self.options), tensors

    @property
    def is_a_part(self) -> bool:
        return self.config.tower is not None

    def is_beside(self, label: str) -> bool:
        return self.is_a_part and self._shapes._placed(label) is None

    def label_beside(self, label: str, others: Collection[str]) -> str:
        # Before transformers 4.52 the text model, head and all, was one part. Gemma 3 was published so.
        if any(other.startswith("vision_tower.") for other in others):
            return f"language_model.{label}"
        return label if label == HEAD else f"model.language_model.{label.removeprefix('model.')}"

    def peft_name(self, module: str) -> str:
        return self._shapes._outer_name(module)

    def named_as(self, labels: Collection[str]) -> "Native":
        is_whole = self.is_a_part and any(".model.language_model." in label for label in labels)
        return _AmongTowers(self.options, self.dropout) if is_whole else self


class _AmongTowers(Native):
    """As a causal model, transformers makes Qwen3.5 without its tower. Adapters are made on the whole of it too."""

    def peft_name(self, module: str) -> str:
        return f"model.language_model.{module.removeprefix('model.')}" if module.startswith("model.") else module
