"""Matching a checkpoint's weights to a model, and putting them in."""

import copy
from collections.abc import Callable
from typing import Any

from ... import _core
from ..._tensor import Tensor
from ...nn import Module
from ...nn._quantised import QuantisedMatrix
from ...nn.modules._state import _overrides
from ...optim import Optimizer
from ..stored import read_into
from .capture import frozen_parameters
from .contents import Contents
from .errors import listed
from .nodes import Reader
from .undo import Undo

_OWN_LOADING = ("state_dict", "load_state_dict", "_save_to_state_dict", "_load_from_state_dict", "get_extra_state")


def prepare(contents: Contents[_core.Stored], model: Module, trainable_only: bool, undo: Undo) -> Callable[[], None]:
    """Raises unless the weights fit, and returns what finishes loading them. `undo` learns to take both back."""
    stored, state = contents.parameters | contents.buffers, model.state_dict(keep_vars=True)
    optional = frozen_parameters(model) if trainable_only else set()
    names: dict[Tensor, str] = {}
    for name in stored:
        if isinstance(target := state.get(name), Tensor) and names.setdefault(target, name) != name:
            raise ValueError(f"the model ties {names[target]!r} to {name!r}, which the file holds apart")
    if any(_overrides(module, method) for module in model.modules() for method in _OWN_LOADING):
        kept = {name: value for name, value in state.items() if isinstance(value, Tensor) and value in optional}
        _load_by_its_own_rules(contents, model, kept, undo)
        return lambda: None
    for name, first in contents.tied.items():
        if name in state and first in state and state[name] is not state[first]:
            raise ValueError(f"the file ties {name!r} to {first!r}, which the model holds apart")
    missing = [name for name, target in state.items() if target not in names and target not in optional]
    _check_names(contents, missing, [*(name for name in stored if name not in state), *contents.extra_state])
    for target, name in names.items():
        _check_fit(name, stored[name], target)
    return _copying({target: stored[name] for target, name in names.items()}, undo)


def prepare_outside(contents: Contents[_core.Stored], optimizer: Optimizer, undo: Undo) -> Callable[[], None]:
    """The same for the optimizer's parameters that are not the model's. `load_optimizer` refuses another list."""
    sources = {}
    for position, parameter in enumerate(optimizer._all_params()):
        if position in contents.outside:
            sources[parameter] = contents.outside[position]
            _check_fit(f"parameter {position}", sources[parameter], parameter)
    return _copying(sources, undo)


def _copying(sources: dict[Tensor, _core.Stored], undo: Undo) -> Callable[[], None]:
    def finish() -> None:
        if not undo.has_room:
            undo.pass_the_point_of_no_return()
        for target, stored in sources.items():
            if not isinstance(target, QuantisedMatrix):
                if undo.has_room:
                    undo.keep(target)
                read_into(target, stored)

    return finish


def _check_names(contents: Contents[_core.Stored], missing: list[str], unknown: list[str]) -> None:
    problems = [f"it lacks {listed(missing)}"] if missing else []
    problems += [f"the model has no {listed(unknown)}"] if unknown else []
    if missing and contents.trainable_only:
        problems.append("it holds only trainable parameters: freeze the others, and pass trainable_only=True")
    if problems:
        raise ValueError("; ".join(problems))


def _check_fit(name: str, stored: _core.Stored, target: Tensor) -> None:
    if tuple(stored.shape) != target._shape:
        raise ValueError(f"{name!r} has the shape {tuple(stored.shape)}, but {target._shape} in the model")
    if isinstance(target, QuantisedMatrix) and not target.holds(stored.read()):
        raise ValueError(f"{name!r} is quantised in the model, so it cannot be given other values")
    dtype = stored.dtype
    assert dtype is not None
    widens = dtype.is_floating_point and target.is_floating_point() and dtype.itemsize < target.dtype.itemsize
    if dtype is not target.dtype and not widens:
        raise ValueError(
            f"{name!r} is {dtype._name}, but {target.dtype._name} in the model: load it first, and then convert it"
        )
    if target.numel() and any(
        size > 1 and not stride for size, stride in zip(target._shape, target._strides, strict=True)
    ):
        raise ValueError(f"{name!r} is an expanded view in the model, so it cannot be written: clone() it")
    if dtype is _core.int64 and target.device.type != "cpu":
        # A GPU refuses what does not fit 32 bits, and must do so before anything has changed.
        stored.read().to(target.device)


def _load_by_its_own_rules(contents: Contents[_core.Stored], model: Module, state: dict[str, Any], undo: Undo) -> None:
    """Such a model may do anything with a state dict, so it gets a whole one, and a copy is kept to go back to."""
    reader = Reader(contents)
    state |= {name: stored.read() for name, stored in (contents.parameters | contents.buffers).items()}
    state |= {name: state[first] for name, first in contents.tied.items()}
    state |= {name: reader.read(node) for name, node in contents.extra_state.items()}
    for tensor in (*model.parameters(), *model.buffers()):
        undo.keep(tensor)
    for module in model.modules():
        if _overrides(module, "get_extra_state"):
            undo.callback(module.set_extra_state, copy.deepcopy(module.get_extra_state()))
    model.load_state_dict(state)
