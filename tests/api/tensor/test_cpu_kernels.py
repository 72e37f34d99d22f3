"""The kernels that only the CPU has, against their float64 composites, at sizes that cross their blocks and tasks."""

import contextlib

import numpy as np
import pytest

import tapegrad as tg
from helpers import assert_close, leaf, normal, values
from tapegrad import _core
from tapegrad.nn import functional as F


@contextlib.contextmanager
def threads(count):
    usual = tg.get_num_threads()
    tg.set_num_threads(count)
    try:
        yield
    finally:
        tg.set_num_threads(usual)


def results_and_gradients(function, arrays, dtype=tg.float32, second=False):
    inputs, rng = [leaf(array, dtype=dtype) for array in arrays], np.random.default_rng(1)
    results = function(*inputs)
    results = list(results) if isinstance(results, tuple | list) else [results]
    seeds = [leaf(normal(rng, *result.shape), dtype=dtype) for result in results]
    grads = tg.autograd.grad(results, inputs, seeds, create_graph=second)
    if second:
        total = sum((grad * leaf(normal(rng, *grad.shape), dtype=dtype)).sum() for grad in grads)
        grads = tg.autograd.grad(total, [*inputs, *seeds], materialize_grads=True)
    return [values(tensor) for tensor in (*results, *grads)]


def check(function, *arrays, second=False):
    """Also that the bits are the same for any number of threads."""
    with threads(1):
        found = results_and_gradients(function, arrays, second=second)
    for actual, expected in zip(found, results_and_gradients(function, arrays, tg.float64, second), strict=True):
        assert_close(actual, expected)
    for count in (3, 16):
        with threads(count):
            for again, first in zip(results_and_gradients(function, arrays, second=second), found, strict=True):
                np.testing.assert_array_equal(again, first)


@pytest.mark.parametrize("form", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize(
    "sizes", [(1, 2100, 37), (4, 77, 9), (301, 45, 2), (31, 300, 64), (420, 1100, 70), (100, 257, 600)], ids=str
)
@pytest.mark.slow
def test_matmul_by_every_route(sizes, form, rng):
    rows, depth, columns = sizes
    a, b = normal(rng, 2, rows, depth), normal(rng, 2, depth, columns)
    stored = [x.swapaxes(1, 2) if flag == "t" else x for x, flag in zip((a, b), form, strict=True)]
    check(lambda a, b: (a.mT if form[0] == "t" else a) @ (b.mT if form[1] == "t" else b), *map(np.copy, stored, "CC"))


@pytest.mark.parametrize(
    "sizes",
    [(48, 512, 96), (150, 4096, 33), (20, 514, 20), (1100, 500, 400), (200, 600, 700)],
    ids=["in place", "in eight parts", "in odd parts", "in two bands", "kept for three blocks"],
)
def test_a_weights_gradient_by_every_route(sizes, rng):
    rows, depth, columns = sizes
    check(lambda a, b: a.T @ b, normal(rng, depth, rows), normal(rng, depth, columns))


@pytest.mark.parametrize(("batch", "shared"), [(1, 4), (3, 4), (3, 2)])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_attention_on_the_parts_of_one_projection(batch, shared, order, rng):
    """In the usual order their gradients are written side by side, and never joined."""

    def attended(x):
        parts = (x * 2).split([4 * 8, shared * 8, shared * 8], 2)
        query, key, value = (parts[at].view(batch, 40, -1, 8).transpose(1, 2) for at in order)
        return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True), key * 3

    projection = normal(rng, batch, 40, (4 + 2 * shared) * 8)
    check(attended, projection)
    check(lambda x: attended(x)[0], projection)


def test_a_gradient_that_is_split_and_joined_again_is_not_the_callers_own():
    x, seed = leaf(np.ones((2, 5))), tg.arange(10.0).view(2, 5)
    for _ in range(2):
        tg.cat(x.split([2, 0, 3], 1), 1).backward(seed)
    assert (x.grad.tolist(), seed.sum().item()) == ((2 * np.arange(10).reshape(2, 5)).tolist(), 45)


