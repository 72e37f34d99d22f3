"""A step's parts as passes of few tokens, and the prefixes that several of those share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from ..._language.data import IGNORED
from ..._language.models.model import LanguageModel, Sizes
from ..._language.models.packing import Packed, Past, pays
from ..._language.models.prefix import Prefix
from ..._language.models.tree import Ints, Worth, needed_lengths, segments_of
from ..._language.objectives import Objective
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy, host_values
from ...nn import Module
from .cutting import packed_cut, plain_cut, stem_lengths
from .source import Part

# A prefix takes a pass of its own over the weights, which costs about as much as this many tokens do.
_A_PASS = 32


@dataclass(eq=False)
class Pass:
    part: Part
    # Its draws go by this, wherever it comes in the step.
    place: tuple[int, ...] = ()
    # The ids that it goes on from. Each begins with the one before.
    prefixes: list[Ints] = field(default_factory=list)
    # Once it has run: the generator's state before it, and the number of its draws.
    draws: tuple[int, int] = (0, 0)

    @property
    def is_of_rows(self) -> bool:
        """A user's batch that is not goes whole to the model, which says what is wrong with it."""
        batch = self.part.batch
        if not isinstance(batch, tuple | Sequence) or len(batch) < 2:
            return False
        if not all(isinstance(each, Tensor) for each in batch):
            return False
        shape = batch[0]._shape
        return len(shape) == 2 and shape == batch[1]._shape and not batch[0].dtype.is_floating_point

    @cached_property
    def rows(self) -> tuple[Ints, Ints]:
        """The ids, and the length of each row."""
        return host_values(self.part.batch[0]), needed_lengths(host_values(self.part.batch[1]))

    @property
    def stem(self) -> Ints:
        """What all its rows begin with."""
        ids, lengths = self.rows
        return ids[0, : stem_lengths(ids, lengths, len(ids))[0]]


class Load(NamedTuple):
    """What a pass or a prefix comes to, in tokens."""

    tokens: int
    scored: int
    # Those of its prefixes, whose activations are held meanwhile.
    after: int = 0
    packed: bool = False
    copied_keys: int = 0


class Prefixes:
    """Those that a model is going on from, each from the one before. None outlives the `with`."""

    def __init__(self, model: Module) -> None:
        self._model, self._open = model, list[Prefix]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.clear()
        self.reach([])

    @property
    def ids(self) -> list[Ints]:
        return [prefix.ids for prefix in self._open]

    def reach(self, wanted: list[Ints]) -> None:
        """Goes back through those that are done with, and runs those that are new."""
        if not isinstance(model := self._model, LanguageModel):
            return
        while self._open and (len(self._open) > len(wanted) or not all(map(np.array_equal, self.ids, wanted))):
            self._open.pop().backward()
        for ids in wanted[len(self._open) :]:
            self._open.append(Prefix(model._hidden, ids, model.device, self._open[-1] if self._open else None))
        if self._open:
            model._prefix = self._open[-1]
        else:
            vars(model).pop("_prefix", None)


