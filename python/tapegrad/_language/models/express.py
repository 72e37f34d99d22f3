"""The family of transformers that computes exactly what a `Transformer` does."""

from typing import Any, NamedTuple

from ..._support.errors import InputError
from .architecture import Options
from .config import TransformerConfig


class _Family(NamedTuple):
    # The values that its code fixes.
    fixed: dict[str, Any]
    # What it can have. A model that has any other of `_EXTRAS` is not of the family.
    extras: tuple[str, ...]


_EXTRAS = ("norm_bias", "qkv_bias", "out_bias", "mlp_bias", "window", "attention_cap", "logit_cap")
_LLAMA = {"norm": "rms", "positions": "rope", "gated": True}
_LLAMA |= dict.fromkeys(("post_norms", "qk_norm", "scale_embeddings"), False)
_GPT2 = _LLAMA | {"norm": "layer", "positions": "learned", "gated": False}
_GEMMA = _LLAMA | {"norm": "gemma", "scale_embeddings": True}
_GEMMA2 = _GEMMA | {"post_norms": True}
_BIASED = ("qkv_bias", "out_bias")
_CAPPED = (*_BIASED, "window", "logit_cap")
_FAMILIES = {
    "gpt2": _Family(_GPT2, (*_BIASED, "norm_bias", "mlp_bias")),
    "llama": _Family(_LLAMA, (*_BIASED, "mlp_bias")),
    "qwen2": _Family(_LLAMA, ("qkv_bias", "window")),
    "qwen3": _Family(_LLAMA | {"qk_norm": True}, (*_BIASED, "window")),
    "gemma": _Family(_GEMMA, _BIASED),
    "gemma2": _Family(_GEMMA2, (*_CAPPED, "attention_cap")),
    "gemma3_text": _Family(_GEMMA2 | {"qk_norm": True}, _CAPPED),
    "vaultgemma": _Family(_GEMMA, (*_CAPPED, "attention_cap")),
}
_LATER_GEMMAS = ("gemma2", "gemma3_text", "vaultgemma")


def _query_scalar(config: TransformerConfig) -> int:
    assert config.attention_scale
    return max(1, round(config.attention_scale**-2))


def _obstacles(config: TransformerConfig, kind: str) -> list[str]:
    """The fields that the family cannot match. A bias that the model lacks is no obstacle: it can be zeros."""
    family, windowed = _FAMILIES[kind], any(map(config._window_of, range(config.layers)))
    has = vars(config) | {"window": windowed}
    misses = {name: has[name] != value for name, value in family.fixed.items()}
    misses |= {name: bool(has[name]) for name in _EXTRAS if name not in family.extras}
    divisor = _query_scalar(config) if kind in _LATER_GEMMAS else config._head_size
    misses["attention_scale"] = config.attention_scale not in (divisor**-0.5, 1.0 if kind == "gpt2" else None)
    # transformers reads Gemma's "gelu" as its tanh form.
    misses["activation"] = kind == "gemma" and config.activation == "gelu"
    if kind == "gpt2":
        misses |= {"kv_heads": config.kv_heads != config.heads}
        misses |= {"head_size": config._head_size * config.heads != config.width}
    elif windowed:
        # Gemma 3 alone gives its windowed layers a RoPE of their own, and never scales it.
        own = (config.window_rope_base, 1) if config.window_rope_base else (config.rope_base, config.rope_factor)
        theirs = (own[0], 1) if kind == "gemma3_text" else (config.rope_base, config.rope_factor)
        misses["rope_base or rope_factor"] = own != theirs
    return [name for name, missed in misses.items() if missed]


def _rope_scaling(config: TransformerConfig) -> Options | None:
    if config.rope_original_context is None:
        return None if config.rope_factor == 1 else {"rope_type": "linear", "factor": config.rope_factor}
    return {
        "rope_type": "llama3",
        "factor": config.rope_factor,
        "original_max_position_embeddings": config.rope_original_context,
        "low_freq_factor": config.rope_low_turns,
        "high_freq_factor": config.rope_high_turns,
    }


def _options(config: TransformerConfig, kind: str) -> Options:
    activation = "gelu_pytorch_tanh" if config.activation == "gelu_tanh" else config.activation
    options: Options = {"vocab_size": config.vocabulary, "tie_word_embeddings": config.tied_head}
    if kind == "gpt2":
        return options | {
            **{"n_positions": config.context, "n_layer": config.layers, "n_head": config.heads},
            **{"n_embd": config.width, "n_inner": config.mlp_width, "layer_norm_epsilon": config.norm_eps},
            **{"resid_pdrop": config.dropout, "attn_pdrop": config.attention_dropout},
            **{"embd_pdrop": config.embedding_dropout, "activation_function": activation},
            "scale_attn_weights": config.attention_scale == config._head_size**-0.5,
        }
    options |= {
        **{"max_position_embeddings": config.context, "num_hidden_layers": config.layers},
        **{"num_attention_heads": config.heads, "num_key_value_heads": config.kv_heads, "head_dim": config.head_size},
        **{"hidden_size": config.width, "intermediate_size": config.mlp_width, "rms_norm_eps": config.norm_eps},
        **{"attention_bias": config.qkv_bias or config.out_bias, "attention_dropout": config.attention_dropout},
        **{"rope_theta": config.rope_base, "rope_scaling": _rope_scaling(config), "pad_token_id": config.padding_id},
        "hidden_activation" if kind in _LATER_GEMMAS else "hidden_act": activation,
    }
    if kind == "llama":
        options["mlp_bias"] = config.mlp_bias
    if "window" in _FAMILIES[kind].extras:
        kinds = ["sliding" if config._window_of(layer) else "full" for layer in range(config.layers)]
        options["layer_types"] = [f"{each}_attention" for each in kinds]
        options["sliding_window"] = config.window or config.context
    if kind in ("qwen2", "qwen3"):
        options["use_sliding_window"] = config.window is not None
    if kind in _LATER_GEMMAS:
        options["query_pre_attn_scalar"] = _query_scalar(config)
        options |= {"attn_logit_softcapping": config.attention_cap, "final_logit_softcapping": config.logit_cap}
    if kind == "gemma3_text":
        options["rope_local_base_freq"] = config.window_rope_base or config.rope_base
    return options


def express(config: TransformerConfig) -> Options:
    """A config.json whose model computes exactly what this one does."""
    if config.width % config.heads:
        raise InputError(f"transformers needs the width, {config.width}, to be a multiple of the heads, {config.heads}")
    config = config._explicit()
    misses = {kind: _obstacles(config, kind) for kind in _FAMILIES}
    nearest = min(misses, key=lambda kind: len(misses[kind]))
    if misses[nearest]:
        raise InputError(
            f"no transformers family computes exactly this model: the nearest, {nearest}, cannot match its "
            f"{' and '.join(misses[nearest])}"
        )
    return {"model_type": nearest, "bos_token_id": None, "eos_token_id": None} | _options(config, nearest)
