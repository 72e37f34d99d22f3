"""Which of ggml's types each matrix of a model gets, and encoding it a few rows at a time."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._support.errors import InputError
from ..._support.pieces import rows_a_piece
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy
from ...nn._quantised import Part, QuantisedMatrix, size_of
from .families import Family
from .layers import Embedding, Linear
from .layers.experts import Experts
from .model import LanguageModel
from .weights import Weight

SCHEMES = ("q8_0", "q4_k_m")
_FLOATS = {"F32": _core.float32, "F16": _core.float16, "BF16": _core.bfloat16}
# Small matrices on which much depends.
_EXACT = re.compile(r"_norm\.|ffn_gate_inp|position_embd|per_layer_model_proj|conv1d|shortconv\.conv\.")
_VALUES = re.compile(r"\.attn_(v|qkv)\.weight")
# For rows that are no whole number of blocks.
_FALLBACKS = {"Q4_K": "Q5_0", "Q6_K": "Q8_0", "Q5_0": "F16", "Q8_0": "F16"}
# From a `Transformer`'s words to GGUF's, as far as the mix tells names apart.
_RENAMINGS = {
    r"^blocks\.": "blk.",
    r"^tokens\.": "token_embd.",
    r"^head\.": "output.",
    r"^positions\.": "position_embd.",
    r"\.attention\.value\.": ".attn_v.",
    r"\.(attention\.qkv|\w+\.in_proj_qkv)\.": ".attn_qkv.",
    r"\.(([a-z]\w*\.)+)down(\.weight)?$": r".ffn_down.\1weight",
    r"\.gate_up(_proj)?$": ".gate_up.weight",
}


def _layer(name: str) -> int:
    return int(found[1]) if (found := re.match(r"blk\.(\d+)\.", name)) else -1


def _gets_more_bits(index: int, count: int) -> bool:
    """The first and last eighths, and every third between."""
    return index < count // 8 or index >= 7 * count // 8 or (index - count // 8) % 3 == 2


def mix(scheme: str, shapes: Mapping[str, Sequence[int]]) -> dict[str, str]:
    """The type of each of a model's tensors, given all of them by their names in GGUF, as `llama-quantize` chooses.

    The scheme is one of `SCHEMES`, or f16 or bf16. Shapes have the columns last.
    """
    layers = 1 + max(map(_layer, shapes), default=0)
    values = sorted(filter(_VALUES.search, shapes), key=_layer)
    finer = {"output.weight" if "output.weight" in shapes else "token_embd.weight"}
    finer |= {name for index, name in enumerate(values) if _gets_more_bits(index, len(values))}
    finer |= {name for name in shapes if ".ffn_down" in name and _gets_more_bits(_layer(name), layers)}

    def type_of(name: str, shape: Sequence[int]) -> str:
        if math.prod(shape[:-1]) == 1 or not name.endswith(".weight") or _EXACT.search(name):
            return "F32"
        chosen = scheme.upper() if scheme != "q4_k_m" else "Q6_K" if name in finer else "Q4_K"
        while chosen in _FALLBACKS and shape[-1] % _core.Quantised.formats()[chosen][0]:
            chosen = _FALLBACKS[chosen]
        return chosen

    return {name: type_of(name, shape) for name, shape in shapes.items()}


def encoded(label: str, type_name: str, pieces: Iterable[Tensor]) -> Iterator[NDArray[np.uint8]]:
    """The bytes of a tensor that comes as pieces of whole rows, of any size, float type and device."""
    for piece in pieces:
        matrix = piece.detach().reshape(-1, piece.size(-1))
        for rows in matrix.split(rows_a_piece(matrix.size(1))):
            rows = rows.cpu()
            if type_name in _FLOATS:
                if not (data := rows.to(_FLOATS[type_name]).contiguous()).isfinite().all():
                    raise InputError(f"{label} has values that are not finite in {type_name}")
                size = data.nbytes
            else:
                try:
                    data, size = _core.Quantised(type_name, *rows.shape).encode(rows), size_of(type_name, rows.numel())
                except ValueError as error:
                    raise InputError(f"{label}: {error}") from None
            yield data.view(-1).view(_core.uint8).numpy()[:size]


def holds_blocks(model: LanguageModel) -> dict[str, Tensor]:
    """The matrices whose layers can keep them in blocks."""
    return {
        name: parameter
        for name, parameter in model.named_parameters()
        if parameter.ndim > 1
        and not name.rpartition(".")[2].startswith("lora_")
        and isinstance(model.get_submodule(name.rpartition(".")[0]), Linear | Embedding | Experts)
    }


def formats_in(model: LanguageModel, scheme: str) -> dict[str, str]:
    """Of the matrices that a scheme puts into blocks, by the model's names. It may be hollow."""

    def renamed(name: str) -> str:
        name = model._portable_name(name) if isinstance(model, Family) else name
        for pattern, replacement in _RENAMINGS.items():
            name = re.sub(pattern, replacement, name)
        return name

    matrices = holds_blocks(model)
    types = mix(scheme, {renamed(name): each.shape for name, each in matrices.items()})
    return {name: chosen for name in matrices if (chosen := types[renamed(name)]) not in _FLOATS}


@dataclass(frozen=True, kw_only=True)
class Quantising(Weight):
    """A weight that is put into blocks as it is read. Its digest stays that of the file's values."""

    original: Weight
    chosen: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.original.shape

    @property
    def format(self) -> str:
        return self.chosen

    @property
    def nbytes(self) -> int:
        return size_of(self.chosen, math.prod(self.shape))

    def digest(self) -> bytes:
        return self.original.digest()

    def blocks(self) -> QuantisedMatrix:
        *stack, rows, columns = self.shape
        size = size_of(self.chosen, rows * columns)
        # Each matrix of a stack starts a word.
        words = np.zeros((math.prod(stack), -(-size // 4)), np.int32)
        room, done = words.view(np.uint8), 0
        for piece in encoded(self.label, self.chosen, self.original.rows()):
            while len(piece):
                matrix, at = divmod(done, size)
                count = min(len(piece), size - at)
                room[matrix, at : at + count], piece, done = piece[:count], piece[count:], done + count
        return QuantisedMatrix(self.shape, [Part(self.chosen, rows, from_numpy(each)) for each in words])

    def rows(self) -> Iterator[Tensor]:
        return self.blocks().pieces()

    def read_into(self, values: Tensor) -> None:
        rows, done = values.view(-1, self.shape[-1]), 0
        for piece in self.rows():
            rows[done : (done := done + len(piece))].copy_(piece)
