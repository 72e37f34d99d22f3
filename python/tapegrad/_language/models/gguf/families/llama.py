"""Llama, and the families that llama.cpp holds in much the same way."""

from typing import Any, ClassVar

from ...architecture import Options
from ...layers.rope import ORIGINAL
from ._description import WINDOW, DecoderDescription
from ._facts import Facts
from ._rope import DIVISORS, LONG, ORIGINAL_KEY, SHORT

_GROWTH = "attention.temperature_scale"


class Llama(DecoderDescription):
    """Mistral 7B too, without its window."""

    name = "llama"
    model_types: ClassVar[tuple[str, ...]] = ("llama", "mistral", "ministral")
    flags: ClassVar = {"attention_bias": "attn_output.bias", "mlp_bias": "ffn_up.bias"}
    rope_tensors, interleaves = (DIVISORS, LONG, SHORT), True


class Mistral3(DecoderDescription):
    """Ministral 3; or, if its queries do not grow, Mistral Small 3."""

    name, model_types = "mistral3", ("ministral3",)
    fixed: ClassVar = {"sliding_window": None}
    rope_tensors, interleaves, tunable_yarn = Llama.rope_tensors, True, True

    def read(self, facts: Facts) -> Options:
        options = super().read(facts)
        if not (growth := facts.get(_GROWTH, float, 0.0)) and not facts.has(_GROWTH):
            return options | {"model_type": "mistral"}
        if (rope := options.pop("rope_scaling") or {}).get("rope_type") != "yarn":
            raise facts.refuse(_GROWTH, "it needs YaRN")
        return options | {
            "rope_parameters": rope | {"rope_theta": options["rope_theta"], "llama_4_scaling_beta": growth}
        }

    def write(self, config: Any) -> dict[str, Any]:
        return super().write(config) | {_GROWTH: float(config.query_growth()[0])}


class SmolLM3(DecoderDescription):
    name, model_types = "smollm3", ("smollm3",)
    fixed: ClassVar = {"no_rope_layer_interval": 4}
    interleaves = True

    def read(self, facts: Facts) -> Options:
        options, key = super().read(facts), "attention.rope_pattern"
        if facts.has(key) and facts.is_a_list(key):
            turned = facts.each(key, options["num_hidden_layers"], bool)
            if any(each != (layer % 4 < 3) for layer, each in enumerate(turned)):
                raise facts.refuse(key, "llama.cpp leaves out every fourth layer whatever it says")
        return options


class Granite(Llama):
    name, model_types = "granite", ("granite",)
    keys: ClassVar = Llama.keys | {
        "logit_scale": ("logits_scaling", float),
        "residual_scale": ("residual_multiplier", float),
        "embedding_scale": ("embedding_multiplier", float),
        "attention.scale": ("attention_multiplier", float),
    }
    defaults: ClassVar = {"residual_scale": 0.0, "embedding_scale": 0.0, "attention.scale": 0.0}
    # Here that key turns RoPE off. Granite 4's dense models have the keys of the layers that they lack.
    neutral: ClassVar = Llama.neutral | {"rope.scaling.finetuned": (True,)}
    idle = (*Llama.idle, "ssm.")

    def read(self, facts: Facts) -> Options:
        options = super().read(facts)
        usual = {"residual_multiplier": 1.0, "embedding_multiplier": 1.0}
        usual["attention_multiplier"] = options["head_dim"] ** -0.5
        return options | {name: options[name] or value for name, value in usual.items()}


class Phi3(DecoderDescription):
    name, model_types = "phi3", ("phi3",)
    inner: ClassVar = DecoderDescription.inner | {"self_attn.qkv_proj": "attn_qkv", "mlp.gate_up_proj": "ffn_up"}
    # llama.cpp reads the window, and then does without.
    idle = (*DecoderDescription.idle, WINDOW)
    rope_tensors, heads_fill_width = (LONG, SHORT), True

    def read(self, facts: Facts) -> Options:
        options = super().read(facts)
        if (rope := options["rope_scaling"] or {}).get("rope_type", "longrope") != "longrope":
            raise facts.refuse("rope.scaling.type")
        return options | {ORIGINAL: rope.get(ORIGINAL, options["max_position_embeddings"])}

    def write(self, config: Any) -> dict[str, Any]:
        return super().write(config) | {WINDOW: 0, ORIGINAL_KEY: config.original_max_position_embeddings}
