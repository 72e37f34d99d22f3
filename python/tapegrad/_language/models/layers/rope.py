"""Rotary positions: the frequencies of each kind, and the table of angles."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .... import _core
from ...._support.settings import POSITIVE, Range, checked
from ...._tensor import Tensor
from ...._tensor.ops.exchange import from_numpy
from ..layout import are_consecutive
from .options import Options, unmatched

# The cosines and the sines, each (positions, rotated pairs).
Angles: TypeAlias = tuple[Tensor, Tensor]
# Radians a position, for each pair.
Frequencies: TypeAlias = NDArray[np.float64]

ORIGINAL = "original_max_position_embeddings"
_COMMON = {"rope_type", "type", "rope_theta", "partial_rotary_factor"}
# The options that each kind needs, and those that it may have.
_KINDS = {
    "default": ((), ()),
    "linear": (("factor",), ()),
    "llama3": (("factor", ORIGINAL, "low_freq_factor", "high_freq_factor"), ()),
    "yarn": (
        (ORIGINAL,),
        ("factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"),
    ),
    "longrope": ((ORIGINAL, "short_factor", "long_factor"), ("factor", "attention_factor")),
    "proportional": ((), ("factor",)),
}


class Rope(NamedTuple):
    """Element i of a head turns with element i + pairs, and those after twice the pairs stay."""

    frequencies: tuple[float, ...]
    # A factor on the elements that turn.
    magnitude: float = 1.0
    # LongRoPE turns all of a sequence at other frequencies, once it is longer than `short_context`.
    long_frequencies: tuple[float, ...] = ()
    short_context: int | None = None


def plain_frequencies(size: int, theta: float) -> Frequencies:
    return theta ** (-np.arange(0, size, 2, dtype=np.float64) / size)


def llama3_frequencies(plain: Frequencies, factor: float, original: int, turns: tuple[float, float]) -> Frequencies:
    """Slows only the pairs that turned seldom in the context that the model was first trained on."""
    unscaled = np.interp(original * plain / (2 * np.pi), turns, [0, 1])
    return plain * (unscaled + (1 - unscaled) / factor)


def _yarn(plain: Frequencies, factor: float, given: Options) -> tuple[Frequencies, float]:
    """As Llama 3, but the blend runs along the pairs' numbers, and attention is sharpened."""

    def pair_that_turns(times: float) -> float:
        return len(plain) * math.log(given[ORIGINAL] / (2 * math.pi * times)) / math.log(given["rope_theta"])

    def sharpening(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first, last = pair_that_turns(given.get("beta_fast") or 32), pair_that_turns(given.get("beta_slow") or 1)
    if given.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(plain) - 1)
    scaled = np.clip((np.arange(len(plain)) - first) / (last - first or 0.001), 0, 1)
    own, overall = given.get("mscale"), given.get("mscale_all_dim")
    magnitude = sharpening(own) / sharpening(overall) if own and overall else sharpening(1)
    return plain * (1 - scaled + scaled / factor), given.get("attention_factor", magnitude)


def _longrope(plain: Frequencies, factor: float, given: Options) -> Rope:
    def slowed(name: str) -> tuple[float, ...]:
        if len(given[name]) != len(plain):
            raise ValueError(f"{name} must have {len(plain)} numbers, one for each pair, but has {len(given[name])}")
        return tuple((plain / [checked(f"each of {name}", each, float, POSITIVE) for each in given[name]]).tolist())

    magnitude = given.get("attention_factor", math.sqrt(1 + math.log(max(factor, 1)) / math.log(given[ORIGINAL])))
    return Rope(slowed("short_factor"), magnitude, slowed("long_factor"), given[ORIGINAL])


def _checked(name: str, value: Any) -> Any:
    if name == "truncate":
        return checked(name, value, bool)
    if name in ("short_factor", "long_factor"):
        return checked(name, value, tuple[float, ...])
    if name == ORIGINAL:
        return checked(name, value, int, Range(2, 2**31 - 1))
    # In these, 0 stands for the default.
    return checked(name, value, float, Range() if name.startswith(("beta", "mscale")) else POSITIVE)


