"""The README and docs/ are true: their examples run, their commands parse and their links lead somewhere."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import manual
import settings_tables
import tapegrad as tg
from data_helpers import PROSE, chat, write
from manual import PAGES, ROOT, Page
from tapegrad._language.data import Codec
from tapegrad._language.data.tokens.simple import ByteTokenizer
from tapegrad._run.cli import _parser
from tiny_models import tiny

COMMANDS = next(action.choices for action in _parser()._actions if action.choices)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.path.stem)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A tiny version of each file and model that the manual names. A folder is found before a hub name."""
    folder = tmp_path_factory.mktemp("stand-ins")
    for name in ("my-text.txt", "other-text.txt", "shakespeare.txt", "books/one.txt"):
        write(folder / name, PROSE[:4000])
    write(folder / "examples.jsonl", [{"messages": chat(f"Is {n} even?", "No" if n % 2 else "Yes")} for n in range(9)])
    for name in ("train.csv", "test.csv"):
        write(folder / name, "text,category\n" + "".join(f"Where is card {n}?,card_arrival\n" for n in range(9)))
    write(folder / "my_script.py", "import torch\nprint(torch.ones(2))\n")
    base = folder / "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = ByteTokenizer(["end"])
    tg.models.save(tiny("llama", len(tokenizer), context=256), base)
    Codec(tokenizer).save(base)
    tg.models.save(tg.models.load(base), folder / "model.gguf")
    (folder / "Modelfile").unlink()
    return folder


def run(page, folder):
    command = [sys.executable, "-W", "error", manual.__file__, str(page.path)]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"}
    return subprocess.run(
        command, cwd=folder, env=environment, input="Hello\n", capture_output=True, encoding="utf-8", timeout=300
    )


@each([page for page in PAGES if page.blocks_to_run()])
@pytest.mark.slow
def test_the_examples_run(page, stand_ins, tmp_path, request):
    if any(block.mark == "needs a GPU" for block in page.blocks):
        request.getfixturevalue("gpu")
    result = run(page, shutil.copytree(stand_ins, tmp_path / "work"))
    assert result.returncode == 0, result.stderr
    if page.path.name == "3-pytorch-code.md":
        assert float(re.findall(r"^loss (\S+)$", result.stdout, re.MULTILINE)[-1]) < 0.1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("<!--\n```python\nx = 0\n```\n-->\n\n```python\n1 / x\n```\n", "ZeroDivisionError"),
        ("<!-- file: a.txt -->\n```text\n```\n\n```sh\ntapegrad train a.txt\n```\n", "a.txt is empty"),
    ],
)
@pytest.mark.slow
def test_an_example_that_fails_is_noticed(text, complaint, tmp_path):
    result = run(Page(Path(write(tmp_path / "page.md", text))), tmp_path)
    assert result.returncode == 1 and complaint in result.stderr


@each(PAGES)
def test_every_block_parses_and_says_why_if_it_is_not_run(page):
    for block in page.blocks:
        place = f"{page.path.name}:{block.line}"
        assert block.language not in ("bash", "console", "py", "shell"), f"{place}: label it sh or python"
        if block.language == "python":
            block.compiled(page.path)
        elif block.language == "toml":
            tomllib.loads(block.code)
        elif block.language == "json":
            json.loads(block.code if block.code.startswith(("[\n", "{\n")) else block.code.partition("\n")[0])
        elif block.language != "sh":
            assert not re.search("^tapegrad [a-z]+ ", block.code, re.MULTILINE), f"{place}: label it sh"
        for words in block.commands() if block.language == "sh" else ():
            excused = block.mark in ("not run", "only tapegrad is run", "file")
            assert words[0] == "tapegrad" or excused, f"{place}: say why {words[0]} is not run. See tests/manual.py"
            # The command may follow a launcher.
            for at, word in enumerate(words[:-1]):
                if Path(word).name == "tapegrad" and (at == 0 or words[at + 1] in COMMANDS):
                    _parser().parse_args(words[at + 1 :])


@each(PAGES)
def test_commands_in_the_text_have_the_flags_that_they_are_given(page):
    for span in page.code_spans():
        if found := re.match(r"(?:(?:mpiexec|srun) .*|python3? -m )?tapegrad ([a-z][a-z-]*)\b(.*)", span):
            assert found[1] in COMMANDS, span
            assert set(re.findall(r"--[a-z-]+", found[2])) <= set(COMMANDS[found[1]]._option_string_actions), span


@each(PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in page.links():
        parts = urlsplit(link)
        if not parts.scheme:
            target = page.path.parent / unquote(parts.path) if parts.path else page.path
            assert target.exists(), link
            assert not parts.fragment or unquote(parts.fragment) in Page(target).anchors(), link


@pytest.mark.parametrize("name", settings_tables.TABLES)
def test_the_tables_of_settings_are_those_that_are_declared(name):
    text = (settings_tables.DOCS / name).read_text("utf-8")
    assert text == settings_tables.with_table(name), "run: python tests/settings_tables.py"


def test_the_readme_lists_every_page():
    assert {page.path.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= set(PAGES[0].links())
