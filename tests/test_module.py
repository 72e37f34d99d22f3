import copy

import pytest

import tapegrad as tg
from helpers import assert_close
from tapegrad import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 4)
        self.body = nn.Sequential(nn.LayerNorm(4), nn.GELU(), nn.Dropout(0.5))
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.table.weight
        self.register_buffer("count", tg.tensor(3))
        self.register_buffer("scratch", tg.ones(2), persistent=False)

    def forward(self, ids):
        return self.head(self.body(self.table(ids)))


def test_members_are_found_by_name_and_ties_come_once():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == ["table.weight", "body.0.weight", "body.0.bias"]
    assert list(model.state_dict()) == ["count", "table.weight", "body.0.weight", "body.0.bias", "head.weight"]
    assert "(0): LayerNorm((4,), eps=1e-05" in repr(model)


def test_moving_keeps_identity_ties_and_gradients(device):
    model = Tied().eval()
    weight, ids = model.table.weight, tg.tensor([1, 2])
    optimizer = tg.optim.AdamW(model.parameters())
    model(ids).sum().backward()
    grad = weight.grad.clone()
    model.to(device)
    assert model.head.weight is model.table.weight is weight
    assert weight.device == weight.grad.device == model.scratch.device == tg.device(device)
    model(ids.to(device)).sum().backward()
    assert_close(weight.grad, 2 * grad)
    optimizer.step()
    model.to(tg.bfloat16)
    assert (weight.dtype, model.count.dtype) == (tg.bfloat16, tg.int64)


def test_a_copy_keeps_its_ties_and_its_own_memory():
    model = Tied()
    twin = copy.deepcopy(model)
    assert twin.head.weight is twin.table.weight
    assert isinstance(twin.head.weight, nn.Parameter)
    nn.init.zeros_(twin.head.weight)
    assert model.head.weight.abs().sum().item() > 0


def test_loading_checks_everything_before_it_changes_anything():
    model, state = Tied(), Tied().state_dict()
    before = model.table.weight.clone()
    with pytest.raises(RuntimeError, match=r"Unexpected key.*'extra'(?s:.*)size mismatch for body.0.bias"):
        model.load_state_dict({**state, "body.0.bias": tg.ones(3), "extra": tg.ones(1)})
    assert_close(model.table.weight, before, 0)
    del state["count"]
    assert model.load_state_dict(state, strict=False).missing_keys == ["count"]
    assert_close(model.table.weight, state["table.weight"], 0)


def test_eval_turns_dropout_off():
    model, ids = Tied(), tg.arange(5)
    assert model(ids).tolist() != model(ids).tolist()
    assert model.eval()(ids).tolist() == model(ids).tolist()


def test_a_plain_tensor_cannot_replace_a_parameter():
    with pytest.raises(TypeError, match="expected a Parameter"):
        nn.Linear(1, 1).weight = tg.ones(1, 1)


def test_initial_weights_follow_pytorch():
    assert nn.Linear(400, 300).weight.abs().amax().item() == pytest.approx(0.05, rel=1e-3)
    assert (nn.Embedding(400, 300).weight ** 2).mean().item() == pytest.approx(1, rel=0.02)


def test_the_padding_row_stays_zero(device):
    table = nn.Embedding(3, 2, padding_idx=-1, device=device)
    table(tg.tensor([2, 1], device=device)).sum().backward()
    assert (table.weight[2].tolist(), table.weight.grad.tolist()) == ([0, 0], [[0, 0], [1, 1], [0, 0]])
