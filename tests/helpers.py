import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import tapegrad as tg
from tapegrad import _core

TESTS = Path(__file__).parent
REPOSITORY = TESTS.parent


def leaf(values, device="cpu", dtype=tg.float32):
    return tg.tensor(values, dtype=dtype, device=device, requires_grad=True)


def values(tensor):
    """A tensor's elements as an array, with floats widened to float64."""
    tensor = tensor.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


def normal(rng, *shape):
    """Numbers that float32 holds exactly, as float64."""
    return np.asarray(rng.standard_normal(shape, dtype=np.float32), dtype=np.float64)


def assert_close(actual, expected, tolerance=1e-5):
    """Each element is within `tolerance` of the largest expected one, or of 1."""
    actual = values(actual) if isinstance(actual, tg.Tensor) else np.asarray(actual)
    expected = values(expected) if isinstance(expected, tg.Tensor) else np.asarray(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=1.0)
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=0, atol=tolerance * scale)


@contextlib.contextmanager
def counted(device):
    """Gives a dict, which once the block is over says how much it added to each of a GPU's counters."""
    before, counts = _core.gpu_counters(device), {}
    yield counts
    counts.update({name: count - before[name] for name, count in _core.gpu_counters(device).items()})


def python(code, *arguments, check=True, **variables):
    """Runs code in a new process."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables}, timeout=300)
    assert not check or result.returncode == 0, result.stderr
    return result


@contextlib.contextmanager
def half_products():
    before = _core.set_half_products(True)
    try:
        yield
    finally:
        _core.set_half_products(before)
