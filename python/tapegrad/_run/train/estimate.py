"""What a run will cost in time, from a trial of a small piece of one step."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ... import _core
from ..._language.data import IGNORED
from ..._language.models.model import LanguageModel
from ..._language.objectives import NextToken
from ..._support.timing import best_time
from ...nn import init
from ...nn._quantised import Part as Blocks
from ...nn._quantised import QuantisedMatrix, size_of
from .language import Design
from .learner import Learner
from .memory import Needs, hollow
from .optimizers import optimizer_for
from .process_group import process_group
from .source import Part
from .tokens import as_part
from .workload import SAMPLED_ROWS, sampled_steps

# Enough for the kernels to reach their pace, and few enough for a large model to be done in seconds.
_TRIAL_TOKENS = 1024
_TRIAL_SECONDS = 1.0
_SAMPLED_STEPS = 64
# A larger model is timed on fewer layers and a smaller head, with about so many weights in each.
_TRIAL_WEIGHTS = 12 * 10**6
# It has a layer of each kind, if those come to no more than this.
_MOST_WEIGHTS = 200 * 10**6


@dataclass(frozen=True)
class Estimate:
    """For the steps that are left."""

    tokens: int
    seconds: float
    seconds_a_step: float


class _Step(NamedTuple):
    """The mean step's tokens. Those that are computed include any padding, and what is shared only once."""

    real: float
    computed: float
    scored: float


def _per_step(design: Design) -> _Step:
    settings, steps = design.plan.settings, range(1, 1 + _SAMPLED_STEPS)
    rows = min(settings.rows, SAMPLED_ROWS)
    loads = [load for step in sampled_steps(design, len(steps)) for load in step]
    real = sum(as_part(design.training.batch(rows, settings.seed, step)).tokens for step in steps)
    sums = real, sum(load.tokens for load in loads), sum(load.scored for load in loads)
    return _Step(*(each * settings.rows / rows / len(steps) for each in sums))


def _trial_part(design: Design, tokens: float, vocabulary: int) -> Part:
    """The largest part of the first batch, cut down to about so many tokens."""
    settings, training = design.plan.settings, design.training
    batch = training.batch(min(settings.rows, max(SAMPLED_ROWS, settings.pass_rows)), settings.seed, 1)
    batch.inputs[:] %= vocabulary
    batch.targets[batch.targets != IGNORED] %= vocabulary
    rows = max(1, int(min(settings.pass_rows, tokens / batch.inputs.shape[1] / training.rows_each)))
    return max(map(as_part, batch.parts(rows)), key=lambda part: part.tokens if part.weight else 0)


def _seconds_a_token(learner: Learner, part: Part) -> float:
    """For each that is computed."""
    computed = sum(load.tokens for load in learner.planner.loads(learner.planner.step([(0, part)])))
    return best_time(lambda: learner.gradient([part], 1), learner.device, _TRIAL_SECONDS) / computed


def _on_next_tokens(design: Design, model: LanguageModel) -> Learner:
    """Whatever the run's own loss, it costs about what this one does on the same rows."""
    settings, objective = design.plan.settings, NextToken(model)
    objective.rows_an_example = design.training.rows_each
    return Learner(model, optimizer_for(model, settings), objective, settings)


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
    model, vocabulary = design.job(device).learner.model, design.needs.config.vocabulary
    assert isinstance(model, LanguageModel)
    learner = _on_next_tokens(design, model)
    a_token, update = _trial(learner, part := _trial_part(design, _TRIAL_TOKENS, vocabulary))
    tokens = _per_step(design).computed / process_group().size
    if device.type != "cpu":
        if (larger := _trial_part(design, _TRIAL_SECONDS / a_token, vocabulary)).tokens > part.tokens:
            part, a_token = larger, _seconds_a_token(learner, larger)
        whole = _trial_part(design, math.inf, vocabulary)
        if tokens * a_token + update < to_beat and whole.tokens > part.tokens:
            learner.gradient([whole], 1)
    return tokens * a_token + update


def _zeros_in(format: str, shape: tuple[int, ...]) -> QuantisedMatrix:
    *stack, rows, columns = shape
    length = -(-size_of(format, rows * columns) // 4)
    parts = [Blocks(format, rows, _core.full((length,), 0, _core.int32, None)) for _ in range(math.prod(stack))]
    return QuantisedMatrix(shape, parts)


def _stand_in(design: Design, device: _core.device) -> tuple[Needs, Learner]:
    """A model of the same layers, with random weights."""
    needs, config = design.needs, design.needs.config
    a_layer = max(1, needs.block_weights // config.layers)
    layers = max(1, _TRIAL_WEIGHTS // a_layer, min(needs.typical_layers, _MOST_WEIGHTS // a_layer))
    vocabulary = min(config.vocabulary, max(256, _TRIAL_WEIGHTS // config.width))
    small = needs.cut_down(min(config.layers, layers), vocabulary)
    model = hollow(small.architecture, small.lora)
    narrow = small.architecture.stays_narrow(model)
    for name, each in model.named_parameters():
        if name in needs.blocks:
            _zeros_in(needs.blocks[name][0], each.shape).put_into(each)
            continue
        values = _core.full(each.shape, 1, _core.float32, None)
        dtype = needs.dtype if name in narrow and not each.requires_grad else _core.float32
        each.data = (init.normal_(values, std=0.02) if each.ndim > 1 else values).to(dtype)
    model.activation_checkpointing = needs.recomputes
    return small, _on_next_tokens(design, model.to(device).train())


def estimate(design: Design, device: _core.device, done: int) -> Estimate:
    """No weight of the model itself is needed. The time leaves out what ranks spend communicating."""
    settings, needs, training, step = design.plan.settings, design.needs, design.training, _per_step(design)
    small, learner = _stand_in(design, device)
    a_token, update = _trial(learner, _trial_part(design, _TRIAL_TOKENS, small.config.vocabulary))
    a_token *= needs.work(step.scored / step.computed) / small.work(step.scored / step.computed) / process_group().size
    update *= needs.trained / small.trained / needs.shards
    a_step, left = step.computed * a_token + update, settings.steps - done
    # The tokens that only go forward. Pairs also go once through the reference.
    read, pairs = 0.0, training.rows_each > 1
    if validation := design.validation:
        rows = validation.steps_per_epoch(1)
        quick = min(rows, settings.validation_rows) * (2 + left // settings.validate_every)
        last = min(rows, settings.last_rows) if rows > settings.validation_rows else 0
        read = (quick + last) * validation.tokens / rows
    if pairs:
        read += min(training.tokens, left * step.real) + (validation.tokens if validation else 0)
    # A forward pass is a third of a step's arithmetic, or half where the weights take no gradient.
    forward = a_token * step.computed / step.real / (2 if needs.lora else 3)
    return Estimate(round(step.real * left), a_step * left + read * forward, a_step)
