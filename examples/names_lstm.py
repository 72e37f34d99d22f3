"""An LSTM that learns to spell names, and makes up new ones.

    tapegrad run examples/names_lstm.py names.txt     (or `python`, for PyTorch)

The file has one name a line. A tenth of the names, drawn at random, are held out.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, random_split

EDGE = 0  # The token before and after each name.
IGNORED = -100


class Speller(nn.Module):
    def __init__(self, tokens, width=128):
        super().__init__()
        self.embedding = nn.Embedding(tokens, 32)
        self.lstm = nn.LSTM(32, width, batch_first=True)
        self.head = nn.Linear(width, tokens)

    def forward(self, tokens, state=None):
        hidden, state = self.lstm(self.embedding(tokens), state)
        return self.head(hidden), state


def collate(names):
    inputs = pad_sequence([name[:-1] for name in names], batch_first=True)
    targets = pad_sequence([name[1:] for name in names], batch_first=True, padding_value=IGNORED)
    return inputs, targets


def loss_on(model, batch, device):
    inputs, targets = (part.to(device) for part in batch)
    logits, _ = model(inputs)
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED)


@torch.no_grad()
def invent(model, alphabet, device, longest=20):
    name, token, state = "", torch.tensor([[EDGE]], device=device), None
    while len(name) < longest:
        logits, state = model(token, state)
        token = Categorical(logits=logits).sample()
        if token.item() == EDGE:
            break
        name += alphabet[token.item()]
    return name


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    words = args.names.read_text(encoding="utf-8").split()
    alphabet = ["\n", *sorted(set("".join(words)))]
    names = [torch.tensor([EDGE, *map(alphabet.index, word), EDGE]) for word in words]
    training, held_out = random_split(names, [0.9, 0.1])
    batches = DataLoader(training, batch_size=128, shuffle=True, collate_fn=collate)

    model = Speller(len(alphabet)).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=args.epochs)

    for epoch in range(1, args.epochs + 1):
        for batch in batches:
            optimizer.zero_grad()
            loss_on(model, batch, args.device).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            print(f"epoch {epoch}: held-out loss {loss_on(model, collate(list(held_out)), args.device):.4f}")

    print("new names:", ", ".join(invent(model, alphabet, args.device) for _ in range(10)))


if __name__ == "__main__":
    main()
