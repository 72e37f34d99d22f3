"""Adapters to and from peft's format, on tiny random models: logits, gradients, merging and the switch."""

import json
import warnings

import pytest
import torch

import tapegrad as tg
from data_helpers import byte_level, write
from helpers import assert_close, values
from peer_helpers import peer_library
from tapegrad._language.models.adapters.peft_writing import written
from tapegrad._language.models.kinds import architecture_of
from tapegrad._language.models.lora import lora_of
from tapegrad._run.cli import main

transformers = peer_library("transformers")
peft = peer_library("peft")

SIZES = {"vocab_size": 260, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None, "max_position_embeddings": 32}
DECODER = SIZES | {"intermediate_size": 24, "num_key_value_heads": 1}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 8}
BASES = {
    "llama": DECODER | {"tie_word_embeddings": True, "attention_bias": True, "pad_token_id": 3},
    "gpt2": SIZES,
    "phi3": DECODER,
    "gemma2": DECODER | {"head_dim": 8},
    "qwen3_moe": DECODER | EXPERTS | {"num_experts": 4, "mlp_only_layers": [0]},
    # These run through transformers' own code. Mamba multiplies by dt_proj's weight, and never calls the layer.
    "opt": SIZES | {"ffn_dim": 24, "word_embed_proj_dim": 16},
    "openai-gpt": SIZES,
    "mixtral": DECODER | {"num_local_experts": 4},
    "mamba": SIZES | {"state_size": 4},
}
IDS = tg.tensor([[3, 1, 4, 1, 5, 9, 2, 6], [2, 7, 1, 8, 2, 8, 1, 8]])
THEIR_IDS = torch.tensor(IDS.tolist())


@pytest.fixture(autouse=True)
def _quiet():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="peft")
        # A tensor that peft does not find is only a warning there.
        warnings.filterwarnings("error", message=".*adapter keys")
        yield


def shaken(model, library=torch):
    with library.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.2 * library.randn_like(parameter)
    return model.eval()


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    def publish(name):
        if not (folder := tmp_path_factory.getbasetemp() / f"adapters-{name}").exists():
            torch.manual_seed(0)
            config = transformers.AutoConfig.for_model(name, **BASES[name])
            shaken(transformers.AutoModelForCausalLM.from_config(config)).bfloat16().save_pretrained(folder)
        return folder

    return publish


