"""Characters as tokens."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

_PIECE = 1 << 20


@dataclass(frozen=True)
class CharacterTokenizer:
    """A character's id is its position in `characters`, which are in the order of their code points."""

    characters: str

    @classmethod
    def for_text(cls, text: str) -> Self:
        return cls("".join(sorted(set(text))))

    def __len__(self) -> int:
        return len(self.characters)

    def unknown(self, text: str) -> str:
        """The characters of the text that have no id."""
        return "".join(sorted(set(text) - set(self.characters)))

    def encode(self, text: str) -> NDArray[np.unsignedinteger]:
        """The ids, in the narrowest type that holds them all."""
        if unknown := self.unknown(text):
            raise ValueError(f"these characters are not in the vocabulary: {unknown!r}")
        ids = np.empty(len(text), np.min_scalar_type(len(self)))
        table = np.zeros(ord(self.characters[-1]) + 1, ids.dtype)
        table[_code_points(self.characters)] = np.arange(len(self))
        for start in range(0, len(text), _PIECE):
            ids[start : start + _PIECE] = table[_code_points(text[start : start + _PIECE])]
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.characters[token] for token in ids)


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")
