"""One model learning from one text."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from .. import _core, nn, optim
from .._data.tokenizer import CharacterTokenizer
from .._data.windows import Batch, split
from .._errors import InputError
from .._ops.exchange import from_numpy
from .._ops.random import manual_seed
from .._ops.shapes import stack
from .._tensor import Tensor
from ..autograd import no_grad
from ..models import Transformer
from ..models._saved import save_checkpoint
from .settings import Settings

# How many windows a validation during the run looks at. The last one looks at all.
_QUICK_WINDOWS = 240


class Trainer:
    def __init__(self, text: str, settings: Settings, device: _core.device) -> None:
        self.settings, self.device, self.steps_done = settings, device, 0
        self.tokenizer = CharacterTokenizer.for_text(text)
        self.training, self.validation = split(self.tokenizer.encode(text), settings.context)
        manual_seed(settings.seed)
        self.model = Transformer(settings.model(len(self.tokenizer))).to(device)
        self.parameters = list(self.model.parameters())
        groups = [
            {"params": [p for p in self.parameters if p.ndim >= 2], "weight_decay": settings.weight_decay},
            {"params": [p for p in self.parameters if p.ndim < 2], "weight_decay": 0.0},
        ]
        self.optimizer = optim.AdamW(groups, lr=settings.lr, betas=(settings.beta1, settings.beta2))

    def _loss(self, batch: Batch, reduction: str) -> Tensor:
        inputs, targets = (from_numpy(ids).to(self.device) for ids in batch)
        return nn.functional.cross_entropy(self.model(inputs).flatten(0, 1), targets.view(-1), reduction=reduction)

    def step(self) -> dict[str, float]:
        """Takes the next step, and returns its loss, rate and gradient norm."""
        settings, step = self.settings, self.steps_done + 1
        loss = self._loss(self.training.random(settings.batch_size, settings.seed, step), "mean")
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.parameters, settings.clip)
        # One read-back for both, before the weights can take any harm.
        loss_value, norm_value = stack([loss.detach(), norm]).tolist()
        self._check_finite(loss_value + norm_value, step)
        lr = settings.lr_at(step)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps_done = step
        return {"loss": loss_value, "lr": lr, "grad_norm": norm_value}

    @no_grad()
    def validate(self, whole: bool) -> float:
        """The validation loss in nats a token, over the whole split or over a fixed sample of it."""
        self.model.eval()
        total, count = self._sum_losses(
            self.validation.in_order(self.settings.batch_size, None if whole else _QUICK_WINDOWS)
        )
        self.model.train()
        self._check_finite(total, self.steps_done)
        return total / count

    def _sum_losses(self, batches: Iterable[Batch]) -> tuple[float, int]:
        total, count = 0.0, 0
        for batch in batches:
            total, count = total + self._loss(batch, "sum").item(), count + batch[1].size
        return total, count

    @staticmethod
    def _check_finite(value: float, step: int) -> None:
        if not math.isfinite(value):
            raise InputError(
                f"training diverged at step {step}: the loss or its gradient is not finite. Try a lower --lr"
            )

    def save(self, path: Path) -> None:
        save_checkpoint(path, self.model, self.tokenizer, self.optimizer, self.steps_done, asdict(self.settings))
