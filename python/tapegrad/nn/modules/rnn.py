"""Recurrent layers, and their single steps."""

from __future__ import annotations

import functools
import itertools
import numbers
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

from ... import _core
from ..._tensor import Tensor, modes
from ..._tensor.arguments import DeviceLike, DTypeLike, dtypes_differ
from ..._tensor.ops.creation import empty
from ..._tensor.ops.shapes import cat, stack
from ...amp import autocast
from ...autograd._nested import map_tensors
from .. import functional as F
from .. import init
from ..parameter import Parameter
from ..utils.rnn import PackedSequence, _batch_sizes
from .module import Module

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

# The hidden state, followed in an LSTM by the cell state.
_State: TypeAlias = tuple[Tensor, ...]

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "LSTM": 4, "GRU": 3}


def _plain_mode(nonlinearity: str, error: type[Exception]) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise error(f'the nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
    return f"RNN_{nonlinearity.upper()}"


def _order(suffix: str) -> int:
    return -1 if suffix.endswith("reverse") else 1


def _floats_as(dtype: _core.dtype, tensor: Tensor) -> Tensor:
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


def _reordered(state: _State, order: Tensor | None) -> _State:
    return state if order is None else tuple(part.index_select(1, order) for part in state)


class _Recurrent(Module):
    """What layers and cells share."""

    input_size: int
    hidden_size: int
    # The settings that the repr shows where they differ from these.
    _DEFAULTS: tuple[tuple[str, object], ...]

    def reset_parameters(self) -> None:
        """Draws every parameter again, uniformly within 1 / sqrt(hidden_size)."""
        bound = self.hidden_size**-0.5 if self.hidden_size else 0.0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        values = ((name, getattr(self, name, default), default) for name, default in self._DEFAULTS)
        changed = [f"{name}={value}" for name, value, default in values if value != default]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])

    def _check_input(self, input: Tensor, rank: int) -> None:
        """`rank` counts the batch dimension, which may be missing."""
        name = type(self).__name__
        if not isinstance(input, Tensor):
            raise TypeError(f"{name}: the input must be a tensor, not {type(input).__name__}")
        if input.ndim not in (rank - 1, rank):
            raise ValueError(f"{name}: the input must be {rank - 1}-d or {rank}-d, but is {input._shape}")
        if input.size(-1) != self.input_size:
            raise RuntimeError(f"{name}: the input must end in input_size, {self.input_size}, but is {input._shape}")

    def _initial_state(self, input: Tensor, hx: Any, shapes: Sequence[tuple[int, ...]]) -> _State:
        """`hx` with its shapes checked, or zeros."""
        if hx is None:
            return tuple(input.new_zeros(shape) for shape in shapes)
        state = (hx,) if isinstance(hx, Tensor) and len(shapes) == 1 else tuple(hx)
        found = [part._shape for part in state]
        if found != list(shapes):
            raise RuntimeError(
                f"{type(self).__name__}: for an input of shape {input._shape}, the hidden state must be "
                f"{' and '.join(map(str, shapes))}, but is {' and '.join(map(str, found))}"
            )
        return state


def _check_settings(mode: str, sizes: dict[str, int], flags: dict[str, bool], dropout: float, proj_size: int) -> None:
    if mode not in _GATES:
        raise ValueError(f"the mode must be one of {', '.join(_GATES)}, not {mode!r}")
    for name, size in sizes.items():
        if not isinstance(size, numbers.Integral):
            raise TypeError(f"{name} must be an int, not {type(size).__name__}")
        if size <= 0:
            raise ValueError(f"{name} must be positive, but is {size}")
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"{name} must be a bool, not {type(flag).__name__}")
    if isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= float(dropout) <= 1:
        raise ValueError(f"dropout must be a probability from 0 to 1, but is {dropout!r}")
    if proj_size and mode != "LSTM":
        raise ValueError("only an LSTM takes proj_size")
    if not 0 <= proj_size < sizes["hidden_size"]:
        raise ValueError(f"proj_size must be from 0 to less than hidden_size, {sizes['hidden_size']}, not {proj_size}")


