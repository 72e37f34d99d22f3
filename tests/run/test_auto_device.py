"""`--device auto` with an integrated GPU, which here is whatever adapter there is, under made-up timings."""

import json
from pathlib import Path

import pytest

import tapegrad as tg
from mpi_helpers import run as run_on_ranks
from runs import outcome
from tapegrad import _core
from tapegrad._run.cli import evaluate, main, sample
from tapegrad._run.train import estimate
from tapegrad._run.train.learner import Learner
from tapegrad._selftest import admission

TRAIN = ["train", "text.txt", "--config", "tiny.toml"]


@pytest.fixture(autouse=True)
def seconds(gpu, tmp_path, monkeypatch):
    """What any timed work is said to take on each device. It is still done, once."""
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text("to be or not " * 30)
    Path("tiny.toml").write_text(
        "layers = 1\nheads = 1\nwidth = 32\ncontext = 8\nsteps = 2\nbatch_size = 4\nembedding_dropout = 0.1\n"
    )
    name, _, *rest = _core.adapters()[0]
    monkeypatch.setattr(_core, "adapters", lambda: [(name, "integrated", *rest)])
    monkeypatch.setattr(_core, "best_device", lambda: tg.device(gpu))
    monkeypatch.setattr("tapegrad._run.cli.report.result", lambda *arguments: None)
    said = {"cpu": 20.0, "gpu": 10.0}

    def best_time(work, device, patience):
        work()
        return said[device.type]

    for module in (estimate, evaluate):
        monkeypatch.setattr(module, "best_time", best_time)
    return said


def says(capsys, *words):
    assert main(words) == 0
    return "".join(capsys.readouterr())


def state(folder):
    """Apart from the setting `device` itself."""
    return tg.checkpoint.read_config(Path(folder, "checkpoint.safetensors"))["training"]["device"], outcome(folder)[2]


@pytest.mark.parametrize(("on_gpu", "winner"), [(10, "gpu:0"), (30, "cpu")])
def test_the_faster_is_taken_and_the_trial_leaves_no_trace(on_gpu, winner, seconds, capsys):
    seconds["gpu"] = on_gpu
    said = says(capsys, *TRAIN, "--out", "auto")
    assert f"--device auto takes {winner}: a step needs 40 s on the cpu and {2 * on_gpu} s on gpu:0." in said
    assert "auto takes" not in says(capsys, *TRAIN, "--out", "named", "--device", winner)
    assert state("auto") == state("named") and state("auto")[0] == winner
    for ours, theirs in zip(*(tg.models.load(out).parameters() for out in ("auto", "named")), strict=True):
        assert tg.equal(ours, theirs)


@pytest.mark.parametrize("winner", ["gpu:0", "cpu"])
def test_a_resumed_run_stays_where_it_was_though_the_other_is_now_faster(winner, seconds, capsys):
    seconds["gpu"] = 30 if winner == "cpu" else 10
    says(capsys, *TRAIN, "--out", "run")
    seconds["gpu"] = 40 - seconds["gpu"]
    said = says(capsys, "train", "--out", "run", "--resume", "--steps", "3")
    assert state("run")[0] == winner and "auto takes" not in said and "not to the bit" not in said
    assert ("--device gpu moves it" in said) == (winner == "cpu")


def test_a_gpu_that_lacks_the_memory_for_a_whole_batch_loses(seconds, monkeypatch, capsys):
    gradient = Learner.gradient

    def short_of_memory(learner, parts, step):
        if learner.device.type == "gpu" and parts[0].tokens > 8:
            raise MemoryError("no room")
        return gradient(learner, parts, step)

    monkeypatch.setattr(estimate, "_TRIAL_TOKENS", 8)
    monkeypatch.setattr(Learner, "gradient", short_of_memory)
    assert "takes cpu: a step needs 100 s on the cpu. gpu:0 could not do it: no room" in says(capsys, *TRAIN)


def test_a_gpu_that_fails_the_check_loses(monkeypatch, capsys):
    monkeypatch.setattr(admission, "objection", lambda *_: "It computes wrongly.")
    assert "takes cpu: a step needs 40 s on the cpu. It computes wrongly." in says(capsys, *TRAIN)


def test_a_discrete_gpu_is_taken_untimed(monkeypatch, capsys):
    assert "auto times a step on the cpu and on gpu:0" in says(capsys, "devices")
    name, _, *rest = _core.adapters()[0]
    monkeypatch.setattr(_core, "adapters", lambda: [(name, "discrete", *rest)])
    said = says(capsys, *TRAIN)
    assert "device  gpu:0" in said and "auto takes" not in said


def test_eval_times_a_batch_if_there_are_enough_and_sample_stays_on_the_cpu(seconds, monkeypatch, capsys):
    says(capsys, *TRAIN, "--out", "run", "--device", "cpu")
    losses = {}
    for name, times in {"gpu:0": (20, 10), "cpu": (20, 30), None: (0.2, 0.1)}.items():
        seconds["cpu"], seconds["gpu"] = times
        assert main(["eval", "run", "text.txt", "--json"]) == 0
        printed, said = capsys.readouterr()
        assert said.startswith(f"--device auto takes {name}: a batch needs 20 s") if name else not said
        losses[name] = json.loads(printed)["loss"]
    assert losses["gpu:0"] == pytest.approx(losses["cpu"], abs=1e-5) and losses["cpu"] == losses[None]
    opened, open_bundle = [], sample.open_bundle
    monkeypatch.setattr(
        sample, "open_bundle", lambda *given, **rest: opened.append(given[1]) or open_bundle(*given, **rest)
    )
    says(capsys, "sample", "run", "--tokens", "2")
    assert opened == [tg.device("cpu")]


def test_ranks_go_by_the_slowest_of_them():
    program = """if True:
        import tapegrad as tg
        from tapegrad._run.train import placement
        from tapegrad._run.train.process_group import process_group

        rank, gpu = process_group().rank, tg.device("gpu")
        placement.is_contested, placement.objection = lambda device: rank == 1, lambda *_: None
        found = [placement.decide(best, True, None, len) for best in (gpu, gpu if rank else tg.device("cpu"))]
        for times in ([1, 3], [1, 1.5]):
            found.append(placement.contest(gpu, lambda device, _: times[rank] if device == gpu else 2, len))
        print(" ".join(map(str, found)))
    """
    assert run_on_ranks([2, "-c", program]).stdout.count("None cpu cpu gpu:0") == 2
