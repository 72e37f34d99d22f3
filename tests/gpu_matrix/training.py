"""Training on the GPU: what a step asks of it, and how closely it follows the CPU."""

import hashlib
import importlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import tapegrad as tg
from tapegrad import _core
from tapegrad._language.data import Batch, DataOptions
from tapegrad._language.models.presets import architecture
from tapegrad._language.objectives import NextToken
from tapegrad._run.train import language
from tapegrad._run.train.folder import RunFolder
from tapegrad._run.train.learner import Learner
from tapegrad._run.train.optimizers import optimizer_for
from tapegrad._run.train.plan import Plan
from tapegrad._run.train.progress import Display
from tapegrad._run.train.settings import Settings
from tapegrad._run.train.tokens import as_part
from tapegrad._run.train.trainer import Trainer
from tapegrad.models import Transformer

from .tools import HERE, ROOT, Failed, conda_lavapipe, last_line, only_driver

# What a steady step of nano may do.
BUDGET = {"dispatches": range(1, 201), "submissions": range(1, 5), "pipelines": [0], "buffers": [0], "read_backs": [1]}
LOSS_TOLERANCE = 1e-3
# Relative, on one batch with the same weights or nearly.
GPT2_TOLERANCE = 1e-4
GPT2_TOKENS, GPT2_STEPS = 32, 3
MIXED_STEPS, MIXED_TOLERANCE = 200, 0.02


def nano_trainer(device, folder, text=None, **settings):
    """What `tapegrad train TEXT` would run, before its first step."""
    data = DataOptions(sources=(str(text),) if text else ()).to_json()
    run = language.begin(Plan.new({"preset": "nano", "data": data, **settings}), tg.device(device), lambda *_: None)
    return Trainer(run.job(tg.device(device)), RunFolder(Path(folder), print), Display(silent=True))


def nano_record(device, steps, text=None, **settings):
    """The first steps of the recipe, and a digest of the weights after them."""
    with tempfile.TemporaryDirectory() as folder:
        trainer = nano_trainer(device, folder, text, **settings)
        metrics = [trainer._take_step() for _ in range(steps)]
    weights = b"".join(each.numpy(force=True).tobytes() for each in trainer.learner.parameters)
    losses, norms = ([each[name] for each in metrics] for name in ("loss", "grad_norm"))
    return {"losses": losses, "norms": norms, "weights": hashlib.sha256(weights).hexdigest()}


def precision_record(device, precision, text):
    return nano_record(device, MIXED_STEPS, text, precision=precision)


def counts_record(device, rows):
    """The GPU's counters over a steady step of nano, both the trainer's and the benchmark's."""
    sys.path.append(str(ROOT / "benchmarks"))
    sizes, workload = map(importlib.import_module, ("sizes", "workloads.gpt"))
    size = ",".join(map(str, sizes.SIZES["nano"]._replace(batch=rows)))

    def count(step):
        # The first step makes the optimizer's state, so the second is the first to run beside it.
        step(), step()
        before = _core.gpu_counters(device)
        step()
        return {name: total - before[name] for name, total in _core.gpu_counters(device).items()}

    with tempfile.TemporaryDirectory() as folder:
        of_trainer = count(nano_trainer(device, folder, batch_size=rows)._take_step)
    return {"counts": {"trainer": of_trainer, "benchmark": count(workload.training_step(tg, size, device))}}


def gpt2_record(device):
    """Steps on one short row. Its ids span the vocabulary, so that they fall in each window of the embedding."""
    tg.manual_seed(0)
    model, settings = Transformer(architecture("gpt2", 50_257)).to(device), Settings(lr=1e-5, warmup_steps=0)
    learner = Learner(model, optimizer_for(model, settings), NextToken(model), settings)
    ids = np.random.default_rng(0).permutation(np.linspace(0, 50_256, GPT2_TOKENS + 1).astype(np.int64))[None]
    record = {"losses": [], "norms": [], "parameters": sum(each.numel() for each in learner.parameters)}
    for step in range(1, GPT2_STEPS + 1):
        gradient = learner.gradient([as_part(Batch(ids[:, :-1].copy(), ids[:, 1:].copy()))], step)
        learner.apply(step)
        record["losses"].append(gradient.loss)
        record["norms"].append(gradient.norm)
    return record


