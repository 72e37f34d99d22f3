"""Each family's description, both ways. tests/peers checks them against llama.cpp and transformers."""

import numpy as np
import pytest

import family_rows
import tapegrad as tg
from gguf_files import IDS, random_model, save, save_split
from gguf_rows import ROWS, options_of
from helpers import assert_close
from tapegrad._language.models.bundle import open_for_tuning
from tapegrad._language.models.gguf.container import read
from tapegrad._language.models.gguf.families import describe, understand
from tapegrad._language.models.lora import Lora
from tapegrad._language.models.native import Native
from tapegrad._language.models.opening import generation_of, open_source
from tapegrad._support.errors import InputError
from tapegrad.models import load
from tapegrad.nn._quantised import QuantisedMatrix
from tiny_models import TEXT_CODEC, refusal, save_run, stir


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.slow
def test_a_family_comes_back_from_its_file_in_floats_and_in_blocks(row, tmp_path):
    model, metadata, tensors = random_model(row)
    assert_close(load(save(tmp_path / "f32.gguf", metadata, tensors))(IDS), model(IDS))
    path = save(tmp_path / "q8.gguf", metadata, tensors, "Q8_0")
    decoded = {label: entry.read() for label, entry in read(path).tensors.items()}
    expected, frozen = load(save(tmp_path / "decoded.gguf", metadata, decoded)), load(path, frozen=True)
    assert tg.equal(load(path)(IDS), expected(IDS))
    for name, weight in frozen.named_parameters():
        assert isinstance(weight, QuantisedMatrix) or not name.endswith(("_proj", "_proj.weight")), name
        assert tg.equal(weight + 0, expected.get_parameter(name)), name
    # The weights are the same bits. The products differ in their order, and with AMX in their precision.
    assert_close(frozen(IDS), expected(IDS), 1e-4)


@pytest.mark.parametrize("row", ["llama", "qwen3_5_moe"])
def test_an_adapters_matrices_are_arranged_as_their_product_is(row):
    for place in describe(Native(options_of(row))).places:
        if not place.is_plain:
            *stack, outputs, inputs = place.whole
            a, b = tg.randn(*stack, 2, inputs), tg.randn(*stack, outputs, 2)
            theirs_a, theirs_b = place.lora(a, b)
            assert_close(theirs_b @ theirs_a, place.to_file(b @ a))


def test_llamas_halves_are_interleaved_and_gemmas_norms_hold_their_scale():
    model, _, tensors = random_model("llama")
    assert tg.equal(
        tensors["blk.1.attn_k.weight"][32:36], model.model.layers[1].self_attn.k_proj.weight[[32, 48, 33, 49]]
    )
    model, _, tensors = random_model("gemma3")
    assert tg.equal(tensors["blk.0.attn_q_norm.weight"], model.model.layers[0].self_attn.q_norm.weight + 1)


def test_llama_3s_options_are_recovered_from_its_factors(tmp_path):
    scaling = family_rows.LLAMA3 | {"factor": 32.0, family_rows.ORIGINAL: 8192}
    path = save(tmp_path / "a.gguf", *random_model("llama", rope_theta=5e5, rope_scaling=scaling)[1:])
    assert load(path).config.rope_scaling == scaling


def test_tensors_that_a_file_fuses_or_adds_for_drafting_make_the_same_model(tmp_path):
    model, metadata, tensors = random_model("qwen3_5_moe")
    for fused, parts, axis in [
        ("1.attn_qkv", ["1.attn_q", "1.attn_k", "1.attn_v"], 0),
        ("0.attn_qkv_gate", ["0.attn_qkv", "0.attn_gate"], 0),
        ("0.ssm_beta_alpha", ["0.ssm_beta", "0.ssm_alpha"], 0),
        ("0.ffn_gate_up_exps", ["0.ffn_gate_exps", "0.ffn_up_exps"], 1),
    ]:
        tensors[f"blk.{fused}.weight"] = tg.cat([tensors.pop(f"blk.{part}.weight") for part in parts], axis)
    metadata |= {"qwen35moe.block_count": 3, "qwen35moe.nextn_predict_layers": 1}
    tensors["blk.2.nextn.enorm.weight"] = tg.ones(64)
    assert_close(load(save(tmp_path / "a.gguf", metadata, tensors))(IDS), model(IDS))


