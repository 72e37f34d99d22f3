"""The base of every layer and model."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from ... import _core
from ..._ops.arguments import DeviceLike, DTypeLike
from ..._ops.convert import destination
from ..._tensor import Tensor
from ...autograd import no_grad
from ..parameter import Parameter

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        return f"IncompatibleKeys{tuple(self)}" if any(self) else "<All keys matched successfully>"


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """Holds the parameters, buffers and modules that are assigned to it. Subclasses define `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        self.__dict__.update(training=True, _parameters={}, _buffers={}, _modules={}, _non_persistent_buffers_set=set())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward() method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    # Members

    def __getattr__(self, name: str) -> Any:
        for registry in _REGISTRIES:
            members = self.__dict__.get(registry)
            if members is not None and name in members:
                return members[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter | Module):
            registry = "_parameters" if isinstance(value, Parameter) else "_modules"
            members = self._registry(registry)
            for other in (self.__dict__, *(self.__dict__[other] for other in _REGISTRIES if other != registry)):
                other.pop(name, None)
            members[name] = value
            return
        for registry, kind in zip(_REGISTRIES, (Parameter, Tensor, Module), strict=True):
            if name in self.__dict__.get(registry, ()):
                self._check_kind(name, value, kind)
                self.__dict__[registry][name] = value
                return
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in self.__dict__[registry]:
                del self.__dict__[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        members = (name for registry in _REGISTRIES for name in self.__dict__[registry] if not name[0].isdigit())
        return sorted([*super().__dir__(), *members])

    def _registry(self, registry: str) -> Any:
        if registry not in self.__dict__:
            raise AttributeError(f"{type(self).__name__} must call super().__init__() before it assigns members")
        return self.__dict__[registry]

    @staticmethod
    def _check_kind(name: str, value: object, kind: type) -> None:
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"cannot assign a {type(value).__name__} to '{name}': expected a {kind.__name__} or None")

    def _register(self, registry: str, kind: type, name: str, value: object) -> None:
        members = self._registry(registry)
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name cannot be empty or contain a dot, but got {name!r}")
        if name not in members and hasattr(self, name):
            raise KeyError(f"the attribute '{name}' already exists")
        self._check_kind(name, value, kind)
        members[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", Parameter, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that moves with the module and, if persistent, is saved with it, but is not trained."""
        self._register("_buffers", Tensor, name, tensor)
        self._non_persistent_buffers_set.discard(name)
        if not persistent:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", Module, name, module)

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def _members(self, registry: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name, member in module.__dict__[registry].items():
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield _joined(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """A tied parameter comes once, under its first name."""
        return self._members("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._members("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"the training mode must be a bool, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        _core.zero_grad(list(self.parameters()), set_to_none)

    @no_grad()
    def to(
        self, *arguments: Any, dtype: DTypeLike = None, device: DeviceLike = None, non_blocking: bool = False
    ) -> Self:
        """Moves the module, or converts its floats, in place. Parameters keep their identity, and so their ties."""
        dtype, device = destination(arguments, dtype, device)
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"a module can only be converted to a floating-point dtype, not {dtype._name}")

        def converted(tensor: Tensor) -> Tensor:
            return tensor.to(dtype=dtype if tensor.is_floating_point() else None, device=device)

        # All are converted before any is replaced, so that a failure leaves the module whole.
        parameters = [(p, converted(p), None if p.grad is None else converted(p.grad)) for p in self.parameters()]
        buffers = {id(buffer): converted(buffer) for buffer in self.buffers()}
        for parameter, data, grad in parameters:
            parameter.data = data
            parameter.grad = grad
        for module in self.modules():
            module._buffers.update({name: buffers.get(id(buffer)) for name, buffer in module._buffers.items()})
        return self

    # State

    def _stored(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        for path, module in self.named_modules(remove_duplicate=False):
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None and name not in module._non_persistent_buffers_set:
                    yield prefix + _joined(path, name), tensor

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Every parameter and persistent buffer by name, sharing their memory."""
        state = OrderedDict() if destination is None else destination
        state.update((name, tensor if keep_vars else tensor.detach()) for name, tensor in self._stored(prefix))
        return state

    @no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> _IncompatibleKeys:
        """Copies the values in. Everything is checked before anything changes."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, but got {type(state_dict).__name__}")
        own = dict(self._stored())
        keys = _IncompatibleKeys(
            [name for name in own if name not in state_dict], [name for name in state_dict if name not in own]
        )
        problems = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}"
            for kind, names in zip(("Missing", "Unexpected"), keys, strict=True)
            if strict and names
        ]
        shared = [(name, tensor, state_dict[name]) for name, tensor in own.items() if name in state_dict]
        for name, tensor, value in shared:
            if not isinstance(value, Tensor):
                problems.append(f"{name} is a {type(value).__name__}, not a tensor")
            elif value._shape != tensor._shape:
                problems.append(f"size mismatch for {name}: {value._shape} in the state, {tensor._shape} in the model")
        if problems:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *problems]))
        for _, tensor, value in shared:
            tensor.copy_(value)
        return keys

    # Text

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines() + [f"({name}): {child!r}" for name, child in self._modules.items()]
        if not self._modules and len(lines) <= 1:
            return f"{type(self).__name__}({''.join(lines)})"
        body = textwrap.indent("\n".join(lines), "  ")
        return f"{type(self).__name__}(\n{body}\n)"
