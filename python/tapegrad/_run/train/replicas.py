"""Keeping the ranks' models the same from step to step."""

from pathlib import Path
from typing import Any

from ... import checkpoint
from ..._tensor import Tensor
from ...distributed._replicas import Reducer
from .learner import Gradient, Learner
from .process_group import process_group
from .source import Part


def copy_from_leader(learner: Learner) -> None:
    """Gives every rank the weights and buffers of rank 0, the optimizer's included if they are not the model's."""
    state = {name: each for name, each in learner.model.state_dict(keep_vars=True).items() if isinstance(each, Tensor)}
    process_group().copy_from_leader(state | {f"parameter {n}": each for n, each in enumerate(learner.parameters)})


class Replicas:
    """Every rank has the whole gradient and the whole optimizer, and takes the same step. So has a single process.

    Every rank must call the same methods in the same order.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner, self._ranks = learner, process_group()
        self._reducer: Reducer | None = None
        self._reduced: list[bool] = []

    def drifts(self) -> bool:
        """Whether rounding can part the ranks' weights."""
        return self._ranks.size > 1 and not self._ranks.compute_alike(self._learner.device)

    def open(self) -> None:
        """Before the first step."""

    def close(self) -> None:
        """After the last save."""

    def _new_reducer(self, parameters: list[Tensor]) -> Reducer:
        return Reducer(self._ranks.in_step, parameters)

    def _whole_norm(self, norms: list[float]) -> float:
        # Unlike hardware adds up the same gradient in another order.
        return norms[0]

    def gradient(self, parts: list[Part], step: int, total: float) -> Gradient:
        """That of all ranks' parts, whose weights come to `total`. Every rank gets the same figures."""
        learner, ranks = self._learner, self._ranks
        if ranks.size == 1:
            return learner.gradient(parts, step)
        # A callback may have frozen or thawed some.
        if (trainable := [each.requires_grad for each in learner.parameters]) != self._reduced:
            # Gradients come in the reverse of the model's order, whatever groups the optimizer has put them in.
            places: dict[Tensor, int] = {each: place for place, each in enumerate(learner.model.parameters())}
            trained = [each for each in learner.parameters if each.requires_grad]
            self._reducer = self._new_reducer(sorted(trained, key=lambda each: places.get(each, -1)))
            self._reduced = trainable
        mine = learner.share_of_gradient(parts, step, total, self._reducer)
        everyones = ranks.gather((mine, learner.buffers.updates() if ranks.leads else {}), f"step {step:,}")
        if not ranks.leads:
            learner.buffers.adopt(everyones[0][1], learner.device)
        gradients = [each for each, _ in everyones]
        if (norm := self._whole_norm([each.norm for each in gradients])) != mine.norm:
            learner.set_norm(norm)
        return Gradient(sum(each.loss for each in gradients), norm, [bad for each in gradients for bad in each.spoilt])

    def apply(self, step: int) -> None:
        self._learner.apply(step)

    def save(self, path: Path, step: int, config: Any, trainable_only: bool) -> None:
        """Only rank 0's path and `config` count."""
        model, optimizer = self._learner.model, self._learner.optimizer
        self._ranks.by_leader(
            lambda: checkpoint.save(path, model, optimizer, step=step, config=config, trainable_only=trainable_only),
            "the saving of a checkpoint",
        )

    def load(self, path: Path, trainable_only: bool) -> None:
        checkpoint.load(path, self._learner.model, self._learner.optimizer, trainable_only=trainable_only)
