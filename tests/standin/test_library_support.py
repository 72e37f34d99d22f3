"""What only libraries use, and that works: custom ops, `vmap`, the count of operations and private helpers."""

import operator

import pytest

import tapegrad as tg
from helpers import python
from tapegrad import nn
from tapegrad._torch.boilerplate import BOILERPLATE
from tapegrad._torch.flop_counter import FlopCounterMode
from tapegrad._torch.library import custom_op, register_autograd
from tapegrad._torch.vmap import vmap

torch = BOILERPLATE["torch"]


def test_a_custom_op_has_the_gradient_that_is_registered():
    @custom_op("tests::scaled", mutates_args=())
    def scaled(tensors, factors, bias=None, *, extra=0):
        return [tensor * factor + extra for tensor, factor in zip(tensors, factors, strict=True)]

    def keep(ctx, inputs, keyword_only_inputs, output):
        ctx.factors = inputs[1]
        assert keyword_only_inputs == {"extra": 1} and ctx.needs_input_grad == ([True, False], False, False)

    x, y = tg.ones(2, requires_grad=True), tg.ones(1)
    with pytest.raises(RuntimeError, match="tests::scaled has no gradient"):
        scaled([x], [2.0])[0].sum().backward()
    register_autograd(
        "tests::scaled", lambda ctx, grads: ([grads[0] * -ctx.factors[0], None], None, None), setup_context=keep
    )
    first, second = torch["ops"].tests.scaled([x, y], [2.0, 3.0], extra=1)
    first.sum().backward()
    assert (first.tolist(), second.tolist(), x.grad.tolist()) == ([3, 3], [4], [-2, -2])


def test_ops_in_cpp_are_refused():
    with pytest.raises(OSError, match="needs the real PyTorch"):
        torch["ops"].load_library("_C.so")
    with pytest.raises(AttributeError, match=r"torch\.ops\.torchvision\.nms"):
        torch["ops"].torchvision.nms()


def test_vmap_builds_a_mask_as_a_loop_would(device):
    groups = tg.tensor([[0, 1, 1, 2], [3, 3, 0, 0]], device=device)

    def sees(batch, query, key):
        causal = query.new_ones((), dtype=tg.bool) & (key <= query).to(groups.device)
        return causal | (groups[batch, query] == groups[batch, tg.where(key < 4, key, 0)]) & (abs(3 - key) > 0)

    mapped = sees
    for dims in ((None, None, 0), (None, 0, None), (0, None, None)):
        mapped = vmap(mapped, dims)
    batches, queries, keys = (tg.arange(size, device=device) for size in (2, 4, 5))
    expected = [[[sees(batch, query, key).item() for key in keys] for query in queries] for batch in batches]
    assert mapped(batches, queries, keys).tolist() == expected


def test_vmap_moves_dimensions_and_broadcasts():
    x, y = tg.randn(2, 3, requires_grad=True), tg.randn(4, 1)
    product, constant = vmap(lambda column: (column[None] * y, y), in_dims=1, out_dims=-1)(x)
    assert product.equal(x * y[..., None]) and constant.equal(y[..., None].expand(4, 1, 3))
    product.sum().backward()
    assert x.grad.allclose(y.sum().expand(2, 3))


@pytest.mark.parametrize(
    "function", [tg.sum, tg.where, lambda x: x.sum(), lambda x: x[x], lambda x: tg.ones(2, 2)[:, x], lambda x: x.T]
)
def test_vmap_refuses_what_it_cannot_map(function):
    with pytest.raises(NotImplementedError, match="vmap: tapegrad maps only"):
        vmap(function)(tg.ones(2, 2, dtype=tg.int64))


def test_operations_are_counted_by_module():
    model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.ReLU(), nn.Linear(8, 2, bias=False))
    with FlopCounterMode(display=False) as counter:
        model(tg.ones(3, 4))
    counts = {path: sum(ops.values()) for path, ops in counter.get_flop_counts().items()}
    assert counts == {"Global": 288, "Sequential": 288, "Sequential.0": 192, "Sequential.2": 96}
    assert counter.get_total_flops() == 288


def test_checks_raise_what_they_are_asked_to():
    torch["_check_tensor_all"](tg.tensor([True, True]))
    with pytest.raises(ValueError, match="uneven"):
        torch["_check_tensor_all_with"](ValueError, tg.tensor([True, False]), lambda: "uneven")
    with pytest.raises(RuntimeError, match="Expected cond"):
        torch["_check"](False)
    with pytest.raises(AssertionError, match="wrong size"):
        torch["_assert"](False, "wrong size")


def test_a_forked_generator_is_put_back():
    with BOILERPLATE["torch.random"]["fork_rng"](devices=[]):
        inside = tg.rand(3)
    assert tg.rand(3).equal(inside)


@pytest.mark.slow
def test_layers_see_a_replaced_initialiser():
    code = """
import tapegrad
tapegrad.install_as_torch()
import torch

original = torch.nn.init.normal_
torch.nn.init.normal_ = lambda tensor: tensor.detach().fill_(7)
print(torch.nn.Embedding(1, 1).weight.item(), torch.nn.init.xavier_normal_(torch.ones(1, 1), gain=0).abs().item())
torch.nn.init.normal_ = original
print(torch.nn.Embedding(1, 1).weight.item() != 7)
"""
    assert python(code).stdout.split() == ["7.0", "0.0", "True"]


@pytest.mark.parametrize("function", [lambda x: operator.iadd(x[:1], 5), lambda x: x + tg.randn(())])
def test_vmap_refuses_writes_and_random_draws(function):
    with pytest.raises(NotImplementedError, match="vmap: tapegrad maps only"):
        vmap(function)(tg.ones(2, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if tg.is_tensor(x) else x,
        lambda x: x + tg.tensor([250], dtype=tg.uint8),
        lambda x: tg.ones(1, dtype=tg.bfloat16) * x.float(),
        lambda x: x / tg.tensor([2], dtype=tg.uint8),
        lambda x: x.int() + tg.tensor(1),
    ],
)
def test_a_mapped_scalar_acts_as_a_scalar_tensor(function):
    scalars = tg.tensor([10, 300])
    mapped, looped = vmap(function)(scalars), tg.stack([function(each) for each in scalars])
    assert mapped.dtype == looped.dtype and mapped.equal(looped)


def test_operations_can_be_read_while_counting_and_meta_is_refused():
    with FlopCounterMode(display=False) as counter:
        for total in (192, 384):
            nn.Linear(4, 8, bias=False)(tg.ones(3, 4))
            assert counter.get_total_flops() == total
    with pytest.raises(NotImplementedError, match="meta"), FlopCounterMode(display=False):
        nn.Linear(4, 8, device="meta")(tg.ones(3, 4, device="meta"))
    with pytest.raises(NotImplementedError, match="meta"), FlopCounterMode(display=False):
        tg.ones(3, 4, device="meta") @ tg.ones(4, 4, device="meta")


def test_an_empty_product_and_a_backward_pass_are_counted(device):
    weight = tg.ones(4, 8, device=device, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        tg.ones(0, 4, device=device) @ weight
        tg.ones(4, device=device) @ tg.ones(4, device=device)
        (tg.ones(3, 4, device=device) @ weight).sum().backward()
    assert counter.get_total_flops() == 384
