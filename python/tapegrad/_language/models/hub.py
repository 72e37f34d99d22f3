"""Fetching a model from the hub. Its name is `owner/model`, with `@REVISION` for a branch, a tag or a commit."""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path

from ..._support.errors import InputError
from ..._support.hub import Repository, Unreachable
from ..data import TOKENIZER_FILES
from .folders import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    CONFIG,
    INDEX,
    PROCESSOR_FILES,
    WEIGHTS,
    Wanted,
    has_weights,
    read_config,
    shards_of,
)
from .gguf.finding import choices, models_among

_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?", re.ASCII)
_DESCRIPTIONS = [ADAPTER_CONFIG, ADAPTER_WEIGHTS, INDEX, *TOKENIZER_FILES, *PROCESSOR_FILES, "tokenizer.model"]


def is_hub_name(location: str) -> bool:
    """A mistyped path inside a folder that exists is not sent to the hub."""
    found = _HUB_NAME.fullmatch(location)
    return found is not None and not Path(found[1]).exists()


def _wanted(folder: Path, beside: bool) -> Wanted:
    if not (folder / CONFIG).exists():
        return lambda label: True
    architecture = read_config(folder)
    return architecture.is_beside if beside else architecture.reads


def _is_whole(folder: Path, beside: bool) -> bool:
    """The hub may have mended a configuration that is refused here."""
    with contextlib.suppress(InputError):
        return has_weights(folder, _wanted(folder, beside))
    return False


def fetch(name: str, revision: str | None, weights: bool, beside: bool = False) -> Path:
    """The model's folder in the cache, which is named for its commit. A commit that is there needs no network.

    Only the shards that hold the text model are fetched; or with `beside`, those that hold the other parts.
    """
    repository = Repository(name, "model")
    cached = repository.cached(CONFIG, revision) or repository.cached(ADAPTER_CONFIG, revision)
    kept = cached.parent if cached and (not weights or _is_whole(cached.parent, beside)) else None
    if kept and kept.name == revision and (kept / "tokenizer.json").exists():
        return kept
    try:
        files = [each.rfilename for each in repository.info(revision).siblings or ()]
    except Unreachable:
        if kept:
            return kept
        raise
    if (models := models_among(files)) and not any(file.endswith(".safetensors") for file in files):
        raise InputError(f"{name} on the hub has only GGUF files. {choices(name, models)}")
    if (first := next((file for file in (CONFIG, ADAPTER_CONFIG) if file in files), None)) is None:
        raise InputError(f"{name} on the hub has no {CONFIG}, so it is not a model that transformers loads")
    folder = repository.download(first, revision).parent
    # An unsupported model is refused before its weights are fetched.
    wanted = _wanted(folder, beside)

    def download(names: Collection[str]) -> None:
        for file in files:
            if file in names:
                repository.download(file, folder.name)

    download(_DESCRIPTIONS)
    if weights:
        download(shards_of(folder, wanted) if INDEX in files and WEIGHTS not in files else [WEIGHTS])
    return folder
