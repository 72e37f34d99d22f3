"""The layers that hold weights. They are made with shapes alone, and `initialise` or a file gives them values."""

from typing import Any, Literal, TypeAlias

from .... import _core, nn
from ...._serialization.objects import MIGRATIONS
from ...._tensor import Tensor
from ....nn import functional as F
from ....nn._quantised import QuantisedMatrix, product

NormKind: TypeAlias = Literal["layer", "rms", "gemma"]


def unset(*shape: int) -> nn.Parameter:
    """A parameter that takes no memory, and shows as NaN if it is used before it has values."""
    return nn.Parameter(_core.full((), float("nan"), _core.float32, None).expand(shape))


def _fill(parameter: Tensor | None, value: float) -> None:
    if parameter is not None:
        parameter.data = _core.full(parameter.shape, value, _core.float32, None)


def shown_formats(layer: nn.Module) -> str:
    return "".join(f", {each.formats}" for each in layer._parameters.values() if isinstance(each, QuantisedMatrix))


class Linear(nn.Linear):
    """Its weight may be stored in 16 bits or in blocks, and the arithmetic is float32 all the same."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False, std: float = 0.02) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features, self.weight, self.std = inputs, outputs, unset(outputs, inputs), std
        self.register_parameter("bias", unset(outputs) if bias else None)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        # A pickle of the first release's, whose adapter would otherwise be lost.
        if "lora_scale" in vars(self):
            MIGRATIONS[Linear](self)

    def initialise(self) -> None:
        self.weight.data = nn.init.normal_(_core.empty(self.weight.shape, _core.float32, None), std=self.std)
        _fill(self.bias, 0)

    def forward(self, input: Tensor) -> Tensor:
        # Attribute access on a module is slow enough to show when generating.
        own: dict[str, Any] = self._parameters
        return product(input, own["weight"], own["bias"])

    def extra_repr(self) -> str:
        return super().extra_repr() + shown_formats(self)


class Embedding(nn.Module):
    """A table of vectors."""

    def __init__(self, rows: int, width: int, padding_id: int | None = None, std: float = 0.02) -> None:
        super().__init__()
        self.weight, self.std, self.padding_id = unset(rows, width), std, padding_id

    def initialise(self) -> None:
        self.weight.data = nn.init.normal_(_core.empty(self.weight.shape, _core.float32, None), std=self.std)

    def forward(self, ids: Tensor) -> Tensor:
        weight = self.weight
        return weight.rows(ids) if isinstance(weight, QuantisedMatrix) else F.embedding(ids, weight, self.padding_id)

    def extra_repr(self) -> str:
        return f"{self.weight.size(0)}, {self.weight.size(1)}{shown_formats(self)}"


class Norm(nn.Module):
    """LayerNorm, RMSNorm, or Gemma's RMSNorm, whose weight is the scale less one."""

    bias: nn.Parameter | None

    def __init__(self, size: int, eps: float, kind: NormKind = "rms", bias: bool = False) -> None:
        super().__init__()
        self.kind, self.shape, self.eps = kind, (size,), eps
        self.weight = unset(size)
        self.register_parameter("bias", unset(size) if bias else None)

    def initialise(self) -> None:
        _fill(self.weight, 0 if self.kind == "gemma" else 1)
        _fill(self.bias, 0)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if self.kind == "layer":
            return _core.layer_norm(x, self.shape, weight, self.bias, self.eps)
        return _core.rms_norm(x, self.shape, weight + 1 if self.kind == "gemma" else weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.shape[0]}, {self.kind!r}"


def widened(x: Tensor, norm: nn.Module) -> Tensor:
    """Rows of a table that is stored in 16 bits, in the type that is computed in, which is that of the norms."""
    return x.to(norm.weight.dtype) if x.dtype.itemsize == 2 else x
