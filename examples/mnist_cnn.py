"""A convolutional network with batch norm that reads handwritten digits.

    tapegrad run examples/mnist_cnn.py FOLDER     (or `python`, for PyTorch)

FOLDER holds MNIST's two t10k files. This splits that test set: the first 8,000 images train, and the last 2,000
score. The accuracy is therefore not comparable with figures from the usual 60,000 training images.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def read_bytes(folder, pattern, header):
    (path,) = folder.glob(pattern)
    return torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes()), dtype=np.uint8, offset=header))


def block(inputs, outputs):
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]


def shifted(images):
    """Moves a batch by up to two pixels each way, so that little data goes further."""
    return images.roll(torch.randint(-2, 3, (2,)).tolist(), dims=(2, 3))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    images = read_bytes(args.folder, "*t10k-images*.gz", header=16).view(-1, 1, 28, 28).to(args.device) / 255
    labels = read_bytes(args.folder, "*t10k-labels*.gz", header=8).long().to(args.device)
    split = len(images) * 4 // 5
    batches = DataLoader(TensorDataset(images[:split], labels[:split]), batch_size=64, shuffle=True)

    model = nn.Sequential(
        *block(1, 16), *block(16, 32), *block(32, 64), nn.Flatten(), nn.Dropout(0.2), nn.Linear(64 * 3 * 3, 10)
    ).to(args.device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=args.epochs * len(batches))

    for epoch in range(1, args.epochs + 1):
        total = 0.0
        for x, y in batches:
            loss = F.cross_entropy(model(shifted(x)), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(batches):.4f}")

    model.eval()
    with torch.no_grad():
        guesses = torch.cat([model(x).argmax(dim=1) for x in images[split:].split(250)])
    print(f"accuracy on the last {len(guesses)} images: {(guesses == labels[split:]).float().mean():.2%}")


if __name__ == "__main__":
    main()
