"""Each family of kernels, forward and backward, at sizes that cross a tile and fill none evenly."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core, nn, optim
from .._language.models import Transformer
from .._language.models.presets import architecture
from .._tensor import Tensor
from .._tensor.ops import random
from ..nn import functional as F
from ..nn.utils import clip_grad_norm_
from .check import Check, Compute, Inputs, gradient_of, like_the_cpu, results, worst


def _both_ways(name: str, function: Callable[..., Tensor], *shapes: tuple[int, ...], **cost: float) -> Check:
    return like_the_cpu(name, lambda make: make.both_ways(function, *shapes), **cost)


def _pointwise(make: Inputs) -> Iterator[Tensor]:
    for function in (Tensor.exp, Tensor.tanh, Tensor.sigmoid, Tensor.erf, Tensor.sin, F.relu, F.gelu, F.silu):
        yield from make.both_ways(function, (1001,))
    yield from make.both_ways(lambda x: (x * x + 1).sqrt().log(), (1001,))


def _broadcasts(make: Inputs) -> list[Tensor]:
    return make.both_ways(lambda a, b, c: (a.transpose(0, 2) * b - c)[1:, ::2], (7, 9, 33), (9, 1), (33, 1, 7))


def _conversions(make: Inputs) -> Iterator[Tensor]:
    x, whole = make.normal(33, 17), make.below(1000, 33, 17) - 500
    yield from (x.T.to(dtype).float() for dtype in (_core.float16, _core.bfloat16))
    yield from ((x * 64).long(), whole * whole + whole, whole // 7, (x > 0) & (whole < 0))


def _reductions(make: Inputs) -> Iterator[Tensor]:
    for function in (lambda x: x.sum(0), lambda x: x.mean(1), lambda x: x.amax(1), lambda x: x.var()):
        yield from make.both_ways(function, (131, 1031))
    yield make.normal(131, 1031).argmax(1)


def _sorting(make: Inputs) -> list[Tensor]:
    return [make.normal(5, 1031).argsort(), make.below(9, 3000).argsort(descending=True), make.below(9, 777).cumsum(0)]


def _indexing(make: Inputs) -> Iterator[Tensor]:
    yield from make.both_ways(F.embedding, make.below(11, 7, 99), (11, 37))
    yield from make.both_ways(lambda x, index: x.gather(1, index), (9, 33), make.below(33, 9, 70))


def _uniform_draws(make: Inputs) -> list[Tensor]:
    device = make.device
    kept = F.dropout(make.normal(5001), 0.25) != 0
    return [random.rand(5001, device=device), random.randint(-3, 50_257, (999,), device=device), kept]


def _products(make: Inputs, rows: int, depth: int, columns: int) -> Iterator[Tensor]:
    for first, second in itertools.product((False, True), repeat=2):
        a = make.normal(depth, rows).T if first else make.normal(rows, depth)
        b = make.normal(columns, depth).T if second else make.normal(depth, columns)
        yield a @ b


def _skinny_products(make: Inputs) -> Iterator[Tensor]:
    for rows, depth, columns in ((1, 260, 515), (515, 260, 3), (5, 4100, 7)):
        yield from make.both_ways(F.linear, (rows, depth), (columns, depth))


def _fused_linear(make: Inputs) -> Iterator[Tensor]:
    # Small whole numbers add up exactly, so both devices fall on the same side of ReLU's kink.
    x, weight, bias = ((make.below(5, *shape) - 2.0).requires_grad_() for shape in ((70, 36), (68, 36), (68,)))
    yield from make.both_ways(functools.partial(_core.linear_activation, activation="relu"), x, weight, bias)
    for activation in ("gelu", "gelu_tanh"):
        yield _core.linear_activation(make.normal(70, 36), make.normal(68, 36) / 6, make.normal(68), activation)


def _narrow_weights(make: Inputs) -> Iterator[Tensor]:
    for dtype, rows, depth in ((_core.bfloat16, 70, 132), (_core.bfloat16, 1, 132), (_core.float16, 70, 37)):
        weight = make.normal(68, depth).to(dtype)
        yield from make.both_ways(functools.partial(_core.linear_narrow, bias=None), (rows, depth), weight)


def _quantised_weights(make: Inputs) -> Iterator[Tensor]:
    for format, (weights, size) in _core.Quantised.formats().items():
        # With these bits off, any two bytes are a small finite scale.
        words = (make.below(2**31 - 1, 36 * 512 // weights * size // 4).cpu() & 0x2F2F2F2F).int().to(make.device)
        matrix = _core.Quantised(format, 36, 512)
        yield matrix.decode(words, make.below(36, 5))
        for rows in (2, 37) if format in ("Q4_K", "Q6_K") else ():
            yield from make.both_ways(matrix.linear, (rows, 512), words, (36,))


def _attention(name: str, queries: int, keys: int, size: int, groups: int = 2, **given: Any) -> Check:
    plain: dict[str, Any] = {"scale": None, "causal": True, "dropout": 0.0, "window": None, "soft_cap": None}
    attend = functools.partial(_core.attention, grouped=True, query_offset=keys - queries, **plain | given)

    def compute(make: Inputs) -> list[Tensor]:
        mask = None if given.get("causal", True) else make.below(4, queries, keys) > 0
        shapes = (2, 2, queries, size), (2, groups, keys, size), (2, groups, keys, size)
        return make.both_ways(functools.partial(attend, mask=mask), *shapes)

    # At a short context, compiling the kernels is all the cost.
    return like_the_cpu(name, compute, flops=64.0 * queries * keys * size * (queries > 1000))


def _norms(make: Inputs) -> Iterator[Tensor]:
    for width in (37, 768):
        shape = (width,)
        yield from make.both_ways(lambda x, w, b: F.layer_norm(x, w.shape, w, b), (70, width), shape, shape)
        yield from make.both_ways(lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), (70, width), shape)


def _softmax(make: Inputs) -> Iterator[Tensor]:
    for function, width in itertools.product((F.softmax, F.log_softmax), (37, 4099)):
        yield from make.both_ways(functools.partial(function, dim=-1), (19, width))


def _cross_entropy(make: Inputs) -> Iterator[Tensor]:
    for classes in (65, 50_257):
        targets = make.below(classes, 9).masked_fill(make.below(3, 9) == 0, -100)
        yield from make.both_ways(F.cross_entropy, (9, classes), targets)


def _gated_units(make: Inputs) -> Iterator[Tensor]:
    for activation in ("silu", "gelu", "gelu_tanh"):
        yield from make.both_ways(functools.partial(_core.gated, activation=activation), (19, 101), (19, 101))


def _rope(make: Inputs) -> list[Tensor]:
    return make.both_ways(_core.rope, (2, 3, 19, 24), make.normal(19, 12), make.normal(19, 12))


def _convolutions(make: Inputs) -> Iterator[Tensor]:
    yield from make.both_ways(functools.partial(F.conv2d, stride=2, padding=1), (3, 5, 13, 11), (7, 5, 3, 3), (7,))
    yield from make.both_ways(functools.partial(F.conv2d, padding=1, groups=5), (3, 5, 13, 11), (5, 1, 3, 3), (5,))


def _pooling(make: Inputs) -> Iterator[Tensor]:
    for pool in (F.max_pool2d, F.avg_pool2d):
        yield from make.both_ways(functools.partial(pool, kernel_size=3, stride=2, padding=1), (3, 5, 13, 10))


def _batch_norm(make: Inputs) -> Iterator[Tensor]:
    for shape in ((9, 5, 37, 31), (131, 5)):
        mean, variance = make.normal(5), make.normal(5).exp()
        yield from make.both_ways(
            functools.partial(F.batch_norm, training=True), shape, mean, variance, shape[1:2], shape[1:2]
        )
        yield from (mean, variance)


def _recurrent(make: Inputs) -> Iterator[Tensor]:
    for kind in (nn.LSTM, nn.GRU):
        layer = kind(19, 37).to(make.device)
        yield from make.both_ways(lambda x, layer=layer: layer(x)[0], (5, 7, 19))
        yield from map(gradient_of, layer.parameters())


def _large_scatter(make: Inputs) -> list[Tensor]:
    # Half of the indices are the same one, and many rows get none.
    return make.both_ways(F.embedding, make.below(9001, 20_011) * make.below(2, 20_011), (9001, 5))


def _bytes(make: Inputs) -> Iterator[Tensor]:
    for dtype in (_core.bool_, _core.int8, _core.uint8):
        x = (make.below(3, 33, 17) * 60).to(dtype)
        # Each of these writes shares its word with elements that must stay.
        x[1::2, 1::3] = make.below(2, 16, 6).to(dtype)
        yield from (x, x.T.contiguous(), x.sum(0))


def _decoding(make: Inputs) -> Iterator[Tensor]:
    for keys, size in ((1031, 64), (70, 128)):
        query, key, value = make.normal(2, 6, 1, size), make.normal(2, 2, keys, size), make.normal(2, 2, keys, size)
        yield F.scaled_dot_product_attention(query, key, value, enable_gqa=True)


def _steps(kind: Callable[[list[Tensor]], optim.Optimizer]) -> Compute:
    def compute(make: Inputs) -> list[Tensor]:
        # More than one dispatch takes, so that its bindings are filled.
        parameters = [make.leaf(*shape) for shape in ((1,), (37,), (131, 257), (64, 64), *[(8,)] * 5)]
        optimizer, norms = kind(parameters), []
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = make.normal(*parameter.shape)
            norms.append(clip_grad_norm_(parameters, 50.0))
            optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        return [*parameters, *norms, *map(gradient_of, parameters)]

    return compute


def _model(preset: str, rows: int, **sizes: Any) -> Compute:
    def compute(make: Inputs) -> list[Tensor]:
        model = Transformer(architecture(preset, 65, **sizes)).to(make.device)
        ids = random.randint(65, (rows, model.config.context + 1))
        loss = model.loss(ids[:, :-1], ids[:, 1:])
        loss.backward()
        return [loss, *map(gradient_of, model.parameters())]

    return compute


_small_gpt = _model("nano", 2, layers=1)


def _repeats(device: _core.device) -> float:
    return max(worst(results(each, device), results(each, device)) for each in (_small_gpt, _indexing, _reductions))


def products_at_both_edges(make: Inputs) -> Iterator[Tensor]:
    """Every transpose, with whole vectors and with ragged ones."""
    return itertools.chain(_products(make, 132, 72, 136), _products(make, 131, 37, 133))


def on_each_tiling(names: list[str], compute: Compute) -> Iterator[Check]:
    """A check for each of these tilings of the matmul."""

    def error(tiling: str, device: _core.device) -> float:
        _core.force_matmul_tiling(device, tiling)
        try:
            return like_the_cpu(tiling, compute).error(device)
        finally:
            _core.force_matmul_tiling(device, None)

    for tiling in names:
        yield Check(f"matmul, tiling {tiling}", functools.partial(error, tiling))


def tilings(device: _core.device) -> Iterator[Check]:
    """Those in float32 that fit the adapter."""
    return on_each_tiling(_core.matmul_tilings(device), products_at_both_edges)


SMALL_GPT = like_the_cpu("a small GPT's loss and gradients", _small_gpt)
ADAMW = like_the_cpu("clipping, AdamW and zero_grad", _steps(lambda each: optim.AdamW(each, 0.1, weight_decay=0.1)))

FAMILIES = [
    like_the_cpu("pointwise functions", _pointwise),
    like_the_cpu("broadcasts and strided views", _broadcasts),
    like_the_cpu("integers and 16-bit floats", _conversions, 0),
    like_the_cpu("booleans and bytes", _bytes, 0),
    like_the_cpu("reductions", _reductions),
    like_the_cpu("sorting and running totals", _sorting, 0),
    like_the_cpu("gather and scatter-add", _indexing),
    like_the_cpu("scatter-add of many indices", _large_scatter),
    like_the_cpu("uniform draws and dropout masks", _uniform_draws, 0),
    like_the_cpu("normal draws", lambda make: [random.randn(5001, device=make.device)]),
    like_the_cpu("matmul, every transpose", lambda make: _products(make, 131, 67, 133)),
    _both_ways("matmul, batched", Tensor.matmul, (3, 2, 33, 20), (2, 20, 36)),
    like_the_cpu("matmul, skinny", _skinny_products),
    like_the_cpu("matmul, bias and activation", _fused_linear),
    like_the_cpu("matmul, 16-bit weights", _narrow_weights),
    like_the_cpu("matmul, quantised weights", _quantised_weights),
    _attention("attention, causal", 70, 70, 64),
    _attention("attention, mask and dropout", 37, 70, 20, causal=False, dropout=0.2),
    _attention("attention, groups, window and cap", 37, 70, 128, groups=1, window=21, soft_cap=5.0),
    like_the_cpu("attention, decoding", _decoding),
    like_the_cpu("LayerNorm and RMSNorm", _norms),
    like_the_cpu("softmax", _softmax),
    like_the_cpu("cross-entropy", _cross_entropy),
    like_the_cpu("gated units", _gated_units),
    like_the_cpu("RoPE", _rope),
    like_the_cpu("convolution, dense and depthwise", _convolutions),
    like_the_cpu("pooling", _pooling),
    like_the_cpu("BatchNorm", _batch_norm),
    like_the_cpu("LSTM and GRU", _recurrent),
    like_the_cpu("SGD", _steps(lambda each: optim.SGD(each, 0.1, 0.9, weight_decay=0.1, nesterov=True))),
    Check("the same bits twice", _repeats, 0),
]

# A race between threads or workgroups may show only when the whole GPU is busy.
AT_FULL_SIZE = [
    like_the_cpu("llama-small's loss and gradients", _model("llama-small", 2), flops=2e10, traffic=1e9),
    _attention("attention over 2,048 positions", 2048, 2048, 64),
    _both_ways("matmul of 2,048 cubed", Tensor.matmul, (2048, 2048), (2048, 2048), flops=6 * 2048**3),
    like_the_cpu("baby's loss and gradients", _model("baby", 8), flops=1.5e11, traffic=5e9),
]
