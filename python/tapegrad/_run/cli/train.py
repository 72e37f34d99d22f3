"""Train a language model, or fine-tune one."""

import argparse
import time
from pathlib import Path

from ... import _core
from ..._language.models.gguf.finding import resolved
from ..._language.models.lora import Lora
from ..._language.models.opening import open_source
from ..._serialization.checkpoint import RUN_CHECKPOINT
from ..._support.errors import InputError
from ..train import language, placement
from ..train.changes import ranks_of
from ..train.config_file import edits_in, read_config
from ..train.estimate import step_seconds
from ..train.folder import RunFolder
from ..train.job import Job
from ..train.language import Design
from ..train.opening import Intent, open_run
from ..train.plan import Plan, Setup, Values, layered
from ..train.precision import check_precision
from ..train.process_group import process_group
from ..train.progress import Display
from ..train.saved import Saved
from ..train.settings import Settings
from ..train.trainer import Trainer
from ..train.workload import fitted
from . import report
from .flags import add_data_arguments, add_flags, data_flags, given_flags
from .held_out import HeldOut, dispensable
from .options import add_threads_argument, prepare_machine
from .shell import command_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's flags."""
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="the run folder (default: the first free of runs/1, runs/2, ...)")
    add("--config", type=Path, metavar="FILE.toml", help="settings over the preset's, as in a run's config.toml")
    add("--dry-run", action="store_true", help="show the parameters, tokens, memory and time, and write no run")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on with the run in --out")
    existing.add_argument("--overwrite", action="store_true", help="replace the run in --out")
    add("--accept-changes", action="store_true", help="with --resume: go on although data or settings have changed")
    add("--base", metavar="MODEL", help="with --resume: where a LoRA run's base model has moved to")
    add_threads_argument(parser)
    add_flags(parser, "the model", Setup, Lora)
    add_flags(parser, "training", Settings)
    add_data_arguments(parser, training=True)


def _check_flags(arguments: argparse.Namespace) -> None:
    for name in arguments.data:
        if Path(name, RUN_CHECKPOINT).exists():
            raise InputError(
                f"{name} is a run, not data. Go on with --out {name} --resume, or fine-tune it with --from"
            )
    if arguments.resume and not arguments.out:
        raise InputError("--resume needs the run's folder: add --out DIR")
    if arguments.accept_changes and not arguments.resume:
        raise InputError("--accept-changes is for --resume")
    if arguments.base and not arguments.resume:
        raise InputError("--base is for --resume. To fine-tune a model, name it with --from")


def _check_spares(folder: RunFolder, model: str) -> None:
    """An adapter is lost with any of the models under it."""
    if folder.path.exists() and Path(model).exists():
        homes = (path.parent if path.is_file() else path for path in open_source(model, weights=False).paths())
        if any(map(folder.path.samefile, homes)):
            raise InputError("--out holds a model that --from needs, which the run would replace: choose another")


def _recorded(folder: RunFolder, saved: Saved | None) -> list[Values]:
    """What the folder says its run is: the checkpoint's settings, then what config.toml adds to them."""
    layers = [saved.identity] if saved else []
    if folder.config.exists():
        layers.append(edits_in(folder.config, saved.identity if saved else {}))
    if saved:
        is_whole = bool(saved.described) and "sources" in layers[0].get("data", ()) and "lr" in layers[0]
    else:
        is_whole = not layers or bool(layers[0].keys() & {"preset", "from"})
    if not is_whole or (saved and "loss" in saved.identity):
        raise InputError(f"{folder.path} needs the Python code that trained it: resume with fit(resume=True)")
    return layers


def _plan(arguments: argparse.Namespace, folder: RunFolder, saved: Saved | None) -> Plan:
    """The flags, over --config, over what the run has recorded."""
    recorded = (
        process_group().by_leader(lambda: _recorded(folder, saved), "the reading of the run")
        if arguments.resume
        else []
    )
    flags = given_flags(arguments, Setup, Lora, Settings)
    flags["data"] = data_flags(arguments)
    if arguments.base and not saved:
        flags["from"] = arguments.base
    if flags.get("from") and Path(flags["from"]).exists():
        flags["from"] = str(resolved(Path(flags["from"])))
    values = layered(*recorded, read_config(arguments.config) if arguments.config else {}, flags)
    if arguments.resume and not recorded and not values["data"].get("sources"):
        raise InputError(f"{folder.path} holds no run to resume: check --out")
    values["ranks"] = ranks_of(values, saved.identity if saved else None, process_group().size)
    return Plan.of(values) if saved else Plan.new(values)


