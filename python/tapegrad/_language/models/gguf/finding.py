"""From a name to a GGUF file's contents: a path, or on the hub `owner/repo/file.gguf` or `owner/repo:Q4_K_M`."""

import contextlib
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...._support.errors import InputError
from ...._support.hub import Repository, Unreachable
from .container import Contents, is_gguf, join, parts_of, read
from .entry import File

_FILE = r"(?:/\w[\w.+-]*)*/\w[\w.+-]*\.(?i:gguf)"
_ON_THE_HUB = re.compile(rf"(?:hf\.co/)?((\w[\w.-]*)/\w[\w.-]*)(?:({_FILE})|:([\w.-]+))(?:@([\w./-]+))?", re.ASCII)
_LINK = re.compile(r"https?://(?:huggingface|hf)\.co/([^/]+/[^/]+)/(?:blob|resolve)/([^/]+)/([^?]+\.gguf)(?:\?.*)?")
_IN_OLLAMA = re.compile(r"\w[\w.-]+:\w[\w.-]*", re.ASCII)
_MOST_CHOICES = 40
_ALWAYS_THERE = ".gitattributes"


class Found(NamedTuple):
    """The location and the revision open it again. A file that has not been fetched has the null device for a path."""

    location: str
    revision: str | None
    path: Path
    contents: Contents


def names_gguf(location: str) -> bool:
    """A mistyped path inside a folder that exists is not sent to the hub."""
    if (path := Path(location)).exists():
        return is_gguf(path)
    return (found := _ON_THE_HUB.fullmatch(location)) is not None and not Path(found[2]).exists()


def cure_for(location: str) -> str | None:
    """Of a name that is surely meant for a GGUF file, and finds none. It is not sent to the hub."""
    if link := _LINK.fullmatch(location):
        return f"Name it as {link[1]}/{link[3]}" + ("" if link[2] == "main" else f"@{link[2]}")
    if _IN_OLLAMA.fullmatch(location):
        return f"If it is a model of Ollama's, name the file after FROM in `ollama show --modelfile {location}`"
    if location.lower().endswith(".gguf"):
        return "Name a file that is here, or one on the hub as OWNER/REPO/FILE.gguf or OWNER/REPO:Q4_K_M"
    return None


def models_among(files: Iterable[str]) -> list[str]:
    """The first file of each. What prepares images or calibrates a quantiser is none."""
    named = (each for each in files if re.fullmatch(_FILE, f"/{each}", re.ASCII))
    return sorted({parts_of(each)[0] for each in named if not re.search("mmproj|imatrix[^/]{5}$", each, re.IGNORECASE)})


def choices(owner: object, files: list[str]) -> str:
    more = f"\n  and {len(files) - _MOST_CHOICES} more" if files[_MOST_CHOICES:] else ""
    return "Name one of these:" + "".join(f"\n  {owner}/{each}" for each in files[:_MOST_CHOICES]) + more


def _tagged(tag: str, files: list[str]) -> list[str]:
    """Q4_K is not Q4_K_M; and UD-Q4_K_M is Q4_K_M only where no other is."""
    pattern = re.compile(rf"(^|[-./_]){re.escape(tag)}(-\d{{5}}-of-\d{{5}})?\.gguf$", re.IGNORECASE)
    found = [each for each in files if pattern.search(each)]
    return [each for each in found if f"UD-{tag.upper()}" not in each.upper()] or found


def _choose(name: str, file: str | None, tag: str | None, files: list[str]) -> str:
    models = models_among(files)
    found = _tagged(tag, models) if tag else [file] if file and file in files else []
    if len(found) == 1:
        return found[0]
    if not models:
        raise InputError(f"{name} on the hub has no GGUF model")
    problem = f"several files in {tag}" if found else f"no file in {tag}" if tag else f"no {file}"
    raise InputError(f"{name} on the hub has {problem}. {choices(name, found or models)}")


def _cached(repository: Repository, file: str | None, revision: str | None) -> Found | None:
    paths = [repository.cached(part, revision) for part in parts_of(file)] if file else [None]
    if file is None or paths[0] is None or not all(paths):
        return None
    commit = paths[0].parents[file.count("/")].name
    return Found(f"{repository.name}/{parts_of(file)[0]}", commit, paths[0], read(paths[0]))


@lru_cache(1)
def _header(repository: Repository, file: str, commit: str) -> Contents:
    """A run asks for it for the model, and again for the tokenizer."""
    return join(parts_of(file), lambda part: File(f"{repository.name}/{part}", repository.stream(part, commit), False))


def _from_the_hub(location: str, revision: str | None, weights: bool) -> Found:
    named = _ON_THE_HUB.fullmatch(location)
    assert named
    name, file, tag, revision = named[1], named[3] and named[3][1:], named[4], revision or named[5]
    repository = Repository(name, "model")
    if re.fullmatch("[0-9a-f]{40}", revision or "") and (kept := _cached(repository, file, revision)):
        return kept
    try:
        info = repository.info(revision)
    except Unreachable:
        with contextlib.suppress(InputError):
            file = _choose(name, file, tag, repository.cached_files(revision))
        if kept := _cached(repository, file, revision):
            return kept
        raise
    file = parts_of(_choose(name, file, tag, files := [each.rfilename for each in info.siblings or ()]))[0]
    if missing := [part for part in parts_of(file) if part not in files]:
        raise InputError(f"{name} on the hub lacks {missing[0]}, which is a part of that model")
    # The cache learns a branch's commit from a download by that name, and then serves it when there is no network.
    if _ALWAYS_THERE in files:
        repository.download(_ALWAYS_THERE, revision)
    if weights:
        first, *_ = [repository.download(part, info.sha) for part in parts_of(file)]
        return Found(f"{name}/{file}", info.sha, first, read(first))
    kept = _cached(repository, file, info.sha)
    return kept or Found(f"{name}/{file}", info.sha, Path(os.devnull), _header(repository, file, info.sha))


def resolved(path: Path) -> Path:
    """A link to one part of a split file keeps its name, by which the others are found."""
    return path.parent.resolve() / path.name if parts_of(path.name)[1:] else path.resolve()


def find(location: str, revision: str | None, weights: bool) -> Found:
    """Without `weights`, no more of a file on the hub is fetched than is read."""
    if not (path := Path(location)).exists():
        if not names_gguf(location):
            raise FileNotFoundError(f"{location} does not exist")
        return _from_the_hub(location, revision, weights)
    contents, first = read(path := resolved(path)), parts_of(str(path))[0]
    return Found(first, None, Path(first), contents)


def contents_of(source: str, revision: str | None) -> Contents:
    """Of a model's `_origin["gguf"]`."""
    return find(source, revision, weights=False).contents
