"""Writing one checkpoint of state that lies on several ranks. Rank 0 asks for each piece as the file reaches it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from ... import _core
from ..._serialization.checkpoint import native
from ..._serialization.checkpoint.contents import Contents, Remote
from ..._support.errors import InputError
from ..._tensor import Tensor
from ..._tensor.arguments import DTYPES
from ...distributed._ring import to_first
from .process_group import process_group

_T = TypeVar("_T")
_WHAT = "the saving of a checkpoint"


def _fetch(rank: int, name: str, dtype: _core.dtype, first: int, count: int) -> Tensor:
    ranks, piece = process_group(), _core.empty((count,), dtype, "cpu")
    ranks.gather((rank, name, first, count), _WHAT, patient=True)
    to_first(ranks.in_step, _WHAT, piece, rank)
    return piece


def _serve(tensors: dict[str, Tensor]) -> Exception | None:
    ranks = process_group()
    while isinstance(request := ranks.gather(cast(Any, None), _WHAT, patient=True)[0], tuple):
        rank, name, first, count = request
        piece = tensors[name].reshape(-1)[first : first + count].cpu().contiguous() if rank == ranks.rank else None
        to_first(ranks.in_step, _WHAT, piece, rank)
    return cast(Exception | None, request)


def write_together(nodes: _T, tensors: dict[str, Tensor], assemble: Callable[[list[_T]], Contents[Tensor]]) -> None:
    """Each rank gives some nodes, and the tensors that they name. Rank 0 has all the nodes assembled, and writes."""
    ranks = process_group()
    # A count of steps is not worth a request of its own.
    listed = {name: (each._shape, each.dtype._name) if each.ndim else each.cpu() for name, each in tensors.items()}
    everyones = ranks.gather((nodes, listed), _WHAT, patient=True)

    def write() -> Exception | None:
        others: dict[str, Tensor | Remote] = dict(tensors)
        for rank, (_, theirs) in enumerate(everyones[1:], 1):
            for name, each in theirs.items():
                if isinstance(each, Tensor):
                    others[name] = each
                else:
                    others[name] = Remote(each[0], DTYPES[each[1]], partial(_fetch, rank, name, DTYPES[each[1]]))
        try:
            contents = assemble([nodes for nodes, _ in everyones])
            native.write(contents.path, contents, others)
        except (InputError, OSError) as error:
            return error
        return None

    # Its last word to the others is how it went.
    if refusal := ranks.gather(write(), _WHAT, patient=True)[0] if ranks.leads else _serve(tensors):
        raise refusal
