"""The maths in plain NumPy and float64. Nothing here imports tapegrad."""

import math

import numpy as np

erf = np.vectorize(math.erf, otypes=[float])
erfc = np.vectorize(math.erfc, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * erfc(-x / math.sqrt(2)) / 2


def gelu_tanh(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def rms_norm(x, weight=1.0, eps=1e-5, axes=-1):
    return x / np.sqrt((x**2).mean(axes, keepdims=True) + eps) * weight


def layer_norm(x, weight=1.0, bias=0.0, eps=1e-5, axes=-1):
    return rms_norm(x - x.mean(axes, keepdims=True), weight, eps, axes) + bias


def cross_entropy_rows(logits, targets, ignored=-100):
    scored = targets != ignored
    return np.where(scored, -log_softmax(logits)[np.arange(len(targets)), np.where(scored, targets, 0)], 0.0)


def index_add(table, axis, indices, source):
    out = table.copy()
    np.add.at(np.moveaxis(out, axis, 0), indices, np.moveaxis(source, axis, 0))
    return out


class Attention:
    """`result` on construction, and `gradients` by the chain rule. `dropout` multiplies the weights."""

    def __init__(self, q, k, v, mask=0.0, causal=False, scale=None, offset=0, window=None, cap=None, dropout=1.0):
        self.group = q.shape[-3] // k.shape[-3] if min(q.ndim, k.ndim) > 2 else 1
        if self.group > 1:
            k, v = (np.repeat(x, self.group, axis=-3) for x in (k, v))
        self.q, self.k, self.v, self.dropout = q, k, v, dropout
        self.slope = q.shape[-1] ** -0.5 if scale is None else scale
        scores = q @ k.swapaxes(-1, -2) * self.slope
        if cap:
            self.slope, scores = self.slope / np.cosh(scores / cap) ** 2, cap * np.tanh(scores / cap)
        distance = np.arange(q.shape[-2])[:, None] + offset - np.arange(k.shape[-2])
        hidden = (causal & (distance < 0)) | (distance >= (window or np.inf))
        scores = np.where(hidden, -np.inf, scores + mask)
        blind = np.isneginf(scores).all(-1, keepdims=True)
        self.weights = np.where(blind, 0.0, softmax(np.where(blind, 0.0, scores)))
        self.result = (self.weights * dropout) @ v

    def gradients(self, grad):
        weight_grad = grad @ self.v.swapaxes(-1, -2) * self.dropout
        dots = self.weights * (weight_grad - (weight_grad * self.weights).sum(-1, keepdims=True)) * self.slope
        shared = dots.swapaxes(-1, -2) @ self.q, (self.weights * self.dropout).swapaxes(-1, -2) @ grad
        return dots @ self.k, *(x.reshape(len(x), -1, self.group, *x.shape[-2:]).sum(2) for x in shared)


def attention(*arguments, **options):
    return Attention(*arguments, **options).result


class AdamW:
    def __init__(
        self, weights, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=1e-2, amsgrad=False, maximize=False
    ):
        self.weights, self.lr, self.betas, self.eps, self.decay = weights, lr, betas, eps, weight_decay
        self.amsgrad, self.sign = amsgrad, -1 if maximize else 1
        self.mean = self.square = self.largest = 0.0
        self.steps = 0

    def step(self, grad):
        (beta1, beta2), self.steps = self.betas, self.steps + 1
        self.mean = beta1 * self.mean + (1 - beta1) * self.sign * grad
        self.square = beta2 * self.square + (1 - beta2) * grad**2
        self.largest = np.maximum(self.largest, self.square) if self.amsgrad else self.square
        direction = self.mean / (1 - beta1**self.steps) / (np.sqrt(self.largest / (1 - beta2**self.steps)) + self.eps)
        self.weights = self.weights * (1 - self.lr * self.decay) - self.lr * direction


def gradient(function, x, step=1e-6):
    """The gradient of a scalar function, by central differences, element by element."""
    found, x = np.zeros(x.shape), x.copy()
    for index in np.ndindex(x.shape):
        centre = x[index]
        x[index] = centre + step
        above = function(x)
        x[index] = centre - step
        found[index] = (above - function(x)) / (2 * step)
        x[index] = centre
    return found