@pytest.mark.parametrize("row", ["llama with biases", "gemma4"])
def test_options_that_follow_from_a_files_tensors_survive_their_fusing(row, tmp_path):
    model, metadata, tensors = random_model(row)
    for label in [label for label in tensors if ".attn_v." in label]:
        parts = [tensors.pop(label.replace("attn_v", f"attn_{part}")) for part in "qkv"]
        tensors[label.replace("attn_v", "attn_qkv")] = tg.cat(parts)
    assert_close(load(save(tmp_path / "a.gguf", metadata, tensors))(IDS), model(IDS))


def test_gemmas_27b_is_known_by_its_depth():
    deep = options_of("gemma2") | {"num_hidden_layers": 46}
    assert describe(Native(deep | {"query_pre_attn_scalar": 16})).metadata["gemma2.block_count"] == 46
    with pytest.raises(ValueError, match=r"scale of attention's scores is 0\.17\d+ here, and would be 0\.25 there"):
        describe(Native(deep))


def test_a_long_window_that_llama_cpp_lacks_becomes_the_context():
    described = describe(Native(options_of("mistral") | {"sliding_window": 4096, "max_position_embeddings": 32768}))
    assert described.metadata["llama.context_length"] == 4096 and "4,096" in described.notes[0]


@pytest.mark.parametrize(
    ("row", "changes", "cause"),
    [
        ("llama", {"hidden_act": "gelu"}, "activation is gelu here, and would be silu"),
        ("llama", {"rope_scaling": family_rows.YARN | {"beta_fast": 2.0}}, "RoPE frequencies"),
        ("qwen3", {"rope_scaling": family_rows.LLAMA3}, "RoPE frequencies"),
        ("qwen3", {"attention_bias": True}, "attention_bias is True"),
        ("qwen2", {"head_dim": 32}, "head_dim"),
        ("mistral", {"sliding_window": 3}, "sliding window is 3"),
        ("smollm3", {"no_rope_layer_interval": 2}, "whether layer 1 has RoPE"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gemma", {"tie_word_embeddings": False}, "tie_word_embeddings"),
        ("gemma2", {"attn_logit_softcapping": None}, "attn_logit_softcapping"),
        ("gemma2", {"model_type": "vaultgemma"}, "'vaultgemma' is not written to GGUF"),
        ("qwen3_moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3_moe", {"mlp_only_layers": [1]}, "blk.1.ffn_gate.weight"),
        ("qwen3_5", {"linear_value_head_dim": 8}, "linear_value_head_dim"),
        ("lfm2_moe", {"routed_scaling_factor": 2.0}, "routed_scaling_factor"),
    ],
)
def test_a_model_that_llama_cpp_would_compute_differently_is_not_described(row, changes, cause):
    with pytest.raises(ValueError, match=cause):
        describe(Native(options_of(row) | changes))


@pytest.mark.parametrize(
    ("row", "changes", "cause"),
    [
        ("llama", {"general.architecture": "mamba"}, "'mamba' is not read from GGUF. These are: gemma,"),
        ("llama", {"general.type": "adapter"}, "it is a LoRA adapter"),
        ("llama", {"general.architecture": "clip"}, "mmproj"),
        ("llama", {"llama.expert_count": 8}, "llama.expert_count = 8"),
        ("llama", {"llama.attention.causal": False}, "attention.causal = False"),
        ("llama", {"llama.attention.max_alibi_bias": 8.0}, "max_alibi_bias = 8.0 is not supported"),
        ("llama", {"llama.feed_forward_length": [96, 64]}, "it must be one value"),
        ("llama", {"llama.block_count": 2**30}, "block_count"),
        ("llama", {"llama.context_length": None}, "lacks the key llama.context_length"),
        ("llama", {"llama.attention.key_length": 2**30}, "a head has 1 to 1024 elements"),
        ("llama", {"llama.embedding_length": 2**24}, "but its metadata implies"),
        ("llama", {"blk.1.ffn_up.weight": None}, "lacks the tensor blk.1.ffn_up.weight"),
        ("llama", {"blk.0.attn_q.scale": tg.ones(1)}, "no place for the tensor blk.0.attn_q.scale"),
        ("llama", {"rope_freqs.weight": tg.zeros(16)}, "must hold positive numbers"),
        ("qwen3", {"rope_freqs.weight": tg.ones(16)}, "no place for the tensor rope_freqs.weight"),
        ("qwen3", {"qwen3.pooling_type": 3}, "pooling_type"),
        ("granite", {"granite.rope.scaling.finetuned": False}, "finetuned"),
    ],
)
def test_what_a_file_holds_and_is_not_honoured_is_refused_by_name(row, changes, cause, tmp_path):
    _, metadata, tensors = random_model(row)
    for name, value in changes.items():
        (home := tensors if name in tensors or isinstance(value, tg.Tensor) else metadata)[name] = value
        if value is None:
            del home[name]
    with pytest.raises(InputError, match=cause):
        load(save(tmp_path / "a.gguf", metadata, tensors))


@pytest.mark.parametrize(
    "row",
    ["llama 3", "ministral3", "granite", "phi3, partial LongRoPE", "gemma3", "gemma4", "lfm2_moe", "qwen3_5", "gpt2"],
)
def test_an_absurd_value_of_any_key_is_no_crash(row):
    _, metadata, tensors = random_model(row)
    metadata = {key: np.array(value) if isinstance(value, list) else value for key, value in metadata.items()}
    shapes, refused = {label: tuple(each.shape) for label, each in tensors.items()}, 0
    absurd = [0, -1, 2**31 - 1, 0.0, float("nan"), "a", ["a"], np.array([]), np.zeros(4, int)]
    for key in metadata:
        for value in absurd:
            try:
                understand(metadata | {key: value}, shapes, lambda label: tensors[label].numpy())
            except ValueError:
                refused += 1
    assert refused > len(metadata) * len(absurd) / 2


def test_a_files_own_sampling_settings_are_the_models(tmp_path):
    _, metadata, tensors = random_model()
    path = save(tmp_path / "a.gguf", metadata | {"general.sampling.temp": 0.6, "general.sampling.top_k": 20}, tensors)
    assert generation_of(load(path)._origin) == {"temperature": 0.6, "top_k": 20}


def test_a_run_finds_its_base_again_and_knows_another(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    _, *contents = random_model("qwen3_5_moe")
    source = open_source(str(path := save("base.gguf", *contents, "Q8_0")))
    bundle = open_for_tuning(source, TEXT_CODEC, "cpu", Lora(2), source.architecture)
    save_run(tmp_path / "run", stir(bundle.model), bundle.codec, bundle.base)
    expected = bundle.model.eval()(IDS)
    assert bundle.base_file is None and tg.equal(load("run")(IDS), expected)
    path.rename("moved.gguf")
    assert "base.gguf, is gone. If it has moved, say where with --base" in refusal(capsys, "sample", "run")
    for base in "moved.gguf", save_split("parts", *contents, "Q8_0")[1]:
        assert tg.equal(load("run", base=base)(IDS), expected)
    with pytest.raises(InputError, match="was trained on another model"):
        load("run", base=save("other.gguf", *contents))
    with pytest.raises(InputError, match="takes no --base"):
        load("moved.gguf", base="other.gguf")
    assert "Name one of these:\n" in (said := refusal(capsys, "sample", ".")) and "00002" not in said
