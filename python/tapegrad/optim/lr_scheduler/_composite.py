"""Schedules that are made of others."""

import bisect
from collections.abc import Sequence
from typing import Any

from ..optimizer import Optimizer
from ._base import LRScheduler, snapshot
from ._plateau import ReduceLROnPlateau


class _CompositeScheduler(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name} needs at least one scheduler")
        for index, scheduler in enumerate(schedulers):
            if not hasattr(scheduler, "optimizer"):
                raise TypeError(f"{name}: item {index} is a {type(scheduler).__name__}, not a scheduler")
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(f"{name} cannot hold ReduceLROnPlateau, whose step needs a metric")
            optimizer = optimizer or scheduler.optimizer
            if scheduler.optimizer is not optimizer:
                raise ValueError(f"{name}: scheduler {index} belongs to another optimizer")
        self.optimizer = schedulers[0].optimizer
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        parts = state_dict["_schedulers"]
        if len(parts) != len(self._schedulers):
            raise ValueError(f"the state dict holds {len(parts)} schedulers, not {len(self._schedulers)}")
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for scheduler, part in zip(self._schedulers, parts, strict=True):
            scheduler.load_state_dict(part)


def _rewind(scheduler: LRScheduler) -> None:
    """Takes back the step that making the scheduler took."""
    if isinstance(scheduler, _CompositeScheduler):
        for part in scheduler._schedulers:
            _rewind(part)
    else:
        scheduler.last_epoch = max(scheduler.last_epoch - 1, -1)


class ChainedScheduler(_CompositeScheduler):
    """Steps all its schedulers at every step, in order."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        self._keep()
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = self._rates()

    def _jump_to(self, epoch: int) -> None:
        """Starts the chain from the initial rates. Only `SequentialLR` calls it, and with 0."""
        self._set_rates(snapshot(group["initial_lr"]) for group in self.optimizer.param_groups)
        self._initial_step()


class SequentialLR(_CompositeScheduler):
    """Steps one scheduler at a time. At each milestone the next one starts, from its own step 0.

    >>> optimizer = tg.optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
    >>> warm_up = tg.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.5, total_iters=2)
    >>> decay = tg.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.1)
    >>> scheduler = tg.optim.lr_scheduler.SequentialLR(optimizer, [warm_up, decay], milestones=[2])
    >>> for _ in range(5):
    ...     print(round(scheduler.get_last_lr()[0], 3), end=" ")
    ...     scheduler.step()
    0.5 0.75 1.0 0.1 0.01
    """

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"SequentialLR needs one milestone fewer than its {len(schedulers)} schedulers, not {len(milestones)}"
            )
        self._milestones, self.last_epoch = list(milestones), last_epoch + 1
        # Making each scheduler changed the rates, but only the first has begun.
        self._set_rates(snapshot(group["initial_lr"]) for group in optimizer.param_groups)
        _rewind(self)
        self._initial_step()

    def _initial_step(self) -> None:
        self._schedulers[0]._initial_step()
        self._last_lr = self._rates()

    def _jump_to(self, epoch: int) -> None:
        self.last_epoch = epoch
        self._schedulers[0]._jump_to(epoch)
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        self._keep()
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            scheduler._keep()
            scheduler._jump_to(0)
        else:
            scheduler.step()
        self._last_lr = self._rates()
