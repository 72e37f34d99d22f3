"""Write a run's model for transformers or peft, or convert its checkpoint."""

import argparse
import contextlib
import sys
import warnings
from pathlib import Path

from ... import _core
from ..._language.models.export import check_destination, is_a_models_file, save
from ..._language.models.opening import KEPT_BASE, open_source
from ..._serialization.checkpoint import RUN_CHECKPOINT, convert
from ..._support.errors import InputError
from ..._support.terminal import printable

_DTYPES = {"f32": _core.float32, "bf16": _core.bfloat16, "f16": _core.float16}
_OF_A_RUN = (RUN_CHECKPOINT, KEPT_BASE, *(f"{name}.safetensors" for name in ("best", "previous", "next", "step-*")))
_OTHER_FORMATS = (".bin", ".ckpt", ".h5", ".onnx", ".pt", ".pth", ".zip")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder, or one of its checkpoints")
    add("destination", type=Path, metavar="DEST", help="a folder; or a .frge or .safetensors file for the checkpoint")
    add("--adapter", action="store_true", help="write only a LoRA run's adapter, for peft")
    add("--dtype", choices=_DTYPES, help="of the weights (default: f32, the only one that rounds nothing)")
    add("--base", metavar="MODEL", help="where a LoRA run's base model is, if it has moved")
    add("--overwrite", action="store_true", help="replace what DEST already holds")


def _is_needed_by(checkpoint: Path, file: Path) -> bool:
    with contextlib.suppress(InputError, OSError):
        return any(map(file.samefile, open_source(str(checkpoint), weights=False).paths()))
    return False


def _convert(arguments: argparse.Namespace) -> None:
    source, destination = Path(arguments.run), arguments.destination
    source = source / RUN_CHECKPOINT if source.is_dir() else source
    if given := [flag for flag in ("adapter", "dtype", "base") if getattr(arguments, flag)]:
        raise InputError(f"--{given[0]} is for a folder, and {destination} names a checkpoint file")
    if destination.exists() and destination.samefile(source):
        raise InputError(f"{destination} is the checkpoint itself: choose another name")
    in_a_run = (destination.parent / RUN_CHECKPOINT).exists() and any(map(destination.match, _OF_A_RUN))
    if in_a_run or is_a_models_file(destination) or _is_needed_by(source, destination):
        raise InputError(f"{destination} belongs to a model or a run, which this would destroy: choose another name")
    if destination.exists() and not arguments.overwrite:
        raise InputError(f"{destination} already exists: choose another name, or add --overwrite")
    for note in convert(source, destination):
        print(note)


def _write_folder(arguments: argparse.Namespace) -> None:
    destination = arguments.destination
    check_destination(destination, arguments.overwrite, "add --overwrite")
    source = open_source(arguments.run, base=arguments.base)
    if destination.exists() and any(map(destination.samefile, source.paths())):
        raise InputError(f"{destination} holds weights that this model is read from: choose another folder")
    model, dtype = source.build(_core.device("cpu"), narrow=True), _DTYPES[arguments.dtype or "f32"]
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        save(model, destination, adapter=arguments.adapter, dtype=dtype, overwrite=arguments.overwrite)
    for note in notes:
        print(printable(f"Note: {note.message}."), file=sys.stderr)


def main(arguments: argparse.Namespace) -> int:
    if arguments.destination.suffix.lower() == ".gguf":
        raise InputError("export writes no GGUF. Export a folder, and convert it with llama.cpp: see docs/models.md")
    if (suffix := arguments.destination.suffix.lower()) in _OTHER_FORMATS:
        raise InputError(f"export writes no {suffix} file. Name a folder, which transformers loads with PyTorch")
    if suffix in (".frge", ".safetensors"):
        _convert(arguments)
        print(f"Wrote {arguments.destination}.")
    else:
        _write_folder(arguments)
        print(f"Wrote {arguments.destination}, which {'peft' if arguments.adapter else 'transformers'} loads.")
    return 0
