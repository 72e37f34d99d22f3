"""Tensors from one rank to another. If the two differ in size or dtype, both raise DistError."""

from .._tensor import Tensor
from ._arrays import described, pieces
from ._collectives import place_of
from ._default import Group, member_of
from ._group import ProcessGroup
from ._staging import Staged
from ._work import Handshake, Work
from ._world import world


def _begin(what: str, group: ProcessGroup, tensor: Tensor, place: int, tag: int) -> Work:
    mpi, staged, sends = world().mpi, Staged([tensor]), what == "send"
    tags = mpi.COMM_WORLD.Get_attr(mpi.TAG_UB) // 2
    if not 0 <= tag < tags:
        raise ValueError(f"{what}: tag must be from 0 to {tags - 1:,} with this MPI, but is {tag}")
    ends = (group.rank(), place) if sends else (place, group.rank())
    terms = described(staged.array, staged.dtype)
    handshake = Handshake([group._ranks[end] for end in ends], f"{what} ({terms})", terms)
    # The sender's card is the first and has an even tag, since either rank may be sending and receiving at once.
    mine, theirs = (0, 1) if sends else (1, 0)
    handshake.requests += [
        group._handshakes.Irecv(handshake.rows[theirs], place, 2 * tag + theirs),
        group._handshakes.Isend(handshake.rows[mine], place, 2 * tag + mine),
    ]
    call = group._communicator.Isend if sends else group._communicator.Irecv
    series = [(side, group._name, ends, tag) for side in ("send", "recv")]
    return Work(
        group,
        what,
        handshake,
        start=lambda: [call(staged.array[at], place, tag) for at in pieces(staged.array)],
        finish=None if sends else staged.write_back,
        series=series[mine],
        partners_series=series[theirs],
    )


def isend(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Starts to send a tensor, which must not change until the `Work` is complete."""
    if not (found := member_of(group)):
        return None
    return _begin("send", found, tensor, place_of("send", found, dst, group_dst), tag)


def irecv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Starts to receive into a tensor, from a rank that must be named."""
    if not (found := member_of(group)):
        return None
    return _begin("recv", found, tensor, place_of("recv", found, src, group_src), tag)


def send(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """Sends a tensor to rank `dst`, and waits for its `recv`, which must give the same `tag`."""
    if work := isend(tensor, dst, group, tag, group_dst):
        work.wait()


def recv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> int:
    """Receives into a tensor, and returns the sender's rank."""
    if not (work := irecv(tensor, src, group, tag, group_src)):
        return -1
    work.wait()
    return work._handshake.ranks[0]
