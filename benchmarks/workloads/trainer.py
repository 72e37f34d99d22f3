"""The trainer's own step on a GPU: its passes, the read-back of the loss, and the update."""

import itertools
import statistics
import time
from typing import Any

import numpy as np

from tapegrad._language.models.presets import architecture
from tapegrad._language.objectives import NextToken
from tapegrad._run.train.learner import Learner
from tapegrad._run.train.optimizers import optimizer_for
from tapegrad._run.train.settings import Settings
from tapegrad._run.train.source import Part

from .gpu import HOST_CLOCK

VOCABULARY = 65


class Step:
    """Of `nano`. A call gives the loss."""

    def __init__(self, T: Any, device: str, replays: bool, mixed: bool) -> None:
        T.manual_seed(0)
        config, settings = architecture("nano", VOCABULARY), Settings(steps=10**6)
        model = T.models.Transformer(config).to(device)
        self._learner = Learner(model, optimizer_for(model, settings), NextToken(model), settings)
        self._learner.replay.is_on, self._learner.loss_scale = replays, 2.0**16 if mixed else None
        # As in the command, which has no callback of a user's.
        self._learner.replay.is_watched = False
        rows = np.random.default_rng(0).integers(0, VOCABULARY, (settings.batch_size, config.context + 1))
        batch = T.tensor(rows[:, :-1]), T.tensor(rows[:, 1:])
        self._parts, self._steps = [Part(batch, batch[1].numel(), batch[1].numel())], itertools.count(1)

    def __call__(self) -> float:
        step = next(self._steps)
        loss = self._learner.gradient(self._parts, step).loss
        self._learner.apply(step)
        return loss

    def turn(self, seconds: float) -> dict[str, float]:
        walls, hosts, end = [], [], time.perf_counter() + seconds
        while not walls or time.perf_counter() < end:
            began, host_began = time.perf_counter(), HOST_CLOCK()
            self()
            hosts.append(HOST_CLOCK() - host_began)
            walls.append(time.perf_counter() - began)
        return {"seconds": statistics.median(walls), "host_seconds": statistics.median(hosts)}
