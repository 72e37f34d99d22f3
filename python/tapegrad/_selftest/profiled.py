"""Prints the profiler's table of one steady step of GPT-2: `python -m tapegrad._selftest.profiled DEVICE`."""

import sys

from .. import _core, gpu
from ..profiler import profile
from .speeds import training_step


def main(device: _core.device) -> None:
    """Where that would take minutes or the memory of a whole desktop, the model is smaller."""
    _core.synchronize(device)
    kind = gpu.devices()[device.index or 0].kind
    sizes = {"discrete": ("gpt2", 50_257, 4, 256), "software": ("nano", 65, 1, 64)}
    preset, vocabulary, rows, tokens = sizes.get(kind, ("baby", 65, 4, 256))
    print(f"{preset}, {rows} x {tokens} tokens. The adapter's kind: {kind}")
    step = training_step(preset, vocabulary, (rows, tokens), device)
    for _ in range(2):
        step()
    _core.synchronize(device)
    with profile(with_flops=True) as recorded:
        step()
        _core.synchronize(device)
    print(recorded.key_averages().table(sort_by="self_device_time_total", row_limit=30))


if __name__ == "__main__":
    main(_core.device(sys.argv[1]))
