"""Where pooling's windows lie. That follows from shapes alone, so it is worked out on the host."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._tensor import Tensor
from ..._tensor.arguments import Sizes
from ._operands import check_spatial, per_axis

OutputSize: TypeAlias = int | Sequence[int | None] | None
# For each window along one axis, the positions that it takes.
Spans: TypeAlias = tuple[range, ...]


class Sliding(NamedTuple):
    """Evenly spaced windows along one axis."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    windows: int

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the padding."""
        reach = (self.windows - 1) * self.stride + self.dilation * (self.kernel - 1) + 1
        return max(reach - self.size - 2 * self.padding, 0)

    @property
    def for_core(self) -> tuple[int, ...]:
        reach = self.dilation * (self.kernel - 1) + 1
        return self.size, self.windows, self.stride, reach, 1, self.padding, self.dilation

    def spans(self, with_padding: bool = False) -> Spans:
        margin, step = self.padding if with_padding else 0, self.dilation
        starts = range(-self.padding, self.windows * self.stride - self.padding, self.stride)
        return tuple(
            range(
                start if start >= -margin else start % step, min(start + self.kernel * step, self.size + margin), step
            )
            for start in starts
        )


class Adaptive(NamedTuple):
    """Windows that together cover one axis."""

    size: int
    windows: int

    @property
    def for_core(self) -> tuple[int, ...]:
        return self.size, self.windows, self.size, self.size, max(self.windows, 1), 0, 1

    def spans(self) -> Spans:
        n, count = self
        return tuple(range(i * n // count, -(-(i + 1) * n // count)) for i in range(count))


Axes: TypeAlias = Sequence[Sliding] | Sequence[Adaptive]


def _spatial_size(name: str, input: Tensor, axes: int) -> tuple[int, ...]:
    check_spatial(name, input, axes)
    if 0 in input._shape[-axes:]:
        raise RuntimeError(f"{name}: there is nothing to pool in the shape {input._shape}")
    return input._shape[-axes:]


def sliding_windows(
    name: str, input: Tensor, axes: int, geometry: tuple[Sizes, Sizes | None, Sizes, Sizes], ceil_mode: bool
) -> list[Sliding]:
    kernel, stride, padding, dilation = geometry
    found = []
    for n, k, s, p, d in zip(
        _spatial_size(name, input, axes),
        per_axis(name, "kernel_size", kernel, axes),
        per_axis(name, "stride", kernel if stride is None or stride in ((), []) else stride, axes),
        per_axis(name, "padding", padding, axes, least=0),
        per_axis(name, "dilation", dilation, axes),
        strict=True,
    ):
        if 2 * p > k:
            raise RuntimeError(f"{name}: the padding {padding} is more than half of the kernel {kernel}")
        room = n + 2 * p - d * (k - 1) - 1
        # Rounding up never adds a window that would start beyond the input.
        windows = 1 + (min(-(-room // s), (n + p - 1) // s) if ceil_mode else room // s)
        if windows < 1:
            raise RuntimeError(f"{name}: the kernel {kernel} is larger than the padded input of shape {input._shape}")
        found.append(Sliding(n, k, s, p, d, windows))
    return found


def adaptive_windows(name: str, input: Tensor, axes: int, output_size: OutputSize) -> list[Adaptive]:
    size = _spatial_size(name, input, axes)
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * axes
    if len(wanted) != axes or any(count is not None and count < 0 for count in wanted):
        raise RuntimeError(f"{name}: expected an output size for each of {axes} axes, but got {output_size}")
    counts = [n if count is None else count for n, count in zip(size, wanted, strict=True)]
    if any(count > max(n, 2**20) for n, count in zip(size, counts, strict=True)):
        raise RuntimeError(f"{name}: an axis can grow to at most 2**20, but the output size is {output_size}")
    return [Adaptive(n, count) for n, count in zip(size, counts, strict=True)]


@functools.lru_cache(maxsize=32)
def members(spans: tuple[Spans, ...], width: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """A column for each window, of its positions in a flattened plane, and which of them are its own.

    A short window is filled up by repeating its last row and column.
    """
    positions, own = np.zeros((1, 1), np.int64), np.ones((1, 1), np.bool_)
    for axis in spans:
        steps = np.arange(max(map(len, axis), default=1))
        first, step, count = np.array([(s.start, s.step, len(s)) for s in axis], np.int64).reshape(-1, 3).T[..., None]
        along = first + step * np.minimum(steps, count - 1)
        shape = len(positions) * len(axis), positions.shape[1] * len(steps)
        positions = (positions[:, None, :, None] * width + along[:, None]).reshape(shape)
        own = (own[:, None, :, None] & (steps < count)[:, None]).reshape(shape)
    return positions.T.copy(), own.T.copy()
