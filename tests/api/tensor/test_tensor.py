import copy
import pickle

import numpy as np
import pytest

import tapegrad as tg
from helpers import assert_close, leaf, values
from tapegrad.nn import functional as F

DTYPES = [tg.bool, tg.uint8, tg.int8, tg.int32, tg.int64, tg.float16, tg.bfloat16, tg.float32]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, tg.float32),
        ([[1, 2]], tg.int64),
        ([True], tg.bool),
        ([1, 2.5], tg.float32),
        ([], tg.float32),
        (np.zeros(2), tg.float64),
        ([np.zeros(2, np.int32)], tg.int32),
        ([tg.tensor(1.0), tg.tensor(2.0)], tg.float32),
    ],
)
def test_tensor_infers_its_dtype(data, dtype):
    assert tg.tensor(data).dtype is dtype


def test_creation(device):
    assert tg.zeros(2, 1, device=device).tolist() == [[0], [0]]
    assert tg.ones((2,), dtype=tg.bool, device=device).tolist() == [True, True]
    assert tg.full([1], 7, device=device).dtype is tg.int64
    assert tg.arange(5, -1, -2, device=device).tolist() == [5, 3, 1]
    assert_close(tg.arange(0, 1, 0.3, device=device), [0, 0.3, 0.6, 0.9])
    assert tg.ones_like(tg.empty(3, dtype=tg.int8, device=device)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_survives_the_device_and_strided_writes(dtype, device):
    expected = tg.tensor([[1, 0, 5], [7, 1, 0], [0, 0, 3]]).to(dtype)
    moved = expected.clone().to(device)
    for tensor in (expected, moved):
        tensor[:, 1] = 1
    assert moved.dtype is dtype
    assert (moved.T.tolist(), moved[1].tolist()) == (expected.T.tolist(), expected[1].tolist())


def test_casts_truncate_and_wrap(device):
    assert tg.tensor([-1.7, 0.0, 0.4, 300.2], device=device).to(tg.int32).tolist() == [-1, 0, 0, 300]
    assert tg.tensor([-1.7, 0.0, 0.4, np.nan], device=device).bool().tolist() == [True, False, True, True]
    assert [tg.tensor([200, 300], device=device).to(small).tolist() for small in (tg.uint8, tg.int8)] == [
        [200, 44],
        [-56, 44],
    ]


@pytest.mark.parametrize(
    ("result", "dtype"),
    [
        (lambda: tg.ones(1, dtype=tg.int8) + 1, tg.int8),
        (lambda: tg.ones(1, dtype=tg.int8) + 1.5, tg.float32),
        (lambda: tg.ones(1, dtype=tg.bool) + 1, tg.int64),
        (lambda: tg.ones(1).half() * tg.tensor(1.0).double(), tg.float16),
        (lambda: tg.ones(1).long() * tg.tensor(1.0).double(), tg.float64),
        (lambda: tg.ones(1).half() + tg.ones(1).bfloat16(), tg.float32),
        (lambda: tg.ones(1).long() + tg.ones(1).half(), tg.float16),
        (lambda: np.float64(2) * tg.ones(1), tg.float32),
    ],
)
def test_promotion(result, dtype):
    assert result().dtype is dtype


def test_numpy_shares_memory_both_ways_and_keeps_it_alive():
    array = np.zeros((2, 3), np.float32)
    tg.from_numpy(array.T)[2, 0] = 5
    assert array[0, 2] == 5
    tensor = tg.zeros(2, 3)
    tensor.T.numpy()[2, 0] = 7
    assert tensor[0, 2].item() == 7
    orphans = tg.ones(1000).numpy(), tg.from_numpy(np.ones(1000))
    tg.zeros(1000), np.zeros(1000)
    assert [orphan.sum().item() for orphan in orphans] == [1000, 1000]


def test_repr():
    assert repr(tg.tensor([[1.5, -2], [3, 4]], requires_grad=True)) == (
        "tensor([[ 1.5000, -2.0000],\n        [ 3.0000,  4.0000]], requires_grad=True)"
    )
    assert repr(tg.arange(10_000).int()) == "tensor([   0,    1,    2, ..., 9997, 9998, 9999], dtype=tapegrad.int32)"
    assert repr(leaf(2) * 3) == "tensor(6., grad_fn=<MulBackward>)"
    assert f"{tg.tensor(0.25):.1%}" == "25.0%"


@pytest.mark.parametrize("dtype", [tg.float32, tg.bfloat16, tg.int64, tg.bool])
def test_deepcopy_keeps_views_of_one_tensor_together(device, dtype):
    base = tg.zeros(3, 3, dtype=dtype, device=device)
    row, whole, column, one = copy.deepcopy([base[1], base, base.T[2], base[1, 2]])
    row.fill_(1)
    assert whole.tolist() == [[0, 0, 0], [1, 1, 1], [0, 0, 0]]
    assert (column.tolist(), one.item(), base.any().item()) == ([0, 1, 0], 1, False)


def test_deepcopy_of_a_lone_view_leaves_the_rest_of_its_storage():
    assert copy.deepcopy(tg.zeros(100, 2)[1]).untyped_storage().nbytes() == 8


def test_deepcopy_is_independent():
    x = leaf([1, 2])
    x.sum().backward()
    twin = copy.deepcopy(x)
    twin.data.zero_(), twin.grad.zero_()
    assert (x.tolist(), x.grad.tolist(), twin.requires_grad) == ([1, 2], [1, 1], True)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (
            lambda: tg.ones(2, 3) @ tg.ones(4, 3),
            RuntimeError,
            r"inner sizes differ: \(2, 3\) @ \(4, 3\). Did you mean b.T",
        ),
        (lambda: tg.ones(2) + tg.ones(3), RuntimeError, r"add: the shapes \(2,\) and \(3,\) do not broadcast"),
        (lambda: tg.ones(2) @ tg.ones(2).double(), RuntimeError, "float32 and float64"),
        (lambda: tg.ones(6).view(4, -1), RuntimeError, r"shape \(4, -1\) is invalid"),
        (lambda: tg.ones(2, 3).T.view(6), RuntimeError, "use reshape"),
        (lambda: tg.ones(2).sum(1), IndexError, "dimension 1 is out of range"),
        (lambda: tg.ones(2)[2], IndexError, "index 2 is out of bounds"),
        (lambda: tg.ones(0).amax(), IndexError, "empty"),
        (lambda: tg.ones(-1), RuntimeError, "negative"),
        (lambda: tg.ones(2**40, 2**40), RuntimeError, "too many elements"),
        (lambda: tg.empty(2**60), MemoryError, "out of memory"),
        (lambda: tg.empty(2**48), MemoryError, "out of memory"),
        (lambda: tg.tensor([300], dtype=tg.uint8), RuntimeError, "overflow"),
        (lambda: tg.tensor([2**63]), OverflowError, "int64"),
        (lambda: tg.tensor(["a"]), TypeError, "cannot convert"),
        (lambda: tg.ones(2) + "a", TypeError, "unsupported operand"),
        (lambda: tg.ones(2).long().div_(2), RuntimeError, "cannot be stored"),
        (lambda: tg.ones(2).long().requires_grad_(), RuntimeError, "floating-point"),
        (lambda: leaf([1, 2]).backward(), RuntimeError, "scalar outputs"),
        (lambda: leaf([1]).numpy(), RuntimeError, "detach"),
        (lambda: tg.ones(1, device="tpu"), RuntimeError, "unknown device"),
        (lambda: F.layer_norm(tg.ones(2, 3), (2,)), RuntimeError, "normalized_shape"),
        (lambda: F.cross_entropy(tg.ones(2, 3), tg.ones(3).long()), ValueError, "one target for each row"),
        (
            lambda: F.scaled_dot_product_attention(tg.ones(4, 2, 3), tg.ones(2, 2, 3), tg.ones(2, 2, 3)),
            RuntimeError,
            "enable_gqa",
        ),
    ],
)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_random_numbers_have_their_distributions_on_every_device(device):
    uniform, gaussian = (values(draw(200_000, device=device)) for draw in (tg.rand, tg.randn))
    assert uniform.min() >= 0 and uniform.max() < 1
    assert abs(np.sort(uniform) - np.linspace(0, 1, len(uniform))).max() < 0.005
    assert_close([gaussian.mean(), gaussian.var(), (gaussian**4).mean() / 3], [0, 1, 1], 0.02)
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < 0.01
    tg.manual_seed(0)
    assert_close(tg.rand(200_000), uniform, 0)
    assert_close(tg.randn(200_000), gaussian)
    assert tg.rand(10_000, dtype=tg.bfloat16, device=device).amax().item() < 1


