"""Nothing waits for a GPU, or sends it data, unless it must. test_ops.py holds each op to the same."""

import inspect
from pathlib import Path

import pytest

import tapegrad as tg
from helpers import counted
from tapegrad import _core, nn
from tapegrad._run.cli import main, report
from tapegrad._run.train.config_file import to_toml
from tapegrad._run.train.presets import RECIPES
from tapegrad._run.train.trainer import Trainer
from tiny_models import save_run, tiny

# Heads of nano's size share its attention kernels, which a software driver is slow to compile.
SIZES = {"layers": 1, "heads": 1, "kv_heads": 1, "head_size": 32, "width": 32, "mlp_width": 32, "context": 8}
SEQUENCE, IMAGE, VOLUME = (2, 4, 4), (2, 4, 4, 4), (2, 4, 4, 4, 4)


class Classes(tuple):
    """The shape of an input of integers below 4."""


CLASSES = Classes((2, 4))
# The arguments and the inputs of the layers that need more than a SEQUENCE for each.
_SPECIAL = {
    "Linear Conv1d ConvTranspose1d": ((4, 4, 1), SEQUENCE),
    "Conv2d ConvTranspose2d": ((4, 4, 3), IMAGE),
    "BatchNorm1d InstanceNorm1d LayerNorm RMSNorm": ((4,), SEQUENCE),
    "BatchNorm2d InstanceNorm2d": ((4,), IMAGE),
    "Conv3d ConvTranspose3d": ((4, 4, 3), VOLUME),
    "BatchNorm3d InstanceNorm3d SyncBatchNorm": ((4,), VOLUME),
    "MaxPool3d AvgPool3d AdaptiveAvgPool3d AdaptiveMaxPool3d": ((3,), VOLUME),
    "ReflectionPad3d ReplicationPad3d ZeroPad3d CircularPad3d": ((2,), VOLUME),
    "ConstantPad3d Threshold": ((2, 0.5), VOLUME),
    "CircularPad1d CircularPad2d PixelUnshuffle ChannelShuffle LocalResponseNorm": ((2,), SEQUENCE),
    "LPPool1d LPPool2d FractionalMaxPool2d": ((2, 2), SEQUENCE),
    "LPPool3d FractionalMaxPool3d": ((2, 2), VOLUME),
    "MaxUnpool1d": ((2,), SEQUENCE, Classes(SEQUENCE)),
    "MaxUnpool2d": ((2,), IMAGE, Classes(IMAGE)),
    "MaxUnpool3d": ((2,), VOLUME, Classes(VOLUME)),
    "UpsamplingBilinear2d UpsamplingNearest2d": ((None, 2), IMAGE),
    "Bilinear": ((4, 4, 2), SEQUENCE, SEQUENCE),
    "EmbeddingBag": ((4, 4), CLASSES),
    "MultiLabelMarginLoss": ((), (2, 4), CLASSES),
    "MultiMarginLoss": ((), (2, 4), Classes((2,))),
    "LinearCrossEntropyLoss": ((4, 4), (2, 4), Classes((2,))),
    "GroupNorm": ((2, 4), IMAGE),
    "MaxPool1d AvgPool1d AdaptiveAvgPool1d AdaptiveMaxPool1d": ((3,), SEQUENCE),
    "MaxPool2d AvgPool2d AdaptiveAvgPool2d AdaptiveMaxPool2d": ((3,), IMAGE),
    "Unfold PixelShuffle ReflectionPad2d ReplicationPad2d ZeroPad2d": ((2,), IMAGE),
    "ReflectionPad1d ReplicationPad1d ZeroPad1d": ((2,), SEQUENCE),
    "ConstantPad1d ConstantPad2d": ((2, 0.5), SEQUENCE),
    "CosineEmbeddingLoss": ((), (2, 4), (2, 4), (2,)),
    "Fold": ((3, 2), SEQUENCE),
    "Upsample": ((None, 2, "bilinear"), IMAGE),
    "Dropout2d": ((), IMAGE),
    "Softmax LogSoftmax": ((1,), SEQUENCE),
    "Unflatten": ((1, (2, 2)), SEQUENCE),
    "Embedding": ((4, 4, 0), CLASSES),
    "RNN LSTM GRU": ((4, 4), SEQUENCE),
    "RNNCell LSTMCell GRUCell": ((4, 4), (2, 4)),
    "MultiheadAttention": ((4, 2), SEQUENCE, SEQUENCE, SEQUENCE),
    "TransformerEncoderLayer": ((4, 2, 8, 0.0), SEQUENCE),
    "KLDivLoss": ((None, None, "sum"), SEQUENCE, SEQUENCE),
    "CrossEntropyLoss NLLLoss": ((), SEQUENCE, CLASSES),
}
SPECIAL = {name: how for names, how in _SPECIAL.items() for name in names.split()}
# Bases, containers, and what is made of the same parts as TransformerEncoderLayer.
NOT_ALONE = """Module ModuleDict ModuleList ParameterDict ParameterList RNNBase RNNCellBase TransformerDecoder
    TransformerDecoderLayer TransformerEncoder Transformer DataParallel"""
