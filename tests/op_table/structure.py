import numpy as np

import reference
import tapegrad as tg

from .row import Row, fixed


def same(name, function, *inputs, **options):
    """A row whose one expression means the same to NumPy."""
    return Row(name, function, function, *inputs, **options)


def assigned(x, y):
    x = x * 1
    x[..., 1:4:2] = y
    x[:, 0] = 2
    return x


ROWS = [
    Row("clone", tg.clone, np.copy, (3, 5), integer=True),
    Row("contiguous", lambda x: x.t().contiguous(), np.transpose, (3, 5), integer=True),
    Row("view", lambda x: x.contiguous().view(len(x), 2, 2), lambda x: x.reshape(len(x), 2, 2), (3, 4)),
    same("reshape", lambda x: x.reshape(-1, 10), (3, 4, 5), integer=True),
    Row("flatten", lambda x: x.flatten(1), lambda x: x.reshape(len(x), 20), (3, 4, 5)),
    same("squeeze", lambda x: x.squeeze(1).squeeze(), (3, 1, 5, 1)),
    Row("unsqueeze", lambda x: x.unsqueeze(-2), lambda x: x[:, None], (3, 5)),
    Row("permute", lambda x: x.permute(2, 0, 1), lambda x: x.transpose(2, 0, 1), (3, 4, 5)),
    Row("transpose", lambda x: x.transpose(0, -1), lambda x: x.swapaxes(0, -1), (3, 4, 5)),
    Row("t T", lambda x: x.t() + x.T, lambda x: 2 * x.T, (3, 5)),
    Row("expand", lambda x: x.expand(2, -1, 4), lambda x: np.broadcast_to(x, (2, len(x), 4)), (3, 1)),
    Row("narrow", lambda x: x.narrow(1, -4, 2), lambda x: x[:, 1:3], (3, 5)),
    Row("select", lambda x: x.select(1, -2), lambda x: x[:, -2], (3, 5)),
    same("__getitem__: basic", lambda x: x[:, None, ..., 1::2, -1], (3, 2, 5, 2), integer=True),
    same("__setitem__: basic", assigned, (3, 5), (2,), integer=True),
    Row("split", lambda x: x.split(2, 1), lambda x: np.split(x, [2, 4], 1), (3, 5)),
    Row("split: one part used", lambda x: tg.split(x, [1, 2, 2], -1)[1], lambda x: x[:, 1:3], (3, 5)),
    Row(
        "cat",
        lambda a, b: tg.cat([a, b, a], 1),
        lambda a, b: np.concatenate([a, b, a], 1),
        (3, 2),
        (3, 5),
        integer=True,
    ),
    Row("stack", lambda a, b: tg.stack([a, b], -1), lambda a, b: np.stack([a, b], -1), (3, 2), (3, 2)),
    Row(
        "index_select",
        lambda x, i: x.index_select(1, i),
        lambda x, i: x[:, i],
        (3, 4, 2),
        fixed([1, 1, 3, 0, 1]),
        integer=True,
    ),
    Row(
        "index_add",
        lambda x, i, y: x.index_add(1, i, y),
        lambda x, i, y: reference.index_add(x, 1, i, y),
        *((3, 4, 2), fixed([1, 1, 3, 0, 1]), (3, 5, 2)),
        integer=True,
    ),
    *(
        Row(f"matmul: {a} @ {b}", tg.matmul, np.matmul, a, b)
        for a, b in [
            ((3,), (3,)),
            ((4,), (4, 3)),
            ((3, 4), (4,)),
            ((3, 4), (4, 5)),
            ((2, 3), (3, 5)),
            ((2, 3, 4), (4, 5)),
            ((2, 4), (3, 4, 5)),
            ((4,), (3, 4, 2)),
            ((3, 1, 2, 4), (2, 4, 5)),
        ]
    ),
]
