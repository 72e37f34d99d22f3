"""Matmul, the fused ops, and GPT and LoRA steps on a GPU, beside PyTorch on the same one."""

import json
import math
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace

import tapegrad as tg
from harness import Bench, Case, Contender, Section, progress
from tables import (
    OURS,
    TOLERANCE,
    UNMEASURED,
    Measurement,
    Measurements,
    Table,
    difference,
    figure,
    judged,
    median,
    times,
)

from .gpt import step_case
from .matmul import FORMS, USUAL_SIZES, layer_shapes
from .ops import fused_cases

LORA = "LoRA step"
# The least speed, as a share of PyTorch's on the GPU.
TARGETS = {"square 4096x4096x4096 NN": 0.7, "float16 4096x4096x4096 NN": 0.5, "nano": 1, "gpt2": 1 / 1.5, LORA: 1 / 1.5}
HOST_TARGETS = {"nano": 2e-3}

# (m, k, n), or (batch, m, k, n). Narrow ones have bfloat16 weights.
SHAPES = {
    "square": [(1024, 1024, 1024), (4096, 4096, 4096)],
    "batched": [(48, 64, 64, 64), (48, 1024, 64, 1024), (4096, 8, 8, 8)],
    "skinny": [(1, 768, 3072), (1, 768, 50257), (8, 4096, 4096), (4096, 4096, 8), (64, 65536, 64)],
    "narrow": [(1, 2048, 8192), (16, 2048, 8192), (1024, 2048, 8192)],
}
SOFTWARE_SHAPES = {
    "square": [(128, 128, 128)],
    "batched": [(6, 16, 16, 16)],
    "skinny": [(1, 128, 512)],
    "narrow": [(16, 128, 256)],
}
# Two results that are rounded to float16 may be a unit apart.
HALF_TOLERANCE = 2**-10
# The sizes of SmolLM2-135M. The weights are random, so that no network is needed.
LLAMA = {"vocabulary": 49_152, "layers": 30, "heads": 9, "kv_heads": 3, "width": 576, "mlp_width": 1536}
SOFTWARE_LLAMA = {"vocabulary": 64, "layers": 1, "heads": 2, "kv_heads": 1, "width": 64, "mlp_width": 128}
NO_GPU_FIGURE = "**A software adapter: these times are no GPU figures.** "

