"""What the op table cannot say about layers: state, randomness, ties and extreme inputs."""

import math

import numpy as np
import pytest

import tapegrad as tg
from helpers import assert_close, leaf, normal, values
from tapegrad import nn
from tapegrad.nn import functional as F

SMOOTH = [F.elu, F.selu, F.silu, F.mish, F.logsigmoid, F.softplus, F.softsign]


@pytest.mark.parametrize("activation", [*SMOOTH, F.hardswish, lambda x: F.softplus(x, threshold=math.inf)])
def test_activations_stay_finite_at_huge_inputs(activation, device):
    x = leaf([-1e30, -200, 0, 200, 1e30], device)
    y = activation(x)
    (slope,) = tg.autograd.grad(y.sum(), x, create_graph=True)
    (curvature,) = tg.autograd.grad(slope.sum(), x)
    assert np.isfinite([values(y), values(slope), values(curvature)]).all()


def test_softplus_is_smooth_at_zero_and_exact_in_its_tail(device):
    x = leaf([0, -30], device)
    (slope,) = tg.autograd.grad(F.softplus(x).sum(), x, create_graph=True)
    np.testing.assert_allclose(values(F.softplus(x)), [math.log(2), math.exp(-30)], rtol=1e-5)
    assert_close(slope, [0.5, 0])
    assert_close(tg.autograd.grad(slope.sum(), x)[0], [0.25, 0])


@pytest.mark.parametrize(
    "activation", [F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.silu, F.mish, F.hardtanh, F.hardsigmoid, F.hardswish]
)
def test_inplace_overwrites_the_input_and_keeps_the_gradient(activation):
    x = leaf([-2.0, 0.5, 4.0])
    hidden = x * 1
    assert activation(hidden, inplace=True) is hidden
    assert_close(hidden, activation(x))
    assert_close(tg.autograd.grad(hidden.sum(), x)[0], tg.autograd.grad(activation(x).sum(), x)[0])


def test_a_pooling_tie_goes_to_the_first_maximum(device):
    x = leaf([[[0, 1, 5, 5], [1, 1, 5, 5]]], device)
    F.max_pool2d(x, 2).sum().backward()
    assert x.grad.tolist() == [[[0, 1, 1, 0], [0, 0, 0, 0]]]


def test_max_pooling_keeps_nan_and_never_picks_the_padding(device):
    x = tg.tensor([[-math.inf, 1, math.nan, 2]], device=device)
    pooled, indices = F.max_pool1d(x, 2, padding=1, return_indices=True)
    np.testing.assert_array_equal(values(pooled), [[-math.inf, math.nan, 2]])
    assert indices.tolist() == [[0, 2, 3]]
    np.testing.assert_array_equal(values(F.max_pool1d(x, 2)), [[1, math.nan]])


def test_output_size_chooses_a_transposed_convolutions_padding():
    layer, x = nn.ConvTranspose2d(1, 2, 3, stride=2, padding=1), tg.randn(1, 1, 3, 3)
    padded = F.conv_transpose2d(x, layer.weight, layer.bias, 2, 1, (1, 0))
    assert_close(layer(x, output_size=(6, 5)), padded, 0)
    assert_close(layer(x, output_size=(1, 2, 6, 5)), padded, 0)


def test_resizing_gives_new_memory():
    x = tg.ones(1, 1, 1, 1)
    for size in (1, 2):
        F.interpolate(x, size).mul_(2)
    F.pixel_shuffle(x, 1).mul_(2)
    assert x.item() == 1


@pytest.mark.parametrize("momentum", [0.25, None])
def test_batch_norm_tracks_running_statistics(momentum, device, rng):
    layer, mean, var = nn.BatchNorm1d(2, momentum=momentum, device=device), 0, 1
    for count, batch in enumerate(normal(rng, 3, 5, 2), 1):
        layer(leaf(batch, device))
        share = momentum or 1 / count
        mean, var = mean + share * (batch.mean(0) - mean), var + share * (batch.var(0, ddof=1) - var)
    assert_close(layer.eval()(leaf(batch, device)), (batch - mean) / np.sqrt(var + 1e-5))
    assert layer.num_batches_tracked.item() == 3
    assert not layer.running_var.requires_grad
    layer.reset_running_stats()
    assert (layer.running_var.tolist(), layer.num_batches_tracked.item()) == ([1, 1], 0)


