"""Attention's kernels against NumPy, at sizes that cross their tiles, parts and launches."""

import numpy as np
import pytest

import reference
import tapegrad as tg
from helpers import assert_close, counted, half_products, leaf, normal, values
from tapegrad import _core
from tapegrad.nn import functional as F


class Case:
    """`sizes` are the batch, the heads, those of the keys, the queries, the keys, and the two head sizes."""

    def __init__(self, sizes, options, device, rng, dtype=tg.float32):
        batch, heads, shared, queries, keys, size, value_size = sizes
        options = {"causal": False, "offset": 0, "window": None, "cap": None, **options}
        probability, self.mask = options.pop("dropout", 0.0), None
        shapes = (batch, queries, heads, size), (batch, keys, shared, size), (batch, keys, shared, value_size)
        self.tensors = [leaf(normal(rng, *shape), device, dtype).transpose(1, 2) for shape in shapes]
        self.grad = tg.tensor(normal(rng, batch, heads, queries, value_size), dtype=dtype, device=device)
        if options.pop("masked", False):
            mask = np.where(rng.random((batch, 1, queries, keys)) < 0.3, -np.inf, normal(rng, queries, keys))
            mask[:, :, 3], mask[:, :, 5, :100] = -np.inf, -np.inf
            options["mask"], self.mask = mask, tg.tensor(mask, dtype=tg.float32, device=device)
        # The mask of weights that plain dropout draws from the same seed.
        factors = values(F.dropout(tg.ones(batch, heads, queries, keys), probability))
        self.settings = options["causal"], probability, True, options["offset"], options["window"], options["cap"]
        self.expected = reference.Attention(*map(values, self.tensors), **options, dropout=factors)

    def attend(self):
        tg.manual_seed(0)
        return _core.attention(*self.tensors, self.mask, None, *self.settings)

    def check(self, result, tolerance=1e-5, composite=False):
        assert_close(result, self.expected.result, tolerance)
        found = tg.autograd.grad(result, self.tensors, self.grad, create_graph=composite)
        for actual, wanted in zip(found, self.expected.gradients(values(self.grad)), strict=True):
            assert_close(actual, wanted, tolerance)


