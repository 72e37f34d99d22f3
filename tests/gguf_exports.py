"""Random models of the families that llama.cpp has, as folders with a tokenizer, and runs on them."""

from pathlib import Path

import tapegrad as tg
from gguf_rows import options_of
from tapegrad._language.data import Codec
from tapegrad._language.data.tokens.simple import ByteTokenizer
from tapegrad._language.models.lora import is_adapters
from tapegrad._language.models.native import Native


def publish(row, folder="base", dtype=tg.float32, **changes):
    """Each matrix keeps its input's size, so that every layer shows in the logits and none drowns the others."""
    architecture = Native(options_of(row) | changes)
    model = architecture.hollow()
    for weight in model.state_dict(keep_vars=True).values():
        noise = tg.randn(weight.shape)
        weight.data = 0.7 + 0.3 * noise if weight.ndim == 1 else noise * weight.size(-1) ** -0.5
    model._origin = architecture.describe()
    tg.models.save(model, folder, dtype=dtype)
    Codec(ByteTokenizer(["end"])).save(Path(folder))
    return Path(folder)


def with_adapter(base, rank=2, **settings):
    model = tg.models.add_lora(tg.models.load(base, frozen=True), rank, **settings)
    with tg.no_grad():
        for name, parameter in model.named_parameters():
            if is_adapters(name):
                parameter += 0.05 * tg.randn_like(parameter)
    return model.eval()