def test_batch_norm_is_exact_far_from_zero(device):
    x = leaf([[10000], [10001], [10002], [10003]], device)
    assert_close(nn.BatchNorm1d(1, device=device)(x).flatten(), [-1.3416, -0.4472, 0.4472, 1.3416], 1e-4)


def test_an_empty_batch_leaves_batch_norm_as_it_was():
    layer = nn.BatchNorm1d(2)
    layer(tg.zeros(0, 2)).sum().backward()
    assert (layer.running_var.tolist(), layer.weight.grad.tolist()) == ([1, 1], [0, 0])


def test_a_network_passes_the_complex_step_check():
    model = nn.Sequential(
        *(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Mish(), nn.MaxPool2d(2), nn.GroupNorm(1, 2)),
        *(nn.ConvTranspose2d(2, 2, 2), nn.Upsample(4, mode="bilinear"), nn.AdaptiveAvgPool2d(3), nn.Flatten()),
    ).double()
    x, targets = tg.randn(2, 1, 4, 4, dtype=tg.float64, requires_grad=True), tg.tensor([3, 7])
    assert tg.autograd.gradcheck(lambda x: F.cross_entropy(model(x), targets, label_smoothing=0.1), x)


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Dropout1d, (40, 50, 3)), (nn.Dropout1d, (2000, 3)), (nn.Dropout2d, (40, 50, 3, 1))]
)
@pytest.mark.parametrize("inplace", [False, True])
def test_channel_dropout_drops_whole_channels(layer, shape, inplace, device):
    x = leaf(np.ones(shape), device)
    hidden = x * 1
    y = layer(0.75, inplace)(hidden)
    assert (y is hidden) == inplace
    y.sum().backward()
    channels = values(y).reshape(2000, 3)
    assert {tuple(channel) for channel in channels} == {(0, 0, 0), (4, 4, 4)}
    assert (channels == 0).mean() == pytest.approx(0.75, abs=0.04)
    assert_close(x.grad, y, 0)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ([[0, 1.0, 0]], {}),
        ([1], {"weight": [1.0, 2.0, 2.0]}),
        ([1], {"weight": [0.0, 1.0, 0.0], "label_smoothing": 0.5, "reduction": "sum"}),
    ],
)
def test_an_impossible_class_that_has_no_weight_costs_nothing(target, options, device):
    logits, share = leaf([[-math.inf, 0, 0]], device), 2 / 3 if "label_smoothing" in options else 1
    options = {key: tg.tensor(value, device=device) if key == "weight" else value for key, value in options.items()}
    loss = F.cross_entropy(logits, tg.tensor(target, device=device), **options)
    loss.backward()
    assert_close(loss, share * math.log(2))
    assert_close(logits.grad, [[0, -share / 2, share / 2]])


@pytest.mark.parametrize("loss", [F.nll_loss, lambda *operands: F.cross_entropy(*operands, label_smoothing=0.1)])
def test_ignoring_every_target_gives_nan_and_no_gradient(loss, device):
    x = leaf([[-math.inf, 0.0], [math.nan, 1.0]], device)
    result = loss(x, tg.tensor([-100, -100], device=device), tg.ones(2, device=device))
    result.backward()
    assert math.isnan(result.item())
    assert x.grad.tolist() == [[0, 0], [0, 0]]


def test_binary_cross_entropy_bounds_a_sure_mistake(device):
    p = leaf([0, 1, 0, 1], device)
    losses = F.binary_cross_entropy(p, tg.tensor([1.0, 0, 0, 1], device=device), reduction="none")
    losses.sum().backward()
    assert_close(losses, [100, 100, 0, 0])
    np.testing.assert_allclose(values(p.grad), [-1e12, 1e12, 1, -1], rtol=1e-6)


