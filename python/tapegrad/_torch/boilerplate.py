"""The parts of a PyTorch without CUDA that scripts touch in passing."""

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from .. import _core, amp
from .._tensor import Tensor
from .._tensor import runtime as _runtime
from .._tensor.ops import random
from ..autograd._nested import map_tensors
from ..nn import Linear, Module
from ..profiler import record_function
from ..serialization import save_for_pytorch
from ..utils._tensorboard import SummaryWriter
from . import VERSION, cuda
from .amp import amp_for
from .compilers import COMPILERS
from .flop_counter import FlopCounterMode
from .internals import INTERNALS
from .library import LIBRARY
from .missing import needs_pytorch
from .stubs import raising, returning
from .vmap import vmap

# The version and the switches


class _Version(str):
    """Compares by release number with strings, tuples and `packaging` versions, so that 2.13 comes after 2.9."""

    @staticmethod
    def _release(version: object) -> tuple[int, ...] | None:
        text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
        found = re.match(r"\d+(\.\d+)*", text)
        return found and (*map(int, found[0].split(".")), 0, 0)[:3]

    def _compare(self, test: str, other: object) -> Any:
        release = self._release(other)
        return getattr(str(self), test)(other) if release is None else getattr(self._release(self), test)(release)

    __eq__ = functools.partialmethod(_compare, "__eq__")
    __ne__ = functools.partialmethod(_compare, "__ne__")
    __lt__ = functools.partialmethod(_compare, "__lt__")
    __le__ = functools.partialmethod(_compare, "__le__")
    __gt__ = functools.partialmethod(_compare, "__gt__")
    __ge__ = functools.partialmethod(_compare, "__ge__")
    __hash__ = str.__hash__


_VERSION = _Version(VERSION)

# They are only remembered: every kernel is deterministic, and none has TF32, whatever they say.
_switches = SimpleNamespace(deterministic=False, warn_only=False)
_cuda_matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
    allow_fp16_accumulation=False,
    fp32_precision="none",
)


def _set_float32_matmul_precision(precision: str) -> None:
    _runtime.set_float32_matmul_precision(precision)
    _cuda_matmul.allow_tf32 = _runtime.get_float32_matmul_precision() != "highest"


def _use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms: expected a bool, but got {type(mode).__name__}")
    _switches.deterministic, _switches.warn_only = mode, warn_only


def _deterministic_debug_mode() -> int:
    return 0 if not _switches.deterministic else 1 if _switches.warn_only else 2


def _cpu_capability() -> str:
    """torchvision chooses by it how to resize images of bytes, and the two ways round differently."""
    isa = _core.active_isa().replace("amx", "avx512").upper()
    return isa if isa in ("AVX2", "AVX512") else "DEFAULT"


def _hparams(*args: Any, **kwargs: Any) -> Any:
    return importlib.import_module("tensorboardX.summary").hparams(*args, **kwargs)


def _attention_switch(kernel: str) -> dict[str, Any]:
    setattr(_switches, kernel, True)
    return {
        f"enable_{kernel}_sdp": lambda enabled: setattr(_switches, kernel, enabled),
        f"{kernel}_sdp_enabled": lambda: getattr(_switches, kernel),
    }


# Many devices and many processes


