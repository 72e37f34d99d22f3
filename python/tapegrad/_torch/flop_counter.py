"""`torch.utils.flop_counter`, over the profiler. Lightning's summary of a model uses it."""

from collections import Counter, defaultdict
from typing import Any, Self

from .._tensor import Tensor
from ..nn import Module
from ..nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from ..profiler import profile, record_function

_REGION = "module: "
_NOT_ON_META = "FlopCounterMode: tapegrad counts ops as they run, so not on the meta device"


class FlopCounterMode:
    """Counts the floating-point operations of the products, convolutions and attention that run inside it.

    The counts are by op, under "Global" and under the path of each module whose forward pass they were part of.
    """

    def __init__(self, mods: object = None, depth: int = 2, display: bool = True, custom_mapping: Any = None) -> None:
        if custom_mapping:
            raise NotImplementedError("FlopCounterMode: tapegrad does not support custom_mapping")
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._profile: profile | None = None

    def get_total_flops(self) -> int:
        """The count of all the ops."""
        self._catch_up()
        return self.flop_counts["Global"].total()

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """For each module, the count of each op."""
        self._catch_up()
        return {path: dict(counts) for path, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        """A line for each module, down to that depth."""
        self._catch_up()
        shown = [path for path in sorted(self.flop_counts) if path.count(".") < (depth or self.depth)]
        width = max(map(len, shown), default=0)
        return "\n".join(f"{path:{width}}  {self.flop_counts[path].total():>18,}" for path in shown)

    def _open(self, module: Module, args: tuple[object, ...]) -> None:
        if module not in self._paths:
            for path, each in module.named_modules(prefix=type(module).__name__):
                self._paths.setdefault(each, path)
        self._regions.append(record_function(_REGION + self._paths[module]))
        self._regions[-1].__enter__()
        if any(isinstance(each, Tensor) and each.is_meta for each in (*args, *module.parameters(recurse=False))):
            raise NotImplementedError(_NOT_ON_META)

    def _close(self, module: Module, args: object, output: object) -> None:
        self._regions.pop().__exit__(None, None, None)

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._paths: dict[Module, str] = {}
        self._regions: list[record_function] = []
        self._profile = profile(record_shapes=True, with_flops=True).__enter__()
        self._hooks = (
            register_module_forward_pre_hook(self._open),
            register_module_forward_hook(self._close, always_call=True),
        )
        return self

    def __exit__(self, *exception: Any) -> None:
        for hook in self._hooks:
            hook.remove()
        self._count(*exception)
        if self.display:
            print(self.get_table())

    def _catch_up(self) -> None:
        """A profile has its events only once it ends, so a reading inside the `with` starts another."""
        if self._profile is None:
            return
        if self._regions:
            raise RuntimeError("FlopCounterMode: the counts cannot be read during a module's forward pass")
        self._count(None, None, None)
        self._profile = profile(record_shapes=True, with_flops=True).__enter__()

    def _count(self, *exception: Any) -> None:
        ended, self._profile = self._profile, None
        assert ended is not None
        ended.__exit__(*exception)
        for event in ended.events():
            # A product of matrices that have elements counts for nothing only if it did not run.
            matrices = [shape for shape in event.input_shapes or () if len(shape) > 1 and all(shape)]
            is_product = event.name in ("matmul", "linear") and len(matrices) > 1
            if is_product and not event.total_flops and exception[0] is None:
                raise NotImplementedError(_NOT_ON_META)
            paths, outer = {"Global"}, event.cpu_parent
            while event.flops and outer is not None:
                if outer.name.startswith(_REGION):
                    paths.add(outer.name.removeprefix(_REGION))
                outer = outer.cpu_parent
            for path in paths if event.flops else ():
                self.flop_counts[path][event.name] += event.flops
