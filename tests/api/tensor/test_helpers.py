"""What the op table cannot say of the small helpers: bits, strides, edge cases, draws and lists."""

import math

import numpy as np
import pytest

import tapegrad as tg
from helpers import assert_close
from tapegrad._tensor.hooks import RemovableHandle

INF, NAN = math.inf, math.nan


def test_channels_last_is_a_hint():
    x = tg.arange(24.0).view(1, 2, 3, 4)
    last = tg.channels_last
    for same in (x.to(memory_format=last), x.contiguous(memory_format=last), x.clone(memory_format=last)):
        assert tg.equal(same, x)
    assert tg.equal(x.long(memory_format=last), x.long())
    assert tg.ones_like(x, memory_format=last).sum() == 24
    assert not x.is_contiguous(memory_format=last)
    assert x.movedim(-1, 1).is_contiguous(memory_format=last)
    assert x.movedim(-1, 1).dim_order() == (0, 2, 3, 1)
    assert x.mT.half(memory_format=tg.contiguous_format).is_contiguous()
    with pytest.raises(RuntimeError, match="5 dimensions"):
        x.contiguous(memory_format=tg.channels_last_3d)


@pytest.mark.parametrize(
    "make", [tg.zeros, tg.empty, tg.rand, tg.arange, tg.eye, tg.ones(1).new_ones, tg.scalar_tensor]
)
def test_only_the_strided_layout_is_made(make):
    assert make(2, layout=tg.strided).layout is tg.strided
    with pytest.raises(NotImplementedError, match="sparse_coo"):
        make(2, layout=tg.sparse_coo)


def test_questions(device):
    x = tg.ones(2, 3, dtype=tg.uint8, device=device)
    assert (x.get_device() == -1) == x.is_cpu
    assert (x.itemsize, x.is_signed(), x.is_pinned(), x.is_inference(), x.is_nested) == (1, False, False, False, False)
    assert (x.is_same_size(x.T), x.is_set_to(x[:]), x.is_set_to(x[1:]), x[0, 0].is_nonzero()) == (
        False,
        True,
        False,
        True,
    )
    assert [tg.result_type(*pair) for pair in ((x, 2), (x, 2.0), (x, tg.tensor(2)), (1, True))] == [
        *(tg.uint8, tg.float32, tg.uint8, tg.int64)
    ]
    assert (tg.typename(x.cpu()), tg.typename(3), tg.typename(math.sin)) == ("torch.ByteTensor", "int", "math.sin")
    assert isinstance(x.max(0), tg.return_types.max)


@pytest.mark.parametrize(("given", "dtype"), [(bool, tg.bool), (int, tg.int64), (float, tg.float64)])
def test_pythons_types_stand_for_dtypes(given, dtype):
    x = tg.ones(2)
    made = [tg.tensor(0, dtype=given), tg.arange(2, dtype=given), x.to(given), x.type(given), x.sum(dtype=given)]
    assert {each.dtype for each in made} == {dtype}
    with pytest.raises(TypeError, match="str"):
        tg.ones(1, dtype=str)


def test_autocast_widens_some_ops_only_on_the_cpu(device):
    x = tg.ones(1, 2, 2, 2, dtype=tg.bfloat16, device=device)
    with tg.autocast(x.device.type, tg.bfloat16):
        assert tg.nn.functional.avg_pool3d(x, 2).dtype is (tg.float32 if x.is_cpu else tg.bfloat16)


def test_in_place_functions_overwrite():
    x = tg.tensor([-4.0, 9.0])
    assert tg.sqrt_(tg.abs_(x)) is x
    assert x.apply_(lambda value: value + 1).tolist() == [3, 4]
    assert tg.fill_(x, 2).tolist() == [2, 2]
    assert tg.zero_(x).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_the_bits_of_floats(name):
    limits = np.finfo(name)
    sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 0.75, 1, limits.max, INF], name)
    array = np.concatenate([sizes, -sizes, np.array([NAN], name)])
    x, exponents = tg.tensor(array), np.array([-3000, -150, -20, 0, 20, 150, 2050], np.int32)
    with np.errstate(all="ignore"):
        # Of two equal float16s NumPy gives the first, and C the second.
        neighbours = np.where(array[:, None] == array, array, np.nextafter(array[:, None], array))
        pairs = [
            (x[:, None].nextafter(x), neighbours),
            (x.clone().nextafter_(x[1]), neighbours[:, 1]),
            (x[:, None].copysign(x), np.copysign(array[:, None], array)),
            (x[:, None].ldexp(tg.tensor(exponents)), np.ldexp(array[:, None], exponents)),
            (x[:-1].frexp().exponent, np.frexp(np.nan_to_num(array[:-1], posinf=0, neginf=0))[1]),
            (x.frexp().mantissa, np.frexp(array)[0]),
        ]
    for found, wanted in pairs:
        np.testing.assert_array_equal(found.numpy(), wanted, strict=True)
        assert (found.signbit().numpy() == np.signbit(wanted))[~np.isnan(wanted)].all()


