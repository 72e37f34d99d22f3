"""Pooling. A volume is pooled plane by plane, and then along its depth."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._tensor import Tensor
from ..._tensor.arguments import Sizes
from ..._tensor.dispatch import functional
from ..._tensor.ops.convert import widened
from ..._tensor.ops.creation import tensor
from ..._tensor.ops.padding import pad
from ..._tensor.ops.pointwise import where
from ._operands import as_pair, check_float, per_axis
from ._windows import Adaptive, Axes, OutputSize, Sliding, Spans, adaptive_windows, members, sliding_windows


def _unfolded(input: Tensor, sliding: Sequence[Sliding]) -> Tensor:
    """(..., members, windows), with zeros for what lies outside the input."""
    size, kernel, stride, padding, dilation, windows = zip(*sliding, strict=True)
    leading = input._shape[: -len(sliding)]
    planes = input.reshape(math.prod(leading), 1, *as_pair(size, 1))
    below, beside = as_pair([axis.overhang for axis in sliding], 0)
    if below or beside:
        planes = pad(planes, (0, beside, 0, below))
    columns = _core.unfold(planes, as_pair(kernel, 1), as_pair(stride, 1), as_pair(padding, 0), as_pair(dilation, 1))
    return columns.reshape(*leading, math.prod(kernel), math.prod(windows))


def _picked(planes: Tensor, positions: Tensor) -> Tensor:
    return planes.index_select(-1, positions.flatten()).reshape(*planes._shape[:-1], *positions._shape)


def _planes(input: Tensor, axes: Axes) -> tuple[Tensor, list[tuple[int, ...]], tuple[int, ...]]:
    """The flattened planes and their two axes, as the core takes them; and the shape of the pooled input."""
    leading, one_row = input._shape[: -len(axes)], [Adaptive(1, 1)] * (2 - len(axes))
    planes = input.reshape(math.prod(leading), math.prod(axis.size for axis in axes))
    both = [axis.for_core for axis in one_row] + [axis.for_core for axis in axes]
    return planes, both, (*leading, *(axis.windows for axis in axes))


def _largest(name: str, input: Tensor, axes: Axes, return_indices: bool) -> Any:
    if len(axes) == 3:
        by_plane = _largest(name, input, axes[1:], True)
        largest, planes = _largest(name, by_plane[0].movedim(-3, -1), axes[:1], True)
        largest, planes = largest.movedim(-1, -3).contiguous(), planes.movedim(-1, -3).contiguous()
        if not return_indices:
            return largest
        return largest, planes * math.prod(input._shape[-2:]) + by_plane[1].gather(-3, planes)
    planes, both, shape = _planes(input, axes)
    values, winners = _core.max_pool(name, planes, both)
    return (values.reshape(shape), winners.reshape(shape).long()) if return_indices else values.reshape(shape)


def _means_by_kernel(input: Tensor, axes: Axes, with_padding: bool, divisor: int | None) -> Tensor | None:
    """None where there is no kernel: off a GPU, for integers, and for windows of millions."""
    if input.device.type in ("cpu", "meta"):
        return None
    if len(axes) == 3:
        means = _means_by_kernel(widened(input), axes[1:], with_padding, divisor)
        if means is not None:
            means = _means_by_kernel(means.movedim(-3, -1), axes[:1], with_padding, None if divisor is None else 1)
        return None if means is None else means.movedim(-1, -3).contiguous().to(input.dtype)
    planes, both, shape = _planes(input, axes)
    means = _core.average_pool(planes, both, with_padding, divisor)
    return None if means is None else means.reshape(shape)


def _totals(input: Tensor, sliding: Sequence[Sliding]) -> Tensor:
    if len(sliding) == 3:
        return _totals(_totals(input, sliding[1:]).movedim(-3, -1), sliding[:1]).movedim(-1, -3).contiguous()
    return _unfolded(input, sliding).sum(-2).unflatten(-1, [axis.windows for axis in sliding])


def _divided(totals: Tensor, by: Tensor | int) -> Tensor:
    return totals.div(by, rounding_mode="trunc") if totals.dtype is _core.int64 else totals / by


def _divided_by_counts(totals: Tensor, spans: Sequence[Spans]) -> Tensor:
    counts = functools.reduce(np.multiply.outer, [np.array([len(span) for span in axis], np.int64) for axis in spans])
    if counts.size and counts.min() == counts.max():
        return _divided(totals, int(counts.max()))
    return _divided(totals, tensor(counts, device=totals.device))


def _max_pool(
    axes: int, input: Tensor, geometry: tuple[Sizes, Sizes | None, Sizes, Sizes], ceil_mode: bool, return_indices: bool
) -> Any:
    name = f"max_pool{axes}d"
    return _largest(name, input, sliding_windows(name, input, axes, geometry, ceil_mode), return_indices)


def _avg_pool(
    axes: int,
    input: Tensor,
    geometry: tuple[Sizes, Sizes | None, Sizes],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Tensor:
    name = f"avg_pool{axes}d"
    if input.dtype is not _core.int64:
        check_float(name, input)
    if divisor == 0:
        raise RuntimeError(f"{name}: divisor_override cannot be 0")
    sliding = sliding_windows(name, input, axes, (*geometry, 1), ceil_mode)
    if (means := _means_by_kernel(input, sliding, count_include_pad, divisor)) is not None:
        return means
    totals = _totals(widened(input), sliding)
    if divisor is not None:
        return _divided(totals, divisor).to(input.dtype)
    return _divided_by_counts(totals, [axis.spans(count_include_pad) for axis in sliding]).to(input.dtype)


def _adaptive_avg_pool(axes: int, input: Tensor, output_size: OutputSize) -> Tensor:
    name = f"adaptive_avg_pool{axes}d"
    check_float(name, input)
    adaptive = adaptive_windows(name, input, axes, output_size)
    if (means := _means_by_kernel(input, adaptive, False, None)) is not None:
        return means
    spans = tuple(axis.spans() for axis in adaptive)
    if all(len(axis) == 1 for axis in spans):
        return input.mean(tuple(range(-axes, 0)), True)
    if all(axis and n % len(axis) == 0 for n, axis in zip(input._shape[-axes:], spans, strict=True)):
        return _avg_pool(axes, input, ([len(axis[0]) for axis in spans], None, 0), False, True)
    if axes == 3:
        planes = _adaptive_means(widened(input), spans[1:])
        return _adaptive_means(planes.movedim(-3, -1), spans[:1]).movedim(-1, -3).contiguous().to(input.dtype)
    return _adaptive_means(widened(input), spans).to(input.dtype)


def _adaptive_means(input: Tensor, spans: tuple[Spans, ...]) -> Tensor:
    positions, own = (tensor(table, device=input.device) for table in members(spans, input._shape[-1]))
    totals = where(own, _picked(input.flatten(-len(spans)), positions), 0).sum(-2)
    return _divided_by_counts(totals.unflatten(-1, [len(axis) for axis in spans]), spans)


@functional()
def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Each window's first maximum along the last dimension, and with `return_indices` its position too.

    >>> F.max_pool1d(tg.tensor([[1.0, 5.0, 4.0, 2.0]]), 2, return_indices=True)
    (tensor([[5., 4.]]), tensor([[1, 2]]))
    """
    return _max_pool(1, input, (kernel_size, stride, padding, dilation), ceil_mode, return_indices)


