"""Mixed precision: products and attention take float16 operands on a GPU's cooperative matrices, and sum in float32."""

from collections.abc import Callable

from ... import _core
from ..._support.errors import InputError
from .learner import Gradient, Learner
from .placement import admit
from .process_group import process_group
from .saved import Tally
from .settings import Settings

_GROWTH_STEPS, _LARGEST_SCALE = 2000, 2.0**24


def check_precision(settings: Settings, device: _core.device) -> None:
    """Refuses, on every rank, what the device of any cannot honour."""
    if settings.precision != "mixed":
        return
    can = device.type != "cpu" and bool(_core.gpu_facts(device)["cooperative"])
    if not all(process_group().gather(can, "the check of the precision", patient=True)):
        lacking = "another rank's device" if can else device
        raise InputError(
            f"mixed precision needs a GPU with cooperative matrices, and {lacking} has none: set precision to float32"
        )
    admit(device, mixed=True)


def scaled_gradient(
    learner: Learner, tally: Tally, compute: Callable[[], Gradient], note: Callable[[str], None]
) -> Gradient:
    """The loss is scaled up, so that small gradients survive in float16.

    A step that overflows is not skipped but taken again in float32, and the scale is halved. Once that is under 1, it
    is the forward pass that overflows, and the run goes on in float32.
    """
    if tally.loss_scale < 1:
        return compute()
    learner.loss_scale = tally.loss_scale
    try:
        gradient = compute()
    finally:
        learner.loss_scale = None
    if gradient.is_finite:
        tally.scaled_steps += 1
        if tally.scaled_steps % _GROWTH_STEPS == 0:
            tally.loss_scale = min(2 * tally.loss_scale, _LARGEST_SCALE)
        return gradient
    learner.discard()
    if (gradient := compute()).is_finite:
        tally.loss_scale, tally.scaled_steps = tally.loss_scale / 2, 0
        if tally.loss_scale < 1:
            note("This model's activations overflow float16, so the run goes on in float32.")
    return gradient