@pytest.mark.parametrize("width", [7, 24, 32, 64, 100, 130, 1100])
@pytest.mark.parametrize("norm", [F.rms_norm, F.layer_norm])
@pytest.mark.slow
def test_norms_of_short_and_long_rows(norm, width, rng):
    check(lambda x, weight: norm(x, (width,), weight, eps=1e-5), normal(rng, 333, width), normal(rng, width))
    check(lambda x: norm(x, (width,), eps=1e-5), normal(rng, 333, width))


@pytest.mark.parametrize("rows", [1, 3, 50])
def test_a_bias_and_an_activation_follow_every_route(rows, rng):
    for outputs in (1, 2, 70):
        check(F.linear_activation, normal(rng, rows, 1100), normal(rng, outputs, 1100), normal(rng, outputs))


def random_convolution(rng):
    kernel, stride, dilation, padding = (tuple(rng.integers(low, 4, 2).tolist()) for low in (1, 1, 1, 0))
    groups, inputs, outputs, batch = rng.integers(1, [4, 20, 20, 4]).tolist()
    size = [
        max(d * (k - 1) + 1 - 2 * p, 1) + rng.integers(12) for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    shapes = (batch, groups * inputs, *size), (groups * outputs, inputs, *kernel), (groups * outputs,)
    return {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}, shapes


@pytest.mark.parametrize("seed", range(40))
def test_convolution_of_any_geometry(seed):
    rng = np.random.default_rng(seed)
    options, shapes = random_convolution(rng)
    check(lambda *inputs: F.conv2d(*inputs, **options), *(normal(rng, *shape) for shape in shapes), second=seed < 10)


@pytest.mark.parametrize(
    ("images", "weight", "options"),
    [
        ((8, 1, 28, 28), (20, 1, 3, 3), {"padding": 1}),
        ((3, 130, 7, 7), (270, 130, 3, 3), {"padding": 1}),
        ((2, 3, 70, 70), (9, 3, 7, 7), {"padding": 3, "stride": 2}),
        ((5, 40, 1, 1), (30, 40, 1, 1), {}),
        ((4, 10, 20, 19), (10, 1, 3, 3), {"padding": 1, "groups": 10}),
        ((2, 6, 33, 35), (12, 1, 5, 3), {"padding": 2, "groups": 6, "stride": 2}),
    ],
    ids=["partial sums", "slabs", "stem", "single pixels", "depthwise", "depthwise with a stride"],
)
def test_convolution_across_blocks(images, weight, options, rng):
    arrays = normal(rng, *images), normal(rng, *weight), normal(rng, weight[0])
    check(lambda *inputs: F.conv2d(*inputs, **options), *arrays)


def test_transposed_convolution(rng):
    arrays = normal(rng, 2, 18, 9, 10), normal(rng, 18, 11, 4, 3), normal(rng, 22)
    for second in (False, True):
        check(lambda *inputs: F.conv_transpose2d(*inputs, (2, 3), 1, (1, 2), 2), *arrays, second=second)


@pytest.mark.parametrize("shape", [(2, 3, 4), (70, 5, 7, 7), (3, 2, 50, 50)], ids=str)
def test_batch_norm(shape, rng):
    arrays = normal(rng, *shape), normal(rng, shape[1]), normal(rng, shape[1])
    for second in (False, True):
        check(lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, True), *arrays, second=second)


def test_batch_norm_keeps_its_digits_under_a_large_offset():
    x, mean, variance = tg.arange(10_000.0, 10_004).view(1, 1, 4), tg.zeros(1), tg.zeros(1)
    assert_close(F.batch_norm(x, mean, variance, None, None, True, 1.0), [[[-1.3416, -0.4472, 0.4472, 1.3416]]], 1e-4)
    assert_close(tg.cat([mean / 10_001.5, variance]), [1, 5 / 3], 1e-6)


