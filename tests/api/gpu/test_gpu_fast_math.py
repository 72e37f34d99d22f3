"""Metal compiles every shader with fast math, which may assume that NaN and infinity never occur."""

import math
import operator

import numpy as np
import pytest

import tapegrad as tg
from tapegrad import _core
from tapegrad._selftest import admission


@pytest.fixture
def objection(gpu, tmp_path, monkeypatch):
    """What admission says of an adapter whose norm of gradients passes through `norm`."""
    monkeypatch.setenv("TAPEGRAD_CACHE", str(tmp_path))
    monkeypatch.setattr(admission, "_passed", set())

    def ask(norm):
        grad_norm = _core.grad_norm
        monkeypatch.setattr(_core, "grad_norm", lambda all: grad_norm(all) if all[0].is_cpu else norm(grad_norm(all)))
        return admission.objection(tg.device(gpu))

    return ask


@pytest.mark.slow
def test_an_adapter_that_takes_liberties_with_nan_is_admitted(objection, monkeypatch):
    relu = tg.Tensor.relu
    monkeypatch.setattr(tg.Tensor, "relu", lambda x: relu(x) if x.is_cpu else relu(x.nan_to_num()))
    assert objection(lambda norm: norm.nan_to_num(math.inf, math.inf)) is None


@pytest.mark.slow
def test_one_that_would_hide_a_bad_step_is_refused(objection):
    said = objection(lambda norm: norm.nan_to_num(1.0, math.inf))
    assert "computes wrongly" in said and "holds nan has a finite norm" in said


@pytest.mark.parametrize("compare", [operator.eq, operator.lt, operator.le])
def test_comparisons_by_bits_are_ieees(compare, gpu):
    values = np.array([-math.inf, -3e38, -0.0, 0.0, 1, math.inf, math.nan, -math.nan], np.float32)
    x = tg.from_numpy(values).to(gpu)
    assert compare(x[:, None], x).tolist() == compare(values[:, None], values).tolist()


@pytest.mark.parametrize("bad", [[math.inf], [-math.inf], [math.nan], [math.inf, math.nan], [3e38, 3e38]])
def test_the_norm_tells_nan_from_infinity(bad, gpu):
    parameter = tg.zeros(20_000, device=gpu, requires_grad=True)
    parameter.grad = tg.tensor([1.0] * (20_000 - len(bad)) + bad, device=gpu)
    np.testing.assert_equal(_core.grad_norm([parameter]).item(), math.nan if math.isnan(sum(bad)) else math.inf)