class DataParallel(Module):
    """Calls `module`, on the GPU if `cuda` means one. State-dict keys gain `module.`."""

    def __init__(self, module: Module, device_ids: object = None, output_device: object = None, dim: int = 0) -> None:
        super().__init__()
        gpu = cuda.adapter()
        self.module = module.to(gpu)
        self.device_ids = [] if gpu is None else [gpu.index]

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Moves the inputs to the GPU, if there is one, and calls the module."""
        if self.device_ids:
            inputs, kwargs = map_tensors(Tensor.cuda, (inputs, kwargs))
        return self.module(*inputs, **kwargs)


def _get_device_module(device: _core.device | str | None = None) -> ModuleType:
    kind = _core.device(device or cuda.adapter() or "cpu").type
    if f"torch.{kind}" not in BOILERPLATE:
        raise RuntimeError(f"get_device_module: there is no module torch.{kind}")
    return importlib.import_module(f"torch.{kind}")


@contextlib.contextmanager
def _fork_rng(devices: object = None, enabled: bool = True, *args: str, **kwargs: str) -> Iterator[None]:
    """Puts the generator back afterwards. One serves every device."""
    state = random.get_rng_state()
    try:
        yield
    finally:
        if enabled:
            random.set_rng_state(state)


class OutOfMemoryError(RuntimeError):
    """For `except` clauses. Nothing raises it: tapegrad raises MemoryError."""


# What each module holds beyond tapegrad's own names


_UNAVAILABLE = returning(False, "is_available")
_NO_DEVICES = _UNAVAILABLE | returning(0, "device_count")
_UNSEEDED = returning(None, "manual_seed manual_seed_all seed seed_all")
_HINT = returning(contextlib.nullcontext(), "flags")
_NO_CUDA = "Torch not compiled with CUDA enabled: it is tapegrad, and `tapegrad run --device gpu` makes cuda mean a GPU"
_NO_ACCELERATOR = 'no accelerator is available: tapegrad\'s devices are "cpu" and "gpu"'
_PARALLEL = {"DataParallel": DataParallel}

_IN_PASSING: dict[str, dict[str, Any]] = {
    "torch": {
        "__version__": _VERSION,
        "save": save_for_pytorch,
        "OutOfMemoryError": OutOfMemoryError,
        "set_float32_matmul_precision": _set_float32_matmul_precision,
        "use_deterministic_algorithms": _use_deterministic_algorithms,
        "are_deterministic_algorithms_enabled": lambda: _switches.deterministic,
        "is_deterministic_algorithms_warn_only_enabled": lambda: _switches.warn_only,
        "get_deterministic_debug_mode": _deterministic_debug_mode,
        "vmap": vmap,
        "get_device_module": _get_device_module,
        "get_autocast_cpu_dtype": lambda: amp.autocast_mode.get_autocast_dtype("cpu"),
        "get_autocast_gpu_dtype": lambda: amp.autocast_mode.get_autocast_dtype("cuda"),
        "is_autocast_cpu_enabled": lambda: amp.autocast_mode.is_autocast_enabled("cpu"),
        **raising(RuntimeError, _NO_ACCELERATOR, "Event Stream"),
        **returning(None, "set_num_interop_threads"),
        **returning(1, "get_num_interop_threads"),
    },
    "torch.serialization": {"save": save_for_pytorch},
    "torch.version": {"__version__": str(_VERSION), "debug": False, **dict.fromkeys(("cuda", "hip", "rocm", "xpu"))},
    "torch.random": {
        name: getattr(random, name)
        for name in ("manual_seed", "seed", "initial_seed", "get_rng_state", "set_rng_state")
    }
    | {"fork_rng": _fork_rng},
    "torch.autograd.profiler": {"record_function": record_function},
    "torch.multiprocessing": raising(
        NotImplementedError, "tapegrad has no launcher: start the ranks with mpiexec", "spawn"
    )
    | returning(None, "set_sharing_strategy"),
    "torch.backends": {"fp32_precision": "none"},
    "torch.backends.cpu": {"get_cpu_capability": _cpu_capability},
    "torch.backends.cuda": {"matmul": _cuda_matmul}
    | returning(False, "is_built is_flash_attention_available")
    | returning(contextlib.nullcontext(), "sdp_kernel")
    | _attention_switch("flash")
    | _attention_switch("mem_efficient")
    | _attention_switch("math")
    | _attention_switch("cudnn"),
    "torch.backends.cudnn": {
        "enabled": True,
        "benchmark": False,
        "benchmark_limit": None,
        "deterministic": False,
        "allow_tf32": True,
        "fp32_precision": "none",
        "conv": SimpleNamespace(fp32_precision="tf32"),
        "rnn": SimpleNamespace(fp32_precision="tf32"),
        **returning(None, "version"),
        **_UNAVAILABLE,
        **_HINT,
    },
    "torch.backends.mkl": _UNAVAILABLE,
    "torch.backends.mkldnn": {"enabled": True, "deterministic": False} | _UNAVAILABLE | _HINT,
    "torch.backends.mps": returning(False, "is_available is_built"),
    "torch.backends.openmp": _UNAVAILABLE,
    "torch.backends.opt_einsum": {"enabled": False, "strategy": None} | _UNAVAILABLE,
    "torch.cpu": returning(True, "is_available") | returning(1, "device_count") | returning(None, "synchronize"),
    "torch.cpu.amp": amp_for("cpu"),
    "torch.cuda": {"OutOfMemoryError": OutOfMemoryError, "get_rng_state_all": list, "get_arch_list": list}
    | _NO_DEVICES
    | _UNSEEDED
    | returning(False, "is_initialized is_bf16_supported is_tf32_supported is_current_stream_capturing")
    | returning(None, "empty_cache set_rng_state_all")
    | returning(0, "memory_allocated max_memory_allocated memory_reserved max_memory_reserved")
    | raising(
        AssertionError,
        _NO_CUDA,
        "init synchronize current_device set_device current_stream get_device_name get_device_capability "
        "get_device_properties get_rng_state set_rng_state mem_get_info reset_peak_memory_stats ipc_collect "
        "reset_max_memory_allocated",
    )
    | raising(RuntimeError, _NO_CUDA, "Event Stream"),
    "torch.cuda.amp": amp_for("cuda"),
    "torch.mps": _NO_DEVICES | _UNSEEDED | raising(RuntimeError, _NO_ACCELERATOR, "synchronize empty_cache"),
    "torch.xpu": _NO_DEVICES
    | _UNSEEDED
    | returning(None, "empty_cache")
    | raising(AssertionError, _NO_ACCELERATOR, "synchronize"),
    "torch.mtia": _NO_DEVICES,
    "torch.accelerator": _NO_DEVICES
    | returning(None, "current_accelerator")
    | raising(RuntimeError, _NO_ACCELERATOR, "synchronize empty_cache current_device_index set_device_index"),
    "torch.distributed": returning(False, "is_torchelastic_launched is_nccl_available is_gloo_available"),
    "torch.distributed.distributed_c10d": returning(False, "is_xccl_available"),
    "torch.nn": _PARALLEL,
    # The class of MultiheadAttention's `out_proj`, which scripts list in `safe_globals`.
    "torch.nn.modules.linear": {"NonDynamicallyQuantizableLinear": Linear},
    "torch.nn.parallel": _PARALLEL,
    "torch.nn.parallel.data_parallel": _PARALLEL,
    "torch.onnx": raising(NotImplementedError, needs_pytorch("ONNX export"), "export")
    | returning(False, "is_in_onnx_export"),
    "torch.profiler": returning(True, "kineto_available"),
    "torch.utils.flop_counter": {"FlopCounterMode": FlopCounterMode},
    "torch.utils.tensorboard": {"SummaryWriter": SummaryWriter},
    "torch.utils.tensorboard.summary": {"hparams": _hparams},
}

# Names that a module has from its package, where they depend on whether `cuda` means a GPU.
SHARED_WITH_PARENT = {
    "torch.cuda.memory": (
        "empty_cache",
        "max_memory_allocated",
        "max_memory_reserved",
        "mem_get_info",
        "memory_allocated",
        "memory_reserved",
        "reset_peak_memory_stats",
    ),
    "torch.cuda.random": (
        "get_rng_state",
        "get_rng_state_all",
        "manual_seed",
        "manual_seed_all",
        "seed",
        "seed_all",
        "set_rng_state",
        "set_rng_state_all",
    ),
}

BOILERPLATE: dict[str, dict[str, Any]] = {}
for _table in (_IN_PASSING, COMPILERS, INTERNALS, LIBRARY):
    for _module, _names in _table.items():
        BOILERPLATE.setdefault(_module, {}).update(_names)
