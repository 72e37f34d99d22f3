"""The angles of rotary positions."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy
from .config import TransformerConfig

# The cosines and the sines, each (positions, rotated pairs).
Angles: TypeAlias = tuple[Tensor, Tensor]


def frequencies(config: TransformerConfig, windowed: bool) -> NDArray[np.float64]:
    """Radians a position, for each pair."""
    pairs = config._head_size // (4 if config.positions == "half_rope" else 2)
    exponents = -np.arange(pairs, dtype=np.float64) / pairs
    if windowed and config.window_rope_base:
        return config.window_rope_base**exponents
    plain = config.rope_base**exponents
    if config.rope_original_context is None:
        return plain / config.rope_factor
    # Llama 3 slows only the pairs that turned seldom in the context that it was first trained on.
    turns = config.rope_original_context * plain / (2 * np.pi)
    unscaled = np.interp(turns, [config.rope_low_turns, config.rope_high_turns], [0, 1])
    return plain * (unscaled + (1 - unscaled) / config.rope_factor)


@dataclass
class Rotation:
    """A table of angles, which grows to the longest sequence seen and follows the model's device."""

    config: TransformerConfig
    windowed: bool
    table: Tensor | None = None

    def angles(self, positions: NDArray[np.int64], device: _core.device) -> Angles:
        table, last = self.table, int(positions.max())
        if table is None or table.size(1) <= last or table.device != device:
            radians = np.outer(np.arange(1 << (last + 1).bit_length()), frequencies(self.config, self.windowed))
            table = self.table = from_numpy(np.array([np.cos(radians), np.sin(radians)], np.float32)).to(device)
        part = _core.index_select(table, 1, from_numpy(positions).to(device))
        return _core.select(part, 0, 0), _core.select(part, 0, 1)
