"""VaultGemma: Gemma 2 without the norms after attention and the MLP."""

from .... import nn
from ...._tensor import Tensor
from ..layers import MLP, Angles, Attention, DecoderConfig, dropped
from ..layout import Layout
from ._base import Decoder
from .gemma2 import Gemma2, Gemma2Config


class VaultGemmaBlock(nn.Module):
    """Llama's, with Gemma 2's name for the MLP's norm."""

    def __init__(self, config: DecoderConfig, layer: int) -> None:
        super().__init__()
        self.self_attn, self.mlp, self.dropout = Attention(config, layer), MLP(config), config.dropouts.residual
        self.input_layernorm, self.pre_feedforward_layernorm = config.norm(), config.norm()

    def forward(self, x: Tensor, angles: Angles | None, layout: Layout) -> Tensor:
        x = x + dropped(self.self_attn(self.input_layernorm(x), angles, layout), self.dropout, self.training)
        return x + dropped(self.mlp(self.pre_feedforward_layernorm(x)), self.dropout, self.training)


class VaultGemma(Decoder):
    model_type, class_name, config_class = "vaultgemma", "VaultGemmaForCausalLM", Gemma2Config
    _roles = Gemma2._roles

    def _block(self, layer: int) -> VaultGemmaBlock:
        return VaultGemmaBlock(self.config, layer)
