"""The ways to a derivative that a gradient is checked against, from the most exact to the most widely usable."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _core
from .._tensor import Tensor
from . import _complex_step
from ._probe import Array, Probe, as_array, as_tensor, as_tensor_like


class Tolerance(NamedTuple):
    absolute: float
    relative: float


class _Precision(NamedTuple):
    """What a gradient computed in one dtype may be off by; the step and the error of differences taken in it."""

    gradient: Tolerance
    step: float
    differences: Tolerance


_PRECISIONS = {
    _core.float64: _Precision(Tolerance(1e-8, 1e-6), 1e-6, Tolerance(1e-5, 1e-4)),
    _core.float32: _Precision(Tolerance(1e-5, 1e-4), 2.0**-8, Tolerance(1e-2, 1e-2)),
    _core.float16: _Precision(Tolerance(5e-3, 1e-2), 2.0**-4, Tolerance(1e-1, 1e-1)),
    _core.bfloat16: _Precision(Tolerance(3e-2, 5e-2), 2.0**-3, Tolerance(2e-1, 2e-1)),
}


def precision_of(tensors: Sequence[Tensor]) -> _Precision:
    """That of the narrowest."""
    return max(_PRECISIONS[tensor.dtype] for tensor in tensors)


class Reference:
    """Derivatives of some of a probe's outputs, as one flat array. It raises where its method does not work."""

    name: str
    error = Tolerance(0.0, 0.0)

    def __init__(self, probe: Probe, outputs: dict[int, Tensor]) -> None:
        self.probe, self.outputs = probe, outputs

    def place(self, tensor: Tensor) -> Tensor:
        """What stands for a tensor that is not varied."""
        return tensor

    def along(self, position: int, direction: Array) -> Array:
        raise NotImplementedError


class ComplexStep(Reference):
    name = "the complex step"

    def __init__(self, probe: Probe, outputs: dict[int, Tensor], dependent: set[int]) -> None:
        super().__init__(probe, outputs)
        self._dependent = dependent

    def place(self, tensor: Tensor) -> Tensor:
        return tensor.cpu()

    def along(self, position: int, direction: Array) -> Array:
        slopes, parts = _complex_step.derivatives(self.probe, position, direction), []
        for index, output in self.outputs.items():
            slope = slopes[index]
            if slope is None and index in self._dependent:
                raise NotImplementedError(f"output {index} came back real, although it has a gradient")
            parts.append(np.zeros(output.numel()) if slope is None else slope)
        return np.concatenate(parts)


class Differences(Reference):
    """Central differences on the inputs' own device, in their own dtype."""

    name = "central differences in the inputs' own precision"

    def __init__(self, probe: Probe, outputs: dict[int, Tensor], step: float | None) -> None:
        super().__init__(probe, outputs)
        self._step, self._precision = step, self._working_precision()
        self.error = self._precision.differences

    def _working_precision(self) -> _Precision:
        return precision_of([*self.probe.varied, *self.outputs.values()])

    def _input(self, values: Array, like: Tensor) -> Tensor:
        return as_tensor_like(values, like)

    def _output(self, output: Tensor) -> Array:
        return as_array(output)

    def _values(self, position: int, shift: Array) -> Array:
        points = [point + shift if at == position else point for at, point in enumerate(self.probe.point)]
        # Recorded, since the function may take gradients itself.
        found = self.probe.evaluate(list(map(self._input, points, self.probe.varied)), recorded=True)
        return np.concatenate([self._output(found[index]) for index in self.outputs])

    def along(self, position: int, direction: Array) -> Array:
        size = float(np.abs(self.probe.point[position][direction != 0]).max(initial=1.0))
        step = self._precision.step * size if self._step is None else self._step
        with np.errstate(invalid="ignore"):
            return (self._values(position, step * direction) - self._values(position, -step * direction)) / (2 * step)


class WideDifferences(Differences):
    name = "central differences in float64"

    def place(self, tensor: Tensor) -> Tensor:
        return tensor.cpu().double() if tensor.is_floating_point() else tensor.cpu()

    def _working_precision(self) -> _Precision:
        return _PRECISIONS[_core.float64]

    def _input(self, values: Array, like: Tensor) -> Tensor:
        return as_tensor(values, like)

    def _output(self, output: Tensor) -> Array:
        if output.dtype is not _core.float64:
            raise NotImplementedError(f"an output came back as {output.dtype._name}")
        return as_array(output)