@pytest.mark.parametrize("geometry", [(2,), (3, 2, 1), (3, 1, 1, 2), ((2, 5), (1, 3), 1, 1, True)], ids=str)
def test_max_pool_takes_the_first_of_ties_and_of_nans(geometry, rng):
    x = np.round(normal(rng, 30, 4, 13, 17))
    check(lambda x: F.max_pool2d(x, *geometry), x)
    x[rng.random(x.shape) < 0.1], x[0] = np.nan, -np.inf
    found, expected = (F.max_pool2d(leaf(x, dtype=t), *geometry, return_indices=True) for t in (tg.float32, tg.float64))
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(values(actual), values(wanted))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (5, 3, 19), (3, 70, 100)], ids=str)
@pytest.mark.parametrize("gates", [3, 4], ids=["gru", "lstm"])
def test_recurrence(gates, sizes, reverse, rng):
    steps, batch, size = sizes
    state = [normal(rng, batch, size) for _ in range(gates - 2)]
    arrays = normal(rng, steps, batch, gates * size), normal(rng, gates * size, size) / 8, normal(rng, gates * size)

    def run(from_input, weight, bias, *state):
        return _core.recurrence("GRU" if gates == 3 else "LSTM", from_input, state, weight, bias, reverse)

    check(run, *arrays, *state)
    check(run, *arrays, *state, second=True)
    check(lambda *inputs: run(*inputs)[-1], *arrays, *state)


def test_attention_with_few_long_heads(rng):
    arrays = normal(rng, 1, 4, 70, 7), normal(rng, 1, 2, 3100, 7), normal(rng, 1, 2, 3100, 5)
    for window in (None, 50, 2500):
        check(lambda *inputs, w=window: _core.attention(*inputs, None, None, True, 0.0, True, 3030, w, None), *arrays)


def test_sums_and_transposed_copies(rng):
    x = normal(rng, 70, 3, 1100)
    check(lambda x: (x.sum(0), x.sum((0, 1)), x.sum(2), x.sum()), x)
    for order in ((2, 1, 0), (1, 2, 0), (2, 0, 1)):
        assert_close(leaf(x).permute(order).contiguous(), x.transpose(order), 0)


def test_logarithm_sine_and_cosine_to_the_last_digits():
    positive = np.concatenate([np.geomspace(1e-44, 3e38, 50_000), np.linspace(0.5, 2, 50_001)]).astype(np.float32)
    np.testing.assert_allclose(values(tg.from_numpy(positive).log()), np.log(positive.astype(np.float64)), rtol=2e-7)
    near_zeros = np.arange(-4200, 4200) * np.pi / 2
    angles = np.concatenate([np.linspace(-7000, 7000, 100_001), near_zeros, [1e-30]]).astype(np.float32)
    for name in ("sin", "cos"):
        found, expected = getattr(tg.from_numpy(angles), name)(), getattr(np, name)(angles.astype(np.float64))
        np.testing.assert_allclose(values(found), expected, rtol=3e-7)
    special = tg.tensor([0.0, -0.0, -1.0, np.inf, np.nan])
    np.testing.assert_array_equal(values(special.log()), [-np.inf, -np.inf, np.nan, np.inf, np.nan])
    assert np.signbit(values(special.sin())[:2]).tolist() == [False, True]
    assert special.cos()[3:].isnan().all()


def test_medium_precision_rounds_operands_only_where_the_cpu_has_the_instructions(rng):
    a, b = leaf(normal(rng, 50, 301)), leaf(normal(rng, 301, 70))
    exact = values(a @ b)
    tg.set_float32_matmul_precision("medium")
    try:
        assert tg.get_float32_matmul_precision() == "medium"
        found = a @ b
    finally:
        tg.set_float32_matmul_precision("highest")
    assert_close(found, values(a.bfloat16()) @ values(b.bfloat16()) if _core.has_bfloat16_products() else exact)
    np.testing.assert_array_equal(values(a @ b), exact)


