"""Normalisation."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from ... import _core
from ..._tensor import Tensor
from ..._tensor.arguments import Dims
from ..._tensor.dispatch import functional
from ..._tensor.ops.convert import widened
from ..._tensor.ops.padding import pad
from ..._tensor.ops.shapes import cat
from ...autograd import no_grad
from ._operands import along_channels, check_float, narrowed


@functional(autocast="float32 on gpu")
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Brings the trailing dimensions to mean 0 and variance 1, then scales and shifts them.

    >>> F.layer_norm(tg.tensor([[0.0, 10.0, 20.0]]), (3,))
    tensor([[-1.2247,  0.0000,  1.2247]])
    """
    return _core.layer_norm(input, normalized_shape, weight, bias, eps)


@functional(autocast="float32 on gpu")
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides the trailing dimensions by their root mean square, then scales them.

    >>> F.rms_norm(tg.tensor([[3.0, 4.0]]), (2,))
    tensor([[0.8485, 1.1314]])
    """
    if eps is None:
        eps = 2.0**-52 if input.dtype is _core.float64 else 2.0**-23
    return _core.rms_norm(input, normalized_shape, weight, eps)


def _check_channels(name: str, input: Tensor, **per_channel: Tensor | None) -> None:
    check_float(name, input)
    if input.ndim < 2:
        raise RuntimeError(f"{name}: expected (batch, channels, ...), but got the shape {input._shape}")
    for argument, values in per_channel.items():
        if values is None:
            continue
        if values.numel() != input._shape[1]:
            raise RuntimeError(
                f"{name}: {argument} has {values.numel()} elements, "
                f"but an input of shape {input._shape} has {input._shape[1]} channels"
            )
        if {input.dtype, values.dtype} == {_core.float32, _core.float64}:
            raise RuntimeError(f"{name}: the input is {input.dtype._name}, but {argument} is {values.dtype._name}")


def _flat(values: Tensor | None) -> Tensor | None:
    return values if values is None or values.ndim == 1 else values.flatten()


def _scale_and_shift(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is None:
        return x if bias is None else x + along_channels(bias, x.ndim)
    scale = along_channels(weight, x.ndim)
    return x * scale if bias is None else along_channels(bias, x.ndim).addcmul(x, scale)


def _shaped_for(running: Tensor, found: Tensor) -> Tensor:
    """The batch's statistic, or the average of the samples'."""
    found = _core.values_and_steps(found)[0] if found.dtype is _core.complex_step else found
    return found if found._shape == running._shape else found.view(-1, *running._shape).mean(0)


@no_grad()
def _track(
    running: tuple[Tensor | None, Tensor | None],
    found: tuple[Tensor, Tensor],
    correction: float,
    momentum: float | Tensor,
) -> None:
    """Moves the running mean and variance towards those found. `correction` makes the variance unbiased."""
    moves = [
        (old, _shaped_for(old, new), factor)
        for old, new, factor in zip(running, found, (1, correction), strict=True)
        if old is not None
    ]
    if len(moves) == 2:
        (running_mean, mean, _), (running_var, variance, _) = moves
        if _core.track_statistics(running_mean, running_var, mean, variance, momentum, correction):
            return
    for old, new, factor in moves:
        old.copy_(widened(old) * (1 - momentum) + new * (momentum * factor))


def standardise(
    name: str,
    input: Tensor,
    over: Literal["batch", "sample"] | None,
    running: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """By the batch's or each sample's statistics, which update the running ones, or with None by the running ones."""
    running_mean, running_var = running
    if input._shape == (0,):
        return input.clone()
    _check_channels(name, input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    if over is None:
        if running_mean is None or running_var is None:
            raise RuntimeError(f"{name}: running_mean and running_var are needed outside training")
        given = running_mean.flatten(), running_var.flatten()
        return _core.batch_norm_frozen(input, *given, _flat(weight), _flat(bias), eps)
    if input.numel() == 0:
        return _scale_and_shift(widened(input).clone(), weight, bias).to(input.dtype)
    count = math.prod(input._shape[2:]) * (len(input) if over == "batch" else 1)
    if count == 1:
        raise ValueError(f"{name}: training needs more than 1 value per channel, but got the shape {input._shape}")
    if over == "batch":
        result, mean, variance = _core.batch_norm(input, _flat(weight), _flat(bias), eps)
    else:
        result, mean, variance = _core.batch_norm(widened(input).reshape(1, -1, count), None, None, eps)
        result = _scale_and_shift(result.view(input._shape), weight, bias)
    _track(running, (mean, variance), count / (count - 1), momentum)
    return result.to(input.dtype)


@functional()
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each channel: in training over the batch, updating the running statistics, and else by those."""
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be positive, but is {eps}")
    running = running_mean, running_var
    return standardise("batch_norm", input, "batch" if training else None, running, weight, bias, momentum, eps)


