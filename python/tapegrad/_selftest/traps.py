"""The ways in which drivers and their compilers are known to go wrong."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core, optim
from .._tensor import Tensor
from .._tensor.ops.creation import arange, ones
from ..nn import functional as F
from ..nn.utils import clip_grad_norm_
from .check import Check, Inputs, gradient_of, like_the_cpu


def _large_arguments(make: Inputs) -> Iterator[Tensor]:
    x = make.of([44.0, 100, -100, 1e30, -1e30, 0.5])
    yield from (x.tanh(), x.sigmoid())
    yield from make.both_ways(lambda x: F.gelu(x, approximate="tanh"), make.of([-20.0, 20]).requires_grad_())


def _powers(make: Inputs) -> Iterator[Tensor]:
    for exponent in (3, 0, make.of([5.0, 2, -1])):
        yield from make.both_ways(lambda x, to=exponent: x**to, make.of([-2.0, 0, 3]).requires_grad_())


def _not_finite(make: Inputs) -> Iterator[Tensor]:
    x = make.of([math.nan, math.inf, -math.inf, 1])
    yield from (x.isnan(), x.isinf(), x.amax(), x + 1, x.argsort(), x.maximum(x * 0), (-x).sqrt(), (x - x).log())
    yield x.relu()


def _bad_steps_show(device: _core.device) -> float:
    """All that training needs of NaN and infinity. What fast math makes of them on the way is no reason to refuse."""
    make = Inputs(device)
    for bad in (math.nan, math.inf):
        parameter, values = make.leaf(4), make.of([1, -bad, 2, 3])
        if values.isfinite().tolist() != [True, False, True, True]:
            raise AssertionError(f"isfinite is wrong about {bad}")
        parameter.grad = values
        if math.isfinite(clip_grad_norm_(parameter, 1.0).item()):
            raise AssertionError(f"a gradient that holds {bad} has a finite norm")
    return 0


def _whole_quotients(make: Inputs) -> list[Tensor]:
    divisors = make.of([*map(float, range(1, 200))])
    return [divisors / divisors, divisors * 7 / divisors, divisors * 41 / 41]


def _masked_out(make: Inputs) -> Iterator[Tensor]:
    yield from make.both_ways(F.cross_entropy, make.of([[-math.inf, 0, 0]]).requires_grad_(), make.of([1]))
    keep = make.of([[True, True], [False, False]])
    yield from make.both_ways(F.scaled_dot_product_attention, (1, 1, 2, 4), (1, 1, 2, 4), (1, 1, 2, 4), keep)


def _far_from_one(make: Inputs) -> Iterator[Tensor]:
    yield F.layer_norm(make.of([10000.0, 10001, 10002, 10003]), (4,))
    yield from (make.of([1e-7, -1e-9]).log1p(), make.of([1e-7, -1e-9]).expm1())
    parameter = make.leaf(2)
    parameter.grad = make.of([3e20, 4e20])
    yield from (clip_grad_norm_(parameter, 1.0), gradient_of(parameter))


def _long_loops(make: Inputs) -> Iterator[Tensor]:
    row = make.below(3, 1, 300_000).float()
    yield from (row @ row.T, row.sum())
    yield make.of([0.0]).index_add(0, make.below(1, 70_000), make.below(3, 70_000).float())


def _recycled_buffers(make: Inputs) -> list[Tensor]:
    return [make.normal(100) * 2 for _ in range(20)]


def _raises(work: Callable[[], Any]) -> bool:
    try:
        work()
    except IndexError:
        return True
    return False


def _error_flag(device: _core.device) -> float:
    make = Inputs(device)
    table = make.of([[1.0], [2.0]]).requires_grad_()
    table.grad = make.of([[1.0], [1.0]])
    F.embedding(make.of([0, 9]), table)
    optim.AdamW([table]).step()
    if not _raises(table.tolist):
        raise AssertionError("a bad index raised nothing")
    if table.tolist() != [[1], [2]]:
        raise AssertionError("the optimizer wrote after a bad index")
    return 0


def _many_workgroups(make: Inputs) -> list[Tensor]:
    return [make.normal(70_000, 1, 2) @ make.normal(70_000, 2, 1), make.normal(70_000, 3).softmax(1)]


def _long_sums(make: Inputs) -> list[Tensor]:
    return [ones(17_000_000, 2, device=make.device).sum(0), (arange(2**24 + 1, device=make.device) + 1)[-300:]]


def _large_table(make: Inputs) -> list[Tensor]:
    table = (make.normal(50_257, 1) + make.normal(768)).requires_grad_()
    rows, grad = make.both_ways(F.embedding, make.of([0, 50_256, 43_690, 43_691, 50_256]), table)
    return [rows, grad.sum(1), F.linear(make.normal(2, 768), table)]


LARGE_ARGUMENTS = like_the_cpu("tanh and GELU of large numbers", _large_arguments)
BAD_STEPS = Check("a step that is not finite shows", _bad_steps_show)
ERROR_FLAG = Check("a bad index raises, and stops the optimizer", _error_flag)

TRAPS = [
    like_the_cpu("sine far from 0", lambda make: [make.of([0.5, 10, -100, 300]).sin()]),
    like_the_cpu("powers of negative numbers and 0", _powers),
    like_the_cpu("NaN and infinity", _not_finite),
    like_the_cpu("whole quotients", _whole_quotients, 0),
    like_the_cpu("masked logits and attention rows", _masked_out),
    like_the_cpu("very large and very small numbers", _far_from_one),
    like_the_cpu("loops of over 65,535 turns", _long_loops, 0),
    like_the_cpu("uploads into recycled buffers", _recycled_buffers, 0),
]

PAST_THE_LIMITS = [
    # A workgroup for two or three numbers wastes nearly all of its arithmetic.
    like_the_cpu("over 65,535 workgroups", _many_workgroups, flops=1e10),
    like_the_cpu("over 2^24 elements", _long_sums, traffic=6e8),
    like_the_cpu("a table of over 128 MiB", _large_table, flops=1e9, traffic=8e8),
]
