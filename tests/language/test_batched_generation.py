"""Many prompts at once: the reader's cache, and `generate_batch`."""

import numpy as np
import pytest

import tapegrad as tg
from family_rows import ROWS, random_model
from helpers import assert_close
from tapegrad import nn
from tapegrad._language.data import Codec
from tapegrad._language.data.tokens.codec import plain_format
from tapegrad._language.data.tokens.simple import CharacterTokenizer
from tapegrad._language.models import cache as _cache
from tapegrad._language.models import reader as _reader
from tapegrad._language.models import sampling as _sampling
from tapegrad._language.models.head import Head
from tapegrad._language.models.layout import Scoring
from tapegrad._language.models.model import LanguageModel
from tapegrad.models import TransformerConfig, generate, generate_batch
from tiny_models import VOCABULARY, random_ids, save_run, tiny


class Awkward(LanguageModel):
    """It has a recurrent layer and a windowed one, and takes positions otherwise in a sequence past `switch`."""

    def __init__(self, switch=200):
        super().__init__()
        self.config, self.switch = (
            TransformerConfig(vocabulary=VOCABULARY, context=200, layers=2, heads=2, width=8),
            switch,
        )
        self.tokens, self.mix = nn.Embedding(VOCABULARY, 8), nn.Linear(8, 8)

    @property
    def _head(self):
        return Head(self.tokens.weight)

    @property
    def _longest_packed(self):
        return self.switch

    @staticmethod
    def _step(state, x):
        sums = x.cumsum(1) + (0 if state is None else state[0])
        return sums.sin(), (sums[:, -1:],)

    def _hidden(self, ids, layout):
        rate = 0.1 if layout.positions.max() >= self.switch else 1.0
        x = self.tokens(ids) + tg.tensor(np.sin(layout.positions * rate)[:, None]).float().to(ids.device)
        x = self.mix(x + layout.scan(0, self._step, x))
        heads = x.unflatten(2, (2, 4)).transpose(1, 2)
        return layout.attend(1, heads, heads[:, :1], heads[:, 1:], Scoring(0.5, window=5))


def model_of(kind):
    return (Awkward() if kind == "awkward" else tiny(kind, context=200)).eval()


def some(count):
    return random_ids(1, count)[0].tolist()


def tree_of_prompts():
    """They share a prefix, some share more, two are the same, and one ends where the others part."""
    system, topic = some(20), some(12)
    tails = [[0, *topic, 1, 2], [1], [], [0, *topic, 2, *some(30)], [1], [2, *some(9)], [0, *topic]]
    return [system + tail for tail in tails]


def tokens_read(model):
    read = []
    model.tokens.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].numel()))
    return read


def assert_follow(logits, model, sequences):
    assert_close(logits, tg.cat([model(tg.tensor([each]))[:, -1] for each in sequences]), 5e-5)


@pytest.mark.parametrize("kind", ["nano", "gemma2", "awkward"])
def test_rows_have_the_logits_that_each_has_alone(kind, device, monkeypatch):
    monkeypatch.setattr(_reader, "_PIECE", 16)
    monkeypatch.setattr(_cache, "_SPARE_KEYS", 1)
    model, prompts = model_of(kind).to(device), tree_of_prompts()
    reader = model._reader()
    for batch in (prompts, [prompts[2] + some(3), prompts[3]], [prompts[3][:25]], [[1], [2, 3]]):
        assert_follow(reader.start(batch), model, batch)
        for step in range(8):
            rows = list(range(len(batch)))[step % 2 if len(batch) > 1 else 0 :][: max(1, 7 - step)]
            batch = [batch[row] + some(1) for row in rows]
            logits = reader.extend(rows, [each[-1] for each in batch])
            if step in (0, 3, 7):
                assert_follow(logits, model, batch)


@pytest.mark.parametrize("kind", ["llama", "awkward"])
def test_what_is_shared_is_read_once_and_finished_rows_leave(kind, monkeypatch):
    model, prompts = model_of(kind), tree_of_prompts()
    read = tokens_read(model)
    found = generate_batch(model, prompts, 6, samples=3, seed=0, temperature=20, stop=range(6))
    assert read[:3] == [20, 13 + 1 + 10, 2 + 31]
    assert read[3:] == [sum(len(each.ids) > step for each in found) for step in range(1, 6)] and read[-1] < read[3]
    assert all(each.finished == (each.ids[-1] < 6) and min(each.ids[:-1], default=6) >= 6 for each in found)
    monkeypatch.setattr(_sampling, "_MOST_ROWS", 2)
    read.clear()
    generate_batch(model, [[*prompts[2], token] for token in range(6)], 1)
    assert read == [20, 2, 2, 2]


