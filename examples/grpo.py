"""GRPO (Shao et al., 2024): a model learns from its own answers, by which of them a program finds right.

    python examples/grpo.py HuggingFaceTB/SmolLM2-135M-Instruct sums.jsonl tuned

Each line of the file is like {"prompt": "What is 17 + 26?", "answer": 43}. An answer is right if its last whole number
is that one. For another task, change `reward`.
"""

import argparse
import json
import random
import re
from pathlib import Path

import tapegrad as tg

CLIP = 0.2  # How far from 1 a token's probability ratio is still worth moving.
BETA = 0.04  # The weight of the KL divergence from the model without its adapter.
UPDATES = 2  # On each set of samples.


def reward(text, answer):
    return float(re.findall(r"-?\d+", text)[-1:] == [str(answer)])


def sample(model, problems, group, tokens, seed):
    """For each problem: its answers as a batch, and their rewards."""
    chats = [[{"role": "user", "content": problem["prompt"]}] for problem in problems]
    prompts = [tg.models.encode_chat(model, chat)[0] for chat in chats]
    # The ratios are only right for answers that are drawn from the model's own distribution.
    unshaped = {"temperature": 1, "top_k": model.config.vocabulary, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
    drawn = tg.models.generate_batch(model, prompts, tokens, samples=group, seed=seed, **unshaped)
    for number, problem in enumerate(problems):
        answers = drawn[number * group : (number + 1) * group]
        prompt = prompts[number]
        rows = [(prompt + each.ids, [False] * len(prompt) + [True] * len(each.ids)) for each in answers]
        yield tg.models.as_batch(rows), tg.tensor([reward(each.text, problem["answer"]) for each in answers])


def grpo_loss(log_probs, old, reference, rewards, scored):
    """Of one group. All but the rewards are (answers, time)."""
    advantages = ((rewards - rewards.mean()) / (rewards.std() + 1e-4))[:, None]
    ratio = (log_probs - old).exp()
    gain = tg.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    divergence = (reference - log_probs).exp() - (reference - log_probs) - 1
    return (((BETA * divergence - gain) * scored).sum(1) / scored.sum(1)).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "problems", "out"):
        parser.add_argument(name)
    for name, default in {"steps": 100, "prompts": 4, "group": 8, "tokens": 32, "lr": 1e-4, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    if args.group < 2 or Path(args.out).exists():
        parser.error("--group must be at least 2, and the folder to write must be new")
    tg.manual_seed(args.seed)
    draws = random.Random(args.seed)
    problems = [json.loads(line) for line in Path(args.problems).read_bytes().splitlines() if line.strip()]

    # Without dropout, the model that is scored is the one that drew the answers.
    model = tg.models.add_lora(tg.models.merge_lora(tg.models.load(args.model, frozen=True)), rank=8).eval()
    adapter = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = tg.optim.AdamW(adapter, lr=args.lr, weight_decay=0)

    for step in range(1, args.steps + 1):
        asked = draws.choices(problems, k=args.prompts)
        groups = list(sample(model, asked, args.group, args.tokens, draws.getrandbits(32)))
        with tg.no_grad(), tg.models.adapter_off(model):
            references = [model.log_probs(*batch) for batch, _ in groups]
        olds = {}
        for _ in range(UPDATES):
            optimizer.zero_grad()
            for number, ((ids, targets), rewards) in enumerate(groups):
                log_probs = model.log_probs(ids, targets)
                old = olds.setdefault(number, log_probs.detach())
                (grpo_loss(log_probs, old, references[number], rewards, targets != -100) / len(groups)).backward()
            tg.nn.utils.clip_grad_norm_(adapter, 1.0)
            optimizer.step()
        print(f"step {step}  reward {tg.cat([rewards for _, rewards in groups]).mean().item():.3f}", flush=True)
    tg.models.save(model, args.out)


if __name__ == "__main__":
    main()
