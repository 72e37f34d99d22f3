"""Preference pairs: their layouts, what is scored of them, and how they are split, cut and batched."""

import csv
import io
import json

import numpy as np
import pytest

import tapegrad as tg
from data_helpers import byte_level, chat, corpus_of, parts_of, rows_of, spelt, write
from tapegrad._language.data import Codec, DataOptions, parallel, prepare
from tapegrad._language.data.reading import reader
from tapegrad._support.errors import InputError

TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|turn|>{{ m.role }}:{{ m.content | trim }}<|end|>{{ '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant:{% endif %}"
)
END = "«<|end|>»\n"
ASKED = f"«<|turn|>»user:Q{END}«<|turn|>»assistant:"
PAIR = {"prompt": "Q", "chosen": "Good", "rejected": "Bad"}
GOOD, BAD = chat("Q", "Good"), chat("Q", "Bad")
SHAREGPT = {"chosen": {"from": "gpt", "value": "Good"}, "rejected": {"from": "gpt", "value": "Bad"}}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*records, name="a.jsonl", template=TEMPLATE, **options):
    content = list(records) if isinstance(records[0], dict) else records[0]
    return corpus_of(name, content, Codec.from_folder(byte_level("model", template)), **options)


def rows_after(asked):
    return [[asked, f"Good{END}"], [asked, f"Bad{END}"]]


@pytest.mark.parametrize(
    "record",
    [
        PAIR,
        {"prompt": GOOD[:1], "chosen": GOOD[1:], "rejected": BAD[1:]},
        {"chosen": GOOD, "rejected": BAD, "source": "a set"},
        {"prompt": "Q", "chosen": GOOD, "rejected": BAD, "messages": GOOD, "score_chosen": 8, "score_rejected": 3},
        {"messages": GOOD, "chosen": GOOD, "rejected": BAD},
        {"chosen_messages": GOOD, "rejected_messages": BAD},
        {"conversations": [{"from": "human", "value": "Q"}], **SHAREGPT},
        {"instruction": "Q", "input": "", "output": "Other", "Chosen Response": "Good", "Rejected Response": "Bad"},
        {"system": "", "question": "Q", "response_chosen": "Good", "response_rejected": "Bad", "chosen_rating": 5},
        {"chosen": "\n\nHuman: Q\n\nAssistant: Good", "rejected": "\n\nHuman: Q\n\nAssistant: Bad"},
        {"prompt": "\n\nHuman: Q\n\nAssistant:", "chosen": " Good", "rejected": " Bad"},
        {"input": {"messages": GOOD[:1], "tools": []}, "preferred_output": GOOD[1:], "non_preferred_output": BAD[1:]},
    ],
)
def test_every_layout_gives_the_same_pair(record):
    corpus = read(record)
    assert (corpus.kind, parts_of(corpus)) == ("pairs", rows_after(ASKED))
    table = io.StringIO()
    csv.writer(table).writerows([record, [each if type(each) is str else json.dumps(each) for each in record.values()]])
    assert parts_of(read(table.getvalue(), name="a.csv")) == rows_after(ASKED)
    assert parts_of(read(record, name="records.txt")) == rows_after(ASKED)


def test_parquet_is_read_as_json_lines_are():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.Table.from_pylist([{"chosen": GOOD, "rejected": BAD}]), "a.parquet")
    assert prepare(DataOptions(("a.parquet",)), read(PAIR).codec).fingerprint == read(PAIR).fingerprint


@pytest.mark.parametrize(
    "record",
    [
        {"chosen": chat("P", "A", "Q", "Good"), "rejected": chat("P", "A", "Q", "Bad")},
        {"conversations": chat("P", "A", "Q"), **SHAREGPT},
        {"history": [["P", "A"]], **PAIR},
        {side: f"\n\nHuman: P\n\nAssistant: A\n\nHuman: Q\n\nAssistant: {PAIR[side]}" for side in SHAREGPT},
    ],
)
def test_earlier_answers_are_only_given(record):
    assert parts_of(read(record)) == rows_after(f"«<|turn|>»user:P{END}«<|turn|>»assistant:A{END}{ASKED}")


