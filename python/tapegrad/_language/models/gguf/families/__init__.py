"""The families that llama.cpp has too: from a file's metadata to a config.json, and back."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...architecture import Options
from ...native import Native
from ..container import shown
from . import gemma, gpt2, lfm2, llama, qwen
from ._description import Description
from ._facts import Facts
from ._likeness import difference
from ._places import Place
from ._rope import LONG

__all__ = ["Described", "Place", "describe", "understand"]

_DESCRIPTIONS = [
    *(gpt2.GPT2(), llama.Llama(), llama.Mistral3(), llama.SmolLM3(), llama.Granite(), llama.Phi3()),
    *(qwen.Qwen2(), qwen.Qwen3(), qwen.Qwen3Moe(), qwen.Qwen35(), qwen.Qwen35Moe()),
    *(gemma.Gemma(), gemma.Gemma2(), gemma.Gemma3(), gemma.Gemma4(), lfm2.Lfm2(), lfm2.Lfm2Moe()),
]
_MOST_LAYERS = 512
# Within its window, a model computes the same without one. One that is at least this long makes a useful context.
_SHORTEST_CONTEXT = 1024


class Described(NamedTuple):
    """A model's file, but for the tokenizer and the weights' values. `extras` are the tensors that are options."""

    metadata: dict[str, Any]
    extras: dict[str, NDArray[np.float32]]
    places: list[Place]
    notes: list[str]


class Understood(NamedTuple):
    """`passed` are the tensors that hold no weight of the model's, and are not in the way."""

    architecture: Native
    places: list[Place]
    passed: set[str]


def _description_of(metadata: Mapping[str, Any]) -> Description:
    name, kind = (metadata.get(f"general.{key}") for key in ("architecture", "type"))
    if not isinstance(name, str) or not isinstance(kind, str | None):
        raise ValueError("it does not name its architecture (general.architecture), so it holds no model")
    if kind == "adapter":
        raise ValueError(
            "it is a LoRA adapter for llama.cpp, and no model. Name the run that it came from, or its base"
        )
    if kind in ("mmproj", "projector") or name == "clip":
        raise ValueError("it is the projector (mmproj) of a model's images or sound. Name the language model's file")
    if kind not in (None, "model"):
        raise ValueError(f"it is no model: its general.type is {shown(kind)}")
    for description in _DESCRIPTIONS:
        if description.name == name:
            return description
    known = ", ".join(sorted(each.name for each in _DESCRIPTIONS))
    raise ValueError(f"the architecture {shown(name)} is not read from GGUF. These are: {known}")


def _options(description: Description, facts: Facts) -> Options:
    if not 0 < facts.get("block_count") <= _MOST_LAYERS:
        raise facts.refuse("block_count")
    options = description.read(facts)
    for key in sorted(facts.unread):
        if key in description.neutral:
            facts.expect(key, *description.neutral[key])
        elif not key.startswith(description.idle):
            raise facts.refuse(key)
    return options


def understand(
    metadata: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], vector: Callable[[str], Any]
) -> Understood:
    """The model that llama.cpp makes of a file. What cannot be matched exactly is a ValueError that names it."""
    description, facts = _description_of(metadata), Facts(metadata, shapes, vector)
    # These say that the weights are in another basis.
    for key in (key for key in metadata if key.startswith("prism.")):
        raise ValueError(f"the key {key} is not supported")
    options = _options(description, facts)
    for name in ("bos_token_id", "eos_token_id"):
        token = metadata.get(f"tokenizer.ggml.{name}")
        options[name] = token if type(token) is int and 0 <= token < options["vocab_size"] else None
    architecture = Native(options)
    config, blocks = architecture.config, facts.get("block_count")
    # Blocks after the model's layers draft further tokens.
    drafts = {f"blk.{layer}." for layer in range(config.layers, blocks)}
    passed = {label for label in shapes if (found := re.match(r"blk\.\d+\.", label)) and found[0] in drafts}
    passed |= {label for label in shapes if description.is_unused(label, config)}
    return Understood(architecture, list(description.places(architecture.hollow())), passed | facts.constants)


def _written(description: Description, config: Any, places: list[Place], context: int) -> tuple[Described, Understood]:
    written: dict[str, Any] = description.write(config) | {"context_length": context}
    extras = {label: values for label, values in written.items() if label.endswith(".weight")}
    metadata = {f"{description.name}.{key}": value for key, value in written.items() if key not in extras}
    metadata = {"general.architecture": description.name} | metadata
    as_read = {key: np.array(value) if isinstance(value, list) else value for key, value in metadata.items()}
    shapes = {place.label: place.shape for place in places} | {label: each.shape for label, each in extras.items()}
    return Described(metadata, extras, places, []), understand(as_read, shapes, extras.__getitem__)


def describe(architecture: Native) -> Described:
    """What is written is read back, and a model that llama.cpp would compute differently is a ValueError."""
    config, model = architecture.config, architecture.hollow()
    if (description := next((each for each in _DESCRIPTIONS if model.model_type in each.model_types), None)) is None:
        known = ", ".join(sorted(kind for each in _DESCRIPTIONS for kind in each.model_types))
        raise ValueError(f"the architecture {model.model_type!r} is not written to GGUF. These are: {known}")
    places, window = list(description.places(model)), getattr(config, "window", None) or 0
    described, back = _written(description, config, places, config.context)
    if difference(config, back.architecture.config) and _SHORTEST_CONTEXT <= window < config.context:
        described, back = _written(description, config, places, window)
        described.notes.append(
            f"llama.cpp has no sliding window for this family, so the file's context is {window:,} tokens, "
            "within which the window changes nothing"
        )
    problem = difference(config, back.architecture.config)
    ours, theirs = ({place.label: place.shape for place in each} for each in (places, back.places))
    for label in (label for label in ours | theirs if not problem and ours.get(label) != theirs.get(label)):
        problem = f"{label} is {ours.get(label, 'absent')} here, and would be {theirs.get(label, 'absent')} there"
    if problem:
        raise ValueError(f"llama.cpp's {description.name} would compute another model: {problem}")
    if LONG in described.extras:
        described.notes.append("llama.cpp picks LongRoPE's factors by the size of its context, and not of the text")
    return described
