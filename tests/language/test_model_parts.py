"""Every family through its files and the command; and checkpoints with towers, or with experts one by one."""

import json
import shutil
from pathlib import Path

import pytest

import tapegrad as tg
from family_rows import DECODER, ROWS, options_of, random_model
from helpers import assert_close, python
from tapegrad import _core
from tapegrad._language.models import folders
from tapegrad._language.models.kinds import understand
from tapegrad._language.models.opening import open_source
from tapegrad._run.cli import main
from tapegrad.models import load, save
from tiny_models import TEXT_CODEC, TOWER, publish_whole, stir, tune

IDS = tg.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])
EXPERTS = DECODER | {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(folder, options, tensors):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(options))
    _core.save_safetensors(f"{folder}/model.safetensors", tensors, {})
    TEXT_CODEC.save(Path(folder))


def tensors_of(folder):
    return {name: each for path in Path(folder).glob("*.safetensors") for name, each in tg.load(path).items()}


def written(row):
    model = random_model(row)
    state = {name: each.T if model._is_transposed(name) else each for name, each in model.state_dict().items()}
    write("base", options_of(row), state)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS)
def test_a_family_is_tuned_stored_and_exported_and_can_be_cut_down(row):
    model = written(row)
    assert tg.equal(load("base")(IDS), model(IDS))
    for folder, more in ("full", {"lora": None}), ("lora", {}):
        tuned = tune(folder=folder, **more)
        assert tg.equal(load(folder)(IDS), tuned(IDS))
        assert main(["export", folder, "out", "--overwrite"]) == 0
        assert_close(load("out")(IDS), tuned(IDS), 1e-4)
    for layers in range(1, model.config.layers + 1):
        small = understand(options_of(row)).cut_down(layers, 1).hollow()
        assert (small.config.layers, small(IDS * 0).shape) == (layers, (1, 8, 1))


@pytest.mark.slow
def test_a_saved_family_loads_in_a_process_that_has_not_used_it():
    written("qwen3")
    tg.save(model := stir(tg.models.add_lora(load("base"), 2)), "whole.safetensors")
    code = "import tapegrad as tg; print(tg.load('whole.safetensors', weights_only=False)(tg.tensor([[3]])).tolist())"
    assert_close(tg.tensor(json.loads(python(code).stdout)), model(IDS[:, :1]))


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_an_export_has_the_towers_and_the_names_of_its_base(prefix):
    before = tensors_of(publish_whole(prefix=prefix))
    tuned = tune(lora=None)
    assert main(["export", "run", "out"]) == 0
    after = tensors_of("out")
    assert after.keys() == before.keys()
    for name, values in before.items():
        assert (after[name].dtype is tg.bfloat16 and tg.equal(after[name], values)) == name.endswith(TOWER)
    assert json.loads(Path("out/config.json").read_text())["vision_config"]
    assert Path("out/preprocessor_config.json").read_text() == Path("base/preprocessor_config.json").read_text()
    assert_close(load("out")(IDS), tuned(IDS))


def test_the_towers_follow_a_chain_of_runs_and_a_base_that_has_moved():
    publish_whole()
    tune(folder="first", lora=None)
    tune("first", "second")
    tune(folder="third")
    assert main(["export", "second", "chained"]) == 0
    shutil.move("base", "moved")
    assert main(["export", "third", "followed", "--base", "moved"]) == 0
    assert tensors_of("chained").keys() == tensors_of("followed").keys() == tensors_of("moved").keys()


def test_without_its_base_the_text_model_is_written_alone(capsys):
    publish_whole()
    tuned = tune(lora=None)
    shutil.rmtree("base")
    with pytest.warns(UserWarning, match="only the text model is written.*base"):
        save(load("run"), "out")
    assert main(["export", "run", "out", "--overwrite"]) == 0
    assert "Note: only the text model is written" in capsys.readouterr().err
    assert json.loads(Path("out/config.json").read_text())["model_type"] == "gemma3_text"
    assert tensors_of("out").keys() == tuned.state_dict().keys()
    assert_close(load("out")(IDS), tuned(IDS))


def test_the_part_of_an_adapter_that_is_in_a_tower_is_passed_over_if_it_does_nothing():
    publish_whole()
    save(model := stir(tg.models.add_lora(load("base"), 2, targets="query")), "adapter", adapter=True)
    tensors, module = tensors_of("adapter"), "base_model.model.model.vision_tower.layers.0.self_attn.q_proj"

    def with_tower(b):
        pair = {f"{module}.lora_A.weight": tg.ones(2, 5), f"{module}.lora_B.weight": b}
        _core.save_safetensors("adapter/adapter_model.safetensors", tensors | pair, {})
        return load("adapter")

    assert_close(with_tower(tg.zeros(3, 2))(IDS), model(IDS))
    with pytest.raises(ValueError, match="vision_tower"):
        with_tower(tg.ones(3, 2))


def mistral_small():
    """As Mistral Small 3.1 was published: with a head of its own, and a config.json whose default is to tie it."""
    model = random_model("mistral3", tie_word_embeddings=False)
    tensors = {f"language_model.{name}": each for name, each in model.state_dict().items()}
    write("base", options_of("mistral3"), tensors | {TOWER: tg.ones(2, 2)})
    return model


