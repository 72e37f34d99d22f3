"""Instruction sets, threads, pools and the GPU's queue."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tapegrad as tg
from helpers import REPOSITORY, TESTS, assert_close, leaf, python
from tapegrad import _core
from tapegrad.models import Transformer, TransformerConfig
from tapegrad.nn import functional as F


class Stepper:
    def __init__(self, device, **sizes):
        tg.manual_seed(0)
        config = TransformerConfig(
            **{"vocabulary": 33, "context": 40, "layers": 1, "heads": 2, "width": 72, "dropout": 0.1, **sizes}
        )
        self.model = Transformer(config).to(device)
        self.optimizer = tg.optim.AdamW(self.model.parameters())
        self.ids = tg.tensor(np.random.default_rng(0).integers(0, 33, (7, config.context)), device=device)

    def step(self):
        loss = F.cross_entropy(self.model(self.ids).flatten(0, 1), self.ids.view(-1))
        loss.backward()
        tg.nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def bits(self):
        return [self.step() for _ in range(2)], [p.numpy(force=True).tobytes() for p in self.model.parameters()]


# PyTorch 2.13's first three losses, from the same script.
@pytest.mark.parametrize(
    ("size", "losses"), [("micro", [5.55661, 5.31171, 5.13165]), ("nano", [4.19786, 4.04854, 3.86660])]
)
@pytest.mark.slow
def test_the_reference_step_gives_pytorchs_losses(size, losses, device):
    command = [
        sys.executable,
        REPOSITORY / "benchmarks" / "gpt_step.py",
        "tapegrad",
        size,
        "--seconds",
        "0",
        "--device",
        device,
    ]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert report["losses"] == pytest.approx(losses, abs=3e-5)


@pytest.mark.parametrize("isa", [isa for isa in _core.available_isas() if isa != _core.active_isa()])
@pytest.mark.slow
def test_every_other_instruction_set_passes_the_op_tests(isa):
    assert python("from tapegrad import _core; print(_core.active_isa())", TAPEGRAD_ISA=isa).stdout.strip() == isa
    names = ("ops", "kernels", "cpu_kernels", "quantised_kernels", "transformer_ops", "optim")
    files = [next(TESTS.rglob(f"test_{name}.py")) for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-k", "not gpu", *files]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "TAPEGRAD_ISA": isa})
    assert result.returncode == 0, result.stdout


def test_an_unknown_instruction_set_is_refused():
    assert "this CPU runs only: " in python("import tapegrad", check=False, TAPEGRAD_ISA="mmx").stderr


def test_results_have_the_same_bits_for_any_number_of_threads():
    usual = tg.get_num_threads()
    try:
        runs = []
        for threads in (1, 2, 3, 16):
            tg.set_num_threads(threads)
            runs.append(Stepper("cpu").bits())
    finally:
        tg.set_num_threads(usual)
    assert all(run == runs[0] for run in runs)


def test_the_gpu_repeats_its_bits_and_follows_the_cpu_through_dropout(gpu):
    first, second, on_cpu = (Stepper(device, width=16).bits() for device in (gpu, gpu, "cpu"))
    assert first == second
    assert_close(first[0], on_cpu[0])


def test_a_steady_step_allocates_nothing_and_only_its_loss_leaves_the_device(device):
    stepper = Stepper(device, width=16)
    # The first makes the optimizer's state, and the next two settle which buffer serves which size.
    stepper.step(), stepper.step(), stepper.step()
    before = tg.memory_stats(device) | _core.gpu_counters(device)
    stepper.step()
    change = {
        name: value - before[name] for name, value in (tg.memory_stats(device) | _core.gpu_counters(device)).items()
    }
    assert (change["system_allocations"], change["pipelines"], change["uploads"]) == (0, 0, 0)
    assert change["live_bytes"] <= 0 < change["allocations"]
    # The first batch after a read-back is short, so that the GPU starts early.
    assert (change["read_backs"], change["submissions"]) == ((1, 2) if device == "gpu" else (0, 0))


def test_attention_takes_memory_linear_in_the_context():
    code = """
        import tapegrad as tg
        x = tg.ones(1, 1, 4096, 8, requires_grad=True)
        tg.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True).sum().backward()
        print(tg.memory_stats()["peak_bytes"])
    """
    assert int(python(code).stdout) < 12 * 4096 * 8 * 4


def test_an_upload_into_a_recycled_buffer_waits_for_its_last_reader(gpu):
    results = [tg.tensor([float(number)] * 100).to(gpu) * 2 for number in range(20)]
    assert [result[0].item() for result in results] == list(range(0, 40, 2))


def test_the_optimizer_writes_nothing_after_a_bad_index(gpu):
    table = leaf([[1], [2]], gpu)
    F.embedding(tg.tensor([0, 9], device=gpu), table).sum().backward()
    tg.optim.AdamW([table], lr=0.5).step()
    with pytest.raises(IndexError):
        tg.gpu.synchronize()
    assert table.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    "overflow",
    [
        lambda x: x * x,
        lambda x: x + x,
        lambda x: x.sum(),
        lambda x: (x.float() * 4).long(),
        lambda x: x + 2**40,
        lambda x: (x.cpu() * 4).to(x.device),
    ],
)
def test_an_int64_that_outgrows_the_gpus_32_bits_is_an_error(overflow, gpu):
    with pytest.raises(RuntimeError, match="32 bits"):
        overflow(tg.full((3,), 2**30, device=gpu)).tolist()


def test_the_gpu_says_what_it_cannot_do(gpu):
    with pytest.raises(RuntimeError, match="found gpu:0 and cpu"):
        tg.ones(2, device=gpu) + tg.ones(2)
    with pytest.raises(TypeError, match="no float64"):
        tg.ones(2).double().to(gpu)
    with pytest.raises(MemoryError, match="limit"):
        tg.empty(2**34, device=gpu)
    with pytest.raises(RuntimeError, match="there is no gpu:99"):
        tg.ones(1, device="gpu:99")


def test_best_device_is_never_a_software_adapter(gpu):
    hardware = [adapter.device for adapter in tg.gpu.devices() if adapter.kind != "software"]
    assert tg.best_device() == [*hardware, tg.device("cpu")][0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and hides Vulkan's drivers")
def test_the_cpu_needs_no_driver_and_a_missing_one_is_explained():
    code = """
        import tapegrad as tg
        (tg.ones(2) + 1).sum().item()
        assert "vulkan" not in open("/proc/self/maps").read()
        assert not tg.gpu.is_available() and tg.best_device().type == "cpu"
        tg.ones(1, device="gpu")
    """
    result = python(code, check=False, VK_ICD_FILENAMES="none.json", VK_DRIVER_FILES="none.json")
    assert "RuntimeError: no GPU adapter was found. Install" in result.stderr
