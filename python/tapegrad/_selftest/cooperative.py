"""The kernels on cooperative matrices, which round their operands to float16 and sum in float32."""

import functools
from collections.abc import Iterator

from .. import _core
from .._tensor import Tensor
from ..nn import functional as F
from .check import Check, Compute, Inputs, like_the_cpu
from .families import on_each_tiling, products_at_both_edges

# Attention also rounds its weights, and the gradients of its scores.
_ATTENTION_TOLERANCE = 2**-9


class _Halves(Inputs):
    """Numbers that float16 holds, so that rounding changes none and the CPU's float32 is the right answer."""

    def normal(self, *shape: int) -> Tensor:
        return super().normal(*shape).half().float()


def _in_halves(compute: Compute) -> Compute:
    def in_halves(make: Inputs) -> list[Tensor]:
        before = _core.set_half_products(True)
        try:
            return list(compute(_Halves(make.device)))
        finally:
            _core.set_half_products(before)

    return in_halves


def _product(make: Inputs) -> list[Tensor]:
    return [make.normal(132, 72) @ make.normal(72, 136)]


def _linear(make: Inputs) -> list[Tensor]:
    return make.both_ways(F.linear, (132, 136), (140, 136), (140,))


def _convolution(make: Inputs) -> list[Tensor]:
    return make.both_ways(functools.partial(F.conv2d, padding=1), (3, 32, 13, 11), (40, 32, 3, 3), (40,))


def _attention(make: Inputs) -> list[Tensor]:
    return make.both_ways(functools.partial(F.scaled_dot_product_attention, is_causal=True), *[(2, 2, 70, 64)] * 3)


_LAYERS = [
    like_the_cpu("a linear layer in mixed precision", _in_halves(_linear)),
    like_the_cpu("attention in mixed precision", _in_halves(_attention), _ATTENTION_TOLERANCE),
]


def checks(device: _core.device) -> Iterator[Check]:
    """None, on an adapter that lacks such matrices."""
    if _core.gpu_facts(device)["cooperative"]:
        yield from _LAYERS
        yield like_the_cpu("convolution in mixed precision", _in_halves(_convolution))
        yield from on_each_tiling(_core.cooperative_tilings(device), _in_halves(products_at_both_edges))


def short_check(device: _core.device) -> list[Check]:
    """Every tiling is in it, since a timing picks among them, and no software driver can run the widest."""
    return [*_LAYERS, *on_each_tiling(_core.cooperative_tilings(device), _in_halves(_product))]
