"""The shim changes the process that it is in, so each test has its own."""

import multiprocessing
import os
import re
import subprocess
import sys
import textwrap
import venv
import zipfile
from pathlib import Path

import pytest

import tapegrad as tg
from helpers import python
from tapegrad._run.cli import main
from tapegrad._torch.boilerplate import _VERSION


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    """A folder of installed packages, with a PyTorch that must never be loaded."""
    monkeypatch.chdir(tmp_path)
    write("site-packages/torch/__init__.py", "IS_REAL = True")
    write("site-packages/torch/absent.py", "")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=os.pathsep)


def write(path, code):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(code), encoding="utf-8")


def launch(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)


def run(code, *flags, status=0):
    write("script.py", code)
    result = launch("-m", "tapegrad", "run", *flags, "script.py")
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.slow
def test_every_form_of_import_gives_tapegrads_own_objects():
    run("""
        import importlib.util, pickle
        import torch.nn.functional as F
        import torch.utils.data
        from torch.utils.data.dataloader import DataLoader
        from torch.distributions.normal import Normal
        from torch.optim import lr_scheduler
        from torch.nn import *
        from torch import nn
        import tapegrad as tg

        assert not hasattr(torch, "IS_REAL") and torch.Tensor is tg.Tensor and torch.float is tg.float32
        assert Linear is nn.Linear is nn.modules.linear.Linear is tg.nn.Linear and DataParallel is nn.DataParallel
        assert torch.random.manual_seed is tg.manual_seed
        assert type(nn.MultiheadAttention(4, 1).out_proj) is nn.modules.linear.NonDynamicallyQuantizableLinear
        assert F is nn.functional and F.relu is tg.nn.functional.relu
        assert DataLoader is torch.utils.data.DataLoader is tg.utils.data.DataLoader
        assert Normal is tg.distributions.Normal and lr_scheduler.StepLR is tg.optim.lr_scheduler.StepLR
        assert {"zeros", "cuda", "autocast"} <= set(dir(torch))
        assert importlib.util.find_spec("torch").name == "torch" and importlib.util.find_spec("torch.optim.adamw")
        assert importlib.util.find_spec("torch.absent") is None
        assert type(pickle.loads(b"ctorch.nn.modules.linear\\nLinear\\n.")(1, 1)) is tg.nn.Linear
    """)


@pytest.mark.slow
def test_a_function_is_not_hidden_by_a_module_of_its_name():
    run("""
        import importlib, pkgutil, torch, tapegrad

        for found in pkgutil.walk_packages(tapegrad.__path__, "torch."):
            if "._" not in found.name:
                importlib.import_module(found.name)
        assert torch.autograd.gradcheck is tapegrad.autograd.gradcheck
        assert torch.utils.checkpoint.checkpoint is tapegrad.utils.checkpoint.checkpoint
    """)


def test_tapegrads_modules_gain_no_names():
    python("""
        import tapegrad as tg, tapegrad.nn.parallel, tapegrad.utils.data, tapegrad._standin

        install, modules = tg.install_as_torch, (tg, tg.nn, tg.utils, tg.utils.data)
        before = [set(vars(module)) for module in modules]
        install()
        install()
        import torch.cuda.amp, torch.nn.parallel, torch.utils.data.distributed, torch.utils.tensorboard
        torch.mine = torch.nn.mine = 1
        assert [set(vars(module)) for module in modules] == before
        assert tg.__version__ != torch.__version__
    """)


def test_it_refuses_once_the_real_one_is_imported():
    result = python("import torch, tapegrad; tapegrad.install_as_torch()", check=False)
    assert "RuntimeError: install_as_torch: the real PyTorch is already imported" in result.stderr


@pytest.mark.slow
def test_subprocesses_and_metadata_see_tapegrad(monkeypatch):
    write("site-packages/torch-2.9.0.dist-info/METADATA", "Name: torch\nVersion: 2.9.0")
    write("site-packages/sitecustomize.py", "import sys\nsys.customized = True")
    write(
        "child.py",
        """
        import importlib.metadata, sys, torch.nn, tapegrad
        print(torch.nn.Linear is tapegrad.nn.Linear, importlib.metadata.version("torch"), sys.customized, flush=True)
        """,
    )
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    result = run("""
        import importlib.metadata, os, subprocess, sys
        import child
        subprocess.run([sys.executable, "-c", "import os; os.system('python child.py')"], check=True)
        assert [found.version for found in importlib.metadata.distributions(path=["site-packages"])] == ["2.9.0"]
    """)
    assert result.stdout == f"True {_VERSION} True\n" * 2


