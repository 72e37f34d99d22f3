"""Several hosts on one Linux machine: network namespaces on a switch of their own, each with its own folder and core.

It needs root and iproute2.
"""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

# The prefix of an Open MPI 5 for every test to use in place of MPICH.
CHOSEN_OPEN_MPI = os.environ.get("TAPEGRAD_TEST_OPEN_MPI") or None
_INSTALLED = Path(__file__).parents[1] / ".openmpi"
# For what compares the two: that, or the one of .ci/install.
OPEN_MPI = CHOSEN_OPEN_MPI or (str(_INSTALLED) if _INSTALLED.exists() else None)
MPICH = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
# Hosts reach nothing but each other, so every set of them can have the same addresses.
SUBNET = "10.0.0"
# It acts when its input closes, and so even if its parent is killed.
JANITOR = """read -r _
folder=$1
shift
for space; do ip netns pids "$space" | xargs -r kill -KILL; ip netns delete "$space"; done 2>/dev/null
rm -rf "$folder"
"""


class Unavailable(Exception):
    """This machine cannot make hosts."""


def _run(command):
    return subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout


def _script(path, text):
    path.write_text(f"#!/bin/sh -e\n{text}\n")
    path.chmod(0o755)


class Host:
    """`folder` is its working directory. Every host sees its own at one and the same path."""

    def __init__(self, name, space, switch, folder):
        self.name, self.space, self._switch, self.folder = name, space, switch, folder

    def traffic(self):
        """The bytes that it has sent, and received, with their headers."""
        (link,) = json.loads(_run(f"ip -n {self.space} -json -statistics link show eth0"))
        return link["stats64"]["tx"]["bytes"], link["stats64"]["rx"]["bytes"]

    def processes(self):
        return [int(each) for each in _run(f"ip netns pids {self.space}").split()]

    def kill(self):
        for process in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)

    def cut(self):
        """Its packets vanish at the switch, so that neither end is told."""
        _run(f"ip -n {self._switch} link set to-{self.name} nomaster")

    def mend(self):
        _run(f"ip -n {self._switch} link set to-{self.name} master switch")


class Hosts:
    """A context manager, and a sequence of hosts named a, b and so on. `megabits` is each link's rate, each way."""

    def __init__(self, count, megabits=None):
        self._count, self._megabits = count, megabits

    def __getitem__(self, index):
        return self._hosts[index]

    def __enter__(self):
        if sys.platform != "linux":
            raise Unavailable("only Linux has network namespaces")
        if missing := [tool for tool in ("ip", "tc", "unshare", "taskset") if not shutil.which(tool)]:
            raise Unavailable(f"{' and '.join(missing)} must be installed, from iproute2 and util-linux")
        if not (MPICH or CHOSEN_OPEN_MPI):
            raise Unavailable("this Python has no MPICH: pip install mpich")
        with contextlib.ExitStack() as stack:
            self._root = Path(tempfile.mkdtemp(prefix="hosts-"))
            switch, names = f"tapegrad-{secrets.token_hex(4)}", "abcdefgh"[: self._count]
            self._hosts = [Host(name, f"{switch}-{name}", switch, self._root / name) for name in names]
            janitor = ["sh", "-c", JANITOR, "janitor", self._root, *(host.space for host in self), switch]
            stack.enter_context(subprocess.Popen(janitor, stdin=subprocess.PIPE, start_new_session=True))
            try:
                self._wire(switch)
                self._furnish(switch)
                _run(f"{self._root}/ssh a true")
            except subprocess.CalledProcessError as error:
                raise Unavailable(f"`{shlex.join(error.cmd)}` failed: {error.stderr.strip()}") from error
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def _wire(self, switch):
        _run(f"ip netns add {switch}")
        _run(f"ip -n {switch} link add switch up type bridge")
        for number, host in enumerate(self, 1):
            port = f"to-{host.name}"
            _run(f"ip netns add {host.space}")
            _run(f"ip -n {switch} link add {port} up master switch type veth peer name eth0 netns {host.space}")
            _run(f"ip -n {host.space} address add {SUBNET}.{number}/24 dev eth0")
            _run(f"ip -n {host.space} link set eth0 up")
            _run(f"ip -n {host.space} link set lo up")
            for space, device in [(host.space, "eth0"), (switch, port)] if self._megabits else []:
                _run(
                    f"tc -n {space} qdisc add dev {device} root tbf rate {self._megabits}mbit burst 128kb latency 50ms"
                )

    def _furnish(self, switch):
        """Writes the script that stands in for ssh."""
        root, cores = self._root, sorted(os.sched_getaffinity(0))
        for folder in (root / "home", *(host.folder for host in self)):
            folder.mkdir()
        addresses = "".join(f"{SUBNET}.{number} {host.name}\n" for number, host in enumerate(self, 1))
        (root / "names").write_text(f"127.0.0.1 localhost\n{addresses}")
        cases = " ".join(f"{host.name}) core={cores[at % len(cores)]};;" for at, host in enumerate(self))
        _script(
            root / "ssh",
            f"""while [ "${{1#-}}" != "$1" ]; do shift; done
case $1 in {cases} esac
exec taskset -c $core ip netns exec {switch}-$1 unshare --uts {root}/login "$@" """,
        )
        # `ip netns exec` has given it mounts of its own.
        _script(
            root / "login",
            f"""hostname $1
mount --bind {root}/names /etc/hosts
mount --bind {root}/$1 {root}/home
cd {root}/home
shift
exec sh -c "$*" """,
        )

    def write(self, name, text):
        """Gives every host a copy of a file."""
        for host in self:
            (host.folder / name).write_text(text, encoding="utf-8")

    def _mpiexec(self, names, prefix):
        """The launcher's words, and its variables."""
        ssh, listed = f"{self._root}/ssh", ",".join(names)
        if prefix:
            words = f"{prefix}/bin/mpiexec --allow-run-as-root -n {len(names)} --host {listed} --bind-to none"
            words += (
                f" --prtemca plm_ssh_agent {ssh} --prtemca plm_ssh_no_tree_spawn 1 --mca pml ob1 --mca btl tcp,self"
            )
            return words.split(), {"MPI4PY_LIBMPI": f"{prefix}/lib/libmpi.so"}
        words = f"{MPICH} -launcher ssh -launcher-exec {ssh} -hosts {listed} -ppn 1"
        return words.split(), {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}

    def start(self, *arguments, on=None, open_mpi=CHOSEN_OPEN_MPI, **variables):
        """Runs Python with these arguments as one rank on each host, or on those named, from the first of them.

        On one host it is a plain process. Without the prefix of an Open MPI, the launcher is MPICH's.
        """
        names = list(on or (host.name for host in self))
        launcher, needed = self._mpiexec(names, open_mpi) if len(names) > 1 else ([], {})
        own = {"OMP_NUM_THREADS": "1", "TAPEGRAD_CACHE": f"{self._root}/home/.cache"}
        command = shlex.join(["exec", *launcher, sys.executable, *map(str, arguments)])
        return subprocess.Popen(
            [self._root / "ssh", names[0], command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env=os.environ | own | needed | variables,
        )
