"""What a token costs a model in memory, measured on its first layers."""

import gc
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._language.models.layout import Rows, Scoring, Step
from ..._language.models.model import LanguageModel
from ..._tensor import Tensor
from ...autograd import enable_grad
from .randomness import generators_kept

# A recurrent layer works on chunks, which a shorter row would not fill.
_TOKENS, _RECURRENT_TOKENS = 8, 64


class Activations(NamedTuple):
    """In bytes, for one token and the mean layer."""

    kept: float
    # Of those, the keys and values, and the output of attention or a recurrence. Packing makes copies of them.
    keys: float
    mixed: float


class _Watched(Rows):
    def __init__(self, time: int) -> None:
        super().__init__(time)
        self.keys, self.mixed, self.scans = 0, 0, False

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        output = super().attend(layer, query, key, value, scoring)
        self.keys, self.mixed = self.keys + key.nbytes + value.nbytes, self.mixed + output.nbytes
        return output

    def scan(self, layer: int, step: Step, *inputs: Tensor) -> Tensor:
        output = super().scan(layer, step, *inputs)
        self.mixed, self.scans = self.mixed + output.nbytes, True
        return output


def layer_of(name: str) -> tuple[int, str] | None:
    """The number of the layer that a parameter is in, if any, and its name there."""
    parts = name.split(".")
    return next(((int(part), ".".join(parts[at + 1 :])) for at, part in enumerate(parts) if part.isdigit()), None)


def _held(model: LanguageModel, rows: int, layout: _Watched) -> int:
    """What a pass adds to the memory, besides its result."""
    collects = gc.isenabled()
    # A collection would take somebody else's tensors off the count.
    gc.disable()
    try:
        before = _core.memory_stats(model.device)["live_bytes"]
        hidden = model._hidden(_core.full((rows, len(layout.positions)), 0, _core.int64, None), layout)
        return _core.memory_stats(model.device)["live_bytes"] - before - hidden.nbytes
    finally:
        if collects:
            gc.enable()


@enable_grad()
def measured(model: LanguageModel) -> Activations:
    """By the difference between two tiny batches. It spoils the model, which may be hollow."""
    for name, parameter in model.named_parameters():
        parameter.data = _core.full((), 0, parameter.dtype, None).expand(parameter.shape)
        # Every layer but the first has an input that takes a gradient.
        parameter.requires_grad_(parameter.requires_grad or layer_of(name) is None)
    with generators_kept():
        # The first pass also makes whatever the model keeps for later ones.
        _held(model, 1, first := _Watched(min(_TOKENS, model.config.context)))
        time = min(_RECURRENT_TOKENS if first.scans else _TOKENS, model.config.context)
        if first.scans:
            _held(model, 1, _Watched(time))
        kept = _held(model, 2, _Watched(time)) - _held(model, 1, layout := _Watched(time))
    return Activations(*(np.array([kept, layout.keys, layout.mixed]) / time / model.config.layers).tolist())
