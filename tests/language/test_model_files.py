"""Loading models from folders, runs and the hub, and exporting them."""

import json
import shutil
from pathlib import Path

import pytest

import tapegrad as tg
from helpers import assert_close, python
from tapegrad import _core
from tapegrad._language.models import export as _export
from tapegrad._language.models.bundle import open_bundle
from tapegrad._run.cli import main
from tapegrad.models import add_lora, load, save
from tiny_models import FAMILIES, publish, random_ids, refusal, save_run, stir, tiny, tune

IDS = tg.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def edit_weights(change):
    tensors = tg.load("base/model.safetensors")
    change(tensors)
    _core.save_safetensors("base/model.safetensors", tensors, {})


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "half_rope"])
def test_a_saved_model_loads_with_the_same_logits(family):
    save(model := tiny(family), "out")
    assert_close(load("out")(ids := random_ids()), model(ids))


def test_fused_projections_are_split_for_a_family_that_has_them_apart():
    save(model := stir(add_lora(tiny("qwen2", fused_qkv=True), 2)), "out")
    assert_close(load("out")(IDS), model(IDS))


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("half_rope", {}, "nearest, vaultgemma, cannot match its positions"),
        ("nano", {"logit_cap": 5.0}, "nearest, gpt2, cannot match its logit_cap"),
        ("gemma2", {"attention_scale": 0.3}, "attention_scale"),
        ("gemma3", {"attention_cap": 2.0}, "no transformers family"),
        ("gemma", {"activation": "gelu", "qk_norm": True, "mlp_bias": True}, "mlp_bias"),
    ],
)
def test_a_model_that_no_family_matches_is_not_approximated(family, changes, message):
    with pytest.raises(ValueError, match=message):
        save(tiny(family, **changes), "out")
    assert not Path("out").exists()


@pytest.mark.parametrize("dtype", [tg.float32, tg.float16, tg.bfloat16])
@pytest.mark.parametrize("family", ["gpt2", "gemma3"])
def test_shards_load_as_float32_or_as_stored_and_draw_no_random_numbers(family, dtype, monkeypatch):
    monkeypatch.setattr(_export, "_SHARD_BYTES", 3000)
    save(model := tiny(family), "out", dtype=dtype)
    assert len(list(Path("out").glob("model-*"))) > 2
    state, wide, frozen = tg.get_rng_state(), load("out"), load("out", frozen=True)
    assert tg.equal(state, tg.get_rng_state())
    assert all(p.dtype is tg.float32 and p.requires_grad and p.is_contiguous() for p in wide.parameters())
    assert all(p.dtype is (dtype if p.ndim == 2 else tg.float32) and not p.requires_grad for p in frozen.parameters())
    assert_close(wide(IDS), model.to(dtype).float()(IDS))
    assert_close(frozen(IDS), wide(IDS))


def test_a_model_loads_onto_the_gpu_and_saves_from_it(gpu):
    publish(family="gpt2")
    model = load("base", gpu, frozen=True)
    assert {parameter.device.type for parameter in model.parameters()} == {"gpu"}
    save(stir(add_lora(model, 2)), "out")
    assert_close(load("out")(IDS), model(IDS))


