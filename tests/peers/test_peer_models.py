"""Every family, on tiny random models, against transformers and peft."""

import json

import numpy as np
import pytest
import torch

import tapegrad as tg
from helpers import assert_close, values
from peer_helpers import peer_library
from tapegrad._language.models.old_families import FAMILIES as KNOWN
from tapegrad._run.cli import main
from tiny_models import FAMILIES, VOCABULARY, random_ids, stir, tiny

transformers = peer_library("transformers")
peft = peer_library("peft")

SIZES = {"vocab_size": VOCABULARY, "num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 16}
DECODER = SIZES | {"intermediate_size": 24, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 64}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 128}
GEMMA2 = DECODER | {"sliding_window": 3, "query_pre_attn_scalar": 5, "final_logit_softcapping": 2.0}
IN_VOCABULARY = {"bos_token_id": 1, "eos_token_id": 2}
# As config.json holds them, in transformers 4's spelling.
CONFIGS = {
    "gpt2": ("gpt2", {"vocab_size": VOCABULARY, "n_layer": 3, "n_head": 4, "n_embd": 16, "n_positions": 32}),
    "gpt2, unscaled and untied": (
        "gpt2",
        {"vocab_size": VOCABULARY, "n_layer": 2, "n_head": 2, "n_embd": 8, "n_inner": 12}
        | {"scale_attn_weights": False, "tie_word_embeddings": False, "activation_function": "gelu"},
    ),
    "llama": ("llama", SIZES | {"intermediate_size": 24}),
    "llama with biases": ("llama", DECODER | {"attention_bias": True, "mlp_bias": True, "pad_token_id": 3}),
    "llama, linear": ("llama", DECODER | {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama 3": ("llama", DECODER | {"rope_theta": 5e4, "rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
    "qwen2": ("qwen2", DECODER | {"tie_word_embeddings": True, "sliding_window": 3}),
    "qwen2, windowed": ("qwen2", DECODER | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
    "qwen3": ("qwen3", DECODER | {"tie_word_embeddings": True, "rope_theta": 1e6}),
    "qwen3, its own head size": ("qwen3", SIZES | {"intermediate_size": 24, "num_key_value_heads": 1}),
    "qwen3, windowed with biases": (
        "qwen3",
        DECODER | {"attention_bias": True, "use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
    ),
    "gemma": ("gemma", DECODER | {"hidden_act": "gelu"}),
    "gemma2": ("gemma2", GEMMA2 | {"attn_logit_softcapping": 1.5}),
    "vaultgemma": ("vaultgemma", GEMMA2 | {"attn_logit_softcapping": 1.5}),
    "gemma3": ("gemma3_text", GEMMA2 | {"sliding_window_pattern": 3}),
    "gemma3, scaled": (
        "gemma3_text",
        GEMMA2
        | {"sliding_window_pattern": 2, "rope_theta": 900.0, "rope_local_base_freq": 20.0}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
}


def peer(folder):
    loaded, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return loaded


def shaken(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter) * parameter.requires_grad
    return model.eval()


def publish(name, folder, dtype=torch.float32, **options):
    """Has transformers write a random model, and returns what was asked for."""
    torch.manual_seed(0)
    kind, settings = CONFIGS[name]
    written = {"model_type": kind, **IN_VOCABULARY, **settings}
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(written)))
    shaken(transformers.AutoModelForCausalLM.from_config(config)).to(dtype).save_pretrained(folder, **options)
    return written


def logits_of(model, ids):
    return model(torch.tensor(values(ids))).logits.detach().numpy()


@pytest.mark.parametrize("spelling", ["transformers 4", "as saved"])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_family_gives_the_same_logits_loss_and_gradients(name, spelling, tmp_path):
    written = publish(name, tmp_path)
    if spelling != "as saved":
        (tmp_path / "config.json").write_text(json.dumps(written))
    ours, theirs, ids = tg.models.load(tmp_path), peer(tmp_path), tg.randperm(VOCABULARY).view(2, 16)
    assert_close(ours(ids), logits_of(theirs, ids))
    labels = ids.clone()
    labels[0, :5] = -100
    loss = ours.loss(ids[:, :-1], labels[:, 1:]) / (labels[:, 1:] >= 0).sum()
    expected = theirs(torch.tensor(values(ids)), labels=torch.tensor(values(labels))).loss
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    loss.backward(), expected.backward()
    family, gradients = KNOWN[CONFIGS[name][0]], {label: p.grad.numpy() for label, p in theirs.named_parameters()}
    for label, parameter in ours.named_parameters():
        found = parameter.grad.T if family.transposes(label, parameter.ndim) else parameter.grad
        assert_close(found, gradients.pop(family.name(label)))
    assert not gradients


SCALED = {"rope_type": "llama3", **LLAMA3}
UNSIZED = {name: value for name, value in SCALED.items() if name != "original_max_position_embeddings"}
OUTER = {"original_max_position_embeddings": 16}
EDITS = {
    "heads by their alias": ("gpt2", {"num_attention_heads": 2}),
    "the other aliases": (
        "gpt2",
        {"n_embd": 8, "hidden_size": 16, "n_layer": 1, "num_hidden_layers": 3}
        | {"n_positions": 8, "max_position_embeddings": 32},
    ),
    "an original context outside and inside": ("llama 3", OUTER),
    "an original context outside": ("llama 3", OUTER | {"rope_scaling": UNSIZED}),
    "an original context outside rope_parameters": ("qwen3", OUTER | {"rope_parameters": SCALED}),
    "no original context": ("llama 3", {"rope_scaling": UNSIZED}),
    "an original context that linear RoPE ignores": ("llama, linear", OUTER),
    "an original context that Gemma 3 ignores": ("gemma3, scaled", OUTER | {"rope_scaling": SCALED}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_options_that_transformers_never_writes_give_its_logits(edit, tmp_path):
    name, changes = EDITS[edit]
    (tmp_path / "config.json").write_text(json.dumps(publish(name, tmp_path) | changes))
    model, ids = tg.models.load(tmp_path), tg.randperm(VOCABULARY).view(2, 16)
    assert_close(model(ids), logits_of(peer(tmp_path), ids))
    tg.models.save(model, tmp_path / "again")
    assert_close(model(ids), logits_of(peer(tmp_path / "again"), ids))


@pytest.mark.parametrize("name", ["gpt2", "qwen2, windowed", "gemma2", "gemma3, scaled"])
def test_greedy_generation_gives_the_same_tokens(name, tmp_path):
    publish(name, tmp_path)
    expected = peer(tmp_path).generate(torch.tensor([[5, 6, 7]]), max_new_tokens=20, do_sample=False, eos_token_id=None)
    assert list(tg.models.generate(tg.models.load(tmp_path), [5, 6, 7], 20, temperature=0)) == expected[0, 3:].tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["gpt2", "gemma3"])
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


@pytest.mark.parametrize(
    ("options", "refused"), [({}, None), ({"use_dora": True}, "use_dora"), ({"use_rslora": True}, None)]
)
def test_an_adapter_from_peft_loads_or_is_refused_by_name(options, refused, tmp_path):
    publish("llama 3", tmp_path / "base")
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=["q_proj", "down_proj"], **options)
    theirs = shaken(peft.get_peft_model(peer(tmp_path / "base"), config))
    theirs.save_pretrained(tmp_path / "adapter")
    if refused:
        with pytest.raises(ValueError, match=refused):
            tg.models.load(tmp_path / "adapter")
    else:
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