# A lazy layer becomes one of the others.
NOT_ALONE += " " + " ".join(name for name in nn.__all__ if name.startswith("Lazy"))
# Their shapes depend on the values of their lengths or targets, as PyTorch's do.
WAITING = "CTCLoss AdaptiveLogSoftmaxWithLoss"


def subclasses(module, base, left_out):
    found = {
        name for name in module.__all__ if isinstance(kind := getattr(module, name), type) and issubclass(kind, base)
    }
    return sorted(found - set(left_out.split()))


@pytest.mark.parametrize("name", subclasses(nn, nn.Module, f"{NOT_ALONE} {WAITING}"))
def test_no_layer_reads_back(name, gpu):
    kind = getattr(nn, name)
    needed = sum(each.default is each.empty for each in inspect.signature(kind.forward).parameters.values()) - 1
    arguments, *shapes = SPECIAL.get(name, ((), *[SEQUENCE] * needed))
    layer = kind(*arguments).to(gpu)
    inputs = [
        tg.randint(4, shape, device=gpu)
        if isinstance(shape, Classes)
        else tg.rand(shape, device=gpu, requires_grad=True)
        for shape in shapes
    ]
    with counted(gpu) as counts:
        output = layer(*inputs)
        (output[0] if isinstance(output, tuple) else output).sum().backward()
        layer.eval()(*inputs)
    assert counts["dispatches"] and not counts["read_backs"]


# LBFGS decides in Python how far to go, as PyTorch's does. AMSGrad waits too, lest it write after an error.
@pytest.mark.parametrize("name", subclasses(tg.optim, tg.optim.Optimizer, "Optimizer LBFGS"))
def test_no_optimizer_reads_back_or_uploads(name, gpu):
    weights = tg.rand(5, 2, device=gpu, requires_grad=True)
    wanted = {"momentum": 0.5, "centered": True, "weight_decay": 0.1}
    kind = getattr(tg.optim, name)
    optimizer = kind(
        [weights], **{key: wanted[key] for key in wanted.keys() & inspect.signature(kind).parameters.keys()}
    )
    before = weights.tolist()
    with counted(gpu) as counts:
        for _ in range(2):
            weights.square().sum().backward()
            nn.utils.clip_grad_norm_([weights], 1)
            nn.utils.clip_grad_value_([weights], 1)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
    assert (counts["read_backs"], counts["uploads"]) == (0, 0) and weights.tolist() != before


@pytest.mark.parametrize("preset", [*RECIPES, "lora"])
def test_a_steady_step_reads_back_once_and_uploads_only_its_batch(preset, gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.txt").write_text("to be or not " * 30)
    if preset == "lora":
        words = ["--from", str(save_run(Path("base"), tiny("llama", **SIZES))), "--lora-rank", "2", "--context", "8"]
    else:
        Path("tiny.toml").write_text(to_toml(SIZES | {"vocabulary": 32, "attention_dropout": 0.0}))
        words = ["--preset", preset, "--config", "tiny.toml"]
    after, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self, _: run(self, lambda _: after.append(_core.gpu_counters(gpu))))
    monkeypatch.setattr(report, "result", lambda *arguments: None)
    assert main(["train", "data.txt", *words, "--device", gpu, "--steps=4", "--batch-size=2", "--accumulate=2"]) == 0
    third = {name: after[2][name] - after[1][name] for name in ("read_backs", "uploads", "pipelines")}
    # It is replayed, so the ids and targets of both passes go up together.
    assert third == {"read_backs": 1, "uploads": 1, "pipelines": 0}


def test_sampling_reads_back_once_a_token(gpu):
    tokens = tg.models.generate(tiny("llama", **SIZES).to(gpu).eval(), [1, 2], 4, top_k=5, top_p=0.9, seed=0)
    with counted(gpu) as counts:
        assert len(list(tokens)) == 4
    assert counts["read_backs"] == 4
