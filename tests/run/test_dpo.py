"""`tapegrad train` and `tapegrad eval` on preference pairs."""

import json
import math
import shutil
import signal
import tomllib
from pathlib import Path

import pytest

import tapegrad as tg
from data_helpers import byte_level, chat, write
from mpi_helpers import run
from runs import metrics, outcome
from tapegrad._language.objectives import DPO
from tapegrad._run.cli import main, report
from tapegrad._run.train import reference
from tapegrad._run.train.learner import Learner
from tiny_models import refusal, tiny

TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|turn|>{% endif %}"
)
PAIRS = [
    {"prompt": f"Say {n}", "chosen": f"yes {n % 7}" + "!" * (n % 3), "rejected": "no" * (1 + n % 4)} for n in range(30)
]
LORA = ["--from", "base", "--lora-rank", "2"]
STARTS = {"full": ["--from", "base"], "new adapter": LORA, "tuned adapter": ["--from", "tuned"]}


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "result", lambda *_, **__: None)
    tg.models.save(tiny("llama", 258, context=64), "base")
    byte_level("base", TEMPLATE)
    write("pairs.jsonl", PAIRS[:24])
    write("held.jsonl", PAIRS[24:])


def words(*flags, out="run", steps=4):
    data = ["pairs.jsonl", "--val-data", "held.jsonl"]
    return ["train", *data, "--out", out, "--device", "cpu", "--batch-size", "4", "--steps", str(steps), *flags]


def train(*flags, **options):
    if "tuned" in flags and not Path("tuned").exists():
        train(*LORA, "--answer-field", "rejected", "--lr", "0.05", out="tuned")
    assert main(words(*flags, **options)) == 0
    return metrics(options.get("out", "run"))


