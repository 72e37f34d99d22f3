"""From the last hidden states to logits, and to a loss and log-probabilities that never hold them all."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ... import _core, autograd, nn
from ..._tensor import Tensor
from ...nn._quantised import QuantisedMatrix, product
from ...utils.checkpoint import checkpoint
from ..data import IGNORED
from .layers import Linear

# A chunk of logits has about this many elements, but enough rows to be worth a pass over the head's weights.
_CHUNK_ELEMENTS = 2**23
_LEAST_ROWS = 128


def chunk_rows(vocabulary: int) -> int:
    return max(_LEAST_ROWS, _CHUNK_ELEMENTS // vocabulary)


def logits(hidden: Tensor, weight: Tensor, cap: float | None) -> Tensor:
    if cap is None:
        return product(hidden, weight, None)
    # The division is done on the narrow side of the product.
    return product(hidden / cap, weight, None).tanh() * cap


def _loss(hidden: Tensor, weight: Tensor, targets: Tensor, cap: float | None) -> Tensor:
    return _core.cross_entropy_rows(logits(hidden, weight, cap), targets, IGNORED).sum()


def _chunks(hidden: Tensor, targets: Tensor, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(hidden.chunk(count), targets.chunk(count), strict=True)


class _ChunkedLoss(autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so that no product is computed twice."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, cap: float | None, count: int) -> Tensor:
        # The chunks' gradients add up in this leaf.
        head = weight.detach().requires_grad_(weight.requires_grad)
        losses, hidden_grads = [], []
        for chunk, labels in _chunks(hidden.detach(), targets, count):
            rows = chunk.detach().requires_grad_(hidden.requires_grad)
            with autograd.enable_grad():
                loss = _loss(rows, head, labels, cap)
            loss.backward()
            losses.append(loss.detach().unsqueeze(0))
            hidden_grads += [] if rows.grad is None else [rows.grad]
        ctx.cap = cap
        ctx.save_for_backward(hidden, weight, targets, _core.cat(hidden_grads, 0) if hidden_grads else None, head.grad)
        return _core.cat(losses, 0).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, targets, *units = ctx.saved_tensors
        if _core.is_grad_enabled():
            # A second derivative needs the gradients on the tape, and so all the logits.
            since = _core.tape_position()
            operands = hidden.view_as(hidden), weight.view_as(weight)
            wanted = [operand for operand in operands if operand.requires_grad]
            found = iter(_core.grad_to_boundary([(_loss(*operands, targets, ctx.cap), grad)], wanted, since, True))
            return *(next(found) if operand.requires_grad else None for operand in operands), None, None, None
        return *(None if unit is None else unit * grad for unit in units), None, None, None


def summed_loss(hidden: Tensor, weight: Tensor, targets: Tensor, cap: float | None) -> Tensor:
    """The cross-entropy of (rows, width) hidden states against their targets, summed."""
    count = math.ceil(len(hidden) / chunk_rows(len(weight)))
    if count <= 1:
        return _loss(hidden, weight, targets, cap)
    if _core.is_grad_enabled() and (hidden.requires_grad or weight.requires_grad):
        loss: Tensor = _ChunkedLoss.apply(hidden, weight, targets, cap, count)
        return loss
    losses = [_loss(rows, weight, labels, cap).unsqueeze(0) for rows, labels in _chunks(hidden, targets, count)]
    return _core.cat(losses, 0).sum()


class _FrozenLosses(autograd.Function):
    """Under a frozen head a row's loss has only that row's gradient, which is taken while its logits are at hand."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, targets: Tensor, losses_of: Callable[..., Tensor], count: int) -> Tensor:
        losses, slopes = [], list[Tensor]()
        for chunk, labels in _chunks(hidden.detach(), targets, count):
            with autograd.enable_grad():
                found = losses_of(rows := chunk.detach().requires_grad_(), labels)
                slopes += autograd.grad(found.sum(), rows)
            losses.append(found.detach())
        ctx.losses_of = losses_of
        ctx.save_for_backward(hidden, targets, _core.cat(slopes, 0))
        return _core.cat(losses, 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, targets, slopes = ctx.saved_tensors
        if _core.is_grad_enabled():
            since, rows = _core.tape_position(), hidden.view_as(hidden)
            return (
                *_core.grad_to_boundary([(ctx.losses_of(rows, targets), grad)], [rows], since, True),
                None,
                None,
                None,
            )
        return slopes * grad.unsqueeze(1), None, None, None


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

    def summed_loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        if (weight := self.weight) is not None and not isinstance(weight, QuantisedMatrix):
            return summed_loss(hidden, weight, targets, self.cap)
        return self.losses(hidden, targets).sum()

    def _losses(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return _core.cross_entropy_rows(self.logits(hidden), targets, IGNORED)

    def losses(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy of each of (rows, width) hidden states against its target."""
        matrix = self.layer if isinstance(self.layer, Tensor) else getattr(self.layer, "weight", None)
        rows = chunk_rows(len(matrix)) if isinstance(matrix, Tensor) else _LEAST_ROWS
        if (count := math.ceil(len(hidden) / rows)) <= 1:
            return self._losses(hidden, targets)
        weight = self.weight
        if _core.is_grad_enabled() and hidden.requires_grad and weight is not None and not weight.requires_grad:
            found: Tensor = _FrozenLosses.apply(hidden, targets, self._losses, count)
            return found
        # The head's own gradient depends on what each row's loss will count for, so its logits are computed again.
        return _core.cat([checkpoint(self._losses, *chunk) for chunk in _chunks(hidden, targets, count)], 0)
