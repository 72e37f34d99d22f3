"""State dicts as JSON and tensors, in `tg.save`'s notation.

A tensor is only its name here, with no device and no sharing, so that equal states give equal files.
"""

from typing import Any, Generic

from ... import _core
from ..._tensor import Tensor
from ..names import NotAllowed, Resolver
from ..native import Decoder, Encoder
from .contents import Contents, Node, Values
from .errors import CheckpointError, DamagedCheckpointError, blaming


class _StateEncoder(Encoder):
    def _with_attributes(self, tensor: Tensor, path: tuple[object, ...]) -> Node:
        return ["tensor", self.store(tensor.detach(), path)]


def encode(value: object, path: tuple[object, ...], tensors: dict[str, Tensor]) -> Node:
    """Adds the value's tensors to `tensors`, under names that start with the path."""
    return _StateEncoder(tensors).node(value, path)


class Reader(Generic[Values]):
    """Decodes nodes. It gives out each tensor once, so that a small file cannot ask for endless copies."""

    def __init__(self, contents: Contents[Values]) -> None:
        self._path = contents.path
        self._unread: dict[str, Any] = dict(contents.tensors)

    def read(self, node: Node) -> Any:
        """The value, with its tensors on the CPU."""
        return self._decode(node, self._take)

    def peek(self, node: Node) -> Any:
        """The value, with its tensors left where they are."""
        return self._decode(node, self._unread.pop)

    def _take(self, name: str) -> Tensor:
        return in_memory(self._unread.pop(name))

    def _decode(self, node: Node, tensor: Any) -> Any:
        try:
            with blaming(self._path, DamagedCheckpointError):
                return Decoder(self._take, {"tensor": tensor}, Resolver(takes_imported=None)).value(node)
        except NotAllowed as error:
            raise CheckpointError(f"cannot load {self._path}: {error}") from None


def in_memory(values: Tensor | _core.Stored) -> Tensor:
    return values.read() if isinstance(values, _core.Stored) else values
