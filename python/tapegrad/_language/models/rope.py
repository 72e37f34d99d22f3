"""The rotary positions of a `Transformer`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._tensor import Tensor
from .config import TransformerConfig
from .layers.rope import AngleTable, llama3_frequencies, plain_frequencies


def frequencies(config: TransformerConfig, windowed: bool) -> NDArray[np.float64]:
    """Radians a position, for each pair."""
    size = config._head_size // (2 if config.positions == "half_rope" else 1)
    if windowed and config.window_rope_base:
        return plain_frequencies(size, config.window_rope_base)
    plain = plain_frequencies(size, config.rope_base)
    if config.rope_original_context is None:
        return plain / config.rope_factor
    turns = config.rope_low_turns, config.rope_high_turns
    return llama3_frequencies(plain, config.rope_factor, config.rope_original_context, turns)


@dataclass
class Rotation(AngleTable):
    config: TransformerConfig
    windowed: bool
    table: Tensor | None = None

    def _waves(self) -> tuple[NDArray[np.float64], float]:
        return frequencies(self.config, self.windowed), 1.0