def test_a_head_with_values_of_its_own_is_not_tied():
    model = mistral_small()
    assert tg.equal(load("base")(IDS), model(IDS))
    for folder, more in ("full", {"lora": None}), ("lora", {}):
        tuned = tune(folder=folder, **more)
        assert tg.equal(load(folder)(IDS), tuned(IDS))
        assert main(["export", folder, "out", "--overwrite"]) == 0
        assert tensors_of("out").keys() == tensors_of("base").keys()
        assert_close(load("out")(IDS), tuned(IDS), 1e-4)
    # Described, as on the hub before its weights are fetched.
    Path("base/model.safetensors").unlink()
    assert not open_source("lora", weights=False).config.tie_word_embeddings


def test_a_head_is_found_to_be_untied_once_the_weights_are_fetched(monkeypatch):
    head = mistral_small().lm_head.weight
    monkeypatch.setattr(folders, "has_weights", lambda *_: False)
    Path("text.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 40)
    assert main(["train", "text.txt", "--from", "base", "--lora-rank", "2", "--steps", "1", "--out", "run"]) == 0
    assert tg.equal(load("run").lm_head.weight, head)


def test_a_head_that_merging_has_untied_is_written_with_the_towers():
    before = tensors_of(publish_whole())
    model = tg.models.merge_lora(stir(tg.models.add_lora(load("base"), 2, targets="head")))
    save(model, "out")
    assert tensors_of("out").keys() == {*before, "language_model.lm_head.weight"}
    assert_close(load("out")(IDS), model(IDS))


@pytest.mark.parametrize(("row", "leaves"), [("qwen3_5", {"A_log", "dt_bias"}), ("lfm2_moe", {"expert_bias"})])
def test_an_export_in_16_bits_does_not_round_decays_or_the_biases_that_pick_experts(row, leaves):
    before = written(row).state_dict()
    save(load("base"), "out", dtype=tg.bfloat16)
    wide = {name: each for name, each in tensors_of("out").items() if each.dtype is not tg.bfloat16}
    assert {name.rpartition(".")[2] for name in wide} == leaves
    assert all(tg.equal(each, before[name]) for name, each in wide.items())


def test_a_model_that_has_been_resized_is_not_written_under_its_old_configuration():
    written("llama")
    (model := load("base")).lm_head.weight.data = tg.zeros(40, 16)
    with pytest.raises(ValueError, match=r"lm_head.weight has been resized to \(40, 16\)"):
        save(model, "out")


def stacked_and_apart():
    model = understand(EXPERTS).hollow()
    stacked = {name: (0.3 * tg.randn(each.shape)).bfloat16() for name, each in model.state_dict().items()}
    apart = {name: values for name, values in stacked.items() if ".experts." not in name}
    for name in (name.removesuffix("down_proj") for name in stacked if name.endswith("experts.down_proj")):
        for expert, (both, down) in enumerate(zip(stacked[f"{name}gate_up_proj"], stacked[f"{name}down_proj"])):  # noqa: B905
            matrices = {"gate": both[:8], "up": both[8:], "down": down}
            apart |= {f"{name}{expert}.{part}_proj.weight": values for part, values in matrices.items()}
    return stacked, apart


def test_experts_are_read_into_their_stacks_and_written_one_by_one(device):
    stacked, apart = stacked_and_apart()
    for tensors in (stacked, apart):
        write("base", EXPERTS, tensors)
        model = load("base", device, frozen=True)
        for name, parameter in model.named_parameters():
            assert (parameter.dtype is tg.bfloat16) == (parameter.ndim > 1)
            assert tg.equal(parameter.cpu().float(), stacked[name].float())
    save(model, "out", dtype=tg.bfloat16)
    assert (found := tensors_of("out")).keys() == apart.keys()
    assert all(tg.equal(found[name], values) for name, values in apart.items())


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (None, "lacks the weight"),
        (tg.ones(16, 8, dtype=tg.bfloat16), r"has the shape \(16, 8\)"),
        (tg.ones(8, 16), "is not BF16"),
    ],
)
def test_an_expert_that_does_not_fit_is_named(odd, message):
    tensors = stacked_and_apart()[1] | {"model.layers.1.mlp.experts.2.up_proj.weight": odd}
    write("base", EXPERTS, {name: values for name, values in tensors.items() if values is not None})
    with pytest.raises(ValueError, match=message) as refusal:
        load("base")
    assert "layers.1.mlp.experts.2.up_proj" in str(refusal.value)


@pytest.mark.slow
def test_experts_load_with_no_second_copy():
    options = EXPERTS | {"num_hidden_layers": 1, "hidden_size": 256, "moe_intermediate_size": 1024, "num_experts": 16}
    shapes = understand(options).hollow().state_dict()
    write("base", options, {name: tg.zeros(each.shape, dtype=tg.bfloat16) for name, each in shapes.items()})
    save(load("base", frozen=True), "out", dtype=tg.bfloat16)
    code = "import tapegrad as tg; tg.models.load('out', frozen=True); print(tg.memory_stats()['peak_bytes'])"
    assert int(python(code).stdout) < 1.2 * Path("out/model.safetensors").stat().st_size
