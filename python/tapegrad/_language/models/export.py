"""Writing a folder that transformers loads, or an adapter that peft loads."""

import contextlib
import functools
import json
import os
import shutil
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ... import _core
from ..._serialization.checkpoint import RUN_CHECKPOINT
from ..._support import files as _files
from ..._support.errors import InputError
from ..._tensor import Tensor
from ...autograd import no_grad
from ..data import TOKENIZER_FILES
from . import hub as _hub
from .adapters import peft_writing
from .adapters.merging import check_mergeable, merged_weight
from .adapters.tying import parts_head
from .architecture import Architecture, Options, Pretrained, untied
from .bundle import own_codec
from .folders import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    CONFIG,
    INDEX,
    PROCESSOR_FILES,
    SHARDS,
    WEIGHTS,
    read_config,
    tensors_in,
)
from .gguf import export as _gguf
from .kinds import architecture_of, has_architecture
from .lora import lora_of
from .migrations import as_family
from .model import LanguageModel
from .opening import generation_of, open_source
from .weights import FLOATS, Pending

# One shard is in memory at a time, beside the model.
_SHARD_BYTES = 10**9
_METADATA = {"format": "pt"}
_TOKENIZER_FILES = [
    *(name for name in TOKENIZER_FILES if name != CONFIG),
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
]
# A folder is a model once it has one of the first two, so they go first and come last.
_MODEL_FILES = [CONFIG, ADAPTER_CONFIG, WEIGHTS, INDEX, SHARDS, ADAPTER_WEIGHTS, *_TOKENIZER_FILES, *PROCESSOR_FILES]


def _model_files(folder: Path) -> list[Path]:
    return [path for pattern in _MODEL_FILES for path in folder.glob(pattern)]


