"""What a check is, and running one so that it neither feels nor changes the rest of the program."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._tensor import Tensor
from .._tensor.ops.exchange import from_numpy, host_values
from .._tensor.ops.random import default_generator_kept, manual_seed
from .._tensor.runtime import get_float32_matmul_precision
from ..autograd import backward, enable_grad, set_detect_anomaly

# Of a result's largest element. Rounding stays well below it, and arithmetic in 16 bits does not.
TOLERANCE = 1e-4


class Inputs:
    """Makes the same tensors on whichever device."""

    def __init__(self, device: _core.device) -> None:
        self.device, self._random = device, np.random.default_rng(0)

    def of(self, values: ArrayLike) -> Tensor:
        """These numbers, as float32 unless all are whole."""
        array = np.array(values)
        return from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array).to(self.device)

    def normal(self, *shape: int) -> Tensor:
        """Numbers from the standard normal distribution."""
        return self.of(self._random.standard_normal(shape, np.float32))

    def leaf(self, *shape: int) -> Tensor:
        """`normal`, with a gradient."""
        return self.normal(*shape).requires_grad_()

    def below(self, high: int, *shape: int) -> Tensor:
        """Whole numbers from 0 up."""
        return self.of(self._random.integers(0, high, shape))

    def both_ways(self, function: Callable[..., Tensor], *operands: Tensor | tuple[int, ...]) -> list[Tensor]:
        """The function's result, and its gradients under a random cotangent. A shape stands for a `leaf`."""
        given = [self.leaf(*each) if isinstance(each, tuple) else each for each in operands]
        result = function(*given)
        backward([result], [self.normal(*result.shape)])
        return [result, *(gradient_of(each) for each in given if each.requires_grad)]


Compute: TypeAlias = Callable[[Inputs], Iterable[Tensor]]


@dataclass(frozen=True)
class Check:
    """`error` measures how wrong a device is. A large check gives its `flops` and the bytes that it moves."""

    name: str
    error: Callable[[_core.device], float]
    tolerance: float = TOLERANCE
    flops: float = 0
    traffic: float = 0


@dataclass(frozen=True)
class Outcome:
    """A check's error, or else what it raised."""

    check: Check
    error: float = math.inf
    raised: str | None = None

    @property
    def passed(self) -> bool:
        """Whether it ran, and was near enough."""
        return self.error <= self.check.tolerance

    def __str__(self) -> str:
        return self.raised or f"error {self.error:.1e}" + f", over {self.check.tolerance:g}" * (not self.passed)


def gradient_of(leaf: Tensor) -> Tensor:
    """The gradient that a leaf must have by now."""
    assert leaf.grad is not None, "a gradient is missing"
    return leaf.grad


def distance(found: ArrayLike, expected: ArrayLike) -> float:
    """The largest difference, over the largest expected size. NaNs and infinities must be the same ones."""
    ours, theirs = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    finite = np.isfinite(theirs)
    if ours.shape != theirs.shape or not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return math.inf
    error = np.abs(ours[finite] - theirs[finite]).max(initial=0) / (np.abs(theirs[finite]).max(initial=0) or 1)
    return math.inf if math.isnan(error) else float(error)


def results(compute: Compute, device: _core.device) -> list[NDArray[Any]]:
    """What a computation gives on a device, always from the same seed."""
    manual_seed(0)
    return [host_values(each) for each in compute(Inputs(device))]


def worst(found: Iterable[ArrayLike], expected: Iterable[ArrayLike]) -> float:
    """The largest `distance` of several pairs."""
    return max(distance(*pair) for pair in zip(found, expected, strict=True))


def like_the_cpu(name: str, compute: Compute, tolerance: float = TOLERANCE, **cost: float) -> Check:
    """The check that a device computes what the CPU does."""
    cpu = _core.device("cpu")
    return Check(name, lambda device: worst(results(compute, device), results(compute, cpu)), tolerance, **cost)


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """tapegrad's default modes, after which the program has its own again, and its random state."""
    dtype, half_products = _core.get_default_dtype(), _core.set_half_products(False)
    _core.set_default_dtype(_core.float32)
    _core.allow_bfloat16_products(False)
    try:
        with default_generator_kept(), enable_grad(), set_detect_anomaly(False):
            yield
    finally:
        _core.set_default_dtype(dtype)
        _core.set_half_products(half_products)
        _core.allow_bfloat16_products(get_float32_matmul_precision() == "medium")


def explain(error: Exception, device: _core.device) -> str:
    """Words for an exception. Whatever else the failed work left on the device is dropped, lest the next be blamed."""
    with contextlib.suppress(Exception):
        _core.synchronize(device)
    return f"{type(error).__name__}: {error}"


def run(check: Check, device: _core.device) -> Outcome:
    """Runs a check. One that raises has failed."""
    try:
        with isolated():
            return Outcome(check, check.error(device))
    except Exception as error:
        return Outcome(check, raised=explain(error, device))
