"""Calling a module that has hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from ... import _core
from ..._tensor import Tensor
from ...autograd._nested import as_results
from . import _global_hooks
from ._hook_tables import Hook

if TYPE_CHECKING:
    from .module import Module


_Grads: TypeAlias = tuple[Tensor | None, ...]


def _discard(hooks: dict[object, Any], key: object) -> None:
    """The first release's pickles name it, in the handles that a module keeps."""
    hooks.pop(key, None)


def _forward_pre_hooks(module: Module) -> list[Hook]:
    own = (Hook(hook, key in module._forward_pre_hooks_with_kwargs) for key, hook in module._forward_pre_hooks.items())
    return [*map(Hook, _global_hooks.forward_pre.values()), *own]


def _forward_hooks(module: Module) -> list[Hook]:
    shared = _global_hooks.forward, _global_hooks.forward_with_kwargs, _global_hooks.forward_always_called
    own = module._forward_hooks, module._forward_hooks_with_kwargs, module._forward_hooks_always_called
    return [
        Hook(hook, key in with_kwargs, key in always_called)
        for hooks, with_kwargs, always_called in (shared, own)
        for key, hook in hooks.items()
    ]


def _needs_grad(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _intercepted(values: tuple[Any, ...], edit: Callable[[_Grads], _Grads]) -> tuple[Any, ...]:
    """The values, whose gradients will pass through `edit` together. Those that have none appear there as None."""
    places = [place for place, value in enumerate(values) if _needs_grad(value)]
    tensors = [values[place] for place in places]

    count = len(values)

    def rule(saved: list[Tensor], grads: list[Tensor | None], needs: list[bool]) -> list[Tensor | None]:
        edited = edit(tuple(map(dict(zip(places, grads, strict=True)).get, range(count))))
        return [edited[place] for place in places]

    passed = _core.record_function("backward_hook", tensors, tensors, [True] * len(tensors), [], rule)
    replaced = dict(zip(places, passed, strict=True))
    return tuple(replaced.get(place, value) for place, value in enumerate(values))


def _edited(hooks: list[Callable[..., Any]], module: Module, grads: _Grads, *context: _Grads) -> _Grads:
    for hook in hooks:
        returned = hook(module, grads, *context)
        if returned is not None:
            if len(as_results(returned)) != len(grads):
                raise RuntimeError(f"a backward hook returned {len(as_results(returned))} gradients, not {len(grads)}")
            grads = as_results(returned)
    return grads


class _BackwardHooks:
    """One call's backward hooks: a node after the outputs keeps their gradients for a node before the inputs."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.before = [*_global_hooks.backward_pre.values(), *module._backward_pre_hooks.values()]
        self.after = [*_global_hooks.backward.values(), *module._backward_hooks.values()]
        self.output_grads: _Grads | None = None
        self.absent_input_grads: _Grads | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if any(map(_needs_grad, args)):
            return _intercepted(args, self._at_inputs)
        self.absent_input_grads = (None,) * len(args)
        return args

    def watch_output(self, output: Any) -> Any:
        if not any(map(_needs_grad, as_results(output))):
            return output
        # Copies, since an edit in place would reach the originals' memory but not their history.
        watched = [x.clone() if _needs_grad(x) else x for x in _intercepted(as_results(output), self._at_output)]
        if not isinstance(output, tuple):
            return watched[0]
        return type(output)(*watched) if hasattr(output, "_fields") else type(output)(watched)

    def _at_output(self, grads: _Grads) -> _Grads:
        grads = self.output_grads = _edited(self.before, self.module, grads)
        if self.absent_input_grads is not None and any(g is not None for g in self._at_inputs(self.absent_input_grads)):
            raise RuntimeError("a backward hook returned a gradient, but no input of its module requires one")
        return grads

    def _at_inputs(self, grads: _Grads) -> _Grads:
        # A second derivative comes by the inputs without having passed the outputs.
        output_grads, self.output_grads = self.output_grads, None
        return grads if output_grads is None else _edited(self.after, self.module, grads, output_grads)


def _after_pre_hook(
    hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    returned = hook.function(module, args, kwargs) if hook.with_kwargs else hook.function(module, args)
    if returned is None:
        return args, kwargs
    if not hook.with_kwargs:
        return as_results(returned), kwargs
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(f"a forward pre-hook with kwargs must return None or (args, kwargs), not {returned!r}")
    return returned


def _after_hook(hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    returned = hook.function(module, args, kwargs, output) if hook.with_kwargs else hook.function(module, args, output)
    return output if returned is None else returned


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tables = module._backward_hooks, module._backward_pre_hooks, _global_hooks.backward, _global_hooks.backward_pre
    backward = _BackwardHooks(module) if _core.is_grad_enabled() and any(tables) else None
    output, waiting = None, None
    try:
        for hook in _forward_pre_hooks(module):
            args, kwargs = _after_pre_hook(hook, module, args, kwargs)
        args = backward.watch_inputs(args) if backward else args
        versions = [(x, x._version) for x in args if backward and _needs_grad(x)]
        output = module.forward(*args, **kwargs)
        if any(x._version != version for x, version in versions):
            raise RuntimeError(f"{type(module).__name__} has backward hooks, so it cannot edit its input in place")
        waiting = iter(_forward_hooks(module))
        for hook in waiting:
            output = _after_hook(hook, module, args, kwargs, output)
    except BaseException:
        for hook in waiting or _forward_hooks(module):
            if hook.always_call:
                output = _after_hook(hook, module, args, kwargs, output)
        raise
    return backward.watch_output(output) if backward else output
