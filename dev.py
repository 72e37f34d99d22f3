"""Builds tapegrad into .venv, then trains, tests, lints or benchmarks. Needs only Python 3.11+, pip and Rust.

python dev.py train [ARG...]   `tapegrad train`, by default on text that comes with Python
python dev.py test [ARG...]    the Rust tests, then pytest with any arguments
python dev.py quick [ARG...]   pytest without the slow tests and the GPU's
python dev.py gpus [ARG...]    the GPU tests on each driver, subgroup width and set of limits
python dev.py lint             rustfmt, clippy, rustdoc, ruff, mypy and stubtest
python dev.py bench [ARG...]   benchmarks/compare.py
python dev.py report [ARG...]  tests and benchmarks on a real GPU, within ten minutes, into one file
python dev.py bundle [ARG...]  that report as one file to run on a machine with no network
python dev.py build            only the build
"""

import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / ("python.exe" if os.name == "nt" else "python")
ENV = {**os.environ, "VIRTUAL_ENV": str(VENV), "PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"}
OTHER_CRATES = [ROOT / "benchmarks" / "crates", ROOT / "tests" / "gpu_matrix" / "translate"]
LAVAPIPE = ["mesa-vulkan-drivers", "libvulkan1"]


def run(*command: str | Path, cwd: Path = ROOT, check: bool = True, **variables: str) -> int:
    status = subprocess.run(command, cwd=cwd, env={**ENV, **variables}, check=False).returncode
    if status and check:
        sys.exit(status)
    return status


def pip_install(*arguments: str | Path) -> None:
    own_pip = (BIN / "pip").exists() or (BIN / "pip.exe").exists()
    pip = (PYTHON, "-m", "pip") if own_pip else (sys.executable, "-m", "pip", "--python", PYTHON)
    run(*pip, "install", "--quiet", "--disable-pip-version-check", *arguments)


def build() -> None:
    if not shutil.which("cargo"):
        sys.exit("Rust is not installed, or cargo is not on PATH: see https://rustup.rs")
    if not PYTHON.exists():
        # Debian's Python comes without ensurepip; the outer pip then does the installing.
        has_ensurepip = subprocess.run([sys.executable, "-c", "import ensurepip"], capture_output=True).returncode == 0
        venv.create(VENV, with_pip=has_ensurepip, symlinks=os.name != "nt")
    lock, installed = ROOT / "requirements.lock", VENV / "requirements.lock"
    if not installed.exists() or installed.read_bytes() != lock.read_bytes():
        print("Installing the Python tools into .venv", flush=True)
        pip_install("-r", lock)
        shutil.copy(lock, installed)
    print("Building tapegrad. The first time takes a few minutes.", flush=True)
    pip_install("--no-build-isolation", "--no-deps", "--editable", ROOT)


def has_adapter() -> bool:
    return run(PYTHON, "-c", "import tapegrad, sys; sys.exit(not tapegrad.gpu.is_available())", check=False) == 0


def test(*arguments: str) -> None:
    if sys.platform == "linux" and not has_adapter() and shutil.which("apt-get") and os.geteuid() == 0:
        print("No GPU adapter: installing lavapipe, a software Vulkan driver", flush=True)
        run("apt-get", "update", "-qq", check=False)
        install = ("apt-get", "install", "-y", "-qq", "--no-install-recommends", *LAVAPIPE)
        run(*install, check=False, DEBIAN_FRONTEND="noninteractive")
    # In release mode and for the whole workspace, to share the wheel's build.
    # A missing adapter is reported by the tests themselves.
    cargo_test = ("cargo", "test", "--release", "--locked", "--workspace")
    run(*cargo_test)
    # AVX-512's lanes and tiles, and the bfloat16 dot product, on whatever CPU this is.
    emulated = ("--features", "tapegrad-kernels/emulated-avx512")
    run(*cargo_test, *emulated, "--test", "plain_loops", "--test", "layers", "--test", "bfloat16_products")
    run(PYTHON, "-m", "pytest", *arguments)


def lint() -> None:
    for workspace in (ROOT, *OTHER_CRATES):
        run("cargo", "fmt", "--all", "--check", cwd=workspace)
    whole = ("--workspace", "--locked", "--features", "tapegrad/serde")
    run("cargo", "clippy", *whole, "--all-targets", "--", "-D", "warnings")
    run("cargo", "doc", *whole, "--no-deps", RUSTDOCFLAGS="-D warnings")
    for crate in OTHER_CRATES:
        run("cargo", "clippy", "--locked", "--", "-D", "warnings", cwd=crate)
    run(PYTHON, "-m", "ruff", "check")
    run(PYTHON, "-m", "ruff", "format", "--check")
    for platform in ("linux", "darwin", "win32"):
        run(PYTHON, "-m", "mypy", "--platform", platform, "--cache-dir", ROOT / ".mypy_cache" / platform)
    run(PYTHON, "-m", "mypy.stubtest", "tapegrad._core", "--allowlist", ROOT / "tests" / "stubtest_allowlist.txt")


def main() -> None:
    task, *arguments = sys.argv[1:] or [""]
    if task not in ("train", "test", "quick", "gpus", "lint", "bench", "report", "bundle", "build"):
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"tapegrad needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    build()
    if task == "train":
        # The trainer handles Ctrl-C itself: it saves, and then ends.
        signal.signal(signal.SIGINT, lambda *_: None)
        run(PYTHON, "-m", "tapegrad", "train", *arguments, cwd=Path.cwd())
    elif task == "bench":
        run(PYTHON, ROOT / "benchmarks" / "compare.py", *arguments, cwd=Path.cwd())
    elif task == "test":
        test(*arguments)
    elif task == "quick":
        run(PYTHON, "-m", "pytest", "-m", "not slow and not gpu", *arguments)
    elif task == "gpus":
        run(PYTHON, ROOT / "tests" / "gpu_matrix", *arguments, cwd=Path.cwd())
    elif task in ("report", "bundle"):
        run(PYTHON, ROOT / "tests" / "gpu_report" / f"{task}.py", *arguments, cwd=Path.cwd())
    elif task == "lint":
        lint()


if __name__ == "__main__":
    main()
