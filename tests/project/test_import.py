"""What `import tapegrad` loads, and what it leaves until it is used."""

import pytest

import tapegrad as tg
from helpers import python


def test_the_import_leaves_out_what_few_programs_need():
    loaded = set(python("import sys, tapegrad; print(*sys.modules)").stdout.split())
    later = "checkpoint distributions linalg models optim profiler serialization testing utils"
    later += " _run _serialization _standin _torch"
    assert "tapegrad.nn" in loaded
    assert not loaded & {"rich", "tapegrad.distributed", *(f"tapegrad.{name}" for name in later.split())}


@pytest.mark.slow
def test_every_public_name_is_listed_before_it_is_loaded_and_then_loads():
    python("""
        import tapegrad as tg

        assert set(tg.__all__) <= set(dir(tg)) and "models" not in vars(tg)
        from tapegrad import profiler
        from tapegrad import save
        assert profiler.__name__ == "tapegrad.profiler" and callable(save)
        names = {}
        exec("from tapegrad import *", names)
        assert set(tg.__all__) <= set(names)
    """)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'profilers'"):
        _ = tg.profilers