def test_generators_restore_and_do_not_disturb_each_other():
    state = tg.get_rng_state()
    first = tg.rand(3).tolist()
    assert tg.rand(3).tolist() != first
    tg.set_rng_state(state)
    assert tg.rand(3, generator=tg.Generator().manual_seed(1)).tolist() != first
    assert tg.rand(3).tolist() == first


@pytest.mark.parametrize("probability", [0.25, 1.0])
def test_dropout_scales_and_its_gradient_has_the_same_mask(probability, device):
    x = leaf(np.full(50_000, 2), device)
    y = F.dropout(x, probability)
    y.backward(tg.full_like(y, 3))
    kept = values(y) != 0
    assert kept.mean() == pytest.approx(1 - probability, abs=0.01)
    assert_close(y, kept * 2 / 0.75)
    assert_close(x.grad, kept * 3 / 0.75)
    tg.manual_seed(0)
    assert_close(F.dropout(x.cpu().double(), probability), kept * 2 / 0.75, 1e-15)
    assert F.dropout(x, probability, training=False) is x


def test_whole_random_numbers_are_uniform_even_over_a_wide_range(device):
    assert_close(tg.randint(-2, 3, (50_000,), device=device).add(2).bincount() / 50_000, [0.2] * 5, 0.01)
    wide = tg.randint(3 * 2**61, (20_000,)).numpy()
    assert_close([(wide < 2**61).mean(), (wide % 2).mean()], [1 / 3, 1 / 2], 0.015)
    firsts = [tg.randperm(4, device=device).tolist() for _ in range(400)]
    assert {tuple(sorted(order)) for order in firsts} == {(0, 1, 2, 3)}
    assert len(set(map(tuple, firsts))) == 24
    assert set(tg.empty(200, device=device).random_(3).tolist()) == {0, 1, 2}


