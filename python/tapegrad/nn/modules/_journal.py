"""Taking back what a forward pass changed, so that activation checkpointing can run it twice."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, Self

from ... import _core

if TYPE_CHECKING:
    from .module import Module


class _Open(threading.local):
    journals: tuple[Journal, ...] = ()


_open = _Open()


def note(module: Module) -> None:
    """Comes before a change to a module's attributes or members."""
    for journal in _open.journals:
        # One that is still being made has nothing to go back to.
        if id(module) not in journal._modules and "_modules" in vars(module):
            tables = vars(module), module._parameters, module._buffers, module._modules
            journal._modules[id(module)] = module, [(table, dict(table.items())) for table in tables]


class Journal:
    """What its block does, on this thread, to the tensors that are older than it and to modules' attributes."""

    def __enter__(self) -> Self:
        self._modules: dict[int, tuple[Module, list[tuple[dict[str, Any], dict[str, Any]]]]] = {}
        self._tensors = _core.Journal()
        _open.journals += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        _open.journals = _open.journals[:-1]
        self._tensors.close()

    def undo(self) -> None:
        """An open journal records this as it would any change."""
        self._tensors.undo()
        for module, tables in self._modules.values():
            note(module)
            for table, old in tables:
                table.clear()
                table.update(old)

    def forget_building(self) -> None:
        """Leaves out the modules that gained a parameter or a child, since a second run must not make others."""
        for key, (_, (_, parameters, _, children)) in list(self._modules.items()):
            pairs = ((old.get(name), new) for table, old in (parameters, children) for name, new in table.items())
            if any(old is None and new is not None for old, new in pairs):
                del self._modules[key]

    def forget_unrepeated(self, again: Journal) -> bool:
        """After `undo` and a second run, leaves out what only the first changed. Returns whether there was any."""
        once = self._modules.keys() - again._modules.keys()
        for key in once:
            del self._modules[key]
        return self._tensors.forget_unrepeated() or bool(once)
