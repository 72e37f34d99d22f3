"""Batches of sequences of different lengths."""

from collections.abc import Iterable, Sequence

from ... import _core
from ..._ops.shapes import stack
from ..._tensor import Tensor

__all__ = ["pad_sequence", "unpad_sequence"]


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks sequences `[length, ...]`, padded to the longest, as `[longest, batch, ...]` or with the batch first."""
    if not isinstance(sequences, Iterable):
        raise RuntimeError(f"pad_sequence: expected an iterable of tensors, but got {type(sequences).__name__}")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side is 'left' or 'right', not {padding_side!r}")
    listed = list(sequences)
    if not listed:
        raise RuntimeError("pad_sequence: got an empty list of sequences")
    for index, sequence in enumerate(listed):
        if not isinstance(sequence, Tensor):
            raise TypeError(f"pad_sequence: sequence {index} is a {type(sequence).__name__}, not a tensor")
        if sequence.ndim == 0 or sequence._shape[1:] != listed[0]._shape[1:]:
            raise RuntimeError(
                "pad_sequence: sequences have a length, and agree in all their other sizes, "
                f"but sequence 0 is {listed[0]._shape} and sequence {index} is {sequence._shape}"
            )
    first = listed[0]
    padding = _core.full((max(map(len, listed)), *first._shape[1:]), padding_value, first.dtype, first.device)
    order = 1 if padding_side == "right" else -1
    padded = [_core.cat([each.to(first.dtype), padding[len(each) :]][::order], 0) for each in listed]
    return stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """Copies of the sequences of a batch that was padded on the right."""
    rows = padded_sequences if batch_first else padded_sequences.transpose(0, 1)
    counts = lengths.tolist() if isinstance(lengths, Tensor) else lengths
    return [row[: max(int(count), 0)].clone() for row, count in zip(rows, counts, strict=True)]
