"""Drawing tokens, and the `sample` command."""

import io
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tapegrad as tg
from data_helpers import sentencepiece_like
from helpers import assert_close, values
from tapegrad._language.data import Codec
from tapegrad._language.data.tokens.codec import plain_format
from tapegrad._language.data.tokens.simple import ByteTokenizer, CharacterTokenizer
from tapegrad._language.models import sampling as _sampling
from tapegrad._language.models.bundle import open_bundle
from tapegrad._language.models.presets import architecture
from tapegrad._language.models.reader import CachedReader
from tapegrad._language.models.sampling import Sampling
from tapegrad._language.models.writing import _until
from tapegrad._run.cli import main
from tapegrad.models import Transformer, generate
from tiny_models import FAMILIES, random_ids, refusal, save_run, tiny


def probabilities(sampling, logits):
    tokens, weights = sampling.candidates(np.asarray(logits))
    return np.bincount(tokens, weights / weights.sum(), len(logits))


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(temperature=1), [0.1, 0.6, 0.3]),
        (Sampling(temperature=0.5), [1 / 46, 36 / 46, 9 / 46]),
        (Sampling(temperature=0), [0, 1, 0]),
        (Sampling(temperature=1e-320), [0, 1, 0]),
        (Sampling(temperature=1, top_k=2), [0, 2 / 3, 1 / 3]),
        (Sampling(temperature=1, top_k=9), [0.1, 0.6, 0.3]),
        (Sampling(temperature=1, top_p=0.7), [0, 2 / 3, 1 / 3]),
        (Sampling(temperature=1, top_p=0), [0, 1, 0]),
        (Sampling(temperature=1, top_k=2, top_p=0.65), [0, 1, 0]),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(sampling, expected, rng):
    logits = np.log([0.1, 0.6, 0.3])
    assert probabilities(sampling, logits) == pytest.approx(expected)
    drawn = np.bincount([sampling.draw(logits, rng) for _ in range(1000)], minlength=3) / 1000
    assert drawn == pytest.approx(expected, abs=0.05)
    assert not drawn[np.equal(expected, 0)].any()


@given(st.integers(1, 3000), st.sampled_from([0, 1, 4]), st.none() | st.integers(1, 3000), st.floats(0, 0.999))
def test_top_k_and_top_p_keep_what_a_full_sort_would(size, spread, top_k, top_p):
    logits = np.round(spread * np.random.default_rng(size).standard_normal(size), 1)
    order = np.argsort(-logits, kind="stable")[:top_k]
    mass = np.cumsum(np.exp(logits[order] - logits.max()))
    expected = order[: np.searchsorted(mass, top_p * mass[-1]) + 1]
    assert Sampling(1, top_k, top_p).candidates(logits)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_logits_that_are_not_finite_are_refused(bad, rng):
    with pytest.raises(ValueError, match="not finite"):
        Sampling(0).draw(np.array([1, bad, 2]), rng)


def assert_cache_is_exact(model):
    ids, reader = random_ids(1, 80)[0].tolist(), model._reader()
    edited = [*ids[:5], *ids[40:50]]
    # Longer by one and by many, across the cache's growth; the same; shorter; and changed in the middle.
    for sequence in (ids[:3], ids[:4], ids[:63], ids[:64], ids[:65], ids, ids, ids[:9], edited):
        assert_close(reader.start([sequence])[0], model(tg.tensor([sequence]))[0, -1], 2e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cache_gives_the_logits_of_the_whole_sequence(family):
    assert_cache_is_exact(tiny(family, context=80))


def test_the_cache_works_on_the_gpu(gpu):
    assert_cache_is_exact(tiny("gemma3", context=80).to(gpu))


@pytest.mark.parametrize("family", ["nano", "llama"])
def test_a_short_context_slides_a_token_at_a_time(family):
    model, ids = tiny(family, context=6), [1, 2, 3]
    for token in generate(model, ids, 12, temperature=0):
        assert token == values(model(tg.tensor([ids[-6:]])))[0, -1].argmax()
        ids.append(token)
    assert len(ids) == 15


def test_each_token_is_read_once_until_a_long_context_fills(monkeypatch):
    monkeypatch.setattr(_sampling, "_SLIDING_CONTEXT", 4)
    model, read = tiny("llama", context=8), []
    model.tokens.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].numel()))
    assert len(list(generate(model, [1, 2, 3, 4, 5], 8, seed=0))) == 8
    assert read == [5, 1, 1, 1, 6, 1, 1, 6]


