"""A model without its weights: all that loading, a run and export need to know of its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, TypeAlias

from ... import _core
from ..._tensor import Tensor
from .model import LanguageModel, Sizes
from .weights import Pending, Weight

# The contents of a config.json.
Options: TypeAlias = dict[str, Any]
# Gives a parameter or a buffer by its name, with any adapter merged in.
Values: TypeAlias = Callable[[str], Tensor]


def untied(options: Options) -> Options:
    """For the same model with a head of its own. LFM2 has a second name for the option."""
    text = {"text_config": untied(options["text_config"])} if isinstance(options.get("text_config"), dict) else {}
    return options | text | dict.fromkeys(["tie_word_embeddings", *(options.keys() & {"tie_embedding"})], False)


class NotTied(ValueError):
    """Two weights that the configuration ties have different values in the files."""


class Architecture(ABC):
    @property
    @abstractmethod
    def config(self) -> Sizes: ...

    @property
    def settings(self) -> dict[str, Any]:
        """Two with the same compute the same from the same weights."""
        config: Any = self.config
        return asdict(config)

    @abstractmethod
    def hollow(self) -> LanguageModel:
        """A model whose parameters have their shapes, and take no memory."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """A checkpoint's "model" and "transformers", from which `kinds.described` makes this again."""

    @abstractmethod
    def with_dropout(self, dropout: float) -> Self:
        """With this rate in the place of each of its own."""

    @abstractmethod
    def untied(self) -> Self:
        """With a head that does not share the embedding's matrix."""

    @abstractmethod
    def cut_down(self, layers: int, vocabulary: int) -> Self:
        """Its first layers and rows, to measure time and memory on."""

    @abstractmethod
    def published(self, model: LanguageModel, values: Values) -> tuple[Options, dict[str, Pending]]:
        """The config.json, and the tensors by their names in a folder, that make this model in transformers."""

    def stays_narrow(self, model: LanguageModel) -> set[str]:
        """The parameters that may be kept in 16 bits while they are frozen."""
        return {name for name, parameter in model.named_parameters() if parameter.ndim >= 2}


@dataclass(frozen=True)
class Pretrained(Architecture):
    """One that a config.json describes. `dropout` is a run's own rate, which an export does not pass on."""

    options: Options
    dropout: float | None = None

    def describe(self) -> dict[str, Any]:
        return {"model": {"dropout": self.dropout}, "transformers": self.options}

    @property
    def is_a_part(self) -> bool:
        """Whether its folder has tensors that are `is_beside` it."""
        return False

    def with_dropout(self, dropout: float) -> Self:
        return replace(self, dropout=dropout)

    def untied(self) -> Self:
        return replace(self, options=untied(self.options))

    @abstractmethod
    def placed(self, tensors: Mapping[str, _core.Stored]) -> dict[str, Weight]:
        """A folder's tensors by the model's names. One that has no place is `unknown LABEL`, to be refused."""

    def is_beside(self, label: str) -> bool:
        """Whether a folder's tensor is of another part, such as a vision tower, that an export only copies."""
        return False

    def reads(self, label: str) -> bool:
        return not self.is_beside(label)

    def label_beside(self, label: str, others: Collection[str]) -> str:
        """The name for one of `published`'s tensors in a folder that has those others too."""
        return label

    def peft_name(self, module: str) -> str:
        """A module's name in the model that `AutoModelForCausalLM` makes of the folder."""
        return module

    def named_as(self, labels: Collection[str]) -> "Pretrained":
        """This, with the `peft_name`s of the model on which an adapter with these tensors was made."""
        return self
