"""What every check uses: a log, commands that write to it, and the drivers and tools that it fetches."""

import os
import platform
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORK = ROOT / ".gpus"
TOOLS, LOGS, SHADERS, HOT = (WORK / name for name in ("tools", "logs", "shaders", "hot"))
PACKAGES = ("mesa-lavapipe=26.2", "spirv-tools", "glslang")

_installing = threading.Lock()


class Failed(Exception):
    """The check ran, and found a fault."""


class CannotRun(Exception):
    """This machine lacks something that the check needs."""


@dataclass(frozen=True)
class Log:
    path: Path

    def run(self, *command, cwd=ROOT, **variables):
        """The command's status and output, which joins the log as it comes."""
        # A variable left over in the shell must not change what a check means.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TAPEGRAD_GPU_")}
        environment = inherited | {"NODEVICE_SELECT": "1"} | {name: str(value) for name, value in variables.items()}
        with self.path.open("ab") as file:
            start = file.tell()
            status = subprocess.run(command, cwd=cwd, env=environment, stdout=file, stderr=file).returncode
        with self.path.open("rb") as file:
            file.seek(start)
            return status, file.read().decode(errors="replace")

    def python(self, *arguments, **variables):
        return self.run(sys.executable, *arguments, **variables)


def last_line(output):
    return ["no output", *output.strip().splitlines()][-1].strip()


def conda_tools(log):
    """The folder that has `PACKAGES`, which are installed the first time."""
    stamp, wanted = TOOLS / "packages.txt", " ".join(PACKAGES)
    with _installing:
        if not stamp.exists() or stamp.read_text() != wanted:
            if not shutil.which("micromamba"):
                raise CannotRun(f"it needs micromamba, to install {wanted}")
            status, output = log.run("micromamba", "create", "-qy", "-p", TOOLS, "-c", "conda-forge", *PACKAGES)
            if status:
                raise CannotRun(f"micromamba could not install {wanted}: {last_line(output)}")
            stamp.write_text(wanted)
    return TOOLS


def system_driver(name):
    folder = Path("/usr/share/vulkan/icd.d")
    for manifest in (folder / f"{name}_icd.{platform.machine()}.json", folder / f"{name}_icd.json"):
        if manifest.exists():
            return manifest
    raise CannotRun(f"the system lacks Mesa's {name} driver: apt install mesa-vulkan-drivers libvulkan1")


def _backported(log, folder, *packages):
    """Unpacks Debian 12's backports of these, and changes nothing of the system's."""
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("lists/partial", "sources"):
        (folder / name).mkdir(parents=True)
    _, mirrors = log.run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Codename: bookworm")
    if not mirrors.split():
        raise CannotRun("apt knows no mirror of Debian: apt update")
    (folder / "sources" / "backports.list").write_text(f"deb {mirrors.split()[0]} bookworm-backports main\n")
    places = {"Etc::SourceList": os.devnull, "Etc::SourceParts": folder / "sources", "State::Lists": folder / "lists"}
    apt = ("apt-get", "-qq", f"-oDir::Cache={folder}", *(f"-oDir::{name}={place}" for name, place in places.items()))
    for words in (["update"], ["download", *(f"{name}/bookworm-backports" for name in packages)]):
        status, output = log.run(*apt, *words, cwd=folder)
        if status:
            raise CannotRun(f"apt-get {words[0]} failed: {last_line(output)}")
    for package in folder.glob("*.deb"):
        if log.run("dpkg", "--extract", package, folder / "unpacking")[0]:
            raise CannotRun(f"dpkg could not unpack {package.name}")
    (folder / "unpacking" / "usr").rename(folder / "usr")


def recent_radv(log):
    """The variables for a RADV that has cooperative matrices, which Debian 12's is too old for."""
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        return only_driver(system_driver("radeon"))
    if not (usr := WORK / "radv" / "usr").exists():
        _backported(log, usr.parent, "mesa-vulkan-drivers", "libdrm2", "libdrm-amdgpu1")
    libraries = next(usr.glob("lib/*/libvulkan_radeon.so")).parent
    return only_driver(next(usr.glob("share/vulkan/icd.d/radeon_icd*.json"))) | {"LD_LIBRARY_PATH": libraries}


def system_lavapipe(log):
    return system_driver("lvp")


def conda_lavapipe(log):
    return next(conda_tools(log).glob("share/vulkan/icd.d/lvp_icd*.json"))


def only_driver(manifest):
    """The variables that hide every other, from old loaders and new."""
    return {"VK_DRIVER_FILES": manifest, "VK_ICD_FILENAMES": manifest, "TAPEGRAD_BACKEND": "vulkan"}
