"""Experts as grouped products, against running every expert on every token."""

import tapegrad as tg
from tapegrad import _core
from tapegrad._language.models.layers.experts import Experts
from tapegrad.nn import functional as F


def random_experts(count=6, width=8, inner=5, device="cpu", dtype=tg.float32):
    experts = Experts(count, width, inner, "silu")
    for parameter in experts.parameters():
        parameter.data = (tg.randn(parameter.shape) * width**-0.5).to(device, dtype)
    return experts


def densely(experts, x, chosen, weights):
    gate, up = tg.einsum("btw,eiw->btei", x, experts.gate_up_proj.float()).chunk(2, -1)
    outputs = tg.einsum("btei,ewi->btew", F.silu(gate) * up, experts.down_proj.float())
    shares = (F.one_hot(chosen, experts.count) * weights[..., None]).sum(-2)
    return (outputs * shares[..., None]).sum(-2)


def routed(width=8, device="cpu"):
    """Tokens for two each of the experts 1, 2 and 4."""
    chosen = tg.tensor([1, 2, 4])[tg.rand(2, 7, 3).topk(2).indices]
    x, weights = (each.to(device).requires_grad_() for each in (tg.randn(2, 7, width), tg.rand(2, 7, 2)))
    return x, chosen.to(device), weights


def test_grouped_products_give_the_dense_result_and_gradients(device):
    experts, (x, chosen, weights) = random_experts(device=device), routed(device=device)
    leaves, grad = [x, weights, *experts.parameters()], tg.randn(2, 7, 8).to(device)
    found, again, expected = (
        [y, *tg.autograd.grad(y, leaves, grad)]
        for y in (experts(x, chosen, weights), experts(x, chosen, weights), densely(experts, x, chosen, weights))
    )
    tg.testing.assert_close(found, expected)
    tg.testing.assert_close(found, again, rtol=0, atol=0)


def test_an_idle_expert_is_never_read_and_has_a_gradient_of_zero(device):
    experts = random_experts(device=device)
    for stack in experts.parameters():
        stack.data[[0, 3, 5]] = float("nan")
    output = experts(*routed(device=device))
    output.sum().backward()
    assert output.isfinite().all()
    for stack in experts.parameters():
        assert stack.grad.flatten(1).any(1).tolist() == [False, True, True, False, True, False]


def peak_of_a_step(experts):
    inputs = routed(512)
    _core.reset_peak_memory("cpu")
    before = tg.memory_stats("cpu")["live_bytes"]
    experts(*inputs).sum().backward()
    return tg.memory_stats("cpu")["peak_bytes"] - before


def test_frozen_experts_stay_in_16_bits():
    experts = random_experts(6, 512, 512, dtype=tg.bfloat16).requires_grad_(False)
    inputs = routed(512)
    tg.testing.assert_close(experts(*inputs), densely(experts, *inputs))
    assert peak_of_a_step(experts) < experts.down_proj[0].numel() * 4


def test_backward_needs_under_twice_the_gradients():
    experts = random_experts(16, 512, 64)
    assert peak_of_a_step(experts) < 2 * sum(stack.nbytes for stack in experts.parameters())
