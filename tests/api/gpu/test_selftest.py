"""`tapegrad devices --check`, and the short form of it that guards the trainer."""

import math
import re
from dataclasses import replace
from pathlib import Path

import pytest

import tapegrad as tg
from mpi_helpers import run as run_on_ranks
from runs import outcome
from tapegrad import _core, nn
from tapegrad._run.cli import main
from tapegrad._selftest import admission, check, cooperative, families, report, speeds, traps

TRAIN = ["train", "text.txt", "--config", "tiny.toml", "--out", "run"]


@pytest.fixture(autouse=True)
def _first_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text("to be or not " * 30)
    Path("tiny.toml").write_text(
        "layers = 1\nheads = 1\nwidth = 32\ncontext = 8\nsteps = 2\nbatch_size = 2\nembedding_dropout = 0.1\n"
    )
    monkeypatch.setenv("TAPEGRAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(admission, "_passed", set())
    monkeypatch.setattr("tapegrad._run.cli.report.result", lambda *arguments: None)


@pytest.fixture
def wrong_driver(gpu, monkeypatch):
    """Attention is out by a hundredth on the GPU."""
    attention = _core.attention
    monkeypatch.setattr(_core, "attention", lambda q, *rest: attention(q, *rest) * (1 if q.is_cpu else 1.01))


@pytest.fixture
def runs(monkeypatch):
    """The short check is one that counts how often it runs."""
    seen = []
    monkeypatch.setattr(admission, "QUICK", [check.Check("counting", lambda device: seen.append(device) or 0)])
    return seen


def few_checks(monkeypatch, *checks, large=()):
    for module, name in ((report, "QUICK"), (traps, "TRAPS"), (traps, "PAST_THE_LIMITS")):
        monkeypatch.setattr(module, name, [])
    monkeypatch.setattr(families, "tilings", lambda device: [])
    monkeypatch.setattr(cooperative, "checks", lambda device: [])
    monkeypatch.setattr(families, "FAMILIES", checks)
    monkeypatch.setattr(families, "AT_FULL_SIZE", large)
    monkeypatch.setattr("tapegrad._support.timing._MOST_TRIES", 1)
    for speed in speeds.SPEEDS:
        monkeypatch.setitem(vars(speed), "sizes", speed.sizes[:1])


# The checks


# A software driver takes many seconds to compile each form of attention, so one stands for the three.
SOON_DONE = [each for each in families.FAMILIES if not each.name.startswith(("attention, mask", "attention, groups"))]


@pytest.mark.parametrize("each", [*admission.QUICK, *traps.TRAPS, *SOON_DONE], ids=lambda each: each.name)
def test_a_sound_driver_passes(each, gpu):
    found = check.run(each, tg.device(gpu))
    assert found.passed, str(found)


def test_a_tiling_is_forced_only_while_it_is_checked(gpu, monkeypatch):
    forced, force = [], _core.force_matmul_tiling
    monkeypatch.setattr(_core, "force_matmul_tiling", lambda device, name: forced.append(name) or force(device, name))
    tilings, names = list(families.tilings(tg.device(gpu))), _core.matmul_tilings(gpu)
    assert len(tilings) == len(names) and check.run(tilings[-1], tg.device(gpu)).passed
    assert forced == [names[-1], None]


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [
        ([1, 2.2], [1, 2], 0.1),
        ([1e-9, 0], [2e-9, 0], 0.5),
        ([math.nan, -math.inf, 1], [math.nan, -math.inf, 1], 0),
        ([math.nan], [1], math.inf),
        ([1], [math.nan], math.inf),
        ([math.inf], [-math.inf], math.inf),
        ([1, 1], [1], math.inf),
    ],
)
def test_the_error_is_relative_and_no_nan_slips_through(found, expected, error):
    assert check.distance(found, expected) == pytest.approx(error)


def test_a_check_neither_feels_nor_changes_the_programs_state(gpu):
    state = tg.manual_seed(7).get_state()
    tg.set_default_dtype(tg.float64)
    try:
        with tg.no_grad():
            assert check.run(families.SMALL_GPT, tg.device(gpu)).passed and not tg.is_grad_enabled()
        assert tg.get_default_dtype() is tg.float64
    finally:
        tg.set_default_dtype(tg.float32)
    assert tg.equal(tg.get_rng_state(), state) and tg.initial_seed() == 7


# The report


def test_the_report_has_the_machine_the_speeds_and_what_was_too_large(gpu, monkeypatch, capsys):
    too_large = replace(families.ADAMW, name="vast", flops=1e20)
    few_checks(monkeypatch, families.ADAMW, large=[too_large, replace(too_large, name="modest", flops=1)])
    assert main(["devices", "--check", "--seconds", "9999"]) == 0
    printed, adapter = capsys.readouterr().out, tg.gpu.devices()[0]
    assert all(part in printed for part in (tg.__version__, adapter.name, adapter.driver, "max binding bytes"))
    assert re.search(r"modest +ok +error \d", printed) and re.search(r"matmul +gpu:0 .* cpu .* GFLOP/s", printed)
    assert ("no GPU's figures" in printed) == (adapter.kind == "software")
    assert "--seconds gives more\n  vast\n\n2 passed, 0 failed, 1 left out" in printed


