"""What the optimizers that update each element on its own have in common."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeAlias

from .. import _core
from .._tensor import Tensor
from .._tensor.arguments import refuse
from ..autograd import enable_grad, no_grad
from ._late_errors import add_state, undoable
from .optimizer import Optimizer, ParamsT

Betas: TypeAlias = tuple[float | Tensor, float | Tensor]


def check_not_negative(**settings: float | Tensor) -> None:
    for name, value in settings.items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"Invalid {name}: a tensor must have one element, but has the shape {value._shape}")
        if not value >= 0:
            raise ValueError(f"Invalid {'learning rate' if name == 'lr' else f'{name} value'}: {value}")


def checked_betas(betas: Betas) -> tuple[float | Tensor, ...]:
    if len(betas) != 2 or not all(0 <= float(beta) < 1 for beta in betas):
        raise ValueError(f"Invalid betas: {betas}. Expected two numbers from 0 up to, but without, 1")
    return tuple(betas)


def state_dtype(param: Tensor) -> _core.dtype:
    """At least float32, since a narrow parameter's own dtype would round the state's updates away."""
    return _core.promote_types(param.dtype, _core.float32)


def new_buffer(param: Tensor) -> Tensor:
    return _core.zeros_like(param).to(state_dtype(param))


def host_number(value: float) -> Tensor:
    return _core.full((), value, _core.float32, None)


def with_grads(group: dict[str, Any]) -> list[Tensor]:
    return [param for param in group["params"] if param.grad is not None]


class ElementwiseOptimizer(Optimizer):
    """Keeps for each parameter some buffers of its shape, and perhaps a count of steps."""

    _BUFFERS: ClassVar[tuple[str, ...]]
    # What any state that this optimizer saved has.
    _NEEDED: ClassVar[tuple[str, ...]]
    # These stay on the CPU, where they are read.
    _NUMBERS: ClassVar[tuple[str, ...]] = ("step",)
    # After a GPU's error the core takes back a kernel's counts, which is cheaper than a snapshot at every step.
    # An `_update_all` in tensor ops is `undoable`.
    _UNDOES_ITS_STEP = True

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        check_not_negative(lr=defaults["lr"], weight_decay=defaults.get("weight_decay", 0))
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            settings = {**self.defaults, **param_group}
            refuse(type(self).__name__, **{key: settings.get(key) for key in ("capturable", "differentiable")})
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._update_all()
        return loss

    def _update_all(self) -> None:
        raise NotImplementedError

    def _state_with(self, param: Tensor, buffers: Iterable[str]) -> dict[str, Any]:
        """The parameter's state, in which the count of steps and these buffers start at zero."""
        state = self.state[param]
        if "step" not in state:
            add_state(self, param, "step", host_number(0))
        for name in buffers:
            if name not in state:
                add_state(self, param, name, new_buffer(param))
        return state

    def _buffer_shapes(self, param: Tensor) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(self._BUFFERS, param._shape)

    def _needed(self, param: Tensor) -> tuple[str, ...]:
        return self._NEEDED

    def _restored(self, param: Tensor, saved: Any, position: int) -> Any:
        state = super()._restored(param, saved, position)
        place = f"the loaded state of parameter {position}"
        for name in self._needed(param):
            if state and name not in state:
                raise ValueError(f"{place} has {', '.join(state)} but no {name}: another optimizer saved it")
        for name, shape in self._buffer_shapes(param).items():
            if state.get(name) is None:
                continue
            if state[name]._shape != shape:
                raise ValueError(f"{place} has {name} of shape {state[name]._shape}, but it needs {shape}")
            state[name] = state[name].to(state_dtype(param))
        for name in self._NUMBERS:
            if name in state:
                state[name] = host_number(float(saved[name]))
        return state


class ComposedOptimizer(ElementwiseOptimizer):
    """Has no kernel: a subclass gives, in tensor ops, the direction that the learning rate scales, or the update."""

    def _direction(self, param: Tensor, grad: Tensor, group: dict[str, Any]) -> Tensor:
        raise NotImplementedError

    def _update(self, param: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        param.sub_(self._direction(param, grad, group) * float(group["lr"]))

    @undoable
    @no_grad()
    def _update_all(self) -> None:
        for group in self.param_groups:
            lr, decay = float(group["lr"]), group.get("weight_decay")
            for param in group["params"]:
                if param.grad is None:
                    continue
                grad = param.grad.to(state_dtype(param))
                if group["maximize"]:
                    grad = -grad
                if decay and group.get("decoupled_weight_decay"):
                    param.mul_(1 - lr * decay)
                elif decay:
                    grad = grad + param.to(grad.dtype) * decay
                self._update(param, grad, group)
                self.state[param]["step"].add_(1)


def decay_towards(average: Tensor, value: Tensor, kept: float) -> Tensor:
    """One step of an exponential moving average, in place."""
    return average.mul_(kept).add_(value * (1 - kept))
