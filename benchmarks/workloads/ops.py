"""Single ops, and a chain of small ones."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Step = Callable[[], Any]


def _normal(T: Any, rng: np.random.Generator, shape: Sequence[int], **options: Any) -> Any:
    return T.tensor(rng.standard_normal(shape, dtype=np.float32), **options)


def matmul(T: Any, m: int, k: int, n: int, form: str = "NN", batch: Sequence[int] = (), device: str = "cpu") -> Step:
    """An m x k matrix times a k x n one. `form` has a T for each operand that is stored transposed."""
    rng, operands = np.random.default_rng(0), []
    for shape, layout in zip(((m, k), (k, n)), form, strict=True):
        stored = rng.random((*batch, *(shape[::-1] if layout == "T" else shape)), dtype=np.float32)
        stored -= 0.5
        stored = stored if T is np else T.tensor(stored, device=device)
        operands.append(stored.swapaxes(-1, -2) if layout == "T" else stored)
    if T is np:
        return functools.partial(np.matmul, *operands, out=np.empty((*batch, m, n), np.float32))
    return functools.partial(T.matmul, *operands)


def half_matmul(T: Any, m: int, k: int, n: int, device: str = "cpu") -> Step:
    """float16 operands with float32 sums, which a GPU's cooperative matrices or tensor cores take."""
    rng = np.random.default_rng(0)
    return functools.partial(T.matmul, *(_normal(T, rng, shape, device=device).half() for shape in ((m, k), (k, n))))


def narrow_linear(T: Any, m: int, k: int, n: int, device: str = "cpu") -> Step:
    """float32 rows through frozen bfloat16 weights. PyTorch has no such product, so it keeps them widened."""
    rng = np.random.default_rng(0)
    x, weight = _normal(T, rng, (m, k), device=device), _normal(T, rng, (n, k), device=device).bfloat16()
    if T.__name__ == "tapegrad":
        return functools.partial(T._core.linear_narrow, x, weight, None)
    return functools.partial(T.nn.functional.linear, x, weight.float())


def chain(T: Any, ops: int, backward: bool) -> Step:
    """So many ops, a multiple of five, on 4 x 4 tensors that need gradients."""
    rng = np.random.default_rng(0)
    start, weight, bias = leaves = [_normal(T, rng, (4, 4), requires_grad=True) for _ in range(3)]
    seed = T.ones(4, 4)

    def step() -> Any:
        x = start
        for _ in range(ops // 5):
            x = T.tanh(x * weight + bias) * 0.5 - start
        return T.autograd.grad(x, leaves, seed) if backward else x

    return step


def layer(T: Any, name: str, shape: Sequence[int], backward: bool, device: str = "cpu") -> Step:
    """The forward pass as training runs it, or the backward pass alone."""
    F, rng = T.nn.functional, np.random.default_rng(0)
    row = shape[-1:]
    targets = T.tensor(rng.integers(0, shape[-1], shape[0]), device=device)
    forward, shapes = {
        "LayerNorm": (lambda x, weight, bias: F.layer_norm(x, row, weight, bias), [shape, row, row]),
        "RMSNorm": (lambda x, weight: F.rms_norm(x, row, weight, 1e-6), [shape, row]),
        "softmax": (lambda x: F.softmax(x, -1), [shape]),
        "cross-entropy": (lambda x: F.cross_entropy(x, targets), [shape]),
        "GELU": (F.gelu, [shape]),
        "GELU (tanh)": (lambda x: F.gelu(x, approximate="tanh"), [shape]),
        "attention": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), [shape] * 3),
    }[name]
    inputs = [_normal(T, rng, each, requires_grad=True, device=device) for each in shapes]
    if not backward:
        return lambda: forward(*inputs)
    output = forward(*inputs)
    seed = _normal(T, rng, tuple(output.shape), device=device)
    return lambda: T.autograd.grad(output, inputs, seed, retain_graph=True)


def adamw(T: Any, tensors: int, shape: Sequence[int], device: str = "cpu") -> Step:
    rng = np.random.default_rng(0)
    # Weights no larger than an update, so that a wrong update shows in them.
    params = [(_normal(T, rng, shape, device=device) * 1e-3).requires_grad_() for _ in range(tensors)]
    for param in params:
        param.grad = _normal(T, rng, shape, device=device)
    optimizer = T.optim.AdamW(params, lr=1e-3, weight_decay=0.1, fused=True)

    def step() -> Any:
        optimizer.step()
        return params[0], params[-1]

    return step
