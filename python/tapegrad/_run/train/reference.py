"""DPO's reference, which is the model as its run began, and the log-probabilities that it gives to pairs."""

import contextlib
import hashlib
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ... import _core
from ..._language.data import IGNORED, Batch, PairBatch
from ..._language.models import adapter_off
from ..._language.models.lora import is_adapters
from ..._language.models.model import LanguageModel
from ..._language.objectives import DPO
from ..._serialization.damage import SIGNS_OF_DAMAGE
from ..._serialization.files import load, save
from ..._support.errors import InputError
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy
from .evaluation import evaluating
from .passes import Planner, Prefixes
from .randomness import generators_kept
from .tokens import as_part

# Those of the chosen and the rejected answer, by a hash of the pair's tokens: so no change of data can mix them up.
LogProbs: TypeAlias = dict[int, list[float]]

# A model is known by its log-probabilities of so many arbitrary tokens, which devices round alike to within this.
_SIGNATURE_TOKENS, _ROUNDING = 16, 1e-3


def _keys_of(batch: Batch) -> list[int]:
    keys = []
    for first in range(0, len(batch.inputs), 2):
        digest = hashlib.blake2b(digest_size=8)
        for inputs, targets in zip(batch.inputs[first : first + 2], batch.targets[first : first + 2], strict=True):
            width = np.flatnonzero(targets != IGNORED)[-1] + 1
            digest.update(np.concatenate([[width], inputs[:width], targets[:width]], dtype="<i8").tobytes())
        keys.append(int.from_bytes(digest.digest(), signed=True))
    return keys


def _only(batch: Batch, pairs: list[int]) -> Batch:
    rows = [2 * pair + side for pair in pairs for side in (0, 1)]
    return PairBatch(batch.inputs[rows], batch.targets[rows]).parts(len(pairs))[0]


def log_probs_by(model: LanguageModel, batch: Batch, pass_tokens: int = 0) -> list[list[float]]:
    """Those of each pair's two answers, in passes as a step's are."""
    whole, sums = as_part(batch), np.empty(len(batch.inputs), np.float32)
    numbered = whole._replace(batch=(*whole.batch, from_numpy(np.arange(len(sums)))))
    with Prefixes(model) as prefixes:
        for part in Planner.of(model, DPO(), pass_tokens).stream([numbered], prefixes):
            inputs, targets, rows = part.batch
            sums[rows.numpy()] = model.log_probs(inputs, targets).sum(1).tolist()
    found: list[list[float]] = sums.reshape(-1, 2).tolist()
    return found


def _signature(model: LanguageModel) -> list[float]:
    ids = np.arange(min(_SIGNATURE_TOKENS, model.config.context) + 1)[None] * 7919 % model.config.vocabulary
    found: list[float] = model.log_probs(from_numpy(ids[:, :-1].copy()), from_numpy(ids[:, 1:].copy()))[0].tolist()
    return found


def _are_alike(one: list[float], other: list[float]) -> bool:
    return len(one) == len(other) and bool(np.allclose(one, other, rtol=_ROUNDING / 10, atol=_ROUNDING))


@contextlib.contextmanager
def _with_weights(model: LanguageModel, weights: dict[str, Tensor]) -> Iterator[None]:
    own = [(name, each, each.data) for name, each in model.named_parameters() if name in weights]
    try:
        for name, parameter, data in own:
            parameter.data = weights[name].to(data.device)
        yield
    finally:
        for _, parameter, data in own:
            parameter.data = data


class Reference:
    """With an adapter, it is the model in training, so there is no second copy. Without, `reopen` gives it once that
    has taken a step.
    """

    def __init__(
        self, model: LanguageModel, reopen: Callable[[], LanguageModel], adapter_is_new: bool, pass_tokens: int = 0
    ) -> None:
        self.known: LogProbs = {}
        # Whether the model has been trained since it was the reference.
        self.has_moved = True
        self._model, self._reopen, self._pass_tokens = model, reopen, pass_tokens
        # The adapter that the run began with, which has no weights if it was new. None, if there is none or it is lost.
        self._adapter: dict[str, Tensor] | None = {} if adapter_is_new else None
        self._signature: list[float] | None = None

    def begin(self) -> None:
        """Takes the model, as it is now, for the reference."""
        self.has_moved = False
        if self._adapter is None:
            weights = self._model.named_parameters()
            self._adapter = {name: each.detach().cpu().clone() for name, each in weights if is_adapters(name)} or None
        with self.opened():
            pass

    def _reopened(self) -> LanguageModel:
        try:
            with generators_kept():
                model = self._reopen()
            with evaluating(model):
                if self._signature is not None and not _are_alike(self._signature, _signature(model)):
                    raise InputError("the model that the run began from has changed since")
        except (InputError, OSError) as error:
            error.add_note("Pairs that the run has not met are ranked against the model that it began from.")
            raise
        return model

    @contextlib.contextmanager
    def opened(self) -> Iterator[LanguageModel]:
        with contextlib.ExitStack() as stack:
            model = self._model
            if self._adapter is not None:
                stack.enter_context(_with_weights(model, self._adapter) if self._adapter else adapter_off(model))
            elif self.has_moved:
                model = self._reopened()
            stack.enter_context(evaluating(model))
            if self._signature is None:
                self._signature = _signature(model)
            yield model

    def missing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Each pair of theirs that is not known, once."""
        given = set[int]()
        for batch in batches:
            if fresh := {
                key: at for at, key in enumerate(_keys_of(batch)) if key not in self.known and key not in given
            }:
                given.update(fresh)
                yield _only(batch, list(fresh.values()))

    def computed(self, opened: LanguageModel, batch: Batch) -> LogProbs:
        return dict(zip(_keys_of(batch), log_probs_by(opened, batch, self._pass_tokens), strict=True))

    def learn(self, batches: Iterable[Batch]) -> None:
        missing = self.missing(batches)
        if first := next(missing, None):
            with self.opened() as model:
                for batch in itertools.chain([first], missing):
                    self.known.update(self.computed(model, batch))

    def of(self, batch: Batch) -> Tensor:
        """Each row's log-probability."""
        self.learn([batch])
        return from_numpy(np.array([self.known[key] for key in _keys_of(batch)], np.float32).reshape(-1))

    def save(self, path: Path) -> None:
        keys, values = np.array(list(self.known), np.int64), np.array(list(self.known.values()), np.float32)
        stored = {"pairs": from_numpy(keys), "log_probs": from_numpy(values)}
        save(stored | {"signature": self._signature, "adapter": self._adapter}, path)

    def adopt(self, stored: dict[str, Any]) -> None:
        """What `read` gave, unless it is of another model than the one that `begin` took."""
        if self._signature is None or _are_alike(self._signature, stored["signature"]):
            self.known, self._signature = stored["known"], stored["signature"]
            if self.has_moved:
                self._adapter = stored["adapter"]


def read(path: Path) -> dict[str, Any] | None:
    """What `Reference.save` wrote, if it is there and whole."""
    try:
        stored = load(path, map_location=_core.device("cpu"))
        known = dict(zip(stored["pairs"].tolist(), stored["log_probs"].tolist(), strict=True))
        return {"known": known, "signature": stored["signature"], "adapter": stored["adapter"]}
    except (OSError, pickle.UnpicklingError, *SIGNS_OF_DAMAGE):
        return None
