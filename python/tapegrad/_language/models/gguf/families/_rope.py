"""Rotary positions, as llama.cpp holds them: a base, a kind of scaling, and tensors that divide the frequencies."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...layers.config import DecoderConfig
from ...layers.rope import ORIGINAL, llama3_frequencies, plain_frequencies, rope_kind
from ._facts import Facts

DIVISORS, LONG, SHORT = "rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"
ORIGINAL_KEY = "rope.scaling.original_context_length"
_MAGNITUDE = "rope.scaling.attn_factor"


def sharpening(factor: float, weight: float = 1.0) -> float:
    """YaRN's."""
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def _as_llama3(divisors: NDArray[np.float64], theta: float) -> dict[str, Any] | None:
    """The options that such divisors are most often made from."""
    plain, factor = plain_frequencies(2 * len(divisors), theta), float(divisors.max())
    for original in (8192, *(2**power for power in range(6, 18))):
        if np.allclose(plain / llama3_frequencies(plain, factor, original, (1, 4)), divisors, 1e-5, 0):
            turns = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
            return {"rope_type": "llama3", "factor": factor, ORIGINAL: original} | turns
    return None


def _yarn(facts: Facts, factor: float, original: int, magnitude: float, is_tunable: bool) -> dict[str, Any]:
    if factor < 1:
        raise facts.refuse("rope.scaling.factor")
    options = {"rope_type": "yarn", "factor": factor, ORIGINAL: original}
    for name, usual in ("beta_fast", 32.0), ("beta_slow", 1.0):
        if is_tunable:
            options[name] = facts.get(f"rope.scaling.yarn_{name}", float, usual)
        else:
            facts.expect(f"rope.scaling.yarn_{name}", usual)
    if is_tunable and (overall := facts.get("rope.scaling.yarn_log_multiplier", float, 0.0)):
        options |= {"mscale": 1.0, "mscale_all_dim": overall}
        magnitude /= sharpening(factor, overall)
    return options if magnitude == 1 else options | {"attention_factor": magnitude * sharpening(factor)}


def read_rope(facts: Facts, head_size: int, tensors: tuple[str, ...], tunable_yarn: bool) -> dict[str, Any]:
    """config.json's options. `tensors` are those that llama.cpp heeds in the family."""
    theta, context = facts.get("rope.freq_base", float, 10_000.0), facts.get("context_length")
    size, original = facts.get("rope.dimension_count", int, head_size), facts.get(ORIGINAL_KEY, int, 0) or context
    if not 0 < size <= head_size or size % 2:
        raise facts.refuse("rope.dimension_count", f"a head has {head_size} elements")
    if (kind := facts.get("rope.scaling.type", str, "linear")) not in ("none", "linear", "yarn", "longrope"):
        raise facts.refuse("rope.scaling.type")
    factor = facts.get("rope.scaling.factor", float, facts.get("rope.scale_linear", float, 0.0)) or 1.0
    factor, magnitude = 1.0 if kind == "none" else factor, facts.get(_MAGNITUDE, float, 1.0)
    both, long, short = (
        facts.factors(label, size // 2) if label in tensors else None for label in (DIVISORS, LONG, SHORT)
    )
    if (long is None) != (short is None) or (both is not None and long is not None):
        raise ValueError(f"it may have {DIVISORS}, or else both {LONG} and {SHORT}")
    scaling = {"rope_type": "linear", "factor": factor} if factor != 1 else None
    if kind == "yarn":
        if both is not None or long is not None:
            raise facts.refuse("rope.scaling.type", "the file has a tensor of RoPE's factors too")
        scaling = _yarn(facts, factor, original, magnitude, tunable_yarn)
    elif both is not None and factor == magnitude == 1 and theta and (llama3 := _as_llama3(both, theta)):
        scaling = llama3
    elif both is not None or long is not None or magnitude != 1:
        # LongRoPE can say any divisors, and any magnitude.
        if long is None or short is None:
            long = short = np.ones(size // 2) if both is None else both
            original = context
        scaling = {"rope_type": "longrope", "factor": context / max(original, 1), ORIGINAL: original}
        scaling |= {"short_factor": (short * factor).tolist(), "long_factor": (long * factor).tolist()}
        scaling |= {"attention_factor": magnitude}
    # The share is multiplied out again, and rounded down.
    share = size / head_size if int(size / head_size * head_size) == size else (size + 0.5) / head_size
    return {"rope_theta": theta, "rope_scaling": scaling} | ({"partial_rotary_factor": share} if share != 1 else {})


def theta_of(config: DecoderConfig, layer: int) -> float:
    return float(config.rope_options(layer).get("rope_theta") or config.rope_theta or 10_000)


def write_rope(config: DecoderConfig, layer: int, tensors: tuple[str, ...], tunable_yarn: bool) -> dict[str, Any]:
    """The keys and the tensors for that layer's. What they cannot say shows when they are read back."""
    rope, given, theta = DecoderConfig.rope(config, layer), config.rope_options(layer), theta_of(config, layer)
    assert rope is not None
    size, kind = 2 * len(rope.frequencies), rope_kind(given)
    written: dict[str, Any] = {"rope.freq_base": theta, "rope.dimension_count": size}
    magnitude, original = rope.magnitude, given.get(ORIGINAL) or config.context

    def divisors(frequencies: tuple[float, ...]) -> NDArray[np.float32]:
        # A pair that stands still is one that turns too slowly to matter.
        plain = plain_frequencies(size, theta)
        return (plain / np.maximum(frequencies, plain * 1e-30)).astype(np.float32)

    if kind in ("linear", "yarn"):
        factor = float(given.get("factor") or config.context / original)
        written |= {"rope.scaling.type": kind, "rope.scaling.factor": factor}
        if kind == "yarn":
            written[ORIGINAL_KEY], magnitude = original, magnitude / sharpening(factor)
        if kind == "yarn" and tunable_yarn:
            betas = {name: given.get(name) or usual for name, usual in (("beta_fast", 32), ("beta_slow", 1))}
            written |= {f"rope.scaling.yarn_{name}": float(value) for name, value in betas.items()}
            if overall := given.get("mscale_all_dim"):
                written["rope.scaling.yarn_log_multiplier"] = float(overall)
                magnitude *= sharpening(factor, overall)
    elif kind == "longrope" and LONG in tensors and (DIVISORS not in tensors or rope.long_frequencies != rope[0]):
        written |= {ORIGINAL_KEY: original, SHORT: divisors(rope.frequencies), LONG: divisors(rope.long_frequencies)}
    elif kind != "default" and DIVISORS in tensors:
        written[DIVISORS] = divisors(rope.frequencies)
    return written if math.isclose(magnitude, 1) else written | {_MAGNITUDE: magnitude}
