"""Writes a Qwen3 of a published size as Q4_K_M, with random blocks: `random_gguf.py SIZE FILE [LAYERS]`."""

import functools
import itertools
import math
import sys

import numpy as np

import tapegrad as tg
from tapegrad._language.models.gguf.families import describe
from tapegrad._language.models.gguf.writing import Outgoing, write
from tapegrad._language.models.native import Native
from tapegrad._language.models.quantised import encoded, mix

VOCABULARY = 151_936
COMMON = {
    **{"model_type": "qwen3", "vocab_size": VOCABULARY, "num_hidden_layers": 36, "max_position_embeddings": 40_960},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 1e6, "rms_norm_eps": 1e-6},
}
SIZES = {
    "4B": COMMON | {"hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": True},
    "8B": COMMON | {"hidden_size": 4096, "intermediate_size": 12_288, "tie_word_embeddings": False},
}


def _tokenizer():
    """A byte-level BPE as large as Qwen's, since it takes memory too."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = list(map(chr, [*shown, *range(256, 512 - len(shown))]))
    pairs = itertools.product(alphabet[:94], repeat=2)
    triples = ((first + second, third) for first, second, third in itertools.product(alphabet[:94], repeat=3))
    merges = list(itertools.islice(itertools.chain(pairs, triples), VOCABULARY - 257))
    values = {"model": "gpt2", "pre": "qwen2", "eos_token_id": VOCABULARY - 1, "add_bos_token": False}
    values |= {"tokens": [*alphabet, *map("".join, merges), "<|endoftext|>"], "merges": list(map(" ".join, merges))}
    values |= {"token_type": [1] * (VOCABULARY - 1) + [3]}
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()}


@functools.cache
def _pool(type_name):
    """Blocks of weights like a new model's."""
    return np.concatenate(list(encoded("", type_name, [0.02 * tg.randn(4096, 256)]))).reshape(4096, -1)


def _pieces(shape, type_name, rng):
    if type_name == "F32":
        yield np.ones(shape, np.float32)
        return
    for first in range(0, blocks := math.prod(shape) // 256, 2**16):
        yield _pool(type_name)[rng.integers(0, 4096, min(2**16, blocks - first))]


def main(size, path, layers=None):
    described = describe(Native(SIZES[size] | ({"num_hidden_layers": int(layers)} if layers else {})))
    shapes, rng = {place.label: tuple(place.shape) for place in described.places}, np.random.default_rng(0)
    tensors = [
        Outgoing(name, shapes[name], type_name, functools.partial(_pieces, shapes[name], type_name, rng))
        for name, type_name in mix("q4_k_m", shapes).items()
    ]
    write(path, described.metadata | _tokenizer(), tensors)


if __name__ == "__main__":
    main(*sys.argv[1:])
