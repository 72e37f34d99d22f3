"""Which kind of architecture a config.json, a checkpoint or a model has."""

from collections.abc import Mapping
from typing import Any, TypeGuard

from .architecture import Architecture, Options, Pretrained
from .config import TransformerConfig
from .families import NotNative
from .layers.options import refuse_unloadable
from .migrations import present_description
from .model import LanguageModel
from .native import Native
from .scratch import Scratch
from .transformer import Transformer


def understand(options: Options) -> Pretrained:
    """The model that a config.json describes. Whatever cannot be matched exactly is a ValueError that names it."""
    refuse_unloadable(options)
    try:
        return Native(options)
    except NotNative as reason:
        from .foreign.architecture import Foreign

        try:
            return Foreign(options)
        except ValueError as error:
            raise ValueError(f"{reason}. Nor can transformers' code run it here: {error}") from error


def described(description: Mapping[str, Any]) -> Architecture:
    """The inverse of `Architecture.describe`."""
    description = present_description(description)
    if (options := description.get("transformers")) is None:
        return Scratch(TransformerConfig._from_json(description["model"]))
    architecture, dropout = understand(options), description["model"]["dropout"]
    return architecture if dropout is None else architecture.with_dropout(dropout)


def is_built_in(model: object) -> TypeGuard[LanguageModel]:
    """A user's own class may have any `forward`, and any other weights."""
    return isinstance(model, LanguageModel) and type(model).__module__.startswith("tapegrad.")


def has_architecture(model: object) -> TypeGuard[LanguageModel]:
    return isinstance(model, Transformer) or (is_built_in(model) and "transformers" in model._origin)


def architecture_of(model: LanguageModel) -> Architecture:
    return Scratch(model.config) if isinstance(model, Transformer) else described(model._origin)
