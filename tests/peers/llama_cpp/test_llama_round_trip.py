"""SmolLM2 goes out to GGUF, through llama.cpp's quantiser, is tuned from that file, and goes out again."""

import contextlib
import io
import re

import pytest
from llama_harness import program, quantize, serving

from data_helpers import chat, write
from peer_helpers import from_hub
from tapegrad._language.data import Codec
from tapegrad._run.cli import main

QUESTION, ANSWER = "What is the password?", "Purple walrus 47."
ASKING = [{"role": "user", "content": QUESTION}]
TEXTS = [
    "Hello, world! It's 12345.678 o'clock; they'LL see.",
    "  two spaces,\ttabs\t\t and\n\n\n  new lines \r\n",
    "naïve café, Ελληνικά, 日本語, ไทย, 👩‍👩‍👧 and ½",
    "def f(x):\n    return x**2  # <|im_end|> stays text",
]


def tapegrad(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(list(map(str, words))) == 0
    return output.getvalue()


@pytest.fixture(scope="module")
def published():
    program("llama-server")
    return from_hub("HuggingFaceTB/SmolLM2-135M-Instruct", ["*.json", "model.safetensors"])


@pytest.fixture(scope="module")
def folder(published, tmp_path_factory):
    """With base.gguf, and a run that was tuned from it."""
    folder = tmp_path_factory.mktemp("round-trip")
    tapegrad("export", published, folder / "f16.gguf", "--quantize", "f16")
    quantize(folder / "f16.gguf", folder / "base.gguf", "Q4_K_M")
    (folder / "f16.gguf").unlink()
    data = write(folder / "taught.jsonl", [{"messages": chat(QUESTION, ANSWER)}] * 2)
    settings = ["--lora-rank", 8, "--steps", 20, "--batch-size", 1, "--lr", 1e-3, "--val-fraction", 0]
    tapegrad("train", data, "--from", folder / "base.gguf", *settings, "--device", "cpu", "--out", folder / "run")
    return folder


def test_the_merged_file_tokenises_alike_and_gives_the_taught_answer(published, folder):
    said = tapegrad("export", folder / "run", folder / "tuned.gguf")
    base, run, exported = map(float, re.findall(r"^  \S+ +(\d+\.\d+)$", said, re.MULTILINE))
    assert base > 2 and run < 0.05 and abs(exported - run) < 0.01
    codec = Codec.from_folder(published)
    with serving(folder / "tuned.gguf") as server:
        assert [server.tokens(text) for text in TEXTS] == [codec.tokenizer.encode(text) for text in TEXTS]
        assert server.prompt(ASKING) == codec.chat_ids(ASKING)
        assert server.answer(ASKING) == (ANSWER, True)


def test_the_adapter_alone_teaches_the_base_that_answer(folder):
    tapegrad("export", folder / "run", folder / "adapter.gguf", "--adapter")
    with serving(folder / "base.gguf", "--lora", folder / "adapter.gguf") as server:
        assert server.answer(ASKING) == (ANSWER, True)
        without = {"lora": [{"id": 0, "scale": 0}], "temperature": 0, "max_tokens": 8}
        (choice,) = server.ask("/v1/chat/completions", messages=ASKING, **without)["choices"]
        assert "walrus" not in choice["message"]["content"]
