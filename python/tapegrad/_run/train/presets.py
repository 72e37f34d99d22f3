"""How each preset is trained, and how a pretrained model is. The architectures are in `models`."""

from dataclasses import dataclass, field
from typing import Any

DEFAULT = "mini"


@dataclass(frozen=True)
class Recipe:
    # The settings that differ from their defaults.
    values: dict[str, Any] = field(default_factory=dict)
    # If set, the run is sized to the data, with at most so many tokens in a step.
    tokens_a_step: int | None = None
    # Bytes of activations, past which a batch whose size was not asked for is cut into parts.
    room: float = 4e9
    # Whether examples are `prompt SEP answer END` unless another format is asked for.
    separator: bool = False


_MUON = {
    **{"optimizer": "muon", "beta1": 0.8, "beta2": 0.95, "clip": 0.0},
    **{"schedule": "linear", "warmup_steps": 0, "flat_share": 0.3, "final_lr_ratio": 0.02},
}
# Loading the GPU drivers, just to look for a GPU, would take more memory than the smallest take to train.
_SMALL = {"device": "cpu"}
_TOY = _SMALL | {"batch_size": 32, "steps": 1500, "lr": 3e-3}

RECIPES = {
    "mini": Recipe(_MUON | {"steps": 1300, "lr": 0.01, "embedding_lr_ratio": 10.0}, tokens_a_step=1536),
    "sprint": Recipe(
        _MUON | _SMALL | {"steps": 420, "lr": 0.03, "embedding_lr_ratio": 4.0, "head_lr_ratio": 0.5}, tokens_a_step=768
    ),
    "nano": Recipe(),
    "baby": Recipe({"batch_size": 64, "steps": 5000}),
    "gpt2": Recipe(
        {"vocabulary": 50_257, "batch_size": 16, "steps": 20_000, "lr": 6e-4, "warmup_steps": 700, "beta2": 0.95}
    ),
    "llama-small": Recipe({"batch_size": 16, "steps": 5000, "beta2": 0.95}),
    "joy": Recipe(_TOY | {"beta2": 0.999, "weight_decay": 0.01, "decayed": "most"}, room=22e6, separator=True),
    # At so small a width, weights of the usual 0.02 keep attention flat for hundreds of steps.
    "gemma-tiny": Recipe(_TOY | {"init_std": 0.1}),
}

FINE_TUNING = Recipe(
    {
        **{"batch_size": 8, "lr": 5e-5, "warmup_steps": 10, "beta2": 0.999, "weight_decay": 0.0},
        **{"log_every": 1, "validation_rows": 32},
    },
    room=2e9,
)
# A CPU's products run at nearly full speed on this many tokens, so a longer pass only takes more memory.
PASS_TOKENS = 192
# An adapter starts from nothing and has few weights, so it takes a higher rate.
LORA_LR = 5e-4
# DPO's loss sums over an answer's tokens, and only a small move from the reference is wanted.
DPO_LR, DPO_LORA_LR = 5e-6, 5e-5
# A small file is gone through again, up to `MOST_EPOCHS` times, until the run has about this many steps.
WANTED_STEPS, MOST_EPOCHS = 100, 10
# The longest contexts that are chosen unasked.
EXAMPLE_CONTEXT, TUNING_TEXT_CONTEXT = 1024, 256
# A sized preset shortens its context for a short text, down to this.
LEAST_CONTEXT = 64
