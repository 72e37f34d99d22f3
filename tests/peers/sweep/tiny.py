"""A tiny model of any of transformers' architectures, and inputs that it may take."""

import copy
import inspect
import re

import numpy as np
import torch
import transformers
from transformers.models.auto import modeling_auto

BATCH, LENGTH, MOST_WEIGHTS = 2, 12, 40_000_000
# By a pattern of the setting's name. None is ever raised.
DEPTHS = {
    r"(num_|n_)?(hidden_|encoder_|decoder_|text_|vision_|transformer_)?(layers?|blocks)|depth": 4,
    r"(en|de)coder_num_(hidden_)?layers|num_(en|de)coder_hidden_layers": 2,
}
COUNTS = {
    r"(num_|n_|moe_num_)(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts|num_selected_experts": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"num_kv_shared_layers": 0,
    r"(\w+_)?(intermediate_size(_mlp)?|ffn_dim|ffn_hidden_size|mlp_dim|ff_dim)|d_ff|dff|n_inner|d_inner": 48,
    r"sliding_window|attention_chunk_size": 8,
}
WIDTHS = {
    r"((text|vision|audio|encoder|decoder|out|cross_attention)_)?hidden_(size|dim)|d_model|n_embd|emb(ed)?_dim|dim": 64,
    r"embedding_size|embedding_dim|word_embed_proj_dim|d_embed|projection_dim|output_hidden_size": 64,
    r"pooler_hidden_size": 64,
    r"(num_|n_)((en|de)coder_)?(attention_)?heads?|(en|de)coder_(num_)?attention_heads|heads": 4,
    r"(q|kv)_lora_rank|head_dim|d_kv|d_head|kv_channels|v_head_dim|qk_(nope|rope)_head_dim": 16,
    r"rotary_dim|(mamba_)?(d_state|chunk_size)|state_size": 8,
    r"(mamba_)?n_groups": 1,
    r"mamba_(n|num)_heads|n_mamba_heads": 8,
    r"mamba_(d_head|head_?dim)": 16,
    r"mamba_d_ssm": 128,
    r"linear_(key_|value_)?head_dim|global_head_dim": 16,
    r"linear_num_(key_|value_)?heads": 4,
    r"vocab_size_per_layer_input": 1000,
}
HEADS = {r"num_key_value_heads|num_kv_heads": 4}
GROUPS = {r"num_key_value_heads|num_kv_heads": 2}
IMAGES = {r"image_size": 64}
# For settings that have no default.
UNSET = {"vocab_size": 1000, "n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
UNSET |= {"attn_layer_indices": [0], "vocabulary_map": {"<image>": 999}, "moe_intermediate_size": 48}
# From the most shrunk to the least: the first that PyTorch runs is taken.
SHRINKINGS = [
    DEPTHS | COUNTS | WIDTHS | GROUPS | IMAGES,
    DEPTHS | COUNTS | WIDTHS | HEADS,
    dict.fromkeys(DEPTHS, 2) | COUNTS | IMAGES,
    dict.fromkeys(DEPTHS, 1) | COUNTS,
    COUNTS | WIDTHS | HEADS,
    {},
]


def architectures():
    """Each model type's class: the causal language model where there is one, since it has more code."""
    classes = {**modeling_auto.MODEL_MAPPING_NAMES, **modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES}
    classes |= {kind: name for kind, name in modeling_auto.MODEL_MAPPING_NAMES.items() if _has_two_parts(kind)}
    return {kind: name if isinstance(name, str) else name[0] for kind, name in sorted(classes.items())}


def _has_two_parts(kind):
    both = (
        modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    )
    return any(kind in each for each in (*both, modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES))


def shrink(config, limits):
    before = dict(vars(config))
    for name, value in before.items():
        limit = next((limit for pattern, limit in limits.items() if re.fullmatch(pattern, name)), None)
        if isinstance(value, transformers.PreTrainedConfig):
            shrink(value, limits)
        elif type(value) is int and limit is not None:
            vars(config)[name] = min(value, limit)
        elif value is None and name in UNSET:
            vars(config)[name] = UNSET[name]
        elif name == "depths" and limits and isinstance(value, list | tuple):
            config.depths = [min(depth, 2) for depth in value]
    # A setting for each layer keeps one of each of its values, as far as they fit.
    old, new = before.get("num_hidden_layers"), vars(config).get("num_hidden_layers")
    for name, value in before.items():
        if isinstance(value, list) and len(value) == old != new:
            unseen = [each for each in value if each not in value[:new]]
            vars(config)[name] = value[: new - 1] + (unseen or value[new - 1 :])[:1]
    if before.get("head_dim", 0) is None and "num_attention_heads" in before:
        config.head_dim = config.hidden_size // config.num_attention_heads
    if before.get("layer_types", 0) is None and "conv_L_cache" in before:
        config.layer_types = [("full_attention", "conv")[layer % 2] for layer in range(new)]
    rope = before.get("rope_parameters")
    if isinstance(rope, dict) and "rope_theta" in rope and "num_attention_heads" in before:
        # Positions in time, height and width share a head's pairs.
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        pairs = int(size * rope.get("partial_rotary_factor", 1)) // 2
        rope["mrope_section"] = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
    if {"expand", "num_heads", "head_dim"} <= before.keys():
        config.head_dim = config.expand * config.hidden_size // config.num_heads
    if "qk_head_dim" in before:
        config.qk_head_dim = config.qk_nope_head_dim + config.qk_rope_head_dim
    if limits and type(before.get("vocab_size")) is int and before["vocab_size"] > 1000:
        config.vocab_size = 1000
    for name, value in before.items():
        if limits and re.search(r"token_(id|index)$|^pad_index$", name) and type(value) is int and value >= 1000:
            vars(config)[name] = 900 + value % 100


def model(kind, shrinking, dtype=torch.float32):
    config = copy.deepcopy(transformers.AutoConfig.for_model(kind))
    shrink(config, SHRINKINGS[shrinking])
    build = getattr(transformers, architectures()[kind])._from_config
    with torch.device("meta"):
        count = sum(weight.numel() for weight in build(copy.deepcopy(config)).parameters())
    if count > MOST_WEIGHTS:
        raise MemoryError(f"{count} weights")
    return build(config, dtype=torch.float32).to(dtype).eval()


def _setting(config, *names, default):
    parts = [config, *(part for part in vars(config).values() if isinstance(part, transformers.PreTrainedConfig))]
    found = (getattr(part, name, None) for part in parts for name in names)
    value = next((each for each in found if each), default)
    return value[0] if isinstance(value, list | tuple) else value


def inputs(network):
    """Sets of arrays by argument, the fullest first."""
    rng, config = np.random.default_rng(0), network.config
    takes = inspect.signature(network.forward).parameters

    def normal(*shape):
        return rng.standard_normal((BATCH, *shape), np.float32)

    def ids(*shape):
        return rng.integers(3, max(4, min(_setting(config, "vocab_size", default=30), 800)), (BATCH, *shape))

    side, channels = _setting(config, "image_size", default=64), _setting(config, "num_channels", default=3)
    frames = _setting(config, "num_frames", "frames_per_clip", default=2)
    bins = _setting(config, "num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim", default=80)
    span = 2 * _setting(config, "max_source_positions", default=32)
    padded = np.arange(LENGTH) < np.array([[LENGTH], [LENGTH - 3]])
    text = {"input_ids": ids(LENGTH), "attention_mask": padded.astype(np.int64)}
    others = [
        lambda: {"pixel_values": normal(channels, side, side)},
        lambda: {"pixel_values": normal(frames, channels, side, side)},
        lambda: {"pixel_values_videos": normal(frames, channels, side, side)},
        lambda: {"input_values": normal(4000)},
        lambda: {"input_values": normal(1, 4000)},
        lambda: {"input_values": normal(_setting(config, "max_length", default=64), bins)},
        lambda: {"input_features": normal(bins, span)},
        lambda: {"input_features": normal(64, bins)},
        lambda: {"past_values": normal(_setting(config, "context_length", default=64), 1)},
    ]
    others = [made for make in others if (made := make()).keys() <= takes.keys()]
    decoder = {"decoder_input_ids": ids(5)}
    for given in [*(text | other for other in others), *others, text, {"input_ids": ids(LENGTH)}]:
        if given.keys() <= takes.keys():
            yield given | decoder if "decoder_input_ids" in takes else given
