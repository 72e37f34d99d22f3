"""Is a GPU right, and how fast is it? Runs the tests and the benchmarks against a deadline, and writes one report."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import tapegrad as tg
from gpu_matrix.selection import FILES
from gpu_matrix.tools import ROOT
from tapegrad._selftest import survey
from tapegrad._selftest.supervisor import Part

# Each holds a device of its own.
MOST_TEST_PROCESSES = 8
MOST_THREADS = 16


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("gpu-report.md"), metavar="FILE", help="(default: %(default)s)")
    add("--seconds", type=float, default=560, help="the deadline (default: %(default)s)")
    add("--peers", default=sys.executable, metavar="PYTHON", help="the Python that has PyTorch")
    add("--text", type=Path, metavar="FILE", help="what to train on (default: the Python language reference)")
    add("-k", dest="words", default="", metavar="WORDS", help="only the parts whose titles have these words")
    options = parser.parse_args()
    if options.text and not options.text.exists():
        parser.error(f"--text: there is no {options.text}")
    if not options.out.parent.is_dir():
        parser.error(f"--out: there is no folder {options.out.parent}")
    return options


def tests(seconds):
    """Compiling is most of their time, and a driver does that on one core."""
    count = min(tg.get_num_threads(), MOST_TEST_PROCESSES)
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", "gpu", *FILES]
    limit = ["-p", "gpu_matrix.selection", "--stop-after", f"{0.8 * seconds:.0f}"]
    return [[*pytest, *limit, "--share", index, count] for index in range(count)]


def parts(options):
    # A virtual environment's Python is a link, and must stay one.
    peers = Path(options.peers).absolute() if Path(options.peers).exists() else options.peers

    def bench(title, weight, *words):
        command = [sys.executable, ROOT / "benchmarks" / "compare.py", "--peers", peers, "--rounds", 3, *words]
        return Part(title, weight, lambda _: [command])

    counts = [count for count in (1, 2, 4, 8, MOST_THREADS) if count <= tg.get_num_threads()]
    check, *training = survey.correctness("gpu", options.text)
    # A benchmark prints only at its end, so each target is a part of its own.
    return [
        check,
        Part("As many of the GPU's tests as fit", 5, tests),
        *training,
        bench("Square products", 2, "gpu", "-k", "^(square|float16) .* NN$"),
        bench("The nano and gpt2 steps", 3, "gpu", "-k", "^(nano|gpt2)$"),
        bench("A LoRA step", 3, "gpu", "-k", "LoRA"),
        survey.profile("gpu"),
        bench("Matmul tilings", 2, "tilings", "-k", "^(square|skinny|narrow|batched) .* N[NT]$"),
        bench("Other products, and the fused ops", 2.5, "gpu", "-k", r"^(?!square|float16|LoRA|.* T[NT]$).* "),
        *(bench(f"The CPU, threads: {n}", 0.4, "gpt", "nano", "baby", "--alone", "--threads", n) for n in counts),
    ]


def main():
    options = parse()
    if not (chosen := [part for part in parts(options) if options.words.lower() in part.title.lower()]):
        sys.exit(f"-k: the parts are {'; '.join(part.title for part in parts(options))}")
    sys.exit(not survey.write(chosen, options.out, options.seconds))


if __name__ == "__main__":
    main()
