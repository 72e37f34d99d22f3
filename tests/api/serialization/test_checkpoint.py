"""What a native checkpoint keeps."""

import json
import math
from functools import partial

import numpy as np
import pytest
import safetensors.numpy

import tapegrad as tg
from checkpoint_helpers import Counting, Run, Tied, exact, joined, split
from helpers import TESTS
from tapegrad import checkpoint, nn, optim
from tapegrad.optim import lr_scheduler as schedules

FIXTURE = TESTS / "fixtures" / "checkpoint-v1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


class Drifting(optim.Optimizer):
    """A user's optimizer, with state of many kinds."""

    def __init__(self, params):
        super().__init__(params, {"lr": 0.1})

    def step(self, closure):
        loss = closure()
        self.state["calls"] = self.state.get("calls", 0) + 1
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["past"] = [*state.get("past", [])[-1:], parameter.grad.to(tg.bfloat16)]
            state["total"] = state.get("total", 0) + parameter.grad.double() / 3
            state["scale"] = state.get("scale", np.float64(1)) * 0.9
            parameter.data -= (
                (sum(state["past"]) + state["total"]).float() * float(state["scale"]) / self.state["calls"]
            )
        return loss


class Packing(optim.SGD):
    """Has a state dict of its own form."""

    def state_dict(self):
        return {"packed": super().state_dict()}

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict["packed"])


OPTIMIZERS = {
    "AdamW": optim.AdamW,
    "groups": lambda params: optim.AdamW([{"params": [p], "lr": 0.01 * (i + 1)} for i, p in enumerate(params)][::-1]),
    "amsgrad": partial(optim.Adam, amsgrad=True, lr=tg.tensor(0.01)),
    "SGD": partial(optim.SGD, lr=0.1, momentum=0.9),
    "RMSprop": partial(optim.RMSprop, momentum=0.5, centered=True),
    "Adadelta": optim.Adadelta,
    "NAdam": optim.NAdam,
    "LBFGS": partial(optim.LBFGS, lr=0.1, max_iter=2),
    "own": Drifting,
    "own state dict": partial(Packing, lr=0.1, momentum=0.9),
}
SCHEDULERS = {
    "lambda": partial(schedules.LambdaLR, lr_lambda=lambda step: min(1, (step + 1) / 5)),
    "milestones": partial(schedules.MultiStepLR, milestones=[2, 4]),
    "one cycle": partial(schedules.OneCycleLR, max_lr=0.1, total_steps=9),
    "cyclic": partial(schedules.CyclicLR, base_lr=0.01, max_lr=0.1, step_size_up=2),
    "plateau": partial(schedules.ReduceLROnPlateau, patience=0),
    "sequence": lambda o: schedules.SequentialLR(o, [schedules.LinearLR(o), schedules.CosineAnnealingLR(o, 4)], [4]),
}
RECIPES = {name: {"optimizer": make} for name, make in OPTIMIZERS.items()}
RECIPES |= {name: {"scheduler": make} for name, make in SCHEDULERS.items()}


@pytest.mark.parametrize("stop", [0, 3])
@pytest.mark.parametrize("name", RECIPES)
def test_a_resumed_run_has_the_bits_and_the_file_of_an_unbroken_one(name, stop, path):
    unbroken = Run(steps=6, **RECIPES[name])
    state, data = unbroken.state(), unbroken.save(path).read_bytes()
    Run(steps=stop, **RECIPES[name]).save(path)
    for earlier_steps in 0, 1:
        resumed = Run(seed=1, steps=earlier_steps, **RECIPES[name])
        resumed.load(path)
        assert resumed.train(6 - stop).state() == state
        # A state dict of an optimizer's own form is stored in the order that it gives, which loading changes.
        assert resumed.save(path.with_name("resumed")).read_bytes() == data or name == "own state dict"


def test_it_moves_between_the_cpu_and_the_gpu(gpu, path):
    first = Run(device=gpu, steps=2)
    data, state = first.save(path).read_bytes(), first.state()
    expected = first.train(1).state()
    for device in "cpu", gpu:
        run = Run(seed=1, device=device)
        run.load(path)
        assert (run.state(), run.save(path).read_bytes()) == (state, data)
        assert {own["exp_avg"].device.type for own in run.optimizer.state.values()} == {device}
    assert run.train(1).state() == expected


def test_a_tied_weight_is_stored_once_and_stays_one_parameter(device, path):
    Run(steps=1).save(path)
    assert "model.head.weight" not in safetensors.numpy.load_file(path)
    run = Run(seed=1, device=device)
    weight = run.model.embed.weight
    run.load(path)
    assert run.train(1).optimizer.state[weight]["step"].item() == 2
    assert run.model.cpu().head.weight is run.model.embed.weight is weight


