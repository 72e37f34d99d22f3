"""What a checkpoint holds, whatever its format. Its tensors are live ones, or still in their file."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from ... import _core
from ..._tensor import Tensor
from ..header_json import check_json
from .errors import DamagedCheckpointError, blaming

Values = TypeVar("Values", Tensor, _core.Stored)
# A value as `nodes.encode` gives it: JSON, which refers to tensors by name.
Node: TypeAlias = Any


class Remote(NamedTuple):
    """A tensor that another process holds. `fetch(first, count)` gives some of its elements, as they are written."""

    shape: tuple[int, ...]
    dtype: _core.dtype
    fetch: Callable[[int, int], Tensor]


@dataclass
class OptimizerState:
    """Any optimizer's state dict. Each parameter's part is apart from the rest, so that it can be read alone."""

    kind: str
    # The name of the parameter at each position, or None for one outside the model.
    parameters: list[str | None]
    state: dict[int, Node]
    rest: Node


@dataclass
class Moments(Generic[Values]):
    """AdamW's state as FRGE has it: one row, which only the optimizer's own shapes can divide."""

    step: int
    entries: int
    row: Values


@dataclass
class SchedulerState:
    kind: str
    state: Node


@dataclass
class Contents(Generic[Values]):
    path: str
    step: int
    generator: int
    config_text: str
    parameters: dict[str, Values]
    buffers: dict[str, Values] = field(default_factory=dict)
    # The other names of a tied tensor, and the one that it is stored under.
    tied: dict[str, str] = field(default_factory=dict)
    trainable_only: bool = False
    # The entries of the model's state dict that are not tensors.
    extra_state: dict[str, Node] = field(default_factory=dict)
    optimizer: OptimizerState | Moments[Values] | None = None
    # The optimizer's parameters that are not the model's, such as a loss's, by their positions in it.
    outside: dict[int, Values] = field(default_factory=dict)
    scheduler: SchedulerState | None = None
    # What the trainer keeps of local steps. `load` has no use for it.
    rounds: Node = None
    # Those that the nodes refer to.
    tensors: dict[str, Values] = field(default_factory=dict)
    check_data: Callable[[], None] | None = None

    @functools.cached_property
    def config(self) -> Any:
        with blaming(self.path, DamagedCheckpointError):
            check_json(self.config_text)
        with blaming(self.path, DamagedCheckpointError, "its configuration is not JSON: "):
            return json.loads(self.config_text or "null")

    def rename(self, names: Mapping[str, str]) -> None:
        """Changes the names of these parameters, wherever they are."""
        self.parameters = {names.get(name, name): values for name, values in self.parameters.items()}
        if isinstance(saved := self.optimizer, OptimizerState):
            saved.parameters = [name and names.get(name, name) for name in saved.parameters]

    def verify(self) -> None:
        """Checks the configuration and, if the format has a checksum, every byte."""
        _ = self.config
        if self.check_data is not None:
            with blaming(self.path, DamagedCheckpointError):
                self.check_data()