def test_both_sides_get_the_system_message_and_the_tools():
    briefed = rows_after(f"«<|turn|>»system:S{END}{ASKED}")
    assert parts_of(read({"system": "S", **PAIR})) == parts_of(read(PAIR, system="S")) == briefed
    system = [{"role": "system", "content": "S"}]
    for prompt in system, system + GOOD[:1]:
        assert parts_of(read({"prompt": prompt, "chosen": GOOD, "rejected": BAD})) == briefed
    tools = [{"type": "function", "function": {"name": "add"}}]
    assert parts_of(read({"tools": tools, **PAIR})) == rows_after(json.dumps(tools) + ASKED)


def test_flags_name_the_sides_or_have_one_imitated():
    record = {"ask": "Q", "votes": {"up": "Good", "down": "Bad"}}
    corpus = read(record, prompt_field="ask", chosen_field="votes.up", rejected_field="votes.down")
    assert parts_of(corpus) == rows_after(ASKED)
    assert parts_of(read(PAIR, answer_field="chosen")) == [[ASKED, "Good«<|end|>»"]]
    whole = PAIR | {"messages": chat("Q", "Fair")}
    assert parts_of(read(whole, messages_field="messages")) == [[ASKED, "Fair«<|end|>»"]]
    asked = PAIR | {"turns": chat("Q")}
    assert parts_of(read(asked, messages_field="turns", chosen_field="chosen")) == rows_after(ASKED)
    with pytest.raises(InputError, match="no rejected answer: give --rejected-field"):
        read(record, prompt_field="ask", chosen_field="votes.up")


def test_plain_strings_stay_as_they_stand_with_no_chat_format():
    record = {"prompt": "The sky is", "chosen": " blue", "rejected": " black"}
    wanted = [["The sky is", " blue«<|end|>»"], ["The sky is", " black«<|end|>»"]]
    assert parts_of(read(record, template=None)) == parts_of(read(record, chat_format="none")) == wanted
    assert parts_of(read({"chosen": "The sky is blue", "rejected": "The sky is black"})) == wanted
    written = {"prompt": "<|turn|>user:Q<|end|>\n<|turn|>assistant:", "chosen": "Good<|end|>\n", "rejected": "Bad"}
    assert parts_of(read(written, chat_format="none")) == [[ASKED, f"Good{END}"], [ASKED, "Bad«<|end|>»"]]
    with pytest.raises(InputError, match="need a chat format"):
        read({"system": "S", **record}, chat_format="none")


def test_pairs_with_nothing_to_prefer_are_counted():
    equal = [PAIR | {"rejected": "Good"}, {"chosen": GOOD, "rejected": GOOD}, PAIR | {"rejected": "Good "}]
    empty = [PAIR | {"chosen": " "}, PAIR | {"rejected": None}, {"chosen": GOOD, "rejected": BAD[:1]}]
    corpus = read(PAIR, *equal, *empty, PAIR | {"prompt": ""})
    assert parts_of(corpus) == rows_after(ASKED)
    assert (corpus.counts(99)["skipped_rows"], "1 preference pair," in corpus.summary) == (7, True)
    assert any(note.startswith("skipped 3 rows with equal answers") for note in corpus.notes(99))


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([PAIR, {"messages": GOOD}], "line 2: this is a prompt with its answer, but .* starts with a preference pair"),
        ([{"messages": GOOD}, PAIR], "line 2: this is a preference pair, but"),
        ([{"text": "Words"}, PAIR], "line 2: this is a preference pair, but .* starts with plain text"),
        ([{"chosen": GOOD, "rejected": chat("P", "Bad")}], "first differ in a user's turn"),
        ([{"prompt": "Other", "chosen": GOOD, "rejected": BAD}], "the record's prompt is not in it"),
        ([{"ask": "Q", "chosen": "Good", "rejected": "Bad"}], "no field is known as the prompt"),
        ([{"conversations": GOOD, **SHAREGPT}], "the prompt ends with an answer"),
    ],
)
def test_what_is_no_pair_is_refused(records, message):
    with pytest.raises(InputError, match=message):
        read(*records)


