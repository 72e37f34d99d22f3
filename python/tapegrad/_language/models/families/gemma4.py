"""Gemma 4: Gemma 3 with plain norms and larger heads in the full layers.

E2B and E4B give each block an embedding of its own, and their last blocks borrow earlier ones' keys and values. In the
larger models a full layer's keys and values come from one matrix, and 26B-A4B has experts beside each MLP.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from .... import _core, nn
from ...._support.settings import Range, checked, setting
from ...._tensor import Tensor
from ..layers import (
    FULL,
    MLP,
    SLIDING,
    Angles,
    Embedding,
    Linear,
    Options,
    RunBlock,
    SelfAttention,
    Stack,
    Tower,
    unmatched,
    unset,
    unsupported,
    widened,
)
from ..layers.config import FEW, HEAD_SIZE
from ..layers.experts import Experts
from ..layout import Layout, Scoring
from ._base import Decoder
from .gemma2 import Gemma2, Gemma2Block, LaterGemmaConfig
from .gemma3 import rope_of_type

TOWER = Tower("gemma4", "gemma4_text", ("vision_tower", "audio_tower", "embed_vision", "embed_audio"))
_USUAL_ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}
# Keys and values, each (batch, heads, time, size).
Memory: TypeAlias = tuple[Tensor, Tensor]


@dataclass(frozen=True, kw_only=True)
class Gemma4Config(LaterGemmaConfig):
    vocab_size: int = 262_144
    num_hidden_layers: int = 30
    max_position_embeddings: int = 131_072
    sliding_window: int = 512
    use_bidirectional_attention: str | None = None

    # The full layers' sizes are published as the first two, and saved by transformers as the third.
    global_head_dim: int = setting(512, within=HEAD_SIZE)
    num_global_key_value_heads: int | None = setting(None, within=FEW)
    per_layer_config: dict[int, Any] | None = None
    attention_k_eq_v: bool = False
    num_kv_shared_layers: int = setting(0, within=Range(0, 1024))
    use_double_wide_mlp: bool = False

    vocab_size_per_layer_input: int = 262_144
    hidden_size_per_layer_input: int = setting(256, within=Range(0, 2**16))

    enable_moe_block: bool = False
    num_experts: int | None = setting(None, within=Range(1, 2**12))
    top_k_experts: int | None = None
    moe_intermediate_size: int | None = None

    norm_kind = "rms"

    @classmethod
    def from_json(cls, options: Options) -> Self:
        # With "vision", only an image's tokens see later ones.
        if (both_ways := options.get("use_bidirectional_attention")) not in (None, "vision"):
            raise unsupported("use_bidirectional_attention", both_ways)
        if scaling := options.get("rope_scaling"):
            raise unmatched("rope_scaling", scaling)
        if "per_layer_config" in options:
            sizes = {int(layer): own for layer, own in (options["per_layer_config"] or {}).items()}
            if not all(own.keys() <= {"head_dim", "num_key_value_heads"} for own in sizes.values()):
                raise unmatched("per_layer_config", sizes)
            options = {**options, "per_layer_config": sizes}
        return super().from_json(options)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.enable_moe_block:
            experts = checked("num_experts", self.num_experts, int)
            checked("top_k_experts", self.top_k_experts, int, Range(1, experts))
            checked("moe_intermediate_size", self.moe_intermediate_size, int)
        for layer in range(self.layers):
            lender = self.lender(layer)
            if (self.head_size(lender), self.kv_heads(lender)) != (self.head_size(layer), self.kv_heads(layer)):
                raise ValueError(f"layer {layer} borrows the keys of layer {lender}, whose heads have other sizes")

    def layer_type(self, layer: int) -> str:
        return FULL if layer == self.layers - 1 else super().layer_type(layer)

    def usual_layer_type(self, layer: int) -> str:
        return SLIDING if (layer + 1) % 6 else FULL

    def _own(self, layer: int) -> Options:
        if self.per_layer_config is not None:
            own: Options = self.per_layer_config.get(layer, {})
            return own
        groups = self.num_global_key_value_heads if self.attention_k_eq_v else None
        full = {"head_dim": self.global_head_dim, "num_key_value_heads": groups or self.num_key_value_heads}
        return full if self.layer_type(layer) == FULL else {}

    def head_size(self, layer: int) -> int:
        return int(checked("head_dim", self._own(layer).get("head_dim", self.head_dim), int, HEAD_SIZE))

    def kv_heads(self, layer: int) -> int:
        groups = self._own(layer).get("num_key_value_heads", self.num_key_value_heads)
        return int(checked("num_key_value_heads", groups, int, FEW))

    def lender(self, layer: int) -> int:
        """The layer whose keys and values this one reads: itself, or the last of its type to have any."""
        for earlier in reversed(range(min(layer + 1, self.layers - self.num_kv_shared_layers))):
            if self.layer_type(earlier) == self.layer_type(layer):
                return earlier
        raise ValueError(f"num_kv_shared_layers leaves no {self.layer_type(layer)} layer with keys of its own")

    def scoring(self, layer: int) -> Scoring:
        return super().scoring(layer)._replace(scale=1.0)

    def rope_options(self, layer: int) -> Options:
        ropes, kind = self.rope_parameters or _USUAL_ROPES, self.layer_type(layer)
        options = rope_of_type(ropes, kind)
        if not options:
            raise ValueError(f"rope_parameters has nothing for {kind}")
        return options


def _normalised(x: Tensor, eps: float) -> Tensor:
    return _core.rms_norm(x, x._shape[-1:], None, eps)


class Gemma4Attention(SelfAttention):
    def __init__(self, config: Gemma4Config, layer: int) -> None:
        size, bias = config.head_size(layer), config.attention_bias
        super().__init__(config.lender(layer), size, config.scoring(layer))
        self.eps, self.borrows = config.rms_norm_eps, self.layer != layer
        self.shares_matrix = config.attention_k_eq_v and config.layer_type(layer) == FULL
        self.q_proj, self.q_norm = Linear(config.width, config.heads * size, bias), config.norm(size)
        if not self.borrows:
            self.k_proj, self.k_norm = Linear(config.width, config.kv_heads(layer) * size, bias), config.norm(size)
            if not self.shares_matrix:
                self.v_proj = Linear(config.width, config.kv_heads(layer) * size, bias)
        self.o_proj = Linear(config.heads * size, config.width, bias)

    def forward(self, x: Tensor, angles: Angles, layout: Layout, memory: Memory | None) -> tuple[Tensor, Memory]:
        query = _core.rope(_core.transpose(self.q_norm(self.heads(self.q_proj(x))), 1, 2), *angles)
        if memory is None:
            key = self.heads(self.k_proj(x))
            value = _normalised(key if self.shares_matrix else self.heads(self.v_proj(x)), self.eps)
            memory = _core.rope(_core.transpose(self.k_norm(key), 1, 2), *angles), _core.transpose(value, 1, 2)
        scoring = self.training_scoring if self.training else self.scoring
        return self.o_proj(layout.attend(self.layer, query, *memory, scoring)), memory


class Gemma4Router(nn.Module):
    """Gives each token's experts, and their weights."""

    def __init__(self, config: Gemma4Config) -> None:
        super().__init__()
        assert config.num_experts and config.top_k_experts
        self.eps, self.chosen = config.rms_norm_eps, config.top_k_experts
        self.scale, self.per_expert_scale = unset(config.width), unset(config.num_experts)
        self.proj = Linear(config.width, config.num_experts)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.proj(_core.rms_norm(x, x._shape[-1:], self.scale * x._shape[-1] ** -0.5, self.eps))
        best, experts = scores.topk(self.chosen)
        return experts, best.softmax(-1) * self.per_expert_scale[experts]


