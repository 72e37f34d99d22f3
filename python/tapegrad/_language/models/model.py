"""What every language model does, whatever lies between its ids and its head."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from ... import _core, nn
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy, host_values
from ...utils.checkpoint import checkpoint
from ..data import IGNORED
from .head import Head
from .layout import Layout, Rows


class Sizes(Protocol):
    """What the configuration of every model tells."""

    @property
    def vocabulary(self) -> int: ...
    @property
    def context(self) -> int: ...
    @property
    def layers(self) -> int: ...
    @property
    def heads(self) -> int: ...
    @property
    def width(self) -> int: ...


class LanguageModel(nn.Module, ABC):
    """`model(ids)` maps (batch, time) token ids to (batch, time, vocabulary) logits for each next token.

    Set `activation_checkpointing` to keep only each block's input, and compute the rest again during backward.
    """

    config: Sizes

    def __init__(self) -> None:
        super().__init__()
        self.activation_checkpointing = False
        # Where the model came from, for `save`.
        self._origin: dict[str, Any] = {}

    @abstractmethod
    def _hidden(self, ids: Tensor, layout: Layout) -> Tensor:
        """What the head reads, as (batch, time, width). The ids are on the model's device."""

    @property
    @abstractmethod
    def _head(self) -> Head: ...

    @property
    def _longest_packed(self) -> int:
        """A longer sequence has to be run as a plain row."""
        return self.config.context

    @property
    def device(self) -> _core.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def _run_block(self, block: nn.Module, *inputs: Any) -> Any:
        if self.activation_checkpointing and _core.is_grad_enabled():
            return checkpoint(block, *inputs)
        return block(*inputs)

    def _check(self, ids: Tensor) -> None:
        if not isinstance(ids, Tensor):
            raise TypeError(f"expected a tensor of token ids, not a {type(ids).__name__}. models.generate takes text")
        if ids.ndim != 2 or not ids.numel() or ids.size(1) > self.config.context:
            raise ValueError(f"expected ids of shape (batch, 1 to {self.config.context}), but got {tuple(ids.shape)}")

    def forward(self, ids: Tensor) -> Tensor:
        """The logits of the token that follows each position."""
        self._check(ids)
        return self._head.logits(self._hidden(ids.to(self.device), Rows(ids.size(1))))

    def _scored(self, ids: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, np.ndarray]:
        """For each target that is not -100, in order: what the head reads, the target, and its flat index."""
        self._check(ids)
        if targets.shape != ids.shape:
            raise ValueError(f"the targets' shape, {tuple(targets.shape)}, must be the ids', {tuple(ids.shape)}")
        labels = host_values(targets).reshape(-1)
        scored = np.flatnonzero(labels != IGNORED)
        hidden = self._hidden(ids.to(self.device), Rows(ids.size(1))).flatten(0, 1)
        if len(scored) < len(labels):
            hidden = _core.index_select(hidden, 0, from_numpy(scored).to(hidden.device))
        return hidden, from_numpy(labels[scored]).to(hidden.device), scored

    def loss(self, ids: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy, summed over the targets that are not -100. `targets[b, t]` should follow `ids[b, t]`.

        It never holds all the logits, and computes none where nothing is scored. Both tensors may be on the CPU
        wherever the model is, which saves reading the targets back from a GPU.

        >>> config = tg.models.TransformerConfig(vocabulary=10, context=8, layers=1, heads=2, width=8)
        >>> model = tg.models.Transformer(config)
        >>> ids = tg.tensor([[3, 1, 4, 1, 5]])
        >>> mean = model.loss(ids[:, :-1], ids[:, 1:]) / 4
        >>> round(mean.item())  # about ln 10, before any training
        2
        """
        hidden, labels, _ = self._scored(ids, targets)
        return self._head.summed_loss(hidden, labels)
