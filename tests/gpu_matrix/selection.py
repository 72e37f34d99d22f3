"""Which tests a GPU takes, and a pytest plugin that runs only some of them: `-p gpu_matrix.selection`."""

import random
import time
from collections import defaultdict

import pytest

from .tools import ROOT

NAMES = """
    ops kernels gpu_kernels gpu_draws quantised_kernels transformer_ops optim
    attention_kernels cooperative_products gpu_images large_scatters recurrent_kernels narrow_elements
"""
FILES = [next((ROOT / "tests").rglob(f"test_{name}.py")) for name in NAMES.split()]

_BEGAN = time.monotonic()


def pytest_addoption(parser):
    add = parser.addoption
    add("--sample", type=int, metavar="TURN", help="one case of each test, and of each op. TURN says which")
    add("--share", type=int, nargs=2, metavar=("INDEX", "COUNT"), help="one of COUNT shares, in a shuffled order")
    add("--stop-after", type=float, metavar="SECONDS", help="begin no test after this")


def sample(items, turn):
    """Neighbouring rows of the op table take different tests, so that every row and every kind of test is run."""
    groups = defaultdict(list)
    for item in items:
        row = item.callspec.params.get("row") if hasattr(item, "callspec") else None
        groups[getattr(row, "name", item.function)].append(item)
    chosen = {tests[(number + turn) % len(tests)] for number, tests in enumerate(groups.values())}
    return [item for item in items if item in chosen]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.option.sample is not None:
        items[:] = sample(items, config.option.sample)
    if config.option.share:
        index, count = config.option.share
        # So that a run that is cut short has still met every kind of kernel.
        random.Random(0).shuffle(items)
        items[:] = items[index::count]


def pytest_runtest_teardown(item, nextitem):
    seconds, items = item.config.option.stop_after, item.session.items
    if nextitem and seconds is not None and time.monotonic() > _BEGAN + seconds and not item.session.shouldstop:
        item.session.shouldstop = f"out of time after {items.index(nextitem)} of {len(items)} tests"


def pytest_sessionfinish(session):
    if session.shouldstop:
        session.exitstatus = pytest.ExitCode(bool(session.testsfailed))
