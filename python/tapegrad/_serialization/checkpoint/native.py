"""The native format: plain safetensors with checksums, whose metadata says what each tensor is."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from ... import _core
from ..._tensor import Tensor
from ..header_json import check_json, parse_json
from .contents import Contents, Moments, OptimizerState, Remote, SchedulerState, Values
from .errors import CheckpointError, listed

FORMAT_VERSION = 1
VERSION_KEY = "tapegrad.checkpoint.version"
_CONFIG_KEY = "tapegrad.checkpoint.config"
_STATE_KEY = "tapegrad.checkpoint.state"
_MOMENTS = "optimizer.moments"

_T = TypeVar("_T")


def check_readable(path: str, *texts: str) -> None:
    try:
        for text in texts:
            check_json(text)
    except ValueError as error:
        raise CheckpointError(f"cannot write {path}: {error}. Keep them in a tensor") from None


def write(path: str, contents: Contents[Values], others: Mapping[str, Tensor | Remote] | None = None) -> None:
    """`others` are further tensors that its nodes refer to."""
    tensors: dict[str, Tensor | _core.Stored | Remote] = {**contents.tensors, **(others or {})}
    tensors |= {f"model.{name}": values for name, values in (contents.parameters | contents.buffers).items()}
    state: dict[str, Any] = {
        "step": contents.step,
        "generator": contents.generator,
        "parameters": list(contents.parameters),
        "buffers": list(contents.buffers),
        "tied": contents.tied,
        "trainable_only": contents.trainable_only,
        "extra_state": contents.extra_state,
    }
    if isinstance(contents.optimizer, Moments):
        state["moments"] = {"step": contents.optimizer.step, "entries": contents.optimizer.entries}
        tensors[_MOMENTS] = contents.optimizer.row
    elif contents.optimizer is not None:
        state["optimizer"] = vars(contents.optimizer)
    if contents.outside:
        state["outside"] = list(contents.outside)
        tensors |= {f"outside.{position}": values for position, values in contents.outside.items()}
    if contents.scheduler is not None:
        state["scheduler"] = vars(contents.scheduler)
    if contents.rounds is not None:
        state["rounds"] = contents.rounds
    metadata = {
        # Readers of PyTorch's weights look for "format".
        "format": "pt",
        VERSION_KEY: str(FORMAT_VERSION),
        _CONFIG_KEY: contents.config_text,
        _STATE_KEY: json.dumps(state, separators=(",", ":")),
    }
    check_readable(path, metadata[_CONFIG_KEY], metadata[_STATE_KEY])
    try:
        _core.save_safetensors_with_checksums(path, tensors, metadata)
    except ValueError as error:
        raise CheckpointError(str(error)) from None


def is_checkpoint(file: _core.OpenTensorFile) -> bool:
    return VERSION_KEY in file.metadata


def _typed(value: object, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise ValueError(f"its header has a {type(value).__name__} in the place of a {kind.__name__}")
    return value


def _integer(value: object, least: int, limit: int) -> int:
    if not least <= (number := _typed(value, int)) < limit:
        raise ValueError("its header has a number that is out of range")
    return number


def optimizer_from(saved: dict[str, Any]) -> OptimizerState:
    names = [None if name is None else _typed(name, str) for name in _typed(saved["parameters"], list)]
    state = {_integer(int(position), 0, len(names)): node for position, node in saved["state"].items()}
    return OptimizerState(_typed(saved["kind"], str), names, state, saved["rest"])


def _moments(saved: dict[str, Any], row: _core.Stored) -> Moments[_core.Stored]:
    if row.dtype is not _core.float32 or len(row.shape) != 1:
        raise ValueError("its moments are not a row of float32")
    return Moments(_integer(saved["step"], 0, 2**63), _integer(saved["entries"], 1, 2**32), row)


def read(path: str, file: _core.OpenTensorFile) -> Contents[_core.Stored]:
    metadata = file.metadata
    if VERSION_KEY not in metadata:
        raise CheckpointError(
            f"cannot load {path}: it is a safetensors file, but not a checkpoint. tapegrad.load reads its tensors"
        )
    if (version := _integer(int(metadata[VERSION_KEY]), 1, 2**32)) > FORMAT_VERSION:
        raise CheckpointError(f"cannot load {path}: its format is version {version}, so it needs a newer tapegrad")
    if not file.has_checksums:
        raise ValueError("its checksums are missing: it is damaged, or another tool has rewritten it")
    tensors = file.tensors
    if unknown := [name for name, stored in tensors.items() if stored.dtype is None]:
        raise ValueError(f"tapegrad does not have the type of {listed(unknown)}")
    state = _typed(parse_json(metadata[_STATE_KEY]), dict)

    def weights(key: str) -> dict[str, _core.Stored]:
        return {_typed(name, str): tensors.pop(f"model.{name}") for name in _typed(state[key], list)}

    contents = Contents(
        path,
        _integer(state["step"], -(2**63), 2**63),
        _integer(state["generator"], 0, 2**64),
        metadata[_CONFIG_KEY],
        weights("parameters"),
        weights("buffers"),
        _typed(state["tied"], dict),
        _typed(state["trainable_only"], bool),
        _typed(state["extra_state"], dict),
        rounds=state.get("rounds"),
        tensors=tensors,
        check_data=file.verify,
    )
    stored_names = contents.parameters.keys() | contents.buffers.keys()
    if not stored_names.issuperset(contents.tied.values()) or not stored_names.isdisjoint(contents.tied):
        raise ValueError("its ties do not match its tensors")
    if "moments" in state:
        contents.optimizer = _moments(state["moments"], tensors.pop(_MOMENTS))
    elif "optimizer" in state:
        contents.optimizer = optimizer_from(state["optimizer"])
        positions = (_integer(each, 0, len(contents.optimizer.parameters)) for each in state.get("outside", ()))
        contents.outside = {position: tensors.pop(f"outside.{position}") for position in positions}
    if "scheduler" in state:
        contents.scheduler = SchedulerState(_typed(state["scheduler"]["kind"], str), state["scheduler"]["state"])
    return contents
