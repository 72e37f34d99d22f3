import importlib.util
import os
import signal

import numpy as np
import pytest
from hypothesis import settings

import tapegrad as tg

NO_ADAPTER = (
    "No GPU adapter was found, so the GPU tests cannot run. Install a Vulkan driver; on Debian and Ubuntu: "
    "sudo apt install mesa-vulkan-drivers libvulkan1"
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

if "XDG_RUNTIME_DIR" not in os.environ:
    os.environ.setdefault("NODEVICE_SELECT", "1")

# A shell starts a background job with SIGINT ignored, and the tests of stopping rely on it.
signal.signal(signal.SIGINT, signal.default_int_handler)

collect_ignore = [] if importlib.util.find_spec("torch") else ["peers"]

_missed_gpu = False


@pytest.fixture
def gpu():
    global _missed_gpu
    if not tg.gpu.is_available():
        _missed_gpu = True
        (pytest.fail if os.environ.get("CI") else pytest.skip)(NO_ADAPTER)
    yield "gpu"
    # An error left on the device belongs to this test, not to the next.
    tg.gpu.synchronize()


@pytest.fixture
def cooperative(gpu):
    if not tg._core.gpu_facts(gpu)["cooperative"]:
        pytest.skip("the adapter has no cooperative matrices")
    return gpu


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _seeded():
    tg.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _own_token_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAPEGRAD_CACHE", str(tmp_path_factory.mktemp("tokens")))
        yield


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: given to every test that runs on the GPU")
    config.addinivalue_line("markers", "slow: takes about half a second or more, so `dev.py quick` leaves it out")


def pytest_itemcollected(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "gpu" in item.fixturenames or parameters.get("device") == "gpu":
        item.add_marker("gpu")


def pytest_terminal_summary(terminalreporter):
    if _missed_gpu:
        terminalreporter.section("THE GPU TESTS DID NOT RUN", sep="!", red=True, bold=True)
        terminalreporter.line(NO_ADAPTER, red=True, bold=True)


@pytest.fixture
def native_only(monkeypatch):
    """As without transformers, whose code would otherwise run what no family matches."""

    def missing():
        raise ValueError("transformers is not installed")

    monkeypatch.setattr("tapegrad._language.models.foreign.library._copy", missing)
