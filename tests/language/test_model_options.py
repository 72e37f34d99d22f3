"""Reading config.json. tests/peers/ compares the logits with transformers'."""

import json

import pytest

import tapegrad as tg
from tiny_models import VOCABULARY, random_ids, tiny


def loaded_with(changes, model, folder):
    tg.models.save(model, folder)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return tg.models.load(folder)


@pytest.mark.parametrize(
    ("pad", "row"), [(VOCABULARY, None), (10**9, None), (VOCABULARY - 1, VOCABULARY - 1), (-1, VOCABULARY - 1)]
)
def test_a_pad_token_beyond_the_embedding_has_no_row(pad, row, tmp_path):
    model, ids = tiny("llama"), random_ids()
    loaded = loaded_with({"pad_token_id": pad}, model, tmp_path)
    assert loaded.config.padding_id == row
    assert tg.equal(loaded(ids), model(ids))


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("llama", "is_causal", None),
        ("llama", "configuration_files", ["config.4.0.0.json"]),
        ("llama", "transformers_weights", "other.safetensors"),
        ("gpt2", "sliding_window", 4),
        ("gpt2", "attention_chunk_size", 4),
        ("gemma3", "rope_scaling", {"type": "linear", "factor": 2.0}),
    ],
)
def test_an_option_that_transformers_would_read_otherwise_is_refused(family, name, value, tmp_path, native_only):
    with pytest.raises(ValueError, match=f"the option {name}"):
        loaded_with({name: value}, tiny(family), tmp_path)
