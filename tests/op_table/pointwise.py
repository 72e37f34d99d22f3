import operator

import numpy as np

import reference
import tapegrad as tg
from tapegrad.nn import functional as F

from .row import Row, bools, fixed, positive


def edited(method, *arguments, **options):
    """An in-place method as a function. It edits a copy, since a leaf cannot be edited."""
    return lambda x, *others: getattr(x.clone(), method)(*others, *arguments, **options)


ROWS = [
    Row("neg", tg.neg, np.negative, (3, 5), integer=True),
    Row("abs", tg.abs, np.abs, (3, 5), integer=True),
    Row("sign", tg.sign, np.sign, (3, 5), integer=True),
    Row("relu", tg.relu, lambda x: np.maximum(x, 0), (3, 5), integer=True),
    Row("sqrt", tg.sqrt, np.sqrt, positive(3, 5), integer=True),
    Row("rsqrt", tg.rsqrt, lambda x: x**-0.5, positive(3, 5), integer=True),
    Row("exp", tg.exp, np.exp, (3, 5)),
    Row("log", tg.log, np.log, positive(3, 5), integer=True),
    Row("tanh", tg.tanh, np.tanh, (3, 5), integer=True),
    Row("erf", tg.erf, reference.erf, (3, 5)),
    Row("sigmoid", tg.sigmoid, reference.sigmoid, (3, 5)),
    Row("gelu", F.gelu, reference.gelu, (3, 5)),
    Row("gelu: tanh", lambda x: F.gelu(x, approximate="tanh"), reference.gelu_tanh, (3, 5)),
    Row("isnan", tg.isnan, np.isnan, fixed([0.0, np.nan, np.inf])),
    Row("add", tg.add, np.add, (3, 5), (5,), integer=True),
    Row("add: alpha", lambda a, b: tg.add(a, b, alpha=3), lambda a, b: a + 3 * b, (3, 1), (1, 5)),
    Row("sub", tg.sub, np.subtract, (2, 3, 5), (3, 1), integer=True),
    Row("mul", tg.mul, np.multiply, (3, 5), (3, 5), integer=True),
    Row("mul: zero-dimensional", tg.mul, np.multiply, (3, 5), ()),
    Row("div", tg.div, np.divide, (3, 5), positive(5), integer=True),
    Row("add sub mul div: numbers", *[lambda x: (2 - x) * 3 / (1.5 + x) + 1 / x - x / 4] * 2, positive(3, 5)),
    Row("pow", tg.pow, np.power, positive(3, 5), (5,)),
    *(Row(f"pow: {power}", *[lambda x, power=power: x**power] * 2, (3, 5)) for power in (0, 1, 2, 3)),
    *(Row(f"pow: {power}", *[lambda x, power=power: x**power] * 2, positive(3, 5)) for power in (0.5, -0.5, -2, 1.7)),
    Row("pow: of a number", *[lambda x: 2.5**x] * 2, (3, 5)),
    Row("maximum", lambda a, b: tg.maximum(a, b + 1 / 64), lambda a, b: np.maximum(a, b + 1 / 64), (3, 5), (5,)),
    Row("minimum", lambda a, b: tg.minimum(a, b + 1 / 64), lambda a, b: np.minimum(a, b + 1 / 64), (3, 5), (5,)),
    *(
        Row(
            name,
            getattr(tg, name),
            getattr(operator, name),
            fixed([[1.0], [2.0], [3.0]]),
            fixed([2.0, 1.0]),
            integer=True,
        )
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    ),
    Row("where", tg.where, np.where, bools(3, 5), (3, 1), (5,), integer=True),
    Row(
        "masked_fill", lambda x, m: x.masked_fill(m, 7), lambda x, m: np.where(m, 7, x), (3, 5), bools(5), integer=True
    ),
    Row("add_", edited("add_", alpha=2), lambda a, b: a + 2 * b, (3, 5), (5,), integer=True),
    Row("sub_", edited("sub_"), np.subtract, (3, 5), (3, 1), integer=True),
    Row("mul_", edited("mul_"), np.multiply, (3, 5), (5,), integer=True),
    Row("div_", edited("div_"), np.divide, (3, 5), positive(5)),
    Row("copy_", edited("copy_"), lambda a, b: a * 0 + b, (3, 5), (5,), integer=True),
    Row("fill_", edited("fill_", 4), lambda a: a * 0 + 4, (3, 5), integer=True),
    Row("zero_", edited("zero_"), lambda a: a * 0, (3, 5), integer=True),
]
