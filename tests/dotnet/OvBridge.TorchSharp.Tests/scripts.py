"""Saves the TorchScript modules that ScriptTests.cs loads, which only Python can make."""

import sys

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2)
        self.head = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())

    def forward(self, x):
        return self.head(self.attention(x, x, x)[0].reshape(x.size(0) * x.size(1), -1)) * 2.5


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = 2.0

    @torch.jit.export
    def amplify(self) -> torch.Tensor:
        self.gain *= 2
        return torch.zeros(1)

    def forward(self, x, y):
        return x * self.gain, y.relu()


torch.manual_seed(0)
encoder = Encoder().eval()
modules = {
    "scripted": torch.jit.script(encoder),
    "traced": torch.jit.trace(encoder, torch.randn(5, 3, 8)),
    "frozen": torch.jit.freeze(torch.jit.script(encoder)),
    "counter": torch.jit.script(Counter().eval()),
    "scaled": torch.jit.script(Scaled().eval()),
}
for name, module in modules.items():
    module.save(f"{sys.argv[1]}/{name}.pt")
