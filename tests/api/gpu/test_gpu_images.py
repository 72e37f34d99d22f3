"""The GPU's convolution, pooling, BatchNorm and GroupNorm, against the CPU's in float64, and what they cost."""

import functools

import numpy as np
import pytest

import tapegrad as tg
from helpers import assert_close, leaf, normal, values
from tapegrad import nn
from tapegrad.nn import functional as F


def both_ways(function, arrays, device, dtype):
    """The results, and then each input's gradient under a random cotangent that any float holds."""
    inputs = [leaf(array, device, dtype) for array in arrays]
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    cotangent = np.random.default_rng(1).integers(-8, 9, tuple(results[0].shape)) / 4
    results[0].backward(tg.tensor(cotangent, dtype=results[0].dtype, device=device))
    return [values(each) for each in (*results, *(each.grad for each in inputs))]


def assert_like_the_cpu(function, arrays, gpu, dtype=tg.float32, tolerance=1e-5):
    arrays = [values(tg.tensor(array, dtype=dtype)) for array in arrays]
    found, expected = both_ways(function, arrays, gpu, dtype), both_ways(function, arrays, "cpu", tg.float64)
    for one, other in zip(found, expected, strict=True):
        assert_close(one, other, tolerance)


def batch_norm(training, x, weight, bias):
    mean, variance = (tg.linspace(0.5, end, x.size(1)).to(x.device, x.dtype) for end in (-1, 2))
    return F.batch_norm(x, mean, variance, weight, bias, training, 0.25), mean, variance


# Interleaved channels, ragged planes, one team a channel, and many.
@pytest.mark.parametrize("shape", [(37, 70), (700, 3), (5, 19, 3), (3, 5, 7, 7), (2, 3, 2, 3, 4), (9, 1, 64, 72)])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(shape, training, gpu, rng):
    arrays = normal(rng, *shape) * 2 + 1, normal(rng, shape[1]), normal(rng, shape[1])
    assert_like_the_cpu(functools.partial(batch_norm, training), arrays, gpu)


@pytest.mark.parametrize(("shape", "groups"), [((3, 6, 5), 2), ((2, 4, 6, 6), 4), ((1, 2, 190, 190), 1)])
def test_group_norm(shape, groups, gpu, rng):
    arrays = normal(rng, *shape) + 3, normal(rng, shape[1]), normal(rng, shape[1])
    assert_like_the_cpu(lambda x, weight, bias: F.group_norm(x, groups, weight, bias), arrays, gpu)


@pytest.mark.parametrize("shape", [(4, 4, 8, 8), (16, 4, 64, 64)])
def test_statistics_survive_an_offset_an_outlier_a_constant_and_an_infinity(shape, gpu, rng):
    x = normal(rng, *shape)
    x[:, 0], x[:, 1] = x[:, 0] + 1e5, 1234.567
    x[0, 2, 0, 0], x[1, 3, 1, 1] = 1e6, np.inf
    x = x.astype(np.float32)
    mean, variance, weight = (tg.ones(4, device=gpu) for _ in range(3))
    F.batch_norm(tg.tensor(x, device=gpu), mean, variance, weight, weight * 0, True, 1.0)
    np.testing.assert_allclose(values(mean), x.mean((0, 2, 3), np.float64), rtol=1e-5)
    np.testing.assert_allclose(values(variance), [*x[:, :3].var((0, 2, 3), np.float64, ddof=1), np.nan], rtol=1e-5)


def test_a_plain_average_of_all_batches(gpu, rng):
    layer, batches = nn.BatchNorm1d(3, momentum=None).to(gpu), normal(rng, 3, 5, 3)
    for batch in batches:
        layer(tg.tensor(batch, dtype=tg.float32, device=gpu))
    assert_close(layer.running_mean, batches.mean((0, 1)))
    assert_close(layer.running_var, batches.var(1, ddof=1).mean(0))


def test_batch_norm_remembers_nothing_after_an_error(gpu):
    layer, x = nn.BatchNorm1d(3).to(gpu), tg.rand(5, 3, device=gpu)
    layer(x)
    before = [each.tolist() for each in layer.buffers()]
    layer(x[tg.tensor([0, 1, 9], device=gpu)])
    with pytest.raises(IndexError):
        tg.gpu.synchronize()
    assert [each.tolist() for each in layer.buffers()] == before


def random_pools(rng, axes):
    """A size, and pooling of each kind for it."""
    kernel, stride, dilation = (rng.integers(1, most + 1, axes) for most in (4, 3, 2))
    size = (kernel - 1) * dilation + rng.integers(2, 9, axes)
    window = kernel.tolist(), stride.tolist(), rng.integers(0, kernel // 2 + 1).tolist()
    ceil_mode, with_padding = (rng.random(2) < 0.5).tolist()
    divisor, wanted = [-3] * (axes > 1 and rng.random() < 0.3), rng.integers(1, 12, axes).tolist()
    return size.tolist(), [
        lambda x: getattr(F, f"max_pool{axes}d")(x, *window, dilation.tolist(), ceil_mode, True),
        lambda x: getattr(F, f"avg_pool{axes}d")(x, *window, ceil_mode, with_padding, *divisor),
        lambda x: getattr(F, f"adaptive_max_pool{axes}d")(x, wanted, True),
        lambda x: getattr(F, f"adaptive_avg_pool{axes}d")(x, wanted),
    ]


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_pooling_of_random_geometries_with_ties_and_nans(axes, gpu, rng):
    for _ in range(12):
        size, pools = random_pools(rng, axes)
        x = rng.choice([-np.inf, -1, 0, 1, 2, np.nan], (2, 3, *size), p=[0.04, 0.3, 0.3, 0.2, 0.15, 0.01])
        for pool in pools:
            assert_like_the_cpu(pool, [x], gpu)


def test_a_large_window_is_shared_by_many_threads(gpu, rng):
    x = rng.integers(0, 50, (1, 3, 270, 301)).astype(np.float64)
    x[0, 1, 100, 7] = x[0, 1, 200, 3] = np.nan
    for size in (1, (5, 9)):
        assert_like_the_cpu(functools.partial(F.adaptive_max_pool2d, output_size=size, return_indices=True), [x], gpu)
        assert_like_the_cpu(functools.partial(F.adaptive_avg_pool2d, output_size=size), [x], gpu)
