"""`torch.library` and `torch.ops`, for ops that are written in Python."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from .._tensor import Tensor
from ..autograd import Function
from .missing import needs_pytorch

_defined: dict[str, "CustomOpDef"] = {}


def _grouped(flat: Iterable[Any], lengths: Iterable[int | None]) -> tuple[Any, ...]:
    """Undoes `_spread`."""
    items = iter(flat)
    return tuple(next(items) if length is None else [next(items) for _ in range(length)] for length in lengths)


def _lengths(values: Iterable[Any]) -> list[int | None]:
    """The length of each list of tensors, and None for each other value."""
    return [
        len(value) if isinstance(value, list) and all(isinstance(item, Tensor) for item in value) else None
        for value in values
    ]


def _spread(values: Iterable[Any], lengths: Iterable[int | None]) -> list[Any]:
    """The values in one list. None in place of a list stands for each of its items."""
    flat: list[Any] = []
    for value, length in zip(values, lengths, strict=True):
        flat += [value] if length is None else [None] * length if value is None else value
    return flat


class _Call(Function):
    """Records a custom op. The tape sees only tensors that stand alone, so lists of them are taken apart for it."""

    @staticmethod
    def forward(ctx: Any, op: "CustomOpDef", layout: dict[str, Any], keywords: dict[str, Any], *flat: Any) -> Any:
        inputs = _grouped(flat, layout["inputs"])
        output = op._function(*inputs, **keywords)
        outputs = output if isinstance(output, tuple) else (output,)
        layout.update(outputs=_lengths(outputs), is_tuple=isinstance(output, tuple))
        ctx._op, ctx._layout = op, layout
        ctx._needs = _grouped(ctx.needs_input_grad[3:], layout["inputs"])
        if op._setup_context is not None:
            extra = {"keyword_only_inputs": keywords} if keywords else {}
            needs, ctx.needs_input_grad = ctx.needs_input_grad, ctx._needs
            op._setup_context(ctx=ctx, inputs=inputs, output=output, **extra)
            ctx.needs_input_grad = needs
        return tuple(_spread(outputs, layout["outputs"]))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if ctx._op._backward is None:
            raise RuntimeError(f"{ctx._op._name} has no gradient: give it one with register_autograd")
        ctx.needs_input_grad = ctx._needs
        found = ctx._op._backward(ctx, *_grouped(grads, ctx._layout["outputs"]))
        return None, None, None, *_spread(found if isinstance(found, tuple) else (found,), ctx._layout["inputs"])


class CustomOpDef:
    """A function whose gradient is the one that is registered for it, and not that of the ops inside it."""

    def __init__(self, name: str, function: Callable[..., Any], mutates: bool) -> None:
        functools.update_wrapper(self, function)
        self._name, self._function, self._mutates = name, function, mutates
        self._signature = inspect.signature(function)
        self._backward: Callable[..., Any] | None = None
        self._setup_context: Callable[..., Any] | None = None
        self.default = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        layout: dict[str, Any] = {"inputs": _lengths(bound.args)}
        flat = _Call.apply(self, layout, bound.kwargs, *_spread(bound.args, layout["inputs"]))
        outputs = _grouped(flat, layout["outputs"])
        return outputs if layout["is_tuple"] else outputs[0]

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        """Gives the op its gradient. `setup_context(ctx, inputs, output)` keeps what that needs."""
        if self._mutates:
            raise RuntimeError(f"register_autograd: {self._name} edits its arguments, so it cannot have a gradient")
        self._backward, self._setup_context = backward, setup_context

    def register_fake(self, fn: Callable[..., Any], /) -> Callable[..., Any]:
        """Has nothing to do: only a compiler asks for shapes without values."""
        return fn


def custom_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    mutates_args: Iterable[str],
    device_types: object = None,
    schema: str | None = None,
    tags: object = None,
) -> Any:
    """Defines "namespace::name", which is then also in `torch.ops`. The schema, devices and tags are not checked."""
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args)
    if name.count("::") != 1:
        raise ValueError(f'custom_op: expected a name such as "mylib::add", but got {name!r}')
    _defined[name] = CustomOpDef(name, fn, bool(mutates_args))
    return _defined[name]


def register_autograd(
    op: str | CustomOpDef, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
) -> None:
    """Gives a custom op its gradient."""
    if isinstance(op, str) and op not in _defined:
        raise RuntimeError(f"register_autograd: {op} was not defined by custom_op")
    (_defined[op] if isinstance(op, str) else op).register_autograd(backward, setup_context=setup_context)


def register_fake(op: object, func: Callable[..., Any] | None = None, /, **options: object) -> Any:
    """Returns the function as it is: only a compiler asks for shapes without values."""
    return functools.partial(register_fake, op) if func is None else func


class _Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> CustomOpDef:
        if (op := _defined.get(f"{vars(self).get('_name')}::{name}")) is None:
            path = f"torch.ops.{vars(self).get('_name')}.{name}"
            raise AttributeError(f"no custom_op has defined {path}. {needs_pytorch('An op written in C++')}")
        return op


class _Ops:
    """`torch.ops`. As in PyTorch, every namespace exists, and holds the ops that have been defined in it."""

    def __getattr__(self, name: str) -> _Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Namespace(name)

    def load_library(self, path: object) -> NoReturn:
        """Raises OSError, as for any library that cannot be loaded, which torchvision takes in its stride."""
        raise OSError(needs_pytorch(f"the library {path}"))


LIBRARY: dict[str, dict[str, Any]] = {
    "torch": {"ops": _Ops()},
    "torch.library": {each.__name__: each for each in (CustomOpDef, custom_op, register_autograd, register_fake)},
}
