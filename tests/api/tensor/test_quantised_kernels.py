"""Matrices in ggml's blocks: their values beside the `gguf` package's, their products, and making them."""

import gguf
import numpy as np
import pytest

import tapegrad as tg
from helpers import assert_close, leaf, normal
from products import FORMATS, SCALES, forced, random_blocks, theirs
from tapegrad import _core

# The root of the mean squared error on standard normal weights.
ERRORS = {"Q8_0": 0.0056, "Q5_0": 0.044, "Q4_K": 0.073, "Q6_K": 0.0185}


def check_product(rng, format, tokens, rows, columns, device, biased=True):
    matrix, words, weight = random_blocks(rng, format, rows, columns, device)
    x, bias, grad = normal(rng, *tokens, columns), normal(rng, rows), normal(rng, *tokens, rows)
    ours, added = leaf(x, device), leaf(bias, device) if biased else None
    result = matrix.linear(ours, words, added)
    result.backward(tg.tensor(grad, dtype=tg.float32, device=device))
    assert_close(result, x @ weight.T + bias * biased, 2e-5)
    assert_close(ours.grad, grad @ weight, 2e-5)
    if biased:
        assert_close(added.grad, grad.reshape(-1, rows).sum(0))


def test_the_formats_are_ggmls():
    assert {name: gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]] for name in SCALES} == FORMATS
    with pytest.raises(ValueError, match="IQ2_XXS is not supported"):
        _core.Quantised("IQ2_XXS", 1, 256)


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_decodes_to_the_same_bits(format, device, rng):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    # Zeros, subnormals and the largest, more often than by chance.
    scales = np.concatenate([every[np.isfinite(every)], np.repeat(np.float16([0, -0.0, 6e-8, -3e-6, 65504]), 2000)])
    matrix, words, expected = random_blocks(rng, format, 67, 3 * FORMATS[format][0], device, scales)
    ids = rng.integers(0, 67, (2, 5))
    for found, wanted in (
        (matrix.decode(words, None), expected),
        (matrix.decode(words, tg.tensor(ids, device=device)), expected[ids]),
    ):
        bits = np.uint32 if device == "cpu" else np.float32
        np.testing.assert_array_equal(found.cpu().numpy().view(bits), wanted.view(bits))


@pytest.mark.parametrize("format", FORMATS)
def test_products_of_a_few_rows(format, device, rng):
    # On a GPU each number of rows is a shader to compile, so only one format has them all.
    for tokens in range(1, 10) if device == "cpu" or format == "Q4_K" else (3,):
        check_product(rng, format, (tokens,), 37, 3 * FORMATS[format][0], device, biased=bool(tokens % 2))


@pytest.mark.parametrize("format", FORMATS)
def test_products_of_many_rows(format, device, rng):
    block = FORMATS[format][0]
    sizes = [((3, 15), 131, 5 * block), ((17,), 1, block), ((130,), 33, 768), ((16,), 1030, block)]
    for tokens, rows, columns in sizes[: 4 if device == "cpu" else 1]:
        check_product(rng, format, tokens, rows, columns, device, biased=rows != 33)


@pytest.mark.parametrize("format", ["Q5_0", "Q6_K"])
@pytest.mark.parametrize("tokens", [1, 11])
def test_long_depths_forward_and_backward(format, tokens, device, rng):
    check_product(rng, format, (tokens,), 5, 49 * 256, device)
    check_product(rng, format, (tokens,), 12_301, FORMATS[format][0], device)


@pytest.mark.slow
def test_every_tiling_of_a_gpu(gpu, rng):
    for tiling in _core.matmul_tilings(gpu):
        with forced(gpu, tiling):
            check_product(rng, "Q8_0", (133,), 131, 160, gpu)


def test_strided_empty_and_wide_inputs_and_second_derivatives(rng):
    matrix, words, weight = random_blocks(rng, "Q4_0", 7, 64, "cpu")
    x = normal(rng, 64, 12)
    assert_close(matrix.linear(leaf(x).T, words, None), x.T @ weight.T, 2e-5)
    assert_close(matrix.linear(leaf(x.T, dtype=tg.float64), words, None), x.T @ weight.T, 1e-12)
    assert matrix.linear(tg.zeros(0, 64), words, None).shape == (0, 7)
    (slope,) = tg.autograd.grad(matrix.linear(ours := leaf(x.T), words, None).square().sum(), ours, create_graph=True)
    slope.sum().backward()
    assert_close(ours.grad, 2 * np.ones((12, 64)) @ weight.T @ weight, 4e-5)


def test_what_does_not_fit_is_refused(rng):
    matrix, words, _ = random_blocks(rng, "Q8_0", 4, 32, "cpu")
    with pytest.raises(RuntimeError, match="contiguous int32"):
        matrix.decode(words[1:], None)
    with pytest.raises(RuntimeError, match="does not fit"):
        matrix.linear(tg.zeros(2, 64), words, None)
    with pytest.raises(IndexError):
        matrix.decode(words, tg.tensor([4]))
    with pytest.raises(ValueError, match="whole blocks"):
        _core.Quantised("Q4_K", 4, 96)


def encoded(format, weights):
    words = _core.Quantised(format, *weights.shape).encode(tg.tensor(weights, dtype=tg.float32))
    return words.numpy().view(np.uint8)[: weights.size // FORMATS[format][0] * FORMATS[format][1]]


def round_trip(format, weights):
    return theirs(format, encoded(format, weights), len(weights))


@pytest.mark.parametrize("format", ERRORS)
@pytest.mark.parametrize("scale", [1, 0.02, 3000])
def test_encoding_is_as_near_as_the_format_allows(format, scale, rng):
    weights = normal(rng, 65, 512) * scale
    assert np.sqrt(np.mean((round_trip(format, weights) - weights) ** 2)) < ERRORS[format] * scale
    # So a matrix may be encoded in pieces.
    pieces = [encoded(format, weights[:3]), encoded(format, weights[3:])]
    np.testing.assert_array_equal(np.concatenate(pieces), encoded(format, weights))


def test_q8_0_has_ggmls_bits(rng):
    weights = (normal(rng, 64, 96) * 10.0 ** rng.integers(-6, 4, (64, 1))).astype(np.float32)
    # Ties, and a block of zeros.
    weights[0, :32], weights[1, :32] = [127, *np.arange(-15, 16) + 0.5], 0
    expected = gguf.quantize(weights, gguf.GGMLQuantizationType.Q8_0)
    np.testing.assert_array_equal(encoded("Q8_0", weights), expected.reshape(-1))


@pytest.mark.parametrize("format", ERRORS)
def test_encoding_at_the_edges(format, rng):
    assert not round_trip(format, np.zeros((1, 256))).any()
    constants = np.array([[1.0], [-1.0], [0.37], [-65504], [65504]]) * np.ones(256)
    np.testing.assert_allclose(round_trip(format, constants), constants, rtol=2e-3)
    spike = np.eye(256)[[0, 100, 255]] * [[5], [-5], [0.01]]
    np.testing.assert_allclose(round_trip(format, spike), spike, atol=0.02)
    # No float16 scale is that small, and nothing may overflow on the way to zero.
    for tiny in (1e-12, 1e-30, 1e-38, 1e-44):
        assert np.abs(round_trip(format, normal(rng, 2, 256) * tiny)).max() <= 10 * tiny
    for bad in (np.nan, np.inf, -np.inf, 1e5):
        with pytest.raises(ValueError, match="cannot hold"):
            encoded(format, np.where(np.arange(256) == 77, bad, 1.0)[None])
