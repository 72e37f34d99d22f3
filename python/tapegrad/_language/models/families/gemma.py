"""Gemma: Llama with norms that scale by 1 + w, embeddings times the root of the width, and GeGLU."""

from dataclasses import dataclass
from typing import ClassVar, Self

from ..layers import MLP, Attention, Block, DecoderConfig, NotNative, Options, activation_named, unmatched, unsupported
from ..layers.weights import NormKind
from ._base import Decoder


@dataclass(frozen=True, kw_only=True)
class SharedGemmaConfig(DecoderConfig):
    """What every generation has."""

    vocab_size: int = 256_000
    head_dim: int = 256
    max_position_embeddings: int = 8192
    attention_bias: bool = False
    tie_word_embeddings: bool = True
    pad_token_id: int | None = 0

    norm_kind: ClassVar[NormKind] = "gemma"

    @property
    def embedding_scale(self) -> float:
        return float(self.width**0.5)


@dataclass(frozen=True, kw_only=True)
class GemmaConfig(SharedGemmaConfig):
    hidden_size: int = 3072
    intermediate_size: int = 24_576
    num_hidden_layers: int = 28
    num_attention_heads: int = 16
    num_key_value_heads: int = 16
    hidden_act: str = "gelu_pytorch_tanh"

    @classmethod
    def from_json(cls, options: Options) -> Self:
        for name in ("attn_logit_softcapping", "final_logit_softcapping"):
            if options.get(name):
                raise unmatched(name, options[name])
        config, other = super().from_json(options), options.get("hidden_activation")
        # Versions of transformers differ in which of the two they obey.
        try:
            if not other or activation_named("hidden_activation", other) == config.activation:
                return config
        except NotNative:
            pass
        raise unsupported("hidden_activation", other)

    @property
    def activation(self) -> str:
        # Google's first configs say "gelu" and mean its tanh form, and transformers reads them so.
        return "gelu_tanh" if self.hidden_act == "gelu" else super().activation


class Gemma(Decoder):
    model_type, class_name, config_class = "gemma", "GemmaForCausalLM", GemmaConfig

    def _block(self, layer: int) -> Block:
        return Block(self.config, Attention(self.config, layer), MLP(self.config))
