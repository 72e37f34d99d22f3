"""From a config.json to transformers' model, with no weights yet."""

import ast
import copy
import functools
import inspect
import re
from pathlib import Path
from typing import Any

from .... import _core, nn
from ...._tensor import Tensor
from ....autograd import no_grad
from ..architecture import Options
from ..layers import Linear
from ..layers.weights import unset
from ..weights import places_of
from .library import transformers

# They choose code to run, or what it returns, and say nothing of the model's arithmetic.
_CHOICES_OF_CODE = re.compile(
    r"_?(attn|experts)_implementation\w*|auto_map|_auto_class|custom_pipelines|(fusion|kernel|distributed)_config|__\w+"
    r"|output_(attentions|hidden_states|router_logits)|return_dict|gradient_checkpointing|(torch_)?dtype"
)
_MAKES_WEIGHTS = re.compile(r"__init__|.*(init|tie|resize|reset|prune)_.*")


def without(options: Options, names: re.Pattern[str]) -> Options:
    """At any depth, since a model's parts have their own options."""
    return {
        name: without(value, names) if isinstance(value, dict) else copy.deepcopy(value)
        for name, value in options.items()
        if not names.fullmatch(str(name))
    }


def configured(options: Options) -> tuple[Any, Any]:
    """The class that `AutoModelForCausalLM` would choose, and its configuration."""
    library, kind = transformers(), options.get("model_type")
    if kind not in transformers("models.auto.modeling_auto").MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        problem = f"transformers {library.__version__} has no causal language model of that type"
        raise ValueError(problem + (", and code from a model's folder is never run" if "auto_map" in options else ""))
    decoded = library.PreTrainedConfig._decode_special_floats(options)
    config = library.CONFIG_MAPPING[kind].from_dict(without(decoded, _CHOICES_OF_CODE))
    network = library.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    if network.config_class is config.sub_configs.get("text_config"):
        config = config.get_text_config()
    if getattr(config, "quantization_config", None):
        raise ValueError("the option quantization_config is not supported")
    if type(config) in library.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", True):
        raise ValueError("it is an encoder, whose tokens see those after them: is_decoder is false")
    if hasattr(config, "rescale_every"):
        # For float16's sake, RWKV would divide its weights in place whenever it is evaluated.
        config.rescale_every = 0
    return network, config


class _Embedding(nn.Embedding):
    """Its table may be stored in 16 bits."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).float()


_NARROW: dict[type, type] = {nn.Linear: Linear, nn.Embedding: _Embedding}


def _experts_code(module: Any) -> str | None:
    """Which of transformers' shared implementations a layer of experts runs, if it is one."""
    return module.config._experts_implementation if "is_transposed" in vars(module) else None


@no_grad()
def hollow(kind: Any, config: Any) -> Any:
    """Its weights have their shapes and take no memory. What follows from the configuration has its values."""
    with _core.device("meta"):
        network = kind._from_config(copy.deepcopy(config), dtype=_core.float32)
    network.tie_weights()
    stored = {id(each) for each in places_of(network).values()}
    tensors = [*network.parameters(), *network.buffers()]
    for tensor in tensors:
        if id(tensor) in stored:
            tensor._is_hf_initialized = True
        elif tensor.is_meta:
            tensor.data = _core.full(tensor.shape, 0, tensor.dtype, _core.device("cpu"))
    for module in network.modules():
        vars(module).pop("_is_hf_initialized", None)
    network.initialize_weights()
    for tensor in (each for each in tensors if id(each) in stored):
        is_float = tensor.is_floating_point()
        tensor.data = unset(*tensor.shape) if is_float else _core.full((), 0, tensor.dtype, None).expand(tensor.shape)
    for module in network.modules():
        module.__class__ = _NARROW.get(type(module), type(module))
        if _experts_code(module) == "auto":
            module.config._experts_implementation = "grouped_mm"
    # peft's adapter on these layers of a Mamba mixer would be refused, or be gone around.
    spared = _bypassed(network) & {"out_proj", "dt_proj"}
    for path, module in network.named_modules():
        if path.rpartition(".")[2] in spared:
            module._is_spared = True
    return network.eval()


def _name_of(owner: ast.expr) -> str:
    if isinstance(owner, ast.Name):
        # A convolution is never narrow, and any other variable might hold any layer.
        return owner.id if owner.id in ("self", "conv1d") else ""
    return getattr(owner, "attr", "")


@functools.cache
def _read_directly(file: str) -> frozenset[str]:
    """The names of the layers whose `weight` this source file takes for itself. "" is one that it does not name."""
    functions = (each for each in ast.walk(ast.parse(Path(file).read_bytes())) if isinstance(each, ast.FunctionDef))
    owners = [
        node.value
        for function in functions
        if not _MAKES_WEIGHTS.fullmatch(function.name)
        for statement in function.body
        for node in ast.walk(statement)
        if isinstance(node, ast.Attribute) and node.attr == "weight"
    ]
    return frozenset(map(_name_of, owners)) - {"self"}


def _bypassed(network: nn.Module) -> set[str]:
    library = transformers()
    kinds = {base for module in network.modules() for base in type(module).__mro__}
    files = {inspect.getfile(kind) for kind in kinds if kind.__module__.startswith(f"{library.__name__}.models.")}
    return {name for file in files for name in _read_directly(file)}


def narrow_weights(network: nn.Module) -> set[str]:
    """The matrices that only layers which widen them ever read. Other code would round activations to their type."""
    direct, narrow, wide = _bypassed(network), set[int](), set[int]()
    for path, module in network.named_modules(remove_duplicate=False):
        widens = type(module) in _NARROW.values() and not direct & {"", path.rpartition(".")[2]}
        rank = 2 if widens else 3 if _experts_code(module) == "grouped_mm" else None
        for each in module.parameters(recurse=False):
            (narrow if each.ndim == rank else wide).add(id(each))
    return {name for name, each in network.named_parameters() if id(each) in narrow and id(each) not in wide}
