"""LFM2. A layer that has no key heads is a convolution."""

from typing import Any, ClassVar

from ...architecture import Options
from ...families.lfm2 import CONV
from ...layers import FULL
from ._description import EXPERT_KEYS, KV_HEADS, WINDOW, DecoderDescription, experts_in
from ._facts import Facts

_SIGMOID = 2


class SharedLfm2(DecoderDescription):
    keys: ClassVar = DecoderDescription.keys | {
        "attention.layer_norm_rms_epsilon": ("norm_eps", float),
        "shortconv.l_cache": ("conv_L_cache", int),
    }
    neutral: ClassVar = DecoderDescription.neutral | {WINDOW: (0,)}
    outer: ClassVar = DecoderDescription.outer | {"embedding_norm": "token_embd_norm"}
    inner: ClassVar = DecoderDescription.inner | {
        **{"operator_norm": "attn_norm", "ffn_norm": "ffn_norm", "self_attn.out_proj": "attn_output"},
        **{"self_attn.q_layernorm": "attn_q_norm", "self_attn.k_layernorm": "attn_k_norm"},
        **{"conv.conv": "shortconv.conv", "conv.in_proj": "shortconv.in_proj", "conv.out_proj": "shortconv.out_proj"},
        **{"feed_forward.w1": "ffn_gate", "feed_forward.w3": "ffn_up", "feed_forward.w2": "ffn_down"},
    }
    heads_fill_width = True

    def read_kv_heads(self, facts: Facts, options: Options) -> Options:
        groups = facts.each(KV_HEADS, options["num_hidden_layers"])
        if len(set(groups) - {0}) > 1:
            raise facts.refuse(KV_HEADS)
        return {"num_key_value_heads": max(groups) or 1, "layer_types": [FULL if each else CONV for each in groups]}

    def write(self, config: Any) -> dict[str, Any]:
        groups = [config.kv_heads(layer) * (config.layer_type(layer) == FULL) for layer in range(config.layers)]
        return super().write(config) | {KV_HEADS: groups}


class Lfm2(SharedLfm2):
    name, model_types = "lfm2", ("lfm2",)
    fixed: ClassVar = {"block_auto_adjust_ff_dim": False}

    def write(self, config: Any) -> dict[str, Any]:
        return super().write(config) | {"feed_forward_length": config.mlp_size}


class Lfm2Moe(SharedLfm2):
    name, model_types = "lfm2moe", ("lfm2_moe",)
    keys: ClassVar = SharedLfm2.keys | EXPERT_KEYS | {"leading_dense_block_count": ("num_dense_layers", int)}
    defaults: ClassVar = {"leading_dense_block_count": 0}
    fixed: ClassVar = {"use_expert_bias": True, "norm_topk_prob": True, "routed_scaling_factor": 1.0}
    inner: ClassVar = SharedLfm2.inner | {
        **{"feed_forward.gate": "ffn_gate_inp", "feed_forward.expert_bias": "exp_probs_b.bias"},
        **experts_in("feed_forward.experts"),
    }

    def read(self, facts: Facts) -> Options:
        if facts.get("expert_gating_func") != _SIGMOID:
            raise facts.refuse("expert_gating_func")
        return super().read(facts)

    def write(self, config: Any) -> dict[str, Any]:
        return super().write(config) | {"expert_gating_func": _SIGMOID}
