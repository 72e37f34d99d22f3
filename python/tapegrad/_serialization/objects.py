"""The classes whose instances a file can hold, and taking those apart and together without running their code."""

import argparse
import sys
from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, EnumType, Flag
from inspect import getattr_static
from types import (
    BuiltinFunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, cast

from .._tensor import Tensor
from ..nn.modules._hook_tables import TABLES as HOOK_TABLES
from ..nn.modules._hook_tables import complete as complete_hook_tables
from ..nn.modules.module import Module

KINDS = "modules, namespaces, named tuples and dataclasses"
# For a class of tapegrad's own, what brings an instance from an earlier release up to date.
MIGRATIONS: dict[type, Callable[[Any], None]] = {}
_PLAIN_COMPARISONS = (Enum.__hash__, Tensor.__eq__)


def _is_standard(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in sys.stdlib_module_names


def builtin_base(kind: type) -> Any:
    """The class that allocates the instances, and so may keep state outside their attributes."""
    return next(base for base in kind.__mro__ if isinstance(vars(base).get("__new__"), BuiltinFunctionType))


def tuple_fields(kind: type) -> list[str] | None:
    fields = getattr_static(kind, "_fields", None)
    return list(fields) if builtin_base(kind) is tuple and type(fields) is tuple else None


def is_storable(kind: type) -> bool:
    # A bare object is a marker, such as the key of a hook.
    if kind is object or tuple_fields(kind) is not None:
        return True
    return builtin_base(kind) in (object, SimpleNamespace) and (
        issubclass(kind, Module | argparse.Namespace | SimpleNamespace)
        or getattr_static(kind, "__dataclass_fields__", None) is not None
    )


def is_third_party(kind: type) -> bool:
    """The standard library's other classes stand for files, processes and the like, and are never mere records."""
    return not _is_standard(kind)


def is_tensor_class(kind: type) -> bool:
    return issubclass(kind, Tensor)


def is_enum(kind: object) -> bool:
    return issubclass(type(kind), EnumType)


def _members(kind: type) -> dict[str, Any]:
    members: dict[str, Any] = getattr_static(kind, "_member_map_")
    return members


def member_named(kind: type, name: str) -> Any:
    if name not in _members(kind):
        raise ValueError(f"its {kind.__name__} is {name}, but the enum has no such member")
    return _members(kind)[name]


def _is_same(mine: Any, theirs: Any) -> bool:
    """Compares only plain values, whose comparison runs no class's code."""
    kind, other = type(mine), type(theirs)
    if kind is not other:
        return False
    if kind in (tuple, list):
        return len(mine) == len(theirs) and all(map(_is_same, mine, theirs))
    return mine is theirs or (kind in (str, int, float, bytes) and bool(mine == theirs))


def member_valued(kind: type, value: object) -> Any:
    """The class is not asked, since its `_missing_` could do anything."""
    for member in _members(kind).values():
        if _is_same(object.__getattribute__(member, "_value_"), value):
            return member
    missing = getattr_static(Flag, "_missing_")
    if type(value) is int and getattr_static(kind, "_missing_") is missing:
        return missing.__func__(kind, value)
    raise ValueError(f"its {kind.__name__} has a value that none of the enum's members has")


def _slots(kind: type) -> dict[str, MemberDescriptorType]:
    members = (item for base in reversed(kind.__mro__) if "__slots__" in vars(base) for item in vars(base).items())
    return {name: member for name, member in members if type(member) is MemberDescriptorType}


def _own_dict(instance: object) -> dict[str, Any] | None:
    for base in type(instance).__mro__:
        descriptor: Any = vars(base).get("__dict__")
        if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType):
            attributes: dict[str, Any] = descriptor.__get__(instance)
            return attributes
    return None


def attributes_of(instance: object) -> dict[str, Any]:
    attributes = dict(_own_dict(instance) or {})
    for name, slot in _slots(type(instance)).items():
        try:
            attributes[name] = slot.__get__(instance)
        except AttributeError:
            continue
    return attributes


def blank(kind: type, fields: list[str] | None, items: list[Any]) -> Any:
    """An instance without attributes. `fields` and `items` are a named tuple's."""
    if fields != tuple_fields(kind) or len(items) != len(fields or ()):
        raise ValueError(f"its {kind.__name__} has the fields {fields}, but the class has {tuple_fields(kind)}")
    return builtin_base(kind).__new__(kind, *([] if fields is None else [items]))


def _check_hook_tables(attributes: dict[str, Any]) -> None:
    """Completing them calls their methods, which must not be any that the file chose."""
    for name in HOOK_TABLES:
        if type(attributes.get(name, {})) not in (dict, OrderedDict):
            raise ValueError(f"it has a module whose {name} is not a dict")


def attribute_name(name: str) -> str:
    """NumPy takes an object's word for where its memory is, so a file must not have that word."""
    if name.startswith("__array_"):
        raise ValueError(f"it has an object with the attribute {name}")
    return name


def attributed(tensor: Any, attributes: Any) -> Tensor:
    """None of them may hide a method, which would have whoever calls that call what the file chose."""
    if not issubclass(type(tensor), Tensor) or type(attributes) is not dict or set(map(type, attributes)) - {str}:
        raise ValueError("it has attributes of a tensor that are not a dict with names for keys")
    own = {attribute_name(name): value for name, value in attributes.items() if not hasattr(Tensor, name)}
    object.__getattribute__(tensor, "__dict__").update(own)
    return cast(Tensor, tensor)


def fill(instance: object, attributes: dict[str, Any], scanned: dict[int, object]) -> None:
    """`scanned` lasts for one load, and gathers the tables of hooks that have been looked through."""
    slots, own = _slots(type(instance)), _own_dict(instance)
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(instance, value)
        elif own is None:
            raise ValueError(f"its {type(instance).__name__} has the attribute {name!r}, for which there is no slot")
        else:
            own[attribute_name(name)] = value
    if issubclass(type(instance), Module) and own is not None:
        _check_hook_tables(own)
        complete_hook_tables(own, scanned)
    if migrate := MIGRATIONS.get(type(instance)):
        migrate(instance)


def hashes_with_own_code(key: Any) -> bool:
    """Whether putting it in a dict or a set would call a method of a stored class."""
    kind = type(key)
    if issubclass(kind, tuple) and any(map(hashes_with_own_code, tuple.__iter__(key))):
        return True
    if kind is str or kind is int or (_is_standard(kind) and not is_storable(kind)):
        return False
    methods = (getattr_static(kind, name) for name in ("__hash__", "__eq__"))
    return not all(
        type(method) is WrapperDescriptorType or any(method is known for known in _PLAIN_COMPARISONS)
        for method in methods
    )
