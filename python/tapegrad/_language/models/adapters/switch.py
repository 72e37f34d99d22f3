"""Switching an adapter off."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .... import nn

# The modules that go without their adapter, by the ids of their tables of parameters. Other threads have their own
# set, and `checkpoint` keeps the one that a block first ran under.
OFF = ContextVar[frozenset[int]]("adapters that are off", default=frozenset())


@contextmanager
def adapter_off(model: nn.Module) -> Iterator[None]:
    """Within it, the model computes what it did before it had an adapter. A model without one is unchanged.

    It nests, holds for this thread alone, and leaves gradients right wherever `backward` is called.

    >>> layer, x = tg.models.add_lora(nn.Linear(4, 2), rank=1), tg.ones(4)
    >>> before = layer(x)
    >>> _ = nn.init.ones_(layer.lora_b)
    >>> with tg.models.adapter_off(layer):
    ...     tg.equal(layer(x), before)
    True
    """
    token = OFF.set(OFF.get() | {id(module._parameters) for module in model.modules()})
    try:
        yield
    finally:
        OFF.reset(token)
