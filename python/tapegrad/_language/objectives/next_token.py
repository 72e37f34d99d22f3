"""Imitation: the cross-entropy of each scored token."""

import math
from typing import NamedTuple

from ..._tensor import Tensor
from ..._tensor.ops.exchange import host_values
from ...nn import Module
from ..data import IGNORED
from ..models.model import LanguageModel
from .objective import Objective


class AllScored(NamedTuple):
    """A batch that is on the model's device, and is known to have no ignored target."""

    inputs: Tensor
    targets: Tensor


class NextToken(Objective):
    """A batch is (inputs, targets)."""

    rows_an_example = 1

    def __init__(self, model: LanguageModel) -> None:
        self.guessing = math.log(model.config.vocabulary)

    def weight(self, batch: tuple[Tensor, Tensor]) -> float:
        return int((host_values(batch[1]) != IGNORED).sum())

    def __call__(self, model: Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        assert isinstance(model, LanguageModel)
        if isinstance(batch, AllScored):
            return model._loss_of_all(*batch) / batch.targets.numel()
        return model.loss(*batch) / max(1, self.weight(batch))
