"""The architecture of a model that is made from scratch."""

from dataclasses import dataclass, replace
from typing import Any, Self

from ... import _core
from ..._tensor import Tensor
from .architecture import Architecture, Options, Values
from .config import TransformerConfig
from .express import express
from .model import LanguageModel
from .native import Native
from .transformer import Transformer
from .weights import Pending

_APART = ("query", "key", "value")


@dataclass(frozen=True)
class Scratch(Architecture):
    """A `Transformer`'s."""

    _config: TransformerConfig

    @property
    def config(self) -> TransformerConfig:
        return self._config

    def hollow(self) -> Transformer:
        return Transformer(self.config, _initialise=False)

    def describe(self) -> dict[str, Any]:
        return {"model": self.config._to_json(), "transformers": None}

    def with_dropout(self, dropout: float) -> Self:
        return type(self)(replace(self.config, dropout=dropout, attention_dropout=None, embedding_dropout=None))

    def untied(self) -> Self:
        return type(self)(replace(self.config, tied_head=False))

    def cut_down(self, layers: int, vocabulary: int) -> Self:
        full = tuple(layer for layer in self.config.full_layers if layer < layers)
        return type(self)(replace(self.config, layers=layers, vocabulary=vocabulary, full_layers=full, padding_id=None))

    def published(self, model: LanguageModel, values: Values) -> tuple[Options, dict[str, Pending]]:
        """As the family that computes the same, which may have more biases, and join Q, K and V otherwise."""
        family = Native(express(self.config))
        shapes = family.hollow()

        def own(path: str, leaf: str) -> Tensor:
            layer = model.get_submodule(path)
            if getattr(layer, leaf) is None:
                return _core.full(layer.weight.shape[:1], 0, _core.float32, model.device)
            return values(f"{path}.{leaf}")

        def theirs(name: str) -> Tensor:
            path, _, leaf = shapes._portable_name(name).rpartition(".")
            owner, _, layer = path.rpartition(".")
            if layer == "qkv" and not self.config.fused_qkv:
                return _core.cat([own(f"{owner}.{part}", leaf) for part in _APART], 0)
            if layer in _APART and self.config.fused_qkv:
                return _core.split(own(f"{owner}.qkv", leaf), model.get_submodule(owner).sizes, 0)[_APART.index(layer)]
            return own(path, leaf)

        return family.published(shapes, theirs)
