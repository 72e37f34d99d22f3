"""The transformer for models that are made from scratch."""

import math
from functools import partial

from ... import _core, nn
from ..._tensor import Tensor
from ...nn import functional as F
from .config import TransformerConfig
from .head import Head
from .layers import ACTIVATIONS, Angles, Embedding, Linear, Norm, attend, widened
from .layout import Layout, Scoring, on_device
from .model import LanguageModel
from .rope import Rotation


def _norm(size: int, config: TransformerConfig) -> Norm:
    return Norm(size, config.norm_eps, config.norm, config.norm_bias)


def _std(config: TransformerConfig) -> float:
    """Of the matrices that read the residual stream."""
    return config.width**-0.5 if config.init == "fan_in" else config.init_std


def _residual_std(config: TransformerConfig) -> float:
    """Smaller weights into the residual keep its variance from growing with depth."""
    return 0.0 if config.init == "fan_in" else config.init_std / math.sqrt(2 * config.layers)


class _Attention(nn.Module):
    def __init__(self, config: TransformerConfig, layer: int) -> None:
        super().__init__()
        self.config, self.layer, self.window = config, layer, config._window_of(layer)
        self.head_size = config._head_size
        self.sizes = [heads * self.head_size for heads in (config.heads, config._kv_heads, config._kv_heads)]
        projection = partial(Linear, config.width, bias=config.qkv_bias, std=_std(config))
        if config.fused_qkv:
            self.qkv = projection(sum(self.sizes))
        else:
            self.query, self.key, self.value = map(projection, self.sizes)
        self.out = Linear(self.sizes[0], config.width, config.out_bias, _residual_std(config))
        if config.qk_norm:
            self.query_norm, self.key_norm = _norm(self.head_size, config), _norm(self.head_size, config)

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        config, (batch, time, _) = self.config, x._shape
        if config.fused_qkv:
            parts = _core.split(self.qkv(x), self.sizes, 2)
        else:
            parts = [self.query(x), self.key(x), self.value(x)]
        query, key, value = [_core.view(part, (batch, time, -1, self.head_size)) for part in parts]
        if config.qk_norm:
            query, key = self.query_norm(query), self.key_norm(key)
        dropout = (self.training and config.attention_dropout) or 0.0
        scoring = Scoring(config.attention_scale or 0.0, self.window, config.attention_cap, dropout)
        out: Tensor = self.out(attend(layout, self.layer, query, key, value, angles, scoring))
        return out


class _MLP(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        assert config.mlp_width is not None
        self.activation, self.gated = config.activation, config.gated
        if config.gated:
            self.gate = Linear(config.width, config.mlp_width, config.mlp_bias, _std(config))
        self.up = Linear(config.width, config.mlp_width, config.mlp_bias, _std(config))
        self.down = Linear(config.mlp_width, config.width, config.mlp_bias, _residual_std(config))

    def forward(self, x: Tensor) -> Tensor:
        if self.gated:
            inner = _core.gated(self.gate(x), self.up(x), self.activation)
        else:
            inner = ACTIVATIONS[self.activation](self.up(x))
        out: Tensor = self.down(inner)
        return out


class _Block(nn.Module):
    """Attention and an MLP, each reading a normalised copy of the residual stream and adding to it."""

    def __init__(self, config: TransformerConfig, layer: int) -> None:
        super().__init__()
        self.post_norms, self.dropout = config.post_norms, config.dropout
        self.attention_norm, self.attention = _norm(config.width, config), _Attention(config, layer)
        self.mlp_norm, self.mlp = _norm(config.width, config), _MLP(config)
        if config.post_norms:
            self.attention_post_norm, self.mlp_post_norm = _norm(config.width, config), _norm(config.width, config)

    def _dropped(self, x: Tensor) -> Tensor:
        return _core.dropout(x, self.dropout) if self.training and self.dropout else x

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        update = self.attention(self.attention_norm(x), angles, layout)
        x = x + self._dropped(self.attention_post_norm(update) if self.post_norms else update)
        update = self.mlp(self.mlp_norm(x))
        return x + self._dropped(self.mlp_post_norm(update) if self.post_norms else update)


class Transformer(LanguageModel):
    """A language model to train from scratch. A new one has random weights.

    >>> config = tg.models.TransformerConfig(vocabulary=10, context=8, layers=1, heads=2, width=8)
    >>> tg.models.Transformer(config)(tg.tensor([[3, 1, 4]])).shape
    tapegrad.Size([1, 3, 10])
    """

    config: TransformerConfig

    def __init__(self, config: TransformerConfig, *, _initialise: bool = True) -> None:
        super().__init__()
        self.config = config
        config = config._explicit()
        self._embedding_dropout = config.embedding_dropout or 0.0
        std = 1.0 if config.init == "fan_in" else config.init_std
        self.tokens = Embedding(config.vocabulary, config.width, config.padding_id, std)
        if config.positions == "learned":
            self.positions = Embedding(config.context, config.width, std=std)
        self.blocks = nn.ModuleList(_Block(config, layer) for layer in range(config.layers))
        self.norm = _norm(config.width, config)
        if not config.tied_head:
            self.head = Linear(
                config.width, config.vocabulary, False, 0.0 if config.init == "fan_in" else config.init_std
            )
        self._windowed = [config._window_of(layer) is not None for layer in range(config.layers)]
        kinds = () if config.positions == "learned" else set(self._windowed)
        self._rotations = {windowed: Rotation(config, windowed) for windowed in kinds}
        for layer in self.modules() if _initialise else ():
            if isinstance(layer, Embedding | Linear | Norm):
                layer.initialise()

    @property
    def _head(self) -> Head:
        return Head(self.head if "head" in self._modules else self.tokens.weight, self.config.logit_cap)

    def _embedded(self, ids: Tensor, layout: Layout) -> Tensor:
        x = widened(self.tokens(ids), self.norm)
        if self.config.scale_embeddings:
            x = x * math.sqrt(self.config.width)
        if self.config.positions == "learned":
            x = x + self.positions(on_device(layout.positions, x.device))
        return F.dropout(x, self._embedding_dropout, self.training)

    def _hidden(self, ids: Tensor, layout: Layout) -> Tensor:
        x = self._embedded(ids, layout)
        angles = {kind: rotation.angles(layout.positions, x.device) for kind, rotation in self._rotations.items()}
        for block, windowed in zip(self.blocks, self._windowed, strict=True):
            x = self._run_block(block, x, angles.get(windowed), layout)
        hidden: Tensor = self.norm(x)
        return hidden