def test_infinite_logits_that_are_right_cost_nothing(device):
    x = leaf([-math.inf, math.inf, -200], device)
    losses = F.binary_cross_entropy_with_logits(x, tg.tensor([0.0, 1, 1], device=device), reduction="none")
    losses.sum().backward()
    assert_close(losses, [0, 0, 200])
    assert_close(x.grad, [0, 0, -1])


@pytest.mark.parametrize(("target", "log_target"), [([0.0, 1.0], False), ([-math.inf, 0.0], True)])
def test_an_impossible_outcome_adds_no_divergence(target, log_target, device):
    x = leaf([-math.inf, -1], device)
    loss = F.kl_div(x, tg.tensor(target, device=device), reduction="sum", log_target=log_target)
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (1, [0, -1])


def test_a_zero_vector_has_a_finite_direction(device):
    x = leaf([[0, 0]], device)
    similarity = F.cosine_similarity(x, tg.ones(1, 2, device=device))
    similarity.sum().backward()
    assert similarity.tolist() == [0]
    assert np.isfinite(values(x.grad)).all()


def test_a_loss_warns_when_its_operands_broadcast():
    with pytest.warns(UserWarning, match=r"\(2, 1\).*\(2,\)"):
        F.mse_loss(tg.ones(2, 1), tg.ones(2))


def test_the_older_reduction_arguments_are_honoured():
    with pytest.warns(UserWarning, match="reduction='sum'"):
        assert F.l1_loss(tg.ones(3), tg.zeros(3), size_average=False).item() == 3


def test_a_pretrained_table_is_frozen_and_kept_as_it_is():
    table = nn.Embedding.from_pretrained(tg.tensor([[1.0], [2.0]]), padding_idx=0)
    assert (table(tg.tensor([0, 1])).tolist(), table.weight.requires_grad) == ([[1], [2]], False)


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal_weights_are_orthogonal(shape, device):
    matrix = values(nn.init.orthogonal_(nn.Parameter(tg.empty(shape, device=device)), 2)).reshape(shape[0], -1)
    assert_close(np.linalg.svd(matrix, compute_uv=False), [2, 2, 2])


@pytest.mark.parametrize(("a", "b", "mean"), [(-1, 2, 0.2296), (0, 0.5, 0.2448), (8, math.inf, 8.1214)])
def test_truncated_normal_draws_are_inside_and_not_piled_at_the_bounds(a, b, mean):
    draws = values(nn.init.trunc_normal_(tg.empty(4000), a=a, b=b))
    assert a <= draws.min() <= draws.max() <= b
    assert draws.mean() == pytest.approx(mean, abs=0.05 * draws.std())


def test_scaled_initialisers_follow_the_fans():
    weight = tg.empty(100, 50, 2, 2)
    assert values(nn.init.kaiming_normal_(weight)).std() == pytest.approx(0.1, rel=0.02)
    assert values(nn.init.xavier_uniform_(weight)).max() == pytest.approx(0.1, rel=0.001)
    assert (values(nn.init.sparse_(tg.empty(10, 7), 0.25)) == 0).sum(0).tolist() == [3] * 7


def test_weight_norm_trains_lengths_apart_from_directions(device):
    layer, x = nn.Linear(3, 2, device=device), tg.randn(4, 3, device=device)
    before = layer(x)
    assert_close(nn.utils.weight_norm(layer)(x), before)
    layer.weight_g.detach().fill_(2)
    layer(x).square().sum().backward()
    assert_close(layer.weight.norm(dim=1), [2, 2])
    assert_close((layer.weight_v.grad * layer.weight_v).sum(1), [0, 0])
    assert_close(nn.utils.remove_weight_norm(layer).weight.norm(dim=1), [2, 2])
    assert list(layer.state_dict()) == ["bias", "weight"]


