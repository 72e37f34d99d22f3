"""Writing GGUF: what the file holds, what is refused, and what the command says."""

import errno
import json
import re
from pathlib import Path

import numpy as np
import pytest

import tapegrad as tg
from data_helpers import PROSE, write
from gguf_exports import publish, with_adapter
from gguf_rows import ROWS
from tapegrad import _core
from tapegrad._language.models.bundle import codec_of
from tapegrad._language.models.gguf import container, tensors, writing
from tapegrad._language.models.lora import Lora
from tapegrad._language.models.opening import open_source
from tapegrad._run.cli import fidelity, main
from tapegrad._support.errors import InputError
from tiny_models import refusal, tiny, tune

pytestmark = pytest.mark.filterwarnings("ignore:llama.cpp picks LongRoPE")
IDS = [[5, 80, 31, 7, 200, 9, 9, 64]]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A few rows at a time, as for a large model, and not a whole number of heads or experts.
    monkeypatch.setattr("tapegrad._support.pieces.PIECE_ELEMENTS", 1500)


def export(*words):
    assert main(["export", *map(str, words)]) == 0


def logits(model, ids=IDS):
    model = tg.models.load(model, frozen=True) if isinstance(model, str) else model
    with tg.no_grad():
        return model(tg.tensor(ids)).cpu().numpy()


def types_in(file):
    return {label: entry.type_name for label, entry in container.read(file).tensors.items()}


def bytes_in(file):
    return {label: entry.data().tobytes() for label, entry in container.read(file).tensors.items()}


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.slow
def test_a_run_on_blocks_is_merged_and_the_rest_is_copied(row):
    export(publish(row), "base.gguf", "--quantize", "q4_k_m")
    export("base.gguf", "copy.gguf")
    assert bytes_in("copy.gguf") == bytes_in("base.gguf")
    tuned = tune("base.gguf", lora=Lora(2, alpha=0.3))
    export("run", "tuned.gguf", "--quantize", "f32", "--no-loss")
    assert np.abs(logits("tuned.gguf") - logits(tuned)).max() < 1e-3 < np.abs(logits("base.gguf") - logits(tuned)).max()


@pytest.mark.parametrize(
    "settings",
    [
        {"dora": True},
        {"dora": True, "targets": "embedding"},
        {"targets": "head", "rslora": True},
        {"targets": "embedding", "tied": True},
        {"modules": "embedding,norms", "ranks": "mlp=3"},
    ],
    ids=str,
)
def test_every_kind_of_adapter_is_merged(settings):
    tuned = tune(str(publish("qwen2", dtype=tg.bfloat16)), lora=Lora(2, alpha=0.3, **settings))
    export("run", "tuned.gguf", "--quantize", "f32", "--no-loss")
    assert np.abs(logits("tuned.gguf") - logits(tuned)).max() < 1e-3


def test_by_default_only_what_changed_gets_a_finer_type(device):
    export(publish("llama", hidden_size=256, head_dim=64), "base.gguf", "--quantize", "q4_k_m")
    tuned = tune("base.gguf", lora=Lora(2, targets="query"))
    export("run", "tuned.gguf", "--no-loss")
    before, after = bytes_in("base.gguf"), bytes_in("tuned.gguf")
    changed = {label: kind for label, kind in types_in("tuned.gguf").items() if after[label] != before[label]}
    assert changed == {"blk.0.attn_q.weight": "Q8_0", "blk.1.attn_q.weight": "Q8_0"}
    assert {"Q4_K", "Q6_K", "Q5_0"} < set(types_in("tuned.gguf").values())
    tg.models.save(tuned.to(device), "saved.gguf")
    assert types_in("saved.gguf") == types_in("tuned.gguf")
    assert {label for label, data in bytes_in("saved.gguf").items() if data != before[label]} == set(changed)
    assert np.abs(logits("saved.gguf") - logits("tuned.gguf")).max() < 0.02


@pytest.mark.parametrize(("base", "changed", "kept"), [("q8_0", "F16", "Q8_0"), ("bf16", "F16", "BF16")])
def test_a_changed_matrix_is_never_rounded_to_the_type_that_it_came_in(base, changed, kept):
    export(publish("llama"), "base.gguf", "--quantize", base)
    tg.models.save(with_adapter("base.gguf", targets="query"), "tuned.gguf")
    found = types_in("tuned.gguf")
    assert [found[f"blk.0.attn_{part}.weight"] for part in ("q", "k", "norm")] == [changed, kept, "F32"]


