"""tg.train.fit, on two ranks."""

import json
import os
import signal
from pathlib import Path

import pytest

import tapegrad as tg
import tapegrad.distributed as dist
from helpers import assert_close
from packed_rows import alone, made, padded, tokens_seen
from tapegrad import nn
from tapegrad._run.train.settings import Settings
from tapegrad._serialization.checkpoint import native
from tapegrad._support.errors import InputError

if not dist.is_initialized():
    dist.init_process_group()
RANK = dist.get_rank()


@pytest.fixture
def out(request):
    return Path(os.environ["RUNS"], request.node.name)


def samples(count=8):
    generator = tg.Generator().manual_seed(1)
    return tg.randn(count, 3, generator=generator), tg.randn(count, 1, generator=generator)


def fit(model, out, data=None, **options):
    options = {"loss": nn.MSELoss(), "steps": 4, "batch_size": 2, "log_every": 1, "progress": False} | options
    return tg.train.fit(model, samples() if data is None else data, out, **options)


def from_both(value):
    dist.all_gather_object(found := [None, None], value)
    return found


def assert_same_on_both(model):
    first, second = from_both([each.numpy().tobytes() for each in model.state_dict().values()])
    assert first == second


def test_weights_buffers_and_results_are_rank_0s(out):
    tg.manual_seed(RANK)
    model = nn.Sequential(nn.Linear(3, 4).requires_grad_(False), nn.BatchNorm1d(4), nn.Linear(4, 1))
    lines = fit(model, out, validation=samples(5))
    assert_same_on_both(model)
    assert model[1].num_batches_tracked == 4
    assert lines == [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    x, y = samples(5)
    assert_close(lines[-1]["val_loss"], nn.functional.mse_loss(model.eval()(x), y), 1e-6)


def test_a_batch_too_short_for_both_is_clipped_as_a_whole(out):
    model, (x, y) = nn.Linear(3, 1), samples(1)
    nn.functional.mse_loss(model(x), y).backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    expected = (model.weight - model.weight.grad).detach()
    optimizer = tg.optim.SGD(model.parameters(), lr=1)
    (line,) = fit(model, out, (x, y), optimizer=optimizer, steps=1, clip=0.01, final_lr_ratio=1)
    assert_close(line["grad_norm"], norm)
    assert_close(model.weight, expected, 1e-6)


def test_each_row_is_loaded_by_one_rank_and_each_pass_draws_its_own_numbers(out):
    layer, loaded, draws = nn.Linear(3, 1), [], []

    class Rows:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            if layer.training:
                loaded.append((index, tg.rand(()).item()))
            return tg.ones(3)

    def loss(model, batch):
        if model.training:
            draws.append(tg.rand(()).item())
        return model(batch).mean()

    fit(layer, out, Rows(), loss=loss, steps=1, accumulate=2)
    rows, augmentations = zip(*(row for rows in from_both(loaded[-4:]) for row in rows), strict=True)
    assert sorted(rows) == list(range(8)) and len(set(augmentations)) == 8
    assert len({draw for each in from_both(draws) for draw in each}) == 4


def test_gradients_are_summed_once_for_all_the_passes_of_a_step(out, monkeypatch):
    reducer, sums = tg.distributed._replicas.Reducer, []
    finish = reducer.finish
    monkeypatch.setattr(reducer, "finish", lambda self: sums.append(finish(self)))
    fit(nn.Linear(3, 1), out, steps=3, batch_size=1, accumulate=4)
    assert len(sums) == 3


def spoiling(calls):
    """A loss that is NaN on rank 1 alone, in these calls."""
    count = iter(range(1, 1000))
    return lambda model, batch: (model(batch[0]).square().mean() * (-1 if RANK and next(count) in calls else 1)).sqrt()


def test_a_nan_on_one_rank_makes_both_skip_the_step(out):
    model = nn.Linear(3, 1)
    lines = fit(model, out, loss=spoiling({2}))
    assert [line["step"] for line in lines] == [1, 3, 4] and lines[-1]["skipped"] == 1
    assert_same_on_both(model)


def test_divergence_on_one_rank_is_explained_on_both(out):
    with pytest.raises(FloatingPointError, match=r"diverged at step 3.*on rank 1.*sqrt"):
        fit(nn.Linear(3, 1), out, loss=spoiling(range(2, 1000)), max_skipped=2)


def test_a_signal_to_one_rank_stops_both_after_a_step_that_is_saved(out):
    def interrupt(metrics):
        if RANK == 1 and metrics["step"] == 2:
            signal.raise_signal(signal.SIGINT)

    model = nn.Linear(3, 1)
    with pytest.raises(KeyboardInterrupt):
        fit(model, out, on_step=interrupt)
    assert tg.checkpoint.verify(out / "checkpoint.safetensors").step == 2
    fit(model, out, resume=True)
    tg.manual_seed(0)
    fit(unbroken := nn.Linear(3, 1), out / "unbroken")
    assert tg.equal(model.weight, unbroken.weight)


def test_a_signal_to_one_rank_breaks_off_a_long_last_validation_on_both(out, monkeypatch):
    monkeypatch.setattr(Settings, "last_rows", 620)

    def loss(model, batch):
        if RANK == 1 and next(calls) == 20:
            signal.raise_signal(signal.SIGINT)
        return model(batch[0]).mean()

    calls = iter(range(1000))
    with pytest.raises(KeyboardInterrupt):
        fit(nn.Linear(3, 1), out, loss=loss, validation=samples(620), batch_size=1, steps=2, validation_rows=2)
    assert tg.checkpoint.verify(out / "checkpoint.safetensors").step == 1


def test_a_callback_that_fails_on_one_rank_costs_no_step(out):
    with pytest.raises(ZeroDivisionError if RANK else dist.DistError):
        fit(nn.Linear(3, 1), out, on_step=lambda metrics: RANK and 1 / (metrics["step"] - 3))
    assert tg.checkpoint.verify(out / "checkpoint.safetensors").step == 3


def test_only_rank_0_makes_the_timed_saves(out, monkeypatch):
    saves, write = [], native.write
    monkeypatch.setattr(native, "write", lambda *given: saves.append(write(*given)))
    fit(nn.Linear(3, 1), out, checkpoint_minutes=0)
    assert from_both(len(saves)) == [4, 0]


@pytest.mark.parametrize(
    ("message", "width", "options"),
    [
        ("lr is 0.1 on rank 0 and 0.2 on rank 1", 1, {"lr": 0.1 * (RANK + 1)}),
        ("the training data differs", 1, {"data": samples(8 + RANK)}),
        ("resume is False on rank 0", 1, {"resume": bool(RANK)}),
        (r"rank 1 has weight \(2, 3\)", 1 + RANK, {}),
    ],
    ids=["settings", "data", "resume", "model"],
)
def test_ranks_that_were_given_different_runs_are_refused(out, message, width, options):
    with pytest.raises(InputError, match=message):
        fit(nn.Linear(3, width), out, **options)
    assert not out.exists()


def test_a_model_that_is_wrapped_already_is_refused(out):
    with pytest.raises(InputError, match=r"give it the \.module"):
        fit(nn.parallel.DistributedDataParallel(nn.Linear(3, 1)), out)


def test_each_rank_runs_a_shared_prefix_once_and_the_gradient_is_the_whole_batchs(out):
    model = made("recurrent", width=64)
    ids, targets = padded([[1] * 40 + [2 + row] * (9 + row) for row in range(7)], 41)
    _, wanted = alone(model, ids, targets, int((targets != -100).sum()))
    wanted = {name: each.detach() - tg.tensor(wanted[name]) for name, each in model.named_parameters()}
    options = {"loss": None, "steps": 1, "batch_size": 4, "pass_tokens": 15, "clip": 0, "final_lr_ratio": 1}
    with tokens_seen(model) as seen:
        fit(model, out, (ids, targets), optimizer=tg.optim.SGD(model.parameters(), lr=1), **options)
    assert seen.count((1, 40)) == 1
    assert_same_on_both(model)
    for name, each in model.named_parameters():
        assert_close(each, wanted[name], 1e-4)
