"""Ranks that step apart, and whose weights are merged now and then by an outer optimizer.

This is DiLoCo (Douillard and others, arXiv 2311.08105). The steps between two merges are a round.
"""

from pathlib import Path
from typing import Any

from ... import _core
from ..._serialization.checkpoint import open_checkpoint
from ..._serialization.checkpoint.api import restore
from ..._serialization.checkpoint.capture import capture, optimizer_state
from ..._serialization.checkpoint.contents import Contents, Node
from ..._serialization.checkpoint.native import optimizer_from
from ..._serialization.checkpoint.nodes import Reader, encode
from ..._tensor import Tensor
from ...distributed._ring import Ring
from ...optim._elementwise import state_dtype
from .buffers import BufferGuard
from .collecting import write_together
from .learner import Learner
from .replicas import Replicas


class Merging(Replicas):
    """Each rank has a whole optimizer of its own. All keep the same outer state, on the CPU, by parameter's position.

    The outer step is made of single sums and products, which round alike on any CPU, so the ranks never drift.
    """

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner)
        self._ring = Ring(self._ranks.in_step) if self._ranks.size > 1 else None
        self._buffers = BufferGuard(learner.model)
        # The weights as this round began. Between rounds there are none.
        self._start: dict[int, Tensor] = {}
        self._momentum: dict[int, Tensor] = {}
        # How much this rank has learnt from in this round, which is what its change counts for.
        self.weight = 0.0
        # This rank's weights and buffers, while the model shows the ranks' mean in the middle of a round.
        self._own: dict[str, Any] | None = None
        # Once the run is over, the other ranks' optimizers are not worth their bytes.
        self.is_over = False

    def drifts(self) -> bool:
        return False

    def open(self) -> None:
        self._buffers.remember()

    def go_apart(self) -> None:
        """Before each step."""
        if own := self._own:
            for position, values in own["weights"].items():
                self._weight(position).copy_(values)
            self._buffers.adopt(own["buffers"], self._learner.device)
            self._own = None
        for position, parameter in enumerate(self._learner.parameters):
            # A callback may thaw one at any step.
            if parameter.requires_grad and position not in self._start:
                self._start[position] = parameter.detach().to("cpu", copy=True)

    def _weight(self, position: int) -> Tensor:
        return self._learner.parameters[position].detach()

    def _mean_changes(self) -> dict[int, Tensor]:
        """Those since the round began. Rank 0's buffers come with them."""
        ranks, starts = self._ranks, dict(sorted(self._start.items()))
        everyones = ranks.gather((self.weight, self._buffers.updates() if ranks.leads else {}), "the merge")
        if not ranks.leads:
            self._buffers.adopt(everyones[0][1], self._learner.device)
        self._buffers.remember()
        share = self.weight / (sum(weight for weight, _ in everyones) or 1)
        # The rounding of a change to 16 bits is far below the noise that its batches put into it.
        flat = _core.empty((sum(each.numel() for each in starts.values()),), _core.bfloat16, "cpu")
        pieces = _core.split(flat, [each.numel() for each in starts.values()], 0)
        changes = {at: piece.view(start._shape) for (at, start), piece in zip(starts.items(), pieces, strict=True)}
        for position, start in starts.items():
            changes[position].copy_((self._weight(position).to("cpu", state_dtype(start)) - start) * share)
        if ring := self._ring:
            for transfer in (ring.reduce, ring.broadcast):
                for work in [transfer("the merge", part, rank) for rank, part in enumerate(flat.chunk(ring.size))]:
                    work.wait()
        return changes

    def merge(self, is_last: bool) -> None:
        """Ends a round. The last one ends on the plain mean, since no further step would make up for an overshoot."""
        settings, momenta = self._learner.settings, {}
        for position, narrow in self._mean_changes().items():
            start = self._start.pop(position)
            change = narrow.to(state_dtype(start))
            momentum = self._momentum.pop(position, None)
            momenta[position] = change if momentum is None else momentum.mul_(settings.outer_momentum).add_(change)
            if not is_last:
                change = (change + momenta[position] * settings.outer_momentum) * settings.outer_lr
            self._weight(position).copy_(start + change)
        self._momentum, self.weight = momenta, 0.0

    def show_mean(self) -> None:
        """In the middle of a round, gives the model the ranks' mean until the next step, and changes nothing else."""
        if self._start and not self._own:
            self._own = {
                "weights": {at: self._weight(at).to("cpu", copy=True) for at in sorted(self._start)},
                "buffers": {name: each.clone() for name, each in self._buffers.updates().items()},
            }
            for position, change in self._mean_changes().items():
                start = self._start[position]
                self._weight(position).copy_(start + change.to(state_dtype(start)))

    def save(self, path: Path, step: int, config: Any, trainable_only: bool) -> None:
        """The model and the optimizer are where any checkpoint has them: the merged one, and rank 0's."""
        learner, ranks, tensors = self._learner, self._ranks, dict[str, Tensor]()
        mine = {"weight": self.weight, "own": encode(self._own, ("rank", ranks.rank), tensors)}
        if not (ranks.leads or self.is_over):
            prefix = f"rank.{ranks.rank}.optimizer"
            mine["optimizer"] = vars(optimizer_state(learner.optimizer, learner.model, tensors, prefix))

        def assemble(everyones: list[dict[str, Node]]) -> Contents[Tensor]:
            contents = capture(str(path), learner.model, learner.optimizer, None, step, config, trainable_only)
            outer = {"start": dict(sorted(self._start.items())), "momentum": self._momentum}
            contents.rounds = {"outer": encode(outer, ("outer",), contents.tensors), "ranks": everyones}
            return contents

        write_together(mine, tensors, assemble)

    def load(self, path: Path, trainable_only: bool) -> None:
        """On another number of ranks, all go on from the mean, with the saved ranks' optimizers in turn."""
        learner, ranks, contents = self._learner, self._ranks, open_checkpoint(path)
        saved = contents.rounds["ranks"] if contents.rounds else [{}]
        if "optimizer" in (mine := saved[ranks.rank % len(saved)]):
            contents.optimizer = optimizer_from(mine["optimizer"])
        restore(contents, learner.model, learner.optimizer, trainable_only=trainable_only)
        if contents.rounds:
            reader = Reader(contents)
            outer = reader.read(contents.rounds["outer"])
            self._start, self._momentum = outer["start"], outer["momentum"]
            if len(saved) == ranks.size:
                self.weight, self._own = mine["weight"], reader.read(mine["own"])
            else:
                self.weight = sum(each["weight"] for each in saved) / ranks.size
