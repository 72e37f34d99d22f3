"""What a module's code gets when it asks for a weight by name.

A fully trained module gives its trained copy. And other people's code may multiply by a layer's weight without calling
the layer, which would go around a hook, so while such code runs the weight is the adapted one.
"""

from collections.abc import Iterator, MutableMapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .... import _core, nn
from ...._tensor import Tensor
from .switch import OFF
from .terms import terms_of

# Before a weight's name, it names the copy that is trained.
COPY = "lora_full_"

# The watched modules that are running, innermost last, each with the matrices that were merged for its call.
_running = ContextVar[tuple[tuple[nn.Module, dict[tuple[str, bool], Tensor]], ...]]("running modules", default=())


@dataclass(eq=False, repr=False)
class Lookup(MutableMapping[str, Any]):
    """Takes the place of a module's table of parameters. It lists them as they are stored."""

    layer: nn.Module
    table: dict[str, Any]
    wide: bool

    def trained(self, name: str) -> Any:
        """Its copy, if it has one."""
        value = self.table.get(COPY + name, self.table[name])
        return value if self.wide else value.to(self.table[name].dtype)

    def __getitem__(self, name: str) -> Any:
        value = self.table[name]
        if id(self) in OFF.get():
            return value
        if COPY + name in self.table:
            return self.trained(name)
        if not (running := _running.get()) or (term := terms_of(self.layer).get(name)) is None:
            return value
        caller, merged = running[-1]
        if caller._parameters is not self:
            return term.merged(self.layer)
        if term.kind != "bare":
            # The hook will add the rest.
            return value
        # A loop over experts asks for the stack again and again.
        if (key := (name, _core.is_grad_enabled())) not in merged:
            merged[key] = term.merged(self.layer)
        return merged[key]

    def __setitem__(self, name: str, value: Any) -> None:
        self.table[name] = value

    def __delitem__(self, name: str) -> None:
        del self.table[name]

    def __contains__(self, name: object) -> bool:
        return name in self.table

    def __iter__(self) -> Iterator[str]:
        return iter(self.table)

    def __len__(self) -> int:
        return len(self.table)

    def items(self) -> Any:
        return self.table.items()

    def values(self) -> Any:
        return self.table.values()


def intercept(layer: nn.Module, wide: bool) -> None:
    if not isinstance(layer._parameters, Lookup):
        vars(layer)["_parameters"] = Lookup(layer, layer._parameters, wide)


@dataclass(frozen=True)
class _Enter:
    def __call__(self, module: nn.Module, args: object) -> None:
        _running.set((*_running.get(), (module, {})))


@dataclass(frozen=True)
class _Leave:
    def __call__(self, module: nn.Module, args: object, output: object) -> None:
        # An earlier hook may have failed before the module was entered.
        if (running := _running.get()) and running[-1][0] is module:
            _running.set(running[:-1])


def watch(module: nn.Module) -> None:
    if _Enter() not in module._forward_pre_hooks.values():
        nn.Module.register_forward_pre_hook(module, _Enter())
        nn.Module.register_forward_hook(module, _Leave(), always_call=True)


def release(module: nn.Module) -> None:
    """Undoes `intercept` and `watch`."""
    if isinstance(own := module._parameters, Lookup):
        vars(module)["_parameters"] = own.table
    for hooks in (module._forward_pre_hooks, module._forward_hooks):
        for key in [key for key, hook in hooks.items() if isinstance(hook, _Enter | _Leave)]:
            del hooks[key]
            module._forward_hooks_always_called.pop(key, None)
