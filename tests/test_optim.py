import numpy as np
import pytest

import reference
import tapegrad as tg
from helpers import assert_close, leaf, normal, values
from tapegrad import nn
from tapegrad.nn.utils import clip_grad_norm_


def with_grad(weights, grad, device):
    parameter = leaf(weights, device)
    parameter.grad = tg.tensor(grad, dtype=tg.float32, device=device)
    return parameter


@pytest.mark.parametrize("extra", [{}, {"amsgrad": True}, {"maximize": True}], ids=str)
def test_ten_clipped_adamw_steps_in_two_groups(extra, device, rng):
    settings = [{"weight_decay": 0.1}, {"weight_decay": 0.1}, {"lr": 0.03, "betas": (0.8, 0.9), "weight_decay": 0.0}]
    arrays = [normal(rng, 130, 257), normal(rng), normal(rng, 5)]
    expected = [reference.AdamW(x, **{"lr": 0.01, **extra, **own}) for x, own in zip(arrays, settings, strict=True)]
    params, idle = [leaf(array, device) for array in arrays], leaf([1.0], device)
    groups = [{"params": [*params[:2], idle], **settings[0]}, {"params": params[2], **settings[2]}]
    optimizer = tg.optim.AdamW(groups, lr=0.01, **extra)
    for step in range(10):
        grads = [normal(rng, *array.shape) * 2.0 ** (2 - step) for array in arrays]
        sum((p * leaf(grad, device).detach()).sum() for p, grad in zip(params, grads, strict=True)).backward()
        norm = np.sqrt(sum((grad**2).sum() for grad in grads))
        assert_close(clip_grad_norm_(params, 20.0), norm, 1e-6)
        optimizer.step()
        optimizer.zero_grad()
        for own, grad, param in zip(expected, grads, params, strict=True):
            own.step(grad * min(1, 20 / (norm + 1e-6)))
            assert_close(param, own.weights, 1e-6)
            assert param.grad is None
    for own, param in zip(expected, params, strict=True):
        state = optimizer.state[param]
        assert state["step"].item() == 10
        assert state["exp_avg"].device == state["exp_avg_sq"].device == param.device
        assert_close(state["exp_avg"], own.mean, 1e-6)
        assert_close(state["exp_avg_sq"], own.square, 1e-6)
    assert idle.item() == 1


def test_the_first_step_is_bias_corrected(device):
    parameter = with_grad([1], [1], device)
    tg.optim.AdamW([parameter], lr=0.1, weight_decay=0).step()
    assert_close(parameter, [0.9], 1e-7)


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[:, ::2]], ids=["transposed", "strided"])
def test_a_non_contiguous_parameter_moves(view, device):
    base = tg.ones(3, 4, device=device)
    parameter = nn.Parameter(view(base))
    parameter.grad = tg.ones(parameter.shape, device=device)
    tg.optim.AdamW([parameter], lr=0.1, weight_decay=0).step()
    assert_close(view(base), np.full(parameter.shape, 0.9), 1e-7)
    assert_close(base.sum(), 12 - 0.1 * parameter.numel())


def test_one_minus_beta_keeps_its_digits(device):
    parameter = with_grad([1], [1], device)
    optimizer = tg.optim.AdamW([parameter], betas=(0.9, 0.9999))
    optimizer.step()
    assert optimizer.state[parameter]["exp_avg_sq"].item() == pytest.approx(1e-4, rel=1e-6)


def test_a_parameter_listed_twice_counts_and_steps_once(device):
    parameter = with_grad([1, 1], [3, 4], device)
    assert_close(clip_grad_norm_([parameter, parameter], 1), 5.0)
    assert_close(parameter.grad, [0.6, 0.8])
    tg.optim.AdamW([parameter, parameter], lr=0.1, weight_decay=0).step()
    assert_close(parameter, [0.9, 0.9])


def test_two_parameters_on_one_memory_both_step(device):
    first = with_grad([1], [1], device)
    second = nn.Parameter(first)
    second.grad = first.grad.clone()
    tg.optim.AdamW([first, second], lr=0.1, weight_decay=0).step()
    assert_close(first, [0.8])


@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_the_norm_neither_overflows_nor_underflows(scale, device):
    parameter = with_grad([0, 0], [3 * scale, 4 * scale], device)
    assert clip_grad_norm_(parameter, 1).item() == pytest.approx(5 * scale, rel=1e-6, abs=0)
    assert parameter.grad.tolist() == pytest.approx([0.6, 0.8] if scale > 1 else [3e-25, 4e-25], rel=1e-6, abs=0)


@pytest.mark.parametrize(("order", "norm"), [(1, 7), (float("inf"), 4)])
def test_other_norms(order, norm, device):
    parameter = with_grad([0, 0], [3, -4], device)
    assert_close(clip_grad_norm_(parameter, 1, order), float(norm))
    assert_close(parameter.grad, [3 / norm, -4 / norm])


def test_a_non_finite_norm_can_raise_before_scaling(device):
    parameter = with_grad([0, 0], [1, np.nan], device)
    with pytest.raises(RuntimeError, match="non-finite"):
        clip_grad_norm_(parameter, 1, error_if_nonfinite=True)
    assert parameter.grad[0].item() == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [(tg.float64, 1e-14), (tg.bfloat16, 2**-7)], ids=str)
def test_other_dtypes(dtype, tolerance):
    parameter, expected = leaf([1, -2], dtype=dtype), reference.AdamW(np.array([1.0, -2]), lr=0.1)
    optimizer = tg.optim.AdamW([parameter], lr=0.1)
    for _ in range(3):
        (parameter * parameter).sum().backward()
        expected.step(values(parameter.grad))
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    assert_close(parameter, expected.weights, tolerance)
    assert parameter.grad.tolist() == [0, 0]


def test_tiny_moments_become_zero_and_not_denormal():
    parameter = with_grad([1], [1e-36], "cpu")
    optimizer = tg.optim.AdamW([parameter], betas=(0.5, 0.5))
    optimizer.step()
    parameter.grad.zero_()
    for _ in range(8):
        optimizer.step()
    assert optimizer.state[parameter]["exp_avg"].item() == 0


@pytest.mark.parametrize(
    "settings", [{"lr": -1}, {"betas": (1, 0.5)}, {"eps": float("nan")}, {"weight_decay": -1}], ids=str
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match="Invalid"):
        tg.optim.AdamW([leaf([1])], **settings)
