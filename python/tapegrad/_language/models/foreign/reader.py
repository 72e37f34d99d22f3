"""Generation through transformers' cache."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...._tensor import Tensor
from ...._tensor.ops.exchange import from_numpy, host_values
from ....autograd import no_grad
from ..reader import Logits, Reader
from .trials import are_close, passes

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
_TRIAL_TOKENS, _TRIAL_PIECE = 8, 3
_PASS_TOKENS, _LEAST_PIECE = 512, 64


class Manner(NamedTuple):
    """How a model may be read."""

    # Rows of unlike lengths go in one batch, padded on the left.
    padded: bool
    # A prompt goes in several passes.
    in_pieces: bool
    cached: bool = True


_BEST_FIRST = [Manner(padded, in_pieces) for padded in (True, False) for in_pieces in (True, False)]
_PLAINEST = Manner(False, False, False)
# Their caches depart from a plain pass only beyond a window or a block, where no short trial reaches.
_NEVER_CACHED = ("minimax", "moshi")


class _Batch:
    """Rows that share a cache."""

    def __init__(self, network: Any, manner: Manner, prompts: Sequence[list[int]]) -> None:
        self._network, self._manner, self._takes = network, manner, inspect.signature(network.forward).parameters
        self._device = next(network.parameters()).device
        width = max(map(len, prompts))
        self.ids = np.array([prompt[:1] * (width - len(prompt)) + prompt for prompt in prompts], np.int64)
        self._mask = (np.arange(width) >= width - np.array([[len(prompt)] for prompt in prompts])).astype(np.int64)
        self._cache: dict[str, Any] = {}
        self._read = 0

    def _tensor(self, values: np.ndarray) -> Tensor:
        return from_numpy(np.array(values, np.int64)).to(self._device)

    def read(self, end: int) -> Logits:
        """Those that follow the columns up to `end`."""
        start, mask, cached = self._read, self._mask[:, :end], self._manner.cached
        inputs: dict[str, Any] = {"input_ids": self._tensor(self.ids[:, start:end]), "use_cache": cached}
        if self._manner.padded:
            inputs["attention_mask"] = self._tensor(mask)
            if "position_ids" in self._takes:
                inputs["position_ids"] = self._tensor((mask.cumsum(1) - mask)[:, start:])
        if "logits_to_keep" in self._takes:
            inputs["logits_to_keep"] = 1
        output = self._network(**inputs, **self._cache)
        if cached:
            name = next(name for name in _CACHE_NAMES if name in output)
            self._cache, self._read = {name: output[name]}, end
        return host_values(output.logits[:, -1])

    def extend(self, rows: Sequence[int], tokens: Sequence[int]) -> Logits:
        if len(rows) < len(self.ids):
            for cache in self._cache.values():
                cache.reorder_cache(self._tensor(np.array(rows)))
        self.ids = np.column_stack([self.ids[list(rows)], tokens])
        self._mask = np.pad(self._mask[list(rows)], ((0, 0), (0, 1)), constant_values=1)
        return self.read(self.ids.shape[1])


class ForeignReader(Reader):
    def __init__(self, network: Any, manner: Manner, longest_batched: int, piece: int | None = None) -> None:
        self._network, self._manner, self.longest_batched, self._piece = network, manner, longest_batched, piece
        self._batches: list[_Batch] = []

    def _started(self, batch: _Batch) -> Logits:
        rows, width = batch.ids.shape
        piece = (self._piece or max(_PASS_TOKENS // rows, _LEAST_PIECE)) if self._manner.in_pieces else width
        # A model knows a long sequence by the positions of the pass, so the first piece has to reach that far.
        first = max(piece, self.longest_batched + 1) if width > self.longest_batched else piece
        for end in range(first, width, piece):
            batch.read(end)
        return batch.read(width)

    @no_grad()
    def start(self, prompts: Sequence[list[int]]) -> Logits:
        groups = [prompts] if self._manner.padded else [[prompt] for prompt in prompts]
        self._batches = [_Batch(self._network, self._manner, group) for group in groups]
        return np.concatenate([self._started(batch) for batch in self._batches])

    @no_grad()
    def extend(self, rows: Sequence[int], tokens: Sequence[int]) -> Logits:
        if self._manner.padded:
            return self._batches[0].extend(rows, tokens)
        self._batches = [self._batches[row] for row in rows]
        return np.concatenate([each.extend([0], [token]) for each, token in zip(self._batches, tokens, strict=True)])


def _reads_rightly(network: Any, manner: Manner, longest: int, ids: np.ndarray) -> bool:
    """Whether it gives what one plain pass does, with a row that is mostly padding and outlives the other."""
    time = ids.shape[1]
    plain = from_numpy(ids).to(next(network.parameters()).device)
    expected = host_values(network(input_ids=plain, use_cache=False).logits)
    reader, (long, short) = ForeignReader(network, manner, longest, _TRIAL_PIECE), ids.tolist()
    try:
        found = [reader.start([long[:-1], short[:2]]), reader.extend([0, 1], [long[-1], short[2]])]
        found.append(reader.extend([1], [short[3]]))
    except Exception:
        # There is no telling how a model fails at what it was not written for. The plainest manner hides nothing.
        return False
    return are_close(np.concatenate(found), expected[[0, 1, 0, 1, 1], [time - 2, 1, time - 1, 2, 3]])


def best_manner(network: Any, vocabulary: int, longest: int) -> Manner:
    """The quickest in which the model gives the same logits."""
    for manner in _BEST_FIRST if longest >= _TRIAL_TOKENS and network.config.model_type not in _NEVER_CACHED else ():
        if passes(partial(_reads_rightly, network, manner, longest), vocabulary, 2, _TRIAL_TOKENS):
            return manner
    return _PLAINEST
