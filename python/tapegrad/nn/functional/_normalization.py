"""Normalisation."""

from collections.abc import Sequence

from ... import _core
from ..._tensor import Tensor


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Brings the trailing dimensions to mean 0 and variance 1, then scales and shifts them."""
    return _core.layer_norm(input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides the trailing dimensions by their root mean square, then scales them."""
    if eps is None:
        eps = 2.0**-52 if input.dtype is _core.float64 else 2.0**-23
    return _core.rms_norm(input, normalized_shape, weight, eps)
