"""What all families have: a head, and the ways between their weights' names and other names for them."""

import re
from abc import abstractmethod
from typing import Any, ClassVar

from .... import nn
from ...._tensor import Tensor
from ..head import Head
from ..layers import Config, DecoderConfig, Linear, Stack
from ..layout import Layout
from ..model import LanguageModel

HEAD = "lm_head.weight"
# Masks and frequencies that old versions of transformers saved, and that follow from the configuration.
_DERIVED = re.compile(r".*\.(attn\.bias|attn\.masked_bias|rotary_emb\.inv_freq)")
# Where versions of transformers have put the text model of a checkpoint with towers.
_INSIDE = re.compile(r"^(model\.)?language_model\.")


class Family(LanguageModel):
    """A published model, whose `state_dict()` has the published names. A new one has shapes, and no values."""

    # As in config.json, and transformers' class.
    model_type: ClassVar[str]
    class_name: ClassVar[str]
    config_class: ClassVar[type[Config]]
    # The module that holds all but the head, and the embedding matrix.
    _body: ClassVar[str] = "model."
    _embedding: ClassVar[str] = "model.embed_tokens.weight"
    # A `Transformer`'s word for each part of a name that has one. A key of two parts stands for the second.
    _roles: ClassVar[dict[str, str]] = {
        **{"embed_tokens": "tokens", "layers": "blocks", "lm_head": "head", "self_attn": "attention"},
        **{"q_proj": "query", "k_proj": "key", "v_proj": "value", "qkv_proj": "qkv", "o_proj": "out"},
        **{"gate_proj": "gate", "up_proj": "up", "down_proj": "down", "q_norm": "query_norm", "k_norm": "key_norm"},
        **{"input_layernorm": "attention_norm", "post_attention_layernorm": "mlp_norm"},
    }

    config: Any

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.add_module(self._body.rstrip("."), self._stack())
        if not config.tie_word_embeddings:
            self.lm_head = Linear(config.width, config.vocabulary)

    @abstractmethod
    def _stack(self) -> nn.Module:
        """Makes the body, which is called with `(ids, layout, run)`."""

    def _hidden(self, ids: Tensor, layout: Layout) -> Tensor:
        hidden: Tensor = getattr(self, self._body.rstrip("."))(ids, layout, self._run_block)
        return hidden

    @property
    def _head(self) -> Head:
        # An adapter may have given a tied head a layer of its own.
        if "lm_head" in self._modules:
            return Head(self.lm_head)
        return Head(self.get_submodule(self._embedding.removesuffix(".weight")).weight)

    @property
    def _head_name(self) -> str:
        """Of the head's matrix. A file may hold a tied one under this name, under `HEAD`, or under both."""
        return self._embedding if self.config.tie_word_embeddings else HEAD

    def _placed(self, label: str) -> str | None:
        """Our name for a file's tensor, or None for one that is passed over. The model may have no such weight."""
        tower = self.config.tower
        if _DERIVED.fullmatch(label) or (tower and label.removeprefix("model.").partition(".")[0] in tower.others):
            return None
        name = _INSIDE.sub("", label)
        name = name if name.startswith((self._body, "lm_head.")) else self._body + name
        return None if self._is_unused(name) else name

    def _is_unused(self, name: str) -> bool:
        """Whether it is a weight that the family's files have, and that transformers does not read either."""
        return False

    def _is_transposed(self, name: str) -> bool:
        """Whether files hold this matrix as (inputs, outputs)."""
        return False

    def _outer_name(self, name: str) -> str:
        """A module's or a weight's name in what transformers makes of the folder that the model came from."""
        tower = self.config.tower
        return tower.body + name.removeprefix(self._body) if tower and name.startswith(self._body) else name

    def _portable_name(self, name: str) -> str:
        """A module's or a weight's name in a `Transformer`'s words, such as `blocks.0.attention.query`."""
        parts, roles = name.removeprefix(self._body).split("."), self._roles
        pairs = zip(["", *parts], parts, strict=False)
        return ".".join(roles.get(f"{parent}.{part}") or roles.get(part, part) for parent, part in pairs)


class Decoder(Family):
    """A family that has Llama's outline, and says what its blocks are."""

    config: DecoderConfig

    @abstractmethod
    def _block(self, layer: int) -> nn.Module:
        """Makes a block, which is called with `(x, angles, layout)`."""

    def _stack(self) -> nn.Module:
        return Stack(self.config, map(self._block, range(self.config.layers)))

    @property
    def _head(self) -> Head:
        return Head(super()._head.layer, self.config.logit_cap)

    @property
    def _longest_packed(self) -> int:
        """With LongRoPE, how a token is turned depends on whether its sequence is longer than this."""
        limits = [rotary.rope.short_context for rotary in self.model.rotaries]
        return min(limit for limit in (self.config.context, *limits) if limit)
