"""What shows that tuning worked: held-out answers, exact matches, early stopping, and the best checkpoint."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

import mpi_helpers
import tapegrad as tg
from runs import metrics, outcome
from tapegrad import nn
from tapegrad._language.data import Codec
from tapegrad._language.data.tokens.simple import ByteTokenizer
from tapegrad._language.models.completions import Completion
from tapegrad._language.models.presets import architecture
from tapegrad._language.models.reader import CachedReader
from tapegrad._run.cli import held_out, main
from tapegrad._run.train.answers import Question
from tapegrad._support.terminal import printable
from tapegrad.models import Transformer, generate_batch
from tiny_models import save_run

LESSONS = {"cat": "meow", "dog": "oof", "cow": "moo", "bell": "\a€"}
TUNE = ["--from", "base", "--device", "cpu", "--lr", "0.02", "--val-data", "right.jsonl"]


def write(name, pairs, fields=("prompt", "answer")):
    Path(name).write_text("".join(json.dumps(dict(zip(fields, pair, strict=True))) + "\n" for pair in pairs))


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A base that says "moo" to everything, and two runs that have learnt the lessons from it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("evidence"))
        tg.manual_seed(0)
        tokenizer = ByteTokenizer(["end"])
        sizes = {"layers": 1, "width": 32, "heads": 2, "context": 96, "mlp_width": 64}
        save_run(Path("random"), Transformer(architecture("llama-small", len(tokenizer), **sizes)), Codec(tokenizer))
        write("right.jsonl", LESSONS.items())
        write("lessons.jsonl", [*LESSONS.items()])
        write("moo.jsonl", [*LESSONS.items(), *[(f"{name}?", "moo") for name in LESSONS]])
        write("only-moo.jsonl", [(name, "moo") for name in LESSONS])
        for data, source, out, more in (
            ("moo.jsonl", "random", "able", ["--steps", "80"]),
            ("only-moo.jsonl", "able", "base", ["--steps", "20", "--lr", "0.003"]),
            ("lessons.jsonl", "base", "full", ["--steps", "60"]),
            ("lessons.jsonl", "base", "lora", ["--steps", "100", "--lora-rank", "8", "--lr", "0.01"]),
        ):
            assert main(["train", data, *TUNE, "--from", source, "--out", out, *more]) == 0
    return folder


@pytest.fixture(autouse=True)
def _workplace(tuned, tmp_path, monkeypatch):
    shutil.copytree(tuned, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def said(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == status
    return capsys.readouterr()


def figures(capsys, *arguments):
    return json.loads(said(capsys, "eval", *arguments, "--json", "--device", "cpu").out)


# Held-out answers


@pytest.mark.parametrize("run", ["full", "lora"])
def test_a_run_saves_the_bases_answers_beside_its_own_and_the_expected(run):
    expected = [
        {"prompt": asked, "base": "moo", "answer": right, "expected": right} for asked, right in LESSONS.items()
    ]
    assert lines_of(f"{run}/answers.jsonl") == expected


def test_a_resumed_run_shows_them_without_its_base_and_spells_out_control_characters(capsys):
    assert said(capsys, "train", "lessons.jsonl", *TUNE, "--out", "run", "--steps", 1)
    shutil.rmtree("base")
    out = said(capsys, "train", "--out", "run", "--resume", "--steps", 60).out
    tuned = printable(lines_of("run/answers.jsonl")[3]["answer"])
    assert tuned != "moo" and f"prompt    bell\nbase      moo\ntuned     {tuned}\nexpected  \\x07€\n" in out
    assert "\a" not in out


@pytest.mark.parametrize(
    ("fault", "note"), [(MemoryError, "Could not write"), (KeyboardInterrupt, "finished and saved")]
)
def test_trouble_with_the_answers_does_not_fail_a_run(fault, note, capsys, monkeypatch):
    def fail(*_):
        raise fault

    monkeypatch.setattr(held_out, "likeliest", fail)
    out, err = said(capsys, "train", "lessons.jsonl", *TUNE, "--out", "run", "--steps", 2, "--lora-rank", 2)
    assert note in err and "Validation loss" in out and metrics()[-1]["step"] == 2


def test_a_run_on_pairs_expects_the_chosen_answer(capsys):
    write("pairs.jsonl", [(*lesson, "no") for lesson in LESSONS.items()], ["prompt", "chosen", "rejected"])
    said(capsys, "train", "pairs.jsonl", *TUNE[:-1], "pairs.jsonl", "--out", "run", "--steps", 2)
    found = [(line["prompt"], line["expected"], line["base"]) for line in lines_of("run/answers.jsonl")]
    assert found == [(*lesson, "moo") for lesson in LESSONS.items()]


# Exact matches


@pytest.mark.parametrize("run", ["full", "lora"])
def test_eval_gives_the_share_of_exact_answers_beside_the_bases(run, capsys):
    write("test.jsonl", [("cat", " meow\n"), ("dog", "oo"), ("cow", "moo"), ("bell", "\a€"), ("cat", "meows")])
    found = figures(capsys, run, "test.jsonl")
    assert [found[name] for name in ("exact", "base_exact", "answers", "cut_answers")] == [0.6, 0.2, 5, 0]
    assert found["loss"] == pytest.approx(figures(capsys, run, "test.jsonl", "--batch-size", 1)["loss"], rel=1e-4)
    for _ in range(2):
        out = said(capsys, "eval", run, "test.jsonl", "--answers", "out.jsonl", "--device", "cpu").out
    assert out.endswith("60.0% exactly right: 3 of 5 answers\nits base has 20.0% exactly right: 1 of 5 answers\n")
    wrong = {"prompt": "dog", "expected": "oo", "answer": "oof", "exact": False, "base": "moo", "base_exact": False}
    assert lines_of("out.jsonl")[1] == wrong


def test_a_quantised_model_is_set_beside_its_base_too(capsys):
    found = figures(capsys, "full", "right.jsonl", "--quantize", "q8_0")
    assert (found["exact"], found["base_exact"]) == (1, 0.25)


def test_an_answer_must_end_to_match():
    question = Question([1], "moo", True)
    assert question.is_answered_by(Completion([1], [], " moo\n", True))
    assert not question.is_answered_by(Completion([1], [], "moo", False))


def test_generation_stops_once_an_answer_cannot_match(capsys, monkeypatch):
    write("test.jsonl", [("cat", "x" * 60), ("dog", "ox" * 30)])
    steps, extend = [], CachedReader.extend
    monkeypatch.setattr(CachedReader, "extend", lambda self, *given: steps.append(given[0]) or extend(self, *given))
    assert figures(capsys, "lora", "test.jsonl")["exact"] == 0
    assert steps == [[1]]


def test_every_answer_of_a_chat_counts_and_cut_ones_do_not(capsys):
    turns = [{"role": role, "content": text} for role, text in (("user", "cat"), ("assistant", "meow"))]
    write("chats.jsonl", [[turns * 2]], ["messages"])
    assert figures(capsys, "lora", "chats.jsonl")["answers"] == 2
    write("test.jsonl", [("cat", "meow"), ("dog", "oof" * 30)])
    found = figures(capsys, "lora", "test.jsonl")
    assert [found[name] for name in ("exact", "answers", "cut_answers")] == [1, 1, 1]


@pytest.mark.parametrize("fate", ["gone", "trained further"])
def test_eval_goes_on_without_a_base_that_is_gone_or_has_changed(fate, capsys):
    assert said(capsys, "train", "lessons.jsonl", *TUNE, "--out", "run", "--steps", 1)
    if fate == "gone":
        shutil.rmtree("base")
    else:
        said(capsys, "train", "--out", "base", "--resume", "--steps", 21)
    out, err = said(capsys, "eval", "run", "right.jsonl", "--json", "--device", "cpu")
    assert "could not be measured" in err and "base_exact" not in json.loads(out) and "exact" in json.loads(out)


def test_answers_replace_no_other_file_and_need_prompts(capsys):
    assert "already exists" in said(capsys, "eval", "lora", "right.jsonl", "--answers", "right.jsonl", status=1).err
    Path("text.txt").write_text("a cat and a dog")
    assert "one answer" in said(capsys, "eval", "lora", "text.txt", "--answers", "out", "--device", "cpu", status=1).err


# Early stopping, and the best checkpoint


def overfit(capsys, out, *more):
    """What it learns is not what is held out, so every validation is worse than the one before."""
    write("my lessons.jsonl", [*LESSONS.items()] * 2, ["--in", "out"])
    write("held out.jsonl", [(name, "moo") for name in LESSONS], ["--in", "out"])
    data = ["my lessons.jsonl", "--val-data", "held out.jsonl", "--prompt-field=--in", "--answer-field", "out"]
    return said(capsys, "train", *data, *TUNE[:-2], "--lora-rank", 4, "--validate-every", 3, "--out", out, *more).out


def test_a_run_stops_early_stays_finished_and_goes_on_with_more_patience(capsys):
    assert "stopped early, at step 6 of 12: 2 validations" in overfit(capsys, "run", "--steps", 12, "--patience", 2)
    before = outcome("run")
    assert "a higher --patience" in said(capsys, "train", "--out", "run", "--resume").out and outcome("run") == before
    assert "at step 9 of 12: 3 validations" in said(capsys, "train", "--out", "run", "--resume", "--patience", 3).out
    overfit(capsys, "unbroken", "--steps", 12, "--patience", 3)
    assert outcome("run")[0] == outcome("unbroken")[0]
    assert "stopped early" not in said(capsys, "train", "--out", "run", "--resume", "--patience", 0).out
    assert metrics()[-1]["step"] == 12


@pytest.mark.skipif(os.name == "nt", reason="reads the commands as a POSIX shell does")
def test_a_run_that_got_worse_gives_working_commands_for_its_best(capsys):
    out = overfit(capsys, "it's a run", "--steps", 9)
    assert "clearly worse than that of step 1:" in out
    commands = [shlex.split(line)[3:] for line in out.partition("To use the best:\n")[2].splitlines()]
    assert [words[:2] for words in commands] == [
        [name, "it's a run/best.safetensors"] for name in ("sample", "eval", "export")
    ]
    assert said(capsys, *commands[0], "--temperature", 0, "--device", "cpu").out == "moo\n"
    assert figures(capsys, *commands[1][1:])["loss"] == pytest.approx(metrics("it's a run")[0]["val_loss"], abs=1e-4)
    said(capsys, *commands[2])
    assert generate_batch(tg.models.load(commands[2][2]), ["dog"], 9, temperature=0)[0].text == "moo"


def test_a_run_that_kept_improving_is_not_called_worse(capsys):
    out = said(capsys, "train", "lessons.jsonl", *TUNE, "--out", "run", "--steps", 20, "--patience", 1).out
    assert "worse" not in out and "stopped early" not in out and "For more text" in out


def test_fit_stops_early_too_and_needs_something_held_out(capsys):
    x = tg.randn(16, 2)
    options = {"loss": nn.MSELoss(), "steps": 50, "lr": 0.1, "validate_every": 2, "patience": 2, "progress": False}
    model = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(model.weight)
    with pytest.raises(ValueError, match="nothing is held out"):
        tg.train.fit(model, (x, x[:, :1]), "run", **options)
    for _ in range(2):
        history = tg.train.fit(model, (x, x[:, :1]), "run", validation=(x, -x[:, :1]), resume=True, **options)
        assert history[-1]["step"] == 4 and "stopped early" in capsys.readouterr().err


# A file of prompts


def sampled(capsys, name, *more):
    out = said(capsys, "sample", "full", "--prompts", name, "--json", "--temperature", 0, "--device", "cpu", *more).out
    return [json.loads(line) for line in out.splitlines()]


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("p.txt", "\ufeffdog \r\n\r\ncat", [1, 3]),
        ("p.jsonl", '{"prompt": "dog"}\n{"prompt": "cat", "answer": null}\n', [1, 2]),
        ("p.jsonl", '{"text": "dog"}\n{"messages": [{"role": "user", "content": "cat"}]}\n', [1, 2]),
        ("p.csv", "id;Question\n7;dog\n8;cat\n", [2, 3]),
        ("p.csv", "input\ndog\ncat\n", [2, 3]),
    ],
)
def test_sample_answers_a_file_of_prompts_in_order(name, content, lines, capsys):
    Path(name).write_bytes(content.encode())
    assert sampled(capsys, name) == [
        {"line": line, "prompt": asked, "answer": LESSONS[asked], "finished": True}
        for line, asked in zip(lines, ("dog", "cat"), strict=True)
    ]


def test_sample_keeps_a_files_answers_and_honours_its_flags(capsys):
    assert [line["expected"] for line in sampled(capsys, "right.jsonl")] == [*LESSONS.values()]
    Path("many.txt").write_text("cat\ndog\nbell\n" * 15)
    assert [line["answer"] for line in sampled(capsys, "many.txt", "--stop", "w")] == ["meo", "oof", "\a€"] * 15
    assert not any(line["finished"] for line in sampled(capsys, "many.txt", "--tokens", 2))
    alone = ["sample", "full", "--temperature", 0, "--tokens", 9, "--device", "cpu"]
    assert said(capsys, *alone, "--prompts", "many.txt").out == "> cat\nmeow\n\n> dog\noof\n\n> bell\n\\x07€\n\n" * 15
    for flags, lead in ((["--raw"], "cat"), (["--system", "Be brief."], "")):
        first = sampled(capsys, "right.jsonl", "--tokens", 9, *flags)[0]["answer"]
        assert said(capsys, *alone, "--prompt", "cat", *flags).out == printable(f"{lead}{first}\n")


def test_a_bad_file_of_prompts_is_refused_before_any_answer(capsys):
    Path("p.jsonl").write_text('{"prompt": "dog"}\n' * 50 + "{broken\n")
    out, err = said(capsys, "sample", "full", "--prompts", "p.jsonl", status=1)
    assert not out and "line 51" in err
    assert len(sampled(capsys, "p.jsonl", "--skip-bad-rows")) == 50
    Path("empty.txt").write_text("\n")
    assert "nothing to answer" in said(capsys, "sample", "full", "--prompts", "empty.txt", status=1).err
    assert "name one with --prompts" in said(capsys, "sample", "full", "--json", status=1).err


@pytest.mark.slow
def test_ranks_stop_early_together_and_one_shows_the_answers():
    write("held.jsonl", [(name, "moo") for name in LESSONS])
    words = ["lessons.jsonl", *TUNE[:-1], "held.jsonl", "--steps", 40, "--validate-every", 3, "--patience", 2]
    out = mpi_helpers.run([2, "-m", "tapegrad", "train", *words, "--out", "run"]).stdout
    assert out.count("stopped early") == 1 and out.count("base      moo") == 4 and metrics()[-1]["step"] < 40