@pytest.mark.slow
def test_a_python_without_tapegrad_says_so_and_runs_whatever_needs_no_torch():
    venv.create("other", symlinks=os.name != "nt")
    result = run("""
        import os, subprocess
        # The checkout may be on the path too.
        os.environ["PYTHONPATH"] = os.pathsep.join(os.environ["PYTHONPATH"].split(os.pathsep)[:2])
        other = "other/Scripts/python" if os.name == "nt" else "other/bin/python"
        print([subprocess.run([other, "-c", code]).returncode for code in ("import json", "import torch")])
    """)
    assert result.stdout == "[0, 1]\n" and re.search(r"ImportError: .*, which .*other.* does not have", result.stderr)


@pytest.mark.parametrize(
    ("module", "ending"), [("tool.part", ""), ("tool", "sys.exit(3)"), ("tool.part", "1 / 0"), ("tool.absent", "")]
)
@pytest.mark.slow
def test_a_module_runs_as_python_would_run_it(module, ending):
    code = f"""
        import atexit, sys
        from . import SEEN
        print(__name__, __file__, __spec__.name, __package__, SEEN, sys.argv, sys.path)
        atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
        {ending}
    """
    write("tool/__init__.py", "import sys\nSEEN = list(sys.argv)")
    write("tool/part.py", code)
    write("tool/__main__.py", code)
    command = ["-m", module, "-m", "--device", "cuda", "--", "-h"]
    ours, pythons = launch("-m", "tapegrad", "run", *command), launch(*command)
    assert (ours.returncode, ours.stdout, ours.stderr) == (pythons.returncode, pythons.stdout, pythons.stderr)


@pytest.mark.slow
def test_a_module_and_its_spawned_workers_get_tapegrad():
    write(
        "tool.py",
        """
        import multiprocessing, torch

        def version():
            return str(torch.__version__)

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(version(), pool.apply_async(version).get(60))
        """,
    )
    assert launch("-m", "tapegrad", "run", "-m", "tool").stdout == f"{_VERSION} {_VERSION}\n"


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.slow
def test_workers_have_the_shim(method):
    result = run(f"""
        import torch, torch.multiprocessing as mp
        from torch.utils.data import DataLoader

        class Squares:
            def __len__(self):
                return 4
            def __getitem__(self, index):
                assert not hasattr(torch, "IS_REAL")
                return torch.tensor(index) ** 2

        if __name__ == "__main__":
            context = mp.get_context({method!r})
            with context.Pool(1) as pool:
                print(pool.apply_async(Squares().__getitem__, (3,)).get(60).item())
            print([x.tolist() for x in DataLoader(Squares(), 2, num_workers=1, multiprocessing_context=context)])
    """)
    assert result.stdout == "9\n[[0, 1], [4, 9]]\n"


@pytest.mark.parametrize(
    "ending",
    ["", "sys.exit(3)", "sys.exit('why')", "open('absent')", "raise MemoryError", "helper.fail()", "def broken(:"],
)
@pytest.mark.slow
def test_a_script_runs_as_python_would_run_it(ending):
    write("folder/helper.py", "def fail():\n    raise ValueError('mine')")
    write(
        "folder/script.py",
        f"""
        import atexit, sys, helper
        print(__name__, __file__, __spec__, __package__, sys.argv, sys.path)
        atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
        {ending}
        """,
    )
    command = ["folder/script.py", "--", "-h", "--device", "cuda", "--version", "", "--lr=1", "-1"]
    ours, pythons = launch("-m", "tapegrad", "run", *command), launch(*command)
    assert (ours.returncode, ours.stdout, ours.stderr) == (pythons.returncode, pythons.stdout, pythons.stderr)


def test_a_missing_script_gets_a_short_message(capsys):
    assert main(["run", "absent.py"]) == 1
    assert capsys.readouterr().err.startswith("tapegrad: there is no script at absent.py")


@pytest.mark.slow
def test_what_is_missing_is_named():
    lines = run("""
        import torch
        for code in ("torch.nn.Absent", "torch._standin", "import torch.absent", "from torch.cuda import absent"):
            try:
                exec(code)
            except Exception as error:
                print(type(error).__name__, error)
    """).stdout.splitlines()
    assert lines == [
        "AttributeError module 'torch.nn' has no attribute 'Absent': tapegrad has no torch.nn.Absent",
        "AttributeError module 'torch' has no attribute '_standin': tapegrad has no torch._standin",
        "ModuleNotFoundError No module named 'torch.absent': tapegrad has no torch.absent",
        "ImportError cannot import name 'absent' from 'torch.cuda': tapegrad has no torch.cuda.absent",
    ]


@pytest.mark.parametrize(
    "need",
    [
        "import torch.absent",
        "from torch import absent",
        "import torch; torch.absent.load_library('_C.so')",
        "try:\n    import torch.absent\nexcept ImportError as error:\n    raise RuntimeError('no model') from error",
        "import ctypes; ctypes.CDLL('libtorch_absent.so')",
    ],
)
@pytest.mark.slow
def test_a_package_that_needs_pytorch_is_named(need):
    write("site-packages/vision/__init__.py", "from . import inner")
    write("site-packages/vision/inner.py", need)
    assert "vision needs the real PyTorch" in run("import vision", status=1).stderr.splitlines()[-1]


