"""Reading batches from a dataset, in whichever process holds it."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

_T = TypeVar("_T")


def batched(items: Iterable[_T], size: int, drop_last: bool) -> Iterator[list[_T]]:
    iterator = iter(items)
    while len(batch := list(itertools.islice(iterator, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def count_batches(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


def samples_at(dataset: Any, indices: Iterable[Any]) -> Any:
    read_many = getattr(dataset, "__getitems__", None)
    return read_many(indices) if read_many else [dataset[index] for index in indices]


class Exhausted(Exception):
    """A stream has no more batches."""


@dataclass
class Source:
    """What turns a request into a batch. A stream's requests say nothing; the others are indices, or lists of them."""

    dataset: Any
    collate: Callable[[Any], Any]
    is_stream: bool
    is_batched: bool
    batch_size: int | None
    drop_last: bool

    def open(self) -> Callable[[Any], Any]:
        """Begins an epoch, and returns the function that answers its requests."""
        return _StreamReader(self) if self.is_stream else self._read_at

    def _read_at(self, request: Any) -> Any:
        return self.collate(samples_at(self.dataset, request) if self.is_batched else self.dataset[request])


class _StreamReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._samples = iter(source.dataset)

    def __call__(self, request: None) -> Any:
        source = self._source
        wanted = source.batch_size or 1
        samples = list(itertools.islice(self._samples, wanted))
        if len(samples) < wanted:
            # Some iterators start again when they are asked after their end.
            self._samples = iter(())
            if not samples or source.drop_last:
                raise Exhausted
        return source.collate(samples if source.is_batched else samples[0])
