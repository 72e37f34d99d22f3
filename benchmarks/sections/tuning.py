"""An epoch of LoRA on a file of instructions, beside TRL with peft; and what sharing a long prompt saves."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import Bench, Contender, Section, progress
from tables import OURS, Measurements, Table, figure, judged, median, peers_of, times
from tapegrad import _core
from tapegrad._language.data import Codec
from tapegrad._language.models.opening import open_source

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS, HELD_OUT = 320, 64
PROMPT_TOKENS, PROMPT_ROWS = 400, 24
EPOCH, SHARED, UNSHARED = "epoch", "one prompt", "a prompt each"
# Between the validation losses, whose runs have other seeds and other batches.
TOLERANCE = 0.02
WORKLOAD = Path(__file__).parents[1] / "workloads" / "epoch.py"

Chat = list[dict[str, str]]


def _chats(path: str) -> list[Chat]:
    """From JSON or JSON Lines, with Alpaca's fields or GSM8K's."""
    text = Path(path).read_text(encoding="utf-8")
    rows = json.loads(text) if text.lstrip().startswith("[") else map(json.loads, text.splitlines())
    return [
        [
            {"role": "user", "content": row.get("question") or f"{row['instruction']}\n\n{row['input']}".strip()},
            {"role": "assistant", "content": row.get("answer") or row["output"]},
        ]
        for row in rows
    ]


def _with_prompts(chats: Sequence[Chat], shared: bool) -> list[Chat]:
    """Under system messages of equal length, which are cut from the data's own text."""
    tokenizer = Codec.from_folder(open_source(MODEL, weights=False).path).tokenizer
    ids = tokenizer.encode(" ".join(message["content"] for chat in chats for message in chat))
    starts = [0 if shared else row * PROMPT_TOKENS // 2 for row in range(PROMPT_ROWS)]
    prompts = [{"role": "system", "content": tokenizer.decode(ids[start:][:PROMPT_TOKENS])} for start in starts]
    return [[prompt, *chat] for prompt, chat in zip(prompts, chats, strict=False)]


def _write(path: Path, chats: Iterable[Chat]) -> None:
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats), encoding="utf-8")


def _output(contender: Contender, *arguments: str | Path) -> bytes:
    done = subprocess.run([contender.python, *arguments], capture_output=True, env=contender.environment)
    if done.returncode:
        sys.exit(f"{contender.name} ended with status {done.returncode}:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def _turn(contender: Contender, judge: Contender, training: list[Chat], held: list[Chat], into: dict) -> None:
    """A whole run in a fresh process. tapegrad measures every adapter, so that all losses are of the same tokens."""
    with tempfile.TemporaryDirectory() as name:
        folder, options = Path(name), json.dumps({"model": MODEL, **contender.options})
        _write(folder / "train.jsonl", training)
        _write(folder / "held.jsonl", held)
        _output(contender, WORKLOAD, contender.library, folder, options)
        result = json.loads((folder / "result.json").read_bytes())
        measurement = into.setdefault(contender.name, {"seconds": [], "peak_mb": result["peak_mb"]})
        measurement["seconds"].append(result["seconds"])
        if "loss" not in measurement:
            figures = _output(judge, "-m", "tapegrad", "eval", folder / "run", folder / "held.jsonl", "--json")
            measurement["loss"] = json.loads(figures)["loss"]


def _peers(bench: Bench) -> list[Contender]:
    if not bench.peer("TRL", "torch", "trl", "peft", "datasets"):
        return []
    torch = bench.pytorch[-1]
    # Without the instructions for it, PyTorch takes minutes over one step in bf16.
    dtypes = ["float32", "bfloat16"] if _core.has_bfloat16_products() else ["float32"]
    batching = {
        "by length": {"train_sampling_strategy": "group_by_length"},
        "unpadded": {"padding_free": True, "max_length": None},
    }
    peers = [
        torch.variant(f"TRL, {dtype}, {name}", dtype=dtype, **options)
        for dtype in dtypes
        for name, options in batching.items()
    ]
    return [*peers, peers[-2].variant(f"{peers[-2].name}, checkpointed", gradient_checkpointing=True)]


def measure(bench: Bench) -> Measurements:
    if not bench.instructions:
        sys.exit("tuning needs --instructions FILE")
    chats, ours = _chats(bench.instructions), bench.tapegrad
    training, held = chats[:-HELD_OUT][: round(ROWS * bench.scale)], chats[-HELD_OUT:]
    turns = [(EPOCH, each, training, held) for each in (ours, *_peers(bench))]
    turns += [(case, ours, _with_prompts(chats, case == SHARED), held[:2]) for case in (SHARED, UNSHARED)]
    found: Measurements = {}
    for case, contender, rows, held_out in turns * bench.rounds:
        if bench.wants(f"{case}: {contender.name}"):
            progress(f"{case}: {contender.name}")
            _turn(contender, ours, rows, held_out, found.setdefault(case, {}))
    return found


def _epoch_rows(by_contender: dict) -> list[dict[str, str]]:
    rows = {
        name: {"Library": name, "Seconds": times(each, 1), "Peak MB": figure(each["peak_mb"] or 0)}
        | {"Validation loss": f"{each['loss']:.3f}"}
        for name, each in by_contender.items()
    }
    if (ours := by_contender.get(OURS)) and (peers := peers_of(by_contender)) and ours["peak_mb"]:
        fastest = min(peers, key=median)
        gain, share = median(fastest) / median(ours), ours["peak_mb"] / fastest["peak_mb"]
        rows[OURS] |= {"Speed-up": f"{gain:.2f}x", "Memory": f"{share:.0%}"}
        rows[OURS] |= judged(
            "2x in 40%", gain >= 2 and share <= 0.4, abs(ours["loss"] / fastest["loss"] - 1), TOLERANCE
        )
    return list(rows.values())


def report(found: Measurements) -> list[Table]:
    caption = (
        f"An epoch of rank-8 LoRA on every linear layer of {MODEL}, 8 rows a step, with its default system message. "
        "The time is that of the steps, and the memory the whole process's. tapegrad is judged against the fastest row."
    )
    tables = [Table(caption, _epoch_rows(found.get(EPOCH, {})))]
    if {SHARED, UNSHARED} <= found.keys():
        share = median(found[SHARED][OURS]) / median(found[UNSHARED][OURS])
        row = {f"Seconds, {case}": times(found[case][OURS], 1) for case in (SHARED, UNSHARED)}
        caption = f"{PROMPT_ROWS} of those rows, under system messages of {PROMPT_TOKENS} tokens."
        tables.append(Table(caption, [row | {"Share": f"{share:.0%}"} | judged("40%", share < 0.4)]))
    return tables


SECTION = Section("An epoch of LoRA", measure, report, by_default=False)
