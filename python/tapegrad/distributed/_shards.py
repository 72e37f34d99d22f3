"""Giving each parameter to one rank, which alone gets its summed gradient, and tells the others its new value."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from .. import _core
from .._tensor import Tensor
from ._group import ProcessGroup
from ._replicas import Reducer, buckets_of
from ._ring import Ring, Window
from ._staging import Staged


def owners_of(costs: Sequence[int], ranks: int) -> list[int]:
    """The costliest first, each to the rank that has least so far. Rank 0, which also saves, is the last of equals."""
    owners, loads = [0] * len(costs), [(0, -rank) for rank in reversed(range(ranks))]
    for position in sorted(range(len(costs)), key=lambda position: -costs[position]):
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + costs[position], rank))
        owners[position] = -rank
    return owners


def _unpack(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    pieces = _core.split(flat.to(tensors[0].device), [each.numel() for each in tensors], 0)
    for tensor, piece in zip(tensors, pieces, strict=True):
        _core.copy_(tensor.detach(), piece.view(tensor._shape))


class ShardedReducer(Reducer):
    """Leaves each sum with the parameter's owner. The other ranks free theirs while the backward pass goes on."""

    def __init__(
        self, group: ProcessGroup, parameters: Iterable[Tensor], ring: Ring, owners: Mapping[Tensor, int]
    ) -> None:
        self._ring, self._owners, self._window = ring, owners, Window(ring.size)
        super().__init__(group, parameters)

    def _planned(self, bucket_bytes: int, large_alone: bool) -> list[list[int]]:
        buckets = []
        for rank in range(self._ring.size):
            own = [position for position, each in enumerate(self._parameters) if self._owners[each] == rank]
            found = buckets_of([self._parameters[position] for position in own], bucket_bytes, large_alone)
            buckets += [[own[at] for at in bucket] for bucket in found]
        return sorted(buckets, key=lambda bucket: bucket[-1])

    def _members(self, bucket: list[int]) -> tuple[list[Tensor], int]:
        return [self._parameters[position] for position in bucket], self._owners[self._parameters[bucket[0]]]

    def _send(self, bucket: list[int]) -> None:
        (parameters, owner), staged = self._members(bucket), Staged(self._gradients(bucket))
        is_mine = owner == self._ring.rank
        work = self._ring.reduce("the sum of the gradients", staged.flat, owner, staged.write_back if is_mine else None)
        if not is_mine:
            _core.zero_grad(parameters, True)
            for position in bucket:
                self._stand_ins.pop(position, None)
        self._travelling.append(work)
        self._window.add(work, staged.flat.nbytes)

    def share_weights(self) -> None:
        """Gives every rank the owners' values."""
        for bucket in self._buckets:
            parameters, owner = self._members(bucket)
            first, finish = parameters[0].detach(), None
            if len(bucket) == 1 and first.is_cpu and first.is_contiguous():
                flat = first.view(-1)
            elif owner == self._ring.rank:
                flat = _core.cat([each.detach().reshape(-1).to(first.device) for each in parameters], 0).cpu()
            else:
                flat = _core.empty((sum(each.numel() for each in parameters),), first.dtype, "cpu")
                finish = partial(_unpack, flat, parameters)
            self._window.add(self._ring.broadcast("the sharing of the weights", flat, owner, finish), flat.nbytes)
        self._window.wait()
