"""Operations on tensors that all of a group's ranks call, in the same order.

Each writes its result in place and records no gradient. With `async_op` it returns a `Work` to wait for. If the
ranks differ in the operation, or in its size, dtype, op or root, all raise DistError and nothing is written.
"""

import enum
from collections.abc import Sequence
from datetime import timedelta

from .. import _core
from .._tensor import Tensor
from . import _arrays
from ._default import Group, member_of
from ._group import ProcessGroup
from ._staging import Staged
from ._work import Work, seconds_in, under_way


class ReduceOp(enum.Enum):
    """How the ranks' values are combined. `AVG` needs floats, and the bitwise three refuse them.

    `MIN` and `MAX` give NaN where any rank has one.
    """

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


# PyTorch has a second class for the members, which libraries name.
type.__setattr__(ReduceOp, "RedOpType", ReduceOp)


_BITWISE = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)


def _op_name(name: str, op: ReduceOp, dtype: _core.dtype) -> str:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, but is {op!r}")
    refused = _BITWISE if dtype.is_floating_point else (ReduceOp.AVG,)
    if op in ((*_BITWISE, ReduceOp.MIN, ReduceOp.MAX) if dtype.is_complex else refused):
        raise TypeError(f"{name}: {op} does not apply to {dtype}")
    return "MAX" if dtype is _core.bool_ and op is ReduceOp.SUM else op.name


def place_of(name: str, group: ProcessGroup, rank: int | None, place: int | None, default: int | None = None) -> int:
    """A rank's place in the group, given as either that or its rank in the whole job."""
    if rank is None and place is None:
        rank = default
    if (rank is None) == (place is None):
        raise ValueError(f"{name}: name the other rank once, by its place either in the job or in the group")
    if rank is not None and rank in group._ranks:
        return group._ranks.index(rank)
    if place is not None and 0 <= place < group.size():
        return place
    raise ValueError(f"{name}: the group of ranks {group._ranks} has no rank {place if rank is None else rank}")


def _handed(work: Work, async_op: bool) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def _shares(name: str, tensors: Sequence[Tensor] | None, one: Staged, group: ProcessGroup) -> Staged:
    """Stages what has room for a tensor like `one` from each rank: a list of them, or a list of one large one."""
    if not tensors:
        raise ValueError(f"{name}: the list of tensors is missing")
    many, like = Staged(tensors), one.tensors[0]
    even = len(tensors) == 1 or all(tensor.numel() == like.numel() for tensor in tensors)
    if many.tensors[0].dtype is not like.dtype or many.array.size != like.numel() * group.size() or not even:
        raise ValueError(
            f"{name}: expected {group.size()} times {like.numel()} elements of {like.dtype}, "
            f"but got {[tensor.numel() for tensor in tensors]} of {many.tensors[0].dtype}"
        )
    return many


def barrier(
    group: Group = None, async_op: bool = False, device_ids: object = None, timeout: timedelta | None = None
) -> Work | None:
    """Waits until every rank has come here, and the group's earlier operations are over."""
    if not (found := member_of(group)):
        return None
    seconds = seconds_in(timeout) or found._seconds
    earlier, work = under_way(found._name), found._begin("barrier")
    work._seconds = seconds
    for each in () if async_op else (work, *earlier):
        each.wait(timeout)
    return _handed(work, async_op)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Group = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    """Gives every rank the tensor of rank `src`."""
    if not (found := member_of(group)):
        return None
    root, staged = place_of("broadcast", found, src, group_src), Staged([tensor])
    finish = None if found.rank() == root else staged.write_back
    return _handed(_arrays.broadcast(found, "broadcast", staged.array, root, finish, staged.dtype), async_op)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False) -> Work | None:
    """Gives every rank the combination of all their tensors, to the same bits."""
    if not (found := member_of(group)):
        return None
    staged, name = Staged([tensor]), _op_name("all_reduce", op, tensor.dtype)
    return _handed(
        _arrays.all_reduce(found, "all_reduce", staged.array, name, staged.write_back, staged.dtype), async_op
    )


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Gives rank `dst` the combination of all ranks' tensors. The others' stay as they are."""
    if not (found := member_of(group)):
        return None
    root, staged = place_of("reduce", found, dst, group_dst), Staged([tensor])
    name, finish = _op_name("reduce", op, tensor.dtype), staged.write_back if found.rank() == root else None
    return _handed(_arrays.reduce(found, "reduce", staged.array, root, name, finish, staged.dtype), async_op)


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False) -> Work | None:
    """Fills every rank's list with each rank's tensor. They must all have one size."""
    if not (found := member_of(group)):
        return None
    one = Staged([tensor])
    many = _shares("all_gather", tensor_list, one, found)
    return _handed(_arrays.all_gather(found, "all_gather", one.array, many.array, many.write_back, one.dtype), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """`all_gather`, into one tensor along its first dimension."""
    return all_gather([output_tensor], input_tensor, group, async_op)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fills the list of rank `dst`, by default 0, with each rank's tensor."""
    if not (found := member_of(group)):
        return None
    root, one = place_of("gather", found, dst, group_dst, 0), Staged([tensor])
    if found.rank() != root and gather_list:
        raise ValueError("gather: only the rank that receives may give a gather_list")
    many = _shares("gather", gather_list, one, found) if found.rank() == root else None
    received, finish = (many.array, many.write_back) if many else (None, None)
    return _handed(_arrays.gather(found, "gather", one.array, received, root, finish, one.dtype), async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Gives each rank its entry in the list of rank `src`, by default 0."""
    if not (found := member_of(group)):
        return None
    root, one = place_of("scatter", found, src, group_src, 0), Staged([tensor])
    if found.rank() != root and scatter_list:
        raise ValueError("scatter: only the rank that sends may give a scatter_list")
    sent = _shares("scatter", scatter_list, one, found).array if found.rank() == root else None
    return _handed(_arrays.scatter(found, "scatter", sent, one.array, root, one.write_back, one.dtype), async_op)


def reduce_scatter(
    output: Tensor, input_list: list[Tensor], op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Gives each rank the combination of its entry in all ranks' lists."""
    if not (found := member_of(group)):
        return None
    one = Staged([output])
    sent, name = _shares("reduce_scatter", input_list, one, found).array, _op_name("reduce_scatter", op, output.dtype)
    work = _arrays.reduce_scatter(found, "reduce_scatter", sent, one.array, name, one.write_back, one.dtype)
    return _handed(work, async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """`reduce_scatter`, from one tensor along its first dimension."""
    return reduce_scatter(output, [input], op, group, async_op)