class RNNBase(_Recurrent):
    """Layers of one kind of step, each run over a whole sequence in one direction or both."""

    _DEFAULTS = (
        ("proj_size", 0),
        ("num_layers", 1),
        ("bias", True),
        ("batch_first", False),
        ("dropout", 0),
        ("bidirectional", False),
    )

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        sizes = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
        _check_settings(mode, sizes, {"bias": bias, "batch_first": batch_first}, dropout, proj_size)
        if dropout and num_layers == 1:
            warnings.warn(f"dropout={dropout} has no effect with num_layers=1: it acts between layers", stacklevel=3)
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        gates, output_size = _GATES[mode] * hidden_size, proj_size or hidden_size
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (gates, output_size * len(suffixes) if layer else input_size),
                "weight_hh": (gates, output_size),
            }
            if bias:
                shapes.update(bias_ih=(gates,), bias_hh=(gates,))
            if proj_size:
                shapes.update(weight_hr=(proj_size, hidden_size))
            for suffix in suffixes:
                self._all_weights.append([name + suffix for name in shapes])
                for name, shape in shapes.items():
                    self.register_parameter(name + suffix, Parameter(empty(shape, dtype=dtype, device=device)))
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        """What a layer's parameter names end in, for each direction."""
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing: no kernel needs the weights in one buffer."""

    def _weight(self, name: str, suffix: str) -> Any:
        """None for a bias or a projection that the layers do not have."""
        return getattr(self, name + suffix, None)

    def _recur(self, from_inputs: Tensor, state: _State, suffix: str) -> tuple[Tensor, _State]:
        """The outputs and the last state, from the projected inputs as (time, batch, gates)."""
        weight, bias, projection = (self._weight(name, suffix) for name in ("weight_hh", "bias_hh", "weight_hr"))
        order, outputs = _order(suffix), []
        if projection is None and len(from_inputs) > 1:
            hidden, *cell = _core.recurrence(self.mode, from_inputs, state, weight, bias, order < 0)
            return hidden, (hidden[0 if order < 0 else -1], *cell)
        for from_input in from_inputs.unbind(0)[::order]:
            hidden, *cell = _core.recurrent_step(self.mode, from_input, F.linear(state[0], weight, bias), state)
            state = (hidden if projection is None else F.linear(hidden, projection), *cell)
            outputs.append(state[0])
        return stack(outputs[::order]), state

    def _recur_packed(self, from_inputs: Tensor, state: _State, suffix: str, sizes: list[int]) -> tuple[Tensor, _State]:
        """Steps that have the same number of rows go together, as a padded batch."""
        shapes = [(len(list(steps)), rows) for rows, steps in itertools.groupby(sizes)]
        stretches = zip(from_inputs.split([steps * rows for steps, rows in shapes]), shapes, strict=True)
        order, outputs = _order(suffix), []
        for stretch, (steps, rows) in list(stretches)[::order]:
            waiting: _State = ()
            # Sequences that have ended, or that in reverse have not begun, keep their state.
            if rows < len(state[0]):
                state, waiting = tuple(part[:rows] for part in state), tuple(part[rows:] for part in state)
            output, state = self._recur(stretch.unflatten(0, (steps, rows)), state, suffix)
            outputs.append(output.flatten(0, 1))
            if waiting:
                state = tuple(cat(parts) for parts in zip(state, waiting, strict=True))
        return cat(outputs[::order]), state

    def _sweep(self, sequence: Tensor, state: _State, suffix: str, sizes: list[int] | None) -> tuple[Tensor, _State]:
        """One layer in one direction: its output at every step, and its last state."""
        from_inputs = F.linear(sequence, self._weight("weight_ih", suffix), self._weight("bias_ih", suffix))
        if sizes is None:
            return self._recur(from_inputs, state, suffix)
        return self._recur_packed(from_inputs, state, suffix, sizes)

    def _layers(self, input: Tensor, initial: _State, sizes: list[int] | None = None) -> tuple[Tensor, _State]:
        """The input is (time, batch, features), or packed with so many rows at each step."""
        starts, ends = zip(*(part.unbind(0) for part in initial), strict=True), []
        for layer in range(self.num_layers):
            if layer:
                input = F.dropout(input, self.dropout, self.training)
            sweeps = [self._sweep(input, next(starts), suffix, sizes) for suffix in self._suffixes(layer)]
            input = cat([output for output, _ in sweeps], -1) if self.bidirectional else sweeps[0][0]
            ends += [state for _, state in sweeps]
        return input, tuple(stack(parts) for parts in zip(*ends, strict=True))

    def _start(self, input: Tensor, hx: Any, batch: Sequence[int]) -> _State:
        """Every layer's first state, for an input whose dtype fits the weights."""
        name, weight = type(self).__name__, self.weight_ih_l0
        # The complex step's values promote the weights that they meet.
        if dtypes_differ(input, weight):
            raise ValueError(f"{name}: the input is {input.dtype._name}, but the weights are {weight.dtype._name}")
        sizes = [self.proj_size or self.hidden_size, *([self.hidden_size] if self.mode == "LSTM" else [])]
        return self._initial_state(input, hx, [(len(self._all_weights), *batch, size) for size in sizes])

    def _run_padded(self, input: Tensor, hx: Any) -> tuple[Tensor, _State]:
        self._check_input(input, 3)
        name, time = type(self).__name__, 1 if self.batch_first and input.ndim == 3 else 0
        if input.size(time) == 0:
            raise RuntimeError(f"{name}: the sequence must have at least one step, but the input is {input._shape}")
        if input.ndim == 2:
            initial = tuple(part.unsqueeze(1) for part in self._start(input, hx, []))
            output, last = self._layers(input.unsqueeze(1), initial)
            return output.squeeze(1), tuple(part.squeeze(1) for part in last)
        initial = self._start(input, hx, [input.size(1 - time)])
        if not time:
            return self._layers(input, initial)
        output, last = self._layers(input.transpose(0, 1), initial)
        # Programs rely on being able to view() these, though PyTorch's are transposed too.
        is_viewable = self.bidirectional or self.proj_size or self.mode.startswith("RNN")
        return output.transpose(0, 1).contiguous() if is_viewable else output.transpose(0, 1), last

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, _State]:
        name = type(self).__name__
        if input.data.ndim != 2:
            raise RuntimeError(f"{name}: packed data must be 2-d, but is {input.data._shape}")
        self._check_input(input.data, 2)
        sizes = _batch_sizes(name, input)
        initial = _reordered(self._start(input.data, hx, sizes[:1]), input.sorted_indices)
        output, last = self._layers(input.data, initial, sizes)
        return input._replace(data=output), _reordered(last, input.unsorted_indices)

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at every step, and each layer's last state: for an LSTM, a (hidden, cell) pair.

        A packed input gives a packed output, and each sequence's state at its own end.
        """
        weight = self.weight_ih_l0
        if (half := modes.settings.autocast.get(modes.kind_of(weight.device))) and weight.dtype.itemsize <= 4:
            # The state keeps the weights' precision from step to step.
            with autocast(weight.device.type, enabled=False):
                results = RNNBase.forward(self, *map_tensors(functools.partial(_floats_as, weight.dtype), (input, hx)))
            lowered: tuple[Any, Any] = map_tensors(functools.partial(_floats_as, half), results)
            return lowered
        output, last = self._run_packed(input, hx) if isinstance(input, PackedSequence) else self._run_padded(input, hx)
        return output, last if self.mode == "LSTM" else last[0]


class RNN(RNNBase):
    """Elman's network: h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh).

    >>> output, hidden = nn.RNN(3, 8)(tg.ones(5, 2, 3))
    >>> output.shape, hidden.shape
    (tapegrad.Size([5, 2, 8]), tapegrad.Size([1, 2, 8]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        layout = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(_plain_mode(nonlinearity, ValueError), input_size, hidden_size, *layout, device, dtype)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory, over (time, batch, features) unless `batch_first`. Its state is (hidden, cell).

    >>> output, (hidden, cell) = nn.LSTM(3, 8, num_layers=4, batch_first=True)(tg.ones(2, 5, 3))
    >>> output.shape, hidden.shape
    (tapegrad.Size([2, 5, 8]), tapegrad.Size([4, 2, 8]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        layout = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("LSTM", input_size, hidden_size, *layout, device, dtype)


class GRU(RNNBase):
    """Gated recurrent units, over (time, batch, features) unless `batch_first`.

    >>> output, hidden = nn.GRU(3, 8, bidirectional=True)(tg.ones(5, 1, 3))
    >>> output.shape, hidden.shape
    (tapegrad.Size([5, 1, 16]), tapegrad.Size([2, 1, 8]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        layout = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("GRU", input_size, hidden_size, *layout, device, dtype)


class RNNCellBase(_Recurrent):
    """The parameters of one recurrent step with `num_chunks` gates."""

    _DEFAULTS = (("bias", True), ("nonlinearity", "tanh"))

    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = num_chunks * hidden_size
        self.weight_ih = Parameter(empty(gates, input_size, dtype=dtype, device=device))
        self.weight_hh = Parameter(empty(gates, hidden_size, dtype=dtype, device=device))
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, Parameter(empty(gates, dtype=dtype, device=device)) if bias else None)
        self.reset_parameters()

    def _step(self, mode: str, input: Tensor, hx: Any) -> _State:
        self._check_input(input, 2)
        state = self._initial_state(input, hx, [(*input._shape[:-1], self.hidden_size)] * (2 if mode == "LSTM" else 1))
        from_input = F.linear(input, self.weight_ih, self.bias_ih)
        return tuple(_core.recurrent_step(mode, from_input, F.linear(state[0], self.weight_hh, self.bias_hh), state))


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_plain_mode(self.nonlinearity, RuntimeError), input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`, from and to a (hidden, cell) pair.

    >>> step, state = nn.LSTMCell(3, 8), None
    >>> for x in tg.ones(5, 2, 3):
    ...     state = step(x, state)
    >>> state[0].shape
    tapegrad.Size([2, 8])
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        hidden, cell = self._step("LSTM", input, hx)
        return hidden, cell


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, hx)[0]
