"""The arithmetic: a frozen matrix W acts as W + scale B A, or under DoRA as that with rows of trained lengths."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary

from .... import _core, nn
from ...._support.pieces import rows_a_piece
from ...._tensor import Tensor
from ....autograd import no_grad
from ....nn import functional as F
from ....nn._quantised import QuantisedMatrix, product
from ..layers import Linear
from ..layers.experts import Groups, grouped_linear
from .switch import OFF

# How a matrix is used: a linear layer's, an embedding's, or a parameter that its module does its own sums with.
Kind: TypeAlias = Literal["linear", "embedding", "bare"]

_kept = WeakKeyDictionary[nn.Module, dict[str, tuple[list[tuple[int, int]], list[Tensor], Tensor]]]()


def stored(layer: nn.Module) -> dict[str, Any]:
    """Its own parameters, whatever an adapter makes of them."""
    own = layer._parameters
    return own if type(own) is dict else dict(own.items())


def _remembered(layer: nn.Module, what: str, inputs: Sequence[Tensor], compute: Callable[[], Tensor]) -> Tensor:
    """A value that needs no gradient, computed again only once an input has changed."""
    state, kept = [(each._storage_id, each._version) for each in inputs], _kept.setdefault(layer, {})
    if what not in kept or kept[what][0] != state:
        with no_grad():
            # While a storage is held, no other can take its id.
            kept[what] = state, [each.detach() for each in inputs], compute()
    return kept[what][2]


def forget(layer: nn.Module) -> None:
    _kept.pop(layer, None)


def _squared_lengths(matrix: Tensor, dtype: _core.dtype) -> Tensor:
    rows = rows_a_piece(matrix.size(1))
    pieces = matrix.pieces() if isinstance(matrix, QuantisedMatrix) else matrix.split(rows)
    return _core.cat([piece.to(dtype).square().sum(1) for piece in pieces], 0)


@dataclass(frozen=True)
class Term:
    """One matrix's adapter. It is a forward hook, so a layer keeps its class, its arithmetic and its weights' names.

    B A has the shape of the matrix, or if that is `transposed`, of its transpose. A stack has a pair for each expert.
    With `wide`, the layer computes in float32 whatever it stores.
    """

    scale: float
    dropout: float
    kind: Kind = "linear"
    parameter: str = "weight"
    transposed: bool = False
    dora: bool = False
    wide: bool = False

    def name(self, part: str) -> str:
        """Of the parameter `a`, `b` or `magnitude`."""
        return f"lora_{part}" if self.parameter == "weight" else f"lora_{part}_{self.parameter}"

    def __call__(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], y: Tensor) -> Tensor:
        # Attribute access on a module is slow enough to show when generating.
        own: dict[str, Any] = layer._parameters
        if id(own) in OFF.get():
            return y
        x, a = args[0] if args else next(iter(kwargs.values())), own["lora_a"]
        if self.kind == "embedding":
            return self._embedded(layer, x, y)
        x = x if x.dtype is a.dtype else x.to(a.dtype)
        if drops := layer.training and self.dropout > 0:
            x = _core.dropout(x, self.dropout)
        total = self._rescaled(layer, x, y, drops) if self.dora else self._added(layer, y, x, a, own["lora_b"])
        return total if total.dtype is y.dtype else total.to(y.dtype)

    def _added(self, layer: nn.Module, y: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        thin = _core.linear(x, a, None) * self.scale
        if not isinstance(layer, Linear) or y.dtype is not b.dtype:
            return y + _core.linear(thin, b, None)
        # Nothing else has seen the result of one of tapegrad's own layers.
        _core.add_linear_(y, thin, b)
        return y

    def _embedded(self, layer: nn.Module, ids: Tensor, y: Tensor) -> Tensor:
        own = stored(layer)
        padding = getattr(layer, "padding_idx", getattr(layer, "padding_id", None))
        term = F.embedding(ids, own["lora_b"], padding) * self.scale @ own["lora_a"]
        # Gemma's embedding scales its rows itself.
        total: Tensor = y + term * getattr(layer, "embed_scale", 1.0)
        total = total * self._ratios(layer) if self.dora else total
        return total if self.wide else total.to(y.dtype)

    def _rescaled(self, layer: nn.Module, x: Tensor, y: Tensor, dropped: bool) -> Tensor:
        own, ratios = stored(layer), self._ratios(layer)
        if dropped:
            frozen = product(x, self._factors(own)[0], None)
        else:
            frozen = y if own.get("bias") is None else y - own["bias"]
        return self._added(layer, y + (ratios - 1) * frozen, x, own["lora_a"], own["lora_b"] * ratios[:, None])

    def _factors(self, own: Mapping[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
        """W, A and B, turned so that each row of W is an output."""
        weight, a, b = own["weight"], own["lora_a"], own["lora_b"]
        if self.kind == "embedding":
            return weight.T, b.T, a.T
        return weight.T if self.transposed else weight, a, b

    @no_grad()
    def lengths(self, layer: nn.Module) -> Tensor:
        """Of the rows of W + scale B A, which is never formed: |w + b A|² = |w|² + b · (2 A w + A Aᵀ b)."""
        own = stored(layer)
        if self.kind == "embedding" and isinstance(own["weight"], QuantisedMatrix):
            return self._lengths_of_columns(own["weight"], own["lora_a"], own["lora_b"])
        weight, a, b = self._factors(own)
        squares, b = _remembered(layer, "squares", [weight], lambda: _squared_lengths(weight, a.dtype)), b * self.scale
        rest = 2 * product(a, weight, None).T + b @ (a @ a.T)
        # A row of zeros has no direction, and stays as it is.
        return (squares + (b * rest).sum(1)).clamp(min=1e-30).sqrt()

    def _lengths_of_columns(self, table: QuantisedMatrix, a: Tensor, b: Tensor) -> Tensor:
        """Blocks have no transpose, so the sum is formed after all, a few rows at a time."""
        squares, done = a.new_zeros(a.size(1)), 0
        for piece in table.pieces():
            squares += (piece + b[done : (done := done + len(piece))] * self.scale @ a).square().sum(0)
        return squares.clamp(min=1e-30).sqrt()

    def _ratios(self, layer: nn.Module) -> Tensor:
        """DoRA's factor for each output. As in its paper, no gradient passes through the lengths."""
        own = stored(layer)
        inputs = [own["weight"], own["lora_a"], own["lora_b"]]
        ratios: Tensor = own["lora_magnitude"] / _remembered(layer, "lengths", inputs, lambda: self.lengths(layer))
        return ratios

    def merged(self, layer: nn.Module) -> Tensor:
        """The one matrix that does what the frozen one and this do together."""
        own = stored(layer)
        weight, change = own[self.parameter], (own[self.name("b")] * self.scale) @ own[self.name("a")]
        total: Tensor = weight + (change.mT if self.transposed else change)
        if self.dora:
            ratios = self._ratios(layer)
            total = total * (ratios if self.transposed or self.kind == "embedding" else ratios[:, None])
        return total if self.wide else total.to(weight.dtype)


@dataclass(frozen=True)
class ExpertsTerm:
    """What a stack of tapegrad's own experts calls, in the place of a hook."""

    term: Term

    def __call__(self, layer: nn.Module, rows: Tensor, groups: Groups) -> Any:
        own, term = stored(layer), self.term
        if id(layer._parameters) in OFF.get():
            return 0.0
        thin = grouped_linear(rows, own[term.name("a")], groups)
        return grouped_linear(thin * term.scale, own[term.name("b")], groups)


def terms_of(layer: nn.Module) -> dict[str, Term]:
    """By the name of the matrix."""
    terms: dict[str, Term] = vars(layer).get("_lora_terms", {})
    if terms:
        return terms
    # A model that was saved whole before there was that table has only the hook.
    hooks = (hook for hook in layer._forward_hooks.values() if isinstance(hook, Term))
    return {hook.parameter: replace(hook, wide=isinstance(layer, Linear)) for hook in hooks}