def test_weighted_draws_follow_their_weights(device):
    weights = tg.tensor([0.0, 1, 0, 3, 0], device=device)
    assert_close(tg.multinomial(weights, 20_000, True).bincount(minlength=5) / 20_000, [0, 0.25, 0, 0.75, 0], 0.01)
    pairs = weights.expand(20_000, 5).multinomial(2)
    assert (pairs.device, pairs.sum(1).unique().tolist()) == (weights.device, [4])
    assert_close((pairs[:, 0] == 3).float().mean(), 0.75, 0.01)
    assert_close(tg.bernoulli(tg.tensor([0, 0.3, 1], device=device).expand(20_000, 3)).mean(0), [0, 0.3, 1], 0.01)


def test_continuous_draws_have_their_moments(device):
    blank = tg.empty(50_000, device=device)
    for draw, mean, std in [
        (tg.normal(blank.clone().fill_(3), 2), 3, 2),
        (blank.clone().uniform_(-1, 5), 2, 3**0.5),
        (blank.clone().exponential_(4), 0.25, 0.25),
        (tg.randn_like(blank), 0, 1),
    ]:
        assert_close([(draw.mean().item() - mean) / std, draw.std().item() / std], [0, 1], 0.02)


@pytest.mark.parametrize("dtype", [tg.bfloat16, tg.int8], ids=str)
def test_pickle_keeps_the_class_dtype_device_and_attributes(dtype, device):
    original = tg.nn.Parameter(tg.tensor([[1, 2], [3, 4]], dtype=dtype, device=device).T, dtype.is_floating_point)
    original.note = "kept"
    first, second = pickle.loads(pickle.dumps([original, original]))
    assert first is second
    assert (repr(first), first.note) == (repr(original), "kept")


def test_dlpack_shares_memory_with_numpy():
    tensor, array = tg.zeros(2), np.zeros(2)
    shared = np.from_dlpack(tensor)
    tensor += 1
    tg.from_dlpack(array).add_(2)
    assert (shared.tolist(), array.tolist()) == ([1, 1], [2, 2])
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(leaf([1]))


def test_the_older_spellings():
    assert (tg.Tensor(2, 3).shape, tg.Tensor([2, 3]).tolist(), tg.LongTensor([2]).dtype) == ((2, 3), [2, 3], tg.int64)
    assert isinstance(tg.ones(1).type(tg.LongTensor), tg.LongTensor)
    assert tg.ones(1).half().new([1, 2]).type_as(tg.ones(1).int()).new_zeros(3).dtype is tg.int32
    two = tg.full((1,), 2.0)
    assert tg.ones(1).add_(3, two).addcmul_(0.5, two, two).addcdiv_(-4, two, two).item() == 5
    assert tg.ones(2, 3).t_().unsqueeze_(0).shape == (1, 3, 2)


def test_the_default_dtype_reaches_creation_and_promotion():
    tg.set_default_dtype(tg.float64)
    try:
        made = tg.ones(1), tg.tensor(0.1), tg.rand(1), tg.arange(3) / 3, tg.arange(3).exp(), tg.nn.Linear(1, 1).weight
    finally:
        tg.set_default_dtype(tg.float32)
    assert {tensor.dtype for tensor in made} == {tg.float64}


def test_assert_close_tells_rounding_from_a_difference(device):
    x = tg.tensor([1.0, 1000], device=device)
    tg.testing.assert_close({"x": [x * (1 + 1e-6)]}, {"x": [x]})
    for other, message in [(x * 1.0001, "2 of 2 elements"), (x[:1], "shape"), (x.half(), "dtype"), (x * np.nan, "nan")]:
        with pytest.raises(AssertionError, match=message):
            tg.testing.assert_close({"x": [other]}, {"x": [x]})


