"""The names that libraries import and tapegrad lacks. Each can be imported, subclassed and compared, but not used.

Libraries choose their path by `hasattr`, so a name belongs here only if some library fails without it on a path that
does not use it. One with a capital letter is a class, as are `_CONTEXT_MANAGERS`, and any other is a function.
"""

import functools
from typing import Any, NoReturn

# For each part of PyTorch, its modules and their names.
_TABLE: dict[str, dict[str, str]] = {
    "graph capture": {
        "torch": "SymBool SymFloat SymInt",
        "torch._subclasses": "FakeTensor FakeTensorMode",
        "torch._subclasses.fake_tensor": "FakeTensor FakeTensorMode",
        "torch.export": "Dim ExportedProgram export load save",
        "torch.fx": "Graph GraphModule Interpreter Node Proxy Tracer symbolic_trace",
        "torch.fx._pytree": "register_pytree_flatten_spec tree_flatten_spec",
        "torch.fx.experimental.symbolic_shapes": "GuardOnDataDependentSymNode",
        "torch.fx.graph_module": "GraphModule _CodeOnlyModule _copy_attr",
        "torch.fx.node": "Node Target",
        "torch.fx.proxy": "Proxy",
    },
    "compiler": {
        "torch._dynamo": "OptimizedModule",
        "torch._dynamo.eval_frame": "OptimizedModule",
        "torch._higher_order_ops.associative_scan": "associative_scan",
    },
    "TorchScript": {
        "torch": "ScriptModule",
        "torch._C": "Graph Value",
        "torch.jit": "RecursiveScriptModule ScriptFunction ScriptModule freeze load save trace trace_module",
    },
    "ONNX export": {
        "torch.onnx": "ONNXProgram",
        "torch.onnx.symbolic_opset11": "select squeeze unsqueeze",
    },
    "C++ dispatcher": {
        "torch": "PyTorchFileReader",
        "torch._C": "_ExcludeDispatchKeyGuard _TensorMeta",
        "torch._custom_ops": "get_ctx",
        "torch.library": "Library",
        "torch.utils.cpp_extension": "load load_inline",
    },
    "modes that intercept every op": {
        "torch.overrides": "TorchFunctionMode",
        "torch.utils._python_dispatch": "TorchDispatchMode",
    },
    "quantisation of PyTorch's kind": {
        "torch.ao.quantization": "DeQuantStub QConfig QuantStub convert fuse_modules fuse_modules_qat prepare "
        "prepare_qat quantize_dynamic",
        "torch.nn.quantized": "FloatFunctional",
        "torch.quantization": "DeQuantStub QuantStub quantize_dynamic",
    },
    "flex attention": {
        "torch.nn.attention.flex_attention": "AuxRequest BlockMask create_block_mask flex_attention",
    },
    "pruning": {
        "torch.nn.utils.prune": "BasePruningMethod L1Unstructured LnStructured RandomStructured RandomUnstructured "
        "global_unstructured l1_unstructured ln_structured random_structured random_unstructured remove",
    },
    "hooks on saved tensors": {
        "torch.autograd.graph": "save_on_cpu saved_tensors_hooks",
    },
    "CUDA graphs or profilers": {
        "torch.autograd.profiler": "EventList emit_nvtx profile",
        "torch.cuda": "CUDAGraph StreamContext graph",
    },
    "sharded tensors": {
        "torch.distributed": "DeviceMesh init_device_mesh",
        "torch.distributed._tensor": "DTensor",
        "torch.distributed.device_mesh": "DeviceMesh init_device_mesh",
        "torch.distributed.tensor": "DTensor distribute_tensor",
        "torch.distributed.tensor._utils": "compute_local_shape_and_global_offset",
        "torch.distributed.tensor.placement_types": "_StridedShard",
    },
    "FSDP": {
        "torch.distributed._composable.fsdp": "FSDPModule fully_shard",
        "torch.distributed.fsdp": "CPUOffload CPUOffloadPolicy FSDPModule FullyShardedDataParallel MixedPrecision "
        "MixedPrecisionPolicy fully_shard",
        "torch.distributed.fsdp.fully_sharded_data_parallel": "FullyShardedDataParallel",
        "torch.distributed.fsdp.sharded_grad_scaler": "ShardedGradScaler",
    },
    "such collective": {
        "torch.distributed": "all_to_all_single get_process_group_ranks",
        "torch.distributed._functional_collectives": "all_to_all_single_autograd wait_tensor",
        "torch.distributed.algorithms.join": "Join",
    },
    "such optimizer: give every rank an ordinary one": {
        "torch.distributed.optim": "DistributedOptimizer PostLocalSGDOptimizer ZeroRedundancyOptimizer",
    },
}

_CONTEXT_MANAGERS = ("emit_nvtx", "graph", "profile", "save_on_cpu", "saved_tensors_hooks")

# For each module, the part of PyTorch that each of its placeholders belongs to.
PLACEHOLDERS: dict[str, dict[str, str]] = {}
for _part, _modules in _TABLE.items():
    for _module, _names in _modules.items():
        PLACEHOLDERS.setdefault(_module, {}).update(dict.fromkeys(_names.split(), _part))


def placeholder(module: str, name: str) -> Any:
    """The class or function of that name. Like PyTorch's, it is one object in all the modules that list it."""
    return _made(name, PLACEHOLDERS[module][name])


@functools.cache
def _made(name: str, part: str) -> Any:
    home = next(module for module, names in PLACEHOLDERS.items() if names.get(name) == part)
    refusal = f"{home}.{name} can only be imported: `torch` is tapegrad, which has no {part}"

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(refusal)

    if name.lstrip("_")[0].isupper() or name in _CONTEXT_MANAGERS:
        # No metaclass, so that a library's class can have any other base beside it.
        return type(name, (), {"__new__": refuse, "__module__": home})
    refuse.__name__, refuse.__qualname__, refuse.__module__ = name, name, home
    return refuse