@pytest.mark.slow
def test_the_users_own_modules_are_not_blamed():
    write("mine.py", "import torch.absent")
    assert "real PyTorch" not in run("import mine", status=1).stderr


@pytest.mark.slow
def test_torchaudio_is_refused_unless_it_is_the_users_own_and_torchvision_is_not():
    write("site-packages/torchaudio/__init__.py", "")
    result = run("import importlib.util\nprint(importlib.util.find_spec('torchaudio'))\nimport torchaudio.io", status=1)
    assert result.stdout == "None\n" and "ModuleNotFoundError: torchaudio needs the real PyTorch" in result.stderr
    write("torchaudio.py", "print('mine')")
    write("site-packages/torchvision/__init__.py", "print('installed')")
    assert run("import torchaudio, torchvision").stdout == "mine\ninstalled\n"


def test_mixed_precision_for_an_absent_cuda_trains_in_float32_and_says_so():
    result = run("""
        import torch

        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
        torch.cuda.manual_seed_all(0)
        layer = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.ones_(layer.weight)
        model = torch.compile(torch.nn.DataParallel(layer))
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.25), torch.cuda.amp.GradScaler()
        with torch.cuda.amp.autocast(), torch.autocast("cpu"), torch.autocast("cpu", enabled=False):
            loss = model(torch.ones(1, 1)).sum()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        print(loss.dtype is torch.float32, layer.weight.item(), *model.state_dict(), torch.cuda.is_available())
    """)
    assert result.stdout == "True 0.75 module.weight False\n"
    assert re.findall(r"script.py:(\d+: UserWarning: .* disabled)", result.stderr) == [
        "9: UserWarning: CUDA is not available, so GradScaler is disabled",
        "10: UserWarning: CUDA is not available, so autocast is disabled",
    ]


@pytest.mark.slow
def test_compilers_return_their_argument_and_exporters_refuse():
    result = run(
        """
        import torch, torch.onnx, torch._inductor.config

        torch._dynamo.config.suppress_errors = True
        for compiler in (torch.compile, torch.compile(mode="default"), torch.jit.script, torch.compiler.disable()):
            assert compiler(print) is print
        torch.onnx.export(torch.nn.Linear(1, 1), torch.ones(1), "model.onnx")
        """,
        status=1,
    )
    assert "NotImplementedError: export: ONNX export needs the real PyTorch" in result.stderr


@pytest.mark.slow
def test_the_distributed_names_are_tapegrads_own():
    run("""
        import sys
        import torch.distributed as dist
        from torch.nn.parallel import DistributedDataParallel as DDP
        import tapegrad as tg

        assert dist.all_reduce is tg.distributed.all_reduce and DDP is tg.nn.parallel.DistributedDataParallel
        assert dist.is_available() and not dist.is_initialized() and not dist.is_nccl_available()
        assert "mpi4py" not in sys.modules
    """)


@pytest.mark.slow
def test_torch_saves_in_pytorchs_format_and_tapegrad_in_its_own():
    run("""
        import torch, tapegrad
        assert torch.serialization.save is torch.save
        torch.save({"x": torch.arange(3)}, "theirs.pt")
        tapegrad.save({"x": torch.arange(3)}, "ours.pt")
    """)
    with zipfile.ZipFile("theirs.pt") as archive:
        assert any(name.endswith("/data.pkl") for name in archive.namelist())
    assert not zipfile.is_zipfile("ours.pt")
    assert tg.load("theirs.pt")["x"].tolist() == tg.load("ours.pt")["x"].tolist() == [0, 1, 2]


def test_the_version_compares_by_number():
    assert _VERSION > "2.9" and _VERSION >= (2, 0) and _VERSION < "2.100.0" and _VERSION == "2.13"
    assert _VERSION != "nightly" and not _VERSION < "2.13.0" and _VERSION.split(".")[:2] == ["2", "13"]


# With --device


