"""Files that llama.cpp's quantiser and splitter wrote give the logits that transformers gives for them."""

import subprocess

import pytest
import torch
from llama_harness import program, quantize

import tapegrad as tg
from gguf_files import FEW_IDS, IDS, random_model, save
from helpers import assert_close, values
from peer_helpers import peer_library
from tapegrad._language.models.gguf.container import read

transformers = peer_library("transformers")
peer_library("gguf")

# Rows of whole K blocks. transformers takes a head's size from the width.
WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
# It reads none of these from a file, and takes its defaults.
GEMMA = {"head_dim": 256, "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50, "final_logit_softcapping": 30}


def quantised(row, kind, folder):
    _, metadata, tensors = random_model(row, **WIDE | (GEMMA if row == "gemma2" else {}))
    tensors = {label: each / 3 if each.ndim > 1 else each for label, each in tensors.items()}
    metadata |= {"general.name": row, "tokenizer.ggml.model": "none", "tokenizer.ggml.padding_token_id": 0}
    quantize(save(folder / "whole.gguf", metadata, tensors), path := folder / "model.gguf", kind)
    return path


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        *(("llama", kind) for kind in ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "IQ4_XS")),
        *(("llama", kind) for kind in ("Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K")),
        *((row, "Q4_K_M") for row in ("qwen2", "phi3", "gemma2")),
    ],
)
def test_a_quantised_file_gives_transformers_logits(row, kind, tmp_path):
    path = quantised(row, kind, tmp_path)
    assert kind.removesuffix("_M") in {entry.type_name for entry in read(path).tensors.values()}
    peer = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file=path.name, dtype=torch.float32)
    with torch.no_grad():
        expected = peer(torch.tensor(values(IDS))).logits.numpy()
    assert_close(tg.models.load(path)(IDS), expected)
    in_blocks = tg.models.load(path, frozen=True)
    assert_close(in_blocks(FEW_IDS), expected[:, : FEW_IDS.size(1)])
    assert_close(in_blocks(IDS), expected, 1e-4)


def test_a_file_that_llama_cpp_split_is_the_same_model(tmp_path):
    path = quantised("qwen3_5_moe", "Q4_K_M", tmp_path)
    command = [program("llama-gguf-split"), "--split-max-tensors", "9", "--no-tensor-first-split", path, tmp_path / "p"]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    last = max(tmp_path.glob("p-*"))
    assert tg.equal(tg.models.load(last, frozen=True)(IDS), tg.models.load(path, frozen=True)(IDS))
