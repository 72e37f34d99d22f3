"""Calls each hot kernel, so that its variants are written out: `python -m gpu_matrix.hot FOLDER [PATTERN]`.

A case's new variants go to FOLDER/FAMILY/CASE. The queued work is thrown away, so lavapipe compiles next to nothing.
PATTERN selects among "FAMILY CASE".
"""

import functools
import itertools
import os
import re
import sys
from pathlib import Path

import tapegrad as tg
from tapegrad import _core, nn
from tapegrad.nn import functional as F

GPU = "gpu"
# The largest that each variant serves.
HEAD_SIZES = (32, 64, 128, 192, 256)


def empty(*shape, dtype=tg.float32):
    return tg.empty(shape, dtype=dtype, device=GPU)


def ids(*shape):
    return empty(*shape, dtype=tg.int64)


def both_ways(function, *operands):
    """A shape stands for a tensor that needs a gradient."""
    result = function(*(empty(*each).requires_grad_() if isinstance(each, tuple) else each for each in operands))
    result = result[0] if isinstance(result, tuple) else result
    result.backward(tg.empty_like(result))
    _core.lose_gpu(GPU, True)


def products(tiling):
    _core.force_matmul_tiling(GPU, tiling)
    for (m, k, n), first, second in itertools.product([(256, 256, 256), (255, 253, 251)], (0, 1), (0, 1)):
        (empty(k, m).T if first else empty(m, k)) @ (empty(n, k).T if second else empty(k, n))
    _core.linear_activation(empty(256, 256), empty(256, 256), empty(256), "gelu")
    for dtype in (tg.bfloat16, tg.float16):
        both_ways(_core.linear_narrow, (256, 256), empty(256, 256, dtype=dtype), None)
    _core.force_matmul_tiling(GPU, None)


def long_products():
    empty(64, 16_384) @ empty(16_384, 64)


def quantised(format):
    weights, size = _core.Quantised.formats()[format]
    matrix, words = _core.Quantised(format, 256, 512), empty(256 * 512 // weights * size // 4, dtype=tg.int32)
    matrix.decode(words, ids(4))
    for rows in (1, 256):
        both_ways(matrix.linear, (rows, 512), words, None)


def attention(size):
    attend = functools.partial(F.scaled_dot_product_attention, enable_gqa=True)
    shapes = (1, 4, 256, size), (1, 2, 256, size), (1, 2, 256, size)
    both_ways(functools.partial(attend, is_causal=True), *shapes)
    both_ways(functools.partial(attend, attn_mask=empty(256, 256, dtype=tg.bool), dropout_p=0.1), *shapes)
    attend(empty(1, 4, 1, size), empty(1, 2, 2048, size), empty(1, 2, 2048, size))


def rows():
    for width in (768, 4096):
        shape, row = (64, width), (width,)
        both_ways(lambda x, w, b: F.layer_norm(x, w.shape, w, b), shape, row, row)
        both_ways(lambda x, w: F.rms_norm(x, w.shape, w), shape, row)
        both_ways(lambda x: x.softmax(-1), shape)
        both_ways(F.cross_entropy, shape, ids(64))
    both_ways(_core.rope, (1, 4, 64, 64), empty(64, 32), empty(64, 32))


def pointwise():
    both_ways(F.gelu, (64, 768))
    both_ways(functools.partial(_core.gated, activation="silu"), (64, 768), (64, 768))
    both_ways(lambda x, y: x.T + y, (64, 63), (64,))


def optimizers():
    parameters = [empty(64, 64).requires_grad_() for _ in range(12)]
    for parameter in parameters:
        parameter.grad = empty(64, 64)
    nn.utils.clip_grad_norm_(parameters, 1.0)
    tg.optim.AdamW(parameters).step()
    tg.optim.SGD(parameters, 0.1, 0.9).step()


def convolutions():
    """ResNet's first layer, a plain one, and one that halves the image."""
    for channels, side, stride in ((3, 7, 2), (128, 3, 1), (128, 3, 2)):
        convolve = functools.partial(F.conv2d, stride=stride, padding=side // 2)
        both_ways(convolve, (4, channels, 16, 16), (128, channels, side, side), (128,))


def images():
    image = (4, 64, 28, 28)
    both_ways(functools.partial(F.conv2d, padding=1, groups=64), image, (64, 1, 3, 3))
    for pool in (F.max_pool2d, F.avg_pool2d):
        both_ways(functools.partial(pool, kernel_size=3, stride=2, padding=1), image)
    for training in (True, False):
        both_ways(nn.BatchNorm2d(64).to(GPU).train(training), image)
    # So large a channel is summed in parts.
    both_ways(nn.BatchNorm2d(2).to(GPU), (4, 2, 256, 256))
    both_ways(nn.GroupNorm(8, 64).to(GPU), image)
    both_ways(functools.partial(F.unfold, kernel_size=3), image)


def cells():
    for kind in (nn.LSTM, nn.GRU, nn.RNN):
        both_ways(kind(64, 128).to(GPU), (3, 16, 64))


def scatter():
    for count in (512, 20_000):
        both_ways(F.embedding, ids(count), (1000, 64))
    for count in (1, 512):
        both_ways(lambda x, index: x.gather(1, index), (64, 512), ids(64, count))


def in_half(work, *arguments):
    _core.set_half_products(True)
    work(*arguments)
    _core.set_half_products(False)


def cases():
    """Each one's family, name and work."""
    for tiling in _core.matmul_tilings(GPU):
        yield "matmul", tiling, functools.partial(products, tiling)
    for format in _core.Quantised.formats():
        yield "matmul", "quantised", functools.partial(quantised, format)
    yield "matmul", "convolution", convolutions
    for size in HEAD_SIZES:
        yield "attention", f"head size {size}", functools.partial(attention, size)
    for tiling in _core.cooperative_tilings(GPU):
        yield "matmul", tiling, functools.partial(in_half, products, tiling)
    if _core.gpu_facts(GPU)["cooperative"]:
        yield "matmul", "cooperative, convolution", functools.partial(in_half, convolutions)
        for size in HEAD_SIZES:
            yield "attention", f"cooperative, head size {size}", functools.partial(in_half, attention, size)
    for work in (long_products, rows, pointwise, optimizers, images, cells, scatter):
        yield "other", work.__name__, work


if __name__ == "__main__":
    folder, pattern = Path(sys.argv[1]), "|".join(sys.argv[2:])
    os.environ["TAPEGRAD_GPU_SHADERS"] = str(folder)
    for family, name, work in cases():
        if not re.search(pattern, f"{family} {name}"):
            continue
        work()
        _core.lose_gpu(GPU, True)
        (place := folder / family / name.replace("/", ", ")).mkdir(parents=True, exist_ok=True)
        for path in list(folder.glob("*.wgsl")):
            path.replace(place / path.name)
