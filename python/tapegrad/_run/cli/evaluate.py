"""Measure a model's loss, and how many answers it gets exactly right."""

import argparse
import functools
import json
import math
from pathlib import Path

from ... import _core
from ..._language.data import DataOptions, prepare
from ..._language.models import LanguageModel
from ..._language.models.bundle import open_bundle
from ..._language.models.quantised import SCHEMES
from ..._language.objectives import NextToken
from ..._serialization.checkpoint import RUN_CHECKPOINT
from ..._support.errors import InputError
from ..._support.timing import best_time
from ..train import placement, presets
from ..train.evaluation import evaluating, mean_loss, summed_loss
from ..train.passes import Planner, Prefixes
from ..train.progress import Display
from ..train.saved import Saved
from ..train.source import Part
from ..train.tokens import Tokens, check_context, exact_share
from . import preferences, report
from .accuracy import Exam, check_replaceable
from .flags import add_data_arguments, data_flags
from .options import add_machine_arguments, admitted, between, prepare_machine

_TOKENS_A_BATCH = 2048
# Examples are taken this many at a time, and cut into passes by the tokens that they do not share.
_EXAMPLES_A_BATCH = 64
_TRIAL_SECONDS, _WORTH_A_TRIAL_SECONDS = 0.3, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's flags."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run, a Hugging Face folder or a hub name")
    add_data_arguments(parser, training=False)
    add("--context", type=between(int, 1, 10**9), metavar="N", help="the most tokens in a row (default: what suits)")
    add("--batch-size", type=between(int, 1, 10**6), metavar="N", help="the most rows in a forward pass")
    add("--base", metavar="MODEL", help="where a LoRA run's base model is, if it has moved")
    add("--quantize", choices=SCHEMES, help="quantise the model, or an adapter's base, as it is read")
    add("--answers", type=Path, metavar="FILE", help="also write each prompt's answers there, as JSON Lines")
    add("--json", action="store_true", help="print only the figures, as JSON")
    add_machine_arguments(parser)


def _trained_context(model: str) -> int | None:
    """The context of the run that this is, if it is one."""
    path = Path(model) / RUN_CHECKPOINT if Path(model).is_dir() else Path(model)
    try:
        context = Saved.at(path).identity.get("context")
    except (OSError, InputError):
        return None
    return context if isinstance(context, int) and context > 0 else None


def _move_if_faster(model: LanguageModel, gpu: _core.device, part: Part, batches: int) -> None:
    """Takes a model from the CPU to an integrated GPU if that does a batch faster, and there are enough to matter."""

    def seconds_on(device: _core.device) -> float:
        model.to(device)
        return best_time(lambda: NextToken(model)(model, part.batch), device, _TRIAL_SECONDS)

    on_cpu = placement.Timing(seconds_on(placement.CPU))
    if on_cpu.seconds * batches < _WORTH_A_TRIAL_SECONDS:
        return
    # A GPU that is lost could not give them back.
    kept = [(each, each.data) for each in model.parameters()]
    on_gpu = placement.timed(gpu, lambda: seconds_on(gpu))
    if placement.faster(gpu, on_cpu, on_gpu, "a batch", Display().note) != gpu:
        for parameter, data in kept:
            parameter.data = data
    kept.clear()
    placement.release(placement.CPU if model.device == gpu else gpu)


def main(arguments: argparse.Namespace) -> int:
    """Runs the command, and returns its status."""
    options = DataOptions(**data_flags(arguments))
    if arguments.answers:
        check_replaceable(arguments.answers)
    device = prepare_machine(arguments)
    contested = arguments.device == "auto" and placement.is_contested(device)
    first = placement.CPU if contested else admitted(device)
    bundle = open_bundle(arguments.model, first, base=arguments.base, frozen=True, quantize=arguments.quantize)
    with report.reading() as reading:
        model, corpus = bundle.model, prepare(options, bundle.codec, to_test=True, progress=reading)
    most = min(model.config.context, presets.EXAMPLE_CONTEXT)
    fitting = (_trained_context(arguments.model) or most) if corpus.kind == "text" else corpus.fitting_context(most)
    check_context(model.config, context := arguments.context or fitting)
    counts, has_answers = corpus.counts(context), corpus.kind == "examples" and corpus.codec.answers
    if arguments.answers and not has_answers:
        raise InputError("--answers is for data in which each prompt has one answer")
    try:
        corpus.check_suits(model.config.vocabulary)
    except InputError:
        if arguments.json:
            print(json.dumps({"loss": None, "perplexity": None, "tokens": 0, **counts}))
        raise
    dataset = corpus.whole(context)
    if not arguments.json:
        report.row("data", "\n".join([corpus.summary, *corpus.notes(context)]))
        report.row("first", corpus.preview())
    rows = arguments.batch_size or max(1, _TOKENS_A_BATCH // (dataset.widest * dataset.rows_each))
    data = Tokens(dataset, corpus.fingerprint)
    parts = functools.partial(data.in_order, rows, None)
    with evaluating(model):
        if contested:
            _move_if_faster(model, device, next(parts()), dataset.steps_per_epoch(rows))
        if corpus.kind == "pairs":
            return preferences.evaluate(model, arguments.model, dataset, rows, counts, arguments.json)
        cuts = corpus.kind == "examples" and not arguments.batch_size
        planner = Planner.of(model, objective := NextToken(model), _TOKENS_A_BATCH if cuts else 0)
        with Prefixes(model) as prefixes:
            passes = planner.stream(data.in_order(max(rows, _EXAMPLES_A_BATCH), None) if cuts else parts(), prefixes)
            loss, tokens = mean_loss(summed_loss(lambda part: objective(model, part.batch), passes))
        exact = {"exact": exact_share(model, parts())["val_exact"]} if corpus.kind == "task" else {}
    if not loss < math.log(1e308):
        raise InputError(f"the loss is {loss:g}, so the model's weights are damaged or have diverged")
    figures: dict[str, float | None] = {"loss": loss, "perplexity": math.exp(loss), "tokens": round(tokens), **exact}
    if not arguments.json:
        line = f"loss {loss:.4f}, perplexity {math.exp(loss):,.3f}, over {round(tokens):,} tokens"
        print(f"\n{line} with context {context:,}" + (f"; {exact['exact']:.1%} exactly right" if exact else ""))
    if has_answers:
        exam = Exam(dataset, corpus.codec, bool(arguments.answers), arguments.batch_size)
        exam.sit(bundle, Display().note)
        figures |= exam.figures()
        if not arguments.json:
            print(exam.summary())
        if arguments.answers:
            exam.write(arguments.answers)
    if arguments.json:
        print(json.dumps(figures | counts))
    return 0