def test_a_run_that_quantised_its_base_is_exported_with_those_blocks():
    text = write("text.txt", PROSE[:3000])
    settings = [
        "--quantize",
        "q4_k_m",
        "--lora-rank",
        "2",
        "--lora-targets",
        "value",
        "--context",
        "16",
        "--steps",
        "1",
    ]
    assert main(["train", text, "--from", str(publish("llama")), *settings, "--out", "run"]) == 0
    export("run", "tuned.gguf", "--no-loss")
    export("base", "base.gguf", "--quantize", "q4_k_m")
    before, after = bytes_in("base.gguf"), bytes_in("tuned.gguf")
    assert {label for label in before if before[label] != after[label]} == {f"blk.{n}.attn_v.weight" for n in (0, 1)}


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3"])
def test_a_model_from_scratch_goes_out_as_its_family(family):
    model, ids = tiny(family).eval(), [[3, 1, 4, 1, 5]]
    with pytest.warns(UserWarning, match="no tokenizer"):
        tg.models.save(model, "model.gguf", quantize="f32")
    assert np.abs(logits("model.gguf", ids) - logits(model, ids)).max() < 1e-4
    assert list(files()) == ["model.gguf"]


def test_no_whole_matrix_is_held(monkeypatch):
    monkeypatch.setattr("tapegrad._support.pieces.PIECE_ELEMENTS", 2**16)
    tune(str(publish("llama", dtype=tg.bfloat16, intermediate_size=2**15)), lora=Lora(2))
    _core.reset_peak_memory("cpu")
    before = tg.memory_stats("cpu")["live_bytes"]
    export("run", "tuned.gguf", "--quantize", "q8_0", "--no-loss")
    # One matrix has 8 MB in float32, and the adapter 2 MB.
    assert tg.memory_stats("cpu")["peak_bytes"] - before < 7e6


def test_an_adapters_scales_are_folded_into_it():
    export(publish("qwen2"), "base.gguf")
    model = with_adapter("base.gguf", 4, alpha=6, rslora=True, targets="up,down", ranks="down=9")
    tg.models.save(model, "adapter.gguf", adapter=True)
    metadata, found = container.read("adapter.gguf")
    assert (metadata["general.type"], metadata["adapter.type"], len(found)) == ("adapter", "lora", 8)
    for name, scale in {"up": 6 / 2, "down": 6 / 3}.items():
        a, b = (found[f"blk.1.ffn_{name}.weight.lora_{part}"].read() for part in "ab")
        layer = model.get_submodule(f"model.layers.1.mlp.{name}_proj")
        assert tg.allclose(
            metadata["adapter.lora.alpha"] / len(a) * b @ a, scale * layer.lora_b @ layer.lora_a, atol=1e-6
        )
    assert Path("adapter.Modelfile").read_text().startswith("FROM ./base.gguf\nADAPTER ./adapter.gguf\n")
    tg.models.save(model, "out/adapter.gguf", adapter=True)
    assert str(Path("base.gguf").resolve()) in Path("out/Modelfile").read_text()


def test_no_modelfile_puts_an_adapter_on_other_weights_than_it_was_trained_on():
    export(publish("llama"), "base.gguf")
    model = tg.models.add_lora(tg.models.load("base.gguf", quantize="q8_0"), 2)
    with pytest.warns(UserWarning, match="no Modelfile.*quantised to q8_0"):
        tg.models.save(model, "out/adapter.gguf", adapter=True)
    assert [path.name for path in Path("out").iterdir()] == ["adapter.gguf"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"dora": True}, "DoRA"),
        ({"modules": "norms"}, "trained in full"),
        ({"targets": "embedding"}, "share their matrix"),
        ({"targets": "head"}, "share their matrix"),
    ],
)
def test_an_adapter_that_llama_cpp_cannot_hold_is_refused(settings, complaint):
    with pytest.raises(InputError, match=complaint):
        tg.models.save(with_adapter(publish("qwen2"), **settings), "adapter.gguf", adapter=True)
    assert not files()


