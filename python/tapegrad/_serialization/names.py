"""Classes and functions by name, and which of them `load` may hand out. Nothing of a file's choice is run."""

import contextlib
import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from inspect import getattr_static
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, TypeAlias

from .._support.moved import present_name
from ..nn import functional, init
from ..nn.modules._hook_tables import Hook
from .objects import KINDS, is_enum, is_storable, is_third_party

_Entry: TypeAlias = Callable[..., Any] | tuple[Callable[..., Any], str]
# A module's name, and a qualified name in it.
_Name: TypeAlias = tuple[str, str]

FUNCTIONS = (FunctionType, BuiltinFunctionType)
# What the first release kept a module's hooks in, which no caller could know to allow.
_HOOK_PARTS = (object, Hook)

# These files of tapegrad's own only define classes. They load on first use, and a user has no name to import them by.
_OF_A_FAMILY = re.compile(r"tapegrad\._language\.models\.(families|layers)\.[a-z0-9_]+")

_allowed: dict[_Entry, None] = {}


class NotAllowed(Exception):
    """Says what a file names that `load` may not resolve, and the cure, of which `allow` is one part."""

    def __init__(self, problem: str, cure: str = "", allow: str = "") -> None:
        super().__init__(f"{problem}. {cure}" if cure else problem)
        self.cure, self.allow = cure, allow


def _checked(entries: Iterable[_Entry]) -> list[_Entry]:
    listed = list(entries)
    for entry in listed:
        named = isinstance(entry, tuple) and len(entry) == 2 and callable(entry[0]) and isinstance(entry[1], str)
        if not (named or callable(entry)):
            raise TypeError(f"a safe global is a class, a function, or a pair of one and its name, not {entry!r}")
    return listed


def add_safe_globals(safe_globals: Iterable[_Entry]) -> None:
    """Lets `load` resolve these classes and functions. A pair gives one the dotted name that it has in the file."""
    _allowed.update(dict.fromkeys(_checked(safe_globals)))


def get_safe_globals() -> list[_Entry]:
    """What has been allowed."""
    return list(_allowed)


def clear_safe_globals() -> None:
    """Forgets what has been allowed."""
    _allowed.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[_Entry]) -> Iterator[None]:
    """`add_safe_globals` for the length of a `with` block.

    >>> tg.save(nn.Linear(2, 1), "layer.pt")
    >>> with tg.serialization.safe_globals([nn.Linear]):
    ...     tg.load("layer.pt")
    Linear(in_features=2, out_features=1, bias=True)
    """
    added = [entry for entry in _checked(safe_globals) if entry not in _allowed]
    add_safe_globals(added)
    try:
        yield
    finally:
        for entry in added:
            _allowed.pop(entry, None)


@functools.cache
def _own_functions() -> dict[_Name, Any]:
    """The tensor functions under their public names. Those that touch files or run scripts are not among them."""
    package = sys.modules["tapegrad"]
    return {
        (module.__name__, name): value
        for module in (functional, init, package)
        for name in module.__all__
        if isinstance(value := vars(module).get(name), FUNCTIONS)
        and (module is not package or str(value.__module__).startswith("tapegrad._tensor.ops."))
    }


def _imported(name: _Name) -> Any:
    """Looks only in namespaces, since a module's or a class's attribute hooks may import."""
    if _OF_A_FAMILY.fullmatch(name[0]):
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name[0])
    found: Any = sys.modules.get(name[0])
    for part in name[1].split("."):
        if not issubclass(type(found), ModuleType | type):
            return None
        found = getattr_static(found, part, None)
    return found.__func__ if type(found) is staticmethod else found


def _is_inert_class(found: Any) -> bool:
    """A finalizer would run on attributes that the file chose."""
    return issubclass(type(found), type) and getattr_static(found, "__del__", None) is None


def name_of(value: Any) -> _Name:
    if isinstance(value, FUNCTIONS):
        for name, function in _own_functions().items():
            if function is value:
                return name
    return str(getattr(value, "__module__", None)), getattr(value, "__qualname__", "")


def is_known_by_name(function: object) -> bool:
    """Lambdas and closures are not: many with different behaviour share a name."""
    name = name_of(function)
    return name in _own_functions() or _imported(name) is function


class Resolver:
    """Finds what the caller allowed, imported enums and, with `takes_imported`, imported classes that are storable.

    It is None where the caller has no way to ask for those.
    """

    def __init__(self, takes_imported: bool | None) -> None:
        self.takes_imported = takes_imported
        self._allowed: dict[str, Any] = {}
        for entry in (*_HOOK_PARTS, *_allowed):
            value, name = entry if isinstance(entry, tuple) else (entry, ".".join(name_of(entry)))
            self._allowed[name] = value

    def find(self, module: str, qualified: str, alias: str = "") -> Any:
        """`alias` is another dotted name that it may have been allowed under."""
        module = present_name(module)
        name, dotted = (module, qualified), ".".join((module, qualified))
        for key in (dotted, alias):
            if key in self._allowed:
                return self._allowed[key]
        found = _own_functions().get(name) or _imported(name)
        is_harmless = name in _own_functions() or (_is_inert_class(found) and is_storable(found))
        is_allowed = found is not None and any(found is value for value in self._allowed.values())
        if is_allowed or is_enum(found) or (is_harmless and self.takes_imported):
            return found
        allow = f"pass it to tapegrad.serialization.add_safe_globals([{qualified.rpartition('.')[2]}])"
        if found is None:
            raise NotAllowed(
                f"it names {dotted}, which is not found among the imported modules, and load imports nothing",
                f"Import or define it first, and if you trust it, {allow}",
            )
        allow = f"If you trust it, {allow}"
        other_cure = ", or load with weights_only=False" if is_harmless and self.takes_imported is not None else ""
        raise NotAllowed(f"it names {dotted}, which has not been allowed", allow + other_cure, allow)

    def imported_class(self, module: str, qualified: str) -> type | None:
        """One whose instances could be mere records."""
        found = _imported((present_name(module), qualified))
        return found if _is_inert_class(found) and is_third_party(found) else None

    def enum(self, module: str, qualified: str) -> type:
        found: type = self.find(module, qualified)
        if not is_enum(found):
            raise NotAllowed(f"it holds a member of {module}.{qualified}, which is not an enum")
        return found

    def storable_class(self, module: str, qualified: str) -> type:
        found: type = self.find(module, qualified)
        if not (issubclass(type(found), type) and is_storable(found)):
            raise NotAllowed(f"it holds an instance of {module}.{qualified}, but only {KINDS} can be rebuilt")
        return found
