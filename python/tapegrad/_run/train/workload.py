"""The passes that a run will take, from a sample of its steps, and whether they fit in memory."""

from collections.abc import Iterator
from dataclasses import replace

from ... import _core
from ..._support.errors import InputError
from ..._support.terminal import counted, size
from .language import Design
from .memory import machine_memory, resident_bytes
from .passes import Load, Planner
from .placement import Note
from .process_group import process_group
from .tokens import as_part

_FEW_STEPS, _SAMPLED_STEPS, _SAMPLED_TOKENS = 8, 200, 4 * 10**6
# The rows of a huge batch are like those of a large one.
SAMPLED_ROWS = 1024
# Past this share of the machine's memory, too little is left for the system and for the error of the estimate.
_COMFORTABLE = 0.9
# Weights are quantised to save memory, so on those it is also turned on if it saves this much.
_WORTH_SAVING = 2 * 10**9


def planner_of(design: Design) -> Planner:
    needs = design.needs
    return Planner(design.training.rows_each, design.plan.settings.pass_tokens, needs.config, needs.longest_packed)


def sampled_steps(design: Design, steps: int) -> Iterator[list[Load]]:
    """The loads of the first steps, or of `SAMPLED_ROWS` of each. Ranks share nothing, so each has its own prefixes."""
    settings, planner, ranks = design.plan.settings, planner_of(design), process_group()
    rows = min(settings.rows, SAMPLED_ROWS)
    for step in range(1, 1 + steps):
        batches = design.training.batch(rows, settings.seed, step).parts(ranks.part_rows(rows, settings.pass_rows))
        shares = (enumerate(map(as_part, batches[rank :: ranks.size])) for rank in range(ranks.size))
        yield [load for share in shares for load in planner.loads(planner.step(share))]


def _loads(design: Design) -> list[Load]:
    settings, training = design.plan.settings, design.training
    rows = min(settings.rows, SAMPLED_ROWS)
    steps = min(settings.steps, max(1, _SAMPLED_TOKENS // (rows * training.widest)), _SAMPLED_STEPS)
    loads = [load for step in sampled_steps(design, steps) for load in step]
    if settings.pass_rows > rows or settings.steps > steps < training.steps_per_epoch(rows):
        # The widest batch may not be among those.
        widest = training.most_rows(settings.pass_rows) * training.widest
        if settings.pass_tokens:
            widest = min(widest, max(settings.pass_tokens, training.rows_each * training.widest))
        loads.append(Load(widest, widest))
    return loads


def fitted(design: Design, device: _core.device, note: Note) -> tuple[Design, int]:
    """With activation checkpointing if it needs that; and the most that a process will hold, or hold on its GPU."""
    loads, needs = _loads(design), design.needs
    if needs.shards > 1 and any(len(step) > needs.shards for step in sampled_steps(design, _FEW_STEPS)):
        needs = replace(needs, accumulates=True)
    if device.type != "cpu":
        return design, needs.peak(loads, device)
    room, processes = machine_memory(), process_group().local_size
    peak = plain = needs.peak(loads, device) + resident_bytes()
    asked = design.plan.setup.activation_checkpointing
    is_tight = peak * processes > _COMFORTABLE * room
    if asked is None and (is_tight or needs.blocks):
        recomputing = replace(needs, recomputes=True)
        if (least := recomputing.peak(loads, device) + resident_bytes()) < peak - (0 if is_tight else _WORTH_SAVING):
            design, peak = replace(design, needs=recomputing), least
    if peak * processes > room:
        rows = design.plan.settings.pass_rows
        tokens = design.plan.settings.pass_tokens
        cures = ["a smaller --batch-size with --accumulate"] if rows > 1 and not tokens else []
        cures += ["--activation-checkpointing"] if asked is False else []
        at_once = f"passes of {counted(tokens, 'token')}" if tokens else f"{counted(rows, 'row')} at a time"
        raise InputError(
            f"the run does not fit: with {at_once} it needs about {size(peak * processes)} of memory, and this "
            f"machine has {size(room)}. Try {', or '.join([*cures, 'a shorter --context'])}"
        )
    if peak < plain:
        note(
            f"Activation checkpointing is on: without it the run would need about {size(plain * processes)} of this "
            f"machine's {size(room)}. It learns the same, but more slowly."
        )
    return design, peak
