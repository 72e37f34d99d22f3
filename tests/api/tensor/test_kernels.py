"""The kernels against NumPy at sizes that cross their tiles, blocks, tasks and launches."""

import numpy as np
import pytest

import reference
import tapegrad as tg
from helpers import assert_close, leaf, normal, values
from tapegrad.nn import functional as F


@pytest.mark.parametrize("form", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (7, 17, 33), (97, 65, 49), (50, 801, 19), (13, 40, 1300), (2, 70_000, 3)], ids=str
)
def test_matmul(sizes, form, device, rng):
    rows, depth, columns = sizes
    arrays = normal(rng, rows, depth), normal(rng, depth, columns)
    a, b = (leaf(x.T, device).T if flag == "t" else leaf(x, device) for x, flag in zip(arrays, form, strict=True))
    grad, product = normal(rng, rows, columns), a @ b
    assert_close(product, arrays[0] @ arrays[1])
    a_grad, b_grad = tg.autograd.grad(product, [a, b], leaf(grad, device))
    assert_close(a_grad, grad @ arrays[1].T)
    assert_close(b_grad, arrays[0].T @ grad)


def test_matmul_at_every_ragged_edge_of_the_cpu_tiles(rng):
    for rows in range(1, 20):
        for columns in (*range(1, 51), 96, 97):
            x, weight, bias = normal(rng, rows, 19), normal(rng, columns, 19), normal(rng, columns)
            assert_close(F.linear(leaf(x), leaf(weight), leaf(bias)), x @ weight.T + bias)


@pytest.mark.parametrize("shape", [(1, 1), (300, 37), (70, 260), (5, 3001)], ids=str)
def test_layer_norm(shape, device, rng):
    x, weight, bias, grad = normal(rng, *shape), normal(rng, shape[1]), normal(rng, shape[1]), normal(rng, *shape)
    tensors = [leaf(array, device) for array in (x, weight, bias)]
    result = F.layer_norm(tensors[0], shape[1:], *tensors[1:])
    result.backward(leaf(grad, device))
    unit, scaled = reference.layer_norm(x), grad * weight
    centred = scaled - scaled.mean(1, keepdims=True) - unit * (scaled * unit).mean(1, keepdims=True)
    assert_close(result, unit * weight + bias)
    assert_close(tensors[0].grad, centred / np.sqrt(x.var(1, keepdims=True) + 1e-5))
    assert_close(tensors[1].grad, (grad * unit).sum(0))
    assert_close(tensors[2].grad, grad.sum(0))


@pytest.mark.parametrize("shape", [(1, 1), (300, 65), (9, 260), (3, 50_257)], ids=str)
def test_softmax_and_cross_entropy(shape, device, rng):
    logits, targets = normal(rng, *shape) * 4, rng.integers(0, shape[1], shape[0])
    targets[1::7] = -100
    tensor, scored = leaf(logits, device), targets >= 0
    assert_close(tensor.softmax(1), reference.softmax(logits), 1e-6)
    loss = F.cross_entropy(tensor, tg.tensor(targets, device=device), reduction="sum")
    loss.backward()
    assert_close(loss, reference.cross_entropy_rows(logits, targets).sum(), 1e-6)
    assert_close(
        tensor.grad, (reference.softmax(logits) - (np.arange(shape[1]) == targets[:, None])) * scored[:, None], 2e-6
    )


@pytest.mark.parametrize(("ids", "rows", "width"), [(5000, 7, 3), (300, 1000, 300)])
def test_embedding(ids, rows, width, device, rng):
    indices, table, grad = rng.integers(0, rows, ids), normal(rng, rows, width), normal(rng, ids, width)
    weight = leaf(table, device)
    result = F.embedding(tg.tensor(indices, device=device), weight)
    result.backward(leaf(grad, device))
    assert_close(result, table[indices], 0)
    assert_close(weight.grad, reference.index_add(np.zeros_like(table), 0, indices, grad))


@pytest.mark.parametrize("shape", [(3, 40_000), (40_000, 3), (700, 600), (30, 50, 40)], ids=str)
def test_reductions(shape, device, rng):
    array = np.round(normal(rng, *shape) * 3)
    tensor = leaf(array, device)
    for dim in (None, *range(len(shape))):
        assert_close(tensor.sum(dim), array.sum(dim), 0)
        assert_close(tensor.amin(dim), array.min(dim), 0)
        assert_close(tensor.argmax(dim), array.argmax(dim), 0)