FIND_GPU = """
import json, torch
found = None
if torch.cuda.is_available():
    found = "cuda", f"{'ROCm' if torch.version.hip else 'CUDA'} ({torch.cuda.get_device_name()})"
elif torch.backends.mps.is_available():
    found = "mps", "MPS"
elif hasattr(torch, "xpu") and torch.xpu.is_available():
    found = "xpu", f"XPU ({torch.xpu.get_device_name()})"
print(json.dumps(found))
"""
NO_TF32 = {"NVIDIA_TF32_OVERRIDE": "0", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0"}


def is_software(bench: Bench) -> bool:
    return tg.gpu.devices()[tg.device(bench.gpu).index].kind == "software"


def ours_on_gpu(bench: Bench) -> Contender:
    return bench.tapegrad.variant(OURS, device=bench.gpu)


def queued(case: Case, **options: str) -> Case:
    arguments = {"workload": case.workload, "arguments": case.arguments, **options}
    return replace(case, workload="workloads.gpu:queued", arguments=arguments)


def products(bench: Bench) -> Iterator[list[Case]]:
    """Each shape, in all its forms."""
    software = is_software(bench)
    kinds = {} if bench.sizes else SOFTWARE_SHAPES if software else SHAPES
    named = [(kind, shape) for kind, shapes in kinds.items() for shape in shapes]
    layers = layer_shapes(bench.sizes or (("micro",) if software else USUAL_SIZES))
    for kind, shape in [*named, *layers]:
        *batch, m, k, n = shape
        name, sizes = f"{kind} {'x'.join(map(str, shape))}", {"m": m, "k": k, "n": n}
        if kind == "narrow":
            yield [Case(f"{name} NT", "workloads.ops:narrow_linear", sizes, checks=1)]
        else:
            sizes["batch"] = batch
            yield [Case(f"{name} {form}", "workloads.ops:matmul", sizes | {"form": form}, checks=1) for form in FORMS]


def _half_products(software: bool) -> list[Case]:
    return [
        Case(f"float16 {n}x{n}x{n} NN", "workloads.ops:half_matmul", dict.fromkeys("mkn", n), checks=1)
        for n in ((128,) if software else (1024, 4096))
    ]


def _lora_step(folder: str, software: bool) -> Case:
    """Writes the model that it tunes."""
    llama = {"norm": "rms", "positions": "rope", "activation": "silu", "gated": True, "fused_qkv": False}
    config = tg.models.TransformerConfig(context=128, **llama, **SOFTWARE_LLAMA if software else LLAMA)
    tg.manual_seed(0)
    tg.models.save(tg.models.Transformer(config), folder, dtype=tg.bfloat16)
    return Case(LORA, "workloads.finetune:lora_step", {"model": folder, "rank": 8, "shape": (4, 128)})


def shape_of(product: str) -> list[int]:
    return [int(size) for size in product.split()[1].split("x")]


def _peer(bench: Bench) -> list[Contender]:
    """PyTorch on a GPU. Failing that, a CPU still serves to check the results."""
    if bench.alone:
        return []
    if not bench.pytorch:
        return [bench.tapegrad.variant("The CPU", device="cpu")]
    if found := json.loads(bench.pytorch[0].evaluate(FIND_GPU).splitlines()[-1]):
        return [bench.pytorch[0].variant(f"PyTorch on {found[1]}", NO_TF32, device=found[0])]
    progress("this PyTorch finds no GPU through CUDA, ROCm, MPS or XPU, so it runs on the CPU")
    return [bench.pytorch[0].variant("PyTorch on the CPU", device="cpu")]


def measure(bench: Bench) -> Measurements:
    software, both = is_software(bench), [ours_on_gpu(bench), *_peer(bench)]

    def compare(part: str, groups: Iterable[list[Case]], contenders: list[Contender] = both) -> Measurements:
        """In processes of its own, so that nothing else holds the GPU's memory."""
        cases = ([queued(case) for case in group] for group in groups)
        measured = bench.compare(cases, contenders, 0.5 if part == "step" else 0.04)
        for by_contender in measured.values():
            for contender in contenders:
                hardware = contender.options["device"] != "cpu" and not (contender.name == OURS and software)
                by_contender[contender.name] |= {"part": part, "hardware": hardware}
        return measured

    found = compare("matmul", [*products(bench), [] if bench.sizes else _half_products(software)])
    found |= compare("ops", [] if bench.sizes else fused_cases(1 if software else None))
    for size in bench.sizes or (("nano",) if software else ("nano", "gpt2")):
        found |= compare("step", [[step_case(size)]])
    if not bench.sizes and bench.wants(LORA):
        lacks_peft = bench.pytorch and not bench.peer("PyTorch", "torch", "transformers", "peft")
        with tempfile.TemporaryDirectory() as folder:
            found |= compare("step", [[_lora_step(folder, software)]], both[:1] if lacks_peft else both)
    return found


def caveat(found: Measurements) -> str:
    return NO_GPU_FIGURE * any(not by_contender[OURS]["hardware"] for by_contender in found.values())


def _pair(by_contender: dict[str, Measurement]) -> tuple[Measurement, list[Measurement]]:
    return by_contender[OURS], [each for name, each in by_contender.items() if name != OURS]


def _share(by_contender: dict[str, Measurement]) -> float | None:
    """Our speed as a share of the peer's, if both ran on a real GPU."""
    ours, peers = _pair(by_contender)
    shares = [median(peer) / median(ours) for peer in peers if peer["hardware"] and ours["hardware"]]
    return min(shares, default=None)


def _judged(found: Measurements, case: str, target: str = "", met: bool | None = None) -> dict[str, str]:
    tolerance = HALF_TOLERANCE if case.startswith("float16") else TOLERANCE
    return judged(target, met, difference(*_pair(found[case])), tolerance)


def _rows(found: Measurements, part: str) -> Iterator[dict[str, str]]:
    for case, by_contender in found.items():
        ours, peers = _pair(by_contender)
        if ours["part"] != part:
            continue
        row, share = {"Case": case} | {name: times(each) for name, each in by_contender.items()}, _share(by_contender)
        if part == "matmul":
            rates = (2e-9 * math.prod(shape_of(case)) / median(each) for each in (ours, *peers))
            row["GFLOP/s"] = " / ".join(map(figure, rates))
        if part == "step":
            row["Host, ms"] = times({"seconds": ours["host_seconds"]})
            row["Submissions"] = f"{ours['submissions']:g}"
        row |= {"Dispatches": f"{ours['dispatches']:g}", "Speed-up": f"{share:.2f}x" if share else ""}
        yield row | _judged(found, case)


def _target_rows(found: Measurements) -> Iterator[dict[str, str]]:
    for case, least in TARGETS.items():
        row = {"Case": case, "Measure": "Speed-up over PyTorch on the GPU"}
        if case in found and (share := _share(found[case])):
            yield row | {"Found": f"{share:.2f}x"} | _judged(found, case, f"{least:.2f}x", share >= least)
        else:
            yield row | {"Found": "", "Difference": "", "Target": f"{least:.2f}x", "Verdict": UNMEASURED}
    for case, most in HOST_TARGETS.items():
        row, target = {"Case": case, "Measure": "Host time a step"}, f"{most * 1e3:g} ms"
        if case in found:
            host = statistics.median(found[case][OURS]["host_seconds"])
            yield row | {"Found": f"{figure(host * 1e3)} ms"} | _judged(found, case, target, host < most)
        else:
            yield row | {"Target": target, "Verdict": UNMEASURED}


def report(found: Measurements) -> list[Table]:
    captions = {
        "matmul": "Products in ms, in float32 unless named. A shape is m x k x n, after any batch, and T marks an "
        "operand that is stored transposed. A narrow one has bfloat16 weights, which PyTorch is given in float32.",
        "ops": "Fused ops, in ms. A backward pass is timed without its forward pass.",
        "step": "A training step, in ms, until its loss has been read. The host's time is what the calling thread "
        "spends on queueing it. LoRA has rank 8 on the attention of a random Llama, at batch 4 x 128.",
    }
    tables = [Table(caveat(found) + caption, list(_rows(found, part))) for part, caption in captions.items()]
    targets = "The targets. A speed-up needs a real GPU under both libraries; host time needs none."
    return [*tables, Table(targets, list(_target_rows(found)))]


SECTION = Section("The GPU", measure, report, by_default=False, on_gpu=True)
