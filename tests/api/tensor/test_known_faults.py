"""Faults that similar libraries have shipped, each with its right answer."""

import copy
import math
import os
import sys
import threading

import numpy as np
import pytest

import tapegrad as tg
from helpers import assert_close, leaf, python, values
from tapegrad.nn import functional as F

INF = math.inf


def test_fused_ops_record_a_backward(device):
    x, y = leaf([3, 4], device), leaf([0, 0], device)
    (F.rms_norm(x, (2,), eps=0)[0] + y.softmax(0)[0]).backward()
    assert_close(x.grad, [0.18102, -0.13576])
    assert_close(y.grad, [0.25, -0.25])


def test_a_shared_node_waits_for_all_its_users(device):
    x = leaf(3, device)
    y = x * x
    (2 * y + y * y).backward()
    assert x.grad.item() == 120


def test_threads_keep_their_own_graphs(device):
    found = []

    def work():
        for _ in range(300):
            x = leaf([1], device)
            tg.cat([x, x]).sum().backward()
            found.append(x.grad.item())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [2] * 1200


def test_repeated_indices_add_up(device):
    for lookup in (F.embedding, lambda ids, table: table[ids]):
        weight = leaf(np.zeros((3, 2)), device)
        lookup(tg.tensor([1, 1, 2, 1], device=device), weight).sum().backward()
        assert weight.grad.tolist() == [[0, 0], [3, 3], [1, 1]]


def test_broadcast_dimensions_are_summed(device):
    a, b = leaf([[1], [2]], device), leaf([10, 20, 30], device)
    (a * b).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([[60], [60]], [3, 3, 3])


