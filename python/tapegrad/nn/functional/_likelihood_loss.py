"""Losses on probabilities and their logarithms."""

import math

from ... import _core
from ..._tensor import Tensor
from ..._tensor.arguments import require
from ..._tensor.dispatch import functional
from ..._tensor.ops.convert import widened
from ..._tensor.ops.pointwise import where
from ._operands import check_float, narrowed
from ._reduction import chosen_reduction, reduced
from ._surrogate import with_gradient_of

_BINARY, _LOGISTIC, _KL = map(_core.Op, ("binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div"))
# The product, in which a weight of 0 cancels an infinite logarithm.
_weighted = _core.Op("weighted_log").apply


def _class_rows(name: str, input: Tensor, weight: Tensor | None) -> tuple[Tensor, tuple[int, ...]]:
    """(batch, classes, ...) or (classes,) as (rows, classes), and the shape that those rows had."""
    check_float(name, input)
    if input.ndim == 0:
        raise ValueError(f"{name}: the input needs a dimension of classes")
    last = input if input.ndim < 3 else input.movedim(1, -1)
    *shape, classes = last._shape
    if weight is not None and weight._shape != (classes,):
        raise RuntimeError(f"{name}: expected a weight for each of {classes} classes, but its shape is {weight._shape}")
    return last.reshape(math.prod(shape), classes), tuple(shape)


def _class_numbers(name: str, input: Tensor, target: Tensor, shape: tuple[int, ...]) -> Tensor:
    if target._shape != shape and (shape or target._shape != (1,)):
        error = RuntimeError if target._shape[:1] == shape[:1] else ValueError
        raise error(f"{name}: an input of shape {input._shape} needs targets of shape {shape}, not {target._shape}")
    if target.dtype not in (_core.int64, _core.uint8):
        raise RuntimeError(f"{name}: class numbers must be int64, not {target.dtype._name}")
    return target.long().flatten()


def _over_scored(
    losses: Tensor, scored: Tensor, weights: Tensor | None, shape: tuple[int, ...], reduction: str
) -> Tensor:
    counted = scored if weights is None else where(scored, weights, 0)
    return reduced(where(scored, losses, 0).reshape(shape), reduction, counted)


@functional(autocast="float32")
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus each target class's entry in log-probabilities of (batch, classes, ...).

    >>> F.nll_loss(tg.tensor([[-0.5, -1.0], [-2.0, -0.25]]), tg.tensor([1, 0]))
    tensor(1.5000)
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    rows, shape = _class_rows("nll_loss", input, weight)
    target = _class_numbers("nll_loss", input, target, shape)
    scored = target != ignore_index
    target = where(scored, target, 0)
    losses = -widened(rows.gather(1, target.unsqueeze(1))).squeeze(1)
    weights = None if weight is None else widened(weight).index_select(0, target)
    losses = losses if weights is None else _weighted(where(scored, losses, 0), weights)
    return _over_scored(losses, scored, weights, shape, reduction).to(input.dtype)