CASES = {
    "causal": ((2, 2, 2, 131, 131, 24, 24), {"causal": True}),
    "one query": ((1, 3, 1, 1, 200, 7, 5), {}),
    "more queries than keys": ((1, 2, 2, 70, 33, 16, 16), {"causal": True}),
    "large heads": ((1, 1, 1, 35, 70, 130, 70), {}),
    "the widest heads": ((1, 1, 1, 17, 30, 260, 512), {"causal": True}),
    "grouped, window, cap": ((1, 4, 2, 120, 120, 8, 8), {"causal": True, "window": 37, "cap": 1.5}),
    "key-value cache": ((1, 2, 1, 21, 150, 8, 8), {"causal": True, "offset": 129, "window": 100}),
    "a window past the keys": ((1, 1, 1, 20, 64, 8, 8), {"offset": 90, "window": 5}),
    "parts and several launches": ((1, 4, 1, 18, 16_500, 8, 8), {"causal": True, "offset": 16_482}),
    "parts and several launches of queries": ((1, 8, 4, 7700, 18, 8, 8), {}),
    "mask": ((2, 2, 2, 35, 110, 8, 8), {"masked": True}),
    "mask, in parts": ((1, 1, 1, 35, 600, 8, 8), {"masked": True, "causal": True, "offset": 280}),
    "dropout": ((2, 2, 1, 35, 110, 8, 8), {"dropout": 0.3, "causal": True, "offset": 70}),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("composite", [False, True], ids=["fused", "composite"])
def test_attention(name, composite, device, rng):
    case = Case(*CASES[name], device, rng)
    case.check(case.attend(), composite=composite)


def test_attention_gradients_under_a_mask_of_the_lowest_float(device, rng):
    arrays, grad = [normal(rng, 1, 1, 4, 4) for _ in range(3)], normal(rng, 1, 1, 4, 4)
    q, k, v = (leaf(array, device) for array in arrays)
    mask = tg.full((4, 4), float(np.finfo(np.float32).min), device=device)
    F.scaled_dot_product_attention(q, k, v, mask).backward(leaf(grad, device))
    assert_close(v.grad, np.full((4, 4), 0.25) @ grad)


DECODING = {
    "a group of seven": ((2, 14, 2, 1, 333, 64, 64), {}),
    "more rows than a workgroup": ((1, 6, 2, 5, 70, 80, 96), {"causal": True, "offset": 65}),
    "one part": ((9, 2, 2, 1, 100, 8, 8), {}),
    "values in two slices": ((1, 2, 1, 2, 65, 256, 300), {}),
    "parts of a window": ((1, 2, 1, 3, 500, 32, 128), {"causal": True, "offset": 497, "window": 150}),
    "a window past the keys": ((1, 1, 1, 2, 40, 8, 8), {"offset": 90, "window": 5}),
    "more keys than a thread may loop over": ((17, 1, 1, 1, 9000, 4, 4), {}),
    "mask, cap and dropout": ((2, 2, 1, 7, 210, 8, 8), {"masked": True, "cap": 1.5, "dropout": 0.3}),
}


@pytest.mark.parametrize("name", DECODING)
def test_decoding(name, gpu, rng):
    case = Case(*DECODING[name], gpu, rng)
    assert_close(case.attend(), case.expected.result)


def test_decoding_reads_16_bit_keys_where_they_lie(gpu, rng):
    case = Case((1, 4, 1, 1, 300, 8, 8), {}, gpu, rng, tg.bfloat16)
    with counted(gpu) as counts:
        result = case.attend()
    assert_close(result, case.expected.result, 2**-8)
    if not _core.gpu_facts(tg.device(gpu))["tiny"]:
        # The parts, their joining, and the result's rounding.
        assert counts["dispatches"] == 3


@pytest.mark.parametrize("queries", [1, 20])
def test_a_nan_in_one_part_is_not_lost(queries, gpu, rng):
    case = Case((1, 2, 2, queries, 600, 8, 8), {}, gpu, rng)
    case.tensors[1].detach()[0, 1, 400, 2] = np.nan
    result = values(case.attend())
    assert_close(result[:, 0], case.expected.result[:, 0])
    assert np.isnan(result[:, 1]).all()


def inside_nans(tensor):
    """A view of the same values in a larger store, as a cache is, at an odd offset."""
    batch, heads, positions, size = tensor.shape
    store = tg.full((batch, heads, positions + 9, size + 3), np.nan, dtype=tensor.dtype, device=tensor.device)
    return store[:, :, 2 : 2 + positions, 1 : 1 + size].copy_(tensor.detach()).requires_grad_()


@pytest.mark.parametrize("queries", [2, 19])
def test_nothing_around_a_view_is_read(queries, gpu, rng):
    case = Case((1, 2, 1, queries, 45, 7, 5), {"causal": True, "offset": 45 - queries}, gpu, rng)
    case.tensors = [inside_nans(each) for each in case.tensors]
    case.check(case.attend())


def test_decoded_gradients_are_right_when_one_huge_score_takes_all(gpu, rng):
    q, k, v = (leaf(size * normal(rng, 1, 1, rows, 32), gpu) for rows, size in ((4, 1e3), (50, 1e3), (50, 1)))
    F.scaled_dot_product_attention(q, k, v, scale=1.0).sum().backward()
    expected = reference.Attention(*map(values, (q, k, v)), scale=1.0)
    assert_close(v.grad, expected.gradients(np.ones(q.shape))[2])


# A weight, a score's gradient and the result are each rounded to 11 bits.
HALF = 3 * 2**-11
COOPERATIVE = {
    "causal": ((2, 2, 2, 70, 70, 32, 32), {"causal": True}),
    "parts": ((1, 2, 1, 18, 600, 8, 24), {"causal": True, "offset": 582, "window": 550}),
    "everything": (
        (1, 2, 1, 37, 110, 136, 70),
        {"causal": True, "offset": 73, "masked": True, "cap": 5.0, "dropout": 0.2},
    ),
}


@pytest.mark.parametrize("name", COOPERATIVE)
def test_cooperative_attention(name, cooperative, rng):
    case = Case(*COOPERATIVE[name], cooperative, rng, tg.float16)
    case.check(case.attend(), HALF)


@pytest.mark.parametrize("size", [6, 7])
def test_cooperative_attention_of_rows_that_are_not_whole_words(size, cooperative, rng):
    case = Case((1, 2, 1, 19, 45, size, 10), {}, cooperative, rng, tg.float16)
    case.tensors = [inside_nans(each) for each in case.tensors]
    assert_close(case.attend(), case.expected.result, HALF)


def test_autocast_takes_cooperative_attention(cooperative, rng):
    operands = [each.detach().float() for each in Case(*COOPERATIVE["causal"], cooperative, rng, tg.float16).tensors]
    with tg.autocast(cooperative, tg.float16):
        found = F.scaled_dot_product_attention(*operands, is_causal=True)
    with half_products():
        assert tg.equal(found, F.scaled_dot_product_attention(*operands, is_causal=True).half())
    assert not tg.equal(found, F.scaled_dot_product_attention(*operands, is_causal=True).half())


def test_cooperative_attention_rounds_f32_operands_both_ways_if_the_forward_pass_was_asked_to(cooperative, rng):
    case = Case(*COOPERATIVE["causal"], cooperative, rng, tg.float16)
    # These round to the same halves, so they must give the same bits.
    exact = [each.detach().float().requires_grad_() for each in case.tensors]
    near = [(each.detach() * (1 + 2**-14)).requires_grad_() for each in exact]
    found = []
    for case.tensors in (exact, near):
        with half_products():
            result = case.attend()
        found.append([result, *tg.autograd.grad(result, case.tensors, case.grad.float())])
    assert all(a.dtype == tg.float32 and tg.equal(a, b) for a, b in zip(*found, strict=True))
    assert_close(found[0][0], case.expected.result, HALF)


def test_cooperative_attention_overflows_to_infinity(cooperative, rng):
    case = Case(*COOPERATIVE["causal"], cooperative, rng, tg.float16)
    q, k, v = (each.detach().float() for each in case.tensors)
    with half_products():
        result = F.scaled_dot_product_attention(q.requires_grad_(), k, 1e3 * v)
    # Every operand fits f16, and the scores' gradients do not.
    result.backward(1e4 * case.grad.float())
    assert not q.grad.isfinite().all()
