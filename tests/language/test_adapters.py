"""LoRA on any module, and runs that keep what their adapters need."""

import copy
import json
import shutil
from pathlib import Path

import pytest

import tapegrad as tg
from data_helpers import byte_level, write
from helpers import assert_close
from language.test_scoring import PLAIN
from runs import metrics, outcome
from tapegrad import nn
from tapegrad._language.models.lora import adapted
from tapegrad._run.cli import main
from tapegrad.models import add_lora, load, merge_lora, save
from tiny_models import publish, refusal, stir, tiny

IDS = tg.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])
CPU = ["--device", "cpu"]
TUNE = ["train", "a.txt", *CPU, "--steps", "3", "--lr", "0.05"]


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.txt", "the quick brown fox jumps over the lazy dog\n" * 20)


def succeeds(*arguments):
    assert main(list(map(str, arguments))) == 0


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


class Doubling(nn.Linear):
    def forward(self, input):
        return 2 * super().forward(input)


@pytest.mark.parametrize("dtype", [tg.float32, tg.float64, tg.bfloat16])
def test_an_adapter_adds_its_term_to_any_linear_layer(dtype):
    model, x = nn.Sequential(Doubling(3, 4)).to(dtype), tg.randn(5, 3).to(dtype)
    before, names = model(x), list(model.state_dict())
    assert tg.equal(add_lora(model, 2, alpha=3)(x), before)
    layer = stir(model)[0]
    expected = before + 1.5 * x.to(layer.lora_a.dtype) @ layer.lora_a.T @ layer.lora_b.T
    assert_close(layer(input=x), expected.to(dtype))
    assert list(model.state_dict()) == [*names, "0.lora_a", "0.lora_b"]


def test_an_adapted_model_trains_copies_saves_and_merges():
    model, x = add_lora(nn.TransformerEncoderLayer(4, 2, 8, 0.0), 2), tg.randn(3, 2, 4)
    assert list(adapted(stir(model))) == ["self_attn.out_proj", "linear1", "linear2"]
    (model(x) * x).sum().backward()
    assert all(
        (each.grad is not None and each.grad.any()) == ("lora_" in name) for name, each in model.named_parameters()
    )
    tg.save(model, "whole.pt")
    for other in (tg.load("whole.pt", weights_only=False), merged := merge_lora(copy.deepcopy(model))):
        assert_close(other(x), model(x))
    assert not adapted(merged)


def test_merging_spares_a_tied_weight():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
    model[1].weight = model[0].weight
    with pytest.raises(ValueError, match="shares its weight"):
        merge_lora(add_lora(model, 1))


def test_a_hook_on_the_head_fires_in_the_logits_and_in_the_loss():
    model = tiny("llama3", logit_cap=3.0)
    logits, loss = model(IDS), model.loss(IDS, IDS)
    with model.head.register_forward_hook(lambda *_: None):
        assert_close(model(IDS), logits)
        assert_close(model.loss(IDS, IDS), loss)
    with model.head.register_forward_hook(lambda module, args, output: output * 0):
        assert not model(IDS).any() and model.loss(IDS, IDS).item() == pytest.approx(8 * 3.465736)


@pytest.mark.slow
def test_every_linear_layer_of_the_blocks_is_adapted_unless_the_flags_say_otherwise():
    publish()
    succeeds(*TUNE, "--from", "base", "--lora-rank", 2, "--out", "all")
    succeeds(
        *TUNE,
        "--from",
        "base",
        "--lora-rank",
        2,
        "--lora-targets",
        "query,blocks.1.mlp",
        "--lora-alpha",
        7,
        "--out",
        "some",
    )
    assert len(adapted(load("all"))) == 14 and len(adapted(load("some"))) == 5
    succeeds("export", "some", "peft", "--adapter")
    assert json.loads(Path("peft/adapter_config.json").read_text())["lora_alpha"] == 7
    assert_close(load("peft")(IDS), load("some")(IDS))


def test_pefts_rslora_and_its_target_modules_are_followed():
    publish()
    save(model := stir(add_lora(load("base"), 4, alpha=6, targets="query,down")), "peft", adapter=True)
    edit("peft/adapter_config.json", use_rslora=True, lora_alpha=3)
    assert_close(load("peft")(IDS), model(IDS))
    edit("peft/adapter_config.json", target_modules=["q_proj"])
    assert list(adapted(load("peft"))) == [f"model.layers.{layer}.self_attn.q_proj" for layer in (0, 1)]


def train_base():
    succeeds(*TUNE, "--preset", "sprint", "--out", "base")
    succeeds(*TUNE, "--from", "base", "--lora-rank", 2, "--out", "adapter")
    return load("adapter")(IDS)


@pytest.mark.parametrize("fate", [["--resume", "--steps", 5], ["--overwrite", "--seed", 1], None])
@pytest.mark.slow
def test_an_adapter_outlives_whatever_becomes_of_its_base_run(fate):
    logits = train_base()
    succeeds(*TUNE, "--preset", "sprint", "--out", "base", *fate) if fate else shutil.rmtree("base")
    assert tg.equal(load(shutil.copytree("adapter", "copy"))(IDS), logits)
    succeeds("train", "--out", "adapter", "--resume", "--steps", 4)