def check_destination(folder: Path, overwrite: bool, cure: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, and a model is saved as a folder")
    if (folder / RUN_CHECKPOINT).exists():
        raise FileExistsError(f"{folder} holds a run: choose another folder")
    if not overwrite and (taken := _model_files(folder)):
        raise FileExistsError(f"{folder} already holds a model's {taken[0].name}: choose another folder, or {cure}")


def is_a_models_file(path: Path) -> bool:
    """Whether a file of this name is, or would pass for, a part of the model in its folder."""
    holds_a_model = any((path.parent / name).exists() for name in (CONFIG, ADAPTER_CONFIG))
    return holds_a_model and any(map(path.match, _MODEL_FILES))


@contextlib.contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A folder to write to, whose files replace the model in `folder` once all are whole. Other files stay."""
    with _files.staging(folder) as stage:
        yield stage
        for old in _model_files(folder):
            old.unlink()
        for new in reversed(_model_files(stage)):
            _files.rename(new, folder / new.name)


def _write_json(path: Path, values: dict[str, Any]) -> None:
    _files.write_text(path, json.dumps(values, indent=2) + "\n")


def _copy(file: Path, folder: Path) -> None:
    with _files.replacing(folder / file.name) as copy:
        shutil.copyfile(file, copy)


def _write_tokenizer(folder: Path, model: LanguageModel) -> dict[str, Any]:
    """Writes the tokenizer that the model came with, if any. Returns the ids that config.json should hold."""
    origin, rows = model._origin, model.config.vocabulary
    # A run stores its own tokenizer, but not as the SentencePiece file that llama.cpp wants for some families.
    for name in ["tokenizer.model"] if "codec" in origin else _TOKENIZER_FILES:
        if "folder" in origin and (source := Path(origin["folder"], name)).exists():
            _copy(source, folder)
    if not (codec := own_codec(model) if "codec" in origin or "gguf" in origin else None):
        return {}
    codec.save(folder)
    tokenizer, stops = codec.tokenizer, sorted(codec.stop_ids)
    ids = {"bos_token_id": tokenizer.start_id, "eos_token_id": stops if len(stops) > 1 else next(iter(stops), None)}
    pad_id = tokenizer.pad_id if (tokenizer.pad_id or 0) < rows else None
    _write_json(folder / "generation_config.json", generation_of(origin) | ids | {"pad_token_id": pad_id})
    return {name: value for name, value in ids.items() if value is not None}


def _merged(model: LanguageModel, name: str) -> Tensor:
    path, _, leaf = name.rpartition(".")
    return merged_weight(model.get_submodule(path), leaf)


def _is_delicate(label: str, values: Tensor) -> bool:
    """A vector that is no layer's weight or bias, such as a decay's logarithm or the biases that pick experts."""
    return values.ndim == 1 and not label.endswith((".weight", ".bias"))


@no_grad()
def _write_weights(folder: Path, tensors: Mapping[str, Pending | _core.Stored], dtype: _core.dtype) -> None:
    """A tensor that is still in a file is copied across as it is."""
    shards: list[list[str]] = [[]]
    size = 0
    for label, tensor in tensors.items():
        length = tensor.elements * dtype.itemsize if isinstance(tensor, Pending) else tensor.nbytes
        if size and size + length > _SHARD_BYTES:
            shards.append([])
            size = 0
        shards[-1].append(label)
        size += length

    def stored(label: str) -> Tensor | _core.Stored:
        if not isinstance(tensor := tensors[label], Pending):
            return tensor
        if (values := tensor.values()).numel() != tensor.elements:
            raise InputError(f"{label} has been resized to {tuple(values.shape)}, which config.json would not say")
        if not values.is_floating_point():
            return values
        if not (values := values.to(_core.float32 if _is_delicate(label, values) else dtype)).isfinite().all():
            raise InputError(f"{label} has values that are not finite in {values.dtype._name}")
        return values

    homes, total = dict[str, str](), 0
    for number, shard in enumerate(shards, 1):
        file = WEIGHTS if len(shards) == 1 else f"model-{number:05}-of-{len(shards):05}.safetensors"
        contents = {label: stored(label) for label in shard}
        _core.save_safetensors(folder / file, contents, _METADATA)
        total += sum(each.nbytes for each in contents.values())
        del contents
        homes |= dict.fromkeys(shard, file)
    if len(shards) > 1:
        _write_json(folder / INDEX, {"metadata": {"total_size": total}, "weight_map": homes})


def _whole_folder(architecture: Pretrained, whole: dict[str, Any]) -> Path:
    """Of the checkpoint that a text model was taken from."""
    folder = Path(source := whole["source"])
    if _hub.is_hub_name(source):
        folder = _hub.fetch(source, whole["revision"], weights=True, beside=True)
    if not (folder / CONFIG).exists() or untied(read_config(folder).options) != untied(architecture.options):
        raise InputError("it is gone, or holds another model now")
    return folder


def _other_parts(
    architecture: Architecture, whole: dict[str, Any] | None
) -> tuple[dict[str, _core.Stored], list[Path]]:
    """The tensors of a vision tower and the like, and the files that go with them."""
    if not whole or not isinstance(architecture, Pretrained):
        return {}, []
    try:
        folder = _whole_folder(architecture, whole)
        files = [folder / name for name in PROCESSOR_FILES]
        return tensors_in(folder, architecture.is_beside), list(filter(Path.exists, files))
    except (InputError, OSError) as error:
        problem = f"only the text model is written, since the other parts cannot be read from {whole['source']}"
        warnings.warn(f"{problem}: {error}", stacklevel=4)
        return {}, []


def _with_settings(options: Options, settings: Options) -> Options:
    """transformers takes a text model's from its own options, where it has them."""
    text = options.get("text_config")
    return options | settings | ({"text_config": text | settings} if isinstance(text, dict) else {})


def _write_merged(model: LanguageModel, folder: Path, dtype: _core.dtype) -> None:
    check_mergeable(model)
    base = architecture_of(model)
    architecture = base.untied() if parts_head(model) else base
    options, tensors = architecture.published(model, functools.partial(_merged, model))
    others, files = _other_parts(base, model._origin.get("whole"))
    if others and isinstance(architecture, Pretrained):
        options = {name: value for name, value in architecture.options.items() if name != "auto_map"}
        tensors = {architecture.label_beside(label, others): tensor for label, tensor in tensors.items()}
    with _staged(folder) as stage:
        _write_weights(stage, {**tensors, **others}, dtype)
        for file in files:
            _copy(file, stage)
        dtypes = dict.fromkeys(("dtype", "torch_dtype"), dtype._name)
        _write_json(stage / CONFIG, _with_settings(options, _write_tokenizer(stage, model) | dtypes))


def _check_base(model: LanguageModel, published: dict[str, Any], folder: Path) -> None:
    """peft takes every other weight from the base model, which must stay, and must still be this one's."""
    try:
        base = open_source(published["source"], revision=published["revision"])
    except (InputError, OSError):
        # There is nothing to compare with, and a refusal would lose the adapter too.
        return
    if folder.exists() and folder.samefile(base.path):
        raise InputError(f"{folder} holds the adapter's base model: choose another folder, or write it merged")
    if name := base.first_change(model):
        raise InputError(f"{name} differs from the base model's, and an adapter cannot hold that: write it merged")


def _write_adapter(model: LanguageModel, folder: Path, dtype: _core.dtype) -> None:
    lora, origin = lora_of(model), model._origin
    if lora is None:
        raise InputError("the model has no LoRA adapter, so it can only be written whole")
    if origin.get("published") is None:
        raise InputError("peft needs a base model that transformers loads, and this one's is not: write it merged")
    _check_base(model, origin["published"], folder)
    architecture = architecture_of(model)
    assert isinstance(architecture, Pretrained)
    options, tensors = peft_writing.written(model, lora, architecture)
    options |= {"base_model_name_or_path": origin["published"]["source"], "revision": origin["published"]["revision"]}
    with _staged(folder) as stage:
        _core.save_safetensors(
            stage / ADAPTER_WEIGHTS, {label: each.to(dtype) for label, each in tensors.items()}, _METADATA
        )
        _write_tokenizer(stage, model)
        _write_json(stage / ADAPTER_CONFIG, options)


def save(
    model: LanguageModel,
    folder: _files.FilePath,
    *,
    adapter: bool = False,
    dtype: _core.dtype | None = None,
    quantize: str | None = None,
    overwrite: bool = False,
) -> None:
    """Writes a folder that transformers loads, with any adapter merged in and the tokenizer that the model came with.

    With `adapter`, it writes only the adapter, for peft. A model that no family of transformers computes exactly is
    refused, and so is a folder that already holds a model, unless `overwrite` is set. The weights are float32 unless
    `dtype` is given.

    A name that ends in .gguf gives a file for llama.cpp instead, and a Modelfile for Ollama beside it. Its types
    keep what the model has learnt, unless `quantize` is "f32", "f16", "bf16", "q8_0" or "q4_k_m".

    >>> config = tg.models.TransformerConfig(vocabulary=10, context=8, layers=1, heads=2, width=8)
    >>> tg.models.save(tg.models.Transformer(config), "my-model")
    >>> import os; sorted(os.listdir("my-model"))
    ['config.json', 'model.safetensors']
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("models.save takes the model first, and then the folder")
    if not has_architecture(model):
        kinds = "a models.Transformer or what models.load gives"
        raise TypeError(f"models.save takes {kinds}, not a {type(model).__name__}: use tapegrad.save")
    if Path(folder).suffix.lower() == ".gguf":
        if dtype is not None:
            raise ValueError('dtype is for a folder. A GGUF file takes quantize, such as "f16"')
        _gguf.check_destination(Path(folder), overwrite, "pass overwrite=True")
        for note in _gguf.write_model(as_family(model), Path(folder), quantize, adapter).notes:
            warnings.warn(note, stacklevel=2)
        return
    if quantize is not None:
        raise ValueError("quantize is for a name that ends in .gguf. A folder takes dtype")
    if (dtype := dtype or _core.float32) not in FLOATS:
        raise ValueError(f"the dtype must be float32, float16 or bfloat16, not {dtype}")
    check_destination(Path(folder), overwrite, "pass overwrite=True")
    (_write_adapter if adapter else _write_merged)(as_family(model), Path(folder), dtype)