def test_a_chat_reads_only_its_new_turn_even_with_a_recurrent_layer():
    model, first, second = model_of("awkward"), some(30), some(7)
    reader, read = model._reader(), tokens_read(model)
    reader.start([first])
    reader.extend([0], [second[0] ^ 1])
    logits = reader.start([first + second])
    assert read == [30, 1, 7]
    assert_follow(logits, model, [first + second])


def test_a_long_prompt_is_read_in_pieces_and_a_window_forgets(monkeypatch):
    monkeypatch.setattr(_reader, "_PIECE", 16)
    monkeypatch.setattr(_cache, "_SPARE_KEYS", 0)
    model = model_of("awkward")
    reader, read = model._reader(), tokens_read(model)
    reader.start([some(190)])
    assert max(read) == 16 and sum(read) == 190
    assert reader._cache._stores[5]._room == 64


def greedy(model, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(model(tg.tensor([ids[-model.config.context :]]))[0, -1].argmax().item())
    return ids[len(prompt) :]


@pytest.mark.parametrize("row", [None, *ROWS])
@pytest.mark.slow
def test_every_family_draws_from_the_logits_of_the_whole_sequence(row, monkeypatch):
    """Some prompts start past the length at which LongRoPE changes, and some grow past it."""
    monkeypatch.setattr(_reader, "_PIECE", 5)
    model, seen, system = random_model(row).eval() if row else Awkward(switch=12), [], some(3)
    prompts = [system + some(length) for length in (1, 7, 9, 10, 16)]
    draw = _sampling.Sampling.penalised
    monkeypatch.setattr(
        _sampling.Sampling, "penalised", lambda *given: seen.append((given[1], [*given[2]])) or draw(*given)
    )
    assert [len(each.ids) for each in generate_batch(model, prompts, 4)] == [4] * 5
    assert_follow(np.array([logits for logits, _ in seen]), model, [ids for _, ids in seen])


def test_rows_slide_along_a_full_context_as_they_do_alone():
    model, prompts = tiny("nano", context=8).eval(), [some(length) for length in (2, 7, 12, 5)]
    found = generate_batch(model, prompts, 7, temperature=0)
    assert [each.ids for each in found] == [greedy(model, prompt, 7) for prompt in prompts]
    assert [each.prompt_ids for each in found] == prompts


def test_a_seed_gives_a_prompt_the_same_samples_in_any_batch(monkeypatch):
    model, prompts = model_of("llama"), [some(4), some(9), some(2)]

    def drawn(prompts, seed=1):
        return [each.ids for each in generate_batch(model, prompts, 8, samples=2, seed=seed, temperature=3)]

    together = drawn(prompts)
    assert len(set(map(tuple, together))) == 6 and drawn(prompts, 2) != together
    assert drawn(prompts[1:2]) == together[2:4]
    monkeypatch.setattr(_sampling, "_MOST_HELD", 30)
    assert drawn(prompts[::-1]) == together[4:] + together[2:4] + together[:2]


def test_texts_chats_and_ids_are_answered_as_generate_answers(tmp_path):
    tokenizer = CharacterTokenizer("\n :ASUabeinorst", ["end"])
    codec = Codec(tokenizer, plain_format(tokenizer), True)
    model = tg.models.load(save_run(tmp_path, tiny("nano", context=64), codec))
    chat, alone = [{"role": "user", "content": "to be"}], "".join(generate(model, "to be", 12, temperature=0))
    found = generate_batch(model, ["to be", chat, codec.chat_ids(chat)], 12, temperature=0)
    assert [each.text for each in found] == [alone] * 3 and found[0].prompt_ids == codec.chat_ids(chat)
    wild = generate_batch(model, ["to be"], 40, samples=6, temperature=50, seed=0)
    assert any(each.finished for each in wild)
    assert all(each.finished == (each.ids[-1] == tokenizer.end_id) for each in wild)
    text = max((each.text for each in wild), key=len)
    stopped = generate_batch(model, ["to be"], 40, samples=6, temperature=50, seed=0, stop=text[3:5])
    assert [each.text for each in stopped] == [each.text.partition(text[3:5])[0] for each in wild]
    with pytest.raises(ValueError, match="the last cannot be the assistant's"):
        generate_batch(model, [[*chat, {"role": "assistant", "content": "no"}]], 1)


@pytest.mark.parametrize(
    ("prompts", "options", "complaint"),
    [
        ("text", {}, "a list of prompts"),
        ([1, 2], {}, "one is 1"),
        ([[]], {}, "at least one token"),
        (["text"], {}, "must be token ids"),
        ([[1], [99]], {}, "has id 99"),
        ([[1]], {"samples": 0}, "samples"),
        ([[1]], {"stop": "a"}, "stop takes ids"),
    ],
)
def test_bad_arguments_are_refused(prompts, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        generate_batch(tiny("nano"), prompts, 2, **options)
