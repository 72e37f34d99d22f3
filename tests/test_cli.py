import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import reference
import tapegrad as tg
from tapegrad._cli import main
from tapegrad._data.text import read_text
from tapegrad._data.tokenizer import CharacterTokenizer
from tapegrad._data.windows import Windows
from tapegrad._train.settings import Settings
from tapegrad.models._sampling import Sampling

TEXT = "the quick [brown] fox jumps over €5\n" * 60
TRAIN = ["train", "text.txt", "--config", "tiny.toml", "--device", "cpu", "--out", "run"]


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(TEXT, encoding="utf-8")
    Path("tiny.toml").write_text("layers = 1\nheads = 2\nwidth = 32\ncontext = 16\nsteps = 12\nlr = 0.01\n")


def metrics(folder="run"):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def refusal(capsys, *arguments):
    assert main(arguments) == 1
    return capsys.readouterr().err


def test_a_model_learns_a_text_and_writes_it_back(capsys):
    assert main([*TRAIN, "--steps", "300"]) == 0
    printed = capsys.readouterr().out
    for part in ("device  cpu", "step 300/300", "tokens/s", "left", "o is validation", "quick [brown] fox"):
        assert part in printed
    assert "\x1b" not in printed
    assert all({"step", "loss", "lr", "grad_norm", "tokens_per_s"} <= set(line) for line in metrics())
    assert [line["step"] for line in metrics() if "val_loss" in line] == [250, 300]
    assert metrics()[-1]["val_loss"] < 0.2
    assert main(["sample", "run", "--prompt", "the quick", "--tokens", "26", "--temperature", "0"]) == 0
    assert capsys.readouterr().out == TEXT[:36]


def test_the_last_validation_loss_covers_every_token_of_the_split():
    main(TRAIN)
    model, ids = tg.models.load("run"), CharacterTokenizer.for_text(TEXT).encode(TEXT).astype(np.int64)
    held_out, losses = ids[len(ids) * 9 // 10 :], []
    for start in range(0, len(held_out) - 1, 16):
        window = held_out[start : start + 17]
        losses += list(
            reference.cross_entropy_rows(model(tg.tensor(window[None, :-1]))[0].numpy(force=True), window[1:])
        )
    assert metrics()[-1]["val_loss"] == pytest.approx(np.mean(losses), rel=1e-5)


def test_training_on_the_gpu_follows_the_cpu_and_its_run_opens_on_the_cpu(gpu, capsys):
    main([*TRAIN, "--steps", "5"])
    assert main([*TRAIN, "--steps", "5", "--device", gpu, "--out", "far"]) == 0
    assert "device  gpu:0" in capsys.readouterr().out
    assert metrics("far")[-1]["val_loss"] == pytest.approx(metrics()[-1]["val_loss"], abs=1e-4)
    assert main(["sample", "far", "--tokens", "5", "--device", "cpu"]) == 0


def test_a_runs_config_repeats_it_to_the_bit():
    main(TRAIN)
    main([*TRAIN, "--config", "run/config.toml", "--out", "again"])
    assert tomllib.loads(Path("run/config.toml").read_text())["width"] == 32
    assert Path("run/checkpoint.safetensors").read_bytes() == Path("again/checkpoint.safetensors").read_bytes()
    stored = safetensors.numpy.load_file("run/checkpoint.safetensors")
    assert (
        stored["model.tokens.weight"].shape == stored["optimizer.tokens.weight.exp_avg"].shape == (len(set(TEXT)), 32)
    )


def test_with_no_arguments_nano_trains_on_pythons_own_text(capsys):
    for _ in range(2):
        assert main(["train", "--steps", "1", "--device", "cpu"]) == 0
    assert "pydoc_data.topics" in capsys.readouterr().out
    assert sorted(path.name for path in Path("runs/2").iterdir()) == [
        "checkpoint.safetensors",
        "config.toml",
        "metrics.jsonl",
    ]


def test_nano_is_the_published_recipe():
    settings = Settings()
    assert sum(p.numel() for p in tg.models.Transformer(settings.model(65)).parameters()) == 804_096
    assert [settings.lr_at(step) for step in (1, 100, 1050, 2000)] == pytest.approx([1e-5, 1e-3, 5.5e-4, 1e-4])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "text.txt does not exist"),
        (b"", "text.txt is empty"),
        (b"\xef\xbb\xbf \n", "text.txt is empty"),
        (b"x" * 160, "16 to validate on, and with a context of 16 each part needs 17. Give it at least 161"),
        (b"fine\ncaf\xe9\n", "text.txt, line 2: the text is not valid UTF-8"),
        (b"\x1f\x8b\x08\x00", "not plain text"),
    ],
)
def test_a_bad_file_is_explained_before_anything_is_written(content, message, capsys):
    Path("text.txt").unlink() if content is None else Path("text.txt").write_bytes(content)
    assert message in refusal(capsys, *TRAIN)
    assert not Path("run").exists()


