"""Starting ranks on this machine with a real mpiexec."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from hosts import CHOSEN_OPEN_MPI as OPEN_MPI
from hosts import MPICH

ON_RANKS = Path(__file__).with_name("ranks")


def mpiexec():
    if OPEN_MPI:
        return f"{OPEN_MPI}/bin/mpiexec"
    found = MPICH or shutil.which("mpiexec")
    if not (found and importlib.util.find_spec("mpi4py")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("These tests need mpi4py and an mpiexec")
    return found


def start(*programs, cwd=None, **variables):
    """Each program is a number of ranks, and then Python's arguments."""
    command = [mpiexec()]
    if OPEN_MPI:
        command += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "sm,self"]
        variables["MPI4PY_LIBMPI"] = f"{OPEN_MPI}/lib/libmpi.so"
    for ranks, *arguments in programs:
        command += ["-n", str(ranks), sys.executable, *map(str, arguments), ":"]
    environment = {name: value for name, value in (os.environ | {"OMP_NUM_THREADS": "1"} | variables).items() if value}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command[:-1], encoding="utf-8", cwd=cwd, env=environment, **pipes)


def finish(job):
    try:
        stdout, stderr = job.communicate(timeout=600)
    finally:
        job.kill()
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def run(*programs, check=True, **options):
    result = finish(start(*programs, **options))
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def pytest_on(ranks, *arguments, **options):
    """Has every rank run the same tests of tests/ranks/, since a launch for each would be slow."""
    command = ["-m", "pytest", "-xq", "-p", "no:cacheprovider", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        # Left to themselves, the ranks would race to number, and to clear out, the same temporary folders.
        programs = ([1, *command, f"--basetemp={Path(folder, str(rank))}"] for rank in range(ranks))
        result = run(*programs, cwd=ON_RANKS, **options)
    assert result.stdout.count(" passed") == ranks, result.stdout
