"""What a run is expected to hold, and what it does when that is too much."""

import gc
import json
from dataclasses import replace
from pathlib import Path

import pytest

import tapegrad as tg
from family_rows import ROWS, options_of
from packed_rows import padded
from runs import outcome
from tapegrad._language.data import Batch
from tapegrad._language.models.kinds import understand
from tapegrad._language.models.lora import Lora
from tapegrad._run.cli import main
from tapegrad._run.train import workload
from tapegrad._run.train.learner import Learner
from tapegrad._run.train.losses import NextToken
from tapegrad._run.train.memory import Needs, hollow
from tapegrad._run.train.settings import Settings
from tapegrad._run.train.tokens import as_part

TRAIN = ["train", "rows.jsonl", "--config", "deep.toml", "--device", "cpu", "--steps", "2"]


@pytest.mark.parametrize("row", ROWS)
def test_every_family_has_needs(row):
    needs = Needs(understand(options_of(row)), Lora(2), tg.float32, False, False)
    assert 4 * needs.config.width * needs.config.layers < needs.per_token
    assert needs.state == sum(each.nbytes for each in needs._model.parameters()) + 3 * needs.trained
    assert needs.work(0) > 0


@pytest.mark.parametrize("recomputes", [False, True])
def test_the_expected_peak_follows_packing_and_sharing(recomputes):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 6, "max_position_embeddings": 256}
    needs = Needs(understand(options_of("llama") | sizes), Lora(2), tg.float32, recomputes, False)
    batch = Batch(*(each.numpy() for each in padded([[1] * 100 + [2 + row] * 41 for row in range(8)], 101)))
    expected_state, _ = needs.state, needs.per_token
    gc.collect()
    tg._core.reset_peak_memory(tg.device("cpu"))
    before = tg.memory_stats()["live_bytes"]
    model = hollow(needs.architecture, needs.lora)
    for each in model.parameters():
        each.data = 0.05 * tg.randn(each.shape)
    model.activation_checkpointing = recomputes
    optimizer = tg.optim.AdamW([each for each in model.parameters() if each.requires_grad])
    learner = Learner(model, optimizer, NextToken(model), Settings(pass_tokens=80))
    for step in (1, 2):
        learner.gradient([as_part(batch)], step)
        learner.apply(step)
    loads = list(learner.planner.loads(learner.planner.step([(0, as_part(batch))])))
    assert [(load.tokens, load.after) for load in loads] == [(100, 0), *[(80, 100)] * 4]
    held = tg.memory_stats()["peak_bytes"] - before
    assert needs.peak(loads, tg.device("cpu")) - expected_state == pytest.approx(held - expected_state, rel=0.25)


@pytest.fixture
def peaks(tmp_path, monkeypatch):
    """Those of a run with and without activation checkpointing."""
    monkeypatch.chdir(tmp_path)
    rows = (json.dumps({"prompt": f"{number} " * 20, "answer": "yes"}) for number in range(40))
    Path("rows.jsonl").write_text("\n".join(rows))
    Path("deep.toml").write_text("layers = 6\nheads = 1\nwidth = 32\nbatch_size = 8\n")
    found, fitted = [], workload.fitted

    def watched(design, device, note):
        found[:] = (
            fitted(replace(design, needs=replace(design.needs, recomputes=on)), device, note)[1] for on in (1, 0)
        )
        return fitted(design, device, note)

    monkeypatch.setattr(workload, "resident_bytes", lambda: 0)
    with monkeypatch.context() as patch:
        patch.setattr("tapegrad._run.cli.train.fitted", watched)
        assert main([*TRAIN, "--out", "roomy"]) == 0
    return found


def test_checkpointing_turns_itself_on_when_needed_and_changes_no_bit(peaks, monkeypatch, capsys):
    def says(memory, *words, status=0):
        monkeypatch.setattr(workload, "machine_memory", lambda: memory)
        capsys.readouterr()
        assert main(words) == status
        return "".join(capsys.readouterr())

    least, most = peaks
    assert "Activation checkpointing is on" in says((least + most) // 2, *TRAIN, "--out", "tight")
    assert outcome("tight") == outcome("roomy")
    assert "checkpointing" not in says(2 * most, "train", "--out", "tight", "--resume", "--steps", "3")
    assert "checkpointing is on" in says(most - 1, "train", "--out", "roomy", "--resume", "--steps", "3")
    refused = says(most - 1, *TRAIN, "--out", "no", "--no-activation-checkpointing", status=1)
    assert "the run does not fit" in refused and "--activation-checkpointing" in refused
    assert "the run does not fit" in says(least - 1, *TRAIN, "--out", "no", status=1)
