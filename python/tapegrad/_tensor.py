"""The `Tensor` class: the core's base, with the functions of `_ops` as its methods."""

from __future__ import annotations

import builtins
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._ops import convert, exchange, gather, indexing, linalg, pointwise, printing, random, reduction, shapes
from ._ops.arguments import Operand, Size, Sizes, size_along, sizes_of
from ._ops.pointwise import ADD, DIV, EQ, LE, LT, MUL, NE, POW, SUB, in_place


@dataclass(frozen=True)
class _GradFn:
    """Names the recorded op that made a tensor."""

    op: str

    def name(self) -> str:
        return f"{self.op.title().replace('_', '')}Backward"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Tensor(_core.TensorBase):
    """An array of numbers on a device, which records the ops applied to it when it requires a gradient."""

    __module__ = "tapegrad"
    # NumPy's scalars and arrays leave mixed arithmetic to this class.
    __array_priority__ = 1000

    @property
    def shape(self) -> Size:
        return Size(self._shape)

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> Size | builtins.int:
        """The shape, or one dimension's size."""
        return Size(self._shape) if dim is None else size_along("size", self, dim)

    def stride(self, dim: builtins.int | None = None) -> Any:
        """How many elements apart neighbours lie, in every dimension or in one."""
        return self._strides if dim is None else self._strides[dim]

    def dim(self) -> builtins.int:
        return self.ndim

    def is_floating_point(self) -> builtins.bool:
        return self.dtype.is_floating_point

    # Autograd

    @property
    def grad_fn(self) -> _GradFn | None:
        return None if self._op_name is None else _GradFn(self._op_name)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
    ) -> None:
        """Adds this tensor's gradient with respect to each leaf to that leaf's `grad`."""
        _core.backward([(self, gradient)], create_graph if retain_graph is None else retain_graph, create_graph)

    # Views whose sizes may come one by one

    def view(self, *sizes: Sizes, size: Sequence[builtins.int] | None = None) -> Tensor:
        """The same memory under another shape, of which one size may be -1."""
        return _core.view(self, sizes_of(sizes, size))

    def reshape(self, *sizes: Sizes, shape: Sequence[builtins.int] | None = None) -> Tensor:
        """A `view` if the strides allow one, else a copy."""
        return _core.reshape(self, sizes_of(sizes, shape))

    def permute(self, *order: Sizes, dims: Sequence[builtins.int] | None = None) -> Tensor:
        """A view with the dimensions in another order."""
        return _core.permute(self, sizes_of(order, dims))

    def expand(self, *sizes: Sizes, size: Sequence[builtins.int] | None = None) -> Tensor:
        """A view that repeats dimensions of size 1, and may add leading ones. -1 keeps a size."""
        return _core.expand(self, sizes_of(sizes, size))

    def split(self, split_size: Sizes, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Consecutive views of one size, the last perhaps smaller, or of the listed sizes."""
        return shapes.split(self, split_size, dim)

    @property
    def T(self) -> Tensor:
        return _core.permute(self, tuple(reversed(range(self.ndim))))

    def cpu(self) -> Tensor:
        return self.to("cpu")

    # Python's protocols

    def __len__(self) -> builtins.int:
        if self.ndim == 0:
            raise TypeError("a zero-dimensional tensor has no len()")
        return self._shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (_core.select(self, 0, index) for index in range(len(self)))

    def __bool__(self) -> builtins.bool:
        if self.numel() != 1:
            raise RuntimeError(f"the truth value of a tensor with {self.numel()} elements is ambiguous")
        return builtins.bool(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __index__(self) -> builtins.int:
        if self.numel() != 1 or self.dtype.is_floating_point:
            raise TypeError("only an integer tensor of one element can be an index")
        return builtins.int(self.item())

    def __format__(self, format_spec: str) -> str:
        return format(self.item(), format_spec) if self.ndim == 0 else object.__format__(self, format_spec)

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> NDArray[Any]:
        array = self.numpy()
        return np.array(array, dtype=dtype) if copy else np.asarray(array, dtype=dtype)

    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Self:
        if not self.is_leaf:
            raise RuntimeError("only a leaf tensor can be deep-copied: use detach().clone() for a computed one")
        made = memo[id(self)] = _core.TensorBase.__new__(type(self), self.detach().clone())
        made.requires_grad, made.grad = self.requires_grad, copy.deepcopy(self.grad, memo)
        made.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return made

    __hash__ = object.__hash__
    __repr__ = printing.describe
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    # Operators

    def __add__(self, other: Operand) -> Tensor:
        return ADD.operator(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return ADD.operator(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return SUB.operator(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return SUB.operator(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return MUL.operator(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return MUL.operator(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return DIV.operator(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return DIV.operator(other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return POW.operator(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return POW.operator(other, self)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return EQ.operator(self, other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return NE.operator(self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return LT.operator(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return LE.operator(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return LT.operator(other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return LE.operator(other, self)

    __neg__ = pointwise.neg
    __abs__ = pointwise.abs
    __matmul__ = linalg.matmul
    __iadd__ = add_ = pointwise.add_
    __isub__ = sub_ = pointwise.sub_
    __imul__ = mul_ = in_place("mul")
    __itruediv__ = div_ = in_place("div")

    # The functions of `_ops`

    clone = convert.clone
    contiguous = convert.contiguous
    to = convert.to
    copy_ = convert.copy_
    fill_ = convert.fill_
    zero_ = convert.zero_

    numpy = exchange.numpy
    tolist = exchange.tolist

    index_select = gather.index_select
    index_add = gather.index_add

    matmul = linalg.matmul

    abs = pointwise.abs
    add = pointwise.add
    div = pointwise.div
    eq = pointwise.eq
    erf = pointwise.erf
    exp = pointwise.exp
    ge = pointwise.ge
    gt = pointwise.gt
    isnan = pointwise.isnan
    le = pointwise.le
    log = pointwise.log
    lt = pointwise.lt
    masked_fill = pointwise.masked_fill
    maximum = pointwise.maximum
    minimum = pointwise.minimum
    mul = pointwise.mul
    ne = pointwise.ne
    neg = pointwise.neg
    pow = pointwise.pow
    relu = pointwise.relu
    rsqrt = pointwise.rsqrt
    sigmoid = pointwise.sigmoid
    sign = pointwise.sign
    sqrt = pointwise.sqrt
    sub = pointwise.sub
    tanh = pointwise.tanh

    normal_ = random.normal_
    uniform_ = random.uniform_

    amax = reduction.amax
    amin = reduction.amin
    argmax = reduction.argmax
    argmin = reduction.argmin
    log_softmax = reduction.log_softmax
    mean = reduction.mean
    softmax = reduction.softmax
    sum = reduction.sum

    flatten = shapes.flatten
    narrow = shapes.narrow
    select = shapes.select
    squeeze = shapes.squeeze
    t = shapes.t
    transpose = shapes.transpose
    unsqueeze = shapes.unsqueeze

    half = convert.cast_method("half", _core.float16)
    bfloat16 = convert.cast_method("bfloat16", _core.bfloat16)
    float = convert.cast_method("float", _core.float32)
    double = convert.cast_method("double", _core.float64)
    int = convert.cast_method("int", _core.int32)
    long = convert.cast_method("long", _core.int64)
    bool = convert.cast_method("bool", _core.bool_)


_core.set_tensor_class(Tensor)