def peer(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def logits_of(model):
    return model(THEIR_IDS).logits.detach().numpy()


def compare(ours, theirs, folder):
    assert_close(ours(IDS), expected := logits_of(theirs), 1e-4)
    with tg.models.adapter_off(ours), theirs.disable_adapter():
        assert_close(ours(IDS), logits_of(theirs), 1e-4)
    tg.models.save(ours, folder / "merged")
    assert_close(logits_of(peer(folder / "merged")), expected, 1e-4)

    # Each side's gradients take the place of its weights, and are then compared under peft's names.
    (ours.loss(IDS[:, :-1], IDS[:, 1:]) / 14).backward()
    theirs(THEIR_IDS, labels=THEIR_IDS).loss.backward()
    trained = [each for each in ours.parameters() if each.requires_grad]
    kept = [each.data for each in trained]
    for parameter in trained:
        parameter.data = parameter.grad
    found = written(ours, lora_of(ours), architecture_of(ours))[1]
    # peft's tied pairs are two parameters on one storage, each with a part of the gradient.
    parts = [each for each in theirs.parameters() if each.requires_grad]
    with torch.no_grad():
        for parameter in parts:
            parameter.zero_()
        for parameter in parts:
            parameter += parameter.grad
    gradients = peft.get_peft_model_state_dict(theirs, save_embedding_layers=False)
    assert found.keys() == gradients.keys()
    for label, gradient in gradients.items():
        assert_close(found[label], gradient.numpy(), 1e-4)

    for parameter, data in zip(trained, kept, strict=True):
        parameter.data = data
    assert_close(tg.models.merge_lora(ours)(IDS), expected, 1e-4)


@pytest.mark.parametrize(
    ("base", "options"),
    [
        ("llama", {"rslora": True, "ranks": "mlp=3,blocks.0.attention.query=1", "alphas": "value=9"}),
        ("llama", {"dora": True}),
        ("llama", {"modules": "embedding,norms"}),
        ("llama", {"modules": "head", "targets": "q_proj"}),
        ("llama", {"modules": "embedding", "tied": True}),
        ("llama", {"targets": "embedding,head,down", "dora": True}),
        ("llama", {"targets": "head", "tied": True}),
        ("gemma2", {"targets": "embedding,blocks.1", "modules": "model.norm"}),
        ("gpt2", {"dora": True, "modules": "blocks.1.mlp,wpe"}),
        ("gpt2", {"targets": "down", "modules": "head", "tied": True}),
        ("phi3", {"dora": True, "rslora": True, "targets": "qkv,gate_up,head"}),
        ("qwen3_moe", {"ranks": "experts.down_proj=3"}),
        ("qwen3_moe", {"targets": "router,experts.gate_up_proj"}),
        ("qwen3_moe", {"targets": "blocks.0.mlp", "modules": "router"}),
        ("opt", {"dora": True, "targets": "query,up,embedding", "modules": "norms"}),
        ("openai-gpt", {"dora": True, "modules": "head"}),
        ("mixtral", {"targets": "all,router"}),
    ],
    ids=str,
)
def test_peft_reads_our_adapter(base, options, bases, tmp_path):
    ours = shaken(tg.models.add_lora(tg.models.load(bases(base), frozen=True), 2, alpha=3, **options), tg)
    tg.models.save(ours, tmp_path / "adapter", adapter=True)
    assert_close(tg.models.load(tmp_path / "adapter")(IDS), ours(IDS))
    theirs = peft.PeftModel.from_pretrained(peer(bases(base)), tmp_path / "adapter", is_trainable=True)
    compare(ours, theirs.eval(), tmp_path)


ENDS, TIED = ["embed_tokens", "lm_head"], {"ensure_weight_tying": True}


@pytest.mark.parametrize(
    ("base", "options"),
    [
        ("llama", {"use_rslora": True, "rank_pattern": {r"1\..*q_proj": 5}, "alpha_pattern": {"v_proj": 7}}),
        ("llama", {"target_modules": "all-linear", "use_dora": True, "exclude_modules": ["k_proj"]}),
        ("llama", {"target_modules": r".*\.1\.mlp\..*_proj", "modules_to_save": [*ENDS, "input_layernorm"]}),
        ("llama", {"layers_to_transform": [1], "layers_pattern": "layers", "modules_to_save": ENDS, **TIED}),
        ("llama", {"target_modules": [*ENDS, "o_proj"]}),
        ("llama", {"target_modules": ENDS, **TIED}),
        ("gemma2", {"target_modules": ["embed_tokens"], "use_dora": True}),
        ("gpt2", {"target_modules": ["c_proj"], "use_dora": True, "modules_to_save": ["c_fc", "lm_head"]}),
        ("phi3", {"target_modules": "all-linear", "layers_to_transform": None}),
        ("qwen3_moe", {"target_modules": "all-linear"}),
        ("qwen3_moe", {"target_modules": [], "target_parameters": ["mlp.experts.down_proj"]}),
        ("opt", {"modules_to_save": ENDS, **TIED}),
        ("mixtral", {"target_modules": "all-linear"}),
    ],
    ids=str,
)
def test_we_read_pefts_adapter(base, options, bases, tmp_path):
    config = peft.LoraConfig(r=2, lora_alpha=3, task_type="CAUSAL_LM", **json.loads(json.dumps(options)))
    theirs = shaken(peft.get_peft_model(peer(bases(base)), config))
    theirs.save_pretrained(tmp_path / "adapter")
    compare(tg.models.load(tmp_path / "adapter"), theirs, tmp_path)


def test_a_layer_that_transformers_goes_around_is_trained_and_merged(bases, tmp_path):
    ours = shaken(tg.models.add_lora(tg.models.load(bases("mamba"), frozen=True), 2), tg)
    ours.loss(IDS, IDS).backward()
    assert all(each.grad.any() for each in ours.parameters() if each.requires_grad)
    tg.models.save(ours, tmp_path)
    assert_close(ours(IDS), logits_of(peer(tmp_path)), 1e-4)


@pytest.mark.parametrize("options", [{"bias": "all"}, {"lora_bias": True}, {"trainable_token_indices": [1]}], ids=str)
def test_an_option_that_is_not_followed_is_refused_by_name(options, bases, tmp_path):
    peft.get_peft_model(peer(bases("llama")), peft.LoraConfig(**options)).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"the option {next(iter(options))} = "):
        tg.models.load(tmp_path)


def test_an_embedding_that_peft_saved_with_other_values_is_refused(bases, tmp_path):
    shaken_base = shaken(peer(bases("llama")))
    peft.get_peft_model(shaken_base, peft.LoraConfig(target_modules=["embed_tokens"])).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="differs from the base model's"):
        tg.models.load(tmp_path)


def test_the_commands_train_pefts_adapter_further_and_export_it(bases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    peer(bases("llama")).save_pretrained("base")
    byte_level("base", None)
    options = {"use_dora": True, "use_rslora": True, "modules_to_save": ["lm_head"], "rank_pattern": {r"1\..*": 3}}
    first = shaken(peft.get_peft_model(peer("base"), peft.LoraConfig(r=2, **options)))
    first.save_pretrained("first")
    write("a.txt", "the quick brown fox jumps over the lazy dog\n" * 20)
    for command in (
        "train a.txt --from first --steps 2 --lr 0.05 --device cpu --out run",
        "train --out run --resume --steps 3",
        "export run merged",
        "export run second --adapter",
    ):
        assert main(command.split()) == 0
    expected = values(tg.models.load("run")(IDS))
    assert abs(expected - logits_of(first)).max() > 0.1
    assert_close(logits_of(peer("merged")), expected, 1e-4)
    assert_close(logits_of(peft.PeftModel.from_pretrained(peer("base"), "second")), expected, 1e-4)
