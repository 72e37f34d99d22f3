"""Arithmetic, comparison and pointwise maths. Operands broadcast, and their dtypes promote."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from .._core import Op
from .arguments import Number, Operand

if TYPE_CHECKING:
    from .._tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Unary: TypeAlias = "Callable[[Tensor], Tensor]"
Binary: TypeAlias = "Callable[[Tensor, Operand], Tensor]"

ADD, SUB, MUL, DIV, POW, WHERE = map(Op, ("add", "sub", "mul", "div", "pow", "where"))
EQ, NE, LT, LE = map(Op, ("eq", "ne", "lt", "le"))


def named(name: str, doc: str, function: F) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, doc: str) -> Unary:
    apply = Op(name).apply
    return named(name, doc, lambda input: apply(input))


def _binary(name: str, doc: str, primitive: str | None = None, swapped: bool = False) -> Binary:
    apply = Op(primitive or name).apply
    if swapped:
        return named(name, doc, lambda input, other: apply(other, input))
    return named(name, doc, lambda input, other: apply(input, other))


def in_place(name: str) -> Callable[..., Tensor]:
    """The method that overwrites a tensor with a primitive of itself and any other operands."""
    apply_to = Op(name).apply_to

    def method(input: Tensor, *others: Operand) -> Tensor:
        apply_to(input, input, *others)
        return input

    return named(f"{name}_", f"`{name}`, in place.", method)


neg: Unary = _unary("neg", "-x.")
abs: Unary = _unary("abs", "|x|.")
sign: Unary = _unary("sign", "-1, 0 or 1.")
sqrt: Unary = _unary("sqrt", "The square root.")
rsqrt: Unary = _unary("rsqrt", "One over the square root.")
exp: Unary = _unary("exp", "e to the power x.")
log: Unary = _unary("log", "The natural logarithm.")
tanh: Unary = _unary("tanh", "The hyperbolic tangent.")
erf: Unary = _unary("erf", "The error function.")
sigmoid: Unary = _unary("sigmoid", "1 / (1 + exp(-x)).")
relu: Unary = _unary("relu", "max(x, 0).")
isnan: Unary = _unary("isnan", "Whether each element is NaN.")

mul: Binary = _binary("mul", "The product.")
div: Binary = _binary("div", "The quotient. Integers divide as floats.")
maximum: Binary = _binary("maximum", "The larger operand, or NaN if either is.")
minimum: Binary = _binary("minimum", "The smaller operand, or NaN if either is.")
eq: Binary = _binary("eq", "input == other.")
ne: Binary = _binary("ne", "input != other.")
lt: Binary = _binary("lt", "input < other.")
le: Binary = _binary("le", "input <= other.")
gt: Binary = _binary("gt", "input > other.", "lt", swapped=True)
ge: Binary = _binary("ge", "input >= other.", "le", swapped=True)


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


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    """`input` where the condition is true, and `other` elsewhere."""
    return WHERE.apply(condition, input, other)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value` where the mask is true."""
    return WHERE.apply(mask, value, input).to(input.dtype)
