"""What a file says of its model, with a record of what has been understood."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....._support.settings import Range, checked
from ..container import shown

NEEDED: Any = object()
_WITHIN = Range(0, 2**31 - 1)
_MOST_VALUES = 2**13


class Facts:
    """Keys are named without the architecture's prefix. `vector` reads a tensor, and is asked only for small ones."""

    def __init__(self, metadata: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], vector: Any) -> None:
        self.prefix = f"{metadata['general.architecture']}."
        self.unread = {key.removeprefix(self.prefix) for key in metadata if key.startswith(self.prefix)}
        self._metadata, self.shapes, self._vector = metadata, shapes, vector
        # The tensors that turned out to be options, and no weights.
        self.constants: set[str] = set()

    def has(self, key: str) -> bool:
        return self.prefix + key in self._metadata

    def refuse(self, key: str, reason: str = "") -> ValueError:
        value = shown(self._metadata[self.prefix + key]) if self.has(key) else "its default"
        return ValueError(f"{self.prefix}{key} = {value} is not supported{reason and ': '}{reason}")

    def _plain(self, key: str) -> Any:
        self.unread.discard(key)
        if not self.has(key):
            raise ValueError(f"it lacks the key {self.prefix}{key}")
        value = self._metadata[self.prefix + key]
        if isinstance(value, list) or (isinstance(value, np.ndarray) and value.size > _MOST_VALUES):
            raise self.refuse(key)
        return value.tolist() if isinstance(value, np.ndarray) else value

    def _checked(self, key: str, value: Any, kind: type) -> Any:
        if isinstance(value, str) and (kind is not str or len(value) > 80):
            raise self.refuse(key)
        return checked(self.prefix + key, value, kind, _WITHIN)

    def get(self, key: str, kind: type = int, default: Any = NEEDED) -> Any:
        """It may be given for each layer, if it is the same for all."""
        if default is not NEEDED and not self.has(key):
            return default
        if isinstance(value := self._plain(key), list) and len(set(value)) != 1:
            raise self.refuse(key, "it must be one value")
        return self._checked(key, value[0] if isinstance(value, list) else value, kind)

    def is_a_list(self, key: str) -> bool:
        return self.has(key) and isinstance(self._plain(key), list)

    def each(self, key: str, count: int, kind: type = int) -> list[Any]:
        """One value stands for all."""
        values = value if isinstance(value := self._plain(key), list) else [value] * count
        if len(values) != count:
            raise self.refuse(key, f"it must have {count} values")
        return [self._checked(key, bool(each) if kind is bool and each in (0, 1) else each, kind) for each in values]

    def expect(self, key: str, *allowed: Any) -> None:
        """If the key is there."""
        if self.has(key):
            values = value if isinstance(value := self._plain(key), list) else [value]
            if any(each not in allowed for each in values):
                raise self.refuse(key, f"it must be {allowed[0]}")

    def factors(self, label: str, count: int) -> NDArray[np.float64] | None:
        if label not in self.shapes:
            return None
        if self.shapes[label] != (count,) or count > _MOST_VALUES:
            raise ValueError(f"{label} has the shape {self.shapes[label]}, but its metadata implies {(count,)}")
        self.constants.add(label)
        values = np.asarray(self._vector(label), np.float64)
        if not (np.isfinite(values) & (values > 0)).all():
            raise ValueError(f"{label} must hold positive numbers")
        return values
