"""Models and data sets on the hub, through its real client and a local server."""

import json
import shutil
import threading
import time
import tomllib
from pathlib import Path

import pytest
from huggingface_hub import constants
from huggingface_hub.hf_api import api

import gguf_files
import tapegrad as tg
from data_helpers import corpus_of, write
from hub_server import Hub
from language.test_data_columns import saved
from tapegrad._language.data import DataOptions, prepare
from tapegrad._language.models import export as _export
from tapegrad._language.models.bundle import open_bundle
from tapegrad._language.models.gguf.finding import _header
from tapegrad._language.models.opening import open_source
from tapegrad._run.cli import main
from tapegrad._support.errors import InputError
from tapegrad.models import load
from tiny_models import TEXT_CODEC, TOWER, publish, publish_whole, refusal, tune

IDS = tg.tensor([[3, 1, 4, 1, 5]])
PAIRS = [{"prompt": f"q{number}", "answer": f"a{number}"} for number in range(50)]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TAPEGRAD_CACHE", str(tmp_path / "tokens"))
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with Hub() as server:
        url = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {
            "ENDPOINT": server.address,
            "HUGGINGFACE_CO_URL_TEMPLATE": url,
            "HF_HUB_CACHE": str(tmp_path / "cache"),
        }
        for name, value in (settings | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(api, "endpoint", server.address)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    _header.cache_clear()


def test_a_lora_run_keeps_to_its_commit_and_needs_no_network(hub, monkeypatch):
    monkeypatch.setattr(_export, "_SHARD_BYTES", 3000)
    hub.push("owner/model", publish("first"))
    model = tune("owner/model")
    hub.push("owner/model", publish("second"))
    asked = hub.asked
    assert tg.equal(load("run")(IDS), model(IDS)) and hub.asked == asked
    next(Path("cache").rglob("model-*")).unlink()
    assert tg.equal(load("run")(IDS), model(IDS))


def test_a_towers_shard_is_fetched_only_for_an_export(hub):
    hub.push("owner/model", publish_whole())
    tune("owner/model")
    assert [name for name in hub.fetched if name.endswith(".safetensors")] == ["model-1-of-2.safetensors"]
    hub.push("owner/model", publish_whole("newer"))
    assert main(["export", "run", "out"]) == 0
    assert tg.equal(tg.load("out/model.safetensors")[TOWER], tg.load("base/model-2-of-2.safetensors")[TOWER])


def test_a_revision_can_be_named(hub, capsys):
    commit = hub.push("owner/model", publish("first"), tag="v1")
    hub.push("owner/model", publish("second"))
    for name, folder in ("owner/model@v1", "first"), (f"owner/model@{commit}", "first"), ("owner/model", "second"):
        assert tg.equal(load(name)(IDS), load(folder)(IDS))
    assert "owner/model@v9 is not here, and the hub answered 404" in refusal(capsys, "sample", "owner/model@v9")


def test_a_busy_hub_is_asked_again_and_one_that_stays_so_leaves_the_cache(hub, capsys):
    hub.push("owner/model", publish())
    hub.busy = {"/api/": [503] * 99}
    assert "it answered 503" in refusal(capsys, "sample", "owner/model")
    hub.busy = {"/api/": [503, 429], "config.json": [429], "model.safetensors": [503, 502]}
    assert tg.equal(load("owner/model")(IDS), load("base")(IDS)) and not any(hub.busy.values())
    hub.busy = {"/": [503] * 99}
    assert tg.equal(load("owner/model")(IDS), load("base")(IDS))


def test_an_unsupported_or_unknown_model_is_refused_before_its_weights_are_fetched(hub, capsys):
    config = publish() / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "mamba"}))
    hub.push("owner/model", "base")
    assert "'mamba'" in refusal(capsys, "sample", "owner/model")
    assert hub.fetched == ["config.json"]
    assert "the hub answered 404" in refusal(capsys, "sample", "owner/typo")


