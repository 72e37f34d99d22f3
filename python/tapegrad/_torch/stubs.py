"""Functions that do only one thing, whatever they are given."""

import functools
from typing import Any, NoReturn


def returning(value: object, names: str) -> dict[str, Any]:
    """A function for each of the names, which returns the value."""
    return dict.fromkeys(names.split(), lambda *args, **kwargs: value)


def raising(kind: type[Exception], reason: str, names: str) -> dict[str, Any]:
    """A function for each of the names, which raises. A name with a capital gets a class, for annotations."""

    def fail(name: str, /, *args: object, **kwargs: object) -> NoReturn:
        raise kind(f"{name}: {reason}")

    functions = {name: functools.partial(fail, name) for name in names.split()}
    return {
        name: type(name, (), {"__new__": staticmethod(function)}) if name[0].isupper() else function
        for name, function in functions.items()
    }