@pytest.mark.slow
def test_loading_holds_no_second_copy():
    save(tiny("gpt2", 2**16, width=128), "out", dtype=tg.bfloat16)
    code = "import tapegrad as tg; tg.models.load('out', frozen=True); print(tg.memory_stats()['peak_bytes'])"
    assert int(python(code).stdout) < 1.4 * Path("out/model.safetensors").stat().st_size


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("llama", {"model_type": "mamba"}, "architecture 'mamba'"),
        ("llama", {"model_type": "gemma3"}, "text_config must describe"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 4}}, "'dynamic'"),
        ("llama", {"rope_parameters": {"rope_type": "default", "mrope_section": [1]}}, "mrope_section"),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 4}}, "original_max_position_embeddings"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"hidden_act": "relu2"}, "hidden_act = 'relu2'"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("llama", {"sliding_window": 8}, "sliding_window"),
        ("llama", {"num_hidden_layers": 10**12}, "layers must be"),
        ("llama", {"hidden_size": "16"}, "hidden_size must be"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling must be"),
        ("llama", {"num_hidden_layers": 3}, "lacks the weight model.layers.2"),
        ("llama", {"num_hidden_layers": 1}, "no place for the weight model.layers.1"),
        ("llama", {"intermediate_size": 2**24}, r"_proj.weight has the shape \(\d+, \d+\), but"),
        ("llama", {"tie_word_embeddings": False}, "lm_head.weight"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gemma", {"hidden_activation": "silu"}, "hidden_activation"),
        ("gemma2", {"layer_types": ["chunked_attention"] * 2}, "layer_types"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(family, changes, named, native_only):
    edit(publish(family=family) / "config.json", **changes)
    with pytest.raises(ValueError, match=named):
        load("base")


def test_old_files_with_short_names_masks_and_a_repeated_head_load():
    publish(family="gpt2")
    expected = load("base")(IDS)

    def age(tensors):
        tensors.update({name.removeprefix("transformer."): tensors.pop(name) for name in list(tensors)})
        tensors.update({"h.0.attn.bias": tg.ones(3, dtype=tg.bool), "lm_head.weight": tensors["wte.weight"]})

    edit_weights(age)
    assert tg.equal(load("base")(IDS), expected)


def test_broken_folders_are_explained(capsys):
    assert "'nowhere' does not exist" in refusal(capsys, "sample", "nowhere")
    assert "holds no model" in refusal(capsys, "sample", ".")
    weights = publish() / "model.safetensors"
    assert "'base/typo' does not exist" in refusal(capsys, "sample", "base/typo")
    assert "name its folder, base" in refusal(capsys, "sample", str(weights))
    assert "takes no --base" in refusal(capsys, "sample", "base", "--base", "base")
    edit_weights(lambda tensors: tensors.update({"model.norm.weight": tg.ones(16, dtype=tg.int8)}))
    assert "model.norm.weight is I8" in refusal(capsys, "sample", "base")
    weights.write_bytes(weights.read_bytes()[:-1])
    assert str(weights) in refusal(capsys, "sample", "base")
    weights.write_text("version https://git-lfs.github.com/spec/v1\nsize 12\n")
    assert "git lfs pull" in refusal(capsys, "sample", "base")
    weights.rename("elsewhere")
    assert "has no model.safetensors" in refusal(capsys, "sample", "base")
    Path("base/model.safetensors.index.json").write_text('{"weight_map": {"a": "../elsewhere"}}')
    assert "not a file of that folder" in refusal(capsys, "sample", "base")
    Path("base/config.json").write_text("[" * 100_000)
    assert "cannot read" in refusal(capsys, "sample", "base")
    tg.checkpoint.save("plain.safetensors", tiny("nano"))
    assert "not written by `tapegrad train`" in refusal(capsys, "sample", "plain.safetensors")


def test_a_changed_byte_in_a_run_is_noticed(capsys):
    path = save_run(Path("run"), tiny("nano")) / "checkpoint.safetensors"
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)
    assert "checksum" in refusal(capsys, "sample", "run")


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "converted.frge"])
def test_a_run_reopens_as_it_was_described(name):
    save_run(Path("run"), model := tiny("gemma3"))
    assert main(["export", "run", "run/converted.frge"]) == 0
    bundle = open_bundle(f"run/{name}", "cpu")
    assert tg.equal(bundle.model(IDS), model(IDS))
    assert bundle.describe() == tg.checkpoint.read_config("run/checkpoint.safetensors")


def test_a_fully_tuned_run_needs_its_base_no_more():
    publish()
    model = tune(lora=None)
    shutil.rmtree("base")
    assert tg.equal(load("run")(IDS), model(IDS))
    assert main(["export", "run", "out"]) == 0
    assert tg.equal(load("out")(IDS), model(IDS))


def test_a_lora_run_holds_only_its_adapter_and_reopens_ready_to_train():
    publish()
    model = tune()
    stored = _core.open_safetensors("run/checkpoint.safetensors").tensors
    assert sum("layers" in name for name in stored) == sum("lora_" in name for name in stored) == 16
    bundle = open_bundle("run", "cpu")
    assert tg.equal(bundle.model(IDS), model(IDS))
    assert bundle.describe() == tg.checkpoint.read_config("run/checkpoint.safetensors")
    for name, parameter in bundle.model.named_parameters():
        assert parameter.requires_grad == ("lora_" in name)
        assert (parameter.dtype is tg.bfloat16) == (parameter.ndim == 2 and "lora_" not in name)


def test_a_lora_run_follows_a_moved_base_and_refuses_a_changed_one(capsys):
    publish()
    model = tune()
    shutil.move("base", "moved")
    assert "is gone. If it has moved, say where with --base" in refusal(capsys, "sample", "run")
    assert tg.equal(load("run", base="moved")(IDS), model(IDS))
    for change in (
        lambda: edit_weights(lambda tensors: tensors["model.norm.weight"][3].add_(1)),
        lambda: edit("base/config.json", rope_theta=500),
    ):
        shutil.copytree("moved", "base", dirs_exist_ok=True)
        load("run")
        change()
        assert "trained on another model" in refusal(capsys, "sample", "run")


