"""Recurrent layers and cells against their composites in float64, and the dispatches that a GPU spends on them."""

import copy

import pytest

import tapegrad as tg
from helpers import assert_close, counted
from tapegrad import _core, nn
from tapegrad.autograd._nested import map_tensors
from tapegrad.nn.utils import rnn

KINDS = [("LSTM", {}), ("GRU", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]


def parts(state):
    return state if isinstance(state, tuple) else (state,)


def first_state(kind, *shape):
    return (tg.randn(shape), tg.randn(shape)) if kind == "LSTM" else tg.randn(shape)


def assert_as_in_float64(run, layer, x, state, device, dtype=tg.float32, tolerance=1e-5):
    """`run` gives a sequence of tensors. They are compared, and so is every gradient."""

    def found(device, wide):
        own = copy.deepcopy(layer).to(dtype).to(device, wide)
        given = map_tensors(lambda each: each.detach().to(dtype).to(device, wide).requires_grad_(), (x, state))
        results = run(own, *given)
        weights = [tg.linspace(-1, 2, each.numel()).view(each.shape).to(dtype).to(each) for each in results]
        return [*results, *tg.autograd.grad(results, [given[0], *parts(given[1]), *own.parameters()], weights)]

    for actual, expected in zip(found(device, dtype), found("cpu", tg.float64), strict=True):
        assert actual.dtype == dtype
        assert_close(actual, expected, tolerance)


def whole(layer, x, state):
    output, last = layer(x, state)
    return output, *parts(last)


@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_layers_in_both_directions(kind, options, device):
    layer = getattr(nn, kind)(4, 4, 2, bidirectional=True, batch_first=True, **options)
    assert_as_in_float64(whole, layer, tg.randn(4, 3, 4), first_state(kind, 4, 4, 4), device)


def test_a_wide_state_of_an_odd_size_with_no_bias(gpu):
    layer = nn.GRU(4, 301, bias=False)
    assert_as_in_float64(whole, layer, tg.randn(3, 3, 4), first_state("GRU", 1, 3, 301), gpu)


def test_only_the_last_cell_is_used_in_half_precision(device):
    inputs = nn.LSTM(4, 4), tg.randn(3, 4, 4), first_state("LSTM", 1, 4, 4)
    assert_as_in_float64(lambda *given: whole(*given)[2:], *inputs, device, tg.float16, 3e-3)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_packed_sequences_are_each_run_alone(kind, device):
    lengths = [2, 6, 3, 3]

    def packed(layer, x, state):
        output, last = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False), state)
        return *rnn.unpack_sequence(output), *parts(last)

    def alone(layer, x, state):
        each = [whole(layer, x[:n, i], map_tensors(lambda s, i=i: s[:, i], state)) for i, n in enumerate(lengths)]
        outputs, *last = zip(*each, strict=True)
        return *outputs, *(tg.stack(part, 1) for part in last)

    inputs = getattr(nn, kind)(4, 4, bidirectional=True), tg.randn(6, 4, 4), first_state(kind, 2, 4, 4)
    assert_as_in_float64(lambda *given: (alone if given[1].dtype == tg.float64 else packed)(*given), *inputs, device)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_loop_of_cells_whose_last_state_is_edited(kind, device):
    def loop(cell, x, state):
        for step in x:
            state = cell(step, state)
        return [part.add_(1) for part in parts(state)] if x.dtype == tg.float32 else [p + 1 for p in parts(state)]

    assert_as_in_float64(loop, getattr(nn, f"{kind}Cell")(4, 4), tg.randn(3, 4, 4), first_state(kind, 4, 4), device)


@pytest.mark.parametrize("mode", ["LSTM", "GRU"])
def test_a_cell_is_one_dispatch_each_way_and_saturates_as_on_the_cpu(mode, gpu):
    def run(device):
        tg.manual_seed(0)
        extremes = tg.tensor([float("nan"), float("inf"), -float("inf"), 200, -200, 0, 0.5, -1])
        x = extremes[tg.randint(8, (50, 4 if mode == "LSTM" else 3))].to(device).requires_grad_()
        h, ones = tg.zeros_like(x), tg.ones(50, 1, device=device)
        with counted(gpu) as counts:
            hidden, *_ = _core.recurrent_step(mode, x, h, [ones] * (2 if mode == "LSTM" else 1))
            (grad,) = tg.autograd.grad(hidden, x, ones)
        return hidden, grad, counts["dispatches"]

    (*found, dispatches), (*expected, _) = run(gpu), run("cpu")
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual, wanted)
    assert dispatches == 2


@pytest.mark.parametrize(("batch", "size"), [(4, 4), (2, 512), (64, 64)])
def test_32_lstm_steps_take_at_most_160_dispatches(batch, size, gpu):
    if _core.gpu_facts(gpu)["tiny"]:
        pytest.skip("tiny limits cut every launch up")
    layer, x = nn.LSTM(4, size, device=gpu), tg.randn(32, batch, 4, device=gpu, requires_grad=True)
    with counted(gpu) as counts:
        layer(x)[0].sum().backward()
    assert counts["dispatches"] <= 160 and not counts["read_backs"] and not counts["uploads"]
