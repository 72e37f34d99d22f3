"""How much memory a run needs, and how much the machine has."""

import contextlib
import mmap
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ... import _core
from ..._language.data import Dataset
from ..._language.models import LanguageModel
from ..._language.models.architecture import Architecture
from ..._language.models.head import chunk_rows
from ..._language.models.layout import Rows
from ..._language.models.lora import Lora, attach
from ..._language.models.model import Sizes
from ..._support.errors import InputError
from ..._support.terminal import counted, size
from ..._tensor import Tensor
from .process_group import process_group
from .randomness import generators_kept
from .settings import Settings

_USUALLY_RESIDENT = 150 * 10**6
_SAMPLED_STEPS, _SAMPLED_ROWS, _SAMPLED_TOKENS = 200, 1024, 4 * 10**6
# The share of a smaller batch's buffers that find none of a larger one's to use, as measured.
_UNSHARED = 0.7


def machine_memory() -> int:
    """The memory that is installed, or a container's limit. What happens to be free must not decide a run's bits."""
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX is eight 64-bit words: the first starts with its length, and the second is the total.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text(encoding="ascii")))
    return min(limits)


def _resident_bytes() -> int:
    """What the process holds besides tensors: Python, the tokenizer and any GPU driver."""
    with contextlib.suppress(OSError):
        pages = int(Path("/proc/self/statm").read_text(encoding="ascii").split()[1])
        stats = _core.memory_stats(_core.device("cpu"))
        return pages * mmap.PAGESIZE - stats["live_bytes"] - stats["pooled_bytes"]
    return _USUALLY_RESIDENT


def hollow(architecture: Architecture, lora: Lora | None) -> LanguageModel:
    """A model whose weights have their shapes, and take no memory."""
    model = architecture.hollow()
    if lora:
        attach(model, lora, initialise=False)
    return model


def _kept_for_backward(model: LanguageModel, rows: int, time: int) -> int:
    hidden = model._hidden(_core.full((rows, time), 0, _core.int64, None), Rows(time))
    held = _core.memory_stats(model.device)["live_bytes"]
    del hidden
    return held


