"""The tensors of a GGUF file that is to be written: the type of each, and its bytes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._support.errors import InputError
from ...._support.pieces import rows_a_piece
from ...._tensor import Tensor
from ..adapters.lookup import COPY
from ..adapters.terms import stored, terms_of
from ..lora import Lora, adapted
from ..model import LanguageModel
from ..quantised import encoded, mix
from .families import Described, Place
from .families._places import taken
from .merging import Matrices, Matrix
from .writing import Outgoing

FLOATS = ("f32", "f16", "bf16")
# The names that llama.cpp and Ollama show for a file, by its main type.
_FILE_TYPES = {
    **{"F32": 0, "F16": 1, "Q4_0": 2, "Q4_1": 3, "Q8_0": 7, "Q5_0": 8, "Q5_1": 9, "Q2_K": 10, "Q3_K": 12},
    **{"Q4_K": 15, "Q5_K": 17, "Q6_K": 18, "IQ4_NL": 25, "IQ4_XS": 30, "BF16": 32},
}
# llama.cpp loads an adapter of these, and then passes it over.
_NEVER_ADAPTED = ("position_embd.", "per_layer_token_embd.", "per_layer_model_proj.")


def _is_in_blocks(type_name: str) -> bool:
    return type_name.lower() not in FLOATS


def _keeping(stored_as: str, is_as_stored: bool) -> str:
    """Rounding to the very type that a matrix came in would take small changes back to the values that they left."""
    if is_as_stored:
        return "F16" if stored_as == "F32" else stored_as
    return "Q8_0" if _is_in_blocks(stored_as) and stored_as != "Q8_0" else "F16"


def _spans(place: Place) -> Iterator[NDArray[np.int64]]:
    """The parameter's rows, a few at a time, in the file's order."""
    rows, step = place.rows, rows_a_piece(place.width)
    rows = np.arange(math.prod(place.shape[:-1])) if rows is None else rows
    return (rows[first : first + step] for first in range(0, len(rows), step))


def _values(place: Place, matrix: Matrix) -> Iterator[Tensor]:
    if place.is_plain or place.change:
        yield place.to_file(matrix.whole())
        return
    for rows in _spans(place):
        values = matrix.rows(first := int(rows.min()), int(rows.max()) + 1)
        yield taken(taken(values, 0, None if place.rows is None else rows - first), 1, place.columns)


def _outgoing(place: Place, matrices: Matrices, chosen: str, keeps: bool) -> Outgoing:
    # Each use asks for the matrix anew, so that none is held until the whole file is written.
    if place.is_plain or (keeps and chosen == "F32"):
        chosen, copies = "F32", False
    else:
        matrix = matrices(place.name)
        stored_as, is_as_stored = matrix.type_at(int(next(_spans(place))[0])), matrix.is_as_stored(place.columns)
        chosen = _keeping(stored_as, is_as_stored) if keeps else chosen
        copies = is_as_stored and chosen == stored_as and _is_in_blocks(chosen)

    def pieces() -> Iterator[NDArray[np.uint8]]:
        matrix = matrices(place.name)
        return map(matrix.blocks, _spans(place)) if copies else encoded(place.label, chosen, _values(place, matrix))

    return Outgoing(place.label, place.shape, chosen, pieces)


def of_model(described: Described, matrices: Matrices, quantize: str | None) -> list[Outgoing]:
    types = mix(quantize or "f16", {place.label: place.shape for place in described.places})
    extras = [Outgoing(label, each.shape, "F32", partial(list, [each])) for label, each in described.extras.items()]
    return extras + [_outgoing(place, matrices, types[place.label], quantize is None) for place in described.places]


def _check_is_adaptable(model: LanguageModel, lora: Lora, places: Mapping[str, list[Place]]) -> None:
    def refuse(what: str) -> InputError:
        return InputError(f"llama.cpp's adapters cannot hold {what}: write the model merged")

    if lora.dora:
        raise refuse("DoRA")
    for path, layer in adapted(model).items():
        if any(name.startswith(COPY) for name in stored(layer)):
            raise refuse(f"a module that is trained in full, as {path} is")
        for name in (f"{path}.{leaf}" for leaf in terms_of(layer)):
            label = places[name][0].label if name in places else None
            if label is None or (label == "token_embd.weight" and model.config.tie_word_embeddings):  # type: ignore[attr-defined]
                raise refuse(f"a change to {path}, since the embedding and the head share their matrix")
            if label.startswith(_NEVER_ADAPTED):
                raise refuse(f"a change to {path}")


def of_adapter(
    described: Described, model: LanguageModel, lora: Lora, quantize: str | None
) -> tuple[float, list[Outgoing]]:
    """llama.cpp scales each pair by one alpha over the pair's rank. Any other scale goes into B."""
    places: dict[str, list[Place]] = {}
    for place in described.places:
        places.setdefault(place.name, []).append(place)
    _check_is_adaptable(model, lora, places)
    alpha, chosen = lora.scale(lora.rank, lora.usual_alpha) * lora.rank, (quantize or "f32").upper()
    tensors = []
    for path, layer in adapted(model).items():
        for leaf, term in terms_of(layer).items():
            a, b = (stored(layer)[term.name(part)].detach() for part in "ab")
            for place in places[f"{path}.{leaf}"]:
                pair = place.lora(a, b * (term.scale * a.size(-2) / alpha))
                # An embedding's rows are looked up in A.
                pair = (pair[1], pair[0].T) if term.kind == "embedding" else pair
                for part, values in zip("ab", pair, strict=True):
                    label = f"{place.label}.lora_{part}"
                    tensors.append(Outgoing(label, values._shape, chosen, partial(encoded, label, chosen, [values])))
    return alpha, tensors


def typing_of(tensors: list[Outgoing], quantize: str | None) -> dict[str, Any]:
    """The metadata that says which types they have."""
    weights = Counter[str]()
    for tensor in tensors:
        weights[tensor.type_name] += math.prod(tensor.shape)
    main = "Q4_K" if quantize == "q4_k_m" else weights.most_common(1)[0][0]
    return {"general.file_type": _FILE_TYPES[main], "general.quantization_version": 2}
