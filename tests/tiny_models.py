"""Small models that between them use every field of the configuration."""

import json
from pathlib import Path

import tapegrad as tg
from tapegrad import _core
from tapegrad._language.data import Codec
from tapegrad._language.data.tokens.simple import CharacterTokenizer
from tapegrad._language.models.bundle import Bundle, codec_of, open_for_tuning
from tapegrad._language.models.lora import Lora
from tapegrad._language.models.opening import open_source
from tapegrad._language.models.presets import architecture
from tapegrad._run.cli import main
from tapegrad.models import Transformer

_SIZES = {"layers": 2, "heads": 4, "width": 16, "context": 24, "mlp_width": 24}
_GEMMA2 = {"head_size": 8, "post_norms": True, "window": 3, "full_layers": [1], "attention_scale": 0.25}
FAMILIES = {
    "nano": ("nano", {}),
    "joy": ("joy", {}),
    "gpt2": ("gpt2", {}),
    "llama": ("llama-small", {}),
    "llama3": ("llama-small", {"rope_factor": 8.0, "rope_original_context": 16, "head_size": 8, "tied_head": False}),
    "qwen2": ("llama-small", {"qkv_bias": True, "window": 4, "full_layers": [0]}),
    "qwen3": ("mini", {"head_size": 8, "kv_heads": 2}),
    "gemma-tiny": ("gemma-tiny", {"head_size": 8, "logit_cap": 3.0}),
    "gemma": ("gemma-tiny", {"head_size": 8, "logit_cap": None}),
    "gemma2": ("gemma-tiny", _GEMMA2 | {"attention_cap": 2.0, "logit_cap": 3.0}),
    "gemma3": ("gemma-tiny", _GEMMA2 | {"qk_norm": True, "rope_base": 1e6, "rope_factor": 8.0, "window_rope_base": 50}),
    "half_rope": ("gemma-tiny", {"head_size": 8, "positions": "half_rope"}),
}
VOCABULARY = 32
TOWER = "vision_tower.patches.weight"
TEXT_CODEC = Codec(CharacterTokenizer("\n abcdefghijklmnopqrstuvwxyz"))


def stir(model, std=0.3):
    """Moves every trainable weight far enough from its start that a mistake in its use shows."""
    with tg.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += std * tg.randn_like(parameter)
    return model


def tiny(family, tokens=VOCABULARY, **overrides):
    preset, settings = FAMILIES[family]
    return stir(Transformer(architecture(preset, tokens, **_SIZES | settings | overrides)))


def random_ids(rows=2, time=9):
    return tg.randint(0, VOCABULARY, (rows, time))


def save_run(folder, model, codec=TEXT_CODEC, base=None):
    """A run folder with only its checkpoint."""
    bundle = Bundle(model, codec, base)
    folder.mkdir(exist_ok=True)
    path = folder / "checkpoint.safetensors"
    tg.checkpoint.save(path, model, config=bundle.describe(), trainable_only=bundle.is_an_adapter)
    return folder


def publish(folder="base", family="llama", dtype=tg.bfloat16):
    tg.models.save(tiny(family), folder, dtype=dtype, overwrite=True)
    TEXT_CODEC.save(Path(folder))
    return Path(folder)


def publish_whole(folder="base", prefix="language_model.model."):
    """Gemma 3 with a stand-in for its vision tower, which has a shard of its own."""
    folder = publish(folder, "gemma3")
    text = {prefix + name.removeprefix("model."): each for name, each in tg.load(folder / "model.safetensors").items()}
    tower = TOWER if prefix.startswith("language_model.") else f"model.{TOWER}"
    shards = {"model-1-of-2.safetensors": text, "model-2-of-2.safetensors": {tower: tg.randn(3, 5).bfloat16()}}
    (folder / "model.safetensors").unlink()
    for name, tensors in shards.items():
        _core.save_safetensors(folder / name, tensors, {})
    options = json.loads((folder / "config.json").read_text())
    files = {
        "model.safetensors.index.json": {"weight_map": {name: home for home in shards for name in shards[home]}},
        "config.json": {"model_type": "gemma3", "text_config": options, "vision_config": {"patch_size": 14}},
        "preprocessor_config.json": {"do_resize": True},
    }
    for name, values in files.items():
        (folder / name).write_text(json.dumps(values))
    return folder


def tune(source="base", folder="run", lora=Lora(2, alpha=3, targets="attention")):  # noqa: B008
    found = open_source(source)
    bundle = open_for_tuning(found, codec_of(found.origin), "cpu", lora, found.architecture)
    save_run(Path(folder), stir(bundle.model), bundle.codec, bundle.base)
    return bundle.model.eval()


def refusal(capsys, *arguments):
    """What a command that must fail says."""
    assert main(list(map(str, arguments))) == 1
    return capsys.readouterr().err
