"""The bundle's __main__. It unpacks into an environment of its own, runs report.py there, and leaves nothing behind.

The Python that runs it is left as it is, and serves as the peer if it has PyTorch.
"""

import ctypes
import os
import platform
import signal
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

# Where containers are often given NVIDIA's driver, and no loader looks.
NVIDIA = Path("/usr/local/nvidia/share")
MANIFESTS = {
    "VK_DRIVER_FILES": NVIDIA / "vulkan/icd.d/nvidia_icd.json",
    "__EGL_VENDOR_LIBRARY_FILENAMES": NVIDIA / "glvnd/egl_vendor.d/10_nvidia.json",
}


def environment(loaders):
    """With the bundle's loaders where the system has none of its own."""
    for library in list(loaders.iterdir()):
        try:
            ctypes.CDLL(library.name)
        except OSError:
            continue
        library.unlink()
    path = os.pathsep.join(filter(None, (os.environ.get("LD_LIBRARY_PATH"), str(loaders))))
    manifests = {name: str(file) for name, file in MANIFESTS.items() if file.exists()}
    return manifests | dict(os.environ) | {"LD_LIBRARY_PATH": path}


def main():
    with zipfile.ZipFile(sys.argv[0]) as bundle, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        version, folder = "{}.{}".format(*sys.version_info), Path(name)
        here, wanted = f"Python {version} on {platform.system()} {platform.machine()}", bundle.read("target").decode()
        if here != wanted:
            sys.exit(f"This bundle is for {wanted}, and this is {here}. Make another: dev.py bundle --python {version}")
        venv.create(folder, symlinks=True)
        bundle.extractall(folder)
        text = [word for file in folder.glob("text/*") for word in ("--text", file)]
        command = [folder / "bin/python", folder / "tests/gpu_report/report.py", "--peers", sys.executable, *text]
        # The report handles Ctrl-C itself, and needs its files until it has.
        signal.signal(signal.SIGINT, lambda *_: None)
        variables = environment(folder / "loaders") | {"TAPEGRAD_CACHE": str(folder / "cache")}
        return subprocess.run([*command, *sys.argv[1:]], env=variables).returncode


if __name__ == "__main__":
    sys.exit(main())