@dataclass(frozen=True)
class Needs:
    """In bytes, from the configuration alone. `dtype` is that of frozen matrices."""

    architecture: Architecture
    lora: Lora | None
    dtype: _core.dtype
    recomputes: bool
    by_muon: bool

    @property
    def config(self) -> Sizes:
        return self.architecture.config

    def cut_down(self, layers: int, vocabulary: int) -> "Needs":
        # Targets that name their blocks may name none of these.
        lora = replace(self.lora, targets="all") if self.lora and re.search(r"\d", self.lora.targets) else self.lora
        return replace(self, architecture=self.architecture.cut_down(layers, vocabulary), lora=lora)

    @cached_property
    def _parameters(self) -> list[tuple[str, Tensor]]:
        return list(hollow(self.architecture, self.lora).named_parameters())

    @cached_property
    def block_weights(self) -> int:
        return sum(each.numel() for name, each in self._parameters if re.search(r"\.\d+\.", name))

    def work(self, scored: float) -> float:
        """In proportion to a token's arithmetic, if this share of the tokens passes the head."""
        return self.block_weights + scored * self.config.vocabulary * self.config.width

    @cached_property
    def trained(self) -> int:
        return 4 * sum(each.numel() for _, each in self._parameters if each.requires_grad)

    @cached_property
    def state(self) -> int:
        """The weights; and for those that are trained, a gradient and two moments, or Muon's one."""
        frozen = (each for _, each in self._parameters if not each.requires_grad)
        held = sum(each.numel() * (self.dtype.itemsize if each.ndim >= 2 else 4) for each in frozen) + 4 * self.trained
        return held - (min(self.trained, 4 * self.block_weights) if self.by_muon else 0)

    @cached_property
    def per_token(self) -> float:
        """Its activations, measured on one layer by the difference between two tiny batches."""
        one, config, time = self.cut_down(1, 1), self.config, min(8, self.config.context)
        model = hollow(one.architecture, one.lora)
        # Every layer but the first has an input that takes a gradient.
        next(model.parameters()).requires_grad_()
        with generators_kept():
            small = _kept_for_backward(model, 1, time)
            layer = (_kept_for_backward(model, 2, time) - small) / time - 4 * config.width
        # The backward pass holds about one layer's worth more.
        return layer + (layer + 4 * config.layers * config.width if self.recomputes else layer * config.layers)

    def _head(self, scored: int) -> int:
        """A chunk's logits and their gradient; and the head's own gradient, which is summed from several."""
        rows, width = self.config.vocabulary, self.config.width
        return 4 * rows * (2 * min(scored, chunk_rows(rows)) + (0 if self.lora else 2 * width))

    def peak(self, parts: Sequence[tuple[int, int]]) -> int:
        """Of the tensors, given the tokens of each pass in turn and how many of them are scored."""
        tokens, scored = max(count for count, _ in parts), max(count for _, count in parts)
        live = self.state + tokens * self.per_token + self._head(scored)
        # The pool lends a buffer only to a tensor of like size, and keeps up to half of the peak again.
        pooled: list[int] = []
        for count, _ in parts:
            pooled += [] if any(count <= each <= 1.5 * count for each in pooled) else [count]
        return round(live + min((sum(pooled) - tokens) * self.per_token * _UNSHARED, live / 2))

    def fitting_rows(self, rows: int, widest: int, room: float, device: _core.device) -> int:
        """The largest divisor of `rows` whose activations fit in `room`, and leave half of the machine's memory."""
        # wgpu does not tell how much a GPU has.
        if device.type == "cpu":
            room = min(room, machine_memory() / 2 - self.state)
        fitting = (
            count for count in range(rows, 1, -1) if not rows % count and count * widest * self.per_token <= room
        )
        return next(fitting, 1)

    def check_state(self, device: _core.device) -> None:
        """Refuses a model that no batch is small enough for."""
        count = sum(each.numel() for name, each in self._parameters if ".lora_" not in name)
        # On its way to a GPU, a new model is whole in the machine's memory.
        needed = self.state if device.type == "cpu" else 0 if self.lora else 4 * count
        if needed > machine_memory():
            cure = "Choose a smaller one" + ("" if self.lora else ", or fine-tune with --lora-rank")
            raise InputError(
                f"the model does not fit: its {count:,} parameters need {size(needed)} of memory to train, before any "
                f"batch, and this machine has {size(machine_memory())}. {cure}"
            )


def process_peak(needs: Needs, training: Dataset, settings: Settings, device: _core.device) -> int:
    """The most that a process of the run will hold, or on a GPU the most that it will hold there."""
    rows, parts = min(settings.rows, _SAMPLED_ROWS), []
    for step in range(1, 1 + min(settings.steps, max(1, _SAMPLED_TOKENS // (rows * training.widest)), _SAMPLED_STEPS)):
        parts += [
            (part.inputs.size, part.scored)
            for part in training.batch(rows, settings.seed, step).parts(settings.pass_rows)
        ]
    if settings.pass_rows > rows or settings.steps > step < training.steps_per_epoch(rows):
        # The widest batch may not be among those.
        widest = training.most_rows(settings.pass_rows) * training.widest
        parts.append((widest, widest))
    return needs.peak(parts) + (_resident_bytes() if device.type == "cpu" else 0)


def check_fits(peak: int, settings: Settings, device: _core.device) -> None:
    if device.type == "cpu" and (needed := peak * process_group().local_size) > machine_memory():
        rows = "a smaller --batch-size with --accumulate, " if settings.pass_rows > 1 else ""
        raise InputError(
            f"the run does not fit: with {counted(settings.pass_rows, 'row')} at a time it needs about {size(needed)} "
            f"of memory, and this machine has {size(machine_memory())}. Try {rows}--activation-checkpointing or a "
            "shorter --context"
        )