def test_spectral_norm_finds_the_largest_singular_value_only_in_training(device):
    layer, x = nn.utils.spectral_norm(nn.Linear(3, 2, device=device), n_power_iterations=20), tg.ones(3, device=device)
    layer.weight_orig.detach().copy_(tg.tensor([[3.0, 0, 4], [1, 1, 0]]))
    start = values(layer.weight_u)
    layer.eval()(x)
    assert_close(layer.weight_u, start, 0)
    (layer.train()(x) - layer(2 * x)).sum().backward()
    assert np.linalg.norm(values(layer.weight), 2) == pytest.approx(1, abs=1e-5)
    # The weight's scale changes nothing.
    assert_close((layer.weight_orig.grad * layer.weight_orig).sum(), 0.0)


def test_pdist_in_blocks(device, rng, monkeypatch):
    points, cotangent = normal(rng, 9, 3), leaf(normal(rng, 36), device)

    def results():
        x = leaf(points, device)
        distances = F.pdist(x)
        return distances, *tg.autograd.grad(distances, x, cotangent)

    whole = results()
    monkeypatch.setattr("tapegrad.nn.functional._distance._BLOCK", 60)
    for found, wanted in zip(results(), whole, strict=True):
        assert_close(found, wanted)


def held_by(function):
    """The bytes that a result and its graph keep."""
    before = tg.memory_stats("cpu")["live_bytes"]
    result = function()
    return tg.memory_stats("cpu")["live_bytes"] - before if result.requires_grad else math.inf


def test_what_conv3d_keeps_does_not_grow_with_the_kernel():
    x, weight = tg.randn(2, 4, 32, 16, 16), tg.randn(4, 4, 9, 1, 1, requires_grad=True)
    assert held_by(lambda: F.conv3d(x, weight, stride=(2, 1, 1))) < 2 * x.nbytes


def test_cross_entropy_in_chunks_keeps_no_logits():
    x, weight, target = tg.randn(256, 8), tg.randn(2000, 8, requires_grad=True), tg.randint(2000, (256,))
    options = nn.LinearCrossEntropyOptions(batch_chunk_size=32)
    assert held_by(lambda: F.linear_cross_entropy(x, weight, target, options=options)) < 32 * 2000 * 4


def test_ctc_loss_ignores_what_lies_beyond_the_lengths_and_takes_impossible_classes(device):
    logs = leaf([[[-math.inf, 0.0]], [[math.log(0.25), math.log(0.75)]], [[math.nan, math.nan]]], device)
    loss = F.ctc_loss(logs, tg.tensor([[1, -100]], device=device), tg.tensor([2]), tg.tensor([1]))
    loss.backward()
    assert_close(loss + 1, 1)
    assert_close(logs.grad + 1, np.ones((3, 1, 2)))


def test_grid_sample_gives_zeros_outside_even_beside_an_infinite_pixel(device):
    image = tg.full((1, 1, 2, 2), math.inf, device=device)
    grid = tg.tensor([[[[5.0, 0.0], [0.0, -math.inf], [1e30, 1e30]]]], device=device)
    for mode in ("bilinear", "nearest", "bicubic"):
        assert F.grid_sample(image, grid, mode, align_corners=False).flatten().tolist() == [0, 0, 0]


def test_resizing_bytes_rounds_and_saturates(device):
    edge = tg.tensor([[[[0, 0, 255, 255]]]], dtype=tg.uint8, device=device)
    resized = F.interpolate(edge, (1, 8), mode="bicubic")
    assert (resized.dtype, resized.flatten().tolist()) == (tg.uint8, [0, 0, 0, 58, 197, 255, 255, 255])


def test_nearest_exact_follows_a_factor_that_keeps_the_size(device):
    x = tg.arange(5.0, device=device).view(1, 1, 5)
    assert F.interpolate(x, scale_factor=1.15, mode="nearest-exact").tolist() == [[[0, 1, 2, 3, 3]]]
