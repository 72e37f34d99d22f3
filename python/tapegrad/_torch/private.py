"""A second copy of a library, in which `torch` is tapegrad.

Its modules are loaded from the installed files under other names, and each has its own `__import__`. So the process
may also have the real PyTorch and the library itself, imported before or after, and neither sees the other.
"""

import builtins
import importlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from . import VERSION
from .stand_ins import unlisted


def _lies_in(name: str, package: str) -> bool:
    return name == package or name.startswith(f"{package}.")


class View(ModuleType):
    """A module, with some of its names changed."""

    def __init__(self, module: ModuleType, **changes: object) -> None:
        super().__init__(module.__name__)
        vars(self).update(changes, _whole=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)


class _Modules(MutableMapping[str, ModuleType]):
    """`sys.modules`, as the copy sees it."""

    def __init__(self, renamed: Callable[[str], str]) -> None:
        self._renamed = renamed

    def __getitem__(self, name: str) -> ModuleType:
        try:
            return unlisted(name) if _lies_in(name, "torch") else sys.modules[self._renamed(name)]
        except ModuleNotFoundError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, module: ModuleType) -> None:
        sys.modules[self._renamed(name)] = module

    def __delitem__(self, name: str) -> None:
        del sys.modules[self._renamed(name)]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in list(sys.modules) if not _lies_in(name, "torch") and self._renamed(name) == name])

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Loader(SourceFileLoader):
    builtins: dict[str, Any]

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        super().exec_module(module)


class PrivateCopy:
    """Of an installed package, which finds the modules in `views` in place of those of the same names.

    It is told that no other package is installed, since any of them might bring the real PyTorch with it, and it
    can import no file by its path.
    """

    def __init__(self, package: str, views: Mapping[str, ModuleType]) -> None:
        if (found := importlib.util.find_spec(package)) is None or found.origin is None:
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
        self._package, self._origin, self._name = package, found.origin, f"{package}_on_tapegrad"
        util = View(importlib.util, find_spec=self._find, spec_from_file_location=self._refuse_file)
        metadata = View(importlib.metadata, version=self._version)
        self._views = {
            "sys": View(sys, modules=_Modules(self._renamed), meta_path=[]),
            "importlib": View(importlib, import_module=self._import_by_name, util=util, metadata=metadata),
            "importlib.util": util,
            "importlib.metadata": metadata,
            **views,
        }
        self._builtins = vars(builtins) | {"__import__": self._import_statement}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """As a finder of `sys.meta_path`, which answers for the copy's own names alone."""
        if not _lies_in(name, self._name):
            return None
        found = importlib.util.spec_from_file_location(name, self._origin) if path is None else None
        found = found or PathFinder.find_spec(name, path)
        if found is not None and found.origin is not None:
            found.loader = loader = _Loader(name, found.origin)
            loader.builtins = self._builtins
        return found

    def module(self, name: str) -> Any:
        """What the copy gets by this name."""
        if name in self._views:
            return self._views[name]
        return unlisted(name) if _lies_in(name, "torch") else importlib.import_module(self._renamed(name))

    def _renamed(self, name: str) -> str:
        return self._name + name.removeprefix(self._package) if _lies_in(name, self._package) else name

    def _is_present(self, name: str) -> bool:
        return name.partition(".")[0] in ("torch", self._package, self._name, *self._views, *sys.stdlib_module_names)

    def _find(self, name: str, package: str | None = None) -> ModuleSpec | None:
        try:
            self._import_by_name(name, package)
        except ModuleNotFoundError:
            return None
        return ModuleSpec(name, None)

    def _refuse_file(self, name: str, location: object, **options: object) -> NoReturn:
        raise ImportError(f"where {self._package} runs on tapegrad it imports no file by its path, such as {location}")

    @staticmethod
    def _version(name: str) -> str:
        return VERSION if name == "torch" else importlib.metadata.version(name)

    def _import_by_name(self, name: str, package: str | None = None) -> Any:
        if not self._is_present(name := importlib.util.resolve_name(name, package)):
            raise ModuleNotFoundError(f"No module named {name!r} where {self._package} runs on tapegrad", name=name)
        return self.module(name)

    def _import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> Any:
        first = name.partition(".")[0]
        if level or not (name in self._views or first in ("torch", self._package)):
            found = builtins.__import__(name, globals, locals, fromlist, level)
            return found if level or fromlist else self._views.get(first, found)
        module = self.module(name)
        if not fromlist:
            return self.module(first)
        if first == self._package:
            return builtins.__import__(self._renamed(name), globals, locals, fromlist)
        # Python would look for a missing name in `sys.modules`, where the real PyTorch may have it.
        for missing in (each for each in fromlist if each != "*" and not hasattr(module, each)):
            raise ImportError(f"cannot import name {missing!r} from {name!r}", name=name)
        return module
