"""`save` and `load`, and the classes and functions that `load` may resolve."""

from ._serialization import load, save
from ._serialization.names import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]
