"""Imitation: the cross-entropy of each scored token."""

import math

from ..._tensor import Tensor
from ..._tensor.ops.exchange import host_values
from ...nn import Module
from ..data import IGNORED
from ..models.model import LanguageModel
from .objective import Objective


class NextToken(Objective):
    """A batch is (inputs, targets)."""

    rows_an_example = 1

    def __init__(self, model: LanguageModel) -> None:
        self.guessing = math.log(model.config.vocabulary)

    def weight(self, batch: tuple[Tensor, Tensor]) -> float:
        return int((host_values(batch[1]) != IGNORED).sum())

    def __call__(self, model: Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        assert isinstance(model, LanguageModel)
        return model.loss(*batch) / max(1, self.weight(batch))
