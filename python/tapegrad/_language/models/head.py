"""From the last hidden states to logits, and to a loss and log-probabilities that never hold them all."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ... import _core, autograd, nn
from ..._tensor import Tensor
from ...nn._quantised import product
from ...utils.checkpoint import checkpoint
from ..data import IGNORED
from .layers import Linear

# Every chunk of logits is a pass over the head's weights, and over their gradient. A CPU wants a chunk to stay in its
# cache. A GPU wants few chunks, within what the smallest can spare and in one binding.
_CHUNK_ELEMENTS = {"cpu": 2**23, "gpu": 2**26}
# Enough to be worth that pass, and the height of a GPU's tallest tile.
_LEAST_ROWS = 128
# A chunk's gradients are taken before the loss is scaled, and 1 / vocabulary can be below float16's normal numbers.
_HALF_SCALE = 2.0**8


def chunk_rows(vocabulary: int, device: _core.device) -> int:
    if device.type in ("cpu", "meta"):
        return max(_LEAST_ROWS, _CHUNK_ELEMENTS["cpu"] // vocabulary)
    elements = min(_CHUNK_ELEMENTS["gpu"], _core.gpu_facts(device)["max_binding_bytes"] // 4)
    return max(1, elements // vocabulary // _LEAST_ROWS) * _LEAST_ROWS


def logits(hidden: Tensor, weight: Tensor, cap: float | None) -> Tensor:
    if cap is None:
        return product(hidden, weight, None)
    # The division is done on the narrow side of the product.
    return product(hidden / cap, weight, None).tanh() * cap


def _chunks(hidden: Tensor, targets: Tensor, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(hidden.chunk(count), targets.chunk(count), strict=True)


class _InChunks(autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so that no product is computed twice.

    Under a frozen head a row's loss has only that row's gradient, so it gives each row's. A `weight` that is trained
    has one gradient for all rows, so with that it gives their sum.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor | None, targets: Tensor, head: "Head", count: int) -> Tensor:
        # The chunks' gradients add up in this leaf.
        leaf = None if weight is None else weight.detach().requires_grad_()
        losses, slopes, ctx.scale = [], [], _HALF_SCALE if _core.half_products() else 1.0
        for chunk, labels in _chunks(hidden.detach(), targets, count):
            rows = chunk.detach().requires_grad_(hidden.requires_grad)
            with autograd.enable_grad():
                found = head._with(leaf)._losses(rows, labels)
                found.backward(found.new_full((), ctx.scale).expand_as(found))
            losses.append(found.detach())
            slopes += [] if rows.grad is None else [rows.grad]
        ctx.head = head
        units = _core.cat(slopes, 0) if slopes else None, None if leaf is None else leaf.grad
        ctx.save_for_backward(hidden, weight, targets, *units)
        return _core.cat(losses, 0) if weight is None else _core.cat(losses, 0).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, targets, *units = ctx.saved_tensors
        if not _core.is_grad_enabled():
            factor = grad.unsqueeze(-1) / ctx.scale
            return *(None if unit is None else unit * factor for unit in units), None, None, None
        # A second derivative needs the gradients on the tape, and so all the logits.
        since = _core.tape_position()
        rows, matrix = hidden.view_as(hidden), None if weight is None else weight.view_as(weight)
        losses = ctx.head._with(matrix)._losses(rows, targets)
        wanted = [operand for operand in (rows, matrix) if operand is not None and operand.requires_grad]
        found = iter(_core.grad_to_boundary([(losses, grad.expand_as(losses))], wanted, since, True))
        return *(None if unit is None else next(found) for unit in units), None, None, None


class Head(NamedTuple):
    """The last layer of a model: a module, or the matrix that it shares with the embedding."""

    layer: nn.Module | Tensor
    cap: float | None = None

    @property
    def weight(self) -> Tensor | None:
        """The matrix, if that says all: nobody has replaced the layer, or put a hook on it."""
        if isinstance(layer := self.layer, Tensor):
            return layer
        hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks)
        return layer.weight if type(layer) is Linear and layer.bias is None and not any(hooks) else None

    def logits(self, hidden: Tensor) -> Tensor:
        if (weight := self.weight) is not None:
            return logits(hidden, weight, self.cap)
        assert isinstance(self.layer, nn.Module)
        found: Tensor = self.layer(hidden)
        return found if self.cap is None else (found / self.cap).tanh() * self.cap

    def _with(self, weight: Tensor | None) -> "Head":
        return self if weight is None else Head(weight, self.cap)

    def _losses(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return _core.cross_entropy_rows(self.logits(hidden), targets, IGNORED)

    def _chunks_in(self, hidden: Tensor) -> int:
        matrix = self.layer if isinstance(self.layer, Tensor) else getattr(self.layer, "weight", None)
        rows = chunk_rows(len(matrix), hidden.device) if isinstance(matrix, Tensor) else _LEAST_ROWS
        return math.ceil(len(hidden) / rows)

    def losses(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy of each of (rows, width) hidden states against its target."""
        if (count := self._chunks_in(hidden)) <= 1:
            return self._losses(hidden, targets)
        weight = self.weight
        if _core.is_grad_enabled() and hidden.requires_grad and weight is not None and not weight.requires_grad:
            found: Tensor = _InChunks.apply(hidden, None, targets, self, count)
            return found
        # The head's own gradient depends on what each row's loss will count for, so its logits are computed again.
        return _core.cat([checkpoint(self._losses, *chunk) for chunk in _chunks(hidden, targets, count)], 0)

    def summed_loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        weight, count = self.weight, self._chunks_in(hidden)
        if count > 1 and _core.is_grad_enabled() and weight is not None and weight.requires_grad:
            loss: Tensor = _InChunks.apply(hidden, weight, targets, self, count)
            return loss
        return self.losses(hidden, targets).sum()
