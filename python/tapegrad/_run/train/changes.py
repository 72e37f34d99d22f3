"""What may differ between a run and its continuation."""

from collections.abc import Collection, Mapping
from typing import Any

from .settings import Settings

# These leave the steps already taken as good as they were.
FREE = {
    *("steps", "max_skipped", "log_every", "validate_every", "checkpoint_every", "checkpoint_minutes", "tensorboard"),
    *("device", "activation_checkpointing", "last_validation_rows", "patience", "shard_optimizer", "precision"),
    # Data is known by its tokens, wherever it has moved to, and a loss by its value.
    *("data", "loss"),
}
_OF_A_RANK = ("batch_size", "accumulate")


def _batch(values: Mapping[str, Any]) -> Settings:
    return Settings(**{name: values[name] for name in (*_OF_A_RANK, "ranks") if name in values})


def ranks_of(given: Mapping[str, Any], saved: Mapping[str, Any] | None, running: int) -> int:
    """How many ranks a batch is sized for: those running, unless it is a saved run's batch that goes on as it was."""
    if not saved:
        return _batch({"ranks": running, **given}).ranks
    before = _batch(saved)
    now = _batch({"ranks": before.ranks, **given})
    return now.ranks if all(getattr(now, name) == getattr(before, name) for name in _OF_A_RANK) else running


def only_shared_anew(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The settings that have changed only to give the same batch to another number of ranks."""
    old, new = _batch(before), _batch(after)
    return [*_OF_A_RANK, "ranks"] if old.ranks != new.ranks and old.rows == new.rows else []


def differences(before: Mapping[str, Any], after: Mapping[str, Any], names: Collection[str]) -> list[str]:
    return [
        f"the {name.replace('_', ' ')} has changed"
        if name in ("training_data", "validation_data")
        else f"{name} was {before.get(name)!r} and is now {after.get(name)!r}"
        for name in names
        if before.get(name) != after.get(name)
    ]
