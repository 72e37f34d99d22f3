"""Every field that changes what is learnt is honoured, or refused by name."""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest

from data_helpers import chat, corpus_of, items_of, parts_of, read_items, write
from tapegrad._language.data import DataOptions, parallel, prepare
from tapegrad._language.data.reading import reader
from tapegrad._support.errors import InputError

FUNCTION = {"name": "add", "parameters": {"type": "object", "properties": {"a": {"type": "number", "minimum": 1}}}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALLED = {"name": "add", "arguments": {"a": 1.5, "exact": True}}
CALL = {"type": "function", "function": CALLED}
USING_A_TOOL = [
    {"role": "user", "content": "Sum?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": '{"sum": 3}'},
    {"role": "assistant", "content": "Three."},
]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chat_of(record, **options):
    (item,) = read_items(write("a.jsonl", [record]), DataOptions(**options))
    return item.chat


def table(*rows, **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(rows)
    return buffer.getvalue()


def scored_in(*records, **options):
    return [part for row in parts_of(corpus_of("a.jsonl", list(records), **options)) for part in row[1::2]]


def parts(role, kind, value):
    return {"role": role, "content": [{"type": kind, "value": value}]}


TOOL_LAYOUTS = {
    "TRL": {"messages": USING_A_TOOL, "tools": TOOLS},
    "OpenAI": {
        "messages": [
            USING_A_TOOL[0],
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"function": CALLED | {"arguments": json.dumps(CALLED["arguments"])}}],
            },
            {"role": "tool", "content": {"sum": 3}},
            USING_A_TOOL[3],
        ],
        "tools": TOOLS,
        "parallel_tool_calls": False,
    },
    "OpenAI's functions": {
        "messages": [
            USING_A_TOOL[0],
            {"role": "assistant", "function_call": CALLED},
            USING_A_TOOL[2] | {"role": "function"},
            USING_A_TOOL[3],
        ],
        "functions": [FUNCTION],
    },
    "LlamaFactory": {
        "conversations": [
            {"from": role, "value": value}
            for role, value in [
                ("human", "Sum?"),
                ("function_call", json.dumps(CALLED)),
                ("observation", '{"sum": 3}'),
                ("gpt", "Three."),
            ]
        ],
        "tools": json.dumps([FUNCTION]),
    },
    "LlamaFactory's parts": {
        "messages": [
            parts("user", "text", "Sum?"),
            parts("assistant", "tool_call", json.dumps(CALLED)),
            parts("tool", "text", '{"sum": 3}'),
            parts("assistant", "text", "Three."),
        ],
        "tools": json.dumps(TOOLS),
    },
}


@pytest.mark.parametrize("layout", TOOL_LAYOUTS)
def test_tools_and_calls_keep_their_types_in_every_layout(layout):
    found = chat_of(TOOL_LAYOUTS[layout])
    assert json.dumps([found.messages, found.context]) == json.dumps([USING_A_TOOL, {"tools": TOOLS}])
    assert found.scored == [False, True, False, True]


def test_the_plain_format_gives_the_tools_and_results_and_scores_the_calls():
    assert parts_of(corpus_of("a.jsonl", [TOOL_LAYOUTS["TRL"]])) == [
        [
            f"Tools:\n{json.dumps(TOOLS[0])}\n\nUser:\nSum?\n\nAssistant:\n",
            '<tool_call>{"name": "add", "arguments": {"a": 1.5, "exact": true}}</tool_call>«<|end|>»',
            '\n\nTool:\n{"sum": 3}\n\nAssistant:\n',
            "Three.«<|end|>»",
        ]
    ]


def test_a_messages_other_fields_stay_for_the_template():
    messages = [{"role": "user", "content": "a", "name": "Ann", "turn": 1}, {"role": "assistant", "content": "b"}]
    assert chat_of({"messages": messages}).messages == messages


@pytest.mark.parametrize(
    "flag",
    [{"train": False}, {"weight": 0}, {"loss_weight": 0.0}, {"loss": False}, {"masked": True}, {"Train": "FALSE"}],
)
def test_a_turn_that_is_not_to_be_scored_is_only_given(flag):
    messages = chat("a", "One.", "b", "Ask the goat.", "c", "Three.")
    messages[3] |= flag
    assert scored_in({"messages": messages}) == ["One.«<|end|>»", "Three.«<|end|>»"]
    assert "Ask the goat." in parts_of(corpus_of("a.jsonl", [{"messages": messages}]))[0][2]


