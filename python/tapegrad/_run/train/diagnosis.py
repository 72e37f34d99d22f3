"""Finding out what made a step non-finite, by taking it again with every op watched."""

import inspect
import re
from pathlib import Path

from ... import _core
from ..._tensor import Tensor
from ...autograd import detect_anomaly
from ...autograd._nested import named_tensors
from ...autograd.anomaly_mode import _PACKAGE
from .learner import Gradient, Learner
from .process_group import process_group
from .source import Part


def _is_finite(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() or bool(tensor.isfinite().all())


def _caller(layers: dict[int, str]) -> str:
    """The layer, and the line of the user's own code, that the current op was called from."""
    frame, layer, line = inspect.currentframe(), "", ""
    while frame and frame.f_code.co_filename != inspect.getfile(Learner):
        layer = layer or layers.get(id(frame.f_locals.get("self")), "")
        if not line and not frame.f_code.co_filename.startswith(_PACKAGE):
            line = f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
        frame = frame.f_back
    return " in ".join(filter(None, (line, layer and f"the layer {layer}"))) or "the end of the model"


def _blamed_op(learner: Learner, parts: list[Part], step: int, infinities: bool) -> str | None:
    """What anomaly mode says of the first op to make a NaN, or with `infinities` any non-finite value."""
    layers = {id(module): name for name, module in learner.model.named_modules()}
    try:
        with detect_anomaly():
            _core.set_anomaly_tracer(lambda: _caller(layers))
            _core.set_anomaly_blames_infinity(infinities)
            learner.gradient(parts, step)
    except RuntimeError as error:
        if not re.search("returned (nan|non-finite) values", str(error)):
            raise
        return str(error)
    finally:
        _core.set_anomaly_blames_infinity(False)
        learner.discard()
    return None


def diagnose(learner: Learner, parts: list[Part], step: int, gradient: Gradient) -> str:
    """The first cause that can be found, and what may cure it. Each rank looks in its own parts."""
    if process_group().size == 1:
        return cause_of(learner, parts, step, gradient)
    mine = learner.gradient(parts, step)
    learner.discard()
    causes = process_group().gather(None if mine.is_finite else cause_of(learner, parts, step, mine), "the diagnosis")
    found = (f"on rank {rank}, {cause}" for rank, cause in enumerate(causes) if cause)
    return next(found, "the sum of the ranks' gradients overflows. Try a lower learning rate")


def cause_of(learner: Learner, parts: list[Part], step: int, gradient: Gradient) -> str:
    inputs = [named for part in parts for named in named_tensors(part.batch, "batch")]
    for name, tensor in inputs:
        if tensor.is_floating_point() and bool(tensor.isnan().any()):
            return f"{name} holds NaN. Check the data"
    for name, parameter in learner.model.named_parameters():
        if not _is_finite(parameter):
            return f"the parameter {name} is not finite. Try a lower learning rate"
    # An infinity may be a mask's, and meant, so a NaN is told first.
    nan, first = (_blamed_op(learner, parts, step, infinities) for infinities in (False, True))
    if nan and first and first != nan.replace("nan values", "non-finite values"):
        nan += f". Before that, {first}"
    overflowing = f"the buffer {gradient.spoilt[0]}" if gradient.spoilt else "the loss or the gradient's norm"
    cause = nan or first or f"{overflowing} is not finite"
    infinite = next((name for name, tensor in inputs if not _is_finite(tensor)), None)
    return f"{cause}. Check the data: {infinite} holds infinity" if infinite else f"{cause}. Try a lower learning rate"
