"""`torch.vmap` for functions of elementwise ops and indexing, which is how transformers builds attention masks."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import _core
from .._tensor import Tensor
from .._tensor.ops.convert import promote_types, result_type
from .._tensor.ops.random import default_generator

_OPERATORS = [
    *(f"__{side}{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow") for side in ("", "r")),
    *(f"__{side}{name}__" for name in ("and", "or", "xor") for side in ("", "r")),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert")),
]
_FUNCTIONS = (
    "abs add bitwise_and bitwise_not bitwise_or bitwise_xor bool clamp clip clone cos div eq exp float floor "
    "floor_divide ge gt int le log logical_and logical_not logical_or logical_xor long lt masked_fill maximum minimum "
    "mul ne neg ones_like pow relu remainder sigmoid sin sqrt sub tanh to where zeros_like"
)
_ELEMENTWISE = frozenset((*_OPERATORS, *_FUNCTIONS.split()))
_IN_PLACE = "add sub mul truediv floordiv mod pow and or xor"
_FACTORIES = frozenset({"new_full", "new_ones", "new_tensor", "new_zeros"})


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"vmap: tapegrad maps only elementwise ops and indexing by integers, and not {what}")


class _Mapped:
    """What a mapped function sees of `whole`, whose first `depth` dimensions belong to the vmaps around it."""

    def __init__(self, whole: Tensor, depth: int) -> None:
        self.whole, self.depth = whole, depth
        self.shape, self.ndim = whole.shape[depth:], whole.ndim - depth
        self.dtype, self.device = whole.dtype, whole.device

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` and `is_tensor` take it for the tensor that it stands for."""
        return Tensor

    def __getattr__(self, name: str) -> Any:
        if name in _FACTORIES:
            return getattr(self.whole, name)
        if name in _ELEMENTWISE:
            return functools.partial(_elementwise, getattr(Tensor, name), self)
        if not name.startswith("_") and hasattr(Tensor, name):
            _refuse(name)
        raise AttributeError(name)

    def __bool__(self) -> NoReturn:
        raise RuntimeError("vmap: a mapped function cannot branch on its argument's values")

    def __getitem__(self, index: Any) -> "_Mapped":
        parts = index if isinstance(index, tuple) else (index,)
        if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            _refuse("indexing a mapped tensor by a tensor")
        return _Mapped(self.whole[*[slice(None)] * self.depth, *parts], self.depth)

    @classmethod
    def __torch_function__(cls, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func.__name__ == "__getitem__":
            return _looked_up(*args)
        if func.__name__ not in _ELEMENTWISE or (func.__name__ == "where" and len(args) == 1 and not kwargs):
            _refuse(func.__name__)
        return _elementwise(func, *args, **kwargs or {})


def _padded(value: Any, depth: int, ndim: int) -> Any:
    """The whole of a mapped value, with dimensions of size 1 for the inner vmaps and for broadcasting."""
    if not isinstance(value, _Mapped):
        return value
    ones = [1] * (depth - value.depth + ndim - value.ndim)
    return value.whole.reshape((*value.whole.shape[: value.depth], *ones, *value.shape))


def _common_dtype(func: Callable[..., Any], operands: list[Any]) -> _core.dtype | None:
    """What to cast operands to where a mapped scalar, whose whole has dimensions, would promote as a vector."""
    name, numbers = func.__name__, [each for each in operands if each.dtype is not _core.bool_]
    scalars = [each for each in numbers if not each.ndim]
    if name.startswith(("logical_", "masked_fill", "<lambda>")) or len({each.dtype for each in numbers}) < 2:
        return None
    if not any(isinstance(each, _Mapped) for each in scalars):
        return None
    common = functools.reduce(promote_types, [each.dtype for each in scalars])
    if vectors := [each.dtype for each in numbers if each.ndim]:
        vector = _core.empty((1,), functools.reduce(promote_types, vectors), "meta")
        common = result_type(vector, _core.empty((), common, "meta"))
    divides = name == "div" or func in (Tensor.__truediv__, Tensor.__rtruediv__)
    return None if divides and not common.is_floating_point else common


def _elementwise(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    operands = [each for each in (*args, *kwargs.values()) if isinstance(each, _Mapped | Tensor)]
    if func is Tensor.to:
        mapped = args[0] if isinstance(args[0], _Mapped) else None
        result = func(*(each.whole if isinstance(each, _Mapped) else each for each in args), **kwargs)
        return result if mapped is None else _Mapped(result, mapped.depth)
    depth = max(each.depth for each in operands if isinstance(each, _Mapped))
    ndim, common = max(each.ndim for each in operands), _common_dtype(func, operands)

    def pad(value: Any) -> Any:
        whole = _padded(value, depth, ndim)
        is_cast = common is not None and isinstance(whole, Tensor) and whole.dtype is not _core.bool_
        return whole.to(common) if is_cast else whole

    result = func(*map(pad, args), **{name: pad(each) for name, each in kwargs.items()})
    return result if result is NotImplemented else _Mapped(result, depth)


def _looked_up(source: Tensor, index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    if not all(type(part) is int or getattr(part, "dtype", None) in (_core.int64, _core.int32) for part in parts):
        _refuse("slices or masks beside a mapped index")
    return _elementwise(lambda *parts: source[parts], *parts)


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: _elementwise(getattr(Tensor, name), *operands)


for _name in _OPERATORS:
    setattr(_Mapped, _name, _operator(_name))
for _name in _IN_PLACE.split():
    setattr(_Mapped, f"__i{_name}__", lambda *operands: _refuse("augmented assignment"))


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


def _whole(value: Tensor | _Mapped, depth: int) -> Tensor:
    whole: Tensor = _padded(value if isinstance(value, _Mapped) else _Mapped(value, 0), depth, value.ndim)
    return whole


def _axis(dim: int, ndim: int) -> int:
    if not -ndim <= dim < ndim:
        raise ValueError(f"vmap: cannot map dimension {dim} of a tensor that has {ndim}")
    return dim % ndim


def vmap(
    func: Callable[..., Any],
    in_dims: int | Sequence[int | None] = 0,
    out_dims: int = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`func` for all the slices of its arguments along `in_dims` at once, with the results stacked along `out_dims`.

    No op that it maps is random, and `chunk_size` is a hint.
    """
    if randomness != "error":
        _refuse("random draws")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        depth, dims = _nesting.depth, [in_dims] * len(args) if isinstance(in_dims, int) else in_dims
        sizes = {arg.shape[_axis(dim, arg.ndim)] for arg, dim in zip(args, dims, strict=True) if dim is not None}
        if len(sizes) != 1:
            raise ValueError(f"vmap: expected the mapped dimensions to have one size, but got {sorted(sizes)}")
        (size,) = sizes

        def enter(arg: Any, dim: int | None) -> Any:
            if dim is None:
                return arg
            return _Mapped(_whole(arg, depth).movedim(depth + dim % arg.ndim, depth), depth + 1)

        def leave(result: Tensor | _Mapped) -> Tensor | _Mapped:
            whole = _whole(result, depth + 1)
            whole = whole.expand(*whole.shape[:depth], size, *result.shape)
            whole = whole.movedim(depth, depth + _axis(out_dims, result.ndim + 1))
            return _Mapped(whole, depth) if depth else whole

        random_state = default_generator._stream.state
        _nesting.depth += 1
        try:
            results = func(*map(enter, args, dims), **kwargs)
        finally:
            _nesting.depth = depth
        if default_generator._stream.state != random_state:
            _refuse("random draws")
        return tuple(map(leave, results)) if isinstance(results, tuple) else leave(results)

    return mapped
