"""Schedules whose rate rises as well as falls."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..optimizer import Optimizer
from ._base import LRScheduler, attributes_of, check_optimizer, cosine_between, per_group, restore_attributes, set_rate

_PerGroup: TypeAlias = float | Sequence[float]


def _line_between(start: Any, end: Any, progress: float) -> Any:
    return start + (end - start) * progress


def _check_momentum(optimizer: Optimizer) -> None:
    if not {"momentum", "betas"} & check_optimizer(optimizer).defaults.keys():
        raise ValueError(f"{type(optimizer).__name__} has no momentum or betas to cycle: pass cycle_momentum=False")


def _set_momentum(group: dict[str, Any], momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


def _store(optimizer: Optimizer, **settings: _PerGroup) -> None:
    """Puts settings in the parameter groups, from where a resumed optimizer brings them back."""
    for name, given in settings.items():
        for group, value in zip(optimizer.param_groups, per_group(name, optimizer, given), strict=True):
            group[name] = value


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follows a cosine down to `eta_min` and jumps back: first after `T_0` steps, then each `T_mult` times later."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in {"T_0": T_0, "T_mult": T_mult}.items():
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{name} must be a positive integer, but got {value!r}")
        if not isinstance(eta_min, int | float):
            raise ValueError(f"eta_min must be a number, but got {eta_min!r}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self._locate(last_epoch)
        super().__init__(optimizer, last_epoch)

    def _locate(self, epoch: float) -> None:
        """Finds the length of the period that holds `epoch`, and the place in it."""
        self.T_i = self.T_0
        self.T_cur = epoch % self.T_0 if self.T_mult == 1 and epoch > 0 else epoch
        self._restart_if_due()

    def _restart_if_due(self) -> None:
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult

    def get_lr(self) -> list[Any]:
        return [cosine_between(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Moves on by one step, or to `epoch`, which may be a fraction."""
        self._keep()
        if epoch is not None:
            self._jump_to(epoch)
        elif self.last_epoch < 0:
            self._jump_to(0)
        else:
            self.T_cur += 1
            self._restart_if_due()
            super().step()

    def _jump_to(self, epoch: float) -> None:
        if epoch < 0:
            raise ValueError(f"the epoch cannot be negative, but got {epoch}")
        self._locate(epoch)
        super()._jump_to(math.floor(epoch))


class CyclicLR(LRScheduler):
    """Goes in lines up to `max_lr` and back to `base_lr`, again and again, while the momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: _PerGroup,
        max_lr: _PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: _PerGroup = 0.8,
        max_momentum: _PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"CyclicLR: mode is 'triangular', 'triangular2' or 'exp_range', not {mode!r}")
        base_lrs, self.max_lrs = per_group("base_lr", optimizer, base_lr), per_group("max_lr", optimizer, max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        self.scale_mode = scale_mode if scale_fn is not None else "iterations" if mode == "exp_range" else "cycle"
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            _check_momentum(optimizer)
            self.base_momentums = per_group("base_momentum", optimizer, base_momentum)
            self.max_momentums = per_group("max_momentum", optimizer, max_momentum)
        if last_epoch == -1:
            for group, rate in zip(optimizer.param_groups, base_lrs, strict=True):
                set_rate(group, rate)
            if cycle_momentum:
                _store(optimizer, base_momentum=base_momentum, max_momentum=max_momentum)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        """The part of the full height that is reached in cycle `x`, or at step `x`."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "triangular":
            return 1.0
        return math.pow(0.5, x - 1) if self.mode == "triangular2" else math.pow(self.gamma, x)

    def get_lr(self) -> list[Any]:
        cycles, place = divmod(self.last_epoch / self.total_size, 1)
        height = place / self.step_ratio if place <= self.step_ratio else (1 - place) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, *ends in zip(self.optimizer.param_groups, self.max_momentums, self.base_momentums, strict=True):
                _set_momentum(group, _line_between(ends[0], ends[1], height))
        return [_line_between(low, high, height) for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_scale_fn_custom": attributes_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        restore_attributes(self._scale_fn_custom, state_dict["_scale_fn_custom"])
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})


def _phases(peak_step: float, last_step: int, three_phase: bool) -> list[dict[str, Any]]:
    """Each phase's last step, and the settings in a parameter group between which it moves."""
    corners = [(0.0, "initial_lr", "max_momentum"), (peak_step, "max_lr", "base_momentum")]
    if three_phase:
        corners.append((2 * peak_step, "initial_lr", "max_momentum"))
    corners.append((last_step, "min_lr", "max_momentum"))
    return [
        {"end_step": end[0], "start_lr": start[1], "end_lr": end[1], "start_momentum": start[2], "end_momentum": end[2]}
        for start, end in itertools.pairwise(corners)
    ]


class OneCycleLR(LRScheduler):
    """Goes up to `max_lr` once, then down to far below where it began, while the momentum does the opposite.

    >>> optimizer = tg.optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
    >>> scheduler = tg.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1.0, total_steps=6, pct_start=0.5)
    >>> for _ in range(6):
    ...     print(round(scheduler.get_last_lr()[0], 3), end=" ")
    ...     scheduler.step()
    0.04 0.52 1.0 0.75 0.25 0.0
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: _PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: _PerGroup = 0.85,
        max_momentum: _PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(
                "OneCycleLR needs total_steps, or both epochs and steps_per_epoch, as positive integers, "
                f"but got {total_steps}, {epochs} and {steps_per_epoch}"
            )
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start must be from 0 to 1, but got {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}")
        peaks = per_group("max_lr", optimizer, max_lr)
        if cycle_momentum:
            _check_momentum(optimizer)
        self.total_steps: int = math.prod(counts)
        self.cycle_momentum, self._anneal_func_type = cycle_momentum, anneal_strategy
        self._schedule_phases = _phases(pct_start * self.total_steps - 1, self.total_steps - 1, three_phase)
        if last_epoch == -1:
            starts = [peak / div_factor for peak in peaks]
            _store(optimizer, initial_lr=starts, max_lr=peaks, min_lr=[start / final_div_factor for start in starts])
            if cycle_momentum:
                _store(optimizer, base_momentum=base_momentum, max_momentum=max_momentum)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        step, phases = self.last_epoch, self._schedule_phases
        if step > self.total_steps:
            raise ValueError(f"Tried to step {step} times, but OneCycleLR has {self.total_steps} steps in total")
        index = next((index for index, phase in enumerate(phases) if step <= phase["end_step"]), len(phases) - 1)
        phase = phases[index]
        first, last = phases[index - 1]["end_step"] if index else 0, phase["end_step"]
        progress = (step - first) / (last - first) if last != first else 1
        between = cosine_between if self._anneal_func_type == "cos" else _line_between
        groups = self.optimizer.param_groups
        if self.cycle_momentum:
            for group in groups:
                _set_momentum(group, between(group[phase["start_momentum"]], group[phase["end_momentum"]], progress))
        return [between(group[phase["start_lr"]], group[phase["end_lr"]], progress) for group in groups]