@pytest.mark.parametrize("dtype", [tg.float32, tg.float16, tg.bfloat16], ids=str)
def test_the_neighbours_of_one(dtype, device):
    x, eps = tg.ones(2, dtype=dtype, device=device, requires_grad=True), tg.finfo(dtype).eps
    found = x.nextafter(x.new_tensor([0, 2]))
    assert found.tolist() == [1 - eps / 2, 1 + eps]
    assert tg.autograd.grad(found.sum(), x)[0].tolist() == [1, 1]


@pytest.mark.parametrize("name", ["uint8", "int8", "int16", "int32"])
def test_shifts_and_divisors_at_the_extremes(name, device):
    limits = np.iinfo(name)
    array = np.array([[limits.min], [limits.min + 1], [0], [5], [limits.max]], name)
    counts = np.array([0, 1, *range(limits.bits - 2, limits.bits + 2), -1]).astype(name)
    x, n = tg.tensor(array, device=device), tg.tensor(counts, device=device)
    assert (x << n).tolist() == (array << counts).tolist()
    assert (x >> n).tolist() == (array >> counts).tolist()
    assert x[1:].gcd(x[1:].T).tolist() == np.gcd(array[1:], array[1:].T).tolist()


def test_euclids_slowest_case(device):
    assert tg.tensor(1134903170, device=device).gcd(tg.tensor(1836311903, device=device)) == 1


def test_a_hash_is_the_exclusive_or_of_the_bits():
    assert tg.tensor([[3, 5], [-1, 0]]).hash_tensor(1).tolist() == [6, 2**64 - 1]
    assert tg.hash_tensor(tg.tensor([2.0, -2.0])).tolist() == 2**63


def test_a_negative_exponent_has_a_gradient():
    x = tg.ones(1, requires_grad=True)
    assert tg.autograd.grad(x.ldexp(tg.tensor([-2])), x)[0].tolist() == [0.25]


def test_the_default_type_by_its_old_name():
    try:
        tg.set_default_tensor_type("torch.DoubleTensor")
        assert (tg.ones(1).dtype, tg.finfo().resolution) == (tg.float64, 1e-15)
    finally:
        tg.set_default_tensor_type(tg.FloatTensor)
    assert tg.ones(1).dtype is tg.float32


def test_a_handle_removes_its_key_from_the_callers_tables():
    hooks, options = {0: print}, {}
    with RemovableHandle(hooks, extra_dict=[options]) as handle:
        hooks[handle.id] = options[handle.id] = repr
    assert (hooks, options) == ({0: print}, {})


def test_pytorchs_generator_state_starts_a_stream():
    states = [tg.full((5056,), byte, dtype=tg.uint8) for byte in (1, 1, 2)]
    first, same, other = (tg.rand(4, generator=tg.Generator().set_state(state)).tolist() for state in states)
    assert first == same != other


def test_float_power_is_wide():
    assert tg.float_power(tg.tensor([2]), 200).tolist() == [2.0**200]
    assert tg.tensor([4.0]).double().float_power_(-0.5).tolist() == [0.5]
    with pytest.raises(RuntimeError, match="float32"):
        tg.ones(1).float_power_(2)


def test_logcumsumexp_spans_any_range(device):
    x = tg.tensor([-INF, -INF, -500, -500, 500], device=device, requires_grad=True)
    found = x.logcumsumexp(0)
    assert_close(found, [-INF, -INF, -500, -500 + math.log(2), 500], 1e-6)
    assert_close(tg.autograd.grad(found[2:].sum(), x)[0], [0, 0, 1.5, 0.5, 1], 1e-4)


def test_logcumsumexp_rounds_a_large_result_once(device):
    x = tg.full((100,), 10000.0)
    assert x.to(device).logcumsumexp(0).tolist() == tg.tensor([10000 + math.log(n) for n in range(1, 101)]).tolist()
    assert tg.tensor([0, INF, 0, NAN, 0], device=device).logcumsumexp(0).nan_to_num(-1, 1).tolist() == [0, 1, 1, -1, -1]


def test_histograms(device):
    x = tg.tensor([1, NAN, 2, 2, 4, INF], device=device)
    assert x.histc(3, 1, 4).tolist() == [1, 2, 1]
    assert x[2:4].int().histc(3).tolist() == [0, 2, 0]
    assert_close(x.histogram(x.new_tensor([0, 2, 6]), density=True).hist, [1 / 8, 3 / 16], 1e-6)
    with pytest.raises(RuntimeError, match="not finite"):
        x.histc().tolist()