def test_options_that_do_not_apply_are_refused(capsys):
    publish("llama")
    assert "--quantize f16" in refusal(capsys, "export", "base", "a.gguf", "--dtype", "f16")
    assert "ends in .gguf" in refusal(capsys, "export", "base", "folder", "--quantize", "q8_0")
    assert "no LoRA adapter" in refusal(capsys, "export", "base", "a.gguf", "--adapter")
    assert "too small" in refusal(capsys, "export", "base", "a.gguf", "--adapter", "--quantize", "q8_0")
    assert "split model" in refusal(capsys, "export", "base", "a-00001-of-00002.gguf")
    publish("llama", "odd", hidden_act="gelu")
    assert "gelu" in refusal(capsys, "export", "odd", "a.gguf")
    model = tg.models.load("base")
    for name, options in [
        ("a.gguf", {"dtype": tg.float16}),
        ("a.gguf", {"quantize": "q3"}),
        ("a", {"quantize": "f16"}),
    ]:
        with pytest.raises(ValueError, match="quantize"):
            tg.models.save(model, name, **options)
    assert not files()


def test_a_failed_export_leaves_all_as_it_was(monkeypatch, capsys):
    model = tg.models.load(publish("llama"))
    tg.models.save(model, "model.gguf")
    before = files()
    model.lm_head.weight.data[-1, -1] = 1e5
    with pytest.raises(InputError, match=r"output\.weight .* not finite in F16"):
        tg.models.save(model, "model.gguf", overwrite=True)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(tensors, "encoded", full)
        assert "model.gguf: No space" in refusal(capsys, "export", "base", "model.gguf", "--overwrite")
    assert files() == before and sorted(path.name for path in Path().iterdir()) == ["Modelfile", "base", "model.gguf"]
    write(".unfinished-killed/model.gguf", "half")
    tg.models.save(model, "model.gguf", quantize="bf16", overwrite=True)
    assert not Path(".unfinished-killed").exists()


def test_each_file_has_its_own_modelfile_and_none_is_replaced_unasked(capsys):
    export(publish("llama"), "one.gguf")
    export("base", "two.gguf")
    export("base", "two.gguf", "--overwrite")
    assert "ollama create two -f two.Modelfile" in capsys.readouterr().out
    assert sorted(before := files()) == ["Modelfile", "one.gguf", "two.Modelfile", "two.gguf"]
    assert b"one.gguf" in before["Modelfile"] and b"two.gguf" in before["two.Modelfile"]
    assert "one.gguf already exists" in refusal(capsys, "export", "base", "one.gguf")
    Path("one.gguf").unlink()
    assert "Modelfile already exists" in refusal(capsys, "export", "base", "one.gguf")
    export("base", "one.gguf", "--overwrite")
    assert files() == before


def test_a_line_of_the_system_message_does_not_disown_a_modelfile(capsys):
    chats = write("chats.jsonl", [{"prompt": f"Is {n} odd?", "completion": "Yes"} for n in range(4)])
    train(chats, "--val-fraction", "0", "--system", "Be kind.\nAdapter cables are our trade.")
    export("run", "out/tuned.gguf", "--no-loss")
    export("run", "out/tuned.gguf", "--no-loss", "--overwrite")
    assert sorted(path.name for path in Path("out").iterdir()) == ["Modelfile", "tuned.gguf"]
    assert "Note" not in capsys.readouterr().err
    export("run", "out/small.gguf", "--no-loss", "--quantize", "q4_k_m")
    assert re.search("(?s)can round away.*needs the -f", capsys.readouterr().err)


def base_with(more):
    export(publish("llama"), "plain.gguf")
    metadata, found = container.read("plain.gguf")
    kept = [
        writing.Outgoing(name, each.shape, each.type_name, lambda each=each: [each.data()])
        for name, each in found.items()
    ]
    writing.write("base.gguf", metadata | more, kept)


@pytest.mark.parametrize("lora", [Lora(2), None])
def test_the_bases_licence_is_kept(lora):
    licence = {"general.license": "other", "general.license.name": "ours", "general.license.link": "LICENSE"}
    base_with(licence)
    tg.models.save(tune("base.gguf", lora=lora), "saved.gguf")
    export("run", "tuned.gguf", "--no-loss", *(["--adapter"] if lora else []))
    for file in ("saved.gguf", "tuned.gguf"):
        assert licence.items() <= container.read(file).metadata.items()


@pytest.mark.parametrize("top_k", ["many", 2.5, -5])
def test_odd_sampling_settings_do_not_stop_an_export(top_k):
    base_with({"general.sampling.top_k": top_k, "general.sampling.temp": -1.0})
    export("base.gguf", "out/model.gguf")
    assert re.search(r"temperature 0(\.0)?\nPARAMETER top_k 0\n", Path("out/Modelfile").read_text())


