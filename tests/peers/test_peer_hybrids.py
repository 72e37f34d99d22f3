"""What families with recurrent layers or experts need beyond the others, against transformers and peft."""

import pytest
import torch
from peer_models import logits_of, peer, publish, shaken, transformers

import tapegrad as tg
from family_rows import VOCABULARY
from helpers import assert_close, values
from peer_helpers import peer_library

peft = peer_library("peft")
safetensors = peer_library("safetensors.torch")


@pytest.mark.parametrize("row", ["qwen3_5", "lfm2"])
def test_sequences_of_many_chunks(row, device, tmp_path):
    publish(row, tmp_path)
    theirs, ids = peer(tmp_path), tg.randint(4, VOCABULARY, (2, 150))
    for name, parameter in theirs.named_parameters():
        if name.endswith("A_log"):
            # As transformers starts them, heads forget within a few tokens.
            parameter.data = torch.tensor([-7.0, -5.0, -3.0, 1.0])
    theirs.save_pretrained(tmp_path)
    ours, their_ids = tg.models.load(tmp_path, device), torch.tensor(values(ids))
    expected = theirs(their_ids, labels=their_ids)
    expected.loss.backward()
    assert_close(ours(ids[:, :-1]), expected.logits[:, :-1].detach().numpy(), 2e-5)
    (ours.loss(ids[:, :-1], ids[:, 1:]) / ids[:, 1:].numel()).backward()
    for name, parameter in ours.named_parameters():
        assert_close(parameter.grad, theirs.get_parameter(name).grad.numpy())
    written = theirs.generate(their_ids[:1], max_new_tokens=8, do_sample=False, eos_token_id=None)
    assert list(tg.models.generate(ours, ids[0].tolist(), 8, temperature=0)) == written[0, -8:].tolist()


def test_idle_experts_are_stepped_as_in_transformers(tmp_path):
    publish("qwen3_moe", tmp_path)
    ours, theirs = tg.models.load(tmp_path), peer(tmp_path)
    settings = {"lr": 0.05, "weight_decay": 0.5, "eps": 1e-3}
    optimizers = tg.optim.AdamW(ours.parameters(), **settings), torch.optim.AdamW(theirs.parameters(), **settings)
    # One token a step uses two experts of five.
    for pair in ([[4, 5]], [[6, 7]], [[8, 9]]):
        ours.loss(tg.tensor(pair)[:, :1], tg.tensor(pair)[:, 1:]).backward()
        theirs(torch.tensor(pair), labels=torch.tensor(pair)).loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for name, parameter in ours.named_parameters():
        assert_close(parameter, theirs.get_parameter(name).detach().numpy(), 1e-4)


@pytest.fixture(params=["qwen3_5 with a tower", "qwen3_5_moe with a tower"])
def whole(request, tmp_path):
    """A folder as Qwen3.5's are published, with a head for drafting beside the tower."""
    publish(request.param, folder := tmp_path / "base")
    tensors = safetensors.load_file(file := folder / "model.safetensors")
    assert any(name.startswith("model.visual.") for name in tensors)
    safetensors.save_file(tensors | {"mtp.fc.weight": torch.randn(16, 32)}, file, {"format": "pt"})
    return folder


BOTH_CLASSES = [transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText]
IDS = tg.arange(VOCABULARY).view(2, 16)


@pytest.mark.filterwarnings("error:.*missing")
def test_a_tuned_text_model_goes_back_among_the_other_parts(whole, tmp_path):
    model = tg.models.add_lora(tg.models.load(whole), 2)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = 0.1 * tg.randn(parameter.shape)
    tg.models.save(model, tmp_path / "merged")
    tg.models.save(model, tmp_path / "adapter", adapter=True)
    before, after = (safetensors.load_file(each / "model.safetensors") for each in (whole, tmp_path / "merged"))
    assert all(torch.equal(after[name], before[name]) for name in before if name.startswith(("mtp", "model.visual")))
    for kind in BOTH_CLASSES:
        assert_close(model(IDS), logits_of(kind.from_pretrained(tmp_path / "merged"), IDS), 2e-5)
    adapted = peft.PeftModel.from_pretrained(peer(whole), tmp_path / "adapter")
    assert_close(model(IDS), logits_of(adapted, IDS), 2e-5)


@pytest.mark.parametrize("kind", BOTH_CLASSES)
def test_an_adapter_from_either_of_transformers_classes_loads(kind, whole, tmp_path):
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "in_proj_qkv", "out_proj"])
    theirs = shaken(peft.get_peft_model(kind.from_pretrained(whole), config))
    theirs.save_pretrained(tmp_path / "adapter")
    assert_close(tg.models.load(tmp_path / "adapter")(IDS), logits_of(theirs, IDS), 2e-5)
