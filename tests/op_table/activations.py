import numpy as np

import reference
from tapegrad.nn import functional as F

from .row import Row, real

WIDE = real(3, 4, low=-4, high=4)


def softplus(x):
    return np.logaddexp(0, x)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def hardsigmoid(x):
    return np.clip(x / 6 + 0.5, 0, 1)


ROWS = [
    Row("relu: in place", lambda x: F.relu(x * 1, inplace=True), lambda x: np.maximum(x, 0), (3, 4)),
    Row("relu6", lambda x: F.relu6(x * 2), lambda x: np.clip(x * 2, 0, 6), WIDE),
    Row("hardtanh", lambda x: F.hardtanh(x, -0.5, 1), lambda x: np.clip(x, -0.5, 1), (3, 4)),
    Row("leaky_relu", lambda x: F.leaky_relu(x, 0.2), lambda x: np.maximum(x, 0.2 * x), (3, 4)),
    Row("prelu", F.prelu, lambda x, w: np.where(x > 0, x, w[:, None] * x), (3, 2, 2), (2,)),
    Row("elu: in place", lambda x: F.elu(x * 1, 0.5, inplace=True), lambda x: elu(x, 0.5), (3, 4)),
    Row("selu", F.selu, lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772), (3, 4)),
    Row("silu: functional", F.silu, lambda x: x * reference.sigmoid(x), WIDE),
    Row("mish", F.mish, lambda x: x * np.tanh(softplus(x)), WIDE),
    Row("sigmoid tanh: functional", lambda x: F.sigmoid(F.tanh(x)), lambda x: reference.sigmoid(np.tanh(x)), (3, 4)),
    Row("logsigmoid", F.logsigmoid, lambda x: -softplus(-x), WIDE),
    Row("softplus", lambda x: F.softplus(x, 2, 3), lambda x: np.where(x > 1.5, x, softplus(2 * x) / 2), WIDE),
    Row("softsign", F.softsign, lambda x: x / (1 + abs(x)), (3, 4)),
    Row("hardsigmoid", F.hardsigmoid, hardsigmoid, WIDE),
    Row("hardswish", F.hardswish, lambda x: x * hardsigmoid(x), WIDE),
    Row("glu", F.glu, lambda x: x[:, :2] * reference.sigmoid(x[:, 2:]), (3, 4)),
]
