"""The default group: starting it, asking about it, and making smaller ones."""

import importlib.util
import operator
import os
from collections.abc import Sequence
from datetime import timedelta

from .._tensor.arguments import refuse
from ._group import ProcessGroup, everyone
from ._launcher import launch
from ._work import seconds_in
from ._world import world


class GroupMember:
    """`WORLD` is the default group, and `NON_GROUP_MEMBER` is what `new_group` gives the ranks that it leaves out."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


Group = ProcessGroup | int | None


class Backend:
    """The names of PyTorch's back ends. `GLOO` is taken to mean `MPI`."""

    MPI, GLOO, NCCL = "mpi", "gloo", "nccl"


def is_available() -> bool:
    """True: this module is always there. `is_mpi_available` says whether it can start."""
    return True


def is_mpi_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether there is a default group."""
    return GroupMember.WORLD is not None


def _check_backend(name: str, backend: str | None) -> None:
    if backend is not None and backend.lower() not in (Backend.MPI, Backend.GLOO):
        kind = RuntimeError if backend.lower() == Backend.NCCL else ValueError
        raise kind(f'{name}: tapegrad has no back end {backend!r}. Use "mpi", which serves both devices')


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: object = None,
    group_name: str = "",
    pg_options: object = None,
    device_id: object = None,
) -> None:
    """Joins the ranks that mpiexec or srun started. Without a launcher, the group is this process alone.

    From here on an uncaught error on any rank ends them all, and so does a wait of more than `timeout`, by default
    TAPEGRAD_MPI_TIMEOUT or 30 minutes. Unless a number of threads was chosen, each rank takes its share of its
    machine's cores.
    """
    if is_initialized():
        raise ValueError("init_process_group: the default process group has been initialized already")
    _check_backend("init_process_group", backend)
    refuse("init_process_group", store=store, pg_options=pg_options, init_method=init_method not in (None, "env://"))
    if world_size == -1 and not launch() and os.environ.get("WORLD_SIZE", "").isdecimal():
        world_size = int(os.environ["WORLD_SIZE"])
    job = world(seconds := seconds_in(timeout))
    if world_size not in (-1, job.size):
        raise ValueError(
            f"init_process_group: {world_size} ranks are expected, but MPI has {job.size}. "
            f"Start the script with mpiexec -n {world_size}, not with torchrun or multiprocessing"
        )
    if rank not in (-1, job.rank):
        raise ValueError(f"init_process_group: rank is {rank}, but the launcher made this process rank {job.rank}")
    GroupMember.WORLD = everyone(seconds, eager=False, what="init_process_group")


def member_of(group: Group) -> ProcessGroup | None:
    """The group that an argument means, or None if this rank is not in it."""
    if GroupMember.WORLD is None:
        raise ValueError("the default process group has not been initialized: call init_process_group first")
    if isinstance(group, ProcessGroup) or group is None:
        return group or GroupMember.WORLD
    if group != GroupMember.NON_GROUP_MEMBER:
        raise TypeError(f"expected a process group, but got {group!r}")
    return None


def destroy_process_group(group: Group = None) -> None:
    """Gives up a group, by default the default one, which can then be initialized again."""
    if not is_initialized():
        # The type that PyTorch raises.
        raise AssertionError("destroy_process_group: there is no process group")
    if member_of(group) is GroupMember.WORLD:
        GroupMember.WORLD = None


def get_rank(group: Group = None) -> int:
    """This process's place in the group, or -1 if it is not in it."""
    return found.rank() if (found := member_of(group)) else -1


def get_world_size(group: Group = None) -> int:
    """How many ranks the group has, or -1 if this is not one of them."""
    return found.size() if (found := member_of(group)) else -1


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """This process's place among the ranks on its machine, by which to choose a GPU."""
    if is_initialized():
        return world().local_rank
    if (found := launch()) and found.local_rank is not None:
        return found.local_rank
    if fallback_rank is None:
        raise RuntimeError("get_node_local_rank: call init_process_group first, or give a fallback_rank")
    return fallback_rank


def get_backend(group: Group = None) -> str:
    """Always "mpi"."""
    member_of(group)
    return Backend.MPI


def new_group(
    ranks: Sequence[int] | None = None, timeout: timedelta | None = None, backend: str | None = None
) -> ProcessGroup | int:
    """A group of some ranks. Every rank must call this alike, whether or not it is one of them."""
    _check_backend("new_group", backend)
    whole = member_of(None)
    assert whole is not None
    members = whole._ranks if ranks is None else sorted(map(operator.index, ranks))
    if len(set(members)) != len(members) or not set(members) <= set(whole._ranks):
        raise ValueError(f"new_group: expected distinct ranks from 0 to {whole.size() - 1}, but got {members}")
    group = whole._subgroup("new_group", members, seconds_in(timeout) or world().timeout, eager=False)
    return group or GroupMember.NON_GROUP_MEMBER
