"""Tiny random models, as transformers writes and reads them."""

import json

import torch

from family_rows import options_of
from helpers import values
from peer_helpers import peer_library

transformers = peer_library("transformers")


def class_for(config):
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText


def peer(folder):
    loaded, report = class_for(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return loaded


def shaken(model):
    """With all that is trained or is a saved buffer moved far from its start."""
    weights = {id(weight): weight for weight in model.state_dict(keep_vars=True).values()}
    with torch.no_grad():
        for weight in weights.values():
            if weight.requires_grad or not isinstance(weight, torch.nn.Parameter):
                weight += 0.3 * torch.randn_like(weight)
    return model.eval()


def publish(row, folder, dtype=torch.float32, **options):
    """Has transformers write a random model."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(options_of(row))))
    # As a causal model, Qwen3.5 would be made without its tower.
    kind = transformers.AutoModelForImageTextToText if hasattr(config, "vision_config") else class_for(config)
    shaken(kind.from_config(config)).to(dtype).save_pretrained(folder, **options)


def logits_of(model, ids):
    return model(torch.tensor(values(ids))).logits.detach().numpy()