@pytest.mark.parametrize("source", ["first", "peft"])
@pytest.mark.parametrize("flags", [[], ["--lora-rank", "2"]])
@pytest.mark.slow
def test_an_adapter_is_trained_further(source, flags, capsys):
    publish()
    succeeds(*TUNE, "--from", "base", "--lora-rank", 2, "--lora-targets", "mlp", "--out", "first")
    succeeds("export", "first", "peft", "--adapter")
    succeeds(*TUNE, "--from", source, *flags, "--lr", 0, "--out", "still")
    succeeds(*TUNE, "--from", source, *flags, "--out", "second")
    assert "lora_rank was 2 and is now 3" in refusal(capsys, *TUNE, "--from", source, "--lora-rank", 3)
    assert_close(load("still")(IDS), load("first")(IDS))
    shutil.rmtree(source)
    assert metrics("second")[-1]["val_loss"] < metrics("still")[-1]["val_loss"]
    succeeds("export", "second", "again", "--adapter")
    assert_close(load("again")(IDS), load("second")(IDS))
    succeeds(*TUNE, "--out", "second", "--resume", "--steps", 4)


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.slow
def test_fit_writes_an_adapters_run_that_the_commands_open(changed):
    publish()
    model = add_lora(stir(load("base")) if changed else load("base", frozen=True), 2)
    tg.train.fit(model, tg.train.Text("a.txt", context=8, tokenizer=model), "run", steps=3, lr=0.05, progress=False)
    assert any("norm" in name for name in tg.load("run/best.safetensors")) == changed
    succeeds("sample", "run", "--tokens", 3, *CPU)
    succeeds("export", "run", "out", *([] if changed else ["--adapter"]))
    assert_close(load("out")(IDS), model(IDS))
    succeeds("train", "--out", "run", "--resume", "--steps", 5, *CPU)


def test_fit_and_the_command_write_the_same_run():
    publish()
    settings = {
        "steps": 3,
        "batch_size": 8,
        "lr": 0.05,
        "beta2": 0.999,
        "weight_decay": 0,
        "log_every": 1,
        "validation_rows": 32,
    }
    succeeds(*TUNE, "--from", "base", "--lora-rank", 2, "--context", 8, "--out", "command")
    tg.manual_seed(0)
    model = add_lora(load("base", frozen=True), 2)
    tg.train.fit(model, tg.train.Text("a.txt", context=8, tokenizer=model), "fit", progress=False, **settings)
    assert outcome("fit")[2] == outcome("command")[2]
    by_fit, by_command = (tg.checkpoint.read_config(f"{run}/checkpoint.safetensors") for run in ("fit", "command"))
    assert by_fit | {"training": None} == by_command | {"training": None}


def base_with_reserved_tokens():
    """Its template ends turns with <|end|>, which is one of many tokens that it has never seen."""
    reserved = [f"<|reserved {number}|>" for number in range(30)]
    model = tiny("llama3", 289, width=32, context=64)
    with tg.no_grad():
        model.tokens.weight[258:] = 0
        model.head.weight[258:] = model.head.weight[258] + 1e-4 * tg.randn(31, 32)
    save(model, "base")
    byte_level("base", PLAIN, ["<|endoftext|>", "<|turn|>", "<|end|>", *reserved])


@pytest.mark.slow
def test_samples_stop_although_the_base_has_not_learnt_its_templates_end_token(capsys):
    base_with_reserved_tokens()
    write("a.jsonl", [{"prompt": f"Is {number}?", "answer": "Yes it is."} for number in range(20)])
    succeeds("train", "a.jsonl", "--from", "base", "--lora-rank", 8, "--lr", 0.02, "--steps", 100, *CPU, "--out", "run")
    assert "has not learnt <|end|>, so answers end with <|endoftext|>" in capsys.readouterr().out
    succeeds("export", "run", "out")
    for model in ("run", "out"):
        assert {"".join(tg.models.generate(load(model), "Is 7?", 30, seed=seed, top_p=0.9)) for seed in range(5)} == {
            "Yes it is."
        }


def test_a_pad_token_beyond_the_embedding_changes_no_loss(capsys):
    write("a.jsonl", [{"prompt": "q" * number, "answer": "a"} for number in range(1, 9)])
    save(tiny("llama", 258, context=64), "base")
    for run, settings in (
        ("plain", {}),
        ("padded", {"specials": ["<|end|>", "<|turn|>", "[PAD]"], "pad_token": "[PAD]"}),
    ):
        byte_level("base", PLAIN, **settings)
        succeeds("train", "a.jsonl", *TUNE[2:], "--from", "base", "--out", run)
    assert outcome("padded")[2] == outcome("plain")[2]
    model = load("base")
    tg.train.fit(model, tg.train.Text("a.jsonl", context=32, tokenizer=model), "fit", steps=1, progress=False)
    assert "the token 258 ([PAD]), and the model only 258" in refusal(
        capsys, "eval", "base", write("b.txt", "text[PAD]")
    )