def test_an_unknown_matmul_precision_changes_nothing():
    with pytest.warns(UserWarning, match="highest, high or medium"):
        tg.set_float32_matmul_precision("low")
    assert tg.get_float32_matmul_precision() == "highest"


def test_an_outlier_that_comes_first_does_not_blur_batch_norms_mean(rng):
    x, mean = normal(rng, 64, 1, 32, 32) / 128, tg.zeros(1)
    x[0, 0, 0, 0] = 1e4
    F.batch_norm(leaf(x), mean, tg.ones(1), None, None, True, 1.0)
    assert mean.item() == pytest.approx(x.mean(), rel=1e-5)


@pytest.mark.parametrize("name", ["stride", "dilation"])
def test_a_convolution_does_not_store_padding_that_no_window_reads(name, rng):
    options = {name: 100_000, "padding": 100_000}
    check(lambda x, weight: F.conv2d(x, weight, **options), normal(rng, 1, 1, 4, 4), normal(rng, 1, 1, 3, 3))


def test_a_pointwise_result_has_its_own_strides():
    assert (tg.zeros(4, 6)[:1, :3] + 1).stride() == (3, 1)


@pytest.mark.parametrize(("shape", "groups"), [((2, 6, 5), 3), ((3, 4, 33, 41), 1), ((5, 7, 2, 2), 7)], ids=str)
def test_group_norm(shape, groups, rng):
    arrays = normal(rng, *shape) + 3, normal(rng, shape[1]), normal(rng, shape[1])
    for second in (False, True):
        check(lambda x, weight, bias: F.group_norm(x, groups, weight, bias), *arrays, second=second)
    check(lambda x, bias: F.group_norm(x, groups, None, bias), *arrays[::2])


def test_batch_norm_of_rows(rng):
    arrays = normal(rng, 70, 300) + 5, normal(rng, 300), normal(rng, 300)
    check(lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, True), *arrays)


@pytest.mark.parametrize("shape", [(9, 300), (3, 5, 7, 9)], ids=str)
def test_batch_norm_by_running_statistics(shape, rng):
    mean, variance, *parameters = (normal(rng, shape[1]) for _ in range(4))

    def evaluate(x, weight, bias):
        return F.batch_norm(x, tg.tensor(mean).to(x), tg.tensor(abs(variance)).to(x), weight, bias)

    for second in (False, True):
        check(evaluate, normal(rng, *shape), *parameters, second=second)


@pytest.mark.parametrize("shape", [(1, 1, 16), (3, 21, 7, 43), (2, 3000, 17)], ids=str)
@pytest.mark.parametrize("function", [tg.softmax, tg.log_softmax])
def test_softmax_down_columns(function, shape, rng):
    for second in (False, True):
        check(lambda x: function(x, 1), normal(rng, *shape) * 3, second=second)
    odd = tg.tensor([[-np.inf, np.nan, -np.inf, np.inf], [1, 1, -np.inf, 1]]).repeat(1, 4)
    np.testing.assert_array_equal(values(function(odd, 0)), values(function(odd.T.contiguous(), 1).T))


@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 2)], ids=str)
def test_flip(dims, rng):
    x = normal(rng, 40, 30, 37)
    np.testing.assert_array_equal(values(leaf(x).flip(dims)), np.flip(x, dims))
    check(lambda x: x.transpose(0, 1).flip(dims) ** 2, x, second=True)


def test_powers_logarithms_and_remainders_are_within_one_rounding(rng):
    """Over every exponent of float32, and at each special value."""
    odd = np.float32([0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e-42, 3e38, -3e38, np.inf, -np.inf, np.nan])
    any_bits = rng.integers(0, 2**32, (2, 50_000), dtype=np.uint32).view(np.float32)
    usual = rng.standard_normal((2, 50_000), dtype=np.float32) * 10
    pairs = [np.stack(np.meshgrid(odd, odd)).reshape(2, -1), any_bits, usual, usual.round(), [any_bits[0], usual[1]]]
    a, b = np.concatenate(pairs, 1)
    x, y = tg.tensor(a), tg.tensor(b)
    with np.errstate(all="ignore"):
        a, b = a.astype(np.float64), b.astype(np.float64)
        for found, exact in ((x**y, a**b), (x.log2(), np.log2(a)), (x.log10(), np.log10(a)), (x.exp2(), 2**a)):
            np.testing.assert_allclose(values(found), exact.astype(np.float32), rtol=2**-23, atol=2e-45)
            is_held = exact == exact.astype(np.float32)
            assert (values(found) == exact)[is_held].all()
            assert (np.signbit(values(found)) == np.signbit(exact))[is_held].all()
        np.testing.assert_array_equal(values(x.fmod(y)), np.fmod(a, b))