def test_generation_repeats_with_its_seed_stops_when_told_and_leaves_grad_mode_alone():
    model = tiny("llama")
    drawn = list(generate(model, [1], 20, seed=3))
    assert drawn == list(generate(model, [1], 20, seed=3)) != list(generate(model, [1], 20, seed=4))
    assert list(generate(model, [1], 20, seed=3, stop={drawn[9]})) == drawn[: drawn.index(drawn[9])]
    assert all(tg.is_grad_enabled() for _ in generate(model, [1], 2))


@given(st.lists(st.text("abc", max_size=3)), st.lists(st.text("abc", min_size=1, max_size=3), max_size=1))
def test_a_stop_text_is_found_however_the_tokens_split_it(pieces, stops):
    text = "".join(pieces)
    assert "".join(_until(stops, pieces)) == (text.partition(stops[0])[0] if stops else text)


def sample(capsys, *arguments):
    assert main(["sample", "--device", "cpu", *map(str, arguments)]) == 0
    return capsys.readouterr()


def test_sample_continues_a_prompt_with_tokens_that_the_tokenizer_has(tmp_path, capsys):
    run = save_run(tmp_path, tiny("gemma-tiny", 64))
    text = sample(capsys, run, "--prompt", "a cab", "--tokens", 40, "--seed", 1, "--temperature", 5).out
    assert text.startswith("a cab") and len(text) == 5 + 40 + 1
    assert sample(capsys, run, "--prompt", "a cab", "--tokens", 40, "--seed", 1, "--temperature", 5).out == text
    stopped = sample(capsys, run, "--prompt", "a cab", "--seed", 1, "--temperature", 5, "--stop", text[20:24]).out
    assert stopped == "a cab" + text[5:].partition(text[20:24])[0] + "\n"
    assert sample(capsys, run, "--tokens", 0).out == "\n"


def test_sample_says_what_the_model_does_not_see(tmp_path, capsys):
    run = save_run(tmp_path, tiny("nano"))
    assert "cannot spell '#'" in sample(capsys, run, "--prompt", "a#", "--tokens", 1).err
    assert (
        "30 tokens, and the model sees only the last 24" in sample(capsys, run, "--prompt", "a" * 30, "--tokens", 1).err
    )
    assert "--raw" in refusal(capsys, "sample", run, "--raw", "--chat")
    assert "has 5 tokens" in refusal(capsys, "sample", save_run(tmp_path, tiny("nano", 5)), "--prompt", "z")


