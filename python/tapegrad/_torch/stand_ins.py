"""The `torch.*` modules. Each forwards to the tapegrad module of the same path, and holds its boilerplate."""

import functools
import importlib
import importlib.util
import multiprocessing
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .boilerplate import BOILERPLATE, SHARED_WITH_PARENT
from .missing import BUILT_ON_PYTORCH, absence, is_users_own, machinery_frames, needs_pytorch
from .placeholders import PLACEHOLDERS, placeholder

# Any other private module, such as `_tensor`, shares nothing but its name with PyTorch's.
_PRIVATE_MODULES = frozenset(
    {
        "torch.nn._reduction",
        "torch.utils._pytree",
        "torch.utils.data._utils",
        "torch.utils.data._utils.collate",
        "torch.utils.data._utils.fetch",
        "torch.utils.data._utils.pin_memory",
        "torch.utils.data._utils.worker",
    }
)
# The modules in the tables, and the packages above them.
_LISTED = frozenset(
    path.rsplit(".", up)[0]
    for path in (*BOILERPLATE, *SHARED_WITH_PARENT, *PLACEHOLDERS)
    for up in range(path.count(".") + 1)
)
# PyTorch's layers look these modules' functions up as they call them, and libraries replace them there for a while.
_PATCHABLE = frozenset({"torch.nn.init"})


def _tapegrad_name(name: str) -> str:
    return "tapegrad" + name.removeprefix("torch")


def _tapegrad_has(name: str) -> bool:
    if "._" in name and name not in _PRIVATE_MODULES:
        return False
    try:
        return importlib.util.find_spec(_tapegrad_name(name)) is not None
    except ModuleNotFoundError:
        return False


@functools.cache
def _exists(name: str) -> bool:
    return name in _LISTED or name in BOILERPLATE or _tapegrad_has(name)


class StandIn(ModuleType):
    """A `torch.*` module. What a script assigns stays here, unless PyTorch's own layers would see it."""

    _source: ModuleType | None = None

    def _import(self, path: str) -> ModuleType:
        return importlib.import_module(path)

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if name == "__all__":
            return sorted({*getattr(self._source, name, ()), *BOILERPLATE.get(self.__name__, ())} - {"__version__"})
        if self._source is not None and not name.startswith("__") and hasattr(self._source, name):
            found = getattr(self._source, name)
            if not (isinstance(found, ModuleType) and found.__name__.startswith("tapegrad.")):
                setattr(self, name, found)
                return found
            # A module under a second name, as `F` is.
            if _exists(alias := "torch" + found.__name__.removeprefix("tapegrad")):
                return self._import(alias)
        if name in PLACEHOLDERS.get(self.__name__, ()):
            return placeholder(self.__name__, name)
        if name.isidentifier() and _exists(path):
            return self._import(path)
        raise AttributeError(
            f"module {self.__name__!r} has no attribute {name!r}: {absence(path)}", name=name, obj=self
        )

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing `autograd.gradcheck` must not hide the function of that name behind its module.
        if not (isinstance(value, StandIn) and callable(getattr(self._source, name, None))):
            super().__setattr__(name, value)
        if self.__name__ in _PATCHABLE and name in getattr(self._source, "__all__", ()):
            setattr(self._source, name, value)

    def __dir__(self) -> Iterable[str]:
        children = (path.rpartition(".")[2] for path in _LISTED if path.rpartition(".")[0] == self.__name__)
        return {*super().__dir__(), *self.__all__, *children}


class Importer:
    """The finder and loader of the stand-ins. It comes before the finders that would see a real PyTorch."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] == "torch":
            if _exists(name):
                return ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]
        elif name not in BUILT_ON_PYTORCH or is_users_own(name):
            return None
        steps = {frame.f_code.co_name for frame in machinery_frames()}
        if "_find_and_load" not in steps:
            # `importlib.util.find_spec` only asks, and takes None for an answer.
            return None
        if name in BUILT_ON_PYTORCH:
            raise ModuleNotFoundError(needs_pytorch(name), name=name)
        if "_handle_fromlist" in steps:
            # Python would swallow a ModuleNotFoundError here, and the reason with it.
            parent, _, child = name.rpartition(".")
            raise ImportError(f"cannot import name {child!r} from {parent!r}: {absence(name)}", name=parent)
        raise ModuleNotFoundError(f"No module named {name!r}: {absence(name)}", name=name)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandIn(spec.name)

    def exec_module(self, module: StandIn) -> None:
        name = module.__name__
        if name == "torch":
            # PyTorch imports itself, and some code has come to write `torch.torch`.
            vars(module)["torch"] = module
        if name == "torch.multiprocessing":
            module._source = multiprocessing
        elif _tapegrad_has(name):
            module._source = importlib.import_module(_tapegrad_name(name))
        vars(module).update(BOILERPLATE.get(name, {}), __file__=__file__)
        for shared in SHARED_WITH_PARENT.get(name, ()):
            vars(module)[shared] = BOILERPLATE[name.rpartition(".")[0]][shared]


class _Unlisted(StandIn):
    def _import(self, path: str) -> ModuleType:
        return unlisted(path)


@functools.cache
def unlisted(name: str) -> ModuleType:
    """A `torch.*` module that is not in `sys.modules`, and so leaves `import torch` to mean whatever it did."""
    if not _exists(name):
        raise ModuleNotFoundError(f"No module named {name!r}: tapegrad has no {name}", name=name)
    Importer().exec_module(module := _Unlisted(name))
    return module