def _against_classes(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    rows, shape = _class_rows("cross_entropy", input, weight)
    target = _class_numbers("cross_entropy", input, target, shape)
    scored, weights = target != ignore_index, None
    losses = _core.cross_entropy_rows(rows, target, ignore_index)
    if weight is not None:
        weights = widened(weight).index_select(0, where(scored, target, 0))
        losses = _weighted(losses, weights)
    if smoothing:
        logs = where(scored.unsqueeze(1), widened(rows), 0).log_softmax(1)
        uniform = -(logs if weight is None else _weighted(logs, weight)).mean(1)
        losses = uniform if smoothing == 1 else losses * (1 - smoothing) + uniform * smoothing
    return _over_scored(losses, scored, weights, shape, reduction)


def _against_probabilities(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float
) -> Tensor:
    rows, shape = _class_rows("cross_entropy", input, weight)
    shares = widened(_class_rows("cross_entropy", target, None)[0])
    if smoothing:
        shares = shares * (1 - smoothing) + smoothing / rows._shape[1]
    terms = _weighted(widened(rows).log_softmax(1), shares if weight is None else shares * weight)
    return reduced(-terms.sum(1).reshape(shape), reduction)


@functional(autocast="float32")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-probability of each target, from logits of (batch, classes, ...) or (classes,).

    Targets are class numbers, or probabilities in the logits' shape. The mean over class numbers leaves out those
    that are `ignore_index`. If all are, it is NaN, with a zero gradient.

    >>> logits = tg.tensor([[0.0, 0.0], [0.0, 2.0], [9.0, 0.0]])
    >>> F.cross_entropy(logits, tg.tensor([0, 1, -100]), reduction="none")
    tensor([0.6931, 0.1269, 0.0000])
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    if reduction == "mean" and weight is None and not label_smoothing and input.ndim == 2 and target.ndim == 1:
        return _core.cross_entropy(input, target, ignore_index)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing must be between 0 and 1, but is {label_smoothing}")
    if input._shape != target._shape:
        return _against_classes(input, target, weight, ignore_index, reduction, label_smoothing).to(input.dtype)
    if ignore_index >= 0:
        raise RuntimeError("cross_entropy: ignore_index has no meaning when the targets are probabilities")
    loss = _against_probabilities(input, target, weight, reduction, label_smoothing)
    return loss.to(_core.promote_types(input.dtype, target.dtype))


def _check_binary(name: str, input: Tensor, target: Tensor) -> None:
    if input._shape != target._shape:
        raise ValueError(f"{name}: the target's shape {target._shape} is not the input's {input._shape}")
    check_float(name, input)
    check_float(name, target)


@functional(autocast="float32")
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy between probabilities of yes or no. No logarithm goes below -100.

    >>> F.binary_cross_entropy(tg.tensor([0.5]), tg.tensor([1.0]))
    tensor(0.6931)
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_binary("binary_cross_entropy", input, target)
    p, t = widened(input), widened(target)
    losses = _BINARY.apply(p, t)
    for name, x in (("input", p.detach()), ("target", t.detach())):
        require(x.clamp(0, 1) == x, f"binary_cross_entropy: every element of the {name} must be between 0 and 1")
    return reduced(losses if weight is None else losses * weight.expand(p._shape), reduction).to(input.dtype)


@functional(autocast="float32")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of the input's sigmoid, exact at any size. `pos_weight` scales the term for yes.

    >>> F.binary_cross_entropy_with_logits(tg.tensor([-500.0]), tg.tensor([1.0]))
    tensor(500.)
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_binary("binary_cross_entropy_with_logits", input, target)
    x, t = widened(input), widened(target)
    losses = _LOGISTIC.apply(x, t, 1 if pos_weight is None else pos_weight.expand(x._shape))
    result = reduced(losses if weight is None else losses * weight.expand(x._shape), reduction)
    return result.to(_core.promote_types(input.dtype, target.dtype))


@functional(autocast="float32")
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input), of log-probabilities `input`. "batchmean" gives the divergence of a sample.

    >>> F.kl_div(tg.tensor([[0.5, 0.5]]).log(), tg.tensor([[1.0, 0.0]]), reduction="batchmean")
    tensor(0.6931)
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    check_float("kl_div", input)
    check_float("kl_div", target)
    t = widened(target)
    x = widened(input)
    losses = _weighted(where(t == -math.inf, 0, t) - x, t.exp()) if log_target else _KL.apply(x, t)
    result = losses.sum() / (input._shape or (1,))[0] if reduction == "batchmean" else reduced(losses, reduction)
    return result.to(_core.promote_types(input.dtype, target.dtype))


@functional(autocast="float32")
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of counts under Poisson rates, or their logarithms. `full` adds Stirling's log(t!)."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    x, t = widened(input), widened(target)
    losses = x.exp() - t * x if log_input else x - t * (x + eps).log()
    if full:
        n = t.clamp(min=1)
        losses = losses + where(t > 1, n * n.log() - n + 0.5 * (2 * math.pi * n).log(), 0)
    return narrowed(reduced(losses, reduction), input, target)


@functional()
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-density of the target under normal means and variances, without its constant unless `full`.

    A variance counts as at least `eps`. It has the input's shape, but for one size of 1 or without the last.
    """
    x = widened(input)
    v = widened(var) if isinstance(var, Tensor) else x.new_full(x._shape, var)
    if v._shape != x._shape and v._shape == x._shape[:-1]:
        v = v.unsqueeze(-1)
    if v.ndim != x.ndim or [m for n, m in zip(x._shape, v._shape, strict=True) if n != m] not in ([], [1]):
        raise ValueError(f"gaussian_nll_loss: variances of shape {v._shape} do not fit an input of shape {x._shape}")
    negative, complaint = v < 0, "gaussian_nll_loss: a variance cannot be negative"
    if v.is_cpu and negative.any():
        raise ValueError(complaint)
    require(~negative, complaint)
    v = with_gradient_of(v, v.clamp(min=eps))
    losses = 0.5 * (v.log() + (x - widened(target)).square() / v + (math.log(2 * math.pi) if full else 0))
    return narrowed(reduced(losses, reduction), input, target, var if isinstance(var, Tensor) else input)
