"""The gated delta rule and the short convolution, against plain loops over the tokens."""

from functools import partial

import numpy as np
import pytest

import tapegrad as tg
from helpers import counted
from tapegrad import _core
from tapegrad._language.models.layers.convolution import ShortConvolution
from tapegrad._language.models.layers.delta import delta_rule, in_spans
from tapegrad.nn import functional as F

spanned = partial(in_spans, delta_rule)


def token_by_token(state, query, key, value, log_decay, rate):
    (memory,), outputs = state, []
    query, key = (each.repeat_interleave(value.size(2) // key.size(2), 2) for each in (query, key))
    for q, k, v, g, r in zip(*(each.unbind(1) for each in (query, key, value, log_decay, rate)), strict=True):
        memory = memory * g.exp()[..., None, None]
        error = v - (k[..., None] * memory).sum(-2)
        memory = memory + k[..., None] * (r[..., None] * error)[..., None, :]
        outputs.append((q[..., None] * memory).sum(-2))
    return tg.stack(outputs, 1), (memory,)


def operands(time, batch=2, groups=2, heads=4, key_size=6, value_size=5):
    """The memory, then the rule's inputs."""
    query, key = F.normalize(tg.randn(2, batch, time, groups, key_size), dim=-1)
    value, (decay, rate) = tg.randn(batch, time, heads, value_size), tg.rand(2, batch, time, heads)
    return [tg.randn(batch, heads, key_size, value_size), query, key, value, -0.1 * decay, rate]


def results(step, given, *to):
    """The output, the last state, and the gradient of every operand through both."""
    leaves = [each.to(*to).clone().requires_grad_() for each in given]
    output, (state,) = step((leaves[0],), *leaves[1:])
    loss = sum((each * tg.arange(each.numel()).sin().view(each.shape).to(each)).sum() for each in (output, state))
    return [each.detach().cpu().double().numpy() for each in (output, state, *tg.autograd.grad(loss, leaves))]


def assert_follows_the_loop(given, device):
    pairs = zip(results(spanned, given, device), results(token_by_token, given, tg.float64), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("time", [1, 2, 64, 131, 257])
def test_chunks_give_the_recurrence_and_its_gradients(time, device):
    assert_follows_the_loop(operands(time), device)


def test_a_key_that_repeats_at_full_rate_stays_accurate(device):
    memory, query, key, value, log_decay, rate = operands(64)
    assert_follows_the_loop([memory, query, key[:, :1].expand_as(key), value, log_decay * 0, rate * 0 + 0.999], device)


def test_a_steep_decay_neither_overflows_nor_blurs_the_gentle_ones_after_it(device):
    given = operands(64)
    given[4][:, 3], given[4][:, 20] = -1e6, -1e30
    assert_follows_the_loop(given, device)


def test_a_sequence_starts_from_an_empty_memory_and_can_be_read_in_parts():
    memory, *inputs = operands(90)
    expected, state, outputs = token_by_token((memory * 0,), *inputs)[0], None, []
    for part in zip(*(each.split([70, 1, 1, 18], 1) for each in inputs), strict=True):
        output, state = spanned(state, *part)
        outputs.append(output)
    np.testing.assert_allclose(tg.cat(outputs, 1).numpy(), expected.numpy(), atol=1e-5)


def test_the_rule_has_second_derivatives():
    leaves = [each.double().requires_grad_() for each in operands(3, 1, 1, 1, 2, 2)]
    assert tg.autograd.gradgradcheck(lambda memory, *inputs: spanned((memory,), *inputs)[0], leaves)


def test_memory_grows_by_a_few_times_the_inputs():
    def peak(time):
        inputs = [each.clone().requires_grad_() for each in operands(time, 1, 2, 2, 64, 64)[1:]]
        _core.reset_peak_memory("cpu")
        before = tg.memory_stats("cpu")["live_bytes"]
        spanned(None, *inputs)[0].sum().backward()
        return tg.memory_stats("cpu")["peak_bytes"] - before

    a_token = 3 * 2 * 64 * 4
    # Gradients, in parts and then joined, are twice the inputs. A state a token would be 21 times.
    assert 0 < peak(4096) - peak(2048) < 3 * 2048 * a_token


def test_the_rule_never_waits_for_a_gpu(gpu):
    inputs = [each.to(gpu).requires_grad_() for each in operands(131)[1:]]
    with counted(gpu) as counts:
        spanned(None, *inputs)[0].sum().backward()
    assert counts["dispatches"] and not counts["read_backs"]


@pytest.mark.parametrize("taps", [1, 4])
def test_a_convolution_in_parts_is_the_causal_one_of_the_whole(taps, device):
    layer = ShortConvolution(5, taps, bias=True)
    for parameter in layer.parameters():
        parameter.data = tg.randn(parameter.shape).to(device)
    x, weights = tg.randn(2, 9, 5).to(device).requires_grad_(), tg.randn(2, 9, 5).to(device)
    state, outputs = None, []
    for part in x.split([1, 2, 5, 1], 1):
        output, state = layer(state, part)
        outputs.append(output)
    whole = F.conv1d(F.pad(x.mT, (taps - 1, 0)), layer.weight, layer.bias, groups=5).mT
    found, expected = (
        [y, *tg.autograd.grad(y, [x, layer.weight, layer.bias], weights)] for y in (tg.cat(outputs, 1), whole)
    )
    tg.testing.assert_close(found, expected)
