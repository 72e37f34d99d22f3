"""A model with all that is needed to use it, and to describe it in a checkpoint."""

import contextlib
import os
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from ... import _core
from ..._support.errors import InputError
from ..._support.files import FilePath
from ..._tensor.arguments import DeviceLike
from ..data import Codec
from .architecture import Architecture
from .gguf import finding as _finding
from .gguf import tokenizer as _tokenizer
from .kinds import architecture_of
from .lora import Lora, attach, is_adapters, lora_of
from .migrations import as_family
from .model import LanguageModel
from .opening import Base, identify, open_source
from .source import Source

_Codec = TypeVar("_Codec", bound=Codec | None)
_codecs = weakref.WeakKeyDictionary[LanguageModel, tuple[dict[str, Any], Codec | None]]()


@dataclass
class Bundle(Generic[_Codec]):
    model: LanguageModel
    codec: _Codec
    base: Base | None = None
    # The run's checkpoint that the adapter lies on, if its base is one.
    base_file: Path | None = None

    @property
    def lora(self) -> Lora | None:
        return lora_of(self.model)

    @property
    def is_an_adapter(self) -> bool:
        """Whether a checkpoint needs only the trainable weights."""
        return bool(self.lora and self.base)

    def describe(self) -> dict[str, Any]:
        """The checkpoint's `config`, from which `open_bundle` makes this again."""
        origin, recorded = self.model._origin, ("whole", "licence", *(["quantize"] if self.is_an_adapter else []))
        return {
            "model": architecture_of(self.model).describe()["model"],
            "base": None if self.base is None else vars(self.base),
            "lora": origin.get("lora"),
            "transformers": origin.get("transformers"),
            "codec": self.codec.to_json() if isinstance(self.codec, Codec) else None,
        } | {key: origin[key] for key in recorded if origin.get(key)}


def _codec_if_any(origin: dict[str, Any]) -> Codec | None:
    if "codec" in origin:
        return Codec.from_json(origin["codec"])
    if "gguf" in origin:
        return _tokenizer.codec_of(_finding.contents_of(**origin["gguf"]).metadata, origin["gguf"]["source"])
    if "folder" not in origin:
        return None
    codec = Codec.from_folder(Path(origin["folder"]))
    # A run knows whether it was trained to answer. Of a folder, only its having a chat format tells.
    return replace(codec, answers=codec.chat is not None)


def codec_of(origin: dict[str, Any]) -> Codec:
    if (codec := _codec_if_any(origin)) is None:
        raise InputError(
            "this model was trained on token ids, and has no tokenizer. From Python, tg.models.load opens it"
        )
    return codec


def own_codec(model: LanguageModel) -> Codec | None:
    """The tokenizer and the chat format that a model came with or was trained with, if any."""
    origin = model._origin
    if "codec" not in origin and "folder" in origin and not Path(origin["folder"], "tokenizer.json").exists():
        return None
    # A large tokenizer takes a second to read. Whatever changes a model's origin gives it a new one.
    if model not in _codecs or _codecs[model][0] is not origin:
        _codecs[model] = origin, _codec_if_any(origin)
    return _codecs[model][1]


def _for_use(source: Source, device: DeviceLike, frozen: bool) -> LanguageModel:
    frozen = frozen or ("quantize" in source.origin and not source.lora)
    model = source.build(_core.device(device), narrow=frozen or source.lora is not None)
    return (model.requires_grad_(False) if frozen else model).eval()


def load(
    source: FilePath,
    device: DeviceLike = "cpu",
    *,
    frozen: bool = False,
    base: FilePath | None = None,
    quantize: str | None = None,
) -> LanguageModel:
    """The model of a run, a transformers folder, a peft adapter or a hub name, in evaluation mode.

    Its weights are float32 and trainable, except under an adapter. With `frozen`, none needs a gradient and matrices
    stored in 16 bits stay so, which halves their memory; the arithmetic is float32 either way. `base` says where
    an adapter's base model is, if it has moved.

    `quantize`, which is "q8_0" or "q4_k_m", puts the matrices into blocks as they are read, and freezes all but an
    adapter.

    >>> config = tg.models.TransformerConfig(vocabulary=10, context=8, layers=1, heads=2, width=8)
    >>> tg.models.save(tg.models.Transformer(config), "my-model")
    >>> tg.models.load("my-model")(tg.tensor([[3, 1, 4]])).shape
    tapegrad.Size([1, 3, 10])
    """
    found = open_source(os.fspath(source), base=None if base is None else os.fspath(base))
    return _for_use(found.quantised(quantize), device, frozen)


def _file_of(base: Source | None) -> Path | None:
    return base.path if base and base.is_a_run else None


def bundle_of(source: Source, codec: Codec, model: LanguageModel) -> Bundle[Codec]:
    started_from = source.origin.get("base")
    return Bundle(model, codec, Base(**started_from) if started_from else None, _file_of(source.base))


def open_bundle(
    source: FilePath, device: DeviceLike, *, base: str | None = None, frozen: bool = False, quantize: str | None = None
) -> Bundle[Codec]:
    """`load`, with the tokenizer and the chat format."""
    found = open_source(os.fspath(source), base=base).quantised(quantize)
    return bundle_of(found, codec_of(found.origin), _for_use(found, device, frozen))


def open_base(base: Base, device: DeviceLike) -> Bundle[Codec]:
    """What a run of every weight began from, to compare it with. It is refused if it is another model by now."""
    found = open_source(base.source, revision=base.revision)
    if base.fingerprint not in (None, found.fingerprint()):
        raise InputError(f"the run began from {base.source}, and that model has changed since")
    return bundle_of(found, codec_of(found.origin), _for_use(found, device, frozen=True))


def open_for_tuning(
    source: Source, codec: Codec, device: DeviceLike, lora: Lora | None, architecture: Architecture
) -> Bundle[Codec]:
    """A model to start a run from. If it has an adapter, that is what goes on, with the settings `lora`."""
    model = replace(source, lora=lora if source.lora else None).build(
        _core.device(device), lora is not None, architecture
    )
    if lora is None:
        return Bundle(model.train(), codec, identify(source, source.fingerprint()))
    if source.lora is None:
        attach(model, lora)
    elif source.base is None:
        return Bundle(model.train(), codec)
    under = source.base or source
    return Bundle(model.train(), codec, identify(under, under.fingerprint()), _file_of(under))


def bundle_in_memory(model: LanguageModel, codec: Codec | None, doomed: Path | None) -> Bundle[Codec | None]:
    """With its base, if only an adapter is trained and the rest is still on the disk, outside the folder `doomed`."""
    trained, under = (name for name, each in model.named_parameters() if each.requires_grad), model._origin.get("under")
    if lora_of(model) and under and all(is_adapters(name) for name in trained):
        with contextlib.suppress(InputError, OSError):
            found = open_source(under["source"], revision=under["revision"])
            stays = doomed is None or doomed.resolve() not in found.path.resolve().parents
            if stays and not found.lora and found.first_change(as_family(model)) is None:
                return Bundle(model, codec, identify(found, found.fingerprint()), _file_of(found))
    return Bundle(model, codec)
