"""The config.json that is made of a GGUF file's metadata means the same model to transformers."""

import pytest
from peer_models import logits_of, peer

import tapegrad as tg
from gguf_files import IDS, random_model, save
from gguf_rows import ROWS
from helpers import assert_close


@pytest.mark.parametrize("row", ROWS)
def test_a_file_exports_as_a_folder_of_transformers(row, tmp_path):
    model, *contents = random_model(row)
    tg.models.save(tg.models.load(save(tmp_path / "a.gguf", *contents)), tmp_path / "folder")
    assert_close(model(IDS), logits_of(peer(tmp_path / "folder"), IDS))