def evaluated(capsys, model, *flags):
    capsys.readouterr()
    assert main(["eval", model, "held.jsonl", "--json", "--device", "cpu", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def by_hand(model, start, beta):
    """The held-out loss, share and margin, from whole logits and one row at a time."""

    def log_prob(name, prompt, answer):
        loaded = tg.models.load(name)
        ids, scored = map(tg.tensor, tg.models.encode_chat(loaded, chat(prompt, answer)))
        return loaded(ids[None, :-1])[0].log_softmax(-1).gather(1, ids[1:, None])[scored[1:]].sum().item()

    def reward(prompt, answer):
        return beta * (log_prob(model, prompt, answer) - log_prob(start, prompt, answer))

    margins = tg.tensor([reward(p["prompt"], p["chosen"]) - reward(p["prompt"], p["rejected"]) for p in PAIRS[24:]])
    return [each.mean().item() for each in (-margins.sigmoid().log(), (margins > 0).float(), margins)]


@pytest.fixture
def computed(monkeypatch):
    """How many pairs each call has given to the reference."""
    counts, compute = [], reference.log_probs_by
    monkeypatch.setattr(
        reference, "log_probs_by", lambda *given: counts.append(len(given[1].inputs) // 2) or compute(*given)
    )
    return counts


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.slow
def test_the_loss_starts_at_ln_2_and_is_against_the_model_that_the_run_began_as(start, capsys):
    dropout = [] if start == "full" else ["--lora-rank", "2", "--lora-dropout", "0.5"]
    lines = train(*STARTS[start], *dropout, "--lr", "0.01", "--dpo-beta", "0.3")
    assert lines[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    wanted = by_hand("run", STARTS[start][1], 0.3)
    assert wanted[0] < 0.6
    assert [lines[-1][f"val_{name}"] for name in ("loss", "ranked", "margin")] == pytest.approx(wanted, abs=1e-4)
    for _ in range(2):
        figures = evaluated(capsys, "run")
        assert [figures[name] for name in ("loss", "ranked", "margin", "pairs")] == pytest.approx(
            [*wanted, 6], abs=1e-4
        )
        Path("run/reference.safetensors").unlink(missing_ok=True)
    assert figures["base_likelier"] == evaluated(capsys, STARTS[start][1])["likelier"]


@pytest.mark.slow
def test_dora_and_fully_trained_modules_have_the_right_reference_too():
    write("flat.toml", "final_lr_ratio = 1.0\n")
    flags = ["--lr", "0.01", "--config", "flat.toml"]
    train(*LORA, "--lora-dora", "--lora-modules", "head,norms", *flags, out="first")
    whole = train("--from", "first", *flags, out="whole", steps=5)
    train("--from", "first", *flags, steps=2)
    assert [line["loss"] for line in train("--resume", steps=5)] == [line["loss"] for line in whole]
    for folder, start in ("first", "base"), ("run", "first"):
        assert metrics(folder)[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
        assert metrics(folder)[-1]["val_loss"] == pytest.approx(by_hand(folder, start, 0.1)[0], abs=1e-4)


def test_a_model_from_scratch_has_no_dropout_either_and_can_go_further(device):
    write("small.toml", "layers = 1\nwidth = 16\nheads = 2\ndropout = 0.5\n")
    lines = train("--preset", "nano", "--config", "small.toml", "--device", device, steps=2)
    assert lines[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    assert train("--resume", "--device", device, steps=4)[-1]["val_loss"] < lines[-1]["val_loss"]


def test_each_pair_that_is_used_meets_the_reference_once(computed):
    train(*LORA, steps=2)
    assert sum(computed) == 2 * 4 + 6
    train("--resume", "--validate-every", "2", steps=14)
    assert sum(computed) == 24 + 6


def interrupt(monkeypatch, owner, name, call, stop):
    original, calls = getattr(owner, name), iter(range(1, 999))

    def interrupted(*given):
        if next(calls) == call:
            stop()
        return original(*given)

    monkeypatch.setattr(owner, name, interrupted)


def die():
    raise SystemExit


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.slow
def test_a_run_that_was_stopped_in_the_pass_and_after_has_the_bits_of_an_unbroken_one(start, computed, monkeypatch):
    write("often.toml", "checkpoint_minutes = 0\n")
    flags = [*STARTS[start], "--lr", "0.01", "--config", "often.toml"]
    train(*flags, out="whole", steps=8)
    computed.clear()
    interrupt(monkeypatch, reference, "log_probs_by", 3, die)
    interrupt(monkeypatch, reference, "log_probs_by", 5, lambda: signal.raise_signal(signal.SIGTERM))
    interrupt(monkeypatch, Learner, "apply", 3, die)
    with pytest.raises(SystemExit):
        main(words(*flags, steps=8))
    assert main(words("--resume", steps=8)) == 128 + signal.SIGTERM
    assert 0 < sum(computed) < 30
    with pytest.raises(SystemExit):
        main(words("--resume", steps=8))
    shutil.copytree("run", "damaged")
    train("--resume", steps=8)
    assert (outcome("run"), sum(computed)) == (outcome("whole"), 30)
    Path("damaged/reference.safetensors").write_bytes(b"not whole")
    train("--resume", out="damaged", steps=8)
    assert outcome("damaged") == outcome("whole")


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.slow
def test_more_steps_are_against_the_same_reference(start):
    write("flat.toml", "final_lr_ratio = 1.0\n")
    flags = [*STARTS[start], "--lr", "0.01", "--config", "flat.toml"]
    whole = train(*flags, out="whole", steps=5)
    train(*flags, steps=2)
    shutil.rmtree("tuned", ignore_errors=True)
    assert [line["loss"] for line in train("--resume", steps=5)] == [line["loss"] for line in whole]


@pytest.mark.slow
def test_a_changed_model_is_never_taken_for_the_reference(capsys, monkeypatch):
    train("--from", "base", steps=2)
    train("--from", "base", "--answer-field", "chosen", out="imitated", steps=1)
    interrupt(monkeypatch, Learner, "apply", 1, die)
    with pytest.raises(SystemExit):
        main(words("--from", "base", out="unsaved"))
    tg.manual_seed(1)
    tg.models.save(tiny("llama", 258, context=64), "base", overwrite=True)
    byte_level("base", TEMPLATE)
    assert "that model has changed since" in refusal(capsys, *words("--resume"))
    Path("run/reference.safetensors").unlink()
    for command in words("--resume"), ["eval", "run", "held.jsonl"], ["eval", "imitated", "held.jsonl"]:
        assert "that model has changed since" in refusal(capsys, *command, "--device", "cpu")
    assert train("--resume", out="unsaved")[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)


def test_eval_has_an_adapters_reference_on_the_base_as_it_is_quantised(capsys):
    tg.models.save(tiny("llama", 258, context=64, width=32, mlp_width=32), "base", overwrite=True)
    byte_level("base", TEMPLATE)
    for flags in [], ["--quantize", "q8_0"]:
        train(*LORA, "--lr", "0", "--overwrite", *flags, steps=1)
        for _ in range(2):
            assert evaluated(capsys, "run", "--quantize", "q8_0")["margin"] == pytest.approx(0, abs=1e-5)
            Path("run/reference.safetensors").unlink(missing_ok=True)


def test_eval_of_the_run_under_an_adapter_takes_that_runs_reference(capsys):
    train("--from", "base", "--lr", "0.01", out="first")
    train("--from", "first", "--lora-rank", "2", steps=1)
    assert evaluated(capsys, "run/base.safetensors") == pytest.approx(evaluated(capsys, "first"), abs=1e-4)


def test_cutting_a_step_into_parts_and_passes_changes_nothing():
    write("passes.toml", "pass_tokens = 30\n")
    whole = train(*LORA, "--lr", "0.01", out="whole")
    for flags in ["--batch-size", "1", "--accumulate", "4"], ["--config", "passes.toml", "--activation-checkpointing"]:
        for line, wanted in zip(train(*LORA, "--lr", "0.01", "--overwrite", *flags), whole, strict=True):
            assert line | {"tokens_per_s": 0} == pytest.approx(wanted | {"tokens_per_s": 0}, abs=1e-4)


@pytest.mark.slow
def test_ranks_share_the_pass_and_agree_with_one_process():
    whole = train("--from", "base", "--lr", "0.01", out="whole", steps=8)
    run([2, "-m", "tapegrad", *words("--from", "base", "--lr", "0.01", "--batch-size", "2", steps=8)])
    for line, wanted in zip(metrics(), whole, strict=True):
        assert line | {"tokens_per_s": 0} == pytest.approx(wanted | {"tokens_per_s": 0}, abs=1e-3)


def test_a_dry_run_shows_a_pair_and_the_defaults_are_dpos(capsys, computed):
    assert main(words(*LORA, "--dry-run")) == 0
    shown = capsys.readouterr().out
    assert all(each in shown for each in ("30 preference pairs", "chosen    yes 0", "rejected  no", "rate 5e-05"))
    assert not computed
    train("--from", "base", steps=1)
    recorded = tomllib.loads(Path("run/config.toml").read_text())
    assert (recorded["lr"], recorded["dpo_beta"]) == (5e-6, 0.1)


def test_what_does_not_suit_the_objective_is_refused(capsys):
    imitating = ["--answer-field", "chosen"]
    assert "dpo_beta is for preference data" in refusal(capsys, *words(*LORA, *imitating, "--dpo-beta", "0.2"))
    train(*LORA, steps=1)
    assert "dpo_beta was 0.1 and is now 0.2" in refusal(capsys, *words("--resume", "--dpo-beta", "0.2"))
    assert "keeps its objective" in refusal(capsys, *words("--resume", "--accept-changes", *imitating))


def test_a_hard_batch_is_no_divergence():
    assert DPO().sign_of_divergence([0.69] * 20 + [0.4] * 9 + [2.5]) is None
    assert "come to 3 on average" in DPO().sign_of_divergence([0.69] * 20 + [3.0] * 10)


def test_fit_gives_pairs_only_to_a_loss_that_is_written_for_them():
    model = tg.models.load("base")
    text = tg.train.Text("pairs.jsonl", context=64, tokenizer=model)
    with pytest.raises(ValueError, match="holds preference pairs"):
        tg.train.fit(model, text, "run", steps=1)

    def simpo(model, batch):
        means = model.log_probs(*batch).sum(1) / (batch[1] != -100).sum(1)
        return -tg.nn.functional.logsigmoid(means[0::2] - means[1::2]).mean()

    lines = tg.train.fit(model, text, "run", loss=simpo, steps=5, lr=0.02, progress=False)
    assert lines[-1]["val_loss"] < lines[0]["val_loss"]
