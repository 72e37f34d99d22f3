"""Layers, and the `Module` that they are built on."""

from . import functional, init, utils
from .modules.activation import GELU, ReLU, Tanh
from .modules.container import ModuleList, Sequential
from .modules.dropout import Dropout
from .modules.linear import Embedding, Linear
from .modules.module import Module
from .modules.normalization import LayerNorm
from .parameter import Parameter

__all__ = [
    "GELU",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleList",
    "Parameter",
    "ReLU",
    "Sequential",
    "Tanh",
    "functional",
    "init",
    "utils",
]