def holding(*tensors):
    module = nn.Module()
    for number, tensor in enumerate(tensors):
        module.register_buffer(f"b{number}", tensor)
    return module


def test_every_dtype_and_layout_comes_back(device, path):
    dtypes = [tg.float32, tg.bfloat16, tg.float16, tg.int64, tg.int32, tg.int8, tg.uint8, tg.bool]
    dtypes += [tg.float64] * (device == "cpu")

    def model(make):
        views = [lambda x: x, lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[1, 1], lambda x: x[:0]]
        return holding(*(view(make().view(3, 4).to(device, dtype)) for dtype in dtypes for view in views))

    saved, loaded = model(lambda: tg.arange(12) * 1.7), model(lambda: tg.zeros(12))
    checkpoint.save(path, saved)
    checkpoint.load(path, loaded)
    assert exact(loaded.state_dict()) == exact(saved.state_dict())


def test_narrow_parameters_keep_their_wide_moments_and_may_be_widened(path):
    saved, loaded = (Run(seed, model=lambda: Tied(norm=False).to(tg.bfloat16)) for seed in (0, 1))
    saved.train(2).save(path)
    loaded.load(path)
    assert loaded.state() == saved.state()
    wide = Tied(norm=False)
    checkpoint.load(path, wide)
    assert exact(wide.state_dict()) == exact(saved.model.float().state_dict())


def test_non_finite_numbers_are_kept(path):
    saved, loaded = holding(tg.tensor([math.nan, -math.inf, -0.0])), holding(tg.ones(3))
    checkpoint.save(path, saved, config={"best": math.inf})
    assert checkpoint.load(path, loaded).config == {"best": math.inf}
    assert exact(loaded.b0) == exact(saved.b0)


@pytest.mark.parametrize("name", ["run.safetensors", "run.frge"])
@pytest.mark.parametrize("config", [None, {"z": [1, 0.1, None], "a": 'é\ud800\n"\\'}, "x" * 3_000_000], ids=type)
def test_step_and_config_come_back(name, config, tmp_path):
    path, model = tmp_path / name, nn.Linear(1, 1)
    checkpoint.save(str(path), model, step=np.int64(2**40), config=config)
    assert checkpoint.load(path, model) == checkpoint.verify(path) == checkpoint.Progress(2**40, config)
    assert repr(checkpoint.read_config(path)) == repr(config)


def test_weights_load_alone_and_may_leave_the_generator(path):
    saved = Run(steps=2, scheduler=SCHEDULERS["lambda"])
    saved.save(path)
    at_saving, model = exact(tg.get_rng_state()), Tied()
    now = exact(tg.get_rng_state())
    checkpoint.load(path, model, restore_generator=False)
    assert exact(model.state_dict()) == exact(saved.model.state_dict())
    assert exact(tg.get_rng_state()) == now != at_saving
    checkpoint.load(path, model)
    assert exact(tg.get_rng_state()) == at_saving


def frozen_tied():
    model = Tied()
    model.embed.requires_grad_(False)
    return model


def test_only_the_trainable_parameters_and_the_buffers(path):
    saved = Run(model=frozen_tied, steps=2)
    expected = saved.state()
    saved.save(path, trainable_only=True)
    assert not any("embed" in name for name in safetensors.numpy.load_file(path))
    resumed = Run(model=frozen_tied)
    with pytest.raises(checkpoint.CheckpointError, match=r"lacks 'embed\.weight'.*trainable_only=True"):
        resumed.load(path)
    with pytest.raises(checkpoint.CheckpointError, match="freeze the others"):
        checkpoint.load(path, Tied(), trainable_only=True)
    resumed.load(path, trainable_only=True)
    assert resumed.state() == expected


class Halving(Tied):
    """Its state dict holds a tensor that is not its own."""

    def state_dict(self, **options):
        return super().state_dict(**options) | {"head.bias": self.head.bias / 2}

    def load_state_dict(self, state):
        return super().load_state_dict(state | {"head.bias": state["head.bias"] * 2})


@pytest.mark.parametrize("model", [Counting, Halving])
def test_a_model_with_its_own_state_dict_resumes(model, path):
    expected = Run(model=model, steps=3).state()
    Run(model=model, steps=2).save(path)
    resumed = Run(seed=1, model=model)
    resumed.load(path)
    assert resumed.train(1).state() == expected


