"""LFM2's mixture of experts: after the first layers, experts in place of the MLP."""

from dataclasses import dataclass
from typing import ClassVar

from .... import nn
from ...._support.settings import Range, setting
from ...._tensor import Tensor
from ..layers import Stack, unset
from ..layers.experts import Experts, MixtureConfig, Router
from ._base import Decoder
from .lfm2 import FeedForward, Lfm2, Lfm2Block, SharedLfm2Config


@dataclass(frozen=True, kw_only=True)
class Lfm2MoeConfig(SharedLfm2Config, MixtureConfig):
    hidden_size: int = 2048
    intermediate_size: int = 7168
    moe_intermediate_size: int = 1792
    num_dense_layers: int = setting(2, within=Range(0))
    num_experts: int = 32
    num_experts_per_tok: int = 4
    use_expert_bias: bool = True
    norm_topk_prob: bool = True
    routed_scaling_factor: float = 1.0


class BiasedMixture(nn.Module):
    """Each expert is scored by itself. A bias that is not trained sways which are chosen, but not their weights."""

    expert_bias: Tensor | None

    def __init__(self, config: Lfm2MoeConfig) -> None:
        super().__init__()
        self.config, count, size = config, config.num_experts, config.moe_intermediate_size
        self.experts = Experts(count, config.width, size, "silu", parts=("w1", "w3", "w2"), published_apart=True)
        self.gate = Router(config)
        self.register_buffer("expert_bias", unset(count).detach() if config.use_expert_bias else None)

    def forward(self, x: Tensor) -> Tensor:
        config, scores = self.config, self.gate(x).sigmoid()
        ranked = scores if self.expert_bias is None else scores + self.expert_bias
        chosen = ranked.topk(config.num_experts_per_tok).indices
        weights = scores.gather(-1, chosen)
        if config.norm_topk_prob:
            weights = weights / (weights.sum(-1, keepdim=True) + 1e-6)
        out: Tensor = self.experts(x, chosen, weights * config.routed_scaling_factor)
        return out


class Lfm2Moe(Decoder):
    model_type, class_name, config_class = "lfm2_moe", "Lfm2MoeForCausalLM", Lfm2MoeConfig
    _roles: ClassVar[dict[str, str]] = Lfm2._roles | {"feed_forward.gate": "router"}

    config: Lfm2MoeConfig

    def _block(self, layer: int) -> Lfm2Block:
        config = self.config
        if layer < config.num_dense_layers:
            return Lfm2Block(config, layer, FeedForward(config.width, config.intermediate_size))
        return Lfm2Block(config, layer, BiasedMixture(config))

    def _stack(self) -> Stack:
        return Stack(self.config, map(self._block, range(self.config.layers)), norm_name="embedding_norm")