@pytest.mark.parametrize("row", ["gpt2", "llama 3", "gemma4", "qwen3_5_moe"])
def test_a_file_goes_out_as_a_folder_with_its_tokenizer(row):
    export(publish(row), "base.gguf", "--quantize", "q8_0")
    export("base.gguf", "folder")
    assert np.abs(logits("folder") - logits("base.gguf")).max() < 1e-3
    ours, theirs = (codec_of(open_source(name).origin) for name in ("folder", "base.gguf"))
    assert (ours.tokenizer.encode("h\u00e9"), ours.stop_ids) == ([104, 195, 169], theirs.stop_ids)


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("models/model.gguf", "a file that is here"),
        ("llama3.2:3b", "ollama show --modelfile llama3.2:3b"),
        ("https://huggingface.co/a/b/resolve/v2/c.gguf?download=true", "as a/b/c.gguf@v2"),
    ],
)
def test_a_mistaken_name_gets_its_cure(name, cure):
    with pytest.raises(FileNotFoundError, match=cure):
        tg.models.load(name)


def test_the_base_is_never_replaced(capsys):
    export(publish("llama"), "base.gguf", "--quantize", "q8_0")
    model, before = tune("base.gguf"), files()
    for source in ("run", "base.gguf"):
        assert "is read from" in refusal(capsys, "export", source, "base.gguf", "--overwrite")
    for each in (model, tg.models.merge_lora(tg.models.load("run"))):
        with pytest.raises(InputError, match="is read from"):
            tg.models.save(each, "base.gguf", overwrite=True)
    assert files() == before


def losses_in(said):
    return {name: float(loss) for name, loss in re.findall(r"^  (\S+) +(\d+\.\d+)$", said, re.MULTILINE)}


def train(data, *flags):
    export(publish("llama"), "base.gguf", "--quantize", "q8_0")
    settings = ["--from", "base.gguf", "--lora-rank", "4", "--steps", "8", "--batch-size", "2", "--lr", "0.01"]
    assert main(["train", data, *settings, *flags, "--device", "cpu", "--out", "run"]) == 0


def test_the_losses_are_those_that_eval_gives(capsys):
    held_out = write("held-out.txt", PROSE[3000:3600])
    train(write("text.txt", PROSE[:3000]), "--val-data", held_out, "--context", "32")
    capsys.readouterr()
    export("run", "tuned.gguf", "--quantize", "q4_k_m")
    found = losses_in(said := capsys.readouterr().out)
    assert found["run"] != found["tuned.gguf"]
    for name, model in {"base": "base.gguf", "run": "run", "tuned.gguf": "tuned.gguf"}.items():
        assert main(["eval", model, held_out, "--context", "32", "--json", "--device", "cpu"]) == 0
        figures = json.loads(capsys.readouterr().out)
        assert figures["loss"] == pytest.approx(found[name], abs=1e-4)
        assert f"{figures['tokens']} tokens of the run's held-out data:" in said
    Path("text.txt").unlink()
    export("run", "later.gguf")
    assert re.search(r"not measured: .*text\.txt", capsys.readouterr().out)


def test_a_run_on_pairs_is_measured_by_its_own_loss(capsys):
    pairs = [{"prompt": f"Is {n} odd?", "chosen": "Yes", "rejected": "Perhaps"} for n in range(4)]
    train(write("pairs.jsonl", pairs), "--val-fraction", "0")
    export("run", "tuned.gguf")
    found = losses_in(said := capsys.readouterr().out)
    assert "4 pairs of the run's training data" in said and found["base"] == 0.6931
    assert found["run"] < 0.5 and found["tuned.gguf"] == pytest.approx(found["run"], abs=0.01)


@pytest.mark.parametrize(
    ("base", "run", "exported", "verdict"),
    [
        (3.0, 1.0, 1.1, None),
        (3.0, 1.0, 1.5, "lost 25% of what"),
        (1.1, 1.0, 1.2, "lost all of what"),
        (1.01, 1.0, 1.01, None),
        (None, 1.0, 1.2, "by 0.200"),
        (None, 1.0, float("nan"), "not finite"),
    ],
)
def test_a_large_loss_is_called_so(base, run, exported, verdict):
    lost = fidelity.Losses("", base, run, exported).lost
    assert verdict in lost if verdict else lost is None