def shared_batch_norm(
    input: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float | Tensor,
    eps: float,
    total: Callable[[Tensor], Tensor],
) -> Tensor:
    """`batch_norm` in training, of one part of a batch. `total` adds a vector up over all the parts."""
    _check_channels("batch_norm", input, running_mean=running[0], running_var=running[1], weight=weight, bias=bias)
    x, others = widened(input), (0, *range(2, input.ndim))
    own_count = x.new_full((1,), len(x) * math.prod(x._shape[2:]))
    sums, count = total(cat([x.sum(others), own_count])).split([x.size(1), 1])
    mean, count = sums / count, count.detach()
    # A second pass, since the mean square less the squared mean loses a small variance.
    centred = x - along_channels(mean, x.ndim)
    variance = total(centred.square().sum(others)) / count
    _track(running, (mean, variance * count / (count - 1)), 1, momentum)
    scale = (variance + eps).rsqrt()
    return _scale_and_shift(centred, scale if weight is None else scale * weight, bias).to(input.dtype)


@functional()
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm`, with each sample standardised by its own statistics."""
    running = running_mean, running_var
    return standardise(
        "instance_norm", input, "sample" if use_input_stats else None, running, weight, bias, momentum, eps
    )


@functional(autocast="float32 on gpu")
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardises each group of channels of each sample, then scales and shifts each channel."""
    _check_channels("group_norm", input, weight=weight, bias=bias)
    if num_groups < 1 or input._shape[1] % num_groups:
        raise RuntimeError(f"group_norm: the channels of the shape {input._shape} do not make {num_groups} groups")
    if input.numel() == num_groups:
        raise ValueError(f"group_norm: expected more than 1 value per group, but got the shape {input._shape}")
    return _core.group_norm(input, num_groups, _flat(weight), _flat(bias), eps)


@functional()
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """x / (k + alpha * m) ** beta, where m is the mean square over `size` neighbouring channels."""
    if input.ndim < 3 or size < 1:
        raise ValueError(
            f"local_response_norm: expected 3 dimensions or more and a positive size, but got {input._shape} and {size}"
        )
    if input.numel() == 0:
        return input
    x = widened(input)
    squares = pad(x * x, (*[0, 0] * (x.ndim - 2), size // 2, (size - 1) // 2)).unfold(1, size, 1).sum(-1)
    means = squares.div(size, rounding_mode="trunc") if x.dtype is _core.int64 else squares / size
    return narrowed(x / (means * alpha + k) ** beta, input)


@functional(autocast="float32 on gpu")
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """Divides by the p-norm along a dimension, or by `eps` if that is larger.

    >>> F.normalize(tg.tensor([[3.0, 4.0]]))
    tensor([[0.6000, 0.8000]])
    """
    check_float("normalize", input)
    x = widened(input)
    return (x / x.norm(p, dim, True).clamp(min=eps)).to(input.dtype)
