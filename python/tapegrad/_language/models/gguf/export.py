"""Writing a model, or its adapter alone, as a GGUF file that llama.cpp and Ollama run."""

from pathlib import Path
from typing import Any, NamedTuple

from .... import _core
from ...._support.errors import InputError
from ....autograd import no_grad
from ...data import Codec
from ..adapters.tying import parts_head
from ..architecture import Architecture
from ..bundle import own_codec
from ..families._base import HEAD
from ..kinds import architecture_of
from ..lora import lora_of
from ..model import LanguageModel
from ..native import Native
from ..opening import open_source
from ..quantised import SCHEMES
from ..scratch import Scratch
from ..source import Source
from . import modelfile, tensors, tokenizer
from .container import is_gguf, parts_of
from .destination import check_destination, check_spares, put
from .families import Described, describe
from .merging import Matrices, Matrix, filed, held, merged
from .writing import Outgoing

__all__ = ["TYPES", "check_destination", "check_type", "write_model", "write_source"]

TYPES = (*tensors.FLOATS, *SCHEMES)
_OLLAMAS_CONTEXT = 4096


class Written(NamedTuple):
    tensors: list[Outgoing]
    modelfile: Path | None
    notes: list[str]


class _Subject(NamedTuple):
    """`under` has the values under the adapter, unless the model has them itself. `base` is where those are stored."""

    model: LanguageModel
    under: Matrices | None
    base: Source | None


def check_type(quantize: str | None, adapter: bool) -> None:
    if quantize is not None and quantize not in TYPES:
        raise InputError(f"quantize must be one of {', '.join(TYPES)}, not {quantize!r}")
    if adapter and quantize in SCHEMES:
        raise InputError(f"an adapter is too small to gain by {quantize}: leave quantize out, or name f16 or bf16")


def _described(architecture: Architecture) -> Described:
    if not isinstance(architecture, Native):
        raise InputError("GGUF is written only for native families, and this model runs on transformers' own code")
    try:
        return describe(architecture)
    except ValueError as error:
        raise InputError(f"GGUF cannot hold this model: {error}") from None


def _as_a_family(architecture: Architecture, subject: _Subject) -> tuple[Architecture, Matrices]:
    """A model from scratch goes out as the family that computes the same."""
    matrices = merged(subject.model, subject.under)
    if not isinstance(architecture, Scratch):
        return architecture, matrices
    options, pending = architecture.published(subject.model, lambda name: matrices(name).whole())
    shapes = (family := Native(options)).hollow()

    def matrix(name: str) -> Matrix:
        values = pending[name].values()
        return held(values.T if shapes._is_transposed(name) else values)

    return family, matrix


def _context(described: Described) -> int | None:
    """The model's, if Ollama would otherwise ask for more."""
    context = int(described.metadata[f"{described.metadata['general.architecture']}.context_length"])
    return context if context < _OLLAMAS_CONTEXT else None


def _general(kind: str, model: LanguageModel, file: Path) -> dict[str, Any]:
    return {"general.type": kind, "general.name": file.stem, **model._origin.get("licence", {})}


def _write_merged(subject: _Subject, codec: Codec | None, file: Path, quantize: str | None) -> Written:
    architecture = architecture_of(subject.model)
    family, matrices = _as_a_family(architecture.untied() if parts_head(subject.model) else architecture, subject)
    described, config = _described(family), family.config
    outgoing = tensors.of_model(described, matrices, quantize)
    metadata = described.metadata | _general("model", subject.model, file)
    metadata |= tensors.typing_of(outgoing, quantize)
    if codec is None:
        metadata |= {
            "tokenizer.ggml.model": "none",
            f"{metadata['general.architecture']}.vocab_size": config.vocabulary,
        }
        put(file, metadata, outgoing, None)
        return Written(outgoing, None, [*described.notes, "the model has no tokenizer, so the file takes only ids"])
    of_tokens, notes = tokenizer.metadata_of(codec, config.vocabulary, metadata)
    text, more = modelfile.text_of(codec, file.name, context=_context(described))
    return Written(outgoing, put(file, metadata | of_tokens, outgoing, text), [*described.notes, *notes, *more])


