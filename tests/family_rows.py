"""Tiny configurations of every native family, as config.json holds them, mostly in transformers 4's spelling."""

import tapegrad as tg
from tapegrad._language.models.families import understand

VOCABULARY = 32
TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
SIZES = TOKENS | {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 16, "intermediate_size": 24}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 64}

ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 128}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 256}
# Rows of 16 tokens are long, and generation crosses over.
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.2, 1.5], "long_factor": [2, 3.5, 7.0]}
WINDOWED = {"use_sliding_window": True, "sliding_window": 3}
FULL, SLIDING = "full_attention", "sliding_attention"

PHI3 = SIZES | {"hidden_size": 32, "num_key_value_heads": 2, "max_position_embeddings": 64, "pad_token_id": 3}
GRANITE = {"embedding_multiplier": 3, "attention_multiplier": 0.2, "residual_multiplier": 0.4, "logits_scaling": 2.5}
GRANITE4 = {
    **{"layer_types": ["attention"] * 3, "num_local_experts": 0, "num_experts_per_tok": 0, "mamba_n_heads": 2},
    **{"shared_intermediate_size": 20, "position_embedding_type": "rope", "tie_word_embeddings": True},
}
GEMMA2 = DECODER | {"sliding_window": 3, "query_pre_attn_scalar": 5, "final_logit_softcapping": 2.0}
GEMMA3 = GEMMA2 | {"sliding_window_pattern": 3}
# Its scores are not scaled, so with larger heads float32 could not settle the gradients.
GEMMA4 = DECODER | {"sliding_window": 3, "head_dim": 4, "global_head_dim": 8, "final_logit_softcapping": 2.0}
GEMMA4_EDGE = GEMMA4 | {
    **{"num_hidden_layers": 5, "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL], "num_kv_shared_layers": 2},
    **{"use_double_wide_mlp": True, "hidden_size_per_layer_input": 12, "vocab_size_per_layer_input": VOCABULARY},
}
GEMMA4_EXPERTS = GEMMA4 | {
    **{"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    **{"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 8},
    "use_bidirectional_attention": "vision",
}
MINISTRAL3 = DECODER | {
    "rope_parameters": YARN | {ORIGINAL: 5, "rope_theta": 100.0, "llama_4_scaling_beta": 0.5},
}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
LFM2 = SIZES | {"num_key_value_heads": 2, "max_position_embeddings": 512, "pad_token_id": 3}
# A delta head whose query is square to its key gives next to nothing, whose rounding a smaller eps would magnify.
QWEN3_5 = DECODER | {
    **{"head_dim": 16, "max_position_embeddings": 512, "full_attention_interval": 2, "rms_norm_eps": 0.01},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 6, "linear_value_head_dim": 5},
}
QWEN3_5_MOE = QWEN3_5 | EXPERTS | {"shared_expert_intermediate_size": 7, "attention_bias": True}
MROPE = {"rope_theta": 50.0, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
QWEN_VISION = {"vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "patch_size": 2}}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
PICTURES = {"vision_config": VISION | {"image_size": 28, "patch_size": 14}}

ROWS = {
    "gpt2": ("gpt2", TOKENS | {"n_layer": 3, "n_head": 4, "n_embd": 16, "n_positions": 32}),
    "gpt2, unscaled and untied": (
        "gpt2",
        TOKENS
        | {"n_layer": 2, "n_head": 2, "n_embd": 8, "n_inner": 12}
        | {"scale_attn_weights": False, "tie_word_embeddings": False, "activation_function": "gelu"},
    ),
    "llama": ("llama", SIZES),
    "llama with biases": ("llama", DECODER | {"attention_bias": True, "mlp_bias": True, "pad_token_id": 3}),
    "llama, linear": ("llama", DECODER | {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama 3": ("llama", DECODER | {"rope_theta": 5e4, "rope_scaling": LLAMA3}),
    "qwen2": ("qwen2", DECODER | {"tie_word_embeddings": True, "sliding_window": 3}),
    "qwen2, windowed": ("qwen2", DECODER | WINDOWED | {"max_window_layers": 1}),
    "qwen3": ("qwen3", DECODER | {"tie_word_embeddings": True, "rope_theta": 1e3, "rope_scaling": YARN}),
    "qwen3, windowed with biases": ("qwen3", DECODER | WINDOWED | {"attention_bias": True, "max_window_layers": 1}),
    "mistral": ("mistral", DECODER | {"sliding_window": 3, "attention_bias": True}),
    "ministral": ("ministral", DECODER | {"sliding_window": 3, "layer_types": [FULL, SLIDING, FULL]}),
    "ministral3": ("ministral3", MINISTRAL3),
    "mistral3": ("mistral3", PICTURES | {"image_token_index": 99, "text_config": DECODER | {"sliding_window": None}}),
    "smollm3": ("smollm3", DECODER | WINDOWED | {"no_rope_layer_interval": 2, "pad_token_id": 3}),
    "phi3": ("phi3", PHI3 | {"sliding_window": 3}),
    "phi3, partial LongRoPE": ("phi3", PHI3 | {"partial_rotary_factor": 0.75, ORIGINAL: 12, "rope_scaling": LONGROPE}),
    "granite": ("granite", DECODER | GRANITE),
    "granite 4": ("granitemoehybrid", DECODER | GRANITE | GRANITE4),
    "gemma": ("gemma", DECODER | {"hidden_act": "gelu"}),
    "gemma2": ("gemma2", GEMMA2 | {"attn_logit_softcapping": 1.5}),
    "vaultgemma": ("vaultgemma", GEMMA2 | {"attn_logit_softcapping": 1.5}),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma3, scaled": (
        "gemma3_text",
        GEMMA2
        | {"sliding_window_pattern": 2, "rope_theta": 900.0, "rope_local_base_freq": 20.0}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "gemma3 with a tower": ("gemma3", PICTURES | {"mm_tokens_per_image": 1, "text_config": GEMMA3}),
    "gemma4": ("gemma4_text", GEMMA4_EDGE),
    "gemma4 with experts and a tower": ("gemma4", {"vision_config": VISION, "text_config": GEMMA4_EXPERTS}),
    "lfm2": ("lfm2", LFM2 | {"full_attn_idxs": [1], "block_ff_dim": 40, "block_multiple_of": 8, "conv_bias": True}),
    "lfm2_moe": (
        "lfm2_moe",
        LFM2 | EXPERTS | {"layer_types": ["conv", FULL, "conv"], "num_dense_layers": 1, "routed_scaling_factor": 1.5},
    ),
    "lfm2_vl": (
        "lfm2_vl",
        {"vision_config": VISION, "projector_hidden_size": 8}
        | {"text_config": LFM2 | {"layer_types": ["conv", "conv", FULL], "block_auto_adjust_ff_dim": False}},
    ),
    "qwen3_moe": ("qwen3_moe", DECODER | EXPERTS | {"mlp_only_layers": [0], "norm_topk_prob": True}),
    "qwen3_moe, sparse and windowed": ("qwen3_moe", DECODER | EXPERTS | WINDOWED | {"decoder_sparse_step": 2}),
    "qwen3_5": ("qwen3_5_text", QWEN3_5 | {"rope_parameters": MROPE, "tie_word_embeddings": True}),
    "qwen3_5 with a tower": ("qwen3_5", QWEN_VISION | {"text_config": QWEN3_5}),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN3_5_MOE),
    "qwen3_5_moe with a tower": ("qwen3_5_moe", QWEN_VISION | {"text_config": QWEN3_5_MOE}),
}


def options_of(row):
    model_type, options = ROWS[row]
    return {"model_type": model_type, **options}


def random_model(row, **changes):
    """With weights large enough that a mistake in the use of any of them shows."""
    family, config = understand(options_of(row) | changes)
    model = family(config)
    for weight in model.state_dict(keep_vars=True).values():
        weight.data = 0.3 * tg.randn(weight.shape) + (0.7 if weight.ndim == 1 else 0)
    return model.eval()
