"""Averages of a model's weights over training: equal (SWA) or exponential (EMA)."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

from .. import _core
from .._tensor import Tensor
from .._tensor.arguments import DeviceLike
from .._tensor.late_errors import keep
from ..autograd import no_grad
from ..nn.modules.batchnorm import _BatchNorm
from ..nn.modules.module import Module
from .lr_scheduler._base import LRScheduler, per_group
from .optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# Each takes the average, the current value and how many have been averaged.
_Average: TypeAlias = Callable[[Tensor, Tensor, Any], Tensor]
_AverageAll: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _in_place(average: _Average) -> _AverageAll:
    @no_grad()
    def update(averages: Sequence[Tensor], currents: Sequence[Tensor], count: Tensor | int) -> None:
        for old, current in zip(averages, currents, strict=True):
            old.copy_(average(old, current, count))

    return update


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """An `avg_fn` that keeps the share `decay` of the old average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"Invalid decay: {decay}. Expected a number from 0 to 1")

    @no_grad()
    def ema(average: Tensor, current: Tensor, count: Tensor | int) -> Tensor:
        if average.is_floating_point():
            return average.lerp(current.to(average.dtype), 1 - decay)
        return average * decay + current * (1 - decay)

    return ema


def get_swa_avg_fn() -> _Average:
    """An `avg_fn` that weighs all values alike."""

    @no_grad()
    def swa(average: Tensor, current: Tensor, count: Tensor | int) -> Tensor:
        return average + (current - average) / (count + 1)

    return swa


def get_ema_multi_avg_fn(decay: float = 0.999) -> _AverageAll:
    """`get_ema_avg_fn`, as a `multi_avg_fn`."""
    return _in_place(get_ema_avg_fn(decay))


def get_swa_multi_avg_fn() -> _AverageAll:
    """`get_swa_avg_fn`, as a `multi_avg_fn`."""
    return _in_place(get_swa_avg_fn())


class AveragedModel(Module):
    """A copy of a model, as `module`, whose parameters are the average of those that `update_parameters` has seen.

    `avg_fn` returns one new average, and `multi_avg_fn` updates lists of them in place. By default all weigh alike.
    Buffers are copied, or with `use_buffers` averaged too.

    >>> model = nn.Linear(1, 1)
    >>> averaged = tg.optim.swa_utils.AveragedModel(model)
    >>> for value in (1.0, 2.0):
    ...     _ = nn.init.constant_(model.bias, value)
    ...     averaged.update_parameters(model)
    >>> averaged.module.bias.item()
    1.5
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _AverageAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give at most one of avg_fn and multi_avg_fn")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", _core.full((), 0, _core.int64, device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Takes the model's present values into the average."""
        parameters: list[tuple[Tensor, Tensor]] = list(zip(self.module.parameters(), model.parameters(), strict=True))
        buffers = list(zip(self.module.buffers(), model.buffers(), strict=True))
        averaged, copied = (parameters + buffers, []) if self.use_buffers else (parameters, buffers)
        if not self.n_averaged:
            averaged, copied = [], parameters + buffers
        for ours, theirs in copied:
            ours.copy_(theirs)
        update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
        lists = [
            [ours.detach() for ours, _ in averaged],
            [theirs.detach().to(ours.device) for ours, theirs in averaged],
        ]
        for (device, _), ((averages, currents), _) in Optimizer._group_tensors_by_device_and_dtype(lists).items():
            update(averages, currents, self.n_averaged.to(device))
        keep(next(self.module.parameters(), None), [self.n_averaged])
        self.n_averaged += 1


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike = None) -> None:
    """Sets the batch norms' statistics to their means over the batches, of which each is, or starts with, the input."""
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        model.train()
        for module in momenta:
            module.reset_running_stats()
            module.momentum = None
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for module, momentum in momenta.items():
            module.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Takes each group's rate to `swa_lr` over `anneal_epochs` steps, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"SWALR: anneal_strategy must be 'cos' or 'linear', but is {anneal_strategy!r}")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: anneal_epochs must be a whole number of at least 0, but is {anneal_epochs}")
        for rate, group in zip(per_group("swa_lr", optimizer, swa_lr), optimizer.param_groups, strict=True):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _way_left(self, step: int) -> float:
        done = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[Any]:
        # From the present rates, so that it can follow another scheduler.
        before, now = self._way_left(self._step_count - 2), self._way_left(self._step_count - 1)
        kept = now / before if before else 0
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * kept for group in self.optimizer.param_groups]
