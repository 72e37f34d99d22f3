"""Fitting a checkpoint's contents to the FRGE v1 layout, which the core reads and writes."""

import json
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ... import _core
from ..._tensor import Tensor
from .contents import Contents, Moments, OptimizerState, Values
from .errors import CheckpointError, DamagedCheckpointError, blaming, listed
from .native import check_readable
from .nodes import Reader, in_memory

MAGIC = b"FRGE"

_Values: TypeAlias = Tensor | _core.Stored


def read(path: str) -> Contents[_core.Stored]:
    try:
        step, optimizer_step, generator, config, parameters, entries, (row,) = _core.open_frge(path)
    except NotImplementedError as newer:
        raise CheckpointError(str(newer)) from None
    if entries and optimizer_step < 0:
        raise ValueError(f"it is damaged: its optimizer's step is {optimizer_step}")
    moments = Moments(optimizer_step, entries, row) if entries else None
    return Contents(path, step, generator, config, dict(parameters), optimizer=moments)


@dataclass
class Fitted:
    """The optimizer as FRGE has it, and what the layout cannot hold, from the gravest to the least."""

    step: int = 0
    entries: int = 0
    moments: list[_Values] = field(default_factory=list)
    # The model would be wrong without these.
    essential: list[str] = field(default_factory=list)
    # These can be converted or left out. Each comes with what would happen to it.
    losses: dict[str, str] = field(default_factory=dict)
    # The parameters whose own count of steps is not the one that is stored.
    behind: list[str] = field(default_factory=list)


def fit(contents: Contents[Values], frozen: Container[str] = ()) -> Fitted:
    """The `frozen` parameters take no steps, so their count does not matter."""
    check_readable(contents.path, contents.config_text)
    fitted = Fitted()
    if contents.buffers or contents.extra_state:
        fitted.essential.append(f"buffers ({listed([*contents.buffers, *contents.extra_state])})")
    try:
        json.dumps(contents.config, allow_nan=False)
    except ValueError:
        fitted.essential.append("an infinity or a NaN in the configuration")
    for dtype in dict.fromkeys(values.dtype for values in contents.parameters.values()):
        if dtype is not None and dtype is not _core.float32:
            names = listed(name for name, values in contents.parameters.items() if values.dtype is dtype)
            what = f"{dtype._name} parameters ({names})"
            if dtype.is_floating_point:
                fitted.losses[what] = "they are converted to float32"
            else:
                fitted.essential.append(what)
    if contents.scheduler is not None:
        fitted.losses["a scheduler's state"] = "it is left out"
    if contents.rounds is not None:
        fitted.losses["the state of local steps"] = "it is left out"
    if isinstance(contents.optimizer, Moments):
        fitted.step, fitted.entries = contents.optimizer.step, contents.optimizer.entries
        fitted.moments = [contents.optimizer.row]
    elif contents.optimizer is not None:
        with blaming(contents.path, DamagedCheckpointError):
            if obstacle := _add_adamw(fitted, contents, contents.optimizer, frozen):
                fitted.losses[obstacle] = "the optimizer is left out"
    return fitted


def _add_adamw(fitted: Fitted, contents: Contents[Values], saved: OptimizerState, frozen: Container[str]) -> str | None:
    """Says what stands in the way, if anything does."""
    if saved.kind != "AdamW":
        return f"the state of {listed([saved.kind])}, which is not AdamW"
    names = [name for name in dict.fromkeys(saved.parameters) if name is not None and name in contents.parameters]
    if names != saved.parameters:
        return "the state of parameters that are not in the file"
    reader = Reader(contents)
    rest = reader.peek(saved.rest)
    if any(group.get("amsgrad") for group in rest["param_groups"]):
        return "AMSGrad's state"
    states: list[dict[str, Any]] = [reader.peek(saved.state.get(position)) or {} for position in range(len(names))]
    others = {key for state in states for key in state} - {"step", "exp_avg", "exp_avg_sq"}
    if others := others | rest["state"].keys() | (rest.keys() - {"state", "param_groups"}):
        return f"the optimizer's {listed(sorted(map(str, others)))}"
    moments: list[_Values] = []
    for name, state in zip(names, states, strict=True):
        shape = list(contents.parameters[name].shape)
        zeros = _core.full((), 0, _core.float32, None).expand(shape)
        pair = [state["exp_avg"], state["exp_avg_sq"]] if state else [zeros, zeros]
        if any(list(moment.shape) != shape for moment in pair):
            raise ValueError(f"the moments of {listed([name])} do not have its shape")
        moments += pair
    steps = [int(in_memory(state["step"])) if state else 0 for state in states]
    if not all(0 <= step < 2**63 for step in steps):
        raise ValueError("its optimizer has a count of steps that is out of range")
    fitted.step, fitted.entries, fitted.moments = max(steps, default=0), len(names), moments
    fitted.behind = [name for name, own in zip(names, steps, strict=True) if own != fitted.step and name not in frozen]
    return None


def refuse(path: str, obstacles: list[str], cure: str) -> None:
    if obstacles:
        raise CheckpointError(f"cannot write {path}: FRGE cannot hold {', or '.join(obstacles)}. {cure}")


def describe_behind(fitted: Fitted) -> str:
    return (
        f"FRGE has one count of optimizer steps, {fitted.step}, which {listed(fitted.behind)} will resume from "
        "though they have taken fewer"
    )


def write(path: str, contents: Contents[Values], fitted: Fitted) -> None:
    parameters: list[tuple[str, _Values]] = list(contents.parameters.items())
    step, generator, config = contents.step, contents.generator, contents.config_text
    _core.save_frge(path, (step, fitted.step, generator, config, parameters, fitted.entries, fitted.moments))