def test_answers_inside_a_prompt_are_only_given():
    record = {"prompt": chat("a", "Earlier.", "b"), "completion": chat("", "Now.")[1:]}
    assert scored_in(record) == ["Now.«<|end|>»"]
    in_a_table = table(["prompt", "completion"], [record["prompt"], json.dumps(record["completion"])])
    assert corpus_of("a.csv", in_a_table).fingerprint == corpus_of("a.jsonl", [record]).fingerprint


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [chat("Why?")[0], {"role": "assistant", "content": "Yes.", name: "Hmm."}]}
        for name in ("reasoning_content", "reasoning", "thinking")
    ]
    + [
        {"messages": chat("Why?", [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": "Yes."}])},
        {"messages": chat("Why?", "<think>\nHmm.\n</think>\n\nYes.")},
        {"Question": "Why?", "Complex_CoT": "Hmm.", "Response": "Yes."},
        {"messages": chat("Why?"), "reasoning": "Hmm.", "answer": "Yes."},
    ],
)
def test_reasoning_is_scored_wherever_the_record_keeps_it(record):
    assert scored_in(record) == ["<think>\nHmm.\n</think>\n\nYes.«<|end|>»"]


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({"passage": "It rains."}, "Q?\n\nIt rains."),
        ({"contexts": ["One.", "Two."]}, "Q?\n\nOne.\n\nTwo."),
        ({"choices": ["up", "down"]}, "Q?\n\nA. up\nB. down"),
        ({"choices": "['up' \"it's\" 'down']"}, "Q?\n\nA. up\nB. it's\nC. down"),
        ({"choices": {"text": ["up", "down"], "label": ["1", "2"]}}, "Q?\n\n1. up\n2. down"),
        ({"options": ["A)1", "B)2"]}, "Q?\n\nA)1\nB)2"),
        ({"A": "up", "B": 2}, "Q?\n\nA. up\nB. 2"),
    ],
)
def test_the_usual_columns_join_the_prompt(fields, prompt):
    assert items_of("a.jsonl", [{"question": "Q?", **fields, "answer": "B"}]) == [
        [("user", prompt), ("assistant", "B")]
    ]


def test_another_column_of_text_is_named_with_the_flag_that_reads_it():
    content = table(["id", "question", "hint", "score", "answer"], ["a1", "Q?", "Look up.", "0.5", "Sky"])
    assert corpus_of("a.csv", content).notes(99) == [
        "the field 'hint' is not used; to read it: --prompt-field question,hint or --reasoning-field hint"
    ]
    assert corpus_of("a.csv", content, prompt_field="question,hint").notes(99) == []
    assert parts_of(corpus_of("a.csv", content, reasoning_field="hint"))[0][1].startswith("<think>\nLook up.")


def test_a_system_field_joins_the_chats_own_and_the_flag_serves_chats_with_none():
    own = [{"role": "system", "content": "Own."}, *chat("a", "b")]
    assert chat_of({"system": "Field.", "messages": own}).messages[0]["content"] == "Field.\n\nOwn."
    corpus = corpus_of("a.jsonl", [{"messages": own}, {"messages": own[1:]}], system="Flag!")
    assert [row[0].split("\n")[1] for row in parts_of(corpus)] == ["Own.", "Flag!"]
    assert corpus.codec.tokenizer.decode(corpus.codec.chat_ids(chat("a"))) == parts_of(corpus)[1][0]


@pytest.mark.parametrize("output", [{"name": "é", "age": 3, "tags": [None]}, [{"entity": "x"}], ["a", "b"]])
def test_an_output_that_is_json_is_learnt_as_json(output):
    assert chat_of({"instruction": "a", "output": output}).messages[1]["content"] == json.dumps(
        output, ensure_ascii=False
    )


def test_messages_as_pandas_writes_them_are_read():
    messages = chat('It\'s "so"\n {x}', "Yes\\no")
    as_array = np.array([message | {"tool_calls": np.array([], object)} for message in messages], object)
    content = table(["", "messages"], [0, messages], [1, as_array])
    assert items_of("a.csv", content) == [[(each["role"], each["content"]) for each in messages]] * 2


