"""The parts of the suite, by the names that compare.py takes."""

from . import (
    everyday,
    finetune,
    gpt,
    gpu,
    learning,
    libraries,
    matmul,
    memory,
    networks,
    ops,
    ranks,
    startup,
    threads,
    tilings,
    tuning,
)

SECTIONS = {
    "gpt": gpt.SECTION,
    "matmul": matmul.SECTION,
    "chain": ops.CHAIN,
    "ops": ops.SECTION,
    "everyday": everyday.SECTION,
    "networks": networks.SECTION,
    "memory": memory.SECTION,
    "threads": threads.SECTION,
    "startup": startup.SECTION,
    "learning": learning.SECTION,
    "ranks": ranks.SECTION,
    "medium": gpt.MEDIUM,
    "finetune": finetune.SECTION,
    "tuning": tuning.SECTION,
    "libraries": libraries.SECTION,
    "gpu": gpu.SECTION,
    "tilings": tilings.SECTION,
}
