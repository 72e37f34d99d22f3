"""Models whose frozen matrices are in blocks, beside their decoded copies."""

import copy
import json
import pickle
from pathlib import Path

import pytest

import gguf_files
import tapegrad as tg
from family_rows import options_of, random_model
from helpers import assert_close
from runs import outcome
from tapegrad import _core
from tapegrad._language.models import head
from tapegrad._language.models.gguf.container import read
from tapegrad._language.models.opening import open_source
from tapegrad._language.models.quantised import formats_in, mix
from tapegrad._run.cli import main
from tapegrad._run.train import workload
from tapegrad._serialization.files import save_for_pytorch
from tapegrad.nn._quantised import Part, QuantisedMatrix
from tiny_models import TEXT_CODEC, random_ids, refusal, stir

WIDE = {"hidden_size": 32, "intermediate_size": 256, "num_hidden_layers": 2}
CHANGES = {
    "qwen3": WIDE | {"hidden_size": 256},
    "llama with biases": WIDE,
    "gpt2": {"n_embd": 32, "n_layer": 2},
    "phi3": WIDE,
    "gemma4": {"hidden_size": 32, "intermediate_size": 32},
    "qwen3_moe": WIDE | {"moe_intermediate_size": 32},
    "qwen3_5_moe": WIDE | {"moe_intermediate_size": 32},
    "lfm2_moe": {"hidden_size": 32, "moe_intermediate_size": 32},
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def publish(row="llama with biases"):
    model = random_model(row, **CHANGES[row])
    for each in model.parameters():
        each.data = each * (2 / each.size(-1) ** 0.5 if each.ndim > 1 else 1)
    model._origin = {"model": {"dropout": None}, "transformers": options_of(row) | CHANGES[row]}
    tg.models.save(model, "base", dtype=tg.bfloat16)
    TEXT_CODEC.save(Path("base"))


def in_blocks(model):
    return {name: each.formats for name, each in model.named_parameters() if isinstance(each, QuantisedMatrix)}


def decoded(model):
    model = copy.deepcopy(model)
    for each in model.parameters():
        each.data = each.detach().clone()
    assert not in_blocks(model)
    return model


def check_like_decoded(model, monkeypatch):
    """In a step that decodes no matrix, and has several chunks of logits."""
    plain, ids = decoded(model), random_ids(2, 12)
    monkeypatch.setattr(head, "chunk_rows", lambda vocabulary, device: 9)
    monkeypatch.setattr(QuantisedMatrix, "decoded", None)
    losses = []
    for each in (model, plain):
        tg.manual_seed(1)
        losses.append(each.train().loss(ids[:, :-1], ids[:, 1:]) - each.log_probs(ids[:, 1:], ids[:, :-1]).mean())
        losses[-1].backward()
    assert losses[0].item() == pytest.approx(losses[1].item(), rel=1e-4)
    ours, theirs = ([each.grad.flatten() for each in m.parameters() if each.requires_grad] for m in (model, plain))
    assert (tg.cat(ours) - tg.cat(theirs)).norm() < 1e-4 * tg.cat(theirs).norm()
    # AMX carries 16 bits of each operand, which the smallest gradients feel. Elsewhere each is as near on its own.
    if model.device.type != "cpu" or not _core.has_bfloat16_products():
        assert all((a - b).abs().max() <= 1e-4 * b.abs().max() for a, b in zip(ours, theirs, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "device"), [*((row, "cpu") for row in CHANGES), ("qwen3", "gpu"), ("qwen3_moe", "gpu")], indirect=["device"]
)
def test_loras_loss_and_gradients_are_the_decoded_copys(row, device, monkeypatch):
    publish(row)
    model = stir(tg.models.add_lora(tg.models.load("base", quantize="q4_k_m"), 2), 0.05).to(device)
    assert in_blocks(model) == formats_in(open_source("base").architecture.hollow(), "q4_k_m") != {}
    assert {each.device.type for each in model.parameters()} == {device}
    check_like_decoded(model, monkeypatch)


@pytest.mark.parametrize("row", ["qwen3", "llama with biases"])
@pytest.mark.parametrize(
    "options",
    [
        {"dora": True, "dropout": 0.2},
        {"dora": True, "targets": "embedding,head,value"},
        {"targets": "embedding,head"},
        {"targets": "mlp", "modules": "head,norms"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_every_kind_of_adapter(row, options, monkeypatch):
    publish(row)
    base, ids = tg.models.load("base", quantize="q8_0"), random_ids()
    model = tg.models.add_lora(copy.deepcopy(base), 2, **options).eval()
    assert_close(model(ids), base(ids), 1e-4)
    stir(model, 0.05).activation_checkpointing = True
    with tg.models.adapter_off(model):
        assert_close(model(ids), base(ids))
    assert_close(tg.models.merge_lora(copy.deepcopy(model))(ids), model(ids), 1e-4)
    tg.models.save(model, "merged")
    assert_close(tg.models.load("merged")(ids), model(ids), 1e-4)
    check_like_decoded(model, monkeypatch)


@pytest.mark.parametrize("row", ["gpt2", "qwen3_moe"])
def test_a_stream_is_quantised_as_the_whole_would_be(row, monkeypatch):
    publish(row)
    monkeypatch.setattr("tapegrad._support.pieces.PIECE_ELEMENTS", 100)
    model, plain, source = tg.models.load("base", quantize="q8_0"), tg.models.load("base"), open_source("base")
    for name in in_blocks(model):
        matrix = plain.get_parameter(name).detach().flatten(0, -2)
        blocks = _core.Quantised("Q8_0", *matrix.shape)
        assert model.get_parameter(name).flatten(0, -2).equal(blocks.decode(blocks.encode(matrix), None))
        assert source.quantised("q8_0").weights[name].read(tg.float32).equal(model.get_parameter(name))
    assert source.quantised("q8_0").fingerprint() == source.fingerprint()
    assert source.first_change(model) is None


def test_the_mix_is_llama_cpps():
    shapes = {"token_embd.weight": (64, 256), "output_norm.weight": (256,), "blk.0.ffn_gate_inp.weight": (4, 256)}
    for layer in range(16):
        shapes |= {f"blk.{layer}.{name}.weight": (64, 256) for name in ("attn_q", "attn_v", "ffn_down")}
        shapes[f"blk.{layer}.attn_v.bias"] = (64,)
    types, finer = mix("q4_k_m", shapes), (0, 1, 4, 7, 10, 13, 14, 15)
    expected = {"token_embd.weight", *(f"blk.{at}.{name}.weight" for at in finer for name in ("attn_v", "ffn_down"))}
    assert {name for name in types if types[name] == "Q6_K"} == expected
    exact = {name for name in types if types[name] == "F32" and not name.endswith(".bias")}
    assert exact == {"output_norm.weight", "blk.0.ffn_gate_inp.weight"}
    for columns, expected in ((256, ["Q4_K", "Q6_K"]), (576, ["Q5_0", "Q8_0"]), (48, ["F16", "F16"])):
        untied = dict.fromkeys(["token_embd.weight", "output.weight"], (8, columns))
        assert list(mix("q4_k_m", untied).values()) == expected
    assert set(mix("q8_0", shapes).values()) == {"Q8_0", "F32"}


def test_a_models_own_names_get_the_same_mix():
    sizes = {"hidden_size": 256, "head_dim": 64, "intermediate_size": 256, "moe_intermediate_size": 256}
    formats = formats_in(random_model("qwen3_moe", **sizes), "q4_k_m")
    last = ["model.layers.2.self_attn.v_proj.weight", "model.layers.2.mlp.experts.down_proj", "lm_head.weight"]
    assert [name for name in formats if formats[name] != "Q4_K"] == last
    assert formats["model.layers.1.mlp.experts.gate_up_proj"] == "Q4_K"
    assert "model.layers.1.mlp.gate.weight" not in formats


def test_it_is_copied_saved_and_converted_like_any_model():
    publish("qwen3_moe")
    model, ids = tg.models.load("base", quantize="q4_k_m"), random_ids()
    logits, plain, formats = model(ids), tg.models.load("base"), in_blocks(model)
    assert "Q5_0" in repr(model)
    assert [each.shape for each in model.parameters()] == [each.shape for each in plain.parameters()]
    tg.save(model, "whole.pt")
    whole = tg.load("whole.pt", weights_only=False)
    for other in (whole, pickle.loads(pickle.dumps(model)), copy.deepcopy(model).float().cpu()):
        assert in_blocks(other) == formats
        assert other(ids).equal(logits)
    assert_close(copy.deepcopy(model).double()(ids), logits, 1e-4)
    tg.save(model.state_dict(), "state.pt")
    assert Path("state.pt").stat().st_size < 0.75 * Path("base/model.safetensors").stat().st_size + 20_000
    model.load_state_dict(tg.load("state.pt"))
    save_for_pytorch(model.state_dict(), "theirs.pt")
    tg.checkpoint.save("all.safetensors", model)
    tg.checkpoint.load("all.safetensors", model)
    for load in (
        lambda into: into.load_state_dict(tg.load("state.pt")),
        lambda into: into.load_state_dict(tg.load("theirs.pt")),
        lambda into: tg.checkpoint.load("all.safetensors", into),
    ):
        load(other := copy.deepcopy(plain))
        assert_close(other(ids), logits, 1e-4)
    tg.checkpoint.save("other.safetensors", plain)
    for change in (
        lambda: tg.checkpoint.load("other.safetensors", model),
        lambda: model.load_state_dict(plain.state_dict()),
        lambda: model.lm_head.weight.data.mul_(2),
        lambda: model.lm_head.weight.data_ptr(),
        lambda: model.lm_head.requires_grad_(),
    ):
        with pytest.raises(Exception, match="quantised"):
            change()
    assert model.lm_head.weight.holds(tg.load("state.pt")["lm_head.weight"])


def test_parts_of_several_formats_with_their_columns_in_another_order(device):
    values, order, x = tg.randn(7, 64), tg.randperm(64), tg.randn(3, 64, device=device)
    halves = {"Q8_0": values[:3, order], "Q5_0": values[3:, order]}
    parts = [Part(name, len(each), _core.Quantised(name, *each.shape).encode(each)) for name, each in halves.items()]
    tg.save(QuantisedMatrix((7, 64), parts, order), "matrix.pt")
    matrix, bias = tg.load("matrix.pt").to(device), tg.randn(7, device=device)
    assert (matrix.cpu() - values).abs().max() < 0.2
    assert_close(matrix.linear(x, bias), x @ matrix.T + bias)
    assert tg.cat(list(matrix.pieces())).equal(matrix)
    assert matrix.rows(tg.tensor([5, 0], device=device)).equal(matrix[[5, 0]])


def test_a_files_blocks_are_mapped_and_nothing_reaches_the_file():
    path = gguf_files.save(Path("model.gguf"), *gguf_files.random_model("qwen3")[1:], "Q8_0")
    data, fingerprint = path.read_bytes(), open_source("model.gguf").fingerprint()
    before = _core.memory_stats(tg.device("cpu"))["live_bytes"]
    model = tg.models.load(path, frozen=True)
    matrices = [each for each in model.parameters() if isinstance(each, QuantisedMatrix)]
    assert _core.memory_stats(tg.device("cpu"))["live_bytes"] - before < sum(each.nbytes for each in matrices) / 4
    assert not in_blocks(tg.models.load(path))
    matrices[0].parts[0].words.zero_()
    assert path.read_bytes() == data
    assert open_source("model.gguf").first_change(model) == next(iter(in_blocks(model)))
    with pytest.raises(ValueError, match="quantised already"):
        tg.models.load(path, quantize="q8_0")
    at = read(path).tensors["blk.0.ffn_up.weight"].start + 5
    Path("other.gguf").write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    assert open_source("other.gguf").fingerprint() != fingerprint == open_source("model.gguf").fingerprint()


def train(*flags):
    Path("text.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 60)
    return ["train", "text.txt", "--device", "cpu", "--context", "16", "--batch-size", "2", *flags]


QUANTISED = ("--from", "base", "--quantize", "q4_k_m", "--lora-rank", "2", "--lr", "0.01")


@pytest.mark.slow
def test_a_run_keeps_its_quantised_base(capsys):
    publish()
    assert main(train(*QUANTISED, "--steps", "4", "--out", "run")) == 0
    assert "Q5_0" in capsys.readouterr().out
    model, ids = tg.models.load("run"), random_ids()
    with tg.models.adapter_off(model):
        assert model(ids).equal(tg.models.load("base", quantize="q4_k_m")(ids))
    assert main(["export", "run", "merged"]) == main(["export", "run", "adapter", "--adapter"]) == 0
    assert_close(tg.models.load("merged")(ids), model(ids), 1e-4)
    assert tg.models.load("adapter", quantize="q4_k_m")(ids).equal(model(ids))
    assert main(["train", "--resume", "--out", "run", "--steps", "6"]) == 0
    assert main(train("--from", "run", "--steps", "1", "--out", "further")) == 0
    assert in_blocks(tg.models.load("run")) == in_blocks(tg.models.load("further")) == in_blocks(model)
    assert "quantize" in refusal(capsys, "train", "--resume", "--out", "run", "--quantize", "q8_0")
    assert "trained on a base in q4_k_m" in refusal(capsys, "sample", "run", "--quantize", "q8_0")
    losses = []
    for flags in ((), ("--quantize", "q4_k_m")):
        assert main(["eval", "base", "text.txt", "--json", "--device", "cpu", *flags]) == 0
        losses.append(json.loads(capsys.readouterr().out)["loss"])
    assert 0 < abs(losses[0] / losses[1] - 1) < 0.1


@pytest.mark.slow
def test_checkpointing_turns_itself_on_where_it_saves_much(capsys, monkeypatch):
    publish()
    assert main(train(*QUANTISED, "--steps", "2", "--out", "plain")) == 0
    assert "Activation checkpointing is on" not in "".join(capsys.readouterr())
    monkeypatch.setattr(workload, "_WORTH_SAVING", -(10**9))
    monkeypatch.setattr(workload, "resident_bytes", lambda: 0)
    assert main(train(*QUANTISED, "--steps", "2", "--out", "run")) == 0
    assert "Activation checkpointing is on" in "".join(capsys.readouterr())
    assert outcome("run")[2] == outcome("plain")[2]
    assert main(train(*QUANTISED, "--dry-run")) == 0


def test_what_makes_no_sense_is_refused(capsys):
    publish()
    assert "add --lora-rank" in refusal(capsys, *train("--from", "base", "--quantize", "q8_0"))
    assert "name one with --from" in refusal(capsys, *train("--quantize", "q8_0"))
    assert "q8_0 or q4_k_m" in refusal(capsys, *train("--from", "base", "--quantize", "q2_k", "--lora-rank", "2"))
    narrow = random_model("llama")
    narrow._origin = {"model": {"dropout": None}, "transformers": options_of("llama")}
    tg.models.save(narrow, "narrow")
    with pytest.raises(ValueError, match="multiple of 32"):
        tg.models.load("narrow", quantize="q8_0")
