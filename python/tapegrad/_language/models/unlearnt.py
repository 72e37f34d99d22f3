"""Finding the special tokens that a base model was never trained to write."""

import numpy as np

from ... import _core
from ..._tensor import Tensor
from ..data import Codec
from .gguf.entry import Entry
from .source import Source
from .weights import Weight

_PIECE_ELEMENTS = 2**22
# Rows that no text trained are all pushed one way, and end within this share of a usual row's length of each other.
# In SmolLM2-135M, <|im_end|> is within 0.015 of others, and after its instruction tuning 0.145.
_ALIKE, _FEWEST_TWINS = 0.05, 3


def _head_of(source: Source) -> Weight | None:
    model = source.architecture.hollow()
    layer = model._head.layer
    matrix = layer if isinstance(layer, Tensor) else getattr(layer, "weight", None)
    head = next((source.weights.get(name) for name, each in model.named_parameters() if each is matrix), None)
    # A dry run fetches no weights.
    if head and isinstance(stored := head.stored, Entry) and not stored.file.is_local:
        return None
    return head if head and len(head.shape) == 2 and head.shape == tuple(head.stored.shape) else None


def with_learnt_tokens(codec: Codec, source: Source) -> Codec:
    """No adapter can make a token likelier than its twins in the head, and tuning every weight is slow to."""
    while source.base:
        source = source.base
    if "codec" in source.origin or not (markup := codec.markup()) or (head := _head_of(source)) is None:
        return codec
    stored, (rows, width) = head.stored, head.shape

    def read(first: int, count: int) -> np.ndarray:
        return stored.part(first * width, [min(count, rows - first), width]).read().to(_core.float32).numpy()

    held = {spelling: token for spelling, token in markup.items() if token < rows}
    own = np.array([read(token, 1)[0] for token in held.values()], np.float32).reshape(-1, width)
    distances, squares, step = [], [], max(1, _PIECE_ELEMENTS // width)
    for piece in (read(first, step) for first in range(0, rows, step)):
        squares.append(np.einsum("ij,ij->i", piece, piece))
        distances.append(squares[-1] - 2 * own @ piece.T + np.einsum("ij,ij->i", own, own)[:, None])
    twins = (np.hstack(distances) <= _ALIKE**2 * np.median(np.hstack(squares))).sum(1) - 1
    learnt = [
        spelling for spelling, count, row in zip(held, twins, own, strict=True) if count < _FEWEST_TWINS and row.any()
    ]
    return codec.without([spelling for spelling in markup if spelling not in learnt])
