"""`tapegrad as-torch`, in new virtual environments, with a real pip and a folder of wheels for an index."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tapegrad as tg
from tapegrad._standin.distribution import METADATA, SITE, VERSION
from tapegrad._torch.boilerplate import _VERSION

pytestmark = pytest.mark.slow


class Environment:
    """It borrows tapegrad, numpy and pip from the one that runs the tests."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "my env"
        venv.create(self.home, symlinks=os.name != "nt")
        paths = sysconfig.get_paths("venv", vars={"base": self.home, "platbase": self.home})
        self.site, self.python = Path(paths["purelib"]), Path(paths["scripts"]) / "python"
        self.settings = self.home / ("pip.ini" if os.name == "nt" else "pip.conf")
        (self.site / "borrowed.pth").write_text("\n".join(str(Path(each.__file__).parents[1]) for each in (tg, np)))
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "PYTHON"))}

    def run(self, *arguments, status=0, **variables):
        command, variables = [self.python, *arguments], self.variables | variables
        result = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=300)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def as_torch(self, *flags, **options):
        return self.run("-m", "tapegrad", "as-torch", *flags, **options)

    def install(self, *packages, **options):
        pytest.importorskip("pip")
        return self.run("-m", "pip", "install", "--no-index", "--find-links", self.folder, *packages, **options)

    def offer(self, name, version, *needs):
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        with zipfile.ZipFile(self.folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", f"__version__ = {version!r}")
            folder = f"{name}-{version}.dist-info"
            wheel.writestr(f"{folder}/METADATA", metadata + "".join(f"Requires-Dist: {need}\n" for need in needs))
            wheel.writestr(f"{folder}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{folder}/RECORD", "")

    def version(self, name):
        return self.run("-c", f"import {name}; print({name}.__version__)").strip()

    def files(self):
        return {path for path in self.home.rglob("*") if path.name != "__pycache__"}


@pytest.fixture
def new(tmp_path):
    if importlib.util.find_spec("torch"):
        pytest.skip("the new environment would borrow this one's torch too")
    return Environment(tmp_path)


def test_the_metadata_that_is_shipped_has_the_version_that_torch_gives():
    assert f"\nVersion: {VERSION}\n" in (SITE / METADATA / "METADATA").read_text() and str(_VERSION) == VERSION


def test_torch_means_tapegrad_until_that_is_undone(new):
    before = new.files()
    assert "did not mean" in new.as_torch("--undo")
    assert "now means" in new.as_torch() and "now means" in new.as_torch()
    code = """if True:
        import importlib.metadata as metadata, importlib.util, sys
        assert importlib.util.find_spec("torch") and "tapegrad" not in sys.modules
        from torch.nn.functional import relu
        import torch, tapegrad
        assert relu is tapegrad.nn.functional.relu and torch.Tensor is tapegrad.Tensor
        assert metadata.packages_distributions()["torch"] == ["torch"]
        assert all(file.locate().exists() for file in metadata.files("torch"))
        print(metadata.version("torch"), torch.__version__)
    """
    assert new.run("-c", code).split() == [VERSION, VERSION]
    assert "no longer means" in new.as_torch("--undo")
    assert new.files() == before


def test_pip_takes_an_older_package_and_not_a_newer_torch(new):
    new.offer("torch", "9.0")
    new.offer("vision", "1.0", "torch==2.13.0")
    new.offer("vision", "2.0", "torch>=9")
    new.offer("zoo", "1.0", "vision", "torch")
    new.as_torch()
    new.install("--upgrade", "zoo", "torch")
    assert (new.version("torch"), new.version("vision")) == (VERSION, "1.0")
    assert VERSION in new.install("torch==9.0", status=1)


def test_pip_uninstalls_all_of_it(new):
    pytest.importorskip("pip")
    before = new.files()
    new.as_torch()
    assert new.version("torch") == VERSION
    new.run("-m", "pip", "uninstall", "--yes", "torch")
    assert new.files() == before


def test_the_users_pip_settings_stay(new):
    new.settings.write_text("[global]\ntimeout = 9\n")
    assert f"\npip install torch=={VERSION} PACKAGE" in new.as_torch()
    new.as_torch("--undo")
    assert new.settings.read_text() == "[global]\ntimeout = 9\n"

    new.settings.unlink()
    new.as_torch()
    new.settings.write_text(new.settings.read_text() + "compile = no\n")
    new.as_torch("--undo")
    assert new.settings.read_text() == "[install]\ncompile = no\n"


def test_the_real_one_replaces_it_and_then_it_refuses(new):
    new.offer("torch", "9.0")
    new.as_torch()
    new.install("torch==9.0", PIP_CONFIG_FILE=os.devnull)
    assert new.version("torch") == "9.0" and not new.settings.exists()
    before = new.files()
    assert "tapegrad: the real PyTorch is installed, at " in new.as_torch(status=1)
    assert "did not mean" in new.as_torch("--undo") and new.files() == before


def test_a_real_one_that_is_put_beside_it_wins_and_survives_the_undoing(new):
    new.as_torch()
    (new.site / "torch").mkdir()
    (new.site / "torch/__init__.py").write_text("__version__ = '9.0'")
    assert new.version("torch") == "9.0" and "the real PyTorch is installed" in new.as_torch(status=1)
    new.as_torch("--undo")
    assert new.version("torch") == "9.0" and "the real PyTorch is installed" in new.as_torch(status=1)


def test_it_refuses_outside_an_environment(new):
    before = new.files()
    code = "import sys, tapegrad._run.cli as cli; sys.base_prefix = sys.prefix; sys.exit(cli.main(['as-torch']))"
    assert "is in no virtual or conda environment" in new.run("-c", code, status=1) and new.files() == before
    (new.home / "conda-meta").mkdir()
    assert "now means" in new.run("-c", code)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on the size of files")
def test_a_failure_leaves_nothing(new):
    before = new.files()
    code = """if True:
        import resource, sys, tapegrad._run.cli as cli, tapegrad._standin.environment
        resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))
        sys.exit(cli.main(["as-torch"]))
    """
    assert "torch.py: File too large" in new.run("-B", "-c", code, status=1) and new.files() == before


def test_a_variable_makes_cuda_mean_the_gpu(new, gpu):
    new.as_torch()
    code = "import torch; print(torch.cuda.is_available() and torch.ones(1).cuda().is_cuda)"
    assert new.run("-c", code, TAPEGRAD_CUDA=gpu).startswith("True\n") and new.run("-c", code) == "False\n"
