"""Adding and finding a module's parameters, buffers and children.

These are not methods, since a subclass is free to use any private name that PyTorch's `Module` does not.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ... import _core
from ..._tensor import Tensor
from . import _global_hooks, _journal

if TYPE_CHECKING:
    from .module import Module

REGISTRIES = ("_parameters", "_buffers", "_modules")


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def check_kind(name: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"cannot assign a {type(value).__name__} to '{name}': expected a {kind.__name__} or None")


def _registry(module: Module, registry: str) -> Any:
    if registry not in module.__dict__:
        raise AttributeError(f"{type(module).__name__} must call super().__init__() before it assigns members")
    return module.__dict__[registry]


def make_room(module: Module, registry: str, name: str) -> None:
    """Takes the name away from whatever has it outside that registry."""
    _registry(module, registry)
    for other in (module.__dict__, *(module.__dict__[other] for other in REGISTRIES if other != registry)):
        other.pop(name, None)
    module._non_persistent_buffers_set.discard(name)


def _keep_buffer(module: Module, name: str, value: object) -> None:
    """A running value that is replaced after a GPU's error goes back. A cache does not, as what describes it stays."""
    old = module._buffers.get(name)
    if old is None or old is value or not isinstance(value, Tensor) or name in module._non_persistent_buffers_set:
        return
    if _core.may_fail_late(old) and (old._shape, old.dtype, old.device) == (value._shape, value.dtype, value.device):
        _core.on_late_error(old, old.nbytes, functools.partial(module._buffers.__setitem__, name, old))


def put(module: Module, registry: str, name: str, value: object) -> None:
    for hook in _global_hooks.registration[registry].values():
        if value is not None and (replacement := hook(module, name, value)) is not None:
            value = replacement
    _journal.note(module)
    if registry == "_buffers":
        _keep_buffer(module, name, value)
    module.__dict__[registry][name] = value


def add(module: Module, registry: str, kind: type, name: str, value: object) -> None:
    members = _registry(module, registry)
    if not isinstance(name, str):
        raise TypeError(f"a member's name must be a string, not {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f"a member's name cannot be empty or contain a dot, but got {name!r}")
    if name not in members and hasattr(module, name):
        raise KeyError(f"the attribute '{name}' already exists")
    check_kind(name, value, kind)
    put(module, registry, name, value)


def at(module: Module, registry: str, target: str) -> Any:
    path, _, name = target.rpartition(".")
    members = module.get_submodule(path).__dict__[registry]
    if name not in members or (members[name] is None and registry == "_parameters"):
        raise AttributeError(f"'{target}' is not among the {registry[1:]} of {type(module).__name__}")
    return members[name]


def named(root: Module, registry: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
    seen = set()
    modules = root.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, root)]
    for path, module in modules:
        for name, member in getattr(module, registry).items():
            if member is not None and not (remove_duplicate and id(member) in seen):
                seen.add(id(member))
                yield joined(path, name), member