def judge_nano(on_cpu, first, second):
    gap = np.abs(np.subtract(first["losses"], on_cpu["losses"])).max()
    start, *_, end = first["losses"]
    summary = f"{len(first['losses'])} steps, loss {start:.3f} to {end:.3f}, within {gap:.1e} of the CPU's"
    if not gap <= LOSS_TOLERANCE:
        raise Failed(f"{summary}, where {LOSS_TOLERANCE} is allowed")
    if first != second:
        raise Failed(f"{summary}, but two runs differ")
    return f"{summary}; two runs have the same bits"


def judge_mixed(full, mixed):
    """Both runs are on one adapter, so equal weights would mean that nothing was rounded to 16 bits."""
    ours, theirs = mixed["losses"][-1], full["losses"][-1]
    summary = f"after {len(mixed['losses'])} steps the loss is {ours:.4f} in mixed precision, and {theirs:.4f} in f32"
    if mixed["weights"] == full["weights"]:
        raise Failed(f"{summary}, with the same bits: the precision did not take effect")
    if not abs(ours - theirs) <= MIXED_TOLERANCE:
        raise Failed(f"{summary}, where {MIXED_TOLERANCE} between them is allowed")
    return summary


def judge_counts(counts):
    """Raises unless each kind of step keeps to its budget."""
    summary = "; ".join(
        f"{name}: {each['dispatches']} dispatches, {each['submissions']} submissions" for name, each in counts.items()
    )
    for name, each in counts.items():
        if beyond := [f"{each[what]} {what}" for what, allowed in BUDGET.items() if each[what] not in allowed]:
            raise Failed(f"{summary}. The {name}'s step has {' and '.join(beyond)}")
    return summary


def recorded(log, function, *arguments, **variables):
    """What the function returns in a process of its own, with the adapter's description if it ran on one."""
    call = json.dumps([function.__name__, *arguments])
    status, output = log.python("-m", __name__, call, cwd=HERE.parent, **variables)
    if status:
        raise Failed(last_line(output))
    return json.loads(output.rpartition("record ")[2].splitlines()[0])


def _fastest_adapter(log):
    """The variables for a real GPU, or else for the newer lavapipe, which runs these several times as fast."""
    return {} if tg.best_device().type == "gpu" else only_driver(conda_lavapipe(log))


def counts(log, options):
    variables, summaries = _fastest_adapter(log), []
    for limits in ("adapter", "default"):
        found = recorded(log, counts_record, "gpu", Settings.batch_size, **variables, TAPEGRAD_GPU_LIMITS=limits)
        summaries.append(f"At {limits} limits, {judge_counts(found['counts'])}")
    return f"{found['adapter']}. {'. '.join(summaries)}"


def nano(log, options):
    variables, text = _fastest_adapter(log), options.text and str(options.text.resolve())
    records = [recorded(log, nano_record, device, options.steps, text, **variables) for device in ("cpu", "gpu", "gpu")]
    return f"{records[1]['adapter']}: {judge_nano(*records)}"


def mixed(log, options):
    variables, text = _fastest_adapter(log), options.text and str(options.text.resolve())
    records = [recorded(log, precision_record, "gpu", each, text, **variables) for each in ("float32", "mixed")]
    return f"{records[1]['adapter']}: {judge_mixed(*records)}"


def gpt2(log, options):
    variables = _fastest_adapter(log) | {"TAPEGRAD_GPU_LIMITS": "default"}
    on_cpu, found = (recorded(log, gpt2_record, device, **variables) for device in ("cpu", "gpu"))
    if found["binding_bytes"] != 2**27:
        raise Failed(f"the configuration did not take effect: a binding holds {found['binding_bytes']} bytes")
    gap = np.abs([np.divide(found[name], on_cpu[name]) - 1 for name in ("losses", "norms")]).max()
    summary = (
        f"{found['adapter']}: {found['parameters']:,} parameters in 128 MiB bindings, loss {found['losses'][0]:.3f} to "
        f"{found['losses'][-1]:.3f}; losses and gradient norms within {gap:.1e} of the CPU's, relatively"
    )
    if not gap <= GPT2_TOLERANCE:
        raise Failed(f"{summary}, where {GPT2_TOLERANCE} is allowed")
    return summary


if __name__ == "__main__":
    name, device, *rest = json.loads(sys.argv[1])
    record = globals()[name](device, *rest)
    if device == "gpu":
        adapter = tg.gpu.devices()[0]
        record["adapter"] = adapter.driver if adapter.kind == "software" else adapter.name
        record["binding_bytes"] = _core.gpu_facts(device)["max_binding_bytes"]
    print("record", json.dumps(record))
