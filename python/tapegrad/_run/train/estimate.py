"""What a run will cost in time, from a trial of a small piece of one step."""

import math
from dataclasses import dataclass

from ... import _core, nn
from ..._language.data import IGNORED, Batch
from ..._language.models.lora import attach
from ..._language.models.weights import places_of
from ..._support.timing import best_time
from .language import Design
from .learner import Learner
from .losses import NextToken
from .memory import Needs
from .optimizers import optimizer_for
from .process_group import process_group
from .source import Part
from .tokens import as_part

# Enough for the kernels to reach their pace, and few enough for a large model to be done in seconds.
_TRIAL_TOKENS = 1024
_TRIAL_SECONDS = 1.0
_SAMPLED_STEPS, _SAMPLED_ROWS = 64, 1024
# A larger model is timed on fewer layers and a smaller head, with about so many weights in each.
_TRIAL_WEIGHTS = 12 * 10**6


@dataclass(frozen=True)
class Estimate:
    """For the steps that are left."""

    tokens: int
    seconds: float
    seconds_a_step: float


def _per_step(design: Design) -> tuple[float, float]:
    """The tokens, and the share of them that is scored."""
    settings = design.plan.settings
    # The rows of a huge batch are like those of a large one.
    rows, tokens, scored = min(settings.rows, _SAMPLED_ROWS), 0, 0
    for step in range(1, _SAMPLED_STEPS + 1):
        for part in design.training.batch(rows, settings.seed, step).parts(settings.pass_rows):
            tokens, scored = tokens + part.inputs.size, scored + part.scored
    return tokens * settings.rows / rows / _SAMPLED_STEPS, scored / tokens


def _trial_part(design: Design, tokens: float, vocabulary: int) -> Part:
    """The largest part of the first batch, cut down to about so many tokens."""
    settings = design.plan.settings
    inputs, targets = design.training.batch(
        min(settings.rows, max(_SAMPLED_ROWS, settings.pass_rows)), settings.seed, 1
    )
    targets[targets != IGNORED] %= vocabulary
    rows = max(1, int(min(settings.pass_rows, tokens / inputs.shape[1])))
    parts = map(as_part, Batch(inputs % vocabulary, targets).parts(rows))
    return max(parts, key=lambda part: part.tokens if part.weight else 0)


def _seconds_a_token(learner: Learner, part: Part) -> float:
    return best_time(lambda: learner.gradient([part], 1), learner.device, _TRIAL_SECONDS) / part.tokens


def _trial(learner: Learner, part: Part) -> tuple[float, float]:
    """The seconds for each token, and those for the optimizer's step."""
    learner.gradient([part], 1)
    learner.apply(1)
    return _seconds_a_token(learner, part), best_time(learner.optimizer.step, learner.device, _TRIAL_SECONDS)


def step_seconds(design: Design, device: _core.device, to_beat: float = math.inf) -> float:
    """The time of a step of the whole model.

    A GPU needs more work than a CPU to reach its pace, so it is also timed on as large a part as it can do soon. If it
    is then faster than `to_beat` it does a whole one, so that it raises MemoryError now if it would in the run.
    """
    learner, vocabulary = design.job(device).learner, design.needs.config.vocabulary
    a_token, update = _trial(learner, part := _trial_part(design, _TRIAL_TOKENS, vocabulary))
    tokens = _per_step(design)[0] / process_group().size
    if device.type != "cpu":
        if (larger := _trial_part(design, _TRIAL_SECONDS / a_token, vocabulary)).tokens > part.tokens:
            part, a_token = larger, _seconds_a_token(learner, larger)
        whole = _trial_part(design, math.inf, vocabulary)
        if tokens * a_token + update < to_beat and whole.tokens > part.tokens:
            learner.gradient([whole], 1)
    return tokens * a_token + update


def _stand_in(design: Design, device: _core.device) -> tuple[Needs, Learner]:
    """A model of the same layers, with random weights."""
    needs, config = design.needs, design.needs.config
    layers = min(config.layers, max(1, _TRIAL_WEIGHTS * config.layers // needs.block_weights))
    vocabulary = min(config.vocabulary, max(256, _TRIAL_WEIGHTS // config.width))
    small = needs.cut_down(layers, vocabulary)
    model = small.architecture.hollow()
    narrow = small.architecture.stays_narrow(model)
    for name, place in places_of(model).items():
        values = _core.full(place.shape, 1, place.dtype, None)
        values = nn.init.normal_(values, std=0.02) if place.ndim >= 2 and place.is_floating_point() else values
        place.data = values.to(needs.dtype) if name in narrow else values
    if small.lora:
        attach(model, small.lora)
    model.activation_checkpointing, settings = needs.recomputes, design.plan.settings
    return small, Learner(model.to(device), optimizer_for(model, settings), NextToken(model), settings)


def estimate(design: Design, device: _core.device, done: int) -> Estimate:
    """No weight of the model itself is needed. The time leaves out what ranks spend communicating."""
    settings, needs, (tokens, scored) = design.plan.settings, design.needs, _per_step(design)
    small, learner = _stand_in(design, device)
    a_token, update = _trial(learner, _trial_part(design, _TRIAL_TOKENS, small.config.vocabulary))
    a_token *= needs.work(scored) / small.work(scored) / process_group().size
    a_step, left, validated = tokens * a_token + update * needs.trained / small.trained, settings.steps - done, 0.0
    if validation := design.validation:
        rows = validation.steps_per_epoch(1)
        quick = min(rows, settings.validation_rows) * (2 + left // settings.validate_every)
        last = min(rows, settings.last_rows) if rows > settings.validation_rows else 0
        validated = (quick + last) * validation.tokens / rows
    # A forward pass is a third of a step's arithmetic, or half where the weights take no gradient.
    return Estimate(round(tokens * left), a_step * left + validated * a_token / (2 if needs.lora else 3), a_step)
