"""peft's names and shapes for an adapter's tensors."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple, TypeAlias

from ...._tensor import Tensor
from ..architecture import Pretrained
from ..model import LanguageModel
from .lookup import COPY
from .targets import Site, sites_of
from .terms import stored, terms_of

PREFIX = "base_model.model."
_Form: TypeAlias = Literal["same", "transposed", "stacked A", "stacked B"]


class Entry(NamedTuple):
    """A parameter of ours, and how peft's tensor holds it."""

    name: str
    parameter: Tensor
    form: _Form = "same"

    def as_pefts(self, values: Tensor) -> Tensor:
        if self.form == "stacked A":
            return values.flatten(0, 1)
        if self.form == "stacked B":
            return values.permute(1, 2, 0).flatten(1)
        return values.T if self.form == "transposed" else values


def _pair_labels(site: Site, module: str, wrappers_outside: int = 0) -> tuple[str, str]:
    """Of our A and B. peft wraps a module once for each parameter, and has an embedding's factors transposed."""
    start = PREFIX + module + ".base_layer" * wrappers_outside
    if site.kind == "embedding":
        return f"{start}.lora_embedding_B", f"{start}.lora_embedding_A"
    return f"{start}.lora_A.weight", f"{start}.lora_B.weight"


def entries_of(model: LanguageModel, architecture: Pretrained) -> dict[str, Entry]:
    """By peft's labels."""
    entries: dict[str, Entry] = {}
    sites = sites_of(model)
    for path, layer in model.named_modules():
        own, terms, module = stored(layer), terms_of(layer), architecture.peft_name(path)
        for inside, term in enumerate(terms.values(), 1):
            site = sites[path if term.parameter == "weight" else f"{path}.{term.parameter}"]
            for part, label in zip("ab", _pair_labels(site, module, len(terms) - inside), strict=True):
                form: _Form = "transposed" if site.kind == "embedding" else "same"
                if site.weight.ndim == 3:
                    form = "stacked A" if part == "a" else "stacked B"
                entries[label] = Entry(f"{path}.{term.name(part)}", own[term.name(part)], form)
            if term.dora:
                magnitude = Entry(f"{path}.lora_magnitude", own["lora_magnitude"])
                entries[f"{PREFIX}{module}.lora_magnitude_vector"] = magnitude
        for name in [name.removeprefix(COPY) for name in own if name.startswith(COPY)]:
            form = "transposed" if is_transposed(model, f"{path}.{name}") else "same"
            entries[f"{PREFIX}{module}.{name}"] = Entry(f"{path}.{COPY}{name}", own[COPY + name], form)
    return entries


def is_transposed(model: LanguageModel, name: str) -> bool:
    """Whether transformers holds the transpose of this parameter."""
    return bool(hasattr(model, "_is_transposed") and model._is_transposed(name))


def is_named(key: str, names: str | Collection[str] | None) -> bool:
    if isinstance(names, str):
        return bool(re.fullmatch(names, key))
    return any(key == name or key.endswith(f".{name}") for name in names or ())
