"""GPT-2 and DistilGPT2: LayerNorm, learned positions, biases, and one matrix for the queries, keys and values."""

from dataclasses import dataclass
from typing import ClassVar, Self

from .... import _core, nn
from ...._support.settings import BELOW_ONE, Range, setting
from ...._tensor import Tensor
from ..layers import (
    ACTIVATIONS,
    Config,
    Dropouts,
    Embedding,
    Linear,
    Norm,
    Options,
    RunBlock,
    SelfAttention,
    activation_named,
    dropped,
    unmatched,
    widened,
)
from ..layers.config import FEW, POSITIONS
from ..layout import Layout, Scoring, on_device
from ._base import Family

# transformers' `attribute_map`. Where a file has both names, the first wins.
_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


@dataclass(frozen=True, kw_only=True)
class GPT2Config(Config):
    vocab_size: int = 50_257
    n_positions: int = setting(1024, within=POSITIONS)
    n_embd: int = 768
    n_layer: int = setting(12, within=FEW)
    n_head: int = setting(12, within=FEW)
    n_inner: int | None = setting(None, within=Range(1, 2**26))
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    embd_pdrop: float = setting(0.1, within=BELOW_ONE)
    attn_pdrop: float = setting(0.1, within=BELOW_ONE)
    resid_pdrop: float = setting(0.1, within=BELOW_ONE)
    tie_word_embeddings: bool = True

    @classmethod
    def from_json(cls, options: Options) -> Self:
        if value := options.get("scale_attn_by_inverse_layer_idx"):
            raise unmatched("scale_attn_by_inverse_layer_idx", value)
        aliased = {name: options[alias] for alias, name in _ALIASES.items() if alias in options}
        return super().from_json({**options, **aliased})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise ValueError(f"the width, {self.width}, must be a multiple of the number of heads, {self.heads}")
        self.activation  # noqa: B018

    @property
    def context(self) -> int:
        return self.n_positions

    @property
    def layers(self) -> int:
        return self.n_layer

    @property
    def heads(self) -> int:
        return self.n_head

    @property
    def width(self) -> int:
        return self.n_embd

    @property
    def activation(self) -> str:
        return activation_named("activation_function", self.activation_function)

    @property
    def _published_dropouts(self) -> Dropouts:
        return Dropouts(self.embd_pdrop, self.attn_pdrop, self.resid_pdrop)

    def norm(self) -> Norm:
        return Norm(self.width, self.layer_norm_epsilon, "layer", bias=True)


class GPT2Attention(SelfAttention):
    def __init__(self, config: GPT2Config, layer: int) -> None:
        size = config.width // config.heads
        scale = size**-0.5 if config.scale_attn_weights else 1.0
        super().__init__(layer, size, Scoring(scale, dropout=config.dropouts.attention))
        self.c_attn = Linear(config.width, 3 * config.width, bias=True)
        self.c_proj = Linear(config.width, config.width, bias=True)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        query, key, value = map(self.heads, _core.split(self.c_attn(x), [x._shape[2]] * 3, 2))
        out: Tensor = self.c_proj(self.attend(query, key, value, None, layout))
        return out


class GPT2MLP(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        size, self.activation = config.n_inner or 4 * config.width, config.activation
        self.c_fc, self.c_proj = Linear(config.width, size, bias=True), Linear(size, config.width, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.c_proj(ACTIVATIONS[self.activation](self.c_fc(x)))
        return out


class GPT2Block(nn.Module):
    def __init__(self, config: GPT2Config, layer: int) -> None:
        super().__init__()
        self.dropout = config.dropouts.residual
        self.ln_1, self.attn = config.norm(), GPT2Attention(config, layer)
        self.ln_2, self.mlp = config.norm(), GPT2MLP(config)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = x + dropped(self.attn(self.ln_1(x), layout), self.dropout, self.training)
        return x + dropped(self.mlp(self.ln_2(x)), self.dropout, self.training)


class GPT2Stack(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.dropout = config.dropouts.embedding
        self.wte, self.wpe = Embedding(config.vocabulary, config.width), Embedding(config.context, config.width)
        self.h = nn.ModuleList(GPT2Block(config, layer) for layer in range(config.layers))
        self.ln_f = config.norm()

    def forward(self, ids: Tensor, layout: Layout, run: RunBlock) -> Tensor:
        x = widened(self.wte(ids), self.ln_f) + self.wpe(on_device(layout.positions, ids.device))
        x = dropped(x, self.dropout, self.training)
        for block in self.h:
            x = run(block, x, layout)
        hidden: Tensor = self.ln_f(x)
        return hidden


class GPT2(Family):
    model_type, class_name, config_class = "gpt2", "GPT2LMHeadModel", GPT2Config
    _body, _embedding = "transformer.", "transformer.wte.weight"
    _roles: ClassVar[dict[str, str]] = {
        **{"wte": "tokens", "wpe": "positions", "h": "blocks", "ln_f": "norm", "lm_head": "head"},
        **{"ln_1": "attention_norm", "attn": "attention", "c_attn": "qkv", "attn.c_proj": "out"},
        **{"ln_2": "mlp_norm", "c_fc": "up", "mlp.c_proj": "down"},
    }

    def _stack(self) -> GPT2Stack:
        return GPT2Stack(self.config)

    def _is_transposed(self, name: str) -> bool:
        return name.endswith((".c_attn.weight", ".c_proj.weight", ".c_fc.weight"))
