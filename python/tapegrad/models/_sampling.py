"""Drawing text from a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._ops.creation import tensor
from .._ops.exchange import host_values
from ..autograd import no_grad
from ._transformer import Transformer


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 always takes the likeliest token."""

    temperature: float = 0.8
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None

    def probabilities(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        if not np.isfinite(logits.max()):
            raise InputError("the model's output is not finite, so its weights are damaged")
        order = np.argsort(-logits, kind="stable")[: self.top_k if self.temperature else 1]
        with np.errstate(over="ignore"):
            weights = np.exp((logits[order].astype(np.float64) - logits[order[0]]) / (self.temperature or 1))
        # The fewest tokens that hold `top_p` of the mass.
        kept = np.searchsorted(np.cumsum(weights), self.top_p * weights.sum()) + 1
        probabilities = np.zeros(len(logits))
        probabilities[order[:kept]] = weights[:kept] / weights[:kept].sum()
        return probabilities


@no_grad()
def generate(model: Transformer, prompt: Sequence[int], count: int, sampling: Sampling) -> Iterator[int]:
    """The tokens that follow a prompt of at least one, as they are drawn."""
    random, ids, device = np.random.default_rng(sampling.seed), list(prompt), model.tokens.weight.device
    for _ in range(count):
        ids = ids[-model.config.context :]
        logits = host_values(model(tensor([ids], device=device))[0, -1])
        ids.append(int(random.choice(len(logits), p=sampling.probabilities(logits))))
        yield ids[-1]
