"""The forms that a loss may take, as the one that the trainer calls."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import _core, nn
from ..._language.models.kinds import is_built_in
from ..._language.objectives import NextToken, Objective
from ..._support.errors import InputError
from ..._tensor import Tensor
from ...autograd._nested import map_tensors
from ...nn import functional as F

_OF_CLASSES = (nn.CrossEntropyLoss, nn.NLLLoss, F.cross_entropy, F.nll_loss)
_OF_TWO = (nn.BCELoss, nn.BCEWithLogitsLoss, F.binary_cross_entropy, F.binary_cross_entropy_with_logits)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    if targets.dtype is not _core.int64 or logits.shape[:-1] != targets.shape:
        raise InputError(
            "the default loss is cross-entropy over the last dimension, for int64 classes, but the model gave "
            f"{tuple(logits.shape)} for {targets.dtype} targets of {tuple(targets.shape)}. "
            "Give a loss, such as nn.MSELoss()"
        )
    return F.cross_entropy(logits.reshape(-1, logits.size(-1)), targets.reshape(-1))


class _OwnFunction(Objective):
    def __init__(self, function: Callable[..., Tensor], device: _core.device) -> None:
        self._function, self._device = function, device

    def __call__(self, model: nn.Module, batch: Any) -> Tensor:
        return self._loss(model, map_tensors(lambda tensor: tensor.to(self._device), batch))

    def _loss(self, model: nn.Module, batch: Any) -> Tensor:
        return self._function(model, batch)


class _OfOutputs(_OwnFunction):
    def _loss(self, model: nn.Module, batch: Any) -> Tensor:
        if not isinstance(batch, Sequence) or len(batch) < 2:
            raise InputError(
                "this loss needs samples of (input, target). For others, give a function loss(model, batch)"
            )
        criterion, outputs, targets = self._function, model(*batch[:-1]), batch[-1]
        kind = type(criterion) if isinstance(criterion, nn.Module) else criterion
        if is_built_in(model) and kind in (nn.CrossEntropyLoss, F.cross_entropy):
            # Left to itself, PyTorch's cross-entropy would take a language model's positions for its classes.
            outputs, targets = outputs.flatten(0, 1), targets.flatten(0, 1)
        loss = criterion(outputs, targets)
        if kind is _cross_entropy or kind in _OF_CLASSES:
            self.guessing = math.log(outputs.size(-1 if kind is _cross_entropy or outputs.ndim < 2 else 1))
        elif kind in _OF_TWO and all(getattr(criterion, name, None) is None for name in ("weight", "pos_weight")):
            self.guessing = math.log(2)
        return loss


def is_own_function(loss: object) -> bool:
    """Whether it takes the model and a batch, and not outputs and targets."""
    return not (loss is None or isinstance(loss, nn.Module) or getattr(loss, "__module__", "").startswith(F.__name__))


def objective_of(model: nn.Module, loss: Callable[..., Tensor] | None, device: _core.device) -> Objective:
    if loss is None and is_built_in(model):
        return NextToken(model)
    if loss is None or not is_own_function(loss):
        if (reduction := getattr(loss, "reduction", "mean")) not in ("mean", "batchmean"):
            raise InputError(f"the loss must be a batch's mean, but its reduction is {reduction!r}")
        return _OfOutputs(loss or _cross_entropy, device)
    return _OwnFunction(loss, device)
