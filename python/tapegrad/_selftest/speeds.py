"""How fast a device is, measured on the largest work that it finishes soon."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .. import _core, optim
from .._language.models import Transformer
from .._language.models.presets import architecture
from .._support.timing import best_time
from .._tensor.ops import random
from ..nn.utils import clip_grad_norm_

Work: TypeAlias = Callable[[], object]


@dataclass(frozen=True)
class Speed:
    """A rate of work: `amount(size)` of the `unit`'s things are done by each call of `prepare(size, device)`."""

    name: str
    unit: str
    sizes: Sequence[int]
    label: str
    amount: Callable[[int], float]
    prepare: Callable[[int, _core.device], Work]

    def measure(self, device: _core.device, patience: float) -> tuple[float, int]:
        """The rate and its size, which is the largest at which a call should take at most `patience` seconds."""
        rate, reached = 0.0, 0
        for size in self.sizes:
            if reached and self.amount(size) > rate * patience:
                break
            rate, reached = self.amount(size) / best_time(self.prepare(size, device), device, patience / 2), size
        return rate, reached


def _matmul(size: int, device: _core.device) -> Work:
    a, b = (random.rand(size, size, device=device) for _ in range(2))
    return lambda: a @ b


def _addition(megabytes: int, device: _core.device) -> Work:
    a, b = (random.rand(megabytes * 250_000, device=device) for _ in range(2))
    return lambda: a.add_(b)


def training_step(preset: str, vocabulary: int, shape: tuple[int, int], device: _core.device) -> Work:
    """A preset's step on random rows of tokens."""
    model = Transformer(architecture(preset, vocabulary)).to(device)
    optimizer, ids = optim.AdamW(model.parameters()), random.randint(vocabulary, (shape[0], shape[1] + 1))

    def step() -> None:
        model.loss(ids[:, :-1], ids[:, 1:]).backward()
        clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def _step(rows: int, device: _core.device) -> Work:
    return training_step("nano", 65, (rows, 64), device)


MATMUL = Speed("matmul", "GFLOP/s", (256, 512, 1024, 2048, 4096), "{:,} cubed", lambda n: 2e-9 * n**3, _matmul)
BANDWIDTH = Speed("bandwidth", "GB/s", (4, 32, 128), "{} MB += as many", lambda n: 3e-3 * n, _addition)
SPEEDS = [MATMUL, BANDWIDTH, Speed("nano's step", "tokens/s", (1, 12), "{} x 64 tokens", lambda n: 64 * n, _step)]
