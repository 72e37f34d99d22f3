"""rsLoRA, DoRA, fully trained modules and the switch, against their formulas."""

import copy
import threading

import pytest

import tapegrad as tg
from family_rows import ROWS, random_model
from helpers import assert_close
from tapegrad import nn
from tapegrad._language.models.families import understand
from tapegrad._language.models.lora import adapted, is_adapters
from tapegrad.models import Transformer, TransformerConfig, adapter_off, add_lora, merge_lora
from tapegrad.nn import functional as F
from tapegrad.utils.checkpoint import checkpoint

IDS = tg.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])
SIZES = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 2, "pad_token_id": None}
VARIANTS = [
    {},
    {"rslora": True, "ranks": "mlp=3", "alphas": "blocks.1=5"},
    {"dora": True},
    {"modules": "embedding,norms"},
    {"modules": "head"},
    {"modules": "embedding", "tied": True},
    {"targets": "out,embedding"},
    {"targets": "head,embedding", "dora": True},
    {"targets": "head", "tied": True},
]


@tg.no_grad()
def moved(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.2 * tg.randn_like(parameter)
    return model


def family(model_type="llama", dtype=tg.float32, **options):
    kind, config = understand({"model_type": model_type, "tie_word_embeddings": True} | SIZES | options)
    model = kind(config)
    for parameter in model.parameters():
        parameter.data = (0.3 * tg.randn(parameter.shape) + (parameter.ndim == 1)).to(
            dtype if parameter.ndim > 1 else tg.float32
        )
    return model.eval()


def scratch():
    return moved(Transformer(TransformerConfig(vocabulary=16, context=8, layers=2, heads=2, width=8, tied_head=True)))


def gradients(model, loss):
    """In one vector. Only the adapter has any, and each part of it has."""
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    found = tg.autograd.grad(loss, list(trained.values()))
    assert all(map(is_adapters, trained)) and all(each.any() for each in found)
    return tg.cat([each.flatten() for each in found])


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("make", [scratch, lambda: family(dtype=tg.bfloat16)], ids=["scratch", "llama"])
def test_a_variant_starts_as_the_base_switches_off_and_merges(make, variant, device):
    model = make().to(device)
    base, names = model(IDS), list(model.state_dict())
    assert_close(add_lora(model, 2, **variant)(IDS), base)
    tuned = moved(model)(IDS)
    assert (tuned - base).abs().max() > 0.05
    found = gradients(model, model.loss(IDS, IDS))
    assert_close(found, gradients(model, F.cross_entropy(model(IDS)[0], IDS[0].to(device), reduction="sum")), 1e-4)
    with adapter_off(model):
        assert tg.equal(model(IDS), base)
    assert tg.equal(model(IDS), tuned)
    assert_close(merge_lora(model)(IDS), tuned, 1e-4)
    parts_the_head = not variant.get("tied") and any(word in str(variant) for word in ("embedding", "head"))
    assert len(model.state_dict()) == len(names) + parts_the_head and not adapted(model)


@pytest.mark.parametrize("variant", VARIANTS[2:], ids=str)
def test_a_model_with_a_variant_is_copied_and_saved_whole(variant, tmp_path):
    model = moved(add_lora(scratch(), 2, **variant))
    tg.save(model, tmp_path / "whole")
    for other in (copy.deepcopy(model), tg.load(tmp_path / "whole", weights_only=False)):
        with adapter_off(model):
            found = other(IDS)
        assert tg.equal(found, model(IDS))
        assert_close(merge_lora(other)(IDS), found, 1e-4)


def test_the_switch_nests_survives_an_error_and_leaves_other_threads_alone():
    base = (model := scratch())(IDS)
    tuned, seen = moved(add_lora(model, 2, modules="norms"))(IDS), []
    with pytest.raises(KeyError), adapter_off(model):
        with adapter_off(model):
            pass
        assert tg.equal(model(IDS), base)
        thread = threading.Thread(target=lambda: seen.append(model(IDS)))
        thread.start()
        thread.join()
        raise KeyError
    assert tg.equal(seen[0], tuned) and tg.equal(model(IDS), tuned)


def test_a_checkpointed_block_runs_again_with_the_switch_as_it_was():
    model = moved(add_lora(scratch(), 2, modules="norms", dora=True))
    expected = gradients(model, model.loss(IDS, IDS))
    model.activation_checkpointing = True
    loss = model.loss(IDS, IDS)
    with adapter_off(model):
        assert_close(gradients(model, loss), expected)
    layer, x = moved(add_lora(nn.Linear(4, 2), 1)), tg.ones(4, requires_grad=True)
    with adapter_off(layer):
        y = checkpoint(layer, x)
    assert_close(tg.autograd.grad(y.sum(), x)[0], layer.weight.sum(0))


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_dora_follows_its_formula(dropout):
    layer, x = moved(add_lora(nn.Linear(5, 3), 4, alpha=3, rslora=True, dora=True, dropout=dropout)), tg.randn(7, 5)
    for _ in range(2):
        whole = layer.weight + 1.5 * layer.lora_b @ layer.lora_a
        scaled = whole * (layer.lora_magnitude / whole.norm(dim=1).detach())[:, None]
        tg.manual_seed(1)
        expected = F.linear(x, layer.weight, layer.bias) + F.dropout(x, dropout) @ (scaled - layer.weight).T
        tg.manual_seed(1)
        assert_close(found := layer(x), expected)
        assert_close(gradients(layer, found.square().sum()), gradients(layer, expected.square().sum()), 1e-4)
        # The lengths that it keeps must follow this.
        layer.lora_b.data.mul_(2)


def test_dora_leaves_a_row_of_zeros_finite():
    layer = nn.Linear(3, 2)
    nn.init.zeros_(layer.weight)
    assert_close(add_lora(layer, 1, dora=True)(tg.ones(3)), layer.bias)


class Reader(nn.Module):
    """It calls one layer, and goes around the other."""

    def __init__(self):
        super().__init__()
        self.called, self.read, self.norm = nn.Linear(4, 4), nn.Linear(4, 4), nn.RMSNorm(4)

    def forward(self, x):
        return F.linear(self.called(x.to(self.called.weight.dtype)), self.read.weight) * self.norm.weight


@pytest.mark.parametrize("dora", [False, True])
def test_a_layer_whose_weight_is_read_without_calling_it_is_adapted_too(dora):
    model, x = nn.Sequential(Reader()), tg.randn(3, 4)
    base, frozen = model(x), model[0].read.weight
    tuned = moved(add_lora(model, 2, dora=dora, modules="norm"))(x)
    found = gradients(model, tuned.square().sum())
    assert model[0].read.weight is frozen
    assert_close(gradients(model, checkpoint(model, x).square().sum()), found)
    with adapter_off(model):
        assert tg.equal(model(x), base)
    assert_close(merge_lora(model)(x), tuned)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_an_interrupted_pass_leaves_the_weights_reading_as_frozen():
    def interrupt(*_):
        raise KeyboardInterrupt

    frozen = (model := Reader()).read.weight
    with add_lora(model, 1).called.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        model(tg.ones(4))
    assert model.read.weight is frozen


def test_a_layer_that_is_no_plain_product_is_not_merged():
    class Doubling(nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    with pytest.raises(ValueError, match="a Doubling, does more than multiply"):
        merge_lora(add_lora(Doubling(3, 2), 1))


def test_a_copy_is_trained_in_float32_beside_a_narrow_module():
    model = add_lora(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)).bfloat16(), 1, modules="1")
    model(tg.ones(4).bfloat16()).sum().backward()
    assert model[1].lora_full_bias.grad.dtype == tg.float32 and model[1].lora_full_bias.grad.tolist() == [1, 1]
    assert list(model.state_dict())[-4:] == ["1.weight", "1.bias", "1.lora_full_weight", "1.lora_full_bias"]


