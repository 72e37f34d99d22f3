"""The transformer, its loss and LoRA."""

import copy
import json

import numpy as np
import pytest

import tapegrad as tg
from helpers import assert_close, python, values
from tapegrad import _core
from tapegrad._language.models import head as _head
from tapegrad._language.models.adapters.merging import merge_lora
from tapegrad._language.models.layers import Norm
from tapegrad._language.models.presets import ARCHITECTURES, architecture
from tapegrad._language.models.rope import Rotation
from tapegrad.models import Transformer, TransformerConfig, add_lora
from tapegrad.nn import functional as F
from tiny_models import FAMILIES, random_ids, stir, tiny


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: values(p.grad) for name, p in model.named_parameters() if p.grad is not None}


def assert_same_gradients(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        assert_close(found[name], expected[name])


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(_head, "_CHUNK_ELEMENTS", {"cpu": 1, "gpu": 1})
    monkeypatch.setattr(_head, "_LEAST_ROWS", 4)


@pytest.mark.parametrize(("preset", "tokens", "count"), [("nano", 65, 804_096), ("gpt2", 50_257, 124_439_808)])
def test_presets_have_their_published_sizes(preset, tokens, count):
    model = Transformer(architecture(preset, tokens), _initialise=False)
    assert sum(p.numel() for p in model.parameters()) == count


@pytest.mark.parametrize("preset", ARCHITECTURES)
def test_every_parameter_of_every_preset_gets_a_gradient(preset):
    # Weights that start at zero hold the gradient back for a step or two.
    model = stir(Transformer(architecture(preset, 32, layers=2)), 0.01)
    found = gradients(model, model.loss(random_ids(), random_ids()))
    for name, _ in model.named_parameters():
        query, _, value = np.split(found[name], 3) if ".qkv." in name else [found[name]] * 3
        assert np.isfinite(found[name]).all() and query.any() and value.any(), name


def test_families_are_not_mixed_up(device):
    config = architecture("gemma-tiny", 12, head_size=4)
    norm = Norm(2, config.norm_eps, config.norm)
    norm.initialise()
    assert not norm.weight.any()
    assert_close(norm.to(device)(tg.tensor([3.0, 4.0], device=device)), [0.8485, 1.1314], 1e-4)
    x = tg.tensor([[1.0, 0, 0, 0]], device=device)
    assert_close(
        _core.rope(x, *Rotation(config, False).angles(np.array([1]), x.device)), [[0.5403, 0, 0.8415, 0]], 1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_no_position_sees_a_later_one(family):
    model, ids = tiny(family), random_ids()
    assert_close(model(ids[:, :5]), model(ids)[:, :5])


@pytest.mark.parametrize("family", ["gpt2", "gemma3"])
def test_the_gpu_gives_the_loss_and_gradients_of_the_cpu(family, gpu, small_chunks):
    model, ids, targets = tiny(family), random_ids(), random_ids()
    targets[:, :3] = -100
    loss = model.loss(ids, targets)
    expected = gradients(model, loss)
    assert_close(moved := model.to(gpu).loss(ids, targets), loss)
    for name, found in gradients(model, moved).items():
        assert_close(found, expected[name], 1e-4)


@pytest.mark.parametrize("family", ["nano", "joy", "gemma2"])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("frozen", ["nothing", "head", "all but the head"])
def test_the_loss_is_the_summed_cross_entropy_of_the_logits(family, chunked, frozen, request):
    if chunked:
        request.getfixturevalue("small_chunks")
    model, ids, targets = tiny(family), random_ids(), random_ids()
    model.requires_grad_(frozen != "all but the head")
    model._head.weight.requires_grad = frozen != "head"
    targets[0, :4], targets[1, -1] = -100, -100
    expected = F.cross_entropy(model(ids).flatten(0, 1), targets.flatten(), reduction="sum")
    assert_close(loss := model.loss(ids, targets), expected)
    assert_same_gradients(gradients(model, loss * 0.3), gradients(model, expected * 0.3))
    with tg.no_grad():
        assert_close(model.loss(ids, targets), expected)


def test_a_gpu_takes_larger_chunks_of_logits_and_each_fits_a_binding(gpu):
    on_cpu, on_gpu = (_head.chunk_rows(49_152, tg.device(name)) for name in ("cpu", gpu))
    assert on_gpu > 3 * on_cpu
    assert 4 * 49_152 * on_gpu <= _core.gpu_facts(gpu)["max_binding_bytes"]


def test_a_loss_with_nothing_scored_is_zero_with_zero_gradients(device):
    model = tiny("joy").to(device)
    loss = model.loss(random_ids(), tg.full((2, 9), -100))
    assert loss.item() == 0
    assert not any(found.any() for found in gradients(model, loss).values())


@pytest.mark.parametrize("cap", [None, 2.0])
def test_the_chunked_loss_passes_both_gradient_checks(cap, small_chunks):
    hidden, weight = tg.randn(9, 3, requires_grad=True), tg.randn(5, 3, requires_grad=True)
    targets = tg.randint(0, 5, (9,))
    for check in (tg.autograd.gradcheck, tg.autograd.gradgradcheck):
        # The rows depend on the weight too, as they do when the head is tied.
        assert check(lambda x, w: _head.Head(w, cap).summed_loss(x + w[0], targets), (hidden, weight))


@pytest.mark.parametrize("family", ["gpt2", "gemma3"])
@pytest.mark.slow
def test_the_complex_step_passes_through_a_whole_model(family, small_chunks):
    model, ids, targets = tiny(family, layers=2, width=8), random_ids(1, 6), random_ids(1, 6)
    checked = [model.tokens.weight, model.blocks[0].mlp.up.weight, model.blocks[0].attention_norm.weight]
    assert tg.autograd.gradcheck(lambda *_: model.loss(ids, targets), checked)


@pytest.mark.slow
def test_the_loss_never_holds_all_the_logits():
    code = """
        import tapegrad as tg
        config = tg.models.TransformerConfig(vocabulary=50_000, context=1024, layers=1, heads=1, width=4)
        ids = tg.zeros(1, 1024, dtype=tg.int64)
        tg.models.Transformer(config).loss(ids, ids).backward()
        print(tg.memory_stats("cpu")["peak_bytes"])
    """
    assert int(python(code).stdout) < 0.4 * 1024 * 50_000 * 4


@pytest.mark.parametrize("lora", [False, True])
def test_activation_checkpointing_keeps_less_and_changes_no_bit(lora):
    model, ids = tiny("gemma3", dropout=0.2), random_ids(8, 24)
    if lora:
        stir(add_lora(model, 2, dropout=0.1))
    kept, found = [], []
    for model.activation_checkpointing in (False, True):
        tg.manual_seed(1)
        before = tg.memory_stats("cpu")["live_bytes"]
        loss = model.loss(ids, ids)
        kept.append(tg.memory_stats("cpu")["live_bytes"] - before)
        found.append({name: gradient.tobytes() for name, gradient in gradients(model, loss).items()})
    assert found[0] == found[1]
    assert kept[1] < kept[0] / 2


@pytest.mark.parametrize("field", ["dropout", "attention_dropout", "embedding_dropout"])
def test_dropout_acts_only_in_training(field):
    model, ids = tiny("gpt2", **{field: 0.5}), random_ids()
    assert not tg.equal(model(ids), model(ids))
    assert tg.equal(model.eval()(ids), model(ids))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_lora_starts_as_the_base_trains_only_itself_and_merges_exactly(family):
    model, ids = tiny(family), random_ids()
    before = model(ids)
    assert tg.equal(add_lora(model, 2, alpha=3, targets="all")(ids), before)
    found = gradients(stir(model), model.loss(ids, ids))
    assert len(found) == 2 * 2 * (4 if family == "gpt2" else 7)
    assert all(name.endswith(("lora_a", "lora_b")) and gradient.any() for name, gradient in found.items())
    adapted = model(ids)
    merge_lora(model)
    assert_close(model(ids), adapted)
    assert not any("lora" in name for name in model.state_dict())


def test_narrow_frozen_weights_compute_as_their_float32_values(device):
    model, ids = tiny("gemma3").bfloat16().float().to(device), random_ids()
    stir(add_lora(model, 2))
    expected = gradients(model, loss := model.loss(ids, ids))
    for parameter in model.parameters():
        if parameter.ndim == 2 and not parameter.requires_grad:
            parameter.data = parameter.bfloat16()
    assert_close(narrow := model.loss(ids, ids), loss)
    assert_same_gradients(gradients(model, narrow), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank"),
        ({"rank": 2, "alpha": float("nan")}, "alpha"),
        ({"rank": 2, "dropout": 1}, "dropout"),
        ({"rank": 2, "targets": "query"}, "no LoRA target 'query'. It has .*qkv"),
    ],
)
def test_bad_lora_settings_leave_the_model_alone(options, message):
    model = tiny("gpt2")
    with pytest.raises(ValueError, match=message):
        add_lora(model, **options)
    assert all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"layers": 0}, "layers must be from 1 to"),
        ({"layers": True}, "layers must be a whole number"),
        ({"width": 130}, "multiple of the number of heads"),
        ({"kv_heads": 3}, "multiple of kv_heads"),
        ({"norm": "batch"}, "norm must be 'layer' or"),
        ({"norm": "rms", "norm_bias": True}, "norm_bias"),
        ({"positions": "half_rope", "head_size": 6}, "4 divides"),
        ({"logit_cap": float("inf")}, "logit_cap must be above 0 and finite"),
        ({"dropout": 1}, "dropout must be"),
        ({"gated": 1}, "true or false"),
        ({"full_layers": [4]}, "from 0 to 3"),
        ({"depth": 3}, "no setting 'depth'"),
    ],
)
def test_a_bad_configuration_is_refused_by_name(values, message):
    with pytest.raises(ValueError, match=message):
        architecture("nano", 10, **values)


def test_a_configuration_survives_json():
    config = tiny("gemma3").config
    assert TransformerConfig._from_json(json.loads(json.dumps(config._to_json()))) == config


def test_a_whole_model_can_be_saved_and_copied(tmp_path):
    model, ids = stir(add_lora(tiny("gemma3"), 2)), random_ids()
    expected = model(ids)
    tg.save(model, tmp_path / "model")
    for twin in (tg.load(tmp_path / "model", weights_only=False), copy.deepcopy(model)):
        assert tg.equal(twin(ids), expected)


def test_ids_that_do_not_fit_are_refused():
    model = tiny("llama")
    for ids in (random_ids(1, 25), random_ids()[0], random_ids(1, 0)):
        with pytest.raises(ValueError, match=r"\(batch, 1 to 24\)"):
            model(ids)
    with pytest.raises(ValueError, match="targets' shape"):
        model.loss(random_ids(2, 3), random_ids(3, 2))
