"""The older names under `torch.cuda.amp` and `torch.cpu.amp`, which take no device."""

import functools
from typing import Any

from .. import _core, amp


def amp_for(device: str) -> dict[str, Any]:
    class autocast(amp.autocast):
        def __init__(self, enabled: bool = True, dtype: _core.dtype | None = None, cache_enabled: bool = True) -> None:
            super().__init__(device, dtype, enabled, cache_enabled)

    class GradScaler(amp.GradScaler):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(device, *args, **kwargs)

        def __reduce__(self) -> tuple[Any, ...]:
            return functools.partial(amp.GradScaler, enabled=False), (), vars(self)

    decorators = {
        each.__name__: functools.partial(each, device_type=device) for each in (amp.custom_fwd, amp.custom_bwd)
    }
    return {"autocast": autocast, "GradScaler": GradScaler, **decorators}
