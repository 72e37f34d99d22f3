"""Describing a live model, optimizer and scheduler. No tensor is copied."""

import json
import operator
from typing import Any

from ..._tensor import Tensor
from ..._tensor.ops.random import default_generator
from ...nn import Module
from ...nn._quantised import dense
from ...optim import Optimizer
from ...optim.lr_scheduler import LRScheduler
from .contents import Contents, OptimizerState, SchedulerState
from .nodes import encode


def kind_of(owner: object) -> str:
    """The name of tapegrad's optimizer or scheduler that this is one of, or else of its own class."""
    ours = (kind for kind in type(owner).__mro__ if kind.__module__.startswith("tapegrad.optim."))
    name = next((kind for kind in ours if kind not in (Optimizer, LRScheduler)), type(owner)).__name__
    return f"{name}({', '.join(map(kind_of, parts))})" if (parts := parts_of(owner)) else name


def parts_of(scheduler: object) -> list[LRScheduler]:
    """The schedulers that this one is made of."""
    return getattr(scheduler, "_schedulers", [])


def parameter_names(model: Module, optimizer: Optimizer) -> list[str | None]:
    names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters()}
    return [names.get(parameter) for parameter in optimizer._all_params()]


def frozen_parameters(model: Module) -> set[Tensor]:
    return {parameter for parameter in model.parameters() if not parameter.requires_grad}


def capture(
    path: str,
    model: Module,
    optimizer: Optimizer | None,
    scheduler: LRScheduler | None,
    step: int,
    config: Any,
    trainable_only: bool,
) -> Contents[Tensor]:
    step = operator.index(step)
    if not -(2**63) <= step < 2**63:
        raise ValueError(f"cannot write {path}: the step {step} does not fit 64 bits")
    try:
        config_text = json.dumps(config)
    except TypeError as error:
        raise TypeError(f"cannot write {path}: config takes only dicts, lists, strings and numbers. {error}") from None
    contents = Contents[Tensor](path, step, default_generator._stream.state, config_text, {})
    _add_model(contents, model, frozen_parameters(model) if trainable_only else set())
    if optimizer is not None:
        contents.optimizer = optimizer_state(optimizer, model, contents.tensors)
        named = enumerate(zip(contents.optimizer.parameters, optimizer._all_params(), strict=True))
        contents.outside = {position: parameter for position, (name, parameter) in named if name is None}
    if scheduler is not None:
        state = encode(_sorted(scheduler.state_dict()), ("scheduler",), contents.tensors)
        contents.scheduler = SchedulerState(kind_of(scheduler), state)
    return contents


def _add_model(contents: Contents[Tensor], model: Module, left_out: set[Tensor]) -> None:
    parameters, first_names = set(model.parameters()), dict[Tensor, str]()
    contents.trainable_only = bool(left_out)
    for name, value in model.state_dict(keep_vars=True).items():
        if not isinstance(value, Tensor):
            contents.extra_state[name] = encode(value, ("extra", name), contents.tensors)
        elif value in first_names:
            contents.tied[name] = first_names[value]
        elif value not in left_out:
            first_names[value] = name
            (contents.parameters if value in parameters else contents.buffers)[name] = dense(value)


def _sorted(value: Any) -> Any:
    """Loading a state dict changes the order of its keys, which must not change the next file."""
    return dict(sorted(value.items(), key=lambda item: str(item[0]))) if type(value) is dict else value


def optimizer_state(
    optimizer: Optimizer, model: Module, tensors: dict[str, Tensor], prefix: str = "optimizer"
) -> OptimizerState:
    """Adds its tensors to `tensors`, under names that start with the prefix."""
    names, rest, state = parameter_names(model, optimizer), dict(optimizer.state_dict()), {}
    if "state" in rest:
        others = rest["state"] = dict(rest["state"])
        for position, name in enumerate(names):
            # Merely looking at a parameter's state makes an empty one.
            own = others.pop(position, {})
            if not isinstance(own, dict) or own:
                state[position] = encode(_sorted(own), (prefix, name or position), tensors)
    if "param_groups" in rest:
        rest["param_groups"] = [_sorted(group) for group in rest["param_groups"]]
    return OptimizerState(kind_of(optimizer), names, state, encode(rest, (prefix,), tensors))
