"""Train a classifier of digits in PyTorch, check its C# port layer by layer, and save the weights for C#."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from ovbridge import dotnet


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.norm, self.head = nn.Linear(64, 48), nn.LayerNorm(48), nn.Linear(48, 10)

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.head(nn.functional.gelu(self.norm(self.hidden(pixels / 16))))
        return logits


def train(images: Tensor, labels: Tensor) -> Classifier:
    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assembly", help="Port.dll")
    parser.add_argument("weights", help="the file to write")
    arguments = parser.parse_args()
    digits = load_digits()
    images = torch.tensor(digits.data, dtype=torch.float32)
    model = train(images, torch.tensor(digits.target))

    port = dotnet.load(arguments.assembly, "Port.Classifier").eval()
    port.load_state_dict(model.state_dict())
    comparison = dotnet.compare(port, model, (images,))
    print(comparison)
    if not comparison:
        raise SystemExit(1)
    port.clr.save(arguments.weights)


if __name__ == "__main__":
    main()
