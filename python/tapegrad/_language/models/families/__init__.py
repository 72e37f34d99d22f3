"""The families of published models that are written here, rather than run through transformers' code.

The `model_type` NAME, or NAME_text, is in the file NAME.py, which is imported when a configuration asks for it.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..layers import Config, NotNative, Options, Tower
from ..layers.config import refuse_unsupported
from ._base import Decoder, Family

__all__ = ["Config", "Decoder", "Family", "NotNative", "exported", "model_types", "understand"]


def _files() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def _declared(file: str) -> Iterator[type[Family] | Tower]:
    module = importlib.import_module(f"{__name__}.{file}")
    for each in vars(module).values():
        is_family = isinstance(each, type) and issubclass(each, Family) and each.__module__ == module.__name__
        if isinstance(each, Tower) or (is_family and "model_type" in vars(each)):
            yield each


def model_types() -> list[str]:
    """All that are native. This imports every family."""
    return sorted({each.model_type for file in _files() for each in _declared(file)})


def _find(options: Options) -> type[Family] | Tower:
    kind, classes = options.get("model_type"), options.get("architectures")
    if not isinstance(kind, str):
        raise ValueError(f"model_type must be the name of an architecture, but is {kind!r:.100}")
    if (file := kind.removesuffix("_text")) in _files():
        for each in _declared(file):
            if each.model_type == kind:
                return each
    named = f" ({classes[0]!s:.100})" if isinstance(classes, list) and classes else ""
    raise NotNative(f"the architecture {kind!r:.100}{named} is not native. These are: {', '.join(model_types())}")


def _text_model(options: Options) -> tuple[type[Family], Tower | None, dict[str, Any]]:
    """The family, what it lies inside, and the config.json that it would have alone."""
    if not isinstance(found := _find(options), Tower):
        return found, None, dict(options)
    refuse_unsupported(options)
    if not isinstance(inner := options.get("text_config"), dict):
        raise ValueError(f"text_config must describe the text model, but is {inner!r:.100}")
    # The outer configuration is often the only one to name these.
    shared = ("dtype", "torch_dtype", "bos_token_id", "eos_token_id")
    text = {"model_type": found.text_type} | {name: value for name, value in inner.items() if name not in found.idle}
    text |= {name: options[name] for name in shared if options.get(name) is not None}
    if found.tied is not None:
        text["tie_word_embeddings"] = options.get("tie_word_embeddings", found.tied) or False
    if isinstance(family := _find(text), Tower):
        raise ValueError(f"text_config must describe a text model, but its model_type is {family.model_type!r}")
    return family, found, text


def understand(options: Options) -> tuple[type[Family], Config]:
    """The model that a config.json describes: `family(config)` makes it, with shapes alone.

    One that is left to transformers' code is a `NotNative`, and one that is wrong any other ValueError.
    """
    try:
        family, tower, text = _text_model(options)
        config = family.config_class.from_json(text)
    except (TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"an option has an impossible value ({error})") from None
    return family, config if tower is None else replace(config, tower=tower)


def exported(options: Options) -> dict[str, Any]:
    """The config.json for a folder of the model's own weights, which are those of the text model alone."""
    family, _, text = _text_model(options)
    return {name: value for name, value in text.items() if name != "auto_map"} | {"architectures": [family.class_name]}