def test_the_shortest_text_that_is_asked_for_trains():
    Path("text.txt").write_text("x" * 161)
    assert main(TRAIN) == 0


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        (["--steps", "0"], "", "steps must be from 1"),
        (["--lr", "nan"], "", "lr must be from 0"),
        (["--preset", "nanoo"], "", "Did you mean nano?"),
        (["--device", "cuda"], "", "unknown device"),
        (["--out", "text.txt"], "", "is a file"),
        ([], "wdth = 3", "Did you mean width?"),
        ([], "width = 30", "multiple of the number of heads"),
        ([], "layers = 1.5", "whole number"),
        ([], "layers =", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_explained(arguments, config, message, capsys):
    Path("tiny.toml").write_text(config)
    assert message in refusal(capsys, *TRAIN, *arguments)


def test_a_run_is_not_overwritten_unasked(capsys):
    main(TRAIN)
    assert "already holds a run" in refusal(capsys, *TRAIN, "--steps", "3")
    assert metrics()[-1]["step"] == 12
    assert main([*TRAIN, "--steps", "3", "--overwrite"]) == 0


def test_divergence_stops_the_run_and_spares_the_checkpoint(capsys):
    assert "diverged at step" in refusal(capsys, *TRAIN, "--lr", "1e9", "--checkpoint-every", "1")
    assert all(np.isfinite(array).all() for array in safetensors.numpy.load_file("run/checkpoint.safetensors").values())
    assert all(np.isfinite(list(line.values())).all() for line in metrics())


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_is_saved(number):
    command = [sys.executable, "-m", "tapegrad", *TRAIN, "--steps", "1000000", "--checkpoint-every", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("step"))
        process.send_signal(number)
        assert "which is saved" in process.stdout.read()
    assert process.returncode == 130
    assert main(["sample", "run", "--tokens", "1"]) == 0


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar():
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    with subprocess.Popen([sys.executable, "-m", "tapegrad", *TRAIN], stdout=theirs, env=environment):
        os.close(theirs)
        screen = b""
        while b"For more text" not in screen:
            screen += os.read(ours, 4096)
    os.close(ours)
    assert all(part.encode() in screen for part in ("━", "12/12", "tokens/s", "left"))


def test_sample_explains_what_it_cannot_use(capsys):
    assert "does not exist" in refusal(capsys, "sample", "run")
    main(TRAIN)
    assert "'Z'" in refusal(capsys, "sample", "run", "--prompt", "the Z")
    path = Path("run/checkpoint.safetensors")
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b'format_version\\": 1', b'format_version\\": 9'))
    assert "needs a newer tapegrad" in refusal(capsys, "sample", "run")
    path.write_bytes(whole[:-1])
    assert "not a whole safetensors file" in refusal(capsys, "sample", "run")


def test_devices_lists_the_cpu_and_every_adapter(capsys):
    assert main(["devices"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("cpu")
    assert all(adapter.name in printed for adapter in tg.gpu.devices())


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(temperature=1), [0.1, 0.6, 0.3]),
        (Sampling(temperature=0.5), [1 / 46, 36 / 46, 9 / 46]),
        (Sampling(temperature=0), [0, 1, 0]),
        (Sampling(temperature=1, top_k=2), [0, 2 / 3, 1 / 3]),
        (Sampling(temperature=1, top_p=0.7), [0, 2 / 3, 1 / 3]),
        (Sampling(temperature=1, top_p=0.5), [0, 1, 0]),
    ],
)
def test_sampling_probabilities(sampling, expected):
    assert sampling.probabilities(np.log([0.1, 0.6, 0.3])) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("utf-32", "\n"), ("utf-8", "\r")]
)
def test_encodings_give_the_same_text(encoding, newline):
    Path("other.txt").write_text(TEXT, encoding=encoding, newline=newline)
    assert read_text(Path("other.txt")) == TEXT


def test_token_ids_do_not_wrap():
    text = "".join(map(chr, range(0x10000, 0x10000 + 70_000)))
    assert CharacterTokenizer.for_text(text).encode(text).tolist() == list(range(70_000))


def test_one_more_token_than_the_context_is_one_window():
    inputs, targets = Windows(np.arange(9, dtype=np.uint8), 8).random(2, seed=0, step=1)
    assert (inputs.tolist(), targets.tolist()) == ([list(range(8))] * 2, [list(range(1, 9))] * 2)


def test_the_readmes_training_loop_learns(capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    exec(readme.partition("```python")[2].partition("```")[0], {})
    assert float(capsys.readouterr().out.split()[-1]) < 0.1