def _design(
    arguments: argparse.Namespace, folder: RunFolder, saved: Saved | None, display: Display
) -> tuple[Design, _core.device]:
    plan = _plan(arguments, folder, saved)
    if not saved and plan.setup.from_:
        _check_spares(folder, plan.setup.from_)
    arguments.device = plan.setup.device
    named = prepare_machine(arguments, process_group().place)
    check_precision(plan.settings, named)
    # Mixed precision leaves no choice of device.
    is_free = plan.setup.device == "auto" and plan.settings.precision != "mixed"
    device = placement.decide(named, is_free, saved.device if saved else None, display.note)

    def design_for(device: _core.device) -> Design:
        with process_group().one_a_machine_first(), report.reading() as reading:
            if saved:
                return language.reopen(saved, plan, arguments.base, device, reading)
            return language.begin(plan, device, reading, weights=not arguments.dry_run)

    if device is not None:
        placement.admit(device)
    elif arguments.dry_run and plan.setup.from_:
        display.note("The run will time a step on the integrated GPU too, and take the faster device.")
        device = placement.CPU
    else:
        # Each trial has a model of its own, so the run is the very one that naming its device would give.
        device = placement.contest(named, lambda on, to_beat: step_seconds(design_for(on), on, to_beat), display.note)
    return design_for(device), device


def _train(trainer: Trainer, design: Design, display: Display) -> int:
    folder, first, started, losses = trainer.folder.path, trainer.step, time.monotonic(), {}
    resume = command_line("train", "--out", folder.absolute(), "--resume")

    def keep_loss(metrics: dict[str, float]) -> None:
        if "loss" in metrics:
            losses[metrics["step"]] = metrics["loss"]

    try:
        if process_group().leads and not first:
            with dispensable("the base's answers", display.note):
                HeldOut(trainer, design).ask_base()
        with display.showing(trainer.settings.steps, trainer.step):
            stopped_by = trainer.run(keep_loss)
    except FloatingPointError as error:
        if 0 < trainer.saved_step < trainer.settings.steps and not trainer.stopped_early:
            error.add_note(f"To go on from it more gently: {resume} --accept-changes --lr {trainer.settings.lr / 10:g}")
        raise
    except BaseException as error:
        error.add_note(f"To go on: {resume}")
        raise
    status = 128 + stopped_by if stopped_by and not trainer.is_finished else 0
    if not process_group().leads:
        return status
    if status:
        print(f"\nStopped after step {trainer.step:,}, which is saved. To go on: {resume}")
    elif trainer.step == first and trainer.stopped_early:
        print(f"{trainer.stopped_early} For more steps, add a higher --patience, or 0 for no limit.")
    elif trainer.step == first:
        print(f"The run has already taken all its {first:,} steps. For more, add a higher --steps.")
    else:
        report.result(trainer, design, losses, time.monotonic() - started, display.note)
    return status


def main(arguments: argparse.Namespace) -> int:
    """Runs the command, and returns its status."""
    _check_flags(arguments)
    display, dry_run = Display(silent=not process_group().leads), arguments.dry_run
    design: Design
    device: _core.device
    peak: int

    def job_for(folder: RunFolder, saved: Saved | None) -> Job:
        nonlocal design, device, peak
        design, device = _design(arguments, folder, saved, display)
        design, peak = fitted(design, device, display.note)
        if arguments.resume and not saved:
            display.note(f"{folder.path} has no checkpoint yet, so the run starts from its first step.")
        job = design.job(device, weights=not dry_run)
        if design.plan.setup.activation_checkpointing is None:
            # No one can tell beforehand how much memory a GPU has.
            job.learner.on_recomputing = display.note
        return job

    wishes = arguments.out, arguments.resume, arguments.overwrite, arguments.accept_changes
    intent = Intent(*wishes, asking_for=lambda name: f"add --{name.replace('_', '-')}", dry_run=dry_run)
    with open_run(intent, display, job_for) as trainer:
        if process_group().leads:
            report.overview(design, trainer, device, peak if dry_run else None)
        return 0 if dry_run else _train(trainer, design, display)
