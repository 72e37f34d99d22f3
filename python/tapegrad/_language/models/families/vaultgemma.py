"""VaultGemma: Gemma 2 without the norms after attention and the MLP."""

from ..layers import MLP, Attention, Block
from ._base import Decoder
from .gemma2 import Gemma2, Gemma2Config


class VaultGemma(Decoder):
    model_type, class_name, config_class = "vaultgemma", "VaultGemmaForCausalLM", Gemma2Config
    _roles = Gemma2._roles

    def _block(self, layer: int) -> Block:
        return Block(self.config, Attention(self.config, layer), MLP(self.config), mlp_norm="pre_feedforward_layernorm")