def push_gguf(hub, **where):
    """Gives the commit, and the logits of each file's model."""
    logits = {}
    for name in ("m-Q4_K_M", "m-UD-Q4_K_M", "m-Q4_K", "mmproj-F16", "F16/m-F16"):
        model, *contents = gguf_files.random_model("llama 3")
        logits[name] = model(IDS)
        gguf_files.save_split(f"repo/{name}", *contents) if "/" in name else gguf_files.save(
            f"repo/{name}.gguf", *contents
        )
    Path("repo/.gitattributes").write_text("*.gguf filter=lfs")
    return hub.push("owner/m", "repo", **where), logits


def test_a_gguf_file_is_named_by_its_path_or_its_quantisation(hub, capsys):
    _, old = push_gguf(hub, tag="v1")
    _, new = push_gguf(hub)
    for name, expected in {
        "owner/m/m-Q4_K.gguf": new["m-Q4_K"],
        "owner/m:q4_k": new["m-Q4_K"],
        "hf.co/owner/m:Q4_K_M": new["m-Q4_K_M"],
        "owner/m:UD-Q4_K_M@v1": old["m-UD-Q4_K_M"],
        "owner/m/F16/m-F16-00002-of-00003.gguf@v1": old["F16/m-F16"],
        "owner/m:F16": new["F16/m-F16"],
    }.items():
        assert tg.allclose(load(name)(IDS), expected, atol=1e-4), name
    for name in ("owner/m", "owner/m:Q8_0", "owner/m/typo.gguf"):
        said = refusal(capsys, "sample", name)
        assert "\n  owner/m/m-Q4_K_M.gguf\n" in said and "mmproj" not in said and "00002" not in said
    hub.busy = {"/": [503] * 99}
    assert tg.allclose(load("owner/m:F16")(IDS), new["F16/m-F16"], atol=1e-4)


def test_an_unsupported_gguf_file_is_refused_before_it_is_fetched(hub, capsys):
    gguf_files.save("repo/m-Q8_0.gguf", {"general.architecture": "mamba"}, {})
    hub.push("owner/m", "repo")
    assert "'mamba' is not read from GGUF" in refusal(capsys, "sample", "owner/m:Q8_0") and not hub.fetched


def test_a_gguf_file_is_described_by_its_header_and_then_keeps_to_its_commit(hub, monkeypatch):
    monkeypatch.setattr("tapegrad._support.hub._RANGE_BYTES", 4096)
    commit, logits = push_gguf(hub)
    source = open_source("owner/m:Q4_K_M", weights=False)
    assert (source.location, source.revision, source.config.width) == ("owner/m/m-Q4_K_M.gguf", commit, 64)
    assert hub.fetched == [".gitattributes"] and 0 < hub.ranged <= 3 * 4096
    push_gguf(hub)
    assert tg.allclose(load(pinned := f"{source.location}@{commit}")(IDS), logits["m-Q4_K_M"], atol=1e-4)
    asked = hub.asked
    assert tg.allclose(load(pinned)(IDS), logits["m-Q4_K_M"], atol=1e-4) and hub.asked == asked


def test_a_cache_that_has_only_the_weights_gains_the_tokenizer(hub):
    commit = hub.push("owner/model", publish())
    shutil.copytree(
        "base", f"cache/models--owner--model/snapshots/{commit}", ignore=shutil.ignore_patterns("tokenizer*")
    )
    assert open_bundle(f"owner/model@{commit}", "cpu").codec.text_ids("a") == TEXT_CODEC.text_ids("a")


