"""The kinds of value that files of either format can hold."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core

DTYPES = {value._name: value for value in vars(_core).values() if isinstance(value, _core.dtype)}
DTYPES.pop("complex128", None)

# Numbers, text and times. Objects would need pickling, and records a layout.
NUMPY_KINDS = "biufcSUMm"


def numpy_dtype(code: str) -> np.dtype[Any]:
    """The dtype that a code such as "<f4" names. NumPy alone would also take objects, and a small language."""
    if not re.fullmatch(rf"[<>|]?[{NUMPY_KINDS}]\d+(\[\w+\])?", code):
        raise ValueError(f"it has a NumPy array of the type {code!r}, which is not a plain value")
    return np.dtype(code)


def array_from(data: Any, dtype: np.dtype[Any], shape: Sequence[int], order: Any = "C") -> NDArray[Any]:
    """A copy of the bytes as an array, which they must fill exactly."""
    if any(type(size) is not int or size < 0 for size in shape) or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"it has {len(data)} bytes for a NumPy array of {dtype} and shape {tuple(shape)}")
    return np.frombuffer(data, dtype).reshape(shape, order=order).copy(order)
