"""Products on cooperative matrices: the operands are rounded to f16 as they are staged, and the sums are f32."""

import numpy as np
import pytest

import tapegrad as tg
from helpers import assert_close, half_products, leaf, normal, python, values
from products import forced, on, random_blocks
from tapegrad import _core
from tapegrad._selftest import check, cooperative
from tapegrad.nn import functional as F

SMALLEST = "cooperative/32x32"


@pytest.fixture
def tilings(cooperative):
    return _core.cooperative_tilings(cooperative)


@pytest.fixture
def smallest(tilings, gpu):
    with forced(gpu, SMALLEST):
        yield


def rounded(array):
    """Each moves by up to 5e-4 of itself, so a product that skips this is far outside the tolerance."""
    return array.astype(np.float16).astype(np.float64)


def test_large_products_get_them_and_a_few_rows_do_not(tilings, gpu):
    assert _core.chosen_half_tiling(gpu, 1, 1024, 1024, 1024) in tilings
    assert _core.chosen_half_tiling(gpu, 70_000, 1, 2, 1) == "direct/1"
    assert _core.chosen_matmul_tiling(gpu, 1, 1024, 1024, 1024) not in tilings


@pytest.mark.slow
@pytest.mark.parametrize(("transposed", "sizes"), [(False, (260, 72, 132)), (True, (133, 35, 131))])
def test_every_tiling_gives_the_same_bits(transposed, sizes, tilings, gpu, rng):
    a, b, found = normal(rng, 2, *sizes[:2]), normal(rng, 2, *sizes[1:]), []
    for tiling in tilings:
        with forced(gpu, tiling), half_products():
            found.append(values(on(gpu, a, transposed) @ on(gpu, b, transposed)))
    assert_close(found[0], rounded(a) @ rounded(b))
    assert len(found) > 1 and len({each.tobytes() for each in found}) == 1


@pytest.mark.slow
def test_subgroups_that_hold_several_rows_of_matrices_as_on_hardware(tilings):
    code = """
        import tapegrad as tg
        from tapegrad import _core

        _core.set_half_products(True)
        _core.force_matmul_tiling("gpu", "cooperative/128x64")
        a, b = tg.randint(-9, 10, (133, 31)).float(), tg.randint(-9, 10, (31, 67)).float()
        assert tg.equal((a.to("gpu") @ b.to("gpu")).cpu(), a @ b)
    """
    python(code, TAPEGRAD_GPU_LIMITS="tiny")


def test_a_layer_forward_and_backward_with_a_shared_input(smallest, gpu, rng):
    # The second layer adds to the input's gradient as it multiplies.
    x, weights, bias, grads = normal(rng, 45, 70), normal(rng, 2, 38, 70), normal(rng, 38), normal(rng, 2, 45, 38)
    ours, layers = leaf(x, gpu), [leaf(weight, gpu) for weight in weights]
    with half_products():
        results = tg.stack([F.linear(ours, weight, on(gpu, bias)) for weight in layers])
        results.backward(on(gpu, grads))
    x, weights, grads = map(rounded, (x, weights, grads))
    assert results.dtype == tg.float32
    assert_close(results, x @ weights.swapaxes(1, 2) + bias)
    assert_close(ours.grad, (grads @ weights).sum(0))
    assert_close(tg.stack([each.grad for each in layers]), grads.swapaxes(1, 2) @ x)


def test_a_long_depth_is_split_and_gets_its_epilogue_once(smallest, gpu, rng):
    x, weight, bias = normal(rng, 5, 9001), normal(rng, 3, 9001), 100 * normal(rng, 3)
    with half_products():
        found = _core.linear_activation(on(gpu, x), on(gpu, weight), on(gpu, bias), "relu")
    assert_close(found, np.maximum(rounded(x) @ rounded(weight).T + bias, 0))


@pytest.mark.parametrize(("dtype", "depth"), [(tg.float16, 23), (tg.bfloat16, 24)], ids=str)
def test_narrow_weights(dtype, depth, smallest, gpu, rng):
    x, weight = normal(rng, 35, depth), on(gpu, normal(rng, 9, depth), dtype=dtype)
    with half_products():
        assert_close(_core.linear_narrow(on(gpu, x), weight, None), rounded(x) @ rounded(values(weight)).T)


def test_quantised_weights(smallest, gpu, rng):
    matrix, words, weight = random_blocks(rng, "Q4_K", 37, 256, gpu)
    x, grad = normal(rng, 35, 256), normal(rng, 35, 37)
    with half_products():
        result = matrix.linear(ours := leaf(x, gpu), words, None)
        result.backward(on(gpu, grad))
    assert_close(result, rounded(x) @ rounded(weight).T)
    assert_close(ours.grad, rounded(grad) @ rounded(weight))


def test_staging_rounds_as_a_cast_does(smallest, gpu):
    ties = [1 + 2.0**-11, 1 + 3 * 2.0**-11, 2.0**-25, 3 * 2.0**-25]
    column = np.float32([*ties, -1e-6, 6.1e-5, 1e-30, 65519, 65520, -1e30, np.inf, np.nan]).reshape(-1, 1)
    with half_products(), np.errstate(over="ignore"):
        np.testing.assert_array_equal(values(on(gpu, column) @ tg.ones(1, 1, device=gpu)), rounded(column))


def test_what_lies_beside_an_operand_reaches_no_result(smallest, gpu, rng):
    a, b = np.full((2, 40, 40), np.nan)
    a[:35, :33], b[:33, :37] = normal(rng, 35, 33), normal(rng, 33, 37)
    with half_products():
        assert_close(on(gpu, a)[:35, :33] @ on(gpu, b)[:33, :37], rounded(a[:35, :33]) @ rounded(b[:33, :37]))


def test_autocast_to_float16_takes_them_and_nothing_else_does(tilings, gpu, rng):
    a, b = normal(rng, 128, 64), normal(rng, 64, 128)

    def product(dtype):
        with tg.profiler.profile() as profile, tg.autocast("gpu", dtype, enabled=dtype != tg.float32):
            result = on(gpu, a) @ on(gpu, b)
        assert result.dtype == dtype
        return result, "matmul_cooperative" in {kernel.name for event in profile.events() for kernel in event.kernels}

    found = {dtype: product(dtype) for dtype in (tg.float32, tg.bfloat16, tg.float16)}
    assert [is_cooperative for _, is_cooperative in found.values()] == [False, False, True]
    assert_close(found[tg.float32][0], a @ b)
    assert_close(found[tg.float16][0], rounded(a) @ rounded(b), 2**-11)


def test_the_self_test_passes_a_sound_driver(tilings, gpu):
    for each in cooperative.short_check(tg.device(gpu)):
        assert (found := check.run(each, tg.device(gpu))).passed, f"{each.name}: {found}"