@pytest.fixture(scope="module")
def answering_run(tmp_path_factory):
    """A model that has learnt a few answers by heart, one of which depends on the turn before."""
    tg.manual_seed(0)
    tokenizer = ByteTokenizer(["end"])
    codec = Codec(tokenizer, plain_format(tokenizer), answers=True)
    model = Transformer(
        architecture("llama-small", len(tokenizer), layers=1, width=32, heads=2, context=96, mlp_width=64)
    )
    optimizer = tg.optim.AdamW(model.parameters(), lr=0.01)
    lessons = [(["cost?"], "€5"), (["bell?"], "\a!"), (["cost?", "€5", "bell?"], "no")]
    for _ in range(120):
        for turns, answer in lessons:
            messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
            question = codec.chat_ids(messages)
            ids = tg.tensor([[*question, *tokenizer.encode(answer), tokenizer.end_id]])
            targets = ids[:, 1:].clone()
            targets[:, : len(question) - 1] = -100
            model.loss(ids[:, :-1], targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    return save_run(tmp_path_factory.mktemp("run"), model, codec)


def test_a_tuned_model_answers_and_stops_unless_asked_to_continue(answering_run, capsys):
    assert sample(capsys, answering_run, "--prompt", "cost?", "--temperature", 0).out == "€5\n"
    assert sample(capsys, answering_run, "--prompt", "cost?", "--raw", "--tokens", 3).out.startswith("cost?")


def test_an_export_answers_too_but_a_run_trained_on_text_continues(answering_run, tmp_path, capsys):
    bundle = open_bundle(answering_run, "cpu")
    tg.models.save(bundle.model, tmp_path / "out")
    assert sample(capsys, tmp_path / "out", "--prompt", "cost?", "--temperature", 0).out == "€5\n"
    on_text = save_run(tmp_path / "run", bundle.model, Codec(bundle.codec.tokenizer, bundle.codec.chat))
    assert sample(capsys, on_text, "--prompt", "cost?", "--tokens", 3).out.startswith("cost?")


def test_a_chat_remembers_its_turns_and_forgets_the_oldest_when_full(answering_run, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("cost?\n\nbell?\n" + "cost?\n" * 6))
    out, err = sample(capsys, answering_run, "--chat", "--temperature", 0, "--tokens", 8)
    assert out.startswith("€5\nno\n") and not err


def test_a_model_cannot_command_the_terminal(answering_run, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert sample(capsys, answering_run, "--prompt", "bell?", "--temperature", 0).out == "\\x07!\n"


def test_a_prompt_is_ids_and_digits_are_not_taken_for_them():
    model = tiny("nano").eval()
    assert list(generate(model, tg.tensor([1, 2]), 3, seed=0)) == list(generate(model, [1, 2], 3, seed=0))
    with pytest.raises(ValueError, match="must be token ids"):
        generate(model, "12", 3)
    for prompt in ([1.7], tg.tensor([[1, 2]])):
        with pytest.raises(TypeError, match="one sequence of token ids"):
            generate(model, prompt, 3)


def test_the_start_token_stays_first_when_the_context_fills(tmp_path, monkeypatch):
    codec, read, start = Codec.from_folder(sentencepiece_like(tmp_path)), [], CachedReader.start
    save_run(tmp_path / "run", Transformer(architecture("gemma-tiny", len(codec.tokenizer), context=4)), codec)
    monkeypatch.setattr(CachedReader, "start", lambda self, rows: read.append(list(rows[0])) or start(self, rows))
    assert main(["sample", str(tmp_path / "run"), "--prompt", "big dogs", "--tokens", "3", "--seed", "0"]) == 0
    assert read[0] == [1, *codec.text_ids("big dogs")[-3:]]
    assert [ids[:3] for ids in read[1:]] == [[1, *ids[2:]] for ids in read[:2]]
    read.clear()
    assert len(list(generate(tg.models.load(tmp_path / "run"), [1, 5, 6, 7, 8], 2, seed=0))) == 2
    assert read[0] == [1, 6, 7, 8] and read[1][:3] == [1, 7, 8]


@pytest.mark.parametrize("answers", [False, True])
def test_generate_writes_the_text_that_the_command_does(answers, tmp_path, capsys):
    tokenizer = CharacterTokenizer("\n :ASUabeinorst", ["end"])
    run = save_run(tmp_path / "run", tiny("llama", context=64), Codec(tokenizer, plain_format(tokenizer), answers))
    model = tg.models.load(run)
    text = "".join(generate(model, "to be", 12, seed=3, temperature=5))
    assert main(["sample", str(run), "--prompt", "to be", "--tokens", "12", "--seed", "3", "--temperature", "5"]) == 0
    assert capsys.readouterr().out == f"{'' if answers else 'to be'}{text}\n" and len(text) > 4
    assert "".join(generate(model, "to be", 12, seed=3, temperature=5, stop=text[2:4])) == text.partition(text[2:4])[0]
    with pytest.warns(UserWarning, match="cannot spell 'z'"):
        generate(model, "zoo", 1)
    with pytest.raises(ValueError, match="stop takes texts"):
        generate(model, "to", 1, stop=[3])
