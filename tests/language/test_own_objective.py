"""The public names for a user's own objective, and the GRPO example that is made of them."""

import re
import runpy
import sys

import numpy as np
import pytest

import tapegrad as tg
from data_helpers import byte_level, chat, corpus_of, rows_of, write
from helpers import TESTS
from tapegrad._language.data import Codec
from tapegrad._language.data.tokens.simple import CharacterTokenizer
from tapegrad._language.data.tokens.tokenizer import OWN_ROLES
from tapegrad._language.models import head
from tiny_models import random_ids, save_run, stir, tiny

GRPO = TESTS.parent / "examples" / "grpo.py"
TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|turn|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>{% endif %}"
)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_head(kind):
    model = tiny("gemma2" if kind in ("tied", "frozen") else "llama3")
    if kind == "hooked":
        model._head.layer.register_forward_hook(lambda layer, inputs, logits: 2 * logits)
    return stir(tg.models.add_lora(model, 2)) if kind == "frozen" else model


@pytest.mark.parametrize("rows", [4, 128])
@pytest.mark.parametrize("kind", ["tied", "untied", "frozen", "hooked"])
def test_log_probs_and_their_derivatives_are_those_of_the_whole_logits(kind, rows, device, monkeypatch):
    monkeypatch.setattr(head, "_CHUNK_ELEMENTS", {"cpu": 1, "gpu": 1})
    monkeypatch.setattr(head, "_LEAST_ROWS", rows)
    model, ids, targets = with_head(kind).to(device), random_ids(), random_ids()
    targets[0, :3] = targets[1, 5] = targets[1, 7:] = -100
    trained, weights = [each for each in model.parameters() if each.requires_grad], tg.randn(2, 9).to(device)

    def whole():
        chosen = model(ids).log_softmax(-1).gather(2, targets.clamp(min=0)[..., None].to(device))
        return chosen[..., 0] * (targets != -100).to(device)

    def figures(compute):
        found = [values := compute(), *tg.autograd.grad((values * weights).sum(), trained)]
        if device == "cpu":
            (slope,) = tg.autograd.grad((compute() * weights).sum(), trained[1], create_graph=True)
            found += tg.autograd.grad(slope.square().sum(), trained[1])
        return [each.detach().cpu().numpy() for each in found]

    for found, wanted in zip(figures(lambda: model.log_probs(ids, targets)), figures(whole), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4 * max(1, np.abs(wanted).max()))
    assert not model.log_probs(ids, tg.full_like(targets, -100)).any()


@pytest.mark.parametrize(("frozen", "passes"), [(True, 1), (False, 2)])
def test_logits_come_in_chunks_and_only_once_under_a_frozen_head(frozen, passes, monkeypatch):
    monkeypatch.setattr(head, "_CHUNK_ELEMENTS", {"cpu": 1, "gpu": 1})
    monkeypatch.setattr(head, "_LEAST_ROWS", 6)
    seen, logits = [], head.logits
    monkeypatch.setattr(head, "logits", lambda hidden, *rest: seen.append(len(hidden)) or logits(hidden, *rest))
    with_head("frozen" if frozen else "tied").log_probs(random_ids(), random_ids()).sum().backward()
    assert seen == [6] * 3 * passes


def test_a_chat_is_encoded_as_the_trainer_has_it():
    tg.models.save(tiny("llama", 258), "model")
    codec, model = Codec.from_folder(byte_level("model", TEMPLATE)), tg.models.load("model")
    messages, tools = chat("a<|end|>", "b", "c", "d"), [{"type": "function", "function": {"name": "f"}}]
    corpus = corpus_of("a.jsonl", [{"messages": messages, "tools": tools}], codec)
    ids, targets = tg.models.as_batch([tg.models.encode_chat(model, messages, tools=tools)])
    assert [(ids[0].tolist(), targets[0].tolist())] == rows_of(corpus.whole(999).in_order(1))
    prompt, scored = tg.models.encode_chat(model, messages[:3])
    assert (prompt, any(scored)) == (codec.chat_ids(messages[:3]), False)
    assert tg.models.decode(model, tg.tensor(prompt)) == "a<|end|>bc"
    for wrong, message in ("Hello", "a list of messages"), ([{"role": "judge", "content": "a"}], "the role 'judge'"):
        with pytest.raises(ValueError, match=message):
            tg.models.encode_chat(model, wrong)
    with pytest.raises(ValueError, match="no tokenizer"):
        tg.models.decode(tiny("llama"), [1])
    with pytest.raises(ValueError, match="row 1 has ids of shape"):
        tg.models.as_batch([([1, 2], [False, True]), ([1, 2], [True])])


def test_the_grpo_example_is_short_and_uses_only_public_names():
    source = GRPO.read_text(encoding="utf-8")
    assert len(source.splitlines()) < 100
    assert not re.search(r"\._", source)


@pytest.mark.slow
def test_grpo_raises_the_reward(tmp_path, monkeypatch, capsys):
    tokenizer = CharacterTokenizer("\n123:AUaeinrst").with_roles(OWN_ROLES)
    save_run(tmp_path / "base", tiny("llama3", len(tokenizer)), Codec(tokenizer))
    write("problems.jsonl", [{"prompt": str(number), "answer": number + 1} for number in (1, 2)])
    flags = ["--steps", "30", "--tokens", "2", "--group", "16", "--prompts", "2", "--lr", "0.005"]
    monkeypatch.setattr(sys, "argv", ["grpo.py", "base", "problems.jsonl", "tuned", *flags])
    runpy.run_path(str(GRPO), run_name="__main__")
    rewards = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert np.mean(rewards[:5]) < 0.25 < 0.45 < np.mean(rewards[-5:]), rewards
    assert tg.models.load("tuned").config.vocabulary == len(tokenizer)
