"""Tiny configurations that llama.cpp can run, for each family that it has. Rows are whole blocks of 32."""

from family_rows import FULL, LLAMA3, ORIGINAL, SLIDING, YARN

TOKENS = {"vocab_size": 288, "bos_token_id": 1, "eos_token_id": 2}
SIZES = TOKENS | {"num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64, "intermediate_size": 96}
SQUARE = SIZES | {"num_key_value_heads": 2, "max_position_embeddings": 1024, "pad_token_id": None, "rms_norm_eps": 1e-6}
DECODER = SQUARE | {"head_dim": 32}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}

LONGROPE = {"type": "longrope", "short_factor": [1, 1.2, 1.5, 2, 2, 3], "long_factor": [2, 3.5, 7, 7, 8, 9]}
GROWTH = {"rope_theta": 100.0, "llama_4_scaling_beta": 0.5, "mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 16.0}
GEMMA2 = DECODER | {"sliding_window": 3, "query_pre_attn_scalar": 32, "final_logit_softcapping": 20.0}
GEMMA4 = DECODER | {"sliding_window": 3, "head_dim": 16, "global_head_dim": 32, "num_kv_shared_layers": 0}
GEMMA4["rope_parameters"] = {
    SLIDING: {"rope_type": "default", "rope_theta": 100.0},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e4},
}
LFM2 = SQUARE | {"num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"], "conv_L_cache": 3}
LFM2 |= {"norm_eps": 1e-6, "rope_theta": 1e3}
QWEN3_5 = DECODER | {
    **{"full_attention_interval": 2, "linear_conv_kernel_dim": 4, "linear_num_key_heads": 2},
    **{"linear_num_value_heads": 6, "linear_key_head_dim": 16, "linear_value_head_dim": 16},
    "rope_parameters": {"rope_theta": 50.0, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]},
}

ROWS = {
    "gpt2": ("gpt2", TOKENS | {"n_layer": 2, "n_head": 4, "n_embd": 64, "n_positions": 256}),
    "llama": ("llama", DECODER),
    "llama with biases": ("llama", DECODER | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "llama, linear": ("llama", DECODER | {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama 3": ("llama", DECODER | {"rope_theta": 5e4, "rope_scaling": LLAMA3}),
    "llama 3, unusual": ("llama", DECODER | {"rope_scaling": LLAMA3 | {"high_freq_factor": 3.0, ORIGINAL: 100}}),
    "mistral": ("mistral", DECODER | {"sliding_window": None}),
    "ministral3": ("ministral3", DECODER | {"rope_parameters": YARN | GROWTH | {ORIGINAL: 8}}),
    "smollm3": ("smollm3", DECODER | {"num_hidden_layers": 4, "rope_theta": 500.0}),
    "granite": (
        "granite",
        SQUARE
        | {"embedding_multiplier": 3, "attention_multiplier": 0.2, "residual_multiplier": 0.4, "logits_scaling": 2.5},
    ),
    "phi3": ("phi3", SQUARE | {"rope_theta": 1e3, ORIGINAL: 1024}),
    "phi3, partial LongRoPE": (
        "phi3",
        SQUARE | {"rope_theta": 1e3, "partial_rotary_factor": 0.75, ORIGINAL: 512, "rope_scaling": LONGROPE},
    ),
    "qwen2": ("qwen2", SQUARE | {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", DECODER | {"rope_theta": 1e3, "rope_scaling": YARN}),
    "qwen3_moe": ("qwen3_moe", DECODER | EXPERTS | {"norm_topk_prob": True}),
    "qwen3_5": ("qwen3_5_text", QWEN3_5),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN3_5 | EXPERTS | {"shared_expert_intermediate_size": 64}),
    "gemma": ("gemma", DECODER),
    "gemma2": ("gemma2", GEMMA2 | {"attn_logit_softcapping": 1.5}),
    "gemma3": (
        "gemma3_text",
        GEMMA2
        | {"num_hidden_layers": 6, "rope_theta": 900.0, "rope_local_base_freq": 20.0}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": [SLIDING, FULL] * 2, "num_kv_shared_layers": 2}
        | {"use_double_wide_mlp": True, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 288}
        | {"final_logit_softcapping": 20.0},
    ),
    "gemma4 with experts": (
        "gemma4_text",
        GEMMA4
        | {"layer_types": [SLIDING, FULL], "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30.0}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
    ),
    "lfm2": ("lfm2", LFM2 | {"block_ff_dim": 140, "block_multiple_of": 32, "block_auto_adjust_ff_dim": True}),
    "lfm2_moe": ("lfm2_moe", LFM2 | EXPERTS | {"num_dense_layers": 1}),
}


def options_of(row):
    model_type, options = ROWS[row]
    return {"model_type": model_type, **options}