def test_with_no_time_it_runs_the_short_check_and_a_wrong_result_fails_it(wrong_driver, capsys):
    assert main(["devices", "--check", "--seconds", "0"]) == 1
    printed = capsys.readouterr().out
    assert re.search(r"small GPT.* FAILED +error .*, over 0.0001", printed) and "4 passed, 1 failed" in printed
    assert "\n  RoPE\n" in printed and "\n  the timing of matmul\n" in printed and "Do not train on gpu:0" in printed


def test_a_check_that_raises_is_reported_and_the_next_is_not_blamed(gpu, monkeypatch, capsys):
    def broken(device):
        tg.ones(1, device=device)[tg.tensor([5], device=device)]
        raise MemoryError("none left")

    few_checks(monkeypatch, check.Check("broken", broken), families.ADAMW)
    monkeypatch.setattr(report, "SPEEDS", [replace(speeds.MATMUL, prepare=lambda size, device: broken(device))])
    assert main(["devices", "--check", "--seconds", "9999"]) == 1
    printed = capsys.readouterr().out
    assert printed.count("FAILED  MemoryError: none left") == 2 and "1 passed, 2 failed" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--check", "--device", "cpu"], "must be gpu"),
        (["--check", "--device", "gpu:99"], "no "),
        (["--seconds", "1"], "for --check"),
        (["--report", "report.md", "--device", "cpu"], "must be gpu"),
    ],
)
def test_a_bad_request_is_explained(words, message, capsys):
    assert main(["devices", *words]) == 1 and message in capsys.readouterr().err


# The guard


def test_a_wrong_driver_is_refused_before_anything_is_written(wrong_driver, capsys):
    assert main([*TRAIN, "--device", "gpu"]) == 1
    said = capsys.readouterr().err
    assert all(part in said for part in ("computes wrongly", "--device cpu", "update", "tapegrad devices --check"))
    with pytest.raises(ValueError, match="computes wrongly"):
        tg.train.fit(nn.Linear(1, 2).to("gpu"), (tg.ones(4, 1), tg.ones(4).long()), "run")
    assert not Path("run").exists() and not list(Path().rglob("*.gpu"))
    assert main([*TRAIN, "--device", "cpu"]) == 0
    for command in (["sample", "run"], ["eval", "run", "text.txt"]):
        assert main([*command, "--device", "gpu"]) == 1 and "computes wrongly" in capsys.readouterr().err


def test_wrong_cooperative_matrices_are_refused_though_float32_has_passed(gpu, runs, monkeypatch, capsys):
    facts = _core.gpu_facts(gpu) | {"cooperative": 8}
    monkeypatch.setattr(_core, "gpu_facts", lambda device: facts)
    monkeypatch.setattr(cooperative, "short_check", lambda device: [check.Check("halves", lambda device: 1)])
    assert admission.objection(tg.device(gpu)) is None
    assert main([*TRAIN, "--device", gpu, "--precision", "mixed"]) == 1 and not Path("run").exists()
    assert re.search("computes wrongly: halves.*Set precision to float32", " ".join(capsys.readouterr().err.split()))


def test_the_first_run_has_the_bits_of_later_ones(gpu):
    for out in ("first", "later"):
        assert main([*TRAIN, "--device", gpu, "--out", out]) == 0
    assert outcome("first") == outcome("later") and list(Path("cache").glob("*.gpu"))


def test_a_pass_holds_for_one_driver_and_version_and_a_damaged_record_is_none(gpu, runs, monkeypatch):
    def checks_in_a_new_process():
        runs.clear(), admission._passed.clear()
        assert admission.objection(tg.device(gpu)) is None
        return len(runs)

    assert [checks_in_a_new_process(), checks_in_a_new_process()] == [1, 0]
    next(Path("cache").glob("*.gpu")).write_bytes(b"\xff")
    assert [checks_in_a_new_process(), checks_in_a_new_process()] == [1, 0]
    monkeypatch.setattr(_core, "__version__", "next")
    assert checks_in_a_new_process() == 1
    adapter = _core.adapters()[0]
    for changed in (0, 2, 3):
        monkeypatch.setattr(_core, "adapters", lambda at=changed: [(*adapter[:at], "other", *adapter[at + 1 :])])
        assert checks_in_a_new_process() == 1


def test_a_cache_that_cannot_be_written_costs_one_check_a_process(gpu, runs):
    Path("cache").write_text("a file")
    assert [admission.objection(tg.device(gpu)) for _ in range(2)] == [None, None] and len(runs) == 1


def test_the_programs_own_error_is_not_laid_to_the_driver(gpu):
    tg.ones(1, device=gpu)[tg.tensor([5], device=gpu)]
    with pytest.raises(IndexError):
        admission.objection(tg.device(gpu))


def test_one_ranks_wrong_driver_stops_every_rank(gpu):
    program = """if True:
        import tapegrad as tg
        from tapegrad._selftest import admission, check
        from tapegrad._run.train.process_group import process_group

        admission.QUICK = [check.Check("sums", lambda device: process_group().rank)]
        admission._has_passed = lambda identity: False
        try:
            tg.train.fit(tg.nn.Linear(1, 2).to("gpu"), (tg.ones(4, 1), tg.ones(4).long()), "run")
        except ValueError as error:
            print(error)
    """
    assert run_on_ranks([2, "-c", program]).stdout.count("on rank 1, gpu:0 (") == 2