def test_cuda_means_the_gpu(gpu):
    result = run(
        """
        import time, torch, tapegrad as tg
        from torch import nn

        assert torch.cuda.is_available() and torch.cuda.device_count() == 1
        device, x = torch.device("cuda"), torch.ones(2)
        assert device == tg.device("gpu") == torch.accelerator.current_accelerator() and device.type == "cuda"
        assert "cuda" in str(device) and not x.is_cuda
        for moved in (
            *(x.to(name) for name in ("cuda", "cuda:0", device, torch.device("cuda", torch.cuda.current_device()), 0)),
            *(x.cuda(), x.pin_memory().cuda(0, non_blocking=True), x.type(torch.cuda.FloatTensor)),
            *(x.type(x.cuda().type()), torch.cuda.FloatTensor([1, 1]), torch.ones(2, device="cuda:0")),
        ):
            assert moved.is_cuda and isinstance(moved, torch.cuda.FloatTensor) and moved.tolist() == [1, 1]

        torch.cuda.manual_seed_all(3)
        own = torch.Generator(device="cuda").manual_seed(3)
        assert torch.equal(torch.rand(3, device="cuda"), torch.rand(3, device="cuda", generator=own))
        assert torch.cuda.get_device_name(0) == tg.gpu.devices()[0].name

        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        held = torch.cuda.memory_allocated()
        torch.zeros(2**20, device="cuda")
        end.record()
        torch.cuda.synchronize()
        assert start.elapsed_time(end) > 0 and torch.cuda.max_memory_allocated() >= held + 2**22
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        assert torch.cuda.memory_reserved() == torch.cuda.max_memory_allocated() == held
        try:
            torch.empty(2**40, device="cuda")
        except torch.cuda.OutOfMemoryError:
            print("no room")

        model, scaler = nn.DataParallel(nn.Linear(2, 1)), torch.amp.GradScaler("cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = (hidden := model(x)).sum()
        scaler.scale(loss).backward()
        assert loss.dtype is torch.float32 and hidden.dtype is torch.bfloat16 and model.module.weight.grad.is_cuda

        torch.save({"far": x.cuda(), "near": x}, "saved")
        for place, where in {None: [1, 0], "cuda": [1, 1], "cpu": [0, 0]}.items():
            assert [each.is_cuda for each in torch.load("saved", map_location=place).values()] == where
        assert not torch.load("saved", map_location={"cuda:0": "cpu"})["far"].is_cuda

        with torch.device("cuda"):
            assert torch.arange(2).is_cuda and nn.LSTM(1, 1).weight_ih_l0.is_cuda
        assert not torch.arange(2).is_cuda and not nn.Linear(1, 1).weight.is_cuda
        torch.set_default_device("cuda")
        assert torch.tensor([1]).is_cuda and nn.BatchNorm1d(1).running_mean.is_cuda and nn.Conv2d(1, 1, 1).bias.is_cuda
        assert torch.get_default_device() == device and not torch.zeros(1, device="cpu").is_cuda
        """,
        "--device",
        gpu,
    )
    assert result.stdout == "no room\n" and result.stderr.startswith("tapegrad: `cuda` means gpu:0 (")
    # The file is PyTorch's, so it says cuda, which means nothing in this process.
    assert tg.load("saved", map_location={"cuda:0": gpu})["far"].device == tg.device(gpu)


def test_workers_load_data_beside_the_gpu_and_a_spawned_one_reaches_it(gpu):
    code = """
        import torch, torch.multiprocessing as mp
        from torch.utils.data import DataLoader, TensorDataset

        def doubled(number):
            return torch.cuda.is_available(), (torch.tensor(number).cuda() * 2).item()

        if __name__ == "__main__":
            total = torch.zeros(2, device="cuda")
            for (x,) in DataLoader(TensorDataset(torch.arange(4.0)), 2, num_workers=2, pin_memory=True):
                total += x.cuda()
            with mp.get_context("spawn").Pool(1) as pool:
                print(total.tolist(), pool.apply_async(doubled, (3,)).get(200))
    """
    result = run(code, "--device", "gpu:0")
    assert result.stdout == "[2.0, 4.0] (True, 6)\n" and result.stderr.count("`cuda` means") == 1


def test_a_subprocess_has_the_same_gpu(gpu):
    write("child.py", "import torch\nprint(torch.ones(1).cuda().is_cuda)")
    result = run("import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])", "--device", gpu)
    assert result.stdout == "True\n"


@pytest.mark.slow
def test_the_variable_chooses_the_gpu_unless_the_flag_does(monkeypatch):
    code = "import os, torch\nprint(torch.cuda.is_available(), os.environ['TAPEGRAD_CUDA'])"
    monkeypatch.setenv("TAPEGRAD_CUDA", "1")
    assert run(code, status=1).stderr == "tapegrad: TAPEGRAD_CUDA must be gpu, gpu:N or cpu, but is '1'\n"
    assert run(code, "--device", "cpu").stdout == "False cpu\n"


@pytest.mark.slow
def test_without_the_flag_cuda_is_refused_and_a_missing_gpu_is_explained():
    code = "import torch\nprint(torch.cuda.is_available())\ntorch.ones(1).cuda()"
    result = run(code, status=1)
    assert result.stdout == "False\n" and "tapegrad has no CUDA" in result.stderr
    result = run(code, "--device", "gpu:99", status=1)
    assert not result.stdout and result.stderr.startswith("tapegrad: ") and "Traceback" not in result.stderr
