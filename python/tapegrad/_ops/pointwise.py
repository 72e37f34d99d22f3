"""Arithmetic and pointwise primitives. Operands broadcast, and their dtypes promote."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from .. import _core
from .._core import Op
from .arguments import Number, Operand, is_tensor, named

if TYPE_CHECKING:
    from .._tensor import Tensor


Unary: TypeAlias = "Callable[[Tensor], Tensor]"
Binary: TypeAlias = "Callable[[Tensor, Operand], Tensor]"

ADD, SUB, MUL, DIV, POW, WHERE, FMOD, EXACT_DIV, ROUND = map(
    Op, ("add", "sub", "mul", "div", "pow", "where", "fmod", "exact_div", "round")
)


def unary(name: str, doc: str) -> Unary:
    apply = Op(name).apply
    return named(name, doc, lambda input: apply(input))


def binary(name: str, doc: str, primitive: str | None = None, swapped: bool = False) -> Binary:
    apply = Op(primitive or name).apply
    if swapped:
        return named(name, doc, lambda input, other: apply(other, input))
    return named(name, doc, lambda input, other: apply(input, other))


def in_place(name: str) -> Callable[..., Tensor]:
    """The method that overwrites a tensor with a primitive of itself and, for a binary one, another operand."""
    apply_to = Op(name).apply_to

    def method(input: Tensor, other: Operand | None = None) -> Tensor:
        apply_to(input, input, other)
        return input

    return named(f"{name}_", f"`{name}`, in place.", method)


def overwriting(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method that overwrites a tensor with a composite function of itself."""
    name = f"{function.__name__}_"

    def method(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        # Whatever the gradient will read has to outlast the write.
        recorded = _core.is_grad_enabled() and any(
            is_tensor(x) and x.requires_grad for x in (input, *arguments, *keywords.values())
        )
        result = function(input.clone() if recorded else input, *arguments, **keywords)
        if result._shape != input._shape or (result.is_floating_point() and not input.is_floating_point()):
            raise RuntimeError(
                f"{name}: a {result.dtype._name} result of shape {result._shape} cannot be stored in a "
                f"{input.dtype._name} tensor of shape {input._shape}"
            )
        return input.copy_(result)

    return named(name, f"`{function.__name__}`, in place.", method)


def factor_first(method: Callable[..., Tensor], keyword: str, operands: int) -> Callable[..., Tensor]:
    """Lets a method take its factor first, as old optimizers give it: `add_(0.1, grad)` for `add_(grad, alpha=0.1)`."""

    @functools.wraps(method)
    def either(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        if len(arguments) > operands:
            return method(input, *arguments[1:], **{keyword: arguments[0]}, **keywords)
        return method(input, *arguments, **keywords)

    return either


def widened(input: Tensor) -> Tensor:
    """Narrow floats as float32, for a composite that would otherwise round at every step."""
    return input.to(_core.float32) if input.dtype in (_core.float16, _core.bfloat16) else input


neg: Unary = unary("neg", "-x.")
abs: Unary = unary("abs", "|x|.")
sign: Unary = unary("sign", "-1, 0 or 1.")
floor: Unary = unary("floor", "The largest whole number that is not above x.")
sqrt: Unary = unary("sqrt", "The square root.")
rsqrt: Unary = unary("rsqrt", "One over the square root.")
exp: Unary = unary("exp", "e to the power x.")
expm1: Unary = unary("expm1", "exp(x) - 1, accurate near 0.")
log: Unary = unary("log", "The natural logarithm.")
log1p: Unary = unary("log1p", "log(1 + x), accurate near 0.")
sin: Unary = unary("sin", "The sine.")
cos: Unary = unary("cos", "The cosine.")
atan: Unary = unary("atan", "The inverse tangent.")
tanh: Unary = unary("tanh", "The hyperbolic tangent.")
erf: Unary = unary("erf", "The error function.")
sigmoid: Unary = unary("sigmoid", "1 / (1 + exp(-x)).")
relu: Unary = unary("relu", "max(x, 0).")

mul: Binary = binary("mul", "The product.")
maximum: Binary = binary("maximum", "The larger operand, or NaN if either is.")
minimum: Binary = binary("minimum", "The smaller operand, or NaN if either is.")


def add(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """input + alpha * other."""
    return ADD.apply(input, other if alpha == 1 else other * alpha)


def sub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """input - alpha * other."""
    return SUB.apply(input, other if alpha == 1 else other * alpha)


def add_(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`add`, in place."""
    ADD.apply_to(input, input, other if alpha == 1 else other * alpha)
    return input


def sub_(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`sub`, in place."""
    SUB.apply_to(input, input, other if alpha == 1 else other * alpha)
    return input


def pow(input: Operand, exponent: Operand) -> Tensor:
    """input to the power exponent."""
    return POW.apply(input, exponent)


def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder that has the dividend's sign."""
    rest = FMOD.apply(input, other)
    if not rest.is_floating_point() and ((other == 0).any() if is_tensor(other) else other == 0):
        raise RuntimeError("ZeroDivisionError: an integer tensor was divided by zero")
    return rest


def _overshoots(rest: Tensor, other: Operand) -> Tensor:
    """Where rounding the quotient towards zero took it above its floor."""
    return (rest != 0) & ((rest < 0) != (other < 0))


def remainder(input: Operand, other: Operand) -> Tensor:
    """The remainder that has the divisor's sign, as Python's `%`."""
    rest = fmod(input, other)
    return WHERE.apply(_overshoots(rest, other), rest + other, rest)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """The quotient: of floats, or with "trunc" or "floor" a whole one in the operands' own dtype."""
    if rounding_mode is None:
        return DIV.apply(input, other)
    if rounding_mode not in ("trunc", "floor"):
        raise RuntimeError(f'div: rounding_mode must be None, "trunc" or "floor", not {rounding_mode!r}')
    rest = fmod(input, other).detach()
    if rest.is_floating_point():
        # With no remainder to speak of, the plain quotient stands; but an infinity's floor is NaN, as in Python.
        rest = WHERE.apply(rest.isnan() & (rounding_mode == "trunc" or other == 0), 0, rest)
    quotient = EXACT_DIV.apply(input - widened(rest), other).to(rest.dtype)
    return quotient if rounding_mode == "trunc" else quotient - _overshoots(rest, other).to(rest.dtype)


def div_(input: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`div`, in place."""
    if rounding_mode is not None:
        return overwriting(div)(input, other, rounding_mode=rounding_mode)
    DIV.apply_to(input, input, other)
    return input


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """The quotient's floor, as Python's `//`."""
    return div(input, other, rounding_mode="floor")


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest whole number, or multiple of 10 ** -decimals. Ties go to the even one."""
    if decimals == 0 or not input.is_floating_point():
        return ROUND.apply(input)
    scale = 10.0**decimals
    return (ROUND.apply(widened(input) * scale) / scale).to(input.dtype)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the condition is true, and `other` elsewhere. With neither, the condition's `nonzero` indices."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return WHERE.apply(condition, input, other)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value` where the mask is true."""
    if is_tensor(value):
        value = value.to(input.dtype)
    elif not input.is_floating_point():
        # This refuses a value that the integers cannot hold.
        value = _core.full((), value, input.dtype, None)
    return WHERE.apply(mask, value, input)