def test_an_optimizers_load_hooks_see_the_whole_state(path):
    Run(steps=1).save(path)
    run, seen = Run(), []
    run.optimizer.register_load_state_dict_pre_hook(lambda _, state: seen.append(sorted(state["state"])))
    run.load(path)
    assert seen == [[0, 1, 2, 3]]


def test_a_parameter_outside_the_model_is_restored_with_the_optimizer(path, device):
    def made(scale):
        model, scale = nn.Linear(1, 1).to(device), nn.Parameter(tg.tensor(scale, device=device))
        return model, optim.SGD([model.weight, scale, model.bias]), scale

    checkpoint.save(path, *made([2.0, 3.0])[:2])
    model, optimizer, scale = made([1.0, 1.0])
    checkpoint.load(path, model)
    assert scale.tolist() == [1, 1]
    checkpoint.load(path, model, optimizer)
    assert scale.tolist() == [2, 3]
    with pytest.raises(checkpoint.CheckpointError, match=r"'parameter 1' has the shape \(2,\)"):
        checkpoint.load(path, *made([1.0])[:2])


@pytest.mark.parametrize("name", ["run.safetensors", "run.frge"])
def test_saving_and_loading_a_large_file_hold_no_second_copy(name, tmp_path, monkeypatch):
    monkeypatch.setattr("tapegrad._serialization.checkpoint.undo.LARGEST_REVERSIBLE_FILE", 10**6)

    def extra_bytes(work):
        # The peak cannot be reset, so ballast lifts the live bytes to it.
        stats = tg.memory_stats("cpu")
        ballast = tg.empty(stats["peak_bytes"] - stats["live_bytes"], dtype=tg.uint8)
        before = tg.memory_stats("cpu")["peak_bytes"]
        work()
        del ballast
        return tg.memory_stats("cpu")["peak_bytes"] - before

    # One weight is most of the model, and is not contiguous.
    large = nn.ParameterList([tg.randn(1, 1500, 3000).transpose(1, 2)])
    expected = large[0].detach().clone()
    assert extra_bytes(lambda: checkpoint.save(tmp_path / name, large)) < 5e6
    large[0].data.zero_()
    assert extra_bytes(lambda: checkpoint.load(tmp_path / name, large)) < 5e6
    assert tg.equal(large[0], expected)

    many = nn.ParameterList([tg.ones(25_000) for _ in range(40)])
    optimizer = optim.AdamW(many.parameters())
    sum(parameter.sum() for parameter in many).backward()
    optimizer.step()
    assert extra_bytes(lambda: checkpoint.save(tmp_path / name, many, optimizer)) < 1e5
    assert extra_bytes(lambda: checkpoint.load(tmp_path / name, many, optimizer)) < 1e6


def test_the_file_is_plain_safetensors_with_the_specified_checksums(path):
    run = Run(steps=1)
    data = run.save(path, step=7, config={"a": 1}).read_bytes()
    header, tensors = split(data)
    assert json.loads(header["__metadata__"]["tapegrad.checkpoint.state"])["step"] == 7
    header["__metadata__"]["tapegrad.crc32"] = "00000000 00000000"
    assert joined(header, tensors) == data
    moment = run.optimizer.state[run.model.head.bias]["exp_avg"]
    for arrays in safetensors.numpy.load(data), tg.load(path):
        assert arrays["model.embed.weight"].tolist() == run.model.embed.weight.tolist()
        assert arrays["optimizer.head.bias.exp_avg"].tolist() == moment.tolist()


def test_the_committed_version_1_file_opens():
    """Every later version must pass this. The file is never regenerated."""
    run = Run(scheduler=partial(schedules.StepLR, step_size=5))
    assert run.load(FIXTURE) == checkpoint.Progress(3, {"name": "fixture", "sizes": [3, 2]})
    assert run.model.head.weight.tolist() == [[0, 0.25], [0.5, 0.75], [1, 1.25]]
    assert run.model.body[1].num_batches_tracked.item() == 3
    state = run.optimizer.state[run.model.head.bias]
    assert (state["step"].item(), state["exp_avg"].tolist(), state["exp_avg_sq"].tolist()) == (3, [-0.5] * 3, [2] * 3)
    assert (run.optimizer.param_groups[0]["lr"], run.optimizer.param_groups[0]["betas"]) == (0.0625, (0.5, 0.75))
    assert (run.scheduler.last_epoch, run.scheduler.step_size) == (3, 2)
    assert tg.get_rng_state().tolist() == [1, 2, 3, 4, 5, 6, 7, 255]