NARROW_SIZES = [(5, 32, 32), (17, 45, 33), (64, 800, 96), (400, 70, 530), (33, 1600, 47)]


@pytest.mark.parametrize("sizes", NARROW_SIZES, ids=str)
@pytest.mark.parametrize("by_columns", [False, True])
def test_a_layer_of_bfloat16_weights_by_every_route(sizes, by_columns, rng):
    rows, depth, columns = sizes
    weight = tg.tensor(normal(rng, columns, depth)).bfloat16()
    weight = weight.T.contiguous().T if by_columns else weight
    check(lambda x, bias: _core.linear_narrow(x, weight, bias), normal(rng, rows, depth), normal(rng, columns))


def test_bfloat16_weights_keep_every_bit_of_their_input(rng):
    x = tg.tensor(normal(rng, 40, 64) * 10.0 ** rng.integers(-20, 20, (40, 64)), dtype=tg.float32)
    assert _core.linear_narrow(x, tg.eye(64).bfloat16(), None).equal(x)
    x[0, 0], x[1, 1], x[2, 2] = float("inf"), -float("inf"), float("nan")
    sums = _core.linear_narrow(x, tg.ones(32, 64).bfloat16(), None)
    np.testing.assert_array_equal(values(sums[:3, 0]), [np.inf, -np.inf, np.nan])
    assert sums[3:].isfinite().all()


@pytest.mark.parametrize("form", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("batch", [1, 3])
def test_products_of_bfloat16_are_summed_in_float32(form, batch, rng):
    # Sums of small whole numbers are exact in any order.
    a, b = (tg.tensor(rng.integers(-9, 10, (batch, *shape))).bfloat16() for shape in ((37, 850), (850, 70)))
    a, b = (x.mT.contiguous().mT if flag == "t" else x for x, flag in zip((a, b), form, strict=True))
    assert (a @ b).equal((a.double() @ b.double()).bfloat16())


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("contiguous", [True, False])
def test_a_product_added_in_place(rows, contiguous, rng):
    def adapted(x, weight, thin, wide):
        total = F.linear(x, weight) if contiguous else F.linear(x, weight).mT.contiguous().mT
        _core.add_linear_(total, F.linear(x, thin), wide)
        return total

    arrays = [normal(rng, 2, rows, 40), normal(rng, 70, 40), normal(rng, 3, 40), normal(rng, 70, 3)]
    found, x = results_and_gradients(adapted, arrays), arrays[0]
    assert_close(found[0], x @ (arrays[1] + arrays[3] @ arrays[2]).T)
    merged = results_and_gradients(lambda x, weight, thin, wide: F.linear(x, weight + wide @ thin), arrays, tg.float64)
    for actual, expected in zip(found, merged, strict=True):
        assert_close(actual, expected)
    check(adapted, *arrays, second=True)


def test_passes_of_changing_lengths_share_their_memory():
    _core.empty_pool(cpu := tg.device("cpu"))
    _core.reset_peak_memory(cpu)
    before = tg.memory_stats("cpu")
    for tokens in (140, 170, 256, 200, 60, 230, 90, 256):
        activations = [tg.empty(tokens, width) for width in (576, 576, 192, 1536) * 60]
        del activations
    assert tg.memory_stats("cpu")["pooled_bytes"] - before["pooled_bytes"] < 1.25 * 4 * 256 * 2880 * 60