class Gemma4Block(Gemma2Block):
    layer_scalar: Tensor

    def __init__(self, config: Gemma4Config, layer: int) -> None:
        attention = Gemma4Attention(config, layer)
        doubled = config.use_double_wide_mlp and attention.borrows
        super().__init__(config, attention, MLP(config, config.intermediate_size * (2 if doubled else 1)))
        self.activation, self.has_experts = config.activation, config.enable_moe_block
        self.register_buffer("layer_scalar", unset(1).detach())
        if size := config.hidden_size_per_layer_input:
            self.per_layer_input_gate, self.per_layer_projection = (
                Linear(config.width, size),
                Linear(size, config.width),
            )
            self.post_per_layer_input_norm = config.norm()
        if self.has_experts:
            assert config.num_experts and config.moe_intermediate_size
            self.router = Gemma4Router(config)
            self.experts = Experts(config.num_experts, config.width, config.moe_intermediate_size, config.activation)
            self.post_feedforward_layernorm_1 = config.norm()
            self.pre_feedforward_layernorm_2, self.post_feedforward_layernorm_2 = config.norm(), config.norm()

    def forward(  # type: ignore[override]
        self, x: Tensor, angles: Angles, layout: Layout, memory: Memory | None, own_input: Tensor | None, lends: bool
    ) -> tuple[Tensor, Memory | None]:
        update, memory = self.self_attn(self.input_layernorm(x), angles, layout, memory)
        x = self.add(x, self.post_attention_layernorm(update))
        update = self.mlp(self.pre_feedforward_layernorm(x))
        if self.has_experts:
            mixed = self.experts(self.pre_feedforward_layernorm_2(x), *self.router(x))
            update = self.post_feedforward_layernorm_1(update) + self.post_feedforward_layernorm_2(mixed)
        x = self.add(x, self.post_feedforward_layernorm(update))
        if own_input is not None:
            update = self.per_layer_projection(_core.gated(self.per_layer_input_gate(x), own_input, self.activation))
            x = self.add(x, self.post_per_layer_input_norm(update))
        return x * self.layer_scalar, memory if lends else None


