"""The stand-in lists no name that the real PyTorch lacks, and each placeholder is of the right kind."""

import importlib
import inspect
import warnings

import pytest

from tapegrad._torch.compilers import COMPILERS
from tapegrad._torch.internals import INTERNALS
from tapegrad._torch.library import LIBRARY
from tapegrad._torch.placeholders import PLACEHOLDERS, placeholder

TABLES = (COMPILERS, INTERNALS, LIBRARY, PLACEHOLDERS)


@pytest.mark.parametrize("module", sorted({module for table in TABLES for module in table}))
def test_pytorch_has_each_name(module):
    with warnings.catch_warnings(action="ignore"):
        theirs = importlib.import_module(module)
        assert not [name for table in TABLES for name in table.get(module, ()) if not hasattr(theirs, name)]
    for name in PLACEHOLDERS.get(module, ()):
        assert inspect.isclass(placeholder(module, name)) or not inspect.isclass(getattr(theirs, name)), name
