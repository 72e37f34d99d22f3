"""Scatters and sorts across the sizes at which a GPU changes its kernel, or takes another pass."""

import numpy as np
import pytest

import tapegrad as tg
from helpers import counted


def on_both(gpu, function, *arrays):
    return [function(*(tg.tensor(array, device=device) for array in arrays)).cpu().numpy() for device in (gpu, "cpu")]


def skewed(rng, size, *shape):
    """Indices of which a few are very common, as tokens are."""
    return np.minimum(rng.zipf(1.3, shape) - 1, size - 1)


@pytest.mark.parametrize("count", [16, 17, 2048, 2049, 9000])
def test_rows_are_added_and_the_last_is_stored(count, gpu, rng):
    # Sums of whole numbers are exact in any order.
    table, rows = (rng.integers(-9, 9, (length, 5)).astype(np.float32) for length in (300, count))
    index = skewed(rng, 300, count)
    for scatter in (tg.Tensor.index_add, tg.Tensor.index_copy):
        np.testing.assert_array_equal(*on_both(gpu, lambda t, i, s, f=scatter: f(t, 0, i, s), table, index, rows))


@pytest.mark.parametrize(("shape", "dim"), [((700, 3), 1), ((9, 100), 1), ((3, 5000), 1), ((150, 40), 0)], ids=str)
def test_each_row_has_indices_of_its_own(shape, dim, gpu, rng):
    source, table = rng.standard_normal(shape, np.float32), np.zeros(shape, np.float32)
    source[2, 2], index = np.nan, skewed(rng, shape[dim], *shape)
    found = on_both(gpu, lambda t, i, s: t.scatter_reduce(dim, i, s, "amax"), table, index, source)
    np.testing.assert_array_equal(*found)


def test_strided_operands_with_rows_columns_and_negative_indices(gpu, rng):
    def put(table, index, source):
        table.transpose(0, 2)[:, index.t()] = source.transpose(0, 3)
        return table

    table, source = (rng.integers(0, 256, shape, np.uint8) for shape in ((3, 50, 2), (3, 70, 40, 2)))
    np.testing.assert_array_equal(*on_both(gpu, put, table, skewed(rng, 100, 40, 70) - 50, source))


def test_a_few_repeats_are_summed_in_the_order_of_the_cpu(gpu, rng):
    index = rng.permutation(np.repeat(np.arange(1000), 4))
    table, rows = (rng.standard_normal((length, 5), np.float32) for length in (1000, 4000))
    np.testing.assert_array_equal(*on_both(gpu, lambda t, i, s: t.index_add(0, i, s), table, index, rows))


def test_many_equal_indices_take_few_dispatches_and_give_the_same_bits(gpu, rng):
    source = rng.random(300_000, np.float32)
    table, index = tg.zeros(3, device=gpu), tg.ones(len(source), dtype=tg.int64, device=gpu)
    with counted(gpu) as counts:
        totals = [table.index_add(0, index, tg.tensor(source, device=gpu)).tolist() for _ in range(2)]
    assert totals[0] == totals[1] == pytest.approx([0, source.sum(dtype=np.float64), 0], rel=1e-6)
    assert counts["dispatches"] <= 2 * 9 or tg._core.gpu_facts(gpu)["tiny"]


@pytest.mark.parametrize("count", [2, 50, 3000])
def test_a_bad_index_is_reported_and_nothing_is_written(count, gpu):
    table, index = tg.zeros(4, device=gpu), tg.tensor([0] * (count - 1) + [99], device=gpu)
    with pytest.raises(IndexError, match="index 99 is out of range"):
        table.index_add_(0, index, tg.ones(count, device=gpu)).tolist()
    assert table.tolist() == [0] * 4


@pytest.mark.parametrize("shape", [(700, 3), (3, 1024), (2, 1025), (1, 9000)], ids=str)
def test_sorting_is_stable_for_every_kind_of_number(shape, gpu, rng):
    floats = rng.choice(
        np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42, 2, -3], np.float32), shape
    )
    for array in (floats, rng.choice([-(2**31), -1, 0, 5, 2**31 - 1], shape)):
        for descending in (False, True):
            found = on_both(gpu, lambda x, d=descending: x.argsort(descending=d, stable=True), array)
            np.testing.assert_array_equal(*found)