@functional()
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Each window's first maximum, and with `return_indices` its position in the flattened plane too.

    The stride is the kernel's size unless it is given.

    >>> F.max_pool2d(tg.arange(8.0).view(1, 2, 4), 2)
    tensor([[[5., 7.]]])
    """
    return _max_pool(2, input, (kernel_size, stride, padding, dilation), ceil_mode, return_indices)


@functional(autocast="float32 on cpu")
def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Each window's first maximum, and with `return_indices` its position in the flattened volume too."""
    return _max_pool(3, input, (kernel_size, stride, padding, dilation), ceil_mode, return_indices)


@functional()
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Each window's mean along the last dimension."""
    return _avg_pool(1, input, (kernel_size, stride, padding), ceil_mode, count_include_pad)


@functional()
def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Each window's mean, or its sum over `divisor_override`.

    >>> F.avg_pool2d(tg.arange(8.0).view(1, 2, 4), 2)
    tensor([[[2.5000, 4.5000]]])
    """
    return _avg_pool(2, input, (kernel_size, stride, padding), ceil_mode, count_include_pad, divisor_override)


@functional(autocast="float32 on cpu")
def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Each window's mean in a volume, or its sum over `divisor_override`."""
    return _avg_pool(3, input, (kernel_size, stride, padding), ceil_mode, count_include_pad, divisor_override)


@functional()
def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`max_pool1d` with as many windows as `output_size`, which together cover the input."""
    name = "adaptive_max_pool1d"
    return _largest(name, input, adaptive_windows(name, input, 1, output_size), return_indices)


@functional()
def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`max_pool2d` with as many windows as `output_size`, in which None keeps a size."""
    name = "adaptive_max_pool2d"
    return _largest(name, input, adaptive_windows(name, input, 2, output_size), return_indices)


@functional(autocast="float32 on cpu")
def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`max_pool3d` with as many windows as `output_size`, in which None keeps a size."""
    name = "adaptive_max_pool3d"
    return _largest(name, input, adaptive_windows(name, input, 3, output_size), return_indices)


@functional()
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool1d` with as many windows as `output_size`, which together cover the input."""
    return _adaptive_avg_pool(1, input, output_size)


@functional()
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool2d` with as many windows as `output_size`, in which None keeps a size.

    >>> F.adaptive_avg_pool2d(tg.ones(8, 16, 7, 9), 1).shape
    tapegrad.Size([8, 16, 1, 1])
    """
    return _adaptive_avg_pool(2, input, output_size)


@functional(autocast="float32 on cpu")
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool3d` with as many windows as `output_size`, in which None keeps a size."""
    return _adaptive_avg_pool(3, input, output_size)


def _lp_pool(axes: int, input: Tensor, p: float, kernel: Sizes, stride: Sizes | None, ceil_mode: bool) -> Tensor:
    name = f"lp_pool{axes}d"
    check_float(name, input)
    if p == 0:
        raise ValueError(f"{name}: norm_type cannot be 0")
    if math.isinf(p):
        sign = math.copysign(1, p)
        largest: Tensor = _max_pool(axes, input.abs() * sign, (kernel, stride, 0, 1), ceil_mode, False)
        return largest * sign
    means = _avg_pool(axes, widened(input) ** p, (kernel, stride, 0), ceil_mode, True)
    totals = means * math.prod(per_axis(name, "kernel_size", kernel, axes))
    # The root has no slope at 0, where the gradient is taken to be 0.
    return (where(totals == 0, totals.detach(), totals) ** (1 / p)).to(input.dtype)


@functional()
def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """The p-th root of each window's sum of p-th powers, in sequences."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@functional()
def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """The p-th root of each window's sum of p-th powers, in images."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@functional(autocast="float32 on cpu")
def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """The p-th root of each window's sum of p-th powers, in volumes."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)
