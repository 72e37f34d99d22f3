"""Random tensors. Distributions match PyTorch's; streams do not."""

from __future__ import annotations

import operator
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from .. import _core
from .arguments import DeviceLike, DTypeLike, Sizes, sizes_of
from .creation import leaf, tensor
from .exchange import host_values

if TYPE_CHECKING:
    from .._tensor import Tensor

_MANTISSA_BITS = {_core.float16: 11, _core.bfloat16: 8}


class Generator:
    """A stream of random draws. One generator serves every device, and draws alike on all."""

    def __init__(self, device: DeviceLike = None) -> None:
        self.device = _core.device(device)
        self._seed = 0
        self._stream = _core.Stream(0)

    def manual_seed(self, seed: int) -> Self:
        self._seed = operator.index(seed) % 2**64
        self._stream.seed(self._seed)
        return self

    def seed(self) -> int:
        """Starts again from a random seed, and returns it."""
        return self.manual_seed(secrets.randbits(63))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """The state, as eight bytes."""
        return tensor(np.frombuffer(self._stream.state.to_bytes(8, "little"), np.uint8))

    def set_state(self, new_state: Tensor) -> Self:
        if new_state.dtype is not _core.uint8 or new_state._shape != (8,):
            raise RuntimeError("set_state: expected the eight bytes that get_state() gives")
        self._stream.state = int.from_bytes(host_values(new_state).tobytes(), "little")
        return self

    def __getstate__(self) -> tuple[_core.device, int, int]:
        return self.device, self._seed, self._stream.state

    def __setstate__(self, state: tuple[_core.device, int, int]) -> None:
        self._stream = _core.Stream(0)
        self.device, self._seed, self._stream.state = state


default_generator = Generator()
default_generator._stream = _core.Stream(None)
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator, for every device."""
    return default_generator.manual_seed(seed)


def get_rng_state() -> Tensor:
    """The default generator's state."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restores what `get_rng_state` gave."""
    default_generator.set_state(new_state)


def _float_type(name: str, dtype: DTypeLike) -> _core.dtype:
    if dtype is not None and not dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point dtype, but got {dtype._name}")
    return dtype or _core.float32


def rand(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Numbers uniform on [0, 1)."""
    stream, shape, dtype = (generator or default_generator)._stream, sizes_of(sizes, size), _float_type("rand", dtype)
    draw = stream.rand(shape, device)
    if dtype is _core.float64:
        draw = draw.to(dtype) + stream.rand(shape, device) * 2.0**-24
    elif dtype in _MANTISSA_BITS:
        # Rounding down, since rounding to the nearest could reach 1.
        levels = 2.0 ** _MANTISSA_BITS[dtype]
        draw = (draw * levels).to(_core.int32) / levels
    return leaf(draw.to(dtype), requires_grad)


def randn(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Numbers from the standard normal distribution."""
    draw = (generator or default_generator)._stream.randn(sizes_of(sizes, size), device)
    return leaf(draw.to(_float_type("randn", dtype)), requires_grad)


def uniform_(input: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with numbers uniform between `a` and `b`."""
    if a > b:
        raise RuntimeError(f"uniform_: the range from {a} to {b} is empty")
    return input.copy_(
        rand(input._shape, generator=generator, dtype=input.dtype, device=input.device).mul_(b - a).add_(a)
    )


def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with numbers from a normal distribution."""
    if std < 0:
        raise RuntimeError(f"normal_: std cannot be negative, but got {std}")
    return input.copy_(
        randn(input._shape, generator=generator, dtype=input.dtype, device=input.device).mul_(std).add_(mean)
    )
