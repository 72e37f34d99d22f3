"""Write a model for transformers, peft, llama.cpp or Ollama, or convert a run's checkpoint."""

import argparse
import contextlib
import re
import sys
import warnings
from collections import Counter
from pathlib import Path

from ... import _core
from ..._language.models.export import check_destination, is_a_models_file, save
from ..._language.models.gguf import export as gguf
from ..._language.models.opening import KEPT_BASE, open_source
from ..._language.models.source import Source
from ..._serialization.checkpoint import RUN_CHECKPOINT, convert
from ..._support.errors import InputError, MissingExtra
from ..._support.terminal import printable, size
from . import fidelity
from .shell import quoted

_DTYPES = {"f32": _core.float32, "bf16": _core.bfloat16, "f16": _core.float16}
_OF_A_RUN = (RUN_CHECKPOINT, KEPT_BASE, *(f"{name}.safetensors" for name in ("best", "previous", "next", "step-*")))
_OTHER_FORMATS = (".bin", ".ckpt", ".h5", ".onnx", ".pt", ".pth", ".zip")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="MODEL", help="a run or one of its checkpoints; or anything else that --from takes")
    add(
        "destination",
        type=Path,
        metavar="DEST",
        help="a folder; a .gguf file; or .frge or .safetensors for a checkpoint",
    )
    add("--adapter", action="store_true", help="write only a LoRA run's adapter, for peft or llama.cpp")
    add("--dtype", choices=_DTYPES, help="of a folder's weights (default: f32, the only one that rounds nothing)")
    add("--quantize", type=str.lower, choices=gguf.TYPES, help="of a .gguf file (default: what keeps all it learnt)")
    add("--no-loss", action="store_true", help="do not measure a .gguf file's loss beside the run's")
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


def _compare(source: Source, file: Path, quantize: str | None) -> bool:
    """Whether it could. The file is whole by now, so nothing here may fail the command."""
    try:
        losses = fidelity.measure(source, file)
    except (InputError, MissingExtra, OSError, MemoryError) as error:
        print(printable(f"Its loss was not measured: {error}"))
        return False
    losses.show(file)
    if losses.lost:
        cure = "leave out --quantize" if quantize in ("q4_k_m", "bf16") else "use --quantize f32"
        cure += ", or write the adapter alone with --adapter" if source.lora else ""
        print(f"{losses.lost} To keep more, {cure}.")
    return True


def _write_gguf(arguments: argparse.Namespace) -> None:
    file = arguments.destination
    if arguments.dtype:
        raise InputError(f"--dtype is for a folder. A GGUF file takes --quantize {arguments.dtype}")
    gguf.check_type(arguments.quantize, arguments.adapter)
    gguf.check_destination(file, arguments.overwrite, "add --overwrite")
    source = open_source(arguments.run, base=arguments.base)
    written, sizes = gguf.write_source(source, file, arguments.quantize, arguments.adapter), Counter[str]()
    for tensor in written.tensors:
        sizes[tensor.type_name] += tensor.nbytes
    types = ", ".join(f"{size(count)} of {name}" for name, count in sizes.most_common())
    print(printable(f"Wrote {file}, with {types}."))
    for note in written.notes:
        print(printable(f"Note: {note}."), file=sys.stderr)
    is_measured = (
        source.is_a_run and not (arguments.adapter or arguments.no_loss) and _compare(source, file, arguments.quantize)
    )
    if source.lora and arguments.quantize == "q4_k_m" and not is_measured:
        print("Note: 4 bits can round away most of what an adapter learnt. `tapegrad eval` tells.", file=sys.stderr)
    if written.modelfile:
        if written.modelfile.name != "Modelfile":
            problem = "`ollama create` needs the -f below, or it reads the Modelfile of another model"
            print(f"Note: {problem}.", file=sys.stderr)
        name = re.sub(r"[^a-z0-9_.-]+", "-", file.stem.lower()).strip(".-")[:80] or "model"
        print(printable(f"For Ollama: {quoted('ollama', 'create', name, '-f', written.modelfile)}"))


def main(arguments: argparse.Namespace) -> int:
    if arguments.destination.suffix.lower() == ".gguf":
        _write_gguf(arguments)
        return 0
    if given := [flag for flag in ("quantize", "no-loss") if getattr(arguments, flag.replace("-", "_"))]:
        raise InputError(f"--{given[0]} is for a GGUF file: give a name that ends in .gguf")
    if (suffix := arguments.destination.suffix.lower()) in _OTHER_FORMATS:
        raise InputError(f"export writes no {suffix} file. Name a folder, which transformers loads with PyTorch")
    if suffix in (".frge", ".safetensors"):
        _convert(arguments)
        print(f"Wrote {arguments.destination}.")
    else:
        _write_folder(arguments)
        print(f"Wrote {arguments.destination}, which {'peft' if arguments.adapter else 'transformers'} loads.")
    return 0
