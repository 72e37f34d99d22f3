"""Showing tokens as the text that the model will see."""

import itertools

import numpy as np
from numpy.typing import NDArray

from ..._support.terminal import printable
from .tokens.tokenizer import Ids, Tokenizer

_EDGE = 150
_MOST_PARTS = 6


def _spelt(ids: list[int], tokenizer: Tokenizer) -> str:
    """With the special tokens shown, the middle of a long text left out, and nothing that commands a terminal."""
    spellings = {token: spelling for spelling, token in tokenizer.specials.items()}
    runs = itertools.groupby(ids, spellings.__contains__)
    text = "".join("".join(spellings[t] for t in run) if special else tokenizer.decode(run) for special, run in runs)
    if len(text) > 2 * _EDGE + 20:
        text = f"{text[:_EDGE]} [...] {text[-_EDGE:]}"
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def show_text(ids: Ids, tokenizer: Tokenizer) -> str:
    start = _spelt(ids[: _EDGE // 2].tolist(), tokenizer)
    return f"  scored  {start}{' [...]' * (len(ids) > _EDGE // 2)}"


def show_example(ids: Ids, scored: NDArray[np.bool_], tokenizer: Tokenizer) -> str:
    edges = [0, *(np.flatnonzero(scored[1:] != scored[:-1]) + 1).tolist(), len(ids)]
    lines = [
        f"  {'scored' if scored[start] else 'given':6}  {_spelt(ids[start:end].tolist(), tokenizer)}"
        for start, end in itertools.pairwise(edges[: _MOST_PARTS + 1])
    ]
    return "\n".join(lines + ["  [...]"] * (len(edges) > _MOST_PARTS + 1))


def show_pair(
    chosen: tuple[Ids, NDArray[np.bool_]], rejected: tuple[Ids, NDArray[np.bool_]], tokenizer: Tokenizer
) -> str:
    asked = chosen[1].argmax()
    parts = {"given": chosen[0][:asked], "chosen": chosen[0][asked:], "rejected": rejected[0][rejected[1].argmax() :]}
    return "\n".join(f"  {name:8}  {_spelt(ids.tolist(), tokenizer)}" for name, ids in parts.items())
