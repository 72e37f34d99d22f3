"""DPO beside TRL's own trainer, from the same weights and the same file."""

import math

import pytest
import torch

from data_helpers import byte_level, chat, rows_of, write
from peer_helpers import peer_library
from runs import metrics
from tapegrad._language.data import IGNORED, Codec, DataOptions, prepare
from tapegrad._run.cli import main, report

transformers, peft, trl, datasets = map(peer_library, ["transformers", "peft", "trl", "datasets"])

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SAID = [
    ("The sky is", " blue.", " a deep shade of green."),
    ("Two and two make", " four, of course.", " five."),
    ("Cats say", " miaow.", " moo."),
    ("Ice is", " cold, and it floats on water.", " hot."),
]
PLAIN = [dict(zip(("prompt", "chosen", "rejected"), each, strict=True)) for each in SAID]
CHATS = [{"prompt": chat(p), "chosen": chat(p, c)[1:], "rejected": chat(p, r)[1:]} for p, c, r in SAID]
IMPLICIT = [{"chosen": chat("Hi", "Ho", p, c), "rejected": chat("Hi", "Ho", p, r)} for p, c, r in SAID]
STEPS, BETA, LR = 5, 0.2, 1e-3


def starting_model(template, start):
    """Saved in `start`. An adapter that is already tuned makes the reference differ from the base."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=258, eos_token_id=256, initializer_range=0.1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained("base")
    byte_level("base", template, ("<|im_end|>", "<|im_start|>"), pad_token="<|im_end|>")
    model = transformers.AutoModelForCausalLM.from_pretrained("base")
    if start == "base":
        return model
    lora = {"r": 4, "lora_alpha": 8, "lora_dropout": 0.3, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    model = peft.get_peft_model(model, peft.LoraConfig(**lora, init_lora_weights=start == "new"))
    model.save_pretrained(start)
    return model


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("records", "template", "start", "context"),
    [
        (CHATS, CHATML, "base", 99),
        (CHATS, CHATML, "new", 42),
        (IMPLICIT, CHATML, "tuned", 99),
        (PLAIN, None, "base", 20),
        (PLAIN, None, "new", 99),
    ],
    ids=["chats in full", "cut chats by LoRA", "whole chats on an adapter", "cut strings in full", "strings by LoRA"],
)
def test_the_tokens_and_the_losses_are_trls(records, template, start, context, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "result", lambda *_: None)
    model, name = starting_model(template, start), write("pairs.jsonl", records)
    write("flat.toml", "warmup_steps = 0\nfinal_lr_ratio = 1.0\n")
    flags = ["--steps", STEPS, "--batch-size", 4, "--lr", LR, "--dpo-beta", BETA, "--context", context]
    flags += ["--val-fraction", 0, "--config", "flat.toml", "--device", "cpu", "--out", "run"]
    assert main(["train", name, "--from", start, *map(str, flags)]) == 0

    settings = trl.DPOConfig(
        "trl",
        **{"max_steps": STEPS, "per_device_train_batch_size": 4, "learning_rate": LR, "beta": BETA},
        **{"max_length": context + 1, "lr_scheduler_type": "constant", "logging_steps": 1, "save_strategy": "no"},
        **{"use_cpu": True, "bf16": False, "activation_checkpointing": False, "report_to": [], "disable_tqdm": True},
    )
    tokenizer, data = transformers.AutoTokenizer.from_pretrained("base"), datasets.Dataset.from_list(records)
    trainer = trl.DPOTrainer(model, args=settings, train_dataset=data, processing_class=tokenizer)
    trainer.train()

    theirs = [
        ((row["prompt_ids"] + row[side])[:-1], [IGNORED] * (len(row["prompt_ids"]) - 1) + row[side])
        for row in trainer.train_dataset
        for side in ("chosen_ids", "rejected_ids")
    ]
    ours = prepare(DataOptions((name,)), Codec.from_folder(tmp_path / "base")).whole(999)
    assert sorted(rows_of(ours.in_order(1))) == sorted(theirs)
    wanted = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    assert (len(wanted), wanted[0], wanted[-1] < 0.6) == (STEPS, pytest.approx(math.log(2), abs=1e-3), True)
    assert [line["loss"] for line in metrics()] == pytest.approx(wanted, abs=1e-3)
