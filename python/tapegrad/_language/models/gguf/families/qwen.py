"""The generations of Qwen."""

import math
import re
from dataclasses import replace
from typing import Any, ClassVar

from ...architecture import Options
from ...families.qwen3_5 import LINEAR
from ...layers import FULL
from ._description import EXPERT_KEYS, DecoderDescription, experts_in, without
from ._facts import Facts
from ._places import NEGATIVE_EXP, Place, Shuffle

_MIXTURE = {"mlp.gate": "ffn_gate_inp", **experts_in("mlp.experts")}
_SECTIONS, _INTERVAL, _RECURRENT = "rope.dimension_sections", "full_attention_interval", "attention.recurrent_layers"


class Qwen2(DecoderDescription):
    name, model_types = "qwen2", ("qwen2",)
    heads_fill_width = True


class Qwen3(DecoderDescription):
    name, model_types = "qwen3", ("qwen3",)


class Qwen3Moe(Qwen3):
    name, model_types = "qwen3moe", ("qwen3_moe",)
    keys: ClassVar = Qwen3.keys | EXPERT_KEYS
    fixed: ClassVar = {"norm_topk_prob": True}
    inner: ClassVar = Qwen3.inner | _MIXTURE
    idle = (*Qwen3.idle, "expert_shared_feed_forward_length")
    neutral: ClassVar = without(Qwen3.neutral, "expert_shared_feed_forward_length")


def _is_linear(interval: int, layers: int) -> list[bool]:
    return [(layer + 1) % interval != 0 for layer in range(layers)]


class Qwen35(DecoderDescription):
    name, model_types = "qwen35", ("qwen3_5_text",)
    keys: ClassVar = DecoderDescription.keys | {
        "ssm.conv_kernel": ("linear_conv_kernel_dim", int),
        "ssm.state_size": ("linear_key_head_dim", int),
        "ssm.group_count": ("linear_num_key_heads", int),
        "ssm.time_step_rank": ("linear_num_value_heads", int),
    }
    inner: ClassVar = DecoderDescription.inner | {
        **{"post_attention_layernorm": "post_attention_norm", "linear_attn.conv1d": "ssm_conv1d"},
        **{"linear_attn.in_proj_qkv": "attn_qkv", "linear_attn.in_proj_z": "attn_gate"},
        **{"linear_attn.in_proj_a": "ssm_alpha", "linear_attn.in_proj_b": "ssm_beta"},
        **{"linear_attn.A_log": "ssm_a", "linear_attn.dt_bias": "ssm_dt.bias"},
        **{"linear_attn.norm": "ssm_norm", "linear_attn.out_proj": "ssm_out"},
    }

    def read(self, facts: Facts) -> Options:
        options: Options = {"partial_rotary_factor": 1.0} | super().read(facts)
        # llama.cpp has one epsilon for the norms and for the lengths of the delta rule's keys.
        if not math.isclose(options["rms_norm_eps"], 1e-6):
            raise facts.refuse("attention.layer_norm_rms_epsilon", "it must be 1e-06")
        size, blocks = options["linear_key_head_dim"], options["num_hidden_layers"]
        if facts.get("ssm.inner_size") != size * options["linear_num_value_heads"]:
            raise facts.refuse("ssm.inner_size", "linear_value_head_dim must equal linear_key_head_dim")
        # The last blocks may be a head that drafts several tokens at once.
        layers = blocks - facts.get("nextn_predict_layers", int, 0)
        if not (interval := facts.get(_INTERVAL, int, 4)):
            raise facts.refuse(_INTERVAL)
        linear = facts.each(_RECURRENT, blocks, bool) if facts.has(_RECURRENT) else _is_linear(interval, blocks)
        # A pair that none of an image's three axes gets would stand still.
        *axes, _ = sections = facts.each(_SECTIONS, 4)
        used = min(int(options["head_dim"] * options["partial_rotary_factor"]) // 2, sum(sections), 2**13)
        if not used or any(pair >= 3 * axes[pair % 3] for pair in range(used)):
            raise facts.refuse(_SECTIONS)
        rope = (options["rope_scaling"] or {"rope_type": "default"}) | {
            "mrope_section": axes,
            "mrope_interleaved": True,
        }
        options |= {"num_hidden_layers": layers, "linear_value_head_dim": size, "rope_scaling": rope}
        return options | {"layer_types": [LINEAR if each else FULL for each in linear[:layers]]}

    def write(self, config: Any) -> dict[str, Any]:
        written, layers = super().write(config), config.layers
        linear = [config.layer_type(layer) == LINEAR for layer in range(layers)]
        interval = next((each for each in range(1, layers + 2) if _is_linear(each, layers) == linear), 4)
        pairs = written["rope.dimension_count"] // 2
        written |= {_INTERVAL: interval, _SECTIONS: [*(len(range(axis, pairs, 3)) for axis in range(3)), 0]}
        return written | {"ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim}

    def arranged(self, place: Place, config: Any, layer: int) -> Place:
        """Consecutive value heads share a key head here. In llama.cpp they take the key heads in turn."""
        if ".linear_attn." not in place.name or ".ssm_norm." in place.label:
            return place
        place = replace(place, change=NEGATIVE_EXP) if place.label.endswith(".ssm_a") else place
        groups, heads, size = config.linear_num_key_heads, config.linear_num_value_heads, config.linear_value_head_dim
        if groups in (1, heads):
            return place
        if ".ssm_out." in place.label:
            return replace(place, column_shuffle=Shuffle((1, groups, heads // groups, size)))
        size = size if re.search(r"\.(attn_qkv|attn_gate|ssm_conv1d)\.", place.label) else 1
        return replace(place, row_shuffle=Shuffle((1, groups, heads // groups, size), place.whole[0] - heads * size))


class Qwen35Moe(Qwen35):
    name, model_types = "qwen35moe", ("qwen3_5_moe_text",)
    keys: ClassVar = without(Qwen35.keys, "feed_forward_length") | {
        **EXPERT_KEYS,
        "expert_shared_feed_forward_length": ("shared_expert_intermediate_size", int),
    }
    idle = (*Qwen35.idle, "feed_forward_length")
    inner: ClassVar = Qwen35.inner | {
        **{"mlp.shared_expert.gate_proj": "ffn_gate_shexp", "mlp.shared_expert.up_proj": "ffn_up_shexp"},
        **{"mlp.shared_expert.down_proj": "ffn_down_shexp", "mlp.shared_expert_gate": "ffn_gate_inp_shexp"},
        **_MIXTURE,
    }