def test_a_saved_value_edited_through_a_view_is_refused(device):
    x, w = tg.ones(1, 2, device=device), leaf([[1], [1]], device)
    y = x @ w
    x.view(2).add_(10)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_step_before_backward_is_refused(device):
    w = leaf([1, 2], device)
    w.grad = tg.ones_like(w)
    loss = (w * w).sum()
    tg.optim.AdamW([w]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_empty_tensors_compute_and_are_still_checked(device):
    assert tg.zeros(0, device=device).sum().item() == 0
    assert_close(tg.ones(2, 0, device=device) @ tg.ones(0, 3, device=device), np.zeros((2, 3)), 0)
    with pytest.raises(RuntimeError, match=r"inner sizes differ: \(0, 2\) @ \(3, 4\)"):
        tg.ones(0, 2, device=device) @ tg.ones(3, 4, device=device)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.slow
def test_a_long_graph_is_walked_and_freed_without_recursion(backward):
    x = y = leaf(0)
    for _ in range(200_000):
        y = y * 1 + 1 if backward else y * x
    if backward:
        y.backward()
        assert (y.item(), x.grad.item()) == (200_000, 1)
    del y


def test_a_graph_is_freed_without_backward(device):
    w = leaf(np.ones(64), device)
    before = tg.memory_stats(device)["live_bytes"]
    for _ in range(10_000 if device == "cpu" else 500):
        (w * w).exp().sum()
    assert tg.memory_stats(device)["live_bytes"] <= before


def test_sizes_do_not_overflow_32_bits(device):
    assert tg.ones(1, device=device).expand(65536, 65537).numel() == 4_295_032_832


@pytest.mark.parametrize(
    "layout",
    [
        lambda a: a.T,
        lambda a: a[:, ::-1],
        lambda a: a[:1][::-1],
        lambda a: a.astype(">f4"),
        lambda a: np.broadcast_to(a[0], (2, 4)),
    ],
)
def test_numpy_layouts_are_read_right(layout):
    array = layout(np.arange(12, dtype=np.float32).reshape(3, 4))
    assert (tg.from_numpy(array) + 0).tolist() == array.tolist()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_has_threads_and_is_refused_the_gpu(gpu):
    python("""
        import os, tapegrad as tg
        tg.set_num_threads(2)
        x, far = tg.ones(512, 512), tg.ones(2, device="gpu")
        x @ x
        if os.fork() == 0:
            assert (x @ x).mean().item() == 512
            try:
                far + 1
            except RuntimeError as error:
                del far
                os._exit(0 if "forked" in str(error) else 2)
            os._exit(1)
        assert os.wait()[1] == 0 and (far + 1).tolist() == [2, 2]
    """)


def test_with_every_target_ignored_the_gradient_is_zero(device):
    logits = leaf([[1, 2], [3, 4]], device)
    loss = F.cross_entropy(logits, tg.tensor([-100, -100], device=device))
    loss.backward()
    assert math.isnan(loss.item())
    assert logits.grad.tolist() == [[0, 0], [0, 0]]


def test_cross_entropy_of_an_impossible_class(device):
    logits = leaf([[-INF, 0, 0]], device)
    loss = F.cross_entropy(logits, tg.tensor([1], device=device))
    loss.backward()
    assert_close(loss, math.log(2))
    assert_close(logits.grad, [[0, -0.5, 0.5]])


def test_a_fully_masked_attention_row_is_zero(device):
    q, k, v = leaf([[0], [0]], device), leaf([[0], [0]], device), leaf([[1], [3]], device)
    result = F.scaled_dot_product_attention(q, k, v, tg.tensor([[True, True], [False, False]], device=device))
    result.sum().backward()
    assert result.tolist() == [[2], [0]]
    assert [x.grad.tolist() for x in (q, k, v)] == [[[0], [0]], [[0], [0]], [[0.5], [0.5]]]


def test_variance_takes_two_passes(device):
    assert_close(
        F.layer_norm(leaf([10000, 10001, 10002, 10003], device), (4,)), [-1.3416, -0.4472, 0.4472, 1.3416], 5e-5
    )


def test_a_long_sum_does_not_stall(device):
    assert tg.ones(17_000_000, 2, device=device).sum(0).tolist() == [1.7e7, 1.7e7]


def test_more_workgroups_than_one_grid_dimension(device):
    numbers = tg.arange(70_000, device=device).float()
    product = numbers.view(-1, 1, 1).expand(-1, 1, 2) @ tg.ones(70_000, 2, 1, device=device)
    assert_close(product.view(-1), np.arange(70_000) * 2, 0)
    assert_close(tg.zeros(70_000, 4, device=device).softmax(1), np.full((70_000, 4), 0.25), 1e-7)
    assert np.all((tg.ones(2**24 + 1, device=device) + 1).cpu().numpy() == 2)


def test_tanh_saturates(device):
    assert tg.tanh(leaf([44, 100, -100], device)).tolist() == [1, 1, -1]
    x = leaf([-20, 20], device)
    y = F.gelu(x, approximate="tanh")
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([0, 20], [0, 1])


@pytest.mark.parametrize(("power", "result", "grad"), [(3, [-8, 0, 27], [12, 0, 27]), (0, [1, 1, 1], [0, 0, 0])])
def test_pow_at_a_negative_or_zero_base(power, result, grad, device):
    for exponent in (power, tg.tensor([float(power)], device=device)):
        x = leaf([-2, 0, 3], device)
        y = x**exponent
        y.sum().backward()
        assert (y.tolist(), x.grad.tolist()) == (result, grad)


@pytest.mark.parametrize(
    "op",
    [
        *(tg.exp, tg.log, tg.tanh, tg.erf, tg.sigmoid, tg.relu, tg.sqrt, F.gelu, tg.amax, tg.amin, tg.sum),
        lambda x: x.softmax(0),
        lambda x: F.layer_norm(x, x.shape),
        lambda x: F.cross_entropy(x[None], tg.tensor([0], device=x.device)),
        lambda x: F.scaled_dot_product_attention(tg.ones_like(x)[:, None], x[:, None], tg.ones_like(x)[:, None]),
    ],
)
def test_nan_is_never_swallowed(op, device):
    assert np.isnan(values(op(leaf([1, math.nan, 2], device)))).any()


def test_a_table_larger_than_one_binding(device):
    table = tg.zeros(50257, 768, device=device)
    table[-1] = tg.arange(768, device=device)
    table[0] = 1
    ids = tg.tensor([50256, 0, 50256], device=device)
    rows = F.embedding(ids, table.requires_grad_())
    assert rows.tolist() == [list(range(768)), [1] * 768, list(range(768))]
    rows.sum().backward()
    assert table.grad.sum().item() == 3 * 768
    tg.optim.AdamW([table], lr=0.5, weight_decay=0).step()
    assert_close(table[-1, :2], [-0.5, 0.5])
    assert_close(table[0, :2], [0.5, 0.5])


@pytest.mark.parametrize("bad", [4, -1])
def test_a_bad_id_is_an_index_error(bad, device):
    with pytest.raises(IndexError, match=f"index {bad} is out of range for a dimension of size 4"):
        F.embedding(tg.tensor([0, bad], device=device), tg.ones(4, 2, device=device)).tolist()


def test_a_bad_target_is_an_index_error(device):
    with pytest.raises(IndexError, match="target 3 is out of range for 3 classes"):
        F.cross_entropy(tg.ones(1, 3, device=device), tg.tensor([3], device=device)).item()


def test_tied_weights_survive_saving_loading_moving_and_stepping(device, tmp_path):
    def tied():
        model = tg.nn.Sequential(tg.nn.Embedding(3, 2), tg.nn.Linear(2, 3, bias=False))
        model[1].weight = model[0].weight
        return model

    saved, model = tied(), tied()
    tg.save(saved.state_dict(), tmp_path / "tied.safetensors")
    model.load_state_dict(tg.load(tmp_path / "tied.safetensors"))
    (weight,) = model.to(device).parameters()
    weight.grad = tg.ones_like(weight)
    assert_close(tg.nn.utils.clip_grad_norm_([model[0].weight, model[1].weight], 10), math.sqrt(6))
    tg.optim.AdamW(model.parameters(), lr=0.1, weight_decay=0).step()
    assert_close(model[1].weight, saved[0].weight - 0.1)


def test_a_list_of_one_element_tensors_is_a_vector():
    assert tg.tensor([tg.tensor([1.0]), tg.tensor([[2.0]]), 3.0]).tolist() == [1, 2, 3]
    assert tg.tensor([tg.tensor(1.0).bfloat16()]).dtype is tg.bfloat16


def test_a_list_of_index_lists_is_a_tuple(device):
    x = tg.arange(9, device=device).view(3, 3)
    assert x[[[0, 1], [1, 2]]].tolist() == [1, 5]


def test_a_float_fill_leaves_other_integers_exact(device):
    x = tg.tensor([2**24 + 1, 1], device=device)
    x[tg.tensor([False, True])] = tg.tensor(0.0)
    assert x.tolist() == [2**24 + 1, 0]


def test_narrow_composites_round_once(device):
    def half(value):
        return tg.tensor([value], device=device).half()

    assert half(0.0).addcdiv(half(1e-4), half(1e-4), value=-1e-4).tolist() == half(-1e-4).tolist()
    assert half(0.0).addcmul(half(256.0), half(2**-10), value=512).tolist() == [128]
    assert half(-6e4).lerp(half(6e4), 0.25).tolist() == [-3e4]
    assert (half(0.1) == tg.tensor(0.1)).item()
    assert tg.empty(20_000, device=device).half().uniform_(1, 2).max().item() < 2


def test_a_view_from_no_grad_cannot_hide_a_later_gradient():
    base, x = tg.zeros(3), leaf([1, 1, 1])
    with tg.no_grad():
        view = base[:2]
    base.add_(x)
    for differentiate in (tg.autograd.backward, lambda loss: tg.autograd.grad(loss, x)):
        with pytest.raises(RuntimeError, match="made under no_grad"):
            differentiate(view.sum() + x.sum())


def test_counts_do_not_take_their_weights_dtype(device):
    assert tg.zeros(300, device=device).long().bincount(tg.ones(300, device=device).bool()).tolist() == [300]


def test_integer_weights_are_never_rounded(gpu):
    bins, weights = tg.tensor([0]), tg.tensor([2**24 + 1])
    assert bins.bincount(weights).tolist() == [2**24 + 1]
    with pytest.raises(TypeError, match=r"weights\.float\(\)"):
        bins.to(gpu).bincount(weights.to(gpu))


def test_composite_maths_at_its_edges():
    assert (10.0 ** tg.arange(12).double()).log10().tolist() == list(range(12))
    assert [f(tg.tensor(89.0)).item() for f in (tg.sinh, tg.cosh)] == pytest.approx([math.sinh(89)] * 2, rel=1e-6)
    y = leaf([0, INF, 0])
    angle = tg.atan2(y, tg.tensor([0, INF, -0.0]))
    angle[0].backward()
    assert_close(angle, [0, math.pi / 4, math.pi])
    assert y.grad[0].item() == 0


def test_numpys_other_integers_are_widened():
    assert [
        tg.from_numpy(np.array([top], kind)).item() for top, kind in ((65535, "u2"), (-5, "i2"), (2**32 - 1, "u4"))
    ] == [65535, -5, 2**32 - 1]


def test_a_copied_model_has_no_stale_gradients():
    layer = tg.nn.Linear(1, 1)
    layer(tg.ones(1)).backward()
    assert copy.deepcopy(layer).weight.grad is None


def test_a_leaf_made_inside_a_checkpoint_is_not_silently_left_out():
    made = []

    def function(x):
        made.append(leaf(2))
        return x * made[-1]

    with pytest.raises(RuntimeError, match="checkpoint"):
        tg.utils.checkpoint.checkpoint(function, leaf(3)).backward()


def test_an_absurd_pooling_size_is_refused_at_once():
    with pytest.raises(RuntimeError, match="at most"):
        F.adaptive_avg_pool1d(tg.ones(3, 3), 2**62)


def test_a_view_of_a_checkpoints_argument_stays_a_view():
    x = leaf([1, 1])
    hidden = x * 1
    tg.utils.checkpoint.checkpoint(lambda tensor: tensor.view(-1), hidden).mul_(2)
    hidden.sum().backward()
    assert hidden.tolist() == x.grad.tolist() == [2, 2]


def test_atan2_promotes_bytes_before_it_negates_them():
    y, x = tg.tensor([3], dtype=tg.uint8), tg.tensor([1], dtype=tg.uint8)
    assert tg.atan2(y, x).item() == pytest.approx(np.arctan2(3, 1))


def test_einsum_sums_bytes_as_sum_does():
    total = tg.einsum("i->", tg.tensor([200, 100], dtype=tg.uint8))
    assert (total.item(), total.dtype) == (300, tg.int64)


@pytest.mark.parametrize("order", [-1, -2, -0.5])
def test_a_negative_norm_with_a_zero_has_a_gradient(order):
    x = tg.tensor([0.0, 2.0], requires_grad=True)
    tg.linalg.norm(x, order).backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_graph_that_outgrows_the_memory_limit_raises():
    code = """
        import resource
        import tapegrad as tg
        x = total = tg.ones((), requires_grad=True)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), resource.RLIM_INFINITY))
        try:
            while True:
                total = total + x * 2
        except MemoryError:
            del total
        (x * 3).backward()
        print(x.grad.item())
    """
    assert python(code).stdout == "3.0\n"


def test_integer_results_drop_the_fractions_of_their_settings_first():
    assert tg.linspace(4.9, 0, 3, dtype=tg.int64).tolist() == [4, 2, 0]
    assert tg.logspace(0, 1.2, 2, 5.0, dtype=tg.int64).tolist() == [1, 5]
    one = tg.ones(1, 1, dtype=tg.int64)
    assert tg.addmm(one, one, one, beta=2.5, alpha=1.5).tolist() == [[3]]


def test_a_truncated_quotient_is_that_of_the_rounded_one():
    assert tg.div(tg.tensor([1.0, 6]), tg.tensor([0.1, 0.2]), rounding_mode="trunc").tolist() == [10, 30]