def test_flip_refuses_a_bare_dimension():
    with pytest.raises(TypeError, match="tuple of dimensions"):
        tg.flip(tg.arange(3), 0)


def test_to_takes_copy_by_position():
    x = tg.ones(2)
    assert x.to(tg.float32, True) is x
    assert x.to("cpu", tg.float32, False, True).data_ptr() != x.data_ptr()


def test_in_place_methods_have_their_functions_parameters():
    assert tg.tensor([3.0]).pow_(exponent=2).mul_(other=2).item() == 18
    with pytest.raises(TypeError):
        tg.ones(1).exp_(2)


def test_an_in_place_composite_may_read_its_own_target():
    x = leaf([3])
    y = x.clone()
    y.addcmul_(y, y).backward()
    assert (y.item(), x.grad.item()) == (12, 7)


def test_a_composite_of_mixed_floats_keeps_the_wider():
    assert_close(tg.logaddexp(tg.zeros(1).half(), tg.zeros(1)), [np.log(2)], 1e-7)


def test_what_is_printed_follows_the_default_dtype_and_the_profile():
    try:
        tg.set_default_dtype(tg.float64)
        tg.set_printoptions(profile="short")
        assert repr(tg.tensor([1 / 3])) == "tensor([0.33])"
        assert repr(tg.ones(1).float()) == "tensor([1.], dtype=tapegrad.float32)"
    finally:
        tg.set_default_dtype(tg.float32)
        tg.set_printoptions(profile="default")


def test_many_distant_rows_keep_their_distances(rng):
    rows = rng.standard_normal((30, 4)).astype(np.float32) + 1000
    found = tg.cdist(tg.tensor(rows[:26]), tg.tensor(rows[26:]))
    assert_close(found, np.linalg.norm(rows[:26, None] - rows[26:], axis=-1))


def test_tied_extremes_of_a_scatter_share_the_gradient(device):
    own, given = leaf([3, 0], device), leaf([3, 3, np.inf, 1], device)
    found = own.scatter_reduce(0, tg.tensor([0, 0, 1, 1], device=device), given, "amax")
    found.backward(tg.ones_like(found))
    assert found.tolist() == [3, np.inf]
    assert_close(tg.cat([own.grad, given.grad]), [1 / 3, 0, 1 / 3, 1 / 3, 1, 0])


@pytest.mark.parametrize(
    "store",
    [
        lambda x, index, y: x.index_copy(-1, index, y),
        lambda x, index, y: x.scatter(1, index.expand(2, 3), y),
        lambda x, index, y: x.T.index_put((index,), y.T).T,
    ],
    ids=["index_copy", "scatter", "index_put"],
)
def test_a_value_that_a_repeated_index_overwrites_gets_no_gradient(store, device):
    x, y = leaf([[0, 0], [0, 0]], device), leaf([[1, 2, 3], [4, 5, 6]], device)
    stored = store(x, tg.tensor([1, 0, 1], device=device), y)
    stored.backward(tg.tensor([[10.0, 20], [30, 40]], device=device))
    assert (stored.tolist(), y.grad.tolist()) == ([[2, 3], [5, 6]], [[0, 10, 20], [0, 30, 40]])


def test_any_and_all_over_no_dimension_reduce_nothing():
    x = tg.tensor([0.0, 2])
    assert x.any(()).tolist() == x.all(()).tolist() == [False, True]


def test_nanmean_refuses_integers_rather_than_round():
    with pytest.raises(NotImplementedError, match="floating-point"):
        tg.tensor([1, 2]).nanmean()
    assert tg.tensor([1, 2]).nanmean(dtype=tg.float32).item() == 1.5


@pytest.mark.parametrize("dtype", [tg.float16, tg.float32, tg.float64])
def test_a_number_is_sought_in_the_tensors_own_precision(dtype):
    x = tg.tensor([0.1, 0.2], dtype=dtype)
    assert (tg.searchsorted(x, 0.1).item(), tg.bucketize(0.1, x, right=True).item()) == (0, 1)
    assert tg.isin(x, 0.1).tolist() == [True, False]


def test_circular_padding_wraps_what_cropping_leaves():
    x = tg.tensor([[[1.0, 2, 3, 4]]])
    found = [F.pad(x, amounts, "circular").flatten().tolist() for amounts in ((-1, 2), (1, -1), (-1, -1))]
    assert found == [[2, 3, 4, 2, 3], [3, 1, 2, 3], [2, 3]]


@pytest.mark.parametrize("op", [lambda x: tg.where(x > 0, 300, x), lambda x: x.clamp(min=300)])
def test_a_number_that_the_result_cannot_hold_is_refused(op):
    with pytest.raises(RuntimeError, match="300 cannot be converted to uint8"):
        op(tg.ones(2, dtype=tg.uint8))
