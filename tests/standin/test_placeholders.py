"""The names that libraries only import."""

import importlib
import inspect
import re

import pytest

from helpers import python
from tapegrad import nn
from tapegrad._torch.boilerplate import BOILERPLATE
from tapegrad._torch.placeholders import PLACEHOLDERS, placeholder


def own_names(module):
    if "._" in module:
        return []
    try:
        return dir(importlib.import_module("tapegrad" + module.removeprefix("torch")))
    except ModuleNotFoundError:
        return []


@pytest.mark.parametrize("module", PLACEHOLDERS)
def test_each_raises_when_it_is_used(module):
    for name, part in PLACEHOLDERS[module].items():
        with pytest.raises(NotImplementedError, match=rf"\.{name} can only be imported.* has no {re.escape(part)}$"):
            placeholder(module, name)(1, option=2)


@pytest.mark.parametrize("module", PLACEHOLDERS)
def test_none_has_the_name_of_something_that_works(module):
    assert not PLACEHOLDERS[module].keys() & {*own_names(module), *BOILERPLATE.get(module, ())}


def test_a_class_can_be_compared_and_subclassed():
    traced = placeholder("torch.fx", "GraphModule")
    assert traced is placeholder("torch.fx.graph_module", "GraphModule")
    assert not isinstance(nn.ReLU(), traced | None) and not hasattr(traced, "recompile")
    assert inspect.isfunction(placeholder("torch.fx", "symbolic_trace"))

    class Extractor(nn.Sequential, traced):
        pass

    with pytest.raises(NotImplementedError, match="has no graph capture"):
        Extractor()


@pytest.mark.slow
def test_all_can_be_imported_and_nothing_else_appears():
    code = """
import importlib, importlib.util, tapegrad
tapegrad.install_as_torch()
import torch
from tapegrad._torch.boilerplate import BOILERPLATE
from tapegrad._torch.placeholders import PLACEHOLDERS

for module, names in (*PLACEHOLDERS.items(), *BOILERPLATE.items()):
    imported = importlib.import_module(module)
    assert all(hasattr(imported, name) for name in names) and not hasattr(imported, "absent"), module
    assert importlib.util.find_spec(module + ".absent") is None
assert not any(hasattr(torch, name) for name in ("npu", "hpu", "musa", "_scaled_mm"))
assert not hasattr(torch.ops.aten, "add") and not hasattr(torch._C, "_cuda_clearCublasWorkspaces")
assert "SymInt" not in torch.__all__ and not hasattr(tapegrad, "fx")
print(torch.distributed.algorithms.join.Join.__name__)
"""
    assert python(code).stdout.strip() == "Join"
