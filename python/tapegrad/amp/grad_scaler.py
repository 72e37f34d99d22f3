"""Scaling the loss, so that small float16 gradients do not round to zero."""

import math
from collections.abc import Mapping
from typing import Any

from .. import _core
from .._tensor import Tensor
from .._tensor.late_errors import keep
from ..autograd import no_grad
from ..autograd._nested import map_tensors
from .autocast_mode import _kind, _warn

__all__ = ["GradScaler"]


_STATE = {
    "scale": "_scale",
    "growth_factor": "_growth_factor",
    "backoff_factor": "_backoff_factor",
    "growth_interval": "_growth_interval",
    "_growth_tracker": "_good_steps",
}


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it again before a step.

    A step whose gradients overflowed is skipped, and the scale is lowered. After `growth_interval` steps without
    that, it is raised.

    >>> layer = nn.Linear(2, 1)
    >>> optimizer, scaler = tg.optim.SGD(layer.parameters(), lr=0.1), tg.GradScaler("cpu")
    >>> with tg.autocast("cpu", tg.float16):
    ...     loss = layer(tg.ones(2)).sum()
    >>> scaler.scale(loss).backward()
    >>> scaler.step(optimizer)
    >>> scaler.update()
    >>> scaler.get_scale()
    32768.0
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and _kind(str(device)) is not None
        if enabled and not self._enabled:
            outcome = "losses are not scaled, and no step is skipped"
            _warn(f"{str(device).upper()} is not available, so GradScaler is disabled: {outcome}")
        if self._enabled and not backoff_factor < 1 < growth_factor:
            raise ValueError(
                f"GradScaler: expected backoff_factor < 1 < growth_factor, but got {backoff_factor} and {growth_factor}"
            )
        self._scale, self._growth_factor, self._backoff_factor = float(init_scale), growth_factor, backoff_factor
        self._growth_interval, self._good_steps = growth_interval, 0
        # Since the last update: the norm of each optimizer's unscaled gradients, and which have stepped.
        self._norms: dict[int, Tensor] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A loss, or a list or tuple of them, times the scale."""
        # With dimensions a 16-bit loss would stay so; alone, it is promoted, as in PyTorch.
        scale = _core.full((), self._scale, _core.float32, None)
        return map_tensors(lambda output: output * scale, outputs) if self._enabled else outputs

    @no_grad()
    def unscale_(self, optimizer: Any) -> None:
        """Divides the optimizer's gradients by the scale now, so that they can be clipped. `step` then does not."""
        if not self._enabled:
            return
        if id(optimizer) in self._norms:
            raise RuntimeError("unscale_() or step() has already been called on this optimizer since the last update()")
        parameters = [each for group in optimizer.param_groups for each in group["params"] if each.grad is not None]
        if any(each.dtype is _core.float16 for each in parameters):
            raise ValueError("Attempting to unscale FP16 gradients: keep the weights in float32, and use autocast")
        keep(next(iter(parameters), None), vars(self))
        if parameters:
            factor = _core.full((), 1 / self._scale, _core.float32, parameters[0].device)
            _core.scale_grads([*dict.fromkeys(parameters)], factor)
            self._norms[id(optimizer)] = _core.grad_norm(parameters)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscales the gradients, and steps the optimizer if they are all finite. On a GPU it waits to know that."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler: a closure's loss would not be scaled")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step() has already been called since the last update()")
        if id(optimizer) not in self._norms:
            self.unscale_(optimizer)
        if id(optimizer) not in self._norms:
            raise RuntimeError("GradScaler: the optimizer has no gradients: call scale(loss).backward() first")
        is_finite = math.isfinite(self._norms[id(optimizer)])
        self._stepped.add(id(optimizer))
        return optimizer.step(*args, **kwargs) if is_finite else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Sets the next scale, once all optimizers have stepped."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._norms:
            raise RuntimeError("GradScaler: update() needs a step() or an unscale_() before it")
        elif not all(map(math.isfinite, self._norms.values())):
            self._scale, self._good_steps = self._scale * self._backoff_factor, 0
        elif (good := self._good_steps + 1) < self._growth_interval:
            self._good_steps = good
        else:
            grown, self._good_steps = self._scale * self._growth_factor, 0
            self._scale = grown if grown < 2.0**128 else self._scale
        self._norms, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        """Whether it scales anything."""
        return self._enabled

    def get_scale(self) -> float:
        """The present scale, or 1 if it is disabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is raised by."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Changes what `get_growth_factor` gives."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What the scale is lowered by."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Changes what `get_backoff_factor` gives."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """How many good steps in a row raise the scale."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Changes what `get_growth_interval` gives."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """Its state, under PyTorch's keys. A disabled one has none."""
        return {key: getattr(self, name) for key, name in _STATE.items()} if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores what `state_dict` gave. A disabled one's, which is empty, changes nothing."""
        if self._enabled and state_dict:
            vars(self).update({name: state_dict[key] for key, name in _STATE.items()})