class Gemma4Stack(Stack):
    def __init__(self, config: Gemma4Config, blocks: Iterable[nn.Module]) -> None:
        super().__init__(config, blocks)
        self.lenders, self.own_size = list(map(config.lender, range(config.layers))), config.hidden_size_per_layer_input
        if self.own_size:
            size = config.layers * self.own_size
            self.embed_tokens_per_layer = Embedding(config.vocab_size_per_layer_input, size, config.padding_id)
            self.per_layer_model_projection = Linear(config.width, size)
            self.per_layer_projection_norm = config.norm(self.own_size)

    def own_inputs(self, ids: Tensor, x: Tensor) -> list[Tensor] | list[None]:
        """For each block, a blend of its own embedding and a projection of the common one."""
        if not self.own_size:
            return [None] * len(self.lenders)
        shape = (*ids._shape, len(self.lenders), self.own_size)
        looked_up = widened(self.embed_tokens_per_layer(ids), self.last_norm).view(shape) * self.own_size**0.5
        projected = self.per_layer_model_projection(x).view(shape) * x._shape[-1] ** -0.5
        return list(((self.per_layer_projection_norm(projected) + looked_up) * 0.5**0.5).unbind(2))

    def forward(self, ids: Tensor, layout: Layout, run: RunBlock) -> Tensor:
        x = self.embedded(ids)
        blocks = zip(self.layers, self.lenders, self.angles(layout, x.device), self.own_inputs(ids, x), strict=True)
        # They pass through the blocks' arguments and results, where activation checkpointing can follow them.
        lent: dict[int, Memory | None] = {}
        for layer, (block, lender, angles, own_input) in enumerate(blocks):
            x, lent[layer] = run(
                block, x, angles, layout, lent.get(lender), own_input, layer in self.lenders[layer + 1 :]
            )
        hidden: Tensor = self.last_norm(x)
        return hidden


class Gemma4(Decoder):
    model_type, class_name, config_class = "gemma4_text", "Gemma4ForCausalLM", Gemma4Config
    config: Gemma4Config
    _roles = Gemma2._roles

    def _block(self, layer: int) -> Gemma4Block:
        return Gemma4Block(self.config, layer)

    def _stack(self) -> Gemma4Stack:
        return Gemma4Stack(self.config, map(self._block, range(self.config.layers)))

    def _is_unused(self, name: str) -> bool:
        """Google's files have these even for the layers that borrow."""
        found = re.fullmatch(r"model\.layers\.(\d{1,4})\.self_attn\.[kv]_(proj|norm)\.\w+", name)
        return found is not None and 0 < self.config.layers - int(found[1]) <= self.config.num_kv_shared_layers