def test_a_pair_is_cut_or_skipped_whole_and_never_left_equal():
    late = PAIR | {"chosen": "abcdefgh", "rejected": "abcdefXY"}
    corpus = read(late, PAIR | {"chosen": "A", "rejected": "Long enough to be cut"})
    asked = 20
    assert [len(rows_of(corpus.whole(asked + more).in_order(9))) for more in (5, 6)] == [2, 4]
    counts = corpus.counts(asked + 5)
    assert (counts["skipped_examples"], counts["truncated_examples"]) == (1, 1)
    assert "skipped 1 pair whose answers do not differ within the context of 25" in " ".join(corpus.notes(25))
    targets = [spelt(row[asked - 1 :], corpus.codec.tokenizer) for _, row in rows_of(corpus.whole(26).in_order(1))]
    assert targets == ["abcdefg", "abcdefX", f"A{END}", "Long en"]
    with pytest.raises(InputError, match="takes at least 20 tokens"):
        corpus.whole(asked - 1)


def numbered(prompts, each):
    return [
        {"prompt": f"{prompt:03}", "chosen": f"+{turn}" * (1 + prompt % 5), "rejected": f"-{turn}"}
        for turn in range(each)
        for prompt in range(prompts)
    ]


def test_a_prompt_stays_on_one_side_and_a_pair_in_one_batch():
    corpus = read(*numbered(60, 3))
    training, validation = corpus.split(99)

    def pairs_in(batches):
        texts = [corpus.codec.tokenizer.decode(ids) for ids, _ in rows_of(batches)]
        for chosen, rejected in zip(texts[::2], texts[1::2], strict=True):
            assert rejected == chosen.partition("+")[0] + "-" + chosen[-1]
        return [(text[5:8], text[-1]) for text in texts[::2]]

    steps = range(1, 1 + training.steps_per_epoch(7))
    trained = pairs_in(part for step in steps for part in training.batch(7, 0, step).parts(3))
    held = pairs_in(validation.in_order(4))
    assert len({*trained, *held}) == len(trained + held) == 180
    assert held
    assert not {prompt for prompt, _ in trained} & {prompt for prompt, _ in held}
    assert [side.steps_per_epoch(1) for side in read(*numbered(1, 3)).split(99)] == [2, 1]


def test_the_preview_shows_both_answers():
    assert read(PAIR).preview().splitlines() == [
        "a.jsonl, line 1 (prompt from 'prompt', chosen from 'chosen', rejected from 'rejected')",
        "  given     <|turn|>user:Q<|end|>\\n<|turn|>assistant:",
        "  chosen    Good<|end|>\\n",
        "  rejected  Bad<|end|>\\n",
    ]


def test_a_new_vocabulary_has_the_rejected_answers_characters():
    assert parts_of(corpus_of("a.jsonl", [PAIR | {"rejected": "Zü"}]))[1][1] == "Zü«<|end|>»"


@pytest.mark.slow
def test_other_processes_give_the_same_tokens(monkeypatch, tmp_path):
    codec, name = read(PAIR).codec, write("b.json", json.dumps(numbered(60, 3)))
    alone = prepare(DataOptions((name,)), codec)
    monkeypatch.setenv("TAPEGRAD_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(reader, "BLOCK", 500)
    monkeypatch.setattr(parallel, "BLOCKS_ALONE", 1)
    monkeypatch.setattr(tg._core, "get_num_threads", lambda: 2)
    assert np.array_equal(prepare(DataOptions((name,)), codec)._main.ids, alone._main.ids)
