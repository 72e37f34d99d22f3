"""What `tapegrad train` says before and after a run."""

import contextlib
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterator

from ... import _core
from ..._language.data import Progress
from ..._support.terminal import counted, duration, printable, size
from ..train.estimate import estimate
from ..train.language import Design
from ..train.memory import machine_memory
from ..train.process_group import process_group
from ..train.trainer import Trainer
from .curve import loss_curve
from .devices import describe
from .flags import flags_to_read
from .held_out import HeldOut, dispensable
from .sample import write_sample
from .shell import command_line

# The newest, the previous and the one being written have two moments beside each weight, and the best has none.
_WEIGHTS_ON_DISK = 3 * 3 + 1


def row(label: str, text: str) -> None:
    print(f"{label:<8}{textwrap.indent(printable(text), ' ' * 8).lstrip()}")


@contextlib.contextmanager
def reading() -> Iterator[Progress]:
    """Tells of data that takes more than a moment to read."""
    due = time.monotonic() + 2

    def show(stage: str, done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due and total - done > 1e6:
            due = time.monotonic() + 5
            print(f"{stage}: {size(done)} of {size(total)}", file=sys.stderr)

    yield show


def _model(design: Design, trainer: Trainer) -> str:
    setup, config, lora = design.plan.setup, design.needs.config, design.plan.lora
    total, trained = sum(each.numel() for each in trainer.learner.model.parameters()), design.needs.trained // 4
    text = f"{setup.preset or setup.from_ or 'from Python'}: {total - trained if lora else total:,} parameters, "
    text += f"{config.layers} layers, width {config.width}"
    if blocks := design.needs.blocks.values():
        text += f", {size(sum(length for _, length in blocks))} in {', '.join(sorted({name for name, _ in blocks}))}"
    return text + (f"\n{lora}: {trained:,} parameters to train" if lora else "")


def _schedule(design: Design, trainer: Trainer) -> str:
    settings = trainer.settings
    factors = [f"{settings.ranks} ranks"] if settings.ranks > 1 else []
    factors += [str(settings.accumulate)] if settings.accumulate > 1 else []
    unit = "tokens" if design.corpus.kind == "text" else "tokens at most"
    unit = f"{unit}, twice" if design.corpus.kind == "pairs" else unit
    unit += f", {counted(settings.pass_rows, 'row')} at a time" if settings.pass_rows < settings.batch_size else ""
    if 0 < settings.pass_tokens < settings.pass_rows * design.training.widest:
        unit += f", in passes of {settings.pass_tokens:,}"
    shape = " x ".join([*factors, str(settings.batch_size), f"{design.training.widest:,} {unit}"])
    epochs = settings.steps / design.training.steps_per_epoch(settings.rows)
    merging = f", merged every {settings.local_steps:,} steps" if settings.local_steps > 1 else ""
    resuming = f", resuming after step {trainer.step:,}" if trainer.step else ""
    length = f"{epochs:,.{2 if epochs < 10 else 0}f} epochs"
    return f"{settings.steps:,} steps of {shape} ({length}), rate {settings.lr:g}{merging}{resuming}"


def overview(design: Design, trainer: Trainer, device: _core.device, peak: int | None) -> None:
    """A dry run gives the `peak` of its memory, and is told all its costs."""
    corpus, disk = design.corpus, _WEIGHTS_ON_DISK * design.needs.trained
    if design.needs.takes_local_steps:
        # Each of the three has the outer momentum, and two more moments for every further rank.
        disk += 3 * (2 * process_group().size - 1) * design.needs.trained
    row(
        "device",
        f"{device} ({describe(device)})"
        + (f", on the first of {process_group().size} ranks" if process_group().size > 1 else ""),
    )
    row("data", "\n".join([corpus.summary, *corpus.notes(design.plan.context)]))
    row("first", corpus.preview())
    row("model", _model(design, trainer))
    if design.corpus.kind == "pairs":
        row(
            "loss", f"DPO with beta {design.plan.setup.dpo_beta:g}, against the model as it starts, and with no dropout"
        )
    row("run", f"{trainer.folder.path}: {_schedule(design, trainer)}")
    if not trainer.step and disk > (free := trainer.folder.free_bytes()):
        row("warning", f"the checkpoints need up to {size(disk)}, and the disk has {size(free)} free")
    if peak is not None:
        where = (
            f"at the peak, which fits this machine's {size(machine_memory())}" if device.type == "cpu" else "on the GPU"
        )
        found = estimate(design, device, trainer.step)
        row("tokens", f"{found.tokens:,} to train on")
        row("memory", f"about {size(peak)}{' a rank' if process_group().size > 1 else ''} {where}")
        row("disk", f"at most {size(disk)} of checkpoints")
        row("time", f"about {duration(found.seconds)}, at {found.seconds_a_step:.3g} s a step")
    print("" if peak is None else "\nThis was a dry run: nothing was trained or saved.")


def _show_output(trainer: Trainer, design: Design) -> None:
    if (held_out := HeldOut(trainer, design)).questions:
        held_out.show()
        return
    prompt = design.corpus.sample_prompt
    print(printable(f"Asked: {textwrap.shorten(prompt, 400)}\nIt answers:\n") if prompt else "A sample:\n")
    assert trainer.job.bundle
    write_sample(trainer.job.bundle, prompt, 300, trainer.settings.seed)


def _say_what_next(trainer: Trainer, design: Design) -> None:
    folder, prompt, data = trainer.folder, design.corpus.sample_prompt, design.plan.data
    is_plain = len(prompt) <= 60 and prompt.isprintable() and not prompt.startswith("-")
    asking = ["--prompt", prompt if is_plain else "Your question"] if prompt else []
    lines = [news for news in (trainer.stopped_early, trainer.worsened) if news]
    if lines:
        commands = [("sample", folder.best, *asking), ("export", folder.best, folder.path / "best-model")]
        if sources := data.validation or data.sources:
            commands.insert(1, ("eval", folder.best, *sources, *flags_to_read(data)))
        lines += ["To use the best:", *(f"  {command_line(*words)}" for words in commands)]
        if sources and not data.validation and design.corpus.kind != "task":
            lines.append("That eval reads the run's own data. For a fair figure, name data that it has not seen.")
    else:
        if 0 < trainer.tally.best_step < trainer.step:
            lines.append(
                f"It was a little lower at step {trainer.tally.best_step:,}, whose weights are in {folder.best}."
            )
        lines.append(f"For more text: {command_line('sample', folder.path, *asking)}")
    print(printable("\n".join(lines)))


def result(
    trainer: Trainer, design: Design, losses: dict[float, float], seconds: float, note: Callable[[str], None]
) -> None:
    lines, tally = trainer.lines, trainer.tally
    losses = {line["step"]: line["loss"] for line in lines if "loss" in line} | losses
    validations = {line["step"]: line["val_loss"] for line in lines if "val_loss" in line}
    if losses:
        curve = loss_curve(losses, validations, shutil.get_terminal_size().columns, sys.stdout.encoding or "ascii")
        print(f"\n{curve}\n")
    try:
        with dispensable("a sample", note):
            _show_output(trainer, design)
    except KeyboardInterrupt:
        note("The sample is left out. The run is finished and saved.")
    exact = f", {lines[-1]['val_exact']:.1%} exactly right" if "val_exact" in lines[-1] else ""
    exact += f", {lines[-1]['val_ranked']:.1%} of pairs ranked rightly" if "val_ranked" in lines[-1] else ""
    sampled = f" on a sample of {lines[-1]['val_rows']:,} rows" if "val_rows" in lines[-1] else ""
    if validations:
        print(f"\nValidation loss {validations[trainer.step]:.4f}{sampled}{exact}, after {duration(seconds)}.")
    elif losses:
        print(f"\nTraining loss {losses[max(losses)]:.4f}, after {duration(seconds)}. Nothing was held out.")
    if tally.skipped:
        print(f"{tally.skipped:,} of the {trainer.step:,} steps were skipped.")
    _say_what_next(trainer, design)
