"""Q4_K_M beside bf16 on a small published model; and the memory of LoRA on large ones, with random weights."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from harness import Bench, Contender, Section, progress
from tables import Measurements, Table, figure, judged, median, spread

from .finetune import GREEDY, MODEL, STEP, TOKENS

NARROW, BLOCKS = "bf16", "Q4_K_M"
# The most gigabytes that a run may take.
LIMITS = {"4B": 4, "8B": 7}
CONTEXT, RANK, LAYERS = 1024, 8, 36
WRITER = Path(__file__).parents[1] / "workloads" / "random_gguf.py"


def measure_speed(bench: Bench) -> Measurements:
    contenders = [bench.tapegrad.variant(NARROW), bench.tapegrad.variant(BLOCKS, quantize="q4_k_m")]
    return bench.compare([[STEP]], contenders, seconds=2) | bench.compare([[GREEDY]], contenders, seconds=2)


def report_speed(found: Measurements) -> list[Table]:
    def rows(case: str, heading: str, show) -> list[dict[str, str]]:
        return [
            {
                "Weights": name,
                heading: spread(list(map(show, each["seconds"]))),
                "Peak MB": figure(each["peak_mb"] or 0),
            }
            for name, each in found[case].items()
        ]

    tables, ratios = [], {case: median(each[BLOCKS]) / median(each[NARROW]) for case, each in found.items()}
    if ratio := ratios.get(STEP.name):
        narrow, blocks = rows(STEP.name, "Seconds", lambda seconds: seconds)
        blocks |= {"Time": f"{ratio:.2f}x"} | judged("1.1x", ratio <= 1.1)
        tables.append(Table(f"A rank-8 LoRA step on the attention of {MODEL}, at batch 4 x 128.", [narrow, blocks]))
    if ratio := ratios.get(GREEDY.name):
        narrow, blocks = rows(GREEDY.name, "Tokens a second", lambda seconds: TOKENS / seconds)
        blocks |= {"Speed-up": f"{1 / ratio:.2f}x"} | judged("1.5x", 1 / ratio >= 1.5)
        caption = f"{TOKENS} greedy tokens of {MODEL}. Its rows are no multiple of 256, so most of it is Q5_0."
        tables.append(Table(caption, [narrow, blocks]))
    return tables


def _run(contender: Contender, *arguments: str | Path) -> tuple[str, float]:
    """What it prints, and its peak in gigabytes, which counts the pages that it maps."""
    command = [contender.python, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=contender.environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{contender.name} failed: its error is above")
    return output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _tune(contender: Contender, size: str, layers: int, folder: Path) -> dict:
    _run(contender, WRITER, size, model := folder / "model.gguf", str(layers))
    # Enough for a few rows, and one to validate on.
    letters = np.random.default_rng(0).choice(list("abcdefgh "), 24 * CONTEXT)
    (text := folder / "text.txt").write_text("".join(letters), encoding="utf-8")
    command = ["-m", "tapegrad", "train", text, "--from", model, "--out", folder / "run", "--device", "cpu"]
    # Only a second step runs beside the optimizer's state.
    command += [f"--lora-rank={RANK}", f"--context={CONTEXT}", "--batch-size=1", "--steps=2"]
    number, unit = re.search(r"memory +about ([\d.,]+) (\w)B", _run(contender, *command, "--dry-run")[0]).groups()
    _, peak = _run(contender, *command)
    lines = map(json.loads, (folder / "run" / "metrics.jsonl").read_bytes().splitlines())
    return {
        **{"layers": layers, "file_gb": model.stat().st_size / 1e9, "peak_gb": peak},
        "predicted_gb": float(number.replace(",", "")) / (1 if unit == "G" else 1000),
        "tokens_per_s": [line["tokens_per_s"] for line in lines if line.get("tokens_per_s")][-1],
    }


def measure_large(bench: Bench) -> Measurements:
    found: Measurements = {}
    for size in LIMITS:
        if bench.wants(case := f"Qwen3-{size}"):
            progress(case)
            with tempfile.TemporaryDirectory() as folder:
                layers = min(LAYERS, max(2, round(LAYERS * bench.scale)))
                found[case] = {BLOCKS: _tune(bench.tapegrad, size, layers, Path(folder))}
    return found


def report_large(found: Measurements) -> list[Table]:
    rows = []
    for case, by_contender in found.items():
        each, limit = by_contender[BLOCKS], LIMITS[case.removeprefix("Qwen3-")]
        is_whole = each["layers"] == LAYERS
        row = {"Model": case if is_whole else f"{case}, {each['layers']} layers", "File GB": f"{each['file_gb']:.2f}"}
        row |= {"Peak GB": f"{each['peak_gb']:.2f}", "Dry run GB": f"{each['predicted_gb']:.2f}"}
        row |= {"Tokens a second": figure(each["tokens_per_s"])}
        rows.append(row | (judged(f"{limit} GB", each["peak_gb"] < limit) if is_whole else {}))
    caption = (
        f"`tapegrad train` with rank-{RANK} LoRA on every linear layer, for two steps on a row of {CONTEXT:,} tokens. "
        "The weights are random Q4_K_M blocks in the real shapes, and the peak counts the file's mapped pages."
    )
    return [Table(caption, rows)]


SPEED = Section("Quantised weights", measure_speed, report_speed, by_default=False)
LARGE = Section("LoRA on large quantised models", measure_large, report_large, by_default=False)
