"""Collectives on Python objects. They travel as pickles, so the ranks must trust each other."""

import pickle
from typing import Any

import numpy as np

from . import _arrays
from ._collectives import place_of
from ._default import Group, member_of
from ._group import ProcessGroup


def gathered(group: ProcessGroup, value: Any, what: str) -> list[Any]:
    """Every rank's value. `what` names the occasion, and must be the same on all."""
    mine = np.frombuffer(pickle.dumps(value), np.uint8)
    (meeting := group._begin(what, number=mine.size)).wait()
    sizes = meeting._handshake.cards["number"]
    joined = np.empty(sizes.sum(), np.uint8)
    parts = np.split(joined, sizes.cumsum()[:-1])
    if joined.size <= _arrays.PIECE_BYTES:
        group._begin(what, "pickles", lambda: [group._communicator.Iallgatherv(mine, (joined, sizes.tolist()))]).wait()
    else:
        parts[group.rank()][:] = mine
        for root, part in enumerate(parts):
            _arrays.broadcast(group, what, part, root).wait()
    return [pickle.loads(part.data) for part in parts]


def _check_length(name: str, given: list[Any] | None, length: int) -> list[Any]:
    if given is None or len(given) != length:
        raise ValueError(f"{name}: expected a list of {length}, but got {None if given is None else len(given)}")
    return given


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fills every rank's list with each rank's object."""
    if found := member_of(group):
        _check_length("all_gather_object", object_list, found.size())[:] = gathered(found, obj, "all_gather_object")


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    """Fills the list of rank `dst`, by default 0, with each rank's object."""
    if found := member_of(group):
        root = place_of("gather_object", found, dst, group_dst, 0)
        target = _check_length("gather_object", object_gather_list, found.size()) if found.rank() == root else []
        target[:] = gathered(found, obj, f"gather_object (to rank {found._ranks[root]})")


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: object = None,
    group_src: int | None = None,
) -> None:
    """Fills every rank's list with the objects of rank `src`, by default 0. `device` is only a hint."""
    if found := member_of(group):
        root = place_of("broadcast_object_list", found, src, group_src, 0)
        what = f"broadcast_object_list (a list of {len(object_list)}, from rank {found._ranks[root]})"
        objects = gathered(found, object_list if found.rank() == root else None, what)[root]
        if found.rank() != root:
            object_list[:] = objects