def test_factories(device):
    assert tg.scalar_tensor(3, device=device).dtype is tg.float32
    assert tg.empty_strided((2, 3), (1, 4), device=device).stride() == (1, 4)
    assert tg.empty_permuted((2, 3, 4), (2, 0, 1), device=device).stride() == (3, 1, 6)
    assert tg.arange(1, device=device).new_empty_strided((2,), (3,)).dtype is tg.int64
    assert tg.tril_indices(3, 2, -1, device=device).tolist() == [[1, 2, 2], [0, 0, 1]]
    assert tg.triu_indices(2, 3, 1, device=device).tolist() == [[0, 0, 1], [1, 2, 2]]


def test_resizing_keeps_the_storages_elements(device):
    x = tg.arange(6, device=device)
    view = x[1:].resize_(2, 2)
    assert view.fill_(9).is_set_to(x[1:5].view(2, 2))
    assert x.resize_(2).resize_as_(tg.empty(8))[:6].tolist() == [0, 9, 9, 9, 9, 5]
    assert x.as_strided_((2,), (5,)).tolist() == [0, 5]
    with pytest.raises(RuntimeError, match="requires a gradient"):
        tg.ones(2, requires_grad=True).resize_(3)


def test_a_copy_of_a_view_has_its_own_memory():
    x = tg.ones(3, 2, requires_grad=True)
    assert tg.detach_copy(x).zero_().sum() == 0
    assert tg.view_as_real_copy(tg.view_as_complex_copy(x.detach()).mul_(1j))[0].tolist() == [-1, 1]
    assert x.sum() == 6


@pytest.mark.parametrize(
    ("draw", "points", "shares"),
    [
        (lambda x, **options: x.cauchy_(1, 2, **options), [-1, 1, 3], [0.25, 0.5, 0.75]),
        (lambda x, **options: x.log_normal_(1, 2, **options), [0, math.e, math.e**3], [0, 0.5, 0.841]),
        (lambda x, **options: x.geometric_(0.25, **options), [0.9, 1, 2], [0, 0.25, 0.4375]),
        (lambda x, **options: x.uniform_(**{"from": 1, "to": 3}, **options), [1, 2, 3], [0, 0.5, 1]),
        (lambda x, **options: tg.poisson(x * 2, **options), [0, 1, 2], np.array([1, 3, 5]) / math.e**2),
        (lambda x, **options: tg.binomial(x * 3, x / 2, **options), [0, 1, 3], [1 / 8, 1 / 2, 1]),
    ],
)
def test_draws_have_their_distributions_and_repeat(draw, points, shares, device):
    first, again = (draw(tg.ones(20_000, device=device), generator=tg.Generator().manual_seed(1)) for _ in range(2))
    assert tg.equal(first, again)
    np.testing.assert_allclose([float((first <= point).float().mean()) for point in points], shares, atol=0.012)


def test_foreach(device):
    xs, ys = ([tg.tensor(values, device=device) for values in ([3.0, -4.0], [2.0])] for _ in range(2))

    def listed(tensors):
        return [tensor.tolist() for tensor in tensors]

    assert listed(tg._foreach_add(xs, ys, alpha=2)) == [[9, -12], [6]]
    assert listed(tg._foreach_mul(xs, [2, 3])) == [[6, -8], [6]]
    assert listed(tg._foreach_div(xs, tg.tensor(2.0))) == [[1.5, -2], [1]]
    assert listed(tg._foreach_addcmul(xs, ys, ys, tg.tensor([1.0, 2.0]))) == [[12, 12], [10]]
    assert listed(tg._foreach_maximum(xs, 2.5)) == [[3, 2.5], [2.5]]
    assert_close(tg._foreach_pow(2, xs)[0], [8, 1 / 16], 1e-6)
    assert listed(tg._foreach_norm(xs, ord=1)) == [7, 2]
    assert tg._foreach_addcdiv_(xs, ys, ys, value=2) is xs
    assert listed(tg._foreach_lerp_(xs, ys, weight=0.5)) == [[4, -3], [3]]
    assert listed(tg._foreach_copy_(ys, tg._foreach_neg(xs))) == [[-4, 3], [-3]]
    assert listed(tg._foreach_zero_(xs)) == [[0, 0], [0]]
    with pytest.raises(RuntimeError, match="one length"):
        tg._foreach_add_(xs, [1])


def test_index_add_of_integers_drops_the_fraction_of_alpha(device):
    index, source = tg.tensor([0, 1], device=device), tg.tensor([3, 5], device=device)
    assert tg.zeros_like(source).index_add(0, index, source, alpha=2.5).tolist() == [6, 10]


def test_calculus_on_bytes_does_not_wrap_around(device):
    y, x = (tg.tensor(each, dtype=tg.uint8, device=device) for each in ([80, 160, 240], [4, 2, 0]))
    assert (tg.trapezoid(y).item(), tg.trapezoid(y, x).item()) == (320, -640)
    assert tg.gradient(y, spacing=[x])[0].tolist() == [-40, -40, -40]