@pytest.mark.parametrize("shape", [(1, 1), (5, 1000), (3001, 2)], ids=str)
def test_sorting_and_running_sums(shape, device, rng):
    array = np.round(normal(rng, *shape) * 3)
    for dim in (0, 1):
        assert_close(leaf(array, device).cumsum(dim), array.cumsum(dim), 0)
        assert_close(leaf(array, device).argsort(dim, descending=True), np.argsort(-array, dim, kind="stable"), 0)


def test_scatter_keeps_the_last_of_repeated_indices(device, rng):
    indices, expected = rng.integers(0, 50, 2500), np.zeros(60, int)
    expected[indices] = np.arange(2500)
    table = tg.zeros(60, dtype=tg.int64, device=device)
    table[indices] = tg.arange(2500, device=device)
    assert_close(table, expected, 0)


def test_sine_cosine_and_remainder_stay_exact_for_large_arguments(device, rng):
    x = (rng.choice([-1, 1], 5000) * np.geomspace(1e-3, 1e30, 5000)).astype(np.float32).astype(np.float64)
    assert_close(leaf(x, device).sin(), np.sin(x), 2e-7)
    assert_close(leaf(x, device).cos(), np.cos(x), 2e-7)
    assert_close(leaf(x, device).fmod(0.75), np.fmod(x, 0.75), 0)


def test_pointwise_across_blocks(device, rng):
    a, b = normal(rng, 37, 5, 211), normal(rng, 211, 1, 37)
    assert_close(leaf(a, device) * leaf(b, device).permute(2, 1, 0), a * b.transpose(2, 1, 0), 1e-7)


@pytest.mark.parametrize(
    ("function", "exact", "low", "high", "relative"),
    [
        (tg.exp, np.exp, -86, 88.7, 3e-7),
        (tg.tanh, np.tanh, -12, 12, 4e-7),
        (tg.erf, reference.erf, -6, 6, 4e-7),
        (tg.sigmoid, reference.sigmoid, -80, 80, 4e-7),
        (tg.log1p, np.log1p, -0.99, 9, 5e-7),
        (tg.expm1, np.expm1, -20, 20, 4e-7),
        (tg.atan, np.arctan, -50, 50, 4e-7),
        (F.gelu, reference.gelu, -8, 8, 4e-6),
    ],
    ids=["exp", "tanh", "erf", "sigmoid", "log1p", "expm1", "atan", "gelu"],
)
def test_relative_accuracy_holds_in_the_tails_and_near_zero(function, exact, low, high, relative, device):
    tiny = np.geomspace(1e-20, 0.9, 500)
    x = np.concatenate([np.linspace(low, high, 20_001), tiny, -tiny]).astype(np.float32).astype(np.float64)
    # WGSL allows its exp an error of 3 + 2|x| units in the last place.
    allowed = (
        relative if device == "cpu" else relative + 2**-23 * (3 + 2 * np.maximum(abs(x), x * x * (function is F.gelu)))
    )
    assert np.all(abs(values(function(leaf(x, device))) - exact(x)) <= allowed * abs(exact(x)))


def test_round_takes_halves_to_the_even_side(device):
    x = np.append(np.arange(-40, 40) / 4, [0.49999997, 2**23 - 0.5, 2**23 + 1, 3e38, -np.inf, np.nan]).astype("f")
    np.testing.assert_array_equal(tg.tensor(x, device=device).round().cpu().numpy(), np.round(x))


@pytest.mark.parametrize("dtype", [tg.float16, tg.bfloat16], ids=str)
def test_narrowing_on_the_gpu_rounds_as_the_cpu_does(dtype, gpu, rng):
    bits = rng.integers(0, 2**32, 50_000, dtype=np.uint32)
    ties = (bits & 0xFFFFF000) | 0x1000, (bits & 0xFFFF0000) | 0x8000
    numbers = tg.from_numpy(np.concatenate([bits, *ties]).view(np.float32))
    np.testing.assert_array_equal(numbers.to(gpu).to(dtype).float().cpu().numpy(), numbers.to(dtype).float().numpy())


def test_logarithms_are_exact_at_whole_powers(device):
    assert (2.0 ** tg.arange(-30, 60, device=device)).log2().tolist() == [*range(-30, 60)]
    assert tg.tensor([10.0**power for power in range(11)], device=device).log10().tolist() == [*range(11)]
