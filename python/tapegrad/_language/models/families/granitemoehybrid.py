"""Granite 4.0's dense models: Granite with a fused MLP. Those with Mamba layers or experts are left to transformers."""

from dataclasses import dataclass
from typing import ClassVar, Self

from .... import _core, nn
from ...._tensor import Tensor
from ..layers import FULL, Angles, Attention, Linear, Options, Rope, dropped, unmatched
from ..layout import Layout
from .granite import Granite, GraniteConfig


@dataclass(frozen=True, kw_only=True)
class Granite4Config(GraniteConfig):
    shared_intermediate_size: int = 1024
    position_embedding_type: str | None = None
    layer_types: tuple[str, ...] | None = None

    known_layer_types = (FULL,)

    @classmethod
    def from_json(cls, options: Options) -> Self:
        if (experts := options.get("num_local_experts", 8)) != 0:
            raise unmatched("num_local_experts", experts)
        # Without them, every layer is Mamba's. transformers also takes them by another name.
        if not (types := options.get("layer_types")) or options.get("layers_block_type", types) != types:
            raise unmatched("layer_types", types)
        return super().from_json({**options, "layer_types": [FULL if each == "attention" else each for each in types]})

    def rope(self, layer: int) -> Rope | None:
        return super().rope(layer) if self.position_embedding_type == "rope" else None


class Granite4MLP(nn.Module):
    def __init__(self, config: Granite4Config) -> None:
        super().__init__()
        size, self.activation = config.shared_intermediate_size, config.activation
        self.input_linear, self.output_linear = Linear(config.width, 2 * size), Linear(size, config.width)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.input_linear(x).chunk(2, 2)
        out: Tensor = self.output_linear(_core.gated(gate, up, self.activation))
        return out


class Granite4Block(nn.Module):
    def __init__(self, config: Granite4Config, layer: int) -> None:
        super().__init__()
        self.multiplier, self.dropout = config.residual_multiplier, config.dropouts.residual
        self.input_layernorm, self.post_attention_layernorm = config.norm(), config.norm()
        self.self_attn, self.shared_mlp = Attention(config, layer), Granite4MLP(config)

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        update = self.self_attn(self.input_layernorm(x), angles, layout)
        x = x + dropped(update * self.multiplier, self.dropout, self.training)
        update = self.shared_mlp(self.post_attention_layernorm(x))
        return x + dropped(update * self.multiplier, self.dropout, self.training)


class Granite4(Granite):
    model_type, class_name, config_class = "granitemoehybrid", "GraniteMoeHybridForCausalLM", Granite4Config
    _roles: ClassVar[dict[str, str]] = Granite._roles | {
        "shared_mlp": "mlp",
        "input_linear": "gate_up",
        "output_linear": "down",
    }

    config: Granite4Config

    def _block(self, layer: int) -> Granite4Block:
        return Granite4Block(self.config, layer)
