"""Limited-memory BFGS."""

from collections.abc import Callable
from typing import Any

from .. import _core
from .._tensor import Tensor
from ..autograd import enable_grad, no_grad
from ._elementwise import check_not_negative, state_dtype
from ._line_search import Trial, WolfeSearch
from .optimizer import Optimizer, ParamsT

__all__ = ["LBFGS"]

_LEAST_CURVATURE = 1e-10


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum()


def _largest(vector: Tensor) -> float:
    return float(vector.abs().amax())


def _remember(state: dict[str, Any], grad: Tensor, history_size: int) -> None:
    """Adds the last move, and the change of gradient that it made, to the history if the loss curved upwards."""
    change, move = grad - state["prev_flat_grad"], state["d"] * float(state["t"])
    curvature = _dot(change, move)
    if float(curvature) > _LEAST_CURVATURE:
        for name, newest in {"old_dirs": change, "old_stps": move, "ro": 1 / curvature}.items():
            history = [*state[name], newest]
            state[name] = history[1:] if len(history) > history_size else history
        state["H_diag"] = curvature / _dot(change, change)


def _descent(state: dict[str, Any], grad: Tensor) -> Tensor:
    """The history's estimate of the inverse Hessian times minus the gradient, by the two-loop recursion."""
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction, shares = -grad, []
    for change, move, inverse_curvature in reversed(history):
        shares.append(_dot(move, direction) * inverse_curvature)
        direction.sub_(change * shares[-1])
    direction.mul_(state["H_diag"])
    for change, move, inverse_curvature in history:
        direction.add_(move * (shares.pop() - _dot(change, direction) * inverse_curvature))
    return direction


class _Objective:
    """The closure as a function of one vector, which holds all the parameters."""

    def __init__(self, params: list[Tensor], closure: Callable[[], Any]) -> None:
        self._params = params
        self._closure = closure
        self.evaluations = 0

    def evaluate(self) -> tuple[Any, Tensor]:
        """The closure's result, and the gradient."""
        with enable_grad():
            loss = self._closure()
        self.evaluations += 1
        grads = [(_core.zeros_like(p) if p.grad is None else p.grad).to(state_dtype(p)) for p in self._params]
        return loss, _core.cat([grad.reshape(-1) for grad in grads], 0)

    def move(self, direction: Tensor, length: float) -> None:
        parts = (direction * length).split([param.numel() for param in self._params])
        for param, part in zip(self._params, parts, strict=True):
            param.add_(part.view(param._shape))

    def search(self, direction: Tensor, start: Trial, length: float, retries: int) -> Trial:
        """Moves to a point along the direction that meets the strong Wolfe conditions."""
        origin = [param.clone() for param in self._params]

        def attempt(length: float) -> Trial:
            self.move(direction, length)
            try:
                loss, grad = self.evaluate()
                # A GPU's error has to come out here, or it would stop the way back.
                slope = float(_dot(grad, direction))
            finally:
                for param, values in zip(self._params, origin, strict=True):
                    param.copy_(values)
            return Trial(length, float(loss), slope, grad)

        found = WolfeSearch(attempt, start, retries, _largest(direction)).run(length)
        self.move(direction, found.length)
        return found


class LBFGS(Optimizer):
    """A quasi-Newton method for one group of parameters on one device. Each step calls its closure many times.

    >>> x = tg.zeros(1, requires_grad=True)
    >>> optimizer = tg.optim.LBFGS([x])
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = (x - 3).square()
    ...     loss.backward()
    ...     return loss
    >>> first_loss = optimizer.step(closure)
    >>> round(x.item(), 3)
    3.0
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        check_not_negative(lr=lr)
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS takes one parameter group, since all its parameters move together")
        super().add_param_group(param_group)

    def _restored(self, param: Tensor, saved: Any, position: int) -> Any:
        state, size = super()._restored(param, saved, position), sum(each.numel() for each in self._all_params())
        if state and "n_iter" not in state:
            raise ValueError(f"the loaded state has {', '.join(state)} but no n_iter: another optimizer saved it")
        if "d" in state and state["d"].numel() != size:
            raise ValueError(f"the loaded state is for {state['d'].numel()} elements, but the parameters have {size}")
        return state

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Iterates up to `max_iter` times, and returns the closure's first result."""
        (group,) = self.param_groups
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn is None or 'strong_wolfe', not {group['line_search_fn']!r}")
        objective, state = _Objective(group["params"], closure), self.state[group["params"][0]]
        state.setdefault("n_iter", 0)
        first_loss, grad = objective.evaluate()
        self._iterate(objective, state, float(first_loss), grad)
        state["func_evals"] = state.get("func_evals", 0) + objective.evaluations
        return first_loss

    def _iterate(self, objective: _Objective, state: dict[str, Any], loss: float, grad: Tensor) -> None:
        (group,) = self.param_groups
        least_change = group["tolerance_change"]
        for iterations_left in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            length = float(group["lr"])
            if state["n_iter"] == 0:
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
                # With no curvature known yet, a large gradient must not make a large move.
                length /= max(1.0, float(grad.abs().sum()))
            else:
                _remember(state, grad, group["history_size"])
            direction = _descent(state, grad)
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
            slope = float(_dot(grad, direction))
            if slope > -least_change:
                return
            if group["line_search_fn"] is not None:
                retries = group["max_eval"] - objective.evaluations
                state["t"], loss, _, grad = objective.search(direction, Trial(0.0, loss, slope, grad), length, retries)
            else:
                objective.move(direction, length)
                if iterations_left:
                    result, grad = objective.evaluate()
                    loss = float(result)
            if (
                objective.evaluations >= group["max_eval"]
                or _largest(direction) * abs(state["t"]) <= least_change
                or abs(loss - state["prev_loss"]) < least_change
            ):
                return
