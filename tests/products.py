"""Operands for matrix products, and control over how a GPU cuts them up."""

import contextlib

import gguf
import numpy as np

import tapegrad as tg
from tapegrad import _core

FORMATS = _core.Quantised.formats()
# Where in a block its float16 scales start.
SCALES = {
    **{"Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q8_0": [0], "Q2_K": [80, 82], "Q3_K": [108]},
    **{"Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208], "IQ4_NL": [0], "IQ4_XS": [0]},
}


def on(device, array, transposed=False, dtype=tg.float32):
    if transposed:
        return tg.tensor(array.swapaxes(-1, -2).copy(), dtype=dtype, device=device).mT
    return tg.tensor(array, dtype=dtype, device=device)


def theirs(format, data, rows):
    return gguf.dequantize(data.reshape(rows, -1), gguf.GGMLQuantizationType[format])


def random_blocks(rng, format, rows, columns, device, scales=None):
    """A reader, its words, and the matrix as `gguf` decodes it."""
    weights, size = FORMATS[format]
    data = rng.integers(0, 256, (rows * columns // weights, size), np.uint8)
    for at in SCALES[format]:
        drawn = rng.uniform(-0.01, 0.01, len(data)) if scales is None else rng.choice(scales, len(data))
        data[:, at : at + 2] = drawn.astype(np.float16)[:, None].view(np.uint8)
    words = np.pad(data.reshape(-1), (0, -data.size % 4)).view(np.int32)
    return _core.Quantised(format, rows, columns), tg.tensor(words, device=device), theirs(format, data, rows)


@contextlib.contextmanager
def forced(device, tiling):
    _core.force_matmul_tiling(device, tiling)
    try:
        yield
    finally:
        _core.force_matmul_tiling(device, None)


@contextlib.contextmanager
def with_speeds(device, speeds):
    """As if the tilings had been timed so. Where all are 0, their nominal speeds serve."""
    before = _core.matmul_speeds(device)
    _core.set_matmul_speeds(device, speeds)
    try:
        yield
    finally:
        _core.set_matmul_speeds(device, before)
