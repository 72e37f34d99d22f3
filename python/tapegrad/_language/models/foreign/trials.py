"""What is found out about a model by trying it on a few tokens, since transformers' models are not all alike."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from .... import _core, amp, nn
from ...._tensor import Tensor
from ...._tensor.ops.exchange import from_numpy, host_values
from ...._tensor.runtime import get_float32_matmul_precision, set_float32_matmul_precision
from ....autograd import no_grad
from ..weights import places_of

# Of the largest element. Passes of other shapes round otherwise, and a deep model magnifies that.
_ROUNDING = 2e-4
# A tie between experts can also fall otherwise, but hardly for two lots of tokens.
_SEEDS = (0, 1)
_TINY, _HUGE = 2.0**-10, 2.0**20


class Tail(NamedTuple):
    """What a model does after its head: it multiplies by `scale`, and then squashes within `cap`."""

    scale: float = 1.0
    cap: float | None = None


@contextmanager
def undisturbed(network: nn.Module) -> Iterator[None]:
    """With no dropout, no gradients and no rounding to 16 bits."""
    with ExitStack() as undo, no_grad(), amp.autocast(next(network.parameters()).device.type, enabled=False):
        undo.callback(set_float32_matmul_precision, get_float32_matmul_precision())
        set_float32_matmul_precision("highest")
        for module in (each for each in network.modules() if each.training):
            undo.callback(setattr, module, "training", True)
            module.training = False
        yield


def are_close(found: np.ndarray, expected: np.ndarray) -> bool:
    """Weights that give no finite answer fail elsewhere, with a better message."""
    if not np.isfinite(expected).all():
        return True
    return found.shape == expected.shape and bool(np.abs(found - expected).max() <= _ROUNDING * np.abs(expected).max())


def passes(trial: Callable[[np.ndarray], bool], vocabulary: int, rows: int, time: int) -> bool:
    """Whether it does on some ids. The first and last of a vocabulary are avoided, as they may stand for pictures."""
    low, high = vocabulary // 8, vocabulary // 2 + 1
    return any(trial(np.random.default_rng(seed).integers(low, high, (rows, time))) for seed in _SEEDS)


def is_causal(run: Callable[[np.ndarray], Tensor], ids: np.ndarray) -> bool:
    """Whether a row's start comes out the same alone as beside another row and before more tokens."""
    start = max(1, ids.shape[1] // 2)
    return are_close(host_values(run(ids))[:1, :start], host_values(run(ids[:1, :start])))


def tail_of(network: Any, head: nn.Module, ids: Tensor) -> Tail | None:
    """Puts known values in the place of the head's output, and reads the logits. None if no `Tail` gives those."""
    given: list[np.ndarray] = []

    def replace(module: nn.Module, args: tuple[Any, ...], output: Tensor) -> Tensor:
        if len(args) != 1 or args[0].shape[:-1] != ids.shape or output.shape[:-1] != ids.shape:
            given.append(np.zeros(0))
            return output
        values = np.random.default_rng(0).normal(0, 10, tuple(output.shape)).astype(np.float32)
        values.flat[:2] = _TINY, _HUGE
        given.append(values)
        # From here on, a weight that the logits still depend on shows by their needing a gradient.
        _core.set_grad_enabled(True)
        return from_numpy(values.copy()).to(output.device)

    with ExitStack() as undo, no_grad():
        undo.callback(head.register_forward_hook(replace).remove)
        for weight in (each for each in places_of(network).values() if each.is_floating_point()):
            undo.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_()
        logits = network(input_ids=ids, use_cache=False).logits
    if len(given) != 1 or given[0].shape != tuple(logits.shape) or logits.requires_grad or given[0].size < 2:
        return None
    found = host_values(logits)
    scale, most = float(found.flat[0] / _TINY), float(found.flat[1])
    tail = Tail(1.0 if abs(scale - 1) < 1e-6 else scale, most if 0 < most < scale * _HUGE / 2 else None)
    expected = given[0] * tail.scale
    expected = np.tanh(expected / tail.cap) * tail.cap if tail.cap else expected
    return tail if np.allclose(found, expected, rtol=1e-5, atol=1e-6) else None
