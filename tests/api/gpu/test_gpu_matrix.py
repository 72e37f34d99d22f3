"""That the checks of `dev.py gpus` can fail."""

import math
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpu_matrix import amd, configurations, machine_code, selection, training, translation
from gpu_matrix.tools import ROOT, Failed


def test_shaders_are_translated_by_the_naga_that_the_wheel_has():
    def naga(folder):
        packages = tomllib.loads((folder / "Cargo.lock").read_text(encoding="utf-8"))["package"]
        return [package["version"] for package in packages if package["name"] == "naga"]

    assert naga(translation.CRATE) == naga(ROOT) != []


def test_an_entry_point_is_reached_only_by_a_variant_of_its_own_file(tmp_path):
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "shaders").glob("*.wgsl")]
    everything = translation.unreached([])
    assert len(everything) == sum(source.count("@compute") for source in sources)
    variant = tmp_path / "forward-0.wgsl"
    variant.write_bytes((ROOT / "shaders" / "softmax.wgsl").read_bytes())
    assert set(everything) - set(translation.unreached([variant])) == {"forward in softmax.wgsl"}


@pytest.mark.parametrize("name", ["width4", "width16", "tiny", "default", "cooperative"])
def test_a_configuration_that_was_ignored_fails(name):
    usual = configurations.WEBGPU_DEFAULTS | {"subgroups": 1, "min_subgroup_size": 8, "max_subgroup_size": 8}
    usual |= {"checks": 0, "splits": 0, "cooperative": 0}
    configurations.CONFIGURATIONS["validation"].confirm(usual)
    with pytest.raises(Failed, match="did not take effect"):
        configurations.CONFIGURATIONS[name].confirm(usual)


@pytest.mark.parametrize(("loss", "weights"), [(3.002, "same"), (math.nan, "same"), (3.0, "other")])
def test_a_run_that_strays_or_does_not_repeat_fails(loss, weights):
    on_cpu, found = ({"losses": [4.0, last], "weights": "same"} for last in (3.0, loss))
    with pytest.raises(Failed):
        training.judge_nano(on_cpu, found, found | {"weights": weights})


@pytest.mark.parametrize("counter", training.BUDGET)
def test_a_step_over_its_budget_fails(counter):
    most = {"dispatches": 200, "submissions": 4, "pipelines": 0, "buffers": 0, "read_backs": 1}
    training.judge_counts({"trainer": most})
    with pytest.raises(Failed, match=f"has {most[counter] + 1} {counter}"):
        training.judge_counts({"trainer": most | {counter: most[counter] + 1}})


@pytest.mark.parametrize(("loss", "weights"), [(2.03, "other"), (math.nan, "other"), (2.0, "same")])
def test_mixed_precision_that_strays_or_changes_nothing_fails(loss, weights):
    full = {"losses": [2.0], "weights": "same"}
    training.judge_mixed(full, {"losses": [2.01], "weights": "other"})
    with pytest.raises(Failed):
        training.judge_mixed(full, {"losses": [loss], "weights": weights})


INSTRUCTIONS = {
    "L": "buffer_load_dwordx4 v[0:3], v4, s[0:3], 0 offen ; e05c1000",
    "S": "ds_write_b128 v5, v[0:3]",
    "M": "v_fmac_f32_e32 v6, v7, v8",
    **{count: f"s_waitcnt vmcnt({count}) lgkmcnt(0)" for count in "012"},
}


@pytest.mark.parametrize(
    ("loop", "trips", "overlap"),
    [("1S0SLLMM", 1, 1), ("LL2MM1S0S", 1, 1), ("SL0L0MM", 2, 0), ("LLM1M0S", 1, 0.5), ("SLL0MM", 1, 0)],
)
def test_a_loop_that_waits_between_its_loads_or_before_its_arithmetic_fails(loop, trips, overlap):
    lines = ["BB0:", *map(INSTRUCTIONS.get, "L0L0"), "BB1:", *map(INSTRUCTIONS.get, loop), "s_branch BB1", "s_endpgm"]
    found = machine_code.prefetch("\n".join(lines))
    assert found == (2, trips, overlap)
    compiled = amd.Compiled(Path("matmul_tiled-0.wgsl"), "renoir", 64, 0, 0, 0, 1, found)
    assert any(compiled.faults()) == (overlap == 0)
    for bad in ({"spills": 1}, {"scratch": 1024}, {"prefetch": None}):
        with pytest.raises(Failed):
            amd.judge([compiled._replace(**bad)])


def test_each_sample_has_every_kind_of_test_and_together_they_have_every_row():
    class Item:
        def __init__(self, function, **params):
            self.function, self.callspec = function, SimpleNamespace(params=params)

    items = [Item(kind, row=SimpleNamespace(name=row)) for kind in "abc" for row in range(12)]
    others = [Item("d", size=size) for size in range(3)]
    samples = [selection.sample(items + others, turn) for turn in range(selection.ROWS_APART)]
    assert all([item.function for item in sample] == list("abcd") for sample in samples)
    assert {item.callspec.params["row"].name for sample in samples for item in sample[:-1]} == set(range(12))
    assert {sample[-1] for sample in samples} == set(others)
