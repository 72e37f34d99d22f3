"""Shards, adapters and exports of tiny random models, against transformers and peft."""

import json

import numpy as np
import pytest
import torch
from peer_models import logits_of, peer, publish, shaken

import tapegrad as tg
from helpers import assert_close, values
from peer_helpers import peer_library
from tapegrad._run.cli import main
from tiny_models import FAMILIES, random_ids, stir, tiny

transformers = peer_library("transformers")
peft = peer_library("peft")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["gpt2", "gemma3", "gemma4"])
def test_shards_of_every_dtype_load(name, dtype, tmp_path):
    publish(name, tmp_path, dtype, max_shard_size="4KB")
    assert len(list(tmp_path.glob("model-*"))) > 2
    expected = logits_of(peer(tmp_path), ids := random_ids())
    for frozen in (False, True):
        assert_close(tg.models.load(tmp_path, frozen=frozen)(ids), expected)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "half_rope"])
def test_transformers_gives_a_saved_models_logits(family, tmp_path):
    model, ids = stir(tg.models.add_lora(tiny(family), 2)), random_ids()
    tg.models.save(model, tmp_path)
    assert_close(model(ids), logits_of(peer(tmp_path), ids))


@pytest.mark.parametrize(
    ("name", "targets"), [("gpt2", "attention"), ("gpt2", "down"), ("llama 3", "query,value"), ("gemma3", "all")]
)
def test_peft_and_transformers_give_a_tuned_models_logits_and_gradients(name, targets, tmp_path):
    publish(name, tmp_path / "base", torch.bfloat16)
    model, ids = tg.models.load(tmp_path / "base", frozen=True), random_ids()
    stir(tg.models.add_lora(model, 3, alpha=5, targets=targets))
    tg.models.save(model, tmp_path / "merged")
    assert_close(model(ids), logits_of(peer(tmp_path / "merged"), ids))
    tg.models.save(model, tmp_path / "adapter", adapter=True)
    theirs = peft.PeftModel.from_pretrained(peer(tmp_path / "base"), tmp_path / "adapter", is_trainable=True).eval()
    assert_close(model(ids), logits_of(theirs, ids))
    (model.loss(ids[:, :-1], ids[:, 1:]) / 16).backward()
    theirs(torch.tensor(values(ids)), labels=torch.tensor(values(ids))).loss.backward()
    trained = ([p for p in side.parameters() if p.requires_grad] for side in (model, theirs))
    for parameter, expected in zip(*trained, strict=True):
        assert_close(parameter.grad, expected.grad.numpy())


@pytest.mark.parametrize("options", [{}, {"use_dora": True}, {"use_rslora": True}])
def test_an_adapter_from_peft_gives_its_logits(options, tmp_path):
    publish("llama 3", tmp_path / "base")
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=["q_proj", "down_proj"], **options)
    theirs = shaken(peft.get_peft_model(peer(tmp_path / "base"), config))
    theirs.save_pretrained(tmp_path / "adapter")
    assert_close(tg.models.load(tmp_path / "adapter")(ids := random_ids()), logits_of(theirs, ids))


@pytest.mark.filterwarnings("ignore:.*adapter keys")
def test_an_adapter_that_targets_fewer_layers_than_it_holds_gives_pefts_logits(tmp_path):
    publish("llama 3", tmp_path / "base")
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=["q_proj", "down_proj"])
    shaken(peft.get_peft_model(peer(tmp_path / "base"), config)).save_pretrained(tmp_path / "adapter")
    path = tmp_path / "adapter" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"target_modules": ["q_proj"]}))
    theirs = peft.PeftModel.from_pretrained(peer(tmp_path / "base"), tmp_path / "adapter").eval()
    assert_close(tg.models.load(tmp_path / "adapter")(ids := random_ids()), logits_of(theirs, ids))


def test_lora_starts_as_peft_does():
    theirs = peft.get_peft_model(
        torch.nn.Sequential(torch.nn.Linear(16, 16)), peft.LoraConfig(r=512, target_modules=["0"])
    )
    ours = tg.models.add_lora(tiny("llama"), 512).blocks[0].attention.query
    quantiles, expected = np.linspace(0, 1, 9), theirs.base_model.model[0].lora_A.default.weight.detach().numpy()
    assert_close(np.quantile(values(ours.lora_a), quantiles), np.quantile(expected, quantiles), 0.01)
    assert not ours.lora_b.any()


@pytest.mark.parametrize(
    ("preset", "data", "flags"),
    [
        ("nano", "text.txt", []),
        ("mini", "text.txt", []),
        ("sprint", "pairs.jsonl", ["--lr", "0.03"]),
        ("llama-small", "text.txt", ["--tokenizer", "bpe", "--vocab-size", "270"]),
        ("joy", "pairs.jsonl", []),
        ("gemma-tiny", "pairs.jsonl", []),
    ],
)
def test_transformers_writes_what_sample_does_from_an_exported_run(preset, data, flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("one cat , two café cats .\n" * 99, encoding="utf-8")
    pairs = (json.dumps({"prompt": f"cat {number}", "answer": "meow"}) for number in range(40))
    (tmp_path / "pairs.jsonl").write_text("\n".join(pairs))
    sizes = ["--steps", "40", "--batch-size", "2", "--context", "40", "--lr", "3e-3", "--device", "cpu"]
    assert main(["train", data, "--preset", preset, "--out", "run", *sizes, *flags]) == 0
    assert main(["export", "run", "out"]) == 0
    capsys.readouterr()
    assert main(["sample", "run", "--prompt", "cat ", "--tokens", "9", "--temperature", "0", "--device", "cpu"]) == 0
    tokenizer, asks = transformers.AutoTokenizer.from_pretrained("out"), data == "pairs.jsonl"
    if asks:
        question = [{"role": "user", "content": "cat "}]
        inputs = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    else:
        inputs = tokenizer("cat ", return_tensors="pt")
    ids = peer("out").generate(**inputs, max_new_tokens=9, do_sample=False)[0, asks * inputs["input_ids"].size(1) :]
    assert capsys.readouterr().out == tokenizer.decode(ids, skip_special_tokens=True) + "\n"
    assert (len(ids) < 9) == asks
