"""Ministral 3: Mistral with YaRN, and queries that grow with each original context that lies behind them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...._support.settings import Range, checked, setting
from ...._tensor import Tensor
from ...._tensor.ops.exchange import from_numpy
from ..layers import MLP, Attention, Block, DecoderConfig, Options
from ..layers.config import POSITIONS
from ..layers.rope import ORIGINAL, rope_kind
from ..layout import Layout
from ._base import Decoder

_GROWTH = "llama_4_scaling_beta"
_USUAL_ROPE = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, ORIGINAL: 16_384, _GROWTH: 0.1}


@dataclass(frozen=True, kw_only=True)
class Ministral3Config(DecoderConfig):
    vocab_size: int = 131_072
    intermediate_size: int = 14_336
    num_hidden_layers: int = 34
    num_key_value_heads: int | None = 8
    head_dim: int | None = 128
    max_position_embeddings: int = 262_144
    rms_norm_eps: float = 1e-5
    pad_token_id: int | None = 11
    sliding_window: int | None = setting(None, within=POSITIONS)

    other_rope_options = (_GROWTH, "max_position_embeddings")

    @classmethod
    def from_json(cls, options: Options) -> Self:
        if options.get("rope_parameters") is None:
            options = {**options, "rope_parameters": _USUAL_ROPE | {"mscale": 1.0, "mscale_all_dim": 1.0}}
        return super().from_json(options)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.query_growth()

    def query_growth(self) -> tuple[float, int]:
        """How fast the queries grow, and the original context."""
        rope = self.rope_options(0)
        original = rope.get(ORIGINAL, self.context if rope_kind(rope) == "yarn" else None)
        return checked(_GROWTH, rope.get(_GROWTH), float, Range()), checked(ORIGINAL, original, int, POSITIONS)


class Ministral3Attention(Attention):
    def __init__(self, config: Ministral3Config, layer: int) -> None:
        super().__init__(config, layer)
        self.growth, self.original_context = config.query_growth()

    def project(self, x: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = super().project(x, layout)
        if (contexts := layout.positions // self.original_context).any():
            factors = 1 + self.growth * np.log1p(contexts)
            query = query * from_numpy(factors.astype(np.float32).reshape(-1, 1, 1)).to(x.device)
        return query, key, value


class Ministral3(Decoder):
    model_type, class_name, config_class = "ministral3", "Ministral3ForCausalLM", Ministral3Config
    config: Ministral3Config

    def _block(self, layer: int) -> Block:
        return Block(self.config, Ministral3Attention(self.config, layer), MLP(self.config))