PAIR = {"chosen": {"from": "gpt", "value": "Good."}, "rejected": {"from": "gpt", "value": "Bad."}}


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"prompt": "a", "chosen_one": "b", "rejected_one": "c"}, "'chosen_one', 'rejected_one' look like preference"),
        ({"prompt": "a", "completion": "b", "label": False}, "'label' is false"),
        ({"messages": chat("a", "b"), "weight": 0.5}, "'weight' is 0.5"),
        ({"messages": chat("<image>", "b"), "images": ["a.jpg"]}, "'images' is not text"),
        ({"messages": chat([{"type": "image_url", "image_url": {}}], "b")}, "the type 'image_url'"),
        ({"messages": [chat("a")[0], {"role": "assistant", "content": "b", "weight": 0.5}]}, "'weight' 0.5"),
        ({"messages": [{"role": "user", "content": "a", "train": True}, *chat("a", "b")]}, "a user's turn has 'train'"),
        ({"messages": [chat("a")[0], {"role": "assistant", "content": "b", "train_detail": [{}]}]}, "'train_detail'"),
        ({"messages": chat("a", [{"type": "text", "text": "b", "train": False}])}, "a part of a message is marked"),
        ({"segments": [{"label": False, "text": "a"}]}, "'segments'"),
        ({"question": "a", "answers": {"text": ["b"], "answer_start": [0]}}, "'answers.text'"),
        ({"messages": chat("a", "b"), "documents": [{"text": "c"}]}, "never writes 'documents'"),
        ({"messages": chat("a", "b"), "chat_template_kwargs": {"mood": 1}}, "never reads 'mood'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(record, message):
    with pytest.raises(InputError, match=message):
        corpus_of("a.jsonl", [record])


def test_the_better_side_of_a_pair_can_be_named():
    assert scored_in({"conversations": chat("a", "b", "c"), **PAIR}, answer_field="chosen") == ["Good.«<|end|>»"]


STRAY = [('"Hello, she said', "a"), ("two", "b"), ("three", "c"), ("four", "d"), ('a screen of 30"', "e")]


def test_a_stray_quote_does_not_join_rows():
    lines = [("prompt", "answer"), *STRAY]
    assert items_of("a.tsv", "".join(f"{a}\t{b}\n" for a, b in lines)) == [
        [("user", a), ("assistant", b)] for a, b in STRAY
    ]
    with pytest.raises(InputError, match=r'line 2: a quote \("\) opens a cell that swallows'):
        items_of("a.csv", "".join(f"{a.replace(',', '')},{b}\n" for a, b in lines))


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_linked_folder_is_read_and_a_broken_link_is_counted():
    write("d/a.txt", "one\n")
    write("elsewhere/b.txt", "two\n")
    for name, target in ("d/more", "../elsewhere"), ("d/gone.txt", "nothing"), ("d/loop", "."), ("d/up", ".."):
        Path(name).symlink_to(target)
    corpus = prepare(DataOptions(("d",)))
    assert corpus.fingerprint == corpus_of("a.txt", "one\ntwo\n").fingerprint
    assert corpus.notes(1) == [
        f"left out 1 file with a broken link, or that is a pipe or a device (first: {Path('d/gone.txt')})",
        f"left out 2 files linked to a folder that is already read (first: {Path('d/loop')})",
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.slow
def test_other_processes_give_the_same_tokens_counts_and_errors(name, monkeypatch):
    rows = [(f"question {n}", "" if n % 50 == 7 else f"answer {n}") for n in range(400)]
    content = (
        table(["prompt", "answer"], *rows)
        if name == "a.csv"
        else "".join(json.dumps({"prompt": a, "answer": b}) + "\n" for a, b in rows)
    )
    alone = corpus_of(name, content, tokenizer="bytes")
    monkeypatch.setenv("TAPEGRAD_CACHE", "another")
    monkeypatch.setattr("tapegrad._language.data.text._BLOCK", 999)
    monkeypatch.setattr(reader, "BLOCK", 999)
    monkeypatch.setattr(parallel, "BLOCKS_ALONE", 1)
    monkeypatch.setattr(parallel._core, "get_num_threads", lambda: 2)
    shared = corpus_of(name, content, tokenizer="bytes")
    assert (shared.fingerprint, shared.notes(99)) == (alone.fingerprint, alone.notes(99))
    with pytest.raises(InputError, match=f"line {401 + (name == 'a.csv')}: "):
        corpus_of(name, content + "{broken\n", tokenizer="bytes")
