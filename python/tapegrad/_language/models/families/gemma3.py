"""Gemma 3: Gemma 2 with norms on the queries and keys, more sliding layers, and a RoPE of their own for those."""

from dataclasses import dataclass

from ..layers import FULL, MLP, SLIDING, Attention, Block, Options, Tower, unmatched, unsupported
from ..layers.rope import rope_kind
from ._base import Decoder
from .gemma2 import Gemma2, Gemma2Block, Gemma2Config

# With the tower, transformers does not cap the logits.
TOWER = Tower("gemma3", "gemma3_text", ("vision_tower", "multi_modal_projector"), idle=("final_logit_softcapping",))


def rope_of_type(ropes: Options, layer_type: str, scaling: Options | None = None) -> Options:
    """From `rope_parameters` that has an entry for each kind of layer."""
    if not ropes.keys() <= {FULL, SLIDING}:
        raise unmatched("rope_parameters", ropes)
    options = {**(ropes.get(layer_type) or {}), **(scaling or {})}
    # transformers looks for it only among the outer ones.
    if not options.get("truncate", True):
        raise unmatched("truncate", options["truncate"])
    return options


@dataclass(frozen=True, kw_only=True)
class Gemma3Config(Gemma2Config):
    vocab_size: int = 262_208
    max_position_embeddings: int = 131_072
    sliding_window_pattern: int = 6
    rope_theta: float | None = 1_000_000.0
    rope_local_base_freq: float = 10_000.0
    attn_logit_softcapping: float | None = None
    final_logit_softcapping: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        # transformers reads this cap and then does not apply it, so neither choice is safe.
        if self.attn_logit_softcapping:
            raise unsupported("attn_logit_softcapping", self.attn_logit_softcapping)
        # Here transformers 4 obeys a kind that is given as `type`, and transformers 5 does not.
        if (scaling := self.rope_scaling) and rope_kind(scaling) != scaling.get("rope_type", "default"):
            raise unsupported("rope_scaling.type", scaling["type"])

    def usual_layer_type(self, layer: int) -> str:
        return SLIDING if (layer + 1) % self.sliding_window_pattern else FULL

    def rope_options(self, layer: int) -> Options:
        if self.layer_type(layer) == FULL:
            return rope_of_type(self.rope_parameters or {}, FULL, self.rope_scaling)
        return {"rope_theta": self.rope_local_base_freq, **rope_of_type(self.rope_parameters or {}, SLIDING)}


class Gemma3(Decoder):
    model_type, class_name, config_class = "gemma3_text", "Gemma3ForCausalLM", Gemma3Config
    _roles = Gemma2._roles

    def _block(self, layer: int) -> Block:
        return Gemma2Block(self.config, Attention(self.config, layer, qk_norm=True), MLP(self.config))