def rope_kind(options: Options) -> Any:
    return options.get("rope_type", options.get("type", "default"))


def read_rope(options: Options, head_size: int, context: int) -> Rope:
    """`options` is transformers 4's `rope_scaling` or transformers 5's `rope_parameters`, with its `rope_theta`."""
    kind = rope_kind(options)
    if not isinstance(kind, str) or kind not in _KINDS:
        raise unmatched("rope_type", kind)
    needed, optional = _KINDS[kind]
    for name in options.keys() - {*_COMMON, *needed, *optional}:
        raise unmatched(name, options[name])
    given = {
        name: _checked(name, value)
        for name, value in options.items()
        if name not in ("rope_type", "type") and (value is not None or name in ("rope_theta", "truncate"))
    }
    given.setdefault(ORIGINAL, context)
    if missing := [name for name in needed if name not in given]:
        raise ValueError(f"the option {missing[0]!r} is missing: {kind} RoPE takes {', '.join(needed)}")
    share = checked("partial_rotary_factor", given.get("partial_rotary_factor", 1), float, Range(0, 1))
    size = head_size if kind == "proportional" else int(head_size * share)
    if size % 2 or not size:
        raise ValueError(f"RoPE needs an even number of elements to turn, not {size} of a head's {head_size}")
    frequencies, magnitude = plain_frequencies(size, given["rope_theta"]), 1.0
    if kind == "longrope":
        return _longrope(frequencies, given.get("factor", context / given[ORIGINAL]), given)
    if kind == "yarn":
        frequencies, magnitude = _yarn(frequencies, given.get("factor", context / given[ORIGINAL]), given)
    elif kind == "llama3":
        turns = given["low_freq_factor"], given["high_freq_factor"]
        if turns[0] >= turns[1]:
            raise ValueError("low_freq_factor must be less than high_freq_factor")
        frequencies = llama3_frequencies(frequencies, given["factor"], given[ORIGINAL], turns)
    else:
        frequencies /= given.get("factor", 1)
    if kind == "proportional":
        # The pairs span the whole head, and the slowest stand still.
        frequencies[int(share * head_size // 2) :] = 0
    return Rope(tuple(frequencies.tolist()), magnitude)


class AngleTable(ABC):
    """It grows to the longest sequence seen, and follows the model's device."""

    table: Tensor | None

    @abstractmethod
    def _waves(self) -> tuple[Frequencies, float]:
        """The frequencies and the magnitude."""

    def angles(self, positions: NDArray[np.int64], device: _core.device) -> Angles:
        table, last = self.table, int(positions.max())
        if table is None or table.size(1) <= last or table.device != device:
            frequencies, magnitude = self._waves()
            radians = np.outer(np.arange(1 << (last + 1).bit_length()), frequencies)
            waves = np.array([magnitude * np.cos(radians), magnitude * np.sin(radians)], np.float32)
            table = self.table = from_numpy(waves).to(device)
        if are_consecutive(positions):
            part = _core.slice(table, 1, int(positions[0]), len(positions), 1)
        else:
            part = _core.index_select(table, 1, from_numpy(positions).to(device))
        return _core.select(part, 0, 0), _core.select(part, 0, 1)


@dataclass
class Rotary(AngleTable):
    """The angles of a `Rope`."""

    rope: Rope
    table: Tensor | None = None
    long: bool = False

    def _waves(self) -> tuple[Frequencies, float]:
        return np.array(self.rope.long_frequencies if self.long else self.rope.frequencies), self.rope.magnitude

    def angles(self, positions: NDArray[np.int64], device: _core.device) -> Angles:
        if (short := self.rope.short_context) is not None and self.long != (positions.max() >= short):
            self.long, self.table = not self.long, None
        return super().angles(positions, device)
