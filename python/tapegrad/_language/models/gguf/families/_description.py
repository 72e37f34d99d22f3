"""How llama.cpp holds a family: one description, from which files are both read and written."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from ...architecture import Options
from ...families import Family
from ...layers import Norm
from ...weights import places_of
from ._facts import Facts
from ._places import PLUS_ONE, Place, Shuffle
from ._rope import read_rope, write_rope

EMBEDDING, HEAD = "token_embd.weight", "output.weight"
KV_HEADS, WINDOW = "attention.head_count_kv", "attention.sliding_window"
_LARGEST_HEAD = 1024
_IN_A_BLOCK = re.compile(r"(?:layers|h)\.(\d+)\.(.*)")


class Description:
    """The tables are read both ways. `read` and `write` are for what no table can say."""

    # `general.architecture`; and the `model_type`s that are written as it, of which it is read as the first.
    name: ClassVar[str]
    model_types: ClassVar[tuple[str, ...]]
    # For a key, the option that has the same value, and its type.
    keys: ClassVar[dict[str, tuple[str, type]]]
    # What llama.cpp takes for a key that a file lacks.
    defaults: ClassVar[dict[str, Any]] = {}
    # The options that llama.cpp has no key for.
    fixed: ClassVar[Options] = {}
    # The options that are true if the file has that tensor.
    flags: ClassVar[dict[str, str]] = {}
    # Keys that change nothing if they have one of these values; and the starts of those that never do.
    neutral: ClassVar[dict[str, tuple[Any, ...]]] = {
        **{"attention.causal": (True,), "pooling_type": (0,), "nextn_predict_layers": (0,)},
        **{"expert_count": (0,), "expert_used_count": (0,), "expert_shared_feed_forward_length": (0,)},
        **{"expert_group_count": (0, 1), "expert_group_used_count": (0, 1), "expert_weights_scale": (1, 0)},
        **{"rope.scaling.yarn_ext_factor": (1,), "rope.scaling.yarn_truncate": (True,)},
    }
    idle: ClassVar[tuple[str, ...]] = ("vocab_size", "tensor_data_layout", "rope.scaling.finetuned", "vision.", "mm.")
    # The file's names for modules, or for single parameters, outside the blocks and inside one.
    outer: ClassVar[dict[str, str]]
    inner: ClassVar[dict[str, str]]
    may_be_untied: ClassVar[bool] = True

    def read(self, facts: Facts) -> Options:
        """The config.json of the model that llama.cpp makes of the file."""
        if len(shape := facts.shapes.get(EMBEDDING, ())) != 2:
            raise ValueError(f"it lacks the matrix {EMBEDDING}")
        options = {"model_type": self.model_types[0], "vocab_size": shape[0], **self.fixed}
        options["tie_word_embeddings"] = not (self.may_be_untied and HEAD in facts.shapes)
        for key, (option, kind) in self.keys.items():
            options[option] = facts.get(key, kind, self.defaults[key]) if key in self.defaults else facts.get(key, kind)
        labels = {re.sub(r"^blk\.\d+\.", "", label) for label in facts.shapes}
        return options | {option: label in labels for option, label in self.flags.items()}

    def write(self, config: Any) -> dict[str, Any]:
        """The keys, without their prefix, and the tensors that are options."""
        values = {key: (getattr(config, option), kind) for key, (option, kind) in self.keys.items()}
        return {key: kind(value) for key, (value, kind) in values.items() if value is not None}

    def arranged(self, place: Place, config: Any, layer: int) -> Place:
        """With the family's own order of rows or columns, and change of values."""
        return place

    def is_unused(self, label: str, config: Any) -> bool:
        """Whether it is a tensor that has no part in the next token."""
        return False

    def _labels(self, name: str) -> tuple[int, list[str]]:
        found = _IN_A_BLOCK.fullmatch(name)
        table, prefix, rest = (self.inner, f"blk.{found[1]}.", found[2]) if found else (self.outer, "", name)
        module, _, leaf = rest.rpartition(".")
        if rest not in table and module not in table:
            raise ValueError(f"llama.cpp's {self.name} has no place for the weight {name}")
        labels = table[rest].split() if rest in table else [f"{table[module]}.{leaf}"]
        return int(found[1]) if found else 0, [prefix + label for label in labels]

    def places(self, model: Family) -> Iterator[Place]:
        shifted = {path for path, each in model.named_modules() if isinstance(each, Norm) and each.kind == "gemma"}
        for name, parameter in places_of(model).items():
            layer, labels = self._labels(name.removeprefix(model._body))
            change = PLUS_ONE if name.removesuffix(".weight") in shifted else None
            for half, label in enumerate(labels):
                place = Place(label, name, tuple(parameter.shape), half=half if labels[1:] else None, change=change)
                yield self.arranged(place, model.config, layer)


