"""Times the GPT step on tapegrad and on each installed peer, beside NumPy's matmul rate.

Every measurement is a process of its own, and the libraries take turns, so that they meet the same noise.
"""

import argparse
import ctypes.util
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import tapegrad as tg
from tapegrad._cli.devices import describe
from workload import SIZES, sizes_of

HERE = Path(__file__).parent


class Contender(NamedTuple):
    name: str
    command: list[str | Path]
    variables: dict[str, str]


def version_of(python: str, *packages: str) -> str | None:
    """The first package's version, if that Python has them all."""
    code = f"import {', '.join(packages)}; print({packages[0]}.__version__)"
    return subprocess.run([python, "-c", code], capture_output=True, text=True).stdout.strip() or None


def contenders(peers: str, compiled: bool) -> list[Contender]:
    found = [Contender(f"tapegrad {tg.__version__}", [sys.executable, HERE / "gpt_step.py", "tapegrad"], {})]
    if version := version_of(peers, "torch"):
        eager: list[str | Path] = [peers, HERE / "gpt_step.py", "torch"]
        found.append(Contender(f"PyTorch {version}", eager, {}))
        # PyTorch's tuning guide recommends this allocator.
        if sys.platform == "linux" and (tcmalloc := ctypes.util.find_library("tcmalloc_minimal")):
            found.append(Contender("PyTorch, tcmalloc", eager, {"LD_PRELOAD": tcmalloc}))
        if compiled:
            found.append(Contender("torch.compile", [*eager, "--compile"], found[-1].variables))
    if version := version_of(peers, "jax", "optax"):
        found.append(Contender(f"JAX {version}", [peers, HERE / "gpt_step_jax.py"], {"JAX_PLATFORMS": "cpu"}))
    return found


def run(command: list[str | Path], variables: dict[str, str]) -> Any:
    # These two pin an old OpenBLAS kernel on some machines, which would understate NumPy.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    result = subprocess.run(command, capture_output=True, text=True, env=environment | variables)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def compare(size: str, entrants: list[Contender], rounds: int, seconds: float) -> None:
    rates, reports = [], {entrant.name: [] for entrant in entrants}
    for _ in range(rounds):
        rates.append(run([sys.executable, HERE / "matmul_rate.py"], {}))
        for name, command, variables in entrants:
            reports[name].append(run([*command, size, "--seconds", str(seconds)], variables))
    rate, ours = statistics.median(rates), reports[entrants[0].name][0]["losses"]
    print(f"\n`{size}`, with a matmul rate of {rate:.0f} GFLOP/s ({min(rates):.0f} to {max(rates):.0f}):\n")
    print(f"| Library | Step, ms | Range | Of the matmul rate | Peak MB | Largest loss difference |\n{'|---' * 6}|")
    for name, runs in reports.items():
        times = [report["ms"] for report in runs]
        median = statistics.median(times)
        difference = max(abs(a - b) for a, b in zip(ours, runs[0]["losses"], strict=True))
        share = sizes_of(size).flop / median / 1e6 / rate
        cells = (
            name,
            f"{median:.4g}",
            f"{min(times):.4g} to {max(times):.4g}",
            f"{share:.0%}",
            runs[0]["peak_mb"],
            f"{difference:.0e}",
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sizes", nargs="*", default=["micro", "nano"], help=f"of {', '.join(SIZES)} (default: micro nano)"
    )
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="the Python that has PyTorch or JAX")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which needs a C++ compiler")
    # Many short rounds, so that a burst of noise from a neighbour falls on every library alike.
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each measurement")
    arguments = parser.parse_args()
    entrants = contenders(arguments.peers, not arguments.no_compile)
    print(f"{describe(tg.device('cpu'))}. Medians of {arguments.rounds} rounds.")
    if len(entrants) == 1:
        print("No peer is installed: name a Python that has PyTorch, or JAX and Optax, with --peers.")
    for size in arguments.sizes:
        compare(size, entrants, arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
