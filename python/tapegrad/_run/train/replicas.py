"""Keeping the ranks' models the same from step to step."""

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
    """Every rank has the whole gradient and the whole optimizer, and takes the same step."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._ranks = learner, process_group()
        self._reducer: Reducer | None = None
        self._reduced: list[bool] = []

    def gradient(self, parts: list[Part], step: int, total: float) -> Gradient:
        """That of all ranks' parts, whose weights come to `total`. Every rank gets the same figures."""
        learner, ranks = self._learner, self._ranks
        if ranks.size == 1:
            return learner.gradient(parts, step)
        # A callback may have frozen or thawed some.
        if (trainable := [each.requires_grad for each in learner.parameters]) != self._reduced:
            self._reducer = ranks.reducer(each for each in learner.parameters if each.requires_grad)
            self._reduced = trainable
        mine = learner.share_of_gradient(parts, step, total, self._reducer)
        everyones = ranks.gather((mine, learner.buffers.updates() if ranks.leads else {}), f"step {step:,}")
        first, updates = everyones[0]
        if not ranks.leads:
            learner.buffers.adopt(updates, learner.device)
        if mine.norm != first.norm:
            # Unlike hardware adds up the same gradient in another order.
            learner.set_norm(first.norm)
        spoilt = [name for each, _ in everyones for name in each.spoilt]
        return Gradient(sum(each.loss for each, _ in everyones), first.norm, spoilt)

    def apply(self, step: int) -> None:
        self._learner.apply(step)
