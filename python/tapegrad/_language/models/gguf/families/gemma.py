"""The generations of Gemma."""

import re
from typing import Any, ClassVar

import numpy as np

from ...architecture import Options
from ...layers import FULL, SLIDING
from ._description import EXPERT_KEYS, KV_HEADS, WINDOW, DecoderDescription, experts_in, without
from ._facts import Facts
from ._rope import DIVISORS, theta_of

_PATTERN, _LOCAL_BASE, _SIZE = "attention.sliding_window_pattern", "rope.freq_base_swa", "feed_forward_length"
_CAP = "final_logit_softcapping"


def _layer_types(sliding: list[bool]) -> list[str]:
    return [SLIDING if each else FULL for each in sliding]


def _sliding(config: Any) -> list[bool]:
    return [config.layer_type(layer) == SLIDING for layer in range(config.layers)]


def _periodic(period: int, layers: int) -> list[bool]:
    return [period == 0 or (layer + 1) % period != 0 for layer in range(layers)]


class Gemma(DecoderDescription):
    name, model_types = "gemma", ("gemma",)
    may_be_untied = False


class Gemma2(Gemma):
    name, model_types = "gemma2", ("gemma2",)
    keys: ClassVar = Gemma.keys | {
        WINDOW: ("sliding_window", int),
        _CAP: (_CAP, float),
        "attn_logit_softcapping": ("attn_logit_softcapping", float),
    }
    defaults: ClassVar[dict[str, Any]] = {WINDOW: 4096, _CAP: 30.0, "attn_logit_softcapping": 50.0}
    inner: ClassVar = Gemma.inner | {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    }
    # Each so many layers one sees everything. llama.cpp knows the 27B model, whose queries differ, by its depth.
    period, layers_of_27b = 2, 46

    def read(self, facts: Facts) -> Options:
        options = super().read(facts)
        layers, share = options["num_hidden_layers"], options["hidden_size"] // max(options["num_attention_heads"], 1)
        options["query_pre_attn_scalar"] = share if layers == self.layers_of_27b else options["head_dim"]
        if facts.is_a_list(_PATTERN):
            sliding = facts.each(_PATTERN, layers, bool)
        else:
            sliding = _periodic(facts.get(_PATTERN, int, self.period), layers)
        return options | {"layer_types": _layer_types(sliding)} | self.read_local(facts, options)

    def read_local(self, facts: Facts, options: Options) -> Options:
        facts.expect(_LOCAL_BASE, options["rope_theta"])
        return {}

    def write(self, config: Any) -> dict[str, Any]:
        periods = (self.period, *range(config.layers + 1))
        period = next((each for each in periods if _periodic(each, config.layers) == _sliding(config)), self.period)
        return super().write(config) | ({} if period == self.period else {_PATTERN: period})


class Gemma3(Gemma2):
    name, model_types = "gemma3", ("gemma3_text",)
    keys: ClassVar = without(Gemma2.keys, "attn_logit_softcapping")
    defaults: ClassVar[dict[str, Any]] = {WINDOW: 0, _CAP: 0.0}
    period, layers_of_27b, may_be_untied = 6, 62, True

    def read_local(self, facts: Facts, options: Options) -> Options:
        # Sliding layers are never scaled, but llama.cpp would give them the magnitude.
        facts.expect("rope.scaling.attn_factor", 1)
        if (options["rope_scaling"] or {}).get("rope_type") == "yarn":
            raise facts.refuse("rope.scaling.type")
        local = {"rope_local_base_freq": facts.get(_LOCAL_BASE, float, 10_000.0), _CAP: options[_CAP] or None}
        if not options["sliding_window"]:
            return local | {"sliding_window": None, "layer_types": [FULL] * options["num_hidden_layers"]}
        return local

    def write(self, config: Any) -> dict[str, Any]:
        sliding = _sliding(config)
        return super().write(config) | ({_LOCAL_BASE: theta_of(config, sliding.index(True))} if any(sliding) else {})


