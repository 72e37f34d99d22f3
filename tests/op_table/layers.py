import numpy as np

import reference
from tapegrad.nn import functional as F

from .row import Row, bools, fixed, integers

attend = F.scaled_dot_product_attention
ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "gelu": reference.gelu, "gelu_tanh": reference.gelu_tanh}
TARGETS = fixed([4, -100, 0, 4])


def additive(mask):
    return np.where(mask, 0, -np.inf)


ROWS = [
    Row("linear", F.linear, lambda x, w, b: x @ w.T + b, (2, 3, 4), (5, 4), (5,)),
    Row("linear: a vector, no bias", F.linear, lambda x, w: w @ x, (4,), (3, 4)),
    *(
        Row(
            f"linear_activation: {name}",
            lambda x, w, b, name=name: F.linear_activation(x, w, b, name),
            lambda x, w, b, activation=activation: activation(x @ w.T + b),
            *((3, 4), (5, 4), (5,)),
        )
        for name, activation in ACTIVATIONS.items()
    ),
    Row("embedding", F.embedding, lambda ids, table: table[ids], integers(3, 4, high=5), (5, 2)),
    Row("layer_norm", lambda x, w, b: F.layer_norm(x, (6,), w, b), reference.layer_norm, (2, 3, 6), (6,), (6,)),
    Row(
        "layer_norm: two dimensions, no weight",
        lambda x: F.layer_norm(x, (2, 4), eps=0.1),
        lambda x: reference.layer_norm(x, eps=0.1, axes=(1, 2)),
        (3, 2, 4),
    ),
    Row("rms_norm", lambda x, w: F.rms_norm(x, (6,), w, 1e-5), reference.rms_norm, (3, 6), (6,)),
    Row(
        "cross_entropy",
        F.cross_entropy,
        lambda x, t: reference.cross_entropy_rows(x, t).sum() / (t >= 0).sum(),
        (4, 5),
        TARGETS,
    ),
    Row(
        "cross_entropy: sum, another ignored target",
        lambda x, t: F.cross_entropy(x, t, ignore_index=2, reduction="sum"),
        lambda x, t: reference.cross_entropy_rows(x, t, 2).sum(),
        *((3, 5), fixed([2, 1, 4])),
    ),
    Row(
        "cross_entropy: none",
        lambda x, t: F.cross_entropy(x, t, reduction="none"),
        reference.cross_entropy_rows,
        (4, 5),
        TARGETS,
    ),
    Row(
        "scaled_dot_product_attention: causal",
        lambda *qkv: attend(*qkv, is_causal=True),
        lambda *qkv: reference.attention(*qkv, causal=True),
        *[(1, 2, 3, 4)] * 3,
    ),
    Row(
        "scaled_dot_product_attention: bool mask, grouped, scaled",
        lambda q, k, v, mask: attend(q, k, v, mask, scale=0.3, enable_gqa=True),
        lambda q, k, v, mask: reference.attention(q, k, v, additive(mask), scale=0.3),
        *((4, 3, 4), (2, 5, 4), (2, 5, 2), bools(3, 5)),
    ),
    Row("scaled_dot_product_attention: learned mask", attend, reference.attention, (2, 4), (3, 4), (3, 2), (2, 3)),
    Row(
        "scaled_dot_product_attention: five dimensions that broadcast",
        lambda q, k, v, mask: attend(q, k, v, mask),
        lambda q, k, v, mask: reference.attention(q, k, v, additive(mask)),
        *((2, 2, 1, 3, 4), (2, 1, 2, 4), (2, 4), bools(2, 1, 1, 3, 2)),
    ),
]
