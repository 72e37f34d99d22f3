"""GGUF files of tiny random models, whole or split, to which a test may first make any change."""

from pathlib import Path

import numpy as np

import gguf_rows
import tapegrad as tg
from tapegrad._language.models.gguf.entry import TYPES
from tapegrad._language.models.gguf.families import describe
from tapegrad._language.models.gguf.writing import Outgoing, write
from tapegrad._language.models.native import Native
from tapegrad._language.models.quantised import encoded

IDS = tg.tensor([[3, 141, 59, 26, 53, 58, 97, 93, 23, 84, 62, 64]])
# Products of so few rows are plain float32 on every CPU. With AMX, larger ones carry 16 bits of each operand.
FEW_IDS = IDS[:, :8]


def random_model(row="llama", **changes):
    """With the keys and the tensors of its file."""
    architecture = Native(gguf_rows.options_of(row) | changes)
    model, described = architecture.hollow().eval(), describe(architecture)
    for name, weight in (weights := model.state_dict(keep_vars=True)).items():
        weight.data = 0.15 * tg.randn(weight.shape) + (0.7 if weight.ndim == 1 and "bias" not in name else 0)
    tensors = {place.label: place.to_file(weights[place.name].detach()) for place in described.places}
    return model, described.metadata, tensors | {label: tg.tensor(each) for label, each in described.extras.items()}


def save(path, metadata, tensors, type_name="F32"):
    """Matrices get that type where their rows allow it."""

    def outgoing(label, values):
        fits = values.ndim > 1 and values.size(-1) % TYPES[type_name][1] == 0
        own = type_name if fits else "F32"
        return Outgoing(label, tuple(values.shape), own, lambda: encoded(label, own, [values]))

    Path(path).parent.mkdir(exist_ok=True, parents=True)
    write(path, metadata, [outgoing(*each) for each in tensors.items()])
    return Path(path)


def save_split(stem, metadata, tensors, type_name="F32", count=3):
    paths = [Path(f"{stem}-{number + 1:05}-of-{count:05}.gguf") for number in range(count)]
    for number, path in enumerate(paths):
        keys = {"split.no": np.uint16(number), "split.count": np.uint16(count)}
        keys["split.tensors.count"] = np.int32(len(tensors))
        save(path, keys | ({} if number else metadata), dict(list(tensors.items())[number::count]), type_name)
    return paths