@pytest.mark.slow
def test_a_dry_run_fetches_no_weights_and_a_model_that_cannot_fit_is_refused_without_them(hub, capsys):
    hub.push("owner/model", publish())
    command = [
        "train",
        write("a.txt", "some text " * 50),
        "--from",
        "owner/model",
        "--lora-rank",
        "2",
        "--device",
        "cpu",
    ]
    assert main([*command, "--dry-run"]) == 0
    assert "which fits this machine's" in capsys.readouterr().out
    config, sizes = (
        Path("base/config.json"),
        {"hidden_size": 16384, "intermediate_size": 65536, "num_hidden_layers": 500},
    )
    config.write_text(json.dumps(json.loads(config.read_text()) | sizes))
    hub.push("owner/model", "base")
    for flags in (["--dry-run"], []):
        assert "the model does not fit" in refusal(capsys, *command, *flags)
    assert "model.safetensors" not in hub.fetched


def push_data(hub, files, card=None):
    shutil.rmtree("set", ignore_errors=True)
    write("set/README.md", "About")
    for name, records in files.items():
        (saved if name.endswith(".parquet") else write)(f"set/{name}", records)
    return hub.push("owner/set", "set", card)


SHARDS = {
    **{f"data/train-0000{n}-of-00003.parquet": PAIRS[10 * n : 10 * n + 10] for n in range(3)},
    "data/validation-00000-of-00001.parquet": PAIRS[30:40],
    "data/test-00000-of-00001.parquet": PAIRS[40:],
}


def test_a_data_set_is_read_through_pages_and_retries_and_its_test_split_is_not_fetched(hub):
    push_data(hub, SHARDS | {"train.jsonl": PAIRS[:30]})
    hub.busy = {"cursor=4": [429], "/api/datasets": [503], "train-00001": [503]}
    corpus = prepare(DataOptions(("hf:owner/set",)))
    assert (
        corpus.fingerprint == corpus_of("a.jsonl", PAIRS[:30], validation=(write("b.jsonl", PAIRS[30:40]),)).fingerprint
    )
    assert not any(hub.busy.values()) and not any("test" in name for name in hub.fetched)
    assert corpus.preview().startswith("hf:owner/set/data/train-00000-of-00003.parquet, row 1")
    hub.busy = {"/": [503] * 999}
    assert prepare(DataOptions(("hf:owner/set",))).fingerprint == corpus.fingerprint


def test_a_card_names_the_subsets_and_their_splits(hub):
    def subset(name):
        return {
            "config_name": name,
            "data_files": [
                {"split": split, "path": f"{name}/{file}*"} for split, file in (("train_sft", "a"), ("test_sft", "b"))
            ],
        }

    files = {"en/a.jsonl": PAIRS[:9], "en/b.jsonl": PAIRS[9:], "fr/a.jsonl": PAIRS[9:20], "fr/b.jsonl": PAIRS[20:]}
    push_data(hub, files, {"configs": [subset("en"), subset("fr")]})
    with pytest.raises(InputError, match=r"has the subsets en, fr\. Name one, as in hf:owner/set/en"):
        prepare(DataOptions(("hf:owner/set",)))
    for name, file in ("hf:owner/set/fr@main", "fr/a.jsonl"), ("hf://datasets/owner/set/en/b.jsonl", "en/b.jsonl"):
        assert prepare(DataOptions((name,))).fingerprint == corpus_of("a.jsonl", files[file]).fingerprint
    for name, message in (
        ("hf:owner/set/de", "no subset, folder or file 'de'"),
        ("hf:owner/typo", "404"),
        ("hf:set", "OWNER/NAME"),
    ):
        with pytest.raises(InputError, match=message):
            prepare(DataOptions((name,)))


def test_a_run_resumes_on_the_commit_that_it_began_with_and_without_the_hub(hub):
    commit = push_data(hub, SHARDS)
    command = ["train", "hf:owner/set", "--preset", "sprint", "--out", "run", "--resume", "--steps"]
    assert main([*command, "1"]) == 0
    assert tomllib.loads(Path("run/config.toml").read_text())["data"]["sources"] == [f"hf:owner/set@{commit}"]
    push_data(hub, {"train.jsonl": PAIRS})
    asked = hub.asked
    assert main([*command, "2"]) == 0 and hub.asked == asked
