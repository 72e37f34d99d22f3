"""Runs the GPU tests on each driver, subgroup width and set of limits, trains, and compiles the shaders."""

import argparse
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import tapegrad as tg
from gpu_matrix import amd, training, translation
from gpu_matrix.configurations import CONFIGURATIONS
from gpu_matrix.tools import HOT, LOGS, SHADERS, CannotRun, Failed, Log

TRAINING = {"counts": training.counts, "nano": training.nano, "gpt2": training.gpt2, "mixed": training.mixed}
# A stage's checks run side by side. Each stage needs what the one before it leaves.
STAGES = [
    {"amd": amd.check, "rdna3": amd.check_cooperative, **CONFIGURATIONS, **TRAINING},
    {"translate": translation.translate},
    {"compilers": translation.compile_translations},
]
CHECKS = {name: check for stage in STAGES for name, check in stage.items()}
PASSED, FAILED, NOT_RUN = "passed", "FAILED", "NOT RUN"


def parse():
    parser = argparse.ArgumentParser(prog="dev.py gpus", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)} (default: all)")
    add("-k", dest="keywords", default="", metavar="EXPRESSION", help="only the tests that match, as for pytest")
    add("--quick", action="store_true", help="what CI runs: a sample of the tests, and no training")
    add("--text", type=Path, metavar="FILE", help="what nano trains on (default: the Python language reference)")
    add("--steps", type=int, default=100, help="how many steps nano takes (default: %(default)s)")
    add("--jobs", type=int, default=tg.get_num_threads(), help="checks at a time (default: %(default)s)")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in CHECKS]:
        parser.error(f"there is no check {unknown[0]!r}. They are {', '.join(CHECKS)}")
    if options.text and not options.text.exists():
        parser.error(f"--text: there is no {options.text}")
    if options.steps < 2 or options.jobs < 1:
        parser.error("--steps must be at least 2, and --jobs at least 1")
    options.names = options.names or (["amd", *CONFIGURATIONS, "translate"] if options.quick else list(CHECKS))
    return options


def run(name, options):
    log, began = Log(LOGS / f"{name}.log"), time.monotonic()
    log.path.write_bytes(b"")
    try:
        result, detail = PASSED, CHECKS[name](log, options)
    except (Failed, CannotRun) as error:
        result, detail = FAILED if isinstance(error, Failed) else NOT_RUN, str(error)
    if result == FAILED:
        print(*log.path.read_text(errors="replace").splitlines()[-40:], sep="\n", file=sys.stderr)
    print(f"{name}: {result}. Its log is {log.path}", file=sys.stderr)
    return name, result, f"{time.monotonic() - began:.0f}", detail


def main():
    options, rows = parse(), []
    if CONFIGURATIONS.keys() & options.names:
        # Variants of older shaders would be translated too.
        for folder in (SHADERS, HOT):
            shutil.rmtree(folder, ignore_errors=True)
    for folder in (LOGS, SHADERS):
        folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        for stage in STAGES:
            rows += pool.map(lambda name: run(name, options), [name for name in stage if name in options.names])
    print("\n| Check | Result | Seconds | Detail |\n|---|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")
    sys.exit(any(result != PASSED for _, result, *_ in rows))


if __name__ == "__main__":
    main()
