"""llama.cpp computes from an export what tapegrad computes, for each family and for models from scratch."""

import numpy as np
import pytest
from llama_harness import serving

import tapegrad as tg
from data_helpers import PROSE, write
from gguf_exports import publish, with_adapter
from gguf_rows import ROWS
from tapegrad._language.models.bundle import own_codec
from tapegrad._run.cli import main

STEPS = 12
# Of a log-probability. llama.cpp looks GELU up in a table of 16-bit floats.
TOLERANCE = 0.01


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def log_probs(model, ids):
    with tg.no_grad():
        return model(tg.tensor([ids]))[0].log_softmax(-1).numpy()


def check(server, model):
    """Every log-probability of every step, and so each token but where two are all but tied."""
    tokenizer, vocabulary = own_codec(model).tokenizer, model.config.vocabulary
    prompt = tokenizer.encode("The quick brown fox")
    # The server holds back a step whose bytes are no whole character.
    texts = {token: tokenizer.decode([token]) for token in range(len(tokenizer)) if token != tokenizer.end_id}
    allowed = [token for token, text in texts.items() if text.isascii() and text.isprintable()]
    tokens, steps = server.greedy(prompt, STEPS, vocabulary, set(range(vocabulary)) - set(allowed))
    ours = log_probs(model, prompt + tokens[:-1])[len(prompt) - 1 :]
    theirs = np.array([[step[token] for token in range(vocabulary)] for step in steps])
    assert len(tokens) == STEPS and ours.std(1).min() > 10 * TOLERANCE
    assert np.abs(ours - theirs).max() < TOLERANCE
    ranked = np.sort(ours[:, allowed])
    clear = ranked[:, -1] - ranked[:, -2] > 2 * TOLERANCE
    assert clear.mean() > 0.5 and (np.array(allowed)[ours[:, allowed].argmax(1)] == tokens)[clear].all()
    return prompt + tokens


@pytest.mark.filterwarnings("ignore:llama.cpp picks LongRoPE")
@pytest.mark.parametrize("row", ROWS)
def test_a_family_and_its_adapter(row):
    assert main(["export", str(publish(row)), "base.gguf", "--quantize", "f32"]) == 0
    base = tg.models.load("base")
    with serving("base.gguf") as server:
        ids = check(server, base)
    tuned = with_adapter("base.gguf", rslora=True, ranks="attention=3", alphas="attention=5")
    assert np.abs(log_probs(tuned, ids) - log_probs(base, ids)).max() > 10 * TOLERANCE
    tg.models.save(tuned, "adapter.gguf", adapter=True)
    with serving("base.gguf", "--lora", "adapter.gguf") as server:
        check(server, tuned)


@pytest.mark.parametrize(
    ("row", "targets"),
    [("llama", "embedding"), ("llama", "head"), *((row, "router") for row in ROWS if "moe" in row or "experts" in row)],
)
def test_an_adapter_outside_the_usual_layers(row, targets):
    tg.models.save(tg.models.load(publish(row)), "base.gguf", quantize="f32")
    tuned = with_adapter("base.gguf", alpha=32, targets=targets)
    tg.models.save(tuned, "adapter.gguf", adapter=True)
    with serving("base.gguf", "--lora", "adapter.gguf") as server:
        check(server, tuned)


@pytest.mark.parametrize("preset", ["sprint", "llama-small"])
def test_a_model_from_scratch(preset):
    settings = ["--preset", preset, "--tokenizer", "bpe", "--vocab-size", "320", "--steps", "10", "--batch-size", "2"]
    assert main(["train", write("text.txt", PROSE), *settings, "--context", "32", "--out", "run"]) == 0
    assert main(["export", "run", "model.gguf", "--quantize", "f32"]) == 0
    model = tg.models.load("run")
    with serving("model.gguf") as server:
        for text in (PROSE[:500], "Unseen: naïve  café\n\n\t日本 12345's"):
            assert server.tokens(text) == own_codec(model).tokenizer.encode(text)
        check(server, model)