@pytest.mark.parametrize("row", {kind: row for row, (kind, _) in ROWS.items()}.values())
def test_every_family_computes_with_all_of_its_adapter(row):
    model = moved(add_lora(random_model(row), 2, modules="norms"))
    tuned = model(IDS)
    gradients(model, model.loss(IDS, IDS))
    assert_close(merge_lora(model)(IDS), tuned, 1e-4)


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ("out", ["h.0.attn.c_proj", "h.1.attn.c_proj"]),
        ("blocks.1.mlp", ["h.1.mlp.c_fc", "h.1.mlp.c_proj"]),
        ("blocks.0.attention.qkv,h.1.mlp.c_fc", ["h.0.attn.c_attn", "h.1.mlp.c_fc"]),
    ],
)
def test_portable_names_serve_a_family_and_any_other_module(targets, expected):
    model = random_model("gpt2, unscaled and untied")
    for each in (copy.deepcopy(model).transformer, model):
        assert [name.removeprefix("transformer.") for name in adapted(add_lora(each, 1, targets=targets))] == expected


@pytest.mark.parametrize("options", [{"modules": "head"}, {"targets": "embedding", "tied": True}], ids=str)
def test_a_tied_head_is_exported_merged_and_for_peft(options, tmp_path):
    model = moved(add_lora(scratch(), 2, **options))
    tg.models.save(model, tmp_path / "scratch")
    assert_close(tg.models.load(tmp_path / "scratch")(IDS), model(IDS), 1e-4)
    tg.models.save(scratch(), tmp_path / "base")
    tuned = moved(add_lora(model := tg.models.load(tmp_path / "base"), 2, **options))(IDS)
    tg.models.save(model, tmp_path / "adapter", adapter=True)
    tg.models.save(merge_lora(model), tmp_path / "merged")
    for folder in ("adapter", "merged"):
        assert_close(tg.models.load(tmp_path / folder)(IDS), tuned, 1e-4)


def test_all_covers_the_experts_and_not_their_router():
    model = family("qwen3_moe", tg.bfloat16, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=6)
    base = model(IDS)
    with pytest.raises(ValueError, match=r"DoRA is not defined for .*experts"):
        add_lora(model, 2, dora=True)
    tuned = moved(add_lora(model, 2, targets="mlp"))(IDS)
    assert list(adapted(model)) == ["model.layers.0.mlp.experts", "model.layers.1.mlp.experts"]
    assert (tuned - base).abs().max() > 0.05
    with adapter_off(model):
        assert tg.equal(model(IDS), base)
    assert_close(merge_lora(model)(IDS), tuned, 1e-4)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"modules": "nose"}, "no module 'nose'"),
        ({"targets": "nose"}, "no LoRA target 'nose'"),
        ({"tied": True}, "nothing to tie"),
        ({"ranks": "mlp"}, "must be like"),
        ({"ranks": "mlp=0"}, "from 1 to"),
        ({"targets": "mlp", "ranks": "query=1"}, "no LoRA target 'query'"),
        ({"targets": "all,head", "modules": "head"}, "among both"),
    ],
)
def test_a_refusal_leaves_the_model_as_it_was(options, problem):
    names = list((model := scratch()).state_dict())
    with pytest.raises(ValueError, match=problem):
        add_lora(model, 2, **options)
    assert list(model.state_dict()) == names and all(each.requires_grad for each in model.parameters())
