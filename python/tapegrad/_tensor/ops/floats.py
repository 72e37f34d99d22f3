"""The sign, exponent and neighbours of a float."""

from __future__ import annotations

import math
from typing import NamedTuple

from ... import _core
from ..arguments import Operand, is_tensor
from ..dispatch import op
from ..in_place import copied
from ..tensor import Tensor
from .convert import promoted, widened
from .limits import finfo
from .pointwise import where


class Decomposed(NamedTuple):
    """A float as mantissa * 2 ** exponent."""

    mantissa: Tensor
    exponent: Tensor


class _Format(NamedTuple):
    floats: _core.dtype
    integers: _core.dtype
    fraction_bits: int
    bias: int


_SINGLE, _DOUBLE = _Format(_core.float32, _core.int32, 23, 127), _Format(_core.float64, _core.int64, 52, 1023)


def _format(input: Tensor) -> _Format:
    """Narrow floats go by way of float32."""
    return _DOUBLE if input.dtype.itemsize > 4 else _SINGLE


def _values(input: Tensor) -> Tensor:
    """In their format, off the tape, and without a gradient check's step."""
    if input.dtype is _core.complex_step:
        return _core.values_and_steps(input)[0]
    return input.detach().to(_format(input).floats)


def _bits(input: Tensor) -> Tensor:
    return _values(input).view(_format(input).integers)


@op()
def signbit(input: Tensor) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0 too."""
    return (_bits(input) if input.is_floating_point() else input) < 0


@op(in_place=copied)
def copysign(input: Tensor, other: Operand) -> Tensor:
    """The input's magnitude with `other`'s sign.

    >>> tg.copysign(tg.tensor([2.0, -3.0]), tg.tensor([-0.0, 1.0]))
    tensor([-2.,  3.])
    """
    input, signs = promoted(input, other, floating=True)
    magnitude = input.abs()
    return where(signbit(signs), -magnitude, magnitude)


def _scaled(input: Tensor, exponent: Tensor) -> Tensor:
    """input * 2 ** exponent, exactly. It takes three factors to lead from the smallest float to beyond the largest."""
    format, result = _format(input), widened(input)
    most = format.bias - 1
    exponent = (exponent if exponent.dtype.itemsize >= 4 else exponent.int()).clamp(-3 * most, 3 * most)
    last = exponent.clamp(-most, most)
    second = (exponent - last).clamp(-most, most)
    # The largest comes last, so that a result which underflows is rounded once.
    for part in (exponent - last - second, second, last):
        result = result * ((part.to(format.integers) + format.bias) * 2**format.fraction_bits).view(format.floats)
    return result.to(input.dtype)


@op(in_place=copied)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """input * 2 ** other."""
    if is_tensor(other) and input.is_floating_point() and not other.is_floating_point():
        return _scaled(input, other)
    return input * 2.0**other


@op()
def frexp(input: Tensor) -> Decomposed:
    """(mantissa, exponent), such that the mantissa's magnitude is from 0.5 up to 1.

    >>> tuple(tg.tensor([12.0, 0.0]).frexp())
    (tensor([0.7500, 0.0000]), tensor([4, 0], dtype=tapegrad.int32))
    """
    if not input.is_floating_point():
        raise RuntimeError(f"frexp: expected a floating-point tensor, but got {input.dtype._name}")
    format = _format(input)
    magnitude = _values(input).abs()
    is_subnormal = magnitude < finfo(format.floats).tiny
    field = _bits(where(is_subnormal, magnitude * 2.0**format.fraction_bits, magnitude)) // 2**format.fraction_bits
    exponent = field - (format.bias - 1) - is_subnormal * format.fraction_bits
    exponent = where(magnitude.isfinite() & (magnitude != 0), exponent, 0).int()
    return Decomposed(_scaled(input, -exponent), exponent)


def _next_magnitude(magnitude: Tensor, grows: Tensor) -> Tensor:
    format, limits = _format(magnitude), finfo(magnitude.dtype)
    direction = grows.to(format.integers) * 2 - 1
    moved = (_bits(magnitude) + direction * int(limits.eps * 2**format.fraction_bits)).view(format.floats)
    if magnitude.dtype is not _core.float16:
        return moved
    # Its range ends before float32's, on both sides.
    moved = where(magnitude <= limits.tiny, magnitude.float() + direction.float() * (limits.tiny * limits.eps), moved)
    return where(grows, moved, moved.clamp(max=limits.max))


@op(in_place=copied)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to each element, in the direction of `other`."""
    input, other = promoted(input, other)
    if not input.is_floating_point():
        raise NotImplementedError(f"nextafter: expected floating-point tensors, but got {input.dtype._name}")
    start, goal = input.detach(), other.detach()
    is_negative = where(start == 0, goal, start) < 0
    magnitude = _next_magnitude(start.abs(), (goal < start) == is_negative).to(input.dtype)
    result = where(is_negative, -magnitude, magnitude)
    if input.requires_grad:
        # Subtracting 0 keeps the sign of a zero.
        result = result - where(start.isfinite(), start - input, 0)
    return where(start == goal, goal, where(start.isnan() | goal.isnan(), math.nan, result))
