"""The layers that transform each token alone."""

from collections.abc import Callable
from functools import partial

from .... import _core, nn
from ...._tensor import Tensor
from ....nn import functional as F
from .config import DecoderConfig
from .weights import Linear

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


class MLP(nn.Module):
    """A gated MLP, of the configuration's `intermediate_size` unless another is given."""

    def __init__(self, config: DecoderConfig, size: int | None = None) -> None:
        super().__init__()
        size, self.activation = size or config.intermediate_size, config.activation
        self.gate_proj = Linear(config.width, size, config.mlp_bias)
        self.up_proj = Linear(config.width, size, config.mlp_bias)
        self.down_proj = Linear(size, config.width, config.mlp_bias)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down_proj(_core.gated(self.gate_proj(x), self.up_proj(x), self.activation))
        return out