class Gemma4(Gemma):
    name, model_types = "gemma4", ("gemma4_text",)
    keys: ClassVar = without(Gemma.keys, _SIZE) | {
        **{WINDOW: ("sliding_window", int), _CAP: (_CAP, float)},
        "attention.shared_kv_layers": ("num_kv_shared_layers", int),
        "embedding_length_per_layer_input": ("hidden_size_per_layer_input", int),
    }
    defaults: ClassVar = {_CAP: 30.0, "attention.shared_kv_layers": 0}
    flags: ClassVar = {"enable_moe_block": "ffn_gate_inp.weight"}
    outer: ClassVar = Gemma.outer | {
        "embed_tokens_per_layer": "per_layer_token_embd",
        "per_layer_model_projection": "per_layer_model_proj",
        "per_layer_projection_norm": "per_layer_proj_norm",
    }
    inner: ClassVar = Gemma2.inner | {
        **{"per_layer_input_gate": "inp_gate", "per_layer_projection": "proj"},
        **{"post_per_layer_input_norm": "post_norm", "layer_scalar": "layer_output_scale.weight"},
        **{"router.proj": "ffn_gate_inp", "router.scale": "ffn_gate_inp.scale"},
        **{"router.per_expert_scale": "ffn_down_exps.scale", "pre_feedforward_layernorm_2": "pre_ffw_norm_2"},
        **{"post_feedforward_layernorm_1": "post_ffw_norm_1", "post_feedforward_layernorm_2": "post_ffw_norm_2"},
        **experts_in("experts", "ffn_gate_up_exps.weight"),
    }
    expert_keys: ClassVar = EXPERT_KEYS | {"expert_used_count": ("top_k_experts", int)}
    idle = (*Gemma.idle, "expert_feed_forward_length")
    rope_tensors, may_be_untied = (DIVISORS,), True

    def read(self, facts: Facts) -> Options:
        options = super().read(facts)
        layers, sliding = options["num_hidden_layers"], [each == SLIDING for each in options["layer_types"]]
        own = layers - options["num_kv_shared_layers"]
        # It takes the last two layers that have keys to be a sliding and a full one.
        if own < 2 or (own < layers and sliding[own - 2 : own] != [True, False]):
            raise facts.refuse("attention.shared_kv_layers", "a sliding and a full layer must come just before those")
        first, *_ = sizes = facts.each(_SIZE, layers)
        if sizes != [first] * layers and sizes != [first] * own + [2 * first] * (layers - own):
            raise facts.refuse(_SIZE)
        options |= {"intermediate_size": first, "use_double_wide_mlp": sizes[-1] != first, _CAP: options[_CAP] or None}
        options |= {"global_head_dim": options["head_dim"], "head_dim": facts.get("attention.key_length_swa")}
        for key in ("attention.value_length_swa", "rope.dimension_count_swa"):
            facts.expect(key, options["head_dim"])
        if options["enable_moe_block"]:
            options |= {option: facts.get(key) for key, (option, _) in self.expert_keys.items()}
        options["vocab_size_per_layer_input"] = options["vocab_size"]
        theta, _ = options.pop("rope_theta"), options.pop("rope_scaling")
        return options | {"rope_parameters": self._ropes(facts, theta, options["global_head_dim"])}

    def _ropes(self, facts: Facts, theta: float, size: int) -> Options:
        for key, *values in ("rope.scaling.factor", 1, 0), ("rope.scale_linear", 1, 0), ("rope.scaling.attn_factor", 1):
            facts.expect(key, *values)
        facts.expect("rope.dimension_count", size)
        if (divisors := facts.factors(DIVISORS, size // 2)) is None:
            raise ValueError(f"it lacks the tensor {DIVISORS}")
        if (divisors[(turning := int(np.isclose(divisors, 1).sum())) :] < 1e20).any():
            raise ValueError(f"{DIVISORS} must leave the first pairs as they are, and stop the others")
        share = 2 * turning / size
        share = share if int(share * size // 2) == turning else (2 * turning + 0.5) / size
        return {
            FULL: {"rope_type": "proportional", "partial_rotary_factor": share, "rope_theta": theta},
            SLIDING: {"rope_type": "default", "rope_theta": facts.get(_LOCAL_BASE, float, 10_000.0)},
        }

    def read_kv_heads(self, facts: Facts, options: Options) -> Options:
        layers = options["num_hidden_layers"]
        sliding, groups = facts.each(_PATTERN, layers, bool), facts.each(KV_HEADS, layers)
        if sliding[-1] or not any(sliding):
            raise facts.refuse(_PATTERN, "it must have a sliding layer, and end with a full one")
        local, whole = groups[sliding.index(True)], groups[-1]
        # Where a full layer has no matrix for the values, its keys' gives them.
        shares = not any(f"blk.{sliding.index(False)}.attn_{each}.weight" in facts.shapes for each in ("v", "qkv"))
        if groups != [local if each else whole for each in sliding] or (local != whole and not shares):
            raise facts.refuse(KV_HEADS)
        sizes = {"num_key_value_heads": local, "num_global_key_value_heads": whole if shares else None}
        return sizes | {"attention_k_eq_v": shares, "layer_types": _layer_types(sliding)}

    def write(self, config: Any) -> dict[str, Any]:
        sliding, layers = _sliding(config), range(config.layers)
        local, own = sliding.index(True) if any(sliding) else 0, config.layers - config.num_kv_shared_layers
        doubled = [config.use_double_wide_mlp and layer >= own for layer in layers]
        written = {DIVISORS: np.ones(config.head_size(layers[-1]) // 2, np.float32), _CAP: 0.0} | super().write(config)
        written |= {_PATTERN: sliding, _LOCAL_BASE: theta_of(config, local)}
        written |= {KV_HEADS: list(map(config.kv_heads, layers))}
        written |= {_SIZE: [config.intermediate_size * (2 if each else 1) for each in doubled]}
        for key in ("attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"):
            written[key] = config.head_size(local)
        if config.enable_moe_block:
            written |= {key: getattr(config, option) for key, (option, _) in self.expert_keys.items()}
        return written

    def is_unused(self, label: str, config: Any) -> bool:
        found = re.fullmatch(r"blk\.(\d{1,4})\.attn_(k|v|k_norm)\.weight", label)
        return found is not None and 0 < config.layers - int(found[1]) <= config.num_kv_shared_layers
