"""What earlier releases stored of a pretrained model, which they held as a `Transformer`, under its names.

The families that they knew keep their parameters in that order, since an optimizer's state goes by position.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...nn import Module
from ...nn.modules._state import RENAMINGS
from .architecture import Architecture
from .families import Family
from .lora import attach, lora_of
from .model import LanguageModel
from .native import Native
from .transformer import Transformer

_KNOWN = ("gpt2", "llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "vaultgemma")


def has_old_names(description: Mapping[str, Any]) -> bool:
    return description.get("transformers") is not None and "vocabulary" in description["model"]


def present_description(description: Mapping[str, Any]) -> Mapping[str, Any]:
    """Of the model in a checkpoint."""
    if not has_old_names(description):
        return description
    # A run's own rate was the first of three, which the other two were left to follow.
    config = description["model"]
    return {**description, "model": {"dropout": config["dropout"] if config["attention_dropout"] is None else None}}


def present_names(description: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    """Of the weights in a checkpoint, an adapter's among them."""
    if not has_old_names(description):
        return list(names)
    model = Native(description["transformers"]).hollow()
    modules = {model._portable_name(path): path for path, _ in model.named_modules()}
    return [modules.get(path, path) + dot + leaf for path, dot, leaf in (name.rpartition(".") for name in names)]


def former_naming(architecture: Architecture) -> Callable[[str], str]:
    """Fingerprints have been taken over these names, and so still are."""
    is_known = isinstance(architecture, Native) and architecture.options["model_type"] in _KNOWN
    return architecture.hollow()._portable_name if is_known else str


def _renaming(model: Module) -> dict[str, str]:
    """For `load_state_dict` and `checkpoint.load`."""
    if not isinstance(model, Family) or model.model_type not in _KNOWN:
        return {}
    return {model._portable_name(name): name for name, _ in model.named_parameters(remove_duplicate=False)}


RENAMINGS.append(_renaming)


def as_family(model: LanguageModel) -> LanguageModel:
    """A pretrained model that was saved whole is still a `Transformer`. This is its family's, on the same weights."""
    if not isinstance(model, Transformer) or not (options := model._origin.get("transformers")):
        return model
    family = (architecture := Native(options)).hollow()
    if lora := lora_of(model):
        attach(family, lora, initialise=False)
    for name, parameter in family.named_parameters():
        parameter.data = model.get_parameter(family._portable_name(name)).detach()
    family._origin = model._origin | architecture.describe()
    return family
