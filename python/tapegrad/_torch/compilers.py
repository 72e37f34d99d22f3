"""What code says to PyTorch's compilers and tracers. None of them runs here, so a marked function stays as it is."""

import contextlib
import enum
import typing
from typing import Any

from .stubs import returning


def _unchanged(fn: object = None, *args: object, **options: object) -> Any:
    return _unchanged if fn is None else fn


def _marks(names: str) -> dict[str, Any]:
    """Decorators, with or without options."""
    return dict.fromkeys(names.split(), _unchanged)


class _BroadcastingList(list[Any]):
    """The annotation for a number or a list of them."""


class DispatchKeySet(frozenset[enum.Enum]):
    """torchvision builds one as it is imported."""

    def __new__(cls, key: enum.Enum) -> typing.Self:
        return super().__new__(cls, [key])


_COMPILER = (
    _marks("allow_in_graph assume_constant_result disable")
    | returning(False, "is_compiling")
    | returning(None, "reset")
)

COMPILERS: dict[str, dict[str, Any]] = {
    "torch._C": {
        "DispatchKey": enum.Enum("DispatchKey", "AutocastCPU AutocastCUDA AutocastXPU"),
        "DispatchKeySet": DispatchKeySet,
        **returning(None, "_get_tracing_state _log_api_usage_once"),
    },
    "torch.compiler": _COMPILER
    | returning(False, "is_dynamo_compiling is_exporting")
    | returning(None, "cudagraph_mark_step_begin"),
    "torch._dynamo": _COMPILER | returning(None, "graph_break mark_dynamic mark_static mark_static_address"),
    # Under `vmap`, indexing by a mapped number needs no help.
    "torch._dynamo._trace_wrapped_higher_order_op": {"TransformGetItemToIndex": contextlib.nullcontext},
    "torch._dynamo.config": {"cache_size_limit": 8, "capture_scalar_outputs": False},
    "torch._dynamo.eval_frame": returning(False, "is_dynamo_supported"),
    "torch._dynamo.utils": returning(False, "is_compile_supported"),
    "torch._inductor": {},
    "torch._inductor.config": {},
    "torch.fx": _marks("wrap"),
    "torch.fx.graph_module": {"_USER_PRESERVED_ATTRIBUTES_KEY": "_user_preserved_attributes"},
    "torch.jit": {
        "Final": typing.Final,
        "annotate": lambda the_type, the_value: the_value,
        **_marks("script script_if_tracing _script_if_tracing export ignore unused interface _overload_method"),
        **returning(False, "is_scripting is_tracing"),
    },
    "torch.jit.annotations": {
        **{name: getattr(typing, name) for name in ("Dict", "List", "Optional", "Tuple")},
        **dict.fromkeys(("BroadcastingList1", "BroadcastingList2", "BroadcastingList3"), _BroadcastingList),
    },
    "torch.nn.attention.flex_attention": {"_DEFAULT_SPARSE_BLOCK_SIZE": 128},
    "torch.onnx": returning(None, "register_custom_op_symbolic"),
    "torch.onnx.symbolic_helper": {"parse_args": lambda *descriptions: _unchanged},
}