class DecoderDescription(Description):
    """What Llama and the families after it share."""

    keys: ClassVar = {
        "block_count": ("num_hidden_layers", int),
        "context_length": ("max_position_embeddings", int),
        "embedding_length": ("hidden_size", int),
        "feed_forward_length": ("intermediate_size", int),
        "attention.head_count": ("num_attention_heads", int),
        "attention.layer_norm_rms_epsilon": ("rms_norm_eps", float),
    }
    outer: ClassVar = {"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output"}
    inner: ClassVar = {
        **{"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"},
        **{"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v"},
        **{"self_attn.o_proj": "attn_output", "self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"},
        **{"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down"},
    }
    # The tensors of RoPE's factors that llama.cpp heeds, and whether it heeds YaRN's lesser keys.
    rope_tensors: ClassVar[tuple[str, ...]] = ()
    tunable_yarn: ClassVar[bool] = False
    # Whether RoPE's pairs are neighbours there, for which the rows of the queries and the keys are interleaved.
    interleaves: ClassVar[bool] = False
    # Whether llama.cpp takes the heads to be exactly as wide as the model, together.
    heads_fill_width: ClassVar[bool] = False

    def read(self, facts: Facts) -> Options:
        options = super().read(facts)
        width, heads = options["hidden_size"], options["num_attention_heads"]
        size = facts.get("attention.key_length", int, width // max(heads, 1))
        if not 0 < size <= _LARGEST_HEAD:
            raise facts.refuse("attention.key_length", f"a head has 1 to {_LARGEST_HEAD} elements, not {size}")
        if facts.get("attention.value_length", int, width // max(heads, 1)) != size:
            raise facts.refuse("attention.value_length", f"the keys have {size}")
        if self.heads_fill_width and size * heads != width:
            raise ValueError(f"llama.cpp's {self.name} needs head_dim, {size}, to be the width over the heads")
        options |= {"head_dim": size, "pad_token_id": None}
        options |= read_rope(facts, size, self.rope_tensors, self.tunable_yarn)
        return options | self.read_kv_heads(facts, options)

    def read_kv_heads(self, facts: Facts, options: Options) -> Options:
        return {"num_key_value_heads": facts.get(KV_HEADS, int, options["num_attention_heads"])}

    def main_layer(self, config: Any) -> int:
        """The one that the keys without a suffix speak of: one that sees everything, if there is any."""
        return next((layer for layer in range(config.layers) if config.layer_type(layer) == "full_attention"), 0)

    def write(self, config: Any) -> dict[str, Any]:
        layer = self.main_layer(config)
        sizes = dict.fromkeys(["attention.key_length", "attention.value_length"], config.head_size(layer))
        sizes |= {KV_HEADS: config.kv_heads(layer), "vocab_size": config.vocabulary}
        return super().write(config) | sizes | write_rope(config, layer, self.rope_tensors, self.tunable_yarn)

    def arranged(self, place: Place, config: Any, layer: int) -> Place:
        if self.interleaves and (".attn_q." in place.label or ".attn_k." in place.label):
            size = config.head_size(layer)
            return replace(place, row_shuffle=Shuffle((place.whole[0] // size, 2, size // 2, 1)))
        return place


def without(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}


def experts_in(module: str, halves: str = "ffn_gate_exps.weight ffn_up_exps.weight") -> dict[str, str]:
    """A stack that has two names is held as two halves."""
    return {f"{module}.gate_up_proj": halves, f"{module}.down_proj": "ffn_down_exps.weight"}


EXPERT_KEYS = {
    "expert_count": ("num_experts", int),
    "expert_used_count": ("num_experts_per_tok", int),
    "expert_feed_forward_length": ("moe_intermediate_size", int),
}
