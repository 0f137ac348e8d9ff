"""Train a small residual network on handwritten digits, compile it and export it; or run an exported file."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import ovbridge

WIDTH = 32
EPOCHS = 6


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
            nn.BatchNorm2d(WIDTH),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.body(x))


def digits(*, held_out: bool) -> tuple[Tensor, Tensor]:
    """The 8x8 images and their labels. Every fifth one is held out from training."""
    data = load_digits()
    chosen = (torch.arange(len(data.target)) % 5 == 0) == held_out
    images = torch.tensor(data.images, dtype=torch.float32).unsqueeze(1) / 16
    return images[chosen], torch.tensor(data.target)[chosen]


def train() -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, WIDTH, 3, padding=1), Block(), Block(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(WIDTH * 16, 10)
    )
    optimizer = torch.optim.Adam(model.parameters())
    images, labels = digits(held_out=False)
    for _ in range(EPOCHS):
        for batch in torch.split(torch.randperm(len(labels)), 64):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(images[batch]), labels[batch]))
            optimizer.step()
    return model.eval()


@torch.no_grad()
def evaluate(name: str, classify: Callable[[Tensor], Tensor]) -> tuple[Tensor, float]:
    """Classify the held-out images one at a time. Returns the logits, and the microseconds for each image."""
    images, labels = digits(held_out=True)
    for _ in range(3):  # The first passes warm up.
        start = time.perf_counter()
        logits = torch.cat([classify(image) for image in torch.split(images, 1)])
        microseconds = (time.perf_counter() - start) / len(labels) * 1e6
    accuracy = (logits.argmax(1) == labels).float().mean()
    print(f"  {name:9} accuracy {accuracy:.1%}, {microseconds:4.0f} us an image")
    return logits, microseconds


def train_and_export(path: Path) -> None:
    print("Python: training a residual network with PyTorch")
    model = train()

    fast = ovbridge.compile(model, fallback=False)

    expected, eager_time = evaluate("eager", model)
    actual, fast_time = evaluate("ovbridge", fast)
    difference = (actual - expected).abs().max() / expected.abs().max()
    agreeing = (actual.argmax(1) == expected.argmax(1)).sum()
    print(f"  {eager_time / fast_time:.1f}x as fast; {agreeing} of {len(expected)} labels agree", end="; ")
    print(f"logits differ by {difference:.1e} of the largest")
    if not difference <= 1e-4:
        raise SystemExit("The compiled model does not agree with eager.")

    ovbridge.export(model, (torch.zeros(1, 1, 8, 8),), path, overwrite=True)
    print(f"  exported {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["train", "run"])
    parser.add_argument("model", type=Path, help="the .xml file to write, or to run")
    arguments = parser.parse_args()
    if arguments.command == "train":
        train_and_export(arguments.model)
    else:
        print(f"Python: running {arguments.model}")
        evaluate("loaded", ovbridge.load(arguments.model))


if __name__ == "__main__":
    main()
