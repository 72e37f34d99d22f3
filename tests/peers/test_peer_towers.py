"""What is exported of a text model that came with a vision tower loads as its base did."""

import pytest
import torch
from peer_models import logits_of, peer, publish

import tapegrad as tg
from helpers import assert_close
from peer_helpers import peer_library
from tiny_models import stir

peft = peer_library("peft")
IDS = tg.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])


@pytest.mark.parametrize("row", ["gemma3 with a tower", "gemma4 with experts and a tower", "mistral3"])
def test_the_tower_is_untouched_and_an_adapter_fits_the_whole(row, tmp_path, recwarn):
    publish(row, base := tmp_path / "base", torch.bfloat16, max_shard_size=5000)
    model = stir(tg.models.add_lora(tg.models.load(base), 2, targets="attention"))
    expected = model(IDS)
    tg.models.save(model, tmp_path / "merged")
    before, after = peer(base), peer(tmp_path / "merged")
    assert type(after) is type(before)
    towers = {name: values for name, values in before.state_dict().items() if "vision" in name}
    assert towers and all(torch.equal(after.state_dict()[name], values) for name, values in towers.items())
    assert_close(expected, logits_of(after, IDS), 1e-4)

    tg.models.save(model, tmp_path / "adapter", adapter=True)
    adapted = peft.PeftModel.from_pretrained(before, tmp_path / "adapter")
    assert not [name for name, _ in adapted.named_parameters() if "vision" in name and "lora" in name]
    assert_close(expected, logits_of(adapted, IDS), 1e-4)
    assert not [each for each in recwarn if "missing" in str(each.message)]


def test_an_adapter_that_peft_tuned_on_text_opens_though_its_targets_reach_the_tower(tmp_path):
    publish("gemma3 with a tower", base := tmp_path / "base")
    adapted = peft.get_peft_model(peer(base), peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))
    assert [name for name, _ in adapted.named_parameters() if "vision" in name and "lora" in name]
    adapted(ids := torch.tensor(IDS.tolist()), labels=ids).loss.backward()
    torch.optim.AdamW(adapted.parameters(), lr=0.3).step()
    adapted.save_pretrained(tmp_path / "adapter")
    assert_close(tg.models.load(tmp_path / "adapter")(IDS), logits_of(adapted, IDS), 1e-4)
