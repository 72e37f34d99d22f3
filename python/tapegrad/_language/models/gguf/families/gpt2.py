"""GPT-2. Its matrices lie as they do in our layers: it is transformers that holds them transposed."""

from typing import Any, ClassVar

from ._description import Description


class GPT2(Description):
    name, model_types = "gpt2", ("gpt2",)
    keys: ClassVar = {
        "block_count": ("n_layer", int),
        "context_length": ("n_positions", int),
        "embedding_length": ("n_embd", int),
        "feed_forward_length": ("n_inner", int),
        "attention.head_count": ("n_head", int),
        "attention.layer_norm_epsilon": ("layer_norm_epsilon", float),
    }
    outer: ClassVar = {"wte": "token_embd", "wpe": "position_embd", "ln_f": "output_norm", "lm_head": "output"}
    inner: ClassVar = {
        **{"ln_1": "attn_norm", "attn.c_attn": "attn_qkv", "attn.c_proj": "attn_output"},
        **{"ln_2": "ffn_norm", "mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down"},
    }

    def write(self, config: Any) -> dict[str, Any]:
        return {"feed_forward_length": 4 * config.width} | super().write(config)