def test_a_run_that_has_replaced_its_own_base_is_refused(capsys):
    save_run(Path("run"), tiny("nano"))
    tune("run", "run")
    assert "form a loop" in refusal(capsys, "sample", "run")


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("flags", [[], ["--adapter"]])
@pytest.mark.slow
def test_an_export_gives_the_same_logits_and_text(family, flags, capsys):
    publish(family=family)
    model = tune()
    assert main(["export", "run", "out", *flags]) == 0
    assert Path("out", "adapter_model.safetensors" if flags else "model.safetensors").exists()
    assert_close(load("out")(IDS), model(IDS))
    texts = []
    for source in ("run", "out"):
        capsys.readouterr()
        assert main(["sample", source, "--prompt", "a b", "--tokens", "9", "--seed", "1", "--device", "cpu"]) == 0
        texts.append(capsys.readouterr().out)
    assert texts[0] == texts[1]


def test_only_an_adapter_on_a_transformers_model_is_written_for_peft(capsys):
    save_run(Path("scratch"), tiny("nano"))
    assert "no LoRA adapter" in refusal(capsys, "export", "scratch", "out", "--adapter")
    tune("scratch")
    assert "write it merged" in refusal(capsys, "export", "run", "out", "--adapter")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_an_adapter_is_not_written_without_what_the_other_weights_have_learnt(family):
    publish(family=family)
    tuned_first, thawed = add_lora(stir(load("base")), 2), add_lora(load("base"), 2)
    next(each for each in thawed.parameters() if each.ndim == 1).requires_grad_()
    for model in (tuned_first, stir(thawed)):
        with pytest.raises(ValueError, match=r"differs from the base model's.*write it merged"):
            save(model, "out", adapter=True)
    assert not Path("out").exists()


def test_an_adapter_does_not_replace_its_own_base_and_is_written_even_if_that_is_gone():
    before = contents(publish())
    model = stir(add_lora(load("base"), 2))
    with pytest.raises(ValueError, match="holds the adapter's base model"):
        save(model, "base", adapter=True, overwrite=True)
    assert contents("base") == before
    shutil.move("base", "moved")
    save(model, "out", adapter=True)
    assert_close(load("out", base="moved")(IDS), model(IDS))


def test_an_export_does_not_pass_for_what_it_is_not(capsys):
    publish()
    tune()
    assert "writes no .onnx file" in refusal(capsys, "export", "run", "model.onnx")
    for name in ("model.safetensors", "model.frge"):
        assert main(["export", "run", name]) == 0
        assert "only the trainable parameters" in capsys.readouterr().out


def test_an_export_overwrites_nothing_unasked_and_never_its_own_source(capsys):
    publish()
    tune()
    publish("out")
    Path("out/notes.txt").write_text("mine")
    Path("taken.frge").write_text("mine")
    before = [contents(folder) for folder in ("base", "run", "out")]
    assert "add --overwrite" in refusal(capsys, "export", "run", "out")
    assert "add --overwrite" in refusal(capsys, "export", "run", "taken.frge")
    assert "is a file" in refusal(capsys, "export", "run", "out/notes.txt", "--overwrite")
    assert "read from" in refusal(capsys, "export", "run", "base", "--overwrite")
    assert "holds a run" in refusal(capsys, "export", "run", "run", "--overwrite")
    assert "itself" in refusal(capsys, "export", "run", "run/checkpoint.safetensors", "--overwrite")
    with pytest.raises(ValueError, match="not finite in float16"):
        save(stir(tiny("nano"), 1e6), "out", dtype=tg.float16, overwrite=True)
    assert before == [contents(folder) for folder in ("base", "run", "out")]
    assert main(["export", "run", "out", "--adapter", "--overwrite"]) == 0
    assert Path("out/notes.txt").exists() and not Path("out/model.safetensors").exists()


def test_a_factor_that_is_written_as_a_huge_integer_is_a_float():
    config = tg.models.TransformerConfig(vocabulary=5, context=4, layers=1, heads=1, width=4, logit_cap=10**20)
    assert tg.models.Transformer(config)(tg.tensor([[1, 2]])).isfinite().all()


def test_arguments_of_the_wrong_kind_are_explained():
    with pytest.raises(TypeError, match="the model first"):
        save("out", tiny("nano"))
    with pytest.raises(TypeError, match="generate takes text"):
        tiny("nano")("Once")
    with pytest.raises(AttributeError, match="The file comes second"):
        tg.save("out.pt", {})


def test_a_checkpoint_is_a_model_under_any_name():
    (save_run(Path("run"), model := tiny("nano")) / "checkpoint.safetensors").rename("kept")
    assert_close(load("kept")(IDS), model(IDS))
