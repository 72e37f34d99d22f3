"""The families that transformers knows: their defaults, and their names for the weights."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._support.errors import InputError
from . import options as _options
from .config import TransformerConfig
from .options import Fields, Options
from .rope import frequencies


@dataclass(frozen=True)
class Family:
    model_type: str
    class_name: str
    read: Callable[[Options], Fields]
    write: Callable[[TransformerConfig], Fields]
    # What transformers assumes where config.json is silent.
    defaults: Options
    # Our modules to theirs. Those of a block are relative to it.
    names: dict[str, str]
    # The module that holds all but the head. Some files leave it out of their names.
    body: str = "model."
    # Whether a block's matrices are stored as (inputs, outputs).
    transposed: bool = False

    def config(self, options: Options) -> TransformerConfig:
        return TransformerConfig(**self.read({**self.defaults, **options}))

    def module_name(self, ours: str) -> str:
        if ours == "head":
            return "lm_head"
        block = re.fullmatch(r"blocks\.(\d+)\.(.+)", ours)
        return self.body + (f"{self.names['blocks']}.{block[1]}.{self.names[block[2]]}" if block else self.names[ours])

    def name(self, ours: str) -> str:
        module, _, kind = ours.rpartition(".")
        return f"{self.module_name(module)}.{kind}"

    def transposes(self, ours: str, ndim: int) -> bool:
        return self.transposed and ndim == 2 and ours.startswith("blocks.")


_GPT2_NAMES = {
    "tokens": "wte",
    "positions": "wpe",
    "blocks": "h",
    "attention_norm": "ln_1",
    "attention.qkv": "attn.c_attn",
    "attention.out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp.up": "mlp.c_fc",
    "mlp.down": "mlp.c_proj",
    "norm": "ln_f",
}
_LLAMA_NAMES = {
    "tokens": "embed_tokens",
    "blocks": "layers",
    "attention_norm": "input_layernorm",
    "attention.query": "self_attn.q_proj",
    "attention.key": "self_attn.k_proj",
    "attention.value": "self_attn.v_proj",
    "attention.out": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "mlp.gate": "mlp.gate_proj",
    "mlp.up": "mlp.up_proj",
    "mlp.down": "mlp.down_proj",
    "norm": "norm",
}
_QWEN3_NAMES = _LLAMA_NAMES | {"attention.query_norm": "self_attn.q_norm", "attention.key_norm": "self_attn.k_norm"}
_GEMMA2_NAMES = _QWEN3_NAMES | {
    "attention_post_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "mlp_post_norm": "post_feedforward_layernorm",
}

_GPT2: Fields = {
    **{"vocab_size": 50_257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12, "n_inner": None},
    **{"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "scale_attn_weights": True},
    **{"resid_pdrop": 0.1, "embd_pdrop": 0.1, "attn_pdrop": 0.1, "tie_word_embeddings": True},
}
_LLAMA: Fields = {
    **{"num_key_value_heads": None, "head_dim": None, "max_position_embeddings": 2048, "rope_theta": 10_000.0},
    **{"hidden_act": "silu", "rms_norm_eps": 1e-6, "attention_bias": False, "mlp_bias": False},
    **{"attention_dropout": 0.0, "tie_word_embeddings": False, "pad_token_id": None},
}
_QWEN2 = _LLAMA | {
    **{"num_key_value_heads": 32, "max_position_embeddings": 32_768},
    **{"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28},
}
_QWEN3 = _QWEN2 | {"head_dim": 128}
_GEMMA = _LLAMA | {
    **{"num_key_value_heads": 16, "head_dim": 256, "max_position_embeddings": 8192},
    **{"hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": True, "pad_token_id": 0},
}
_GEMMA2 = _GEMMA | {
    **{"num_key_value_heads": 4, "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256},
    **{"sliding_window": 4096, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
}
_GEMMA3 = _GEMMA2 | {
    **{"max_position_embeddings": 131_072, "rope_theta": 1_000_000.0, "rope_local_base_freq": 10_000.0},
    **{"sliding_window_pattern": 6, "attn_logit_softcapping": None, "final_logit_softcapping": None},
}

_o = _options
FAMILIES = {
    family.model_type: family
    for family in (
        Family("gpt2", "GPT2LMHeadModel", _o.read_gpt2, _o.write_gpt2, _GPT2, _GPT2_NAMES, "transformer.", True),
        Family("llama", "LlamaForCausalLM", _o.read_llama, _o.write_llama, _LLAMA, _LLAMA_NAMES),
        Family("qwen2", "Qwen2ForCausalLM", _o.read_qwen2, _o.write_qwen, _QWEN2, _LLAMA_NAMES),
        Family("qwen3", "Qwen3ForCausalLM", _o.read_qwen3, _o.write_qwen, _QWEN3, _QWEN3_NAMES),
        Family("gemma", "GemmaForCausalLM", _o.read_gemma, _o.write_gemma, _GEMMA, _LLAMA_NAMES),
        Family("gemma2", "Gemma2ForCausalLM", _o.read_gemma2, _o.write_gemma2, _GEMMA2, _GEMMA2_NAMES),
        Family("gemma3_text", "Gemma3ForCausalLM", _o.read_gemma3, _o.write_gemma3, _GEMMA3, _GEMMA2_NAMES),
        # Gemma 2 without the norms after attention and the MLP, which is what `gemma-tiny` is.
        Family("vaultgemma", "VaultGemmaForCausalLM", _o.read_vaultgemma, _o.write_gemma2, _GEMMA2, _GEMMA2_NAMES),
    )
}


def understand(options: Options) -> tuple[Family, TransformerConfig]:
    """The model that a config.json describes. Whatever cannot be matched exactly is a ValueError that names it."""
    kind = options.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        classes = options.get("architectures")
        named = f" ({classes[0]!s:.100})" if isinstance(classes, list) and classes else ""
        raise ValueError(f"the architecture {kind!r:.100}{named} is not supported. These are: {', '.join(FAMILIES)}")
    _options.refuse_if_set(options, "quantization_config", "auto_map", "per_layer_config", "pruned_heads")
    _options.refuse_if_set(options, "add_cross_attention", "is_encoder_decoder", "attention_chunk_size")
    if not options.get("is_causal", True):
        raise _options.unsupported("is_causal", options["is_causal"])
    # These two send transformers to other files.
    _options.refuse_if_set(options, "configuration_files")
    if options.get("transformers_weights") not in (None, "model.safetensors", "model.safetensors.index.json"):
        raise _options.unsupported("transformers_weights", options["transformers_weights"])
    try:
        return FAMILIES[kind], FAMILIES[kind].config(options)
    except KeyError as error:
        raise ValueError(f"the option {error} is missing") from None
    except (TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"an option has an impossible value ({error})") from None


_BIASES = ("norm_bias", "qkv_bias", "out_bias", "mlp_bias")
# These do not change the logits, or do so only through `_behaviour`'s own entries.
_INDIRECT = re.compile("rope_.*|window.*|full_layers|fused_qkv|.*dropout|padding_id|init.*")


def _behaviour(config: TransformerConfig) -> dict[str, Any]:
    windows = [config._window_of(layer) for layer in range(config.layers)]
    rotated = [] if config.positions == "learned" else windows
    return {name: value for name, value in config._explicit()._to_json().items() if not _INDIRECT.fullmatch(name)} | {
        "window": windows,
        "rope_base or rope_factor": [frequencies(config, window is not None).tolist() for window in rotated],
    }


def _obstacles(config: TransformerConfig, family: Family) -> list[str]:
    """The fields that the family cannot express. A bias that the model lacks is no obstacle: it can be zeros."""
    ours, theirs = _behaviour(config), _behaviour(family.config(family.write(config)))
    return [name for name, value in ours.items() if value != theirs[name] and (value or name not in _BIASES)]


def express(config: TransformerConfig) -> Fields:
    """A config.json whose model computes exactly what this one does."""
    if config.width % config.heads:
        raise InputError(f"transformers needs the width, {config.width}, to be a multiple of the heads, {config.heads}")
    config, misses = config._explicit(), {}
    for family in FAMILIES.values():
        try:
            misses[family.model_type] = _obstacles(config, family)
        except ValueError:
            # RoPE cannot pair an odd head size, say.
            continue
        if not misses[family.model_type]:
            return {"architectures": [family.class_name], "model_type": family.model_type} | family.write(config)
    nearest = min(misses, key=lambda name: len(misses[name]))
    raise InputError(
        f"no transformers family computes exactly this model: the nearest, {nearest}, cannot match its "
        f"{' and '.join(misses[nearest])}"
    )
