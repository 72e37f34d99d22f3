"""Rows that share prefixes, tiny models of each way to mix tokens, and what such rows give one at a time."""

import contextlib
from unittest import mock

import numpy as np

import tapegrad as tg
from tapegrad.models import Transformer, TransformerConfig

VOCABULARY, CONTEXT = 12, 96
KINDS = {
    "rope": {"positions": "rope", "kv_heads": 1},
    "window": {"positions": "rope", "window": 5, "full_layers": (1,), "attention_cap": 2.0},
    "learned": {"positions": "learned"},
    "recurrent": {"positions": "rope"},
}


class Recurrent(tg.nn.Module):
    """A leaky sum and the last input, in the place of attention."""

    def __init__(self, width):
        super().__init__()
        self.mix = tg.nn.Linear(width, width)

    def step(self, state, x, gate):
        total, last = state or (tg.zeros_like(x[:, 0]),) * 2
        outputs = []
        for now, kept in zip(x.unbind(1), gate.unbind(1), strict=True):
            total, last = total * kept + now * last + now, now
            outputs.append(total)
        return tg.stack(outputs, 1), (total, last)

    def forward(self, x, angles, layout):
        return layout.scan(0, self.step, self.mix(x), x.sigmoid())


def made(kind, width=16, **options):
    tg.manual_seed(0)
    sizes = {"vocabulary": VOCABULARY, "context": CONTEXT, "layers": 2, "heads": 2, "width": width}
    model = Transformer(TransformerConfig(**sizes, init_std=0.3, **KINDS[kind], **options))
    if kind == "recurrent":
        model.blocks[0].attention = Recurrent(width)
    return model


def padded(rows, first_scored=1):
    ids = np.zeros((len(rows), max(map(len, rows)) - 1), np.int64)
    targets = np.full_like(ids, -100)
    for number, row in enumerate(rows):
        ids[number, : len(row) - 1] = row[:-1]
        targets[number, first_scored - 1 : len(row) - 1] = row[first_scored:]
    return tg.tensor(ids), tg.tensor(targets)


def random_rows(seed, count=10):
    """Each row goes on from a part of an earlier one, or repeats it, or stops short in it. Targets are its own."""
    random = np.random.default_rng(seed)
    rows = [random.integers(0, VOCABULARY, 24).tolist()]
    least = random.choice([0, 12])
    while len(rows) < count:
        earlier = rows[random.integers(len(rows))]
        kept = random.choice([least, 12, 20, len(earlier), random.integers(least, len(earlier) + 1)])
        rows.append((earlier[:kept] + random.integers(0, VOCABULARY, random.choice([0, 1, 5, 6, 14])).tolist())[:40])
        rows[-1] += [0] * (2 - len(rows[-1]))
    ids, targets = (each.numpy() for each in padded(rows))
    for row, own in zip(targets, rows, strict=True):
        row[: len(own) - 1] = random.integers(0, VOCABULARY, len(own) - 1)
        row[: random.integers(len(own) - 1)] = -100
    if seed % 4 == 3:
        targets[2] = -100
    return tg.tensor(ids), tg.tensor(targets)


def gradients(model):
    """Takes them from the model."""
    found = {name: each.grad.cpu().numpy() for name, each in model.named_parameters() if each.requires_grad}
    model.zero_grad()
    return found


def alone(model, ids, targets, divisor=1):
    """The loss and the gradients, from the logits of one row at a time."""
    total = 0.0
    for row, wanted in zip(ids, targets.to(model.device), strict=True):
        loss = tg.nn.functional.cross_entropy(model(row[None])[0], wanted, reduction="sum") / divisor
        loss.backward()
        total += loss.item()
    return total, gradients(model)


def assert_alike(found, wanted):
    np.testing.assert_allclose(found[0], wanted[0], rtol=1e-5)
    assert found[1].keys() == wanted[1].keys()
    largest = max(np.abs(each).max() for each in wanted[1].values())
    for name, gradient in wanted[1].items():
        np.testing.assert_allclose(found[1][name], gradient, rtol=0, atol=2e-5 * largest, err_msg=name)


@contextlib.contextmanager
def before_each_block(model, call):
    """Gives `call` each block and its input. A hook would keep the rows plain."""
    run = model._run_block
    with mock.patch.object(model, "_run_block", lambda block, x, *rest: call(block, x) or run(block, x, *rest)):
        yield


@contextlib.contextmanager
def tokens_seen(model):
    """The (batch, time) of each call of the last block."""
    seen = []
    with before_each_block(model, lambda block, x: seen.append(tuple(x.shape[:2])) if block is model.blocks[-1] else 0):
        yield seen
