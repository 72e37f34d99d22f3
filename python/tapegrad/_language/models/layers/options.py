"""The options of transformers' config.json, and the two ways to turn one down."""

from collections.abc import Mapping
from typing import Any, TypeAlias

Options: TypeAlias = Mapping[str, Any]

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}


class NotNative(ValueError):
    """The configuration may be valid, but no native family computes exactly what transformers would."""


def unsupported(option: str, value: object) -> ValueError:
    """For what transformers' own code could not be trusted with either."""
    return ValueError(f"the option {option} = {value!r:.200} is not supported")


def unmatched(option: str, value: object) -> NotNative:
    """For what is left to transformers' own code."""
    return NotNative(*unsupported(option, value).args)


def refuse_unloadable(options: Options) -> None:
    """No kind of model is loaded with these. The last two send transformers to other files."""
    for name in ("quantization_config", "is_encoder_decoder", "configuration_files"):
        if options.get(name):
            raise unsupported(name, options[name])
    if options.get("transformers_weights") not in (None, "model.safetensors", "model.safetensors.index.json"):
        raise unsupported("transformers_weights", options["transformers_weights"])


def activation_named(option: str, name: str) -> str:
    """Our name for one of transformers' activations."""
    if name not in _ACTIVATIONS:
        raise unmatched(option, name)
    return _ACTIVATIONS[name]
