"""A short causal convolution along the sequence, of each channel by itself."""

from .... import _core, nn
from ...._tensor import Tensor
from ..layout import State
from .weights import unset


class ShortConvolution(nn.Module):
    """A `Step` over (batch, time, channels), whose state is the last inputs that later outputs still read."""

    bias: nn.Parameter | None

    def __init__(self, channels: int, taps: int, bias: bool = False) -> None:
        super().__init__()
        self.weight = unset(channels, 1, taps)
        self.register_parameter("bias", unset(channels) if bias else None)

    def forward(self, state: State | None, x: Tensor) -> tuple[Tensor, State]:
        taps, time = self.weight.to(x.dtype).permute(2, 1, 0).contiguous().unbind(0), x.size(1)
        reach = len(taps) - 1
        seen = _core.pad(x, (0, reach, 0), (0, 0, 0), 0) if state is None else _core.cat([*state, x], 1)
        output = seen.narrow(1, 0, time) * taps[0]
        for start in range(1, len(taps)):
            output = output.addcmul(seen.narrow(1, start, time), taps[start])
        # A view would keep the whole sequence alive.
        tail = seen.narrow(1, time, reach).clone()
        return output if self.bias is None else output + self.bias, (tail,)

    def extra_repr(self) -> str:
        return f"{self.weight.size(0)}, {self.weight.size(2)}"
