"""What `tapegrad eval` measures on preference pairs."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any

from ..._language.data import Dataset
from ..._language.models import load
from ..._language.models.bundle import open_base
from ..._language.models.lora import lora_of
from ..._language.models.model import LanguageModel
from ..._language.models.opening import KEPT_BASE, Base
from ..._language.objectives import DPO
from ..._language.objectives.dpo import BETA
from ..._serialization.checkpoint import RUN_CHECKPOINT
from ..._support.errors import InputError
from ..._support.terminal import counted
from ..train.evaluation import evaluating
from ..train.folder import REFERENCE
from ..train.preferences import Preferences
from ..train.reference import Reference, log_probs_by, read
from ..train.saved import Saved


def reference_of(model: LanguageModel, name: str) -> tuple[Reference | None, float]:
    """That of the DPO run which this is, and its beta. Else the model without its adapter, or what its run began as."""
    path, identity = Path(name) / RUN_CHECKPOINT if Path(name).is_dir() else Path(name), dict[str, Any]()
    with contextlib.suppress(OSError, InputError):
        identity = Saved.at(path).identity
    by_dpo, has_adapter = "dpo_beta" in identity, lora_of(model) is not None
    if not has_adapter and "from" not in identity:
        return None, BETA
    # An adapter's reference lies on the same base as the adapter does.
    base, quantize = model._origin.get("base"), model._origin.get("quantize") if has_adapter else None

    def reopen() -> LanguageModel:
        if base and not has_adapter:
            return open_base(Base(**base), model.device).model
        return load(identity["from"], model.device, frozen=True, quantize=quantize)

    reference = Reference(model, reopen, has_adapter and not by_dpo)
    # The reference beside an adapter's base is the adapter's.
    if by_dpo and path.name != KEPT_BASE and (stored := read(path.with_name(REFERENCE))):
        reference.adopt(stored if quantize == identity.get("quantize") else stored | {"known": {}})
    return reference, identity.get("dpo_beta", BETA)


def _figures(model: LanguageModel, name: str, pairs: Dataset, rows: int) -> dict[str, Any]:
    (reference, beta), count = reference_of(model, name), pairs.steps_per_epoch(1)
    if reference is None:
        found = (each for batch in pairs.in_order(rows) for each in log_probs_by(model, batch))
        return {"loss": math.log(2), "likelier": sum(chosen > rejected for chosen, rejected in found) / count}
    reference.learn(pairs.in_order(rows))
    objective, loss, before = DPO(beta), 0.0, 0
    with objective.measuring() as sums:
        for part in Preferences(pairs, "", reference=reference).in_order(rows, None):
            loss += objective(model, part.batch).item() * part.weight
            before += (part.batch[2][0::2] > part.batch[2][1::2]).sum().item()
    return {name: total / count for name, total in {"loss": loss, **sums, "base_likelier": before}.items()}


def evaluate(model: LanguageModel, name: str, pairs: Dataset, rows: int, counts: dict[str, int], as_json: bool) -> int:
    """Prints the figures, and returns the command's status."""
    with evaluating(model):
        figures, count = _figures(model, name, pairs, rows), pairs.steps_per_epoch(1)
    if not math.isfinite(figures["loss"]):
        raise InputError(f"the loss is {figures['loss']:g}, so the model's weights are damaged or have diverged")
    likelier = f"The chosen answer is the likelier in {figures['likelier']:.1%}"
    if as_json:
        print(json.dumps(dict.fromkeys(["loss", "ranked", "margin"]) | figures | {"pairs": count} | counts))
    elif "ranked" in figures:
        ranked = f"{figures['ranked']:.1%} of {counted(count, 'pair')} ranked rightly"
        print(f"\nloss {figures['loss']:.4f}, {ranked}, margin {figures['margin']:.3f}")
        print(f"{likelier}, and under the reference in {figures['base_likelier']:.1%}.")
    else:
        print(f"\n{likelier} of {counted(count, 'pair')}. The model has no base to be compared with.")
    return 0