def _write_adapter(subject: _Subject, codec: Codec | None, file: Path, quantize: str | None) -> Written:
    model, base = subject.model, subject.base
    if (lora := lora_of(model)) is None:
        raise InputError("the model has no LoRA adapter, so it can only be written whole")
    if base is None or base.lora or isinstance(architecture := architecture_of(model), Scratch):
        raise InputError("an adapter needs a stored, pretrained base, and this one's is not: write it merged")
    if subject.under is None and (name := base.first_change(model)):
        raise InputError(f"{name} differs from the base model's, and an adapter cannot hold that: write it merged")
    described = _described(architecture)
    alpha, outgoing = tensors.of_adapter(described, model, lora, quantize)
    metadata: dict[str, Any] = {"general.architecture": described.metadata["general.architecture"]}
    metadata |= _general("adapter", model, file)
    metadata |= {"adapter.type": "lora", "adapter.lora.alpha": float(alpha)}
    scheme, is_whole = model._origin.get("quantize"), is_gguf(base.path) and not parts_of(base.path.name)[1:]
    # A Modelfile would put the adapter on other weights than it was trained on, or on a part of them.
    if codec is None or scheme or not is_whole:
        put(file, metadata, outgoing, None)
        problem = (
            f"was quantised to {scheme} for it" if scheme else "is no single GGUF file" if codec else "has no tokenizer"
        )
        return Written(outgoing, None, [f"there is no Modelfile, since its base, {base.location}, {problem}"])
    text, notes = modelfile.text_of(codec, file.name, _seen_from(file.parent, base.path), _context(described))
    return Written(outgoing, put(file, metadata, outgoing, text), notes)


def _seen_from(folder: Path, base: Path) -> str:
    """A folder that holds both can be moved or shared, and says nothing of this machine."""
    folder, base = folder.resolve(), base.parent.resolve() / base.name
    return base.relative_to(folder).as_posix() if base.is_relative_to(folder) else str(base)


def _files_of(source: Source) -> list[Path]:
    return [path.with_name(name) for path in source.paths() if path.is_file() for name in parts_of(path.name)]


@no_grad()
def _write(subject: _Subject, file: Path, quantize: str | None, adapter: bool) -> Written:
    check_type(quantize, adapter)
    write = _write_adapter if adapter else _write_merged
    return write(subject, own_codec(subject.model), file, quantize)


def write_source(source: Source, file: Path, quantize: str | None, adapter: bool) -> Written:
    """The weights go from their files to the new one a few rows at a time."""
    check_spares(file, _files_of(source))
    base = source.base
    if not isinstance(source.architecture, Native | Scratch):
        _described(source.architecture)
    if base and base.lora:
        return _write(_Subject(source.build(_core.device("cpu"), narrow=True), None, base), file, quantize, adapter)
    model, weights = source.outline(), (base.weights if base else {}) | source.weights

    def under(name: str) -> Matrix:
        # An adapter may have given a tied head a layer of its own.
        is_tied = name not in weights and name in (HEAD, "head.weight")
        return filed(weights[getattr(model, "_embedding", "tokens.weight") if is_tied else name])

    return _write(_Subject(model, under, base), file, quantize, adapter)


def write_model(model: LanguageModel, file: Path, quantize: str | None, adapter: bool) -> Written:
    base = None
    for key in ("gguf", "under"):
        try:
            named = model._origin.get(key)
            base = named and open_source(named["source"], revision=named["revision"], weights=adapter)
        except (InputError, OSError):
            base = None
        check_spares(file, _files_of(base) if base else ())
    return _write(_Subject(model, None, base), file, quantize, adapter)
