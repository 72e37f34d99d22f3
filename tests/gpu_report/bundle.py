"""Makes one file that runs report.py on a Linux machine with no network: `python3 gpu-report.pyz`.

It is made on Debian or Ubuntu, for a machine with the same kind of processor and a C library at least as new.
"""

import argparse
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipapp
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TEST_TOOLS = ("pytest", "hypothesis", "gguf")
# Vulkan's loader, and GLVND's, through which NVIDIA's Vulkan driver starts where there is no display.
LOADERS = ("libvulkan1", "libegl1", "libgl1", "libgles2", "libglvnd0", "libglx0", "libopengl0")


def parse():
    parser = argparse.ArgumentParser(prog="dev.py bundle", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=ROOT / "dist" / "gpu-report.pyz", metavar="FILE", help="(default: %(default)s)")
    add("--python", default="3.12", metavar="3.N", help="the other machine's (default: %(default)s)")
    add("--wheel", type=Path, metavar="FILE", help="tapegrad's (default: a release build of this checkout)")
    add("--text", type=Path, metavar="FILE", help="what to train on (default: the Python language reference)")
    options = parser.parse_args()
    if not re.fullmatch(r"3\.\d+", options.python):
        parser.error("--python takes a version such as 3.12")
    for name in ("wheel", "text"):
        if (path := getattr(options, name)) and not path.is_file():
            parser.error(f"--{name}: there is no file {path}")
    if not shutil.which("apt-get"):
        parser.error("it needs apt-get, to fetch the Vulkan loader")
    return options


def run(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def built_wheel(scratch):
    # The interpreter that pip's builds name, so that nothing is compiled again.
    base = Path(sys._base_executable).resolve()
    run(sys.executable, "-m", "maturin", "build", "--release", "--interpreter", base, "--out", scratch)
    return next(scratch.glob("*.whl"))


def add_packages(folder, wheel, python):
    """Installed where a virtual environment has them, so that the other machine needs no pip."""
    site = folder / "lib" / f"python{python}" / "site-packages"
    # pip reads the lock's markers by this Python and not by the other, so those lines are left out.
    pins = [line for line in (ROOT / "requirements.lock").read_text(encoding="utf-8").splitlines() if ";" not in line]
    (constraints := folder / "constraints.txt").write_text("\n".join(pins), encoding="utf-8")
    target = ("--target", site, "--python-version", python, "--only-binary", ":all:", "--no-compile")
    run(sys.executable, "-m", "pip", "install", *target, "--constraint", constraints, wheel, *TEST_TOOLS)
    # Both name this machine's folders.
    shutil.rmtree(site / "bin")
    next(site.glob("tapegrad-*/direct_url.json")).unlink()


def add_loaders(folder, scratch):
    run("apt-get", "download", *LOADERS, cwd=scratch)
    for package in scratch.glob("*.deb"):
        run("dpkg", "--extract", package, scratch)
    (folder / "loaders").mkdir()
    for library in scratch.glob("usr/lib/*/*.so.?"):
        shutil.copy(library, folder / "loaders")


def add_sources(folder):
    for name in run("git", "ls-files", "-z", "tests", "benchmarks", "pyproject.toml").strip("\0").split("\0"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    shutil.copy(HERE / "unpack.py", folder / "__main__.py")


def main():
    options = parse()
    with tempfile.TemporaryDirectory() as folder_name, tempfile.TemporaryDirectory() as scratch_name:
        folder, scratch = Path(folder_name), Path(scratch_name)
        add_loaders(folder, scratch)
        add_packages(folder, options.wheel.resolve() if options.wheel else built_wheel(scratch), options.python)
        add_sources(folder)
        if options.text:
            (folder / "text").mkdir()
            shutil.copy(options.text, folder / "text")
        (folder / "target").write_text(f"Python {options.python} on Linux {platform.machine()}", encoding="utf-8")
        options.out.parent.mkdir(parents=True, exist_ok=True)
        zipapp.create_archive(folder, options.out, compressed=True)
    size = options.out.stat().st_size
    print(f"{options.out} has {size / 2**20:.1f} MiB. Run it there with: python3 {options.out.name}")


if __name__ == "__main__":
    main()
