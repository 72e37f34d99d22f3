"""One epoch of LoRA, by `tapegrad train` or by TRL with peft. It takes its settings as JSON, and writes result.json."""

import json
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from worker import peak_megabytes

RANK, RATE, BATCH = 8, 5e-4, 8


def with_tapegrad(folder, model):
    from tapegrad._run import cli
    from tapegrad._run.train.trainer import Trainer

    take_step, times = Trainer._take_step, []

    def timed(trainer):
        began, metrics = time.perf_counter(), take_step(trainer)
        times.append(time.perf_counter() - began)
        return metrics

    Trainer._take_step = timed
    flags = {"from": model, "val-data": folder / "held.jsonl", "out": folder / "run", "device": "cpu"}
    flags |= {"lora-rank": RANK, "lr": RATE, "epochs": 1}
    if cli.main(["train", str(folder / "train.jsonl"), *(f"--{name}={value}" for name, value in flags.items())]):
        sys.exit(1)
    return sum(times)


def with_trl(folder, model, dtype="float32", **options):
    import datasets
    import peft
    import trl

    chats = [json.loads(line)["messages"] for line in (folder / "train.jsonl").read_bytes().splitlines()]
    rows = datasets.Dataset.from_list([{"prompt": chat[:-1], "completion": chat[-1:]} for chat in chats])
    # The schedule is tapegrad's default.
    warmup = min(10, len(chats) // BATCH // 10)
    settings = {
        **{"num_train_epochs": 1, "per_device_train_batch_size": BATCH, "learning_rate": RATE, "warmup_steps": warmup},
        **{"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr_rate": 0.1}},
        **{"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "model_init_kwargs": {"dtype": dtype}},
        **{"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True},
    }
    adapter = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    arguments = trl.SFTConfig(str(folder / "run"), **settings | options)
    trainer = trl.SFTTrainer(model, arguments, train_dataset=rows, peft_config=adapter)
    seconds = trainer.train().metrics["train_runtime"]
    trainer.model.save_pretrained(folder / "run")
    return seconds


def main():
    library, folder, options = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
    seconds = (with_tapegrad if library == "tapegrad" else with_trl)(folder, **options)
    (folder / "result.json").write_text(json.dumps({"seconds": seconds, "peak_mb": peak_megabytes()}))


if __name__ == "__main__":
    main()