@dataclass(frozen=True)
class Planner:
    """It needs no weights, so a dry run plans as the run will."""

    rows_an_example: int
    most_tokens: int
    sizes: Sizes | None = None
    longest_packed: int = 0
    weight: Callable[[Any], float] = len

    @classmethod
    def of(cls, model: Module, objective: Objective, most_tokens: int) -> Self:
        if isinstance(model, LanguageModel):
            longest = model._longest_packed if model._longest_packed and model._may_pack() else 0
            return cls(objective.rows_an_example, most_tokens, model.config, longest, objective.weight)
        return cls(0, most_tokens)

    @property
    def knows_rows(self) -> bool:
        return self.rows_an_example > 0

    @property
    def _worth(self) -> Worth:
        assert self.sizes
        # To a narrow model, a few tokens are cheaper than the copies of their keys.
        return Worth(length=max(8, 2048 // self.sizes.width), spared=_A_PASS)

    def packs(self, each: Pass) -> bool:
        return self.knows_rows and each.is_of_rows and bool(each.rows[1].max() <= self.longest_packed)

    def _cut(self, part: Part, number: int) -> list[Pass]:
        whole, rows, most = Pass(part, (number,)), self.rows_an_example, self.most_tokens
        if not (self.knows_rows and most and whole.is_of_rows) or part.batch[0].numel() <= most:
            return [whole]
        ids, lengths = whole.rows
        cut = packed_cut(ids, lengths, rows, most, self._worth) if self.packs(whole) else plain_cut(lengths, rows, most)
        # A user may have weighed the part otherwise than the objective does.
        passes, scale = [], part.weight / (self.weight(part.batch) or 1)
        for turn, examples in enumerate(cut):
            chosen = (rows * np.array(examples)[:, None] + np.arange(rows)).reshape(-1)
            arrays = [host_values(each)[chosen] for each in part.batch]
            arrays[:2] = [np.ascontiguousarray(each[:, : lengths[chosen].max()]) for each in arrays[:2]]
            batch = tuple(map(from_numpy, arrays))
            if weight := self.weight(batch):
                passes.append(Pass(Part(batch, weight * scale, int(lengths[chosen].sum())), (number, turn)))
        return passes

    def _sharing(self, passes: list[Pass], others: Sequence[Ints] = ()) -> list[Pass]:
        """With their prefixes, and those that share one side by side. `others` are stems from before or after."""
        if not self.knows_rows or len(passes) + len(others) < 2:
            return passes
        stems = [*(each.stem if self.packs(each) else np.empty(0, np.int64) for each in passes), *others]
        if sum(len(stem) >= self._worth.length for stem in stems) < 2:
            return passes
        # Each gets an ending of its own, so that it is a leaf and all that it shares is above it.
        lengths = np.array([len(stem) + 1 for stem in stems])
        ids = np.repeat(-1 - np.arange(len(stems))[:, None], lengths.max(), 1)
        for row, stem in zip(ids, stems, strict=True):
            row[: len(stem)] = stem
        lines, ordered = {-1: list[Ints]()}, []
        for number, (rows, _, stop, parent) in enumerate(segments_of(ids, lengths, 0, self._worth)):
            if len(rows) > 1:
                lines[number] = [*lines[parent], ids[rows[0], :stop]]
            elif rows[0] < len(passes):
                passes[rows[0]].prefixes = lines[parent]
                ordered.append(passes[rows[0]])
        return ordered if len(lines) > 1 else passes

    def step(self, parts: Iterable[tuple[int, Part]]) -> list[Pass]:
        """Of parts with their numbers in the whole batch."""
        return self._sharing([each for number, part in parts if part.weight for each in self._cut(part, number)])

    def loads(self, passes: list[Pass]) -> Iterator[Load]:
        """Of a step's passes and prefixes, as the model will lay them out."""
        assert self.sizes
        opened: set[bytes] = set()
        for each in passes:
            (ids, lengths), after = each.rows, 0
            for prefix in each.prefixes:
                if prefix.tobytes() not in opened:
                    opened.add(prefix.tobytes())
                    yield Load(len(prefix) - after, 0, after, copied_keys=after)
                after = len(prefix)
            scored = int(np.count_nonzero(host_values(each.part.batch[1]) != IGNORED))
            if after or (
                scored < ids.size and self.packs(each) and pays(ids, lengths, self.sizes.width, self.sizes.layers)
            ):
                layout = Packed(ids, lengths, Past(after))
                yield Load(len(layout.ids), scored, after, packed=True, copied_keys=layout.copied_keys)
            else:
                yield Load(ids.size, scored)

    def stream(self, parts: Iterable[Part], prefixes: Prefixes) -> Iterator[Part]:
        """For measuring. Each comes with the model at its prefix, which stays for as long as the parts share it."""
        if not self.knows_rows:
            yield from parts
            return
        cuts = (self._cut(part, 0) for part in parts if part.weight)
        for passes, following in pairwise(chain(cuts, [[]])):
            others = [*prefixes.ids[:1], *(each.stem for each in following if self.packs(each))]
            for each in self._sharing(passes, others):
                prefixes.reach(each.prefixes)
                yield each.part
