"""Measures tapegrad beside NumPy, PyTorch and JAX, and prints Markdown tables with each row's target."""

import argparse
import json
import re
import shutil
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import tapegrad as tg
from harness import Bench
from sections import SECTIONS
from sizes import SIZE_HELP, sizes_of
from tables import MET, MISSED, UNMEASURED, WRONG, Table

AVX2_SUFFIX = "/avx2"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = ", ".join(name + " (only if named)" * (not section.by_default) for name, section in SECTIONS.items())
    add("words", nargs="*", metavar="SECTION|SIZE", help=f"sections: {names}. GPT sizes: {SIZE_HELP}")
    add("--peers", default=sys.executable, metavar="PYTHON", help="the Python that has PyTorch, or JAX and Optax")
    add("-k", dest="pattern", default="", metavar="REGEX", help="only the cases whose names match")
    add("--threads", type=int, default=tg.get_num_threads(), help="for every library (default: %(default)s)")
    add("--gpu", default="gpu", metavar="gpu:N", help="the adapter for gpu, replay and tilings (default: the best)")
    add("--text", metavar="FILE", help="what learning trains on (default: the Python language reference)")
    add("--instructions", metavar="FILE", help="what tuning trains on: JSON or JSON Lines, as Alpaca's or GSM8K's")
    add("--alone", action="store_true", help="tapegrad only, without even NumPy")
    add("--avx2", action="store_true", help="hold every library to AVX2")
    add("--no-compile", action="store_true", help="leave out torch.compile, which needs a C++ compiler")
    add("--rounds", type=int, default=5, help="turns that each library takes at a case (default: %(default)s)")
    add("--scale", type=float, default=1, help="multiplies the length of every turn")
    add("--json", type=Path, metavar="FILE", help="keep the raw results here, replacing only the cases that are run")
    add("--report", action="store_true", help="measure nothing: print the tables of the --json file")
    arguments = parser.parse_intermixed_args()
    arguments.sections = [word for word in arguments.words if word in SECTIONS]
    arguments.sizes = [word for word in arguments.words if word not in SECTIONS]
    for size in arguments.sizes:
        try:
            sizes_of(size)
        except ValueError:
            parser.error(f"{size!r} is neither a section ({', '.join(SECTIONS)}) nor a size ({SIZE_HELP})")
    try:
        arguments.pattern = re.compile(arguments.pattern, re.IGNORECASE)
    except re.error as error:
        parser.error(f"-k takes a regular expression: {error}")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    if not shutil.which(arguments.peers):
        parser.error(f"--peers: there is no Python at {arguments.peers}")
    if not arguments.report and any(SECTIONS[name].on_gpu for name in arguments.sections):
        usable = [str(adapter.device) for adapter in tg.gpu.devices()]
        arguments.gpu = "gpu:0" if arguments.gpu == "gpu" else arguments.gpu
        if arguments.gpu not in usable:
            parser.error(f"there is no {arguments.gpu}. The GPUs here: {', '.join(usable) or 'none'}")
    if arguments.report and not (arguments.json and arguments.json.exists()):
        parser.error("--report needs --json with the file of an earlier run")
    return arguments


def describe(bench: Bench, on_gpu: bool) -> str:
    devices = [bench.gpu] * on_gpu + ["cpu"]
    code = (
        "import tapegrad._run.cli.devices as d, tapegrad as tg; "
        f"print(*(d.describe(tg.device(name)) for name in {devices}), sep='; ')"
    )
    versions = {"tapegrad": tg.__version__, "NumPy": np.__version__}
    versions |= {name: bench.peer_versions.get(package) for name, package in (("PyTorch", "torch"), ("JAX", "jax"))}
    libraries = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    rounds = f"{bench.rounds} round{'s' * (bench.rounds > 1)}"
    return f"{bench.tapegrad.evaluate(code)}; {libraries}. Medians and ranges of {rounds}."


def show(key: str, record: dict[str, Any]) -> dict[str, str]:
    """Prints a section, and returns its row of the summary."""
    section = SECTIONS[key.removesuffix(AVX2_SUFFIX)]
    title = section.title + ", held to AVX2" * key.endswith(AVX2_SUFFIX)
    tables = [table for table in section.report(record["cases"]) if table.rows]
    print(f"## {title}", record["setting"], *(table.markdown() for table in tables), sep="\n\n", end="\n\n", flush=True)
    verdicts = Counter(row.get("Verdict") for table in tables for row in table.rows)
    counts = {"Met": verdicts[MET], "Missed": verdicts[MISSED], "Wrong": verdicts[WRONG]}
    counts["Not measured"] = verdicts[UNMEASURED]
    return {"Section": title} | {heading: str(count or "") for heading, count in counts.items()}


def measure(arguments: argparse.Namespace, records: dict[str, Any]) -> list[dict[str, str]]:
    settings = (
        "peers",
        "threads",
        "sizes",
        "pattern",
        "rounds",
        "scale",
        "avx2",
        "alone",
        "gpu",
        "text",
        "instructions",
    )
    bench = Bench(**{name: getattr(arguments, name) for name in settings}, compiled=not arguments.no_compile)
    if not bench.alone and not bench.pytorch:
        print("PyTorch is not installed here: name a Python that has it with --peers.", file=sys.stderr)
    defaults = ["gpt"] if arguments.sizes else [name for name, section in SECTIONS.items() if section.by_default]
    summary = []
    for name in arguments.sections or defaults:
        began = time.perf_counter()
        if not (cases := SECTIONS[name].measure(bench)):
            continue
        print(f"  {name} took {time.perf_counter() - began:.0f} s", file=sys.stderr)
        key, setting = name + AVX2_SUFFIX * bench.avx2, describe(bench, SECTIONS[name].on_gpu)
        # Figures from another machine, thread count or version do not belong in the same table.
        earlier = records[key]["cases"] if records.get(key, {}).get("setting") == setting else {}
        records[key] = {"setting": setting, "cases": earlier | cases}
        if arguments.json:
            arguments.json.parent.mkdir(parents=True, exist_ok=True)
            arguments.json.write_text(json.dumps(records) + "\n", encoding="utf-8")
        summary.append(show(key, {"setting": setting, "cases": cases}))
    return summary


def main() -> None:
    # A pipe on Windows would otherwise get a legacy code page.
    sys.stdout.reconfigure(encoding="utf-8")
    arguments = parse()
    records = json.loads(arguments.json.read_bytes()) if arguments.json and arguments.json.exists() else {}
    if arguments.report:
        chosen = arguments.sections or SECTIONS
        summary = [show(key, record) for key, record in records.items() if key.removesuffix(AVX2_SUFFIX) in chosen]
    else:
        summary = measure(arguments, records)
    if not summary:
        sys.exit("No case matches.")
    if len(summary) > 1:
        print("## Summary", Table("Rows that met their targets:", summary).markdown(), sep="\n\n")
    if any(row["Wrong"] for row in summary):
        sys.exit("A result differs from the peer's by more than the tolerance.")


if __name__ == "__main__":
    main()
