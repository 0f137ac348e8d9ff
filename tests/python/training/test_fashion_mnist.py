"""An epoch of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from Debian's dataset-fashion-mnist."""

import copy
import gzip
import math
from pathlib import Path

import pytest
import torch
from torch import nn
from twins import WAYS, plain_step

import ovbridge

FOLDER = Path("/usr/share/datasets/fashion-mnist")
BATCH = 128  # The last one is short.

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not FOLDER.is_dir(), reason="dataset-fashion-mnist is not installed"),
    pytest.mark.filterwarnings("ignore:Part of this model"),
]


def read(part):
    def values(name, header):
        data = gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    return values("images-idx3", 16).view(-1, 1, 28, 28) / 127.5 - 1, values("labels-idx1", 8).long()


def cnn():
    def block(a, b):
        return nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)

    return nn.Sequential(*block(1, 8), *block(8, 16), nn.Flatten(), nn.Dropout(0.1), nn.Linear(784, 10))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.places = nn.Conv2d(1, 32, 7, 7), nn.Parameter(torch.randn(16, 32))
        self.blocks = nn.Sequential(
            *[nn.TransformerEncoderLayer(32, 2, 64, 0, "gelu", batch_first=True) for _ in range(2)]
        )
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.blocks(self.patches(x).flatten(2).mT + self.places).mean(1))


def accuracy_after_an_epoch(model, make_step):
    images, labels = read("train")
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=math.ceil(len(labels) / BATCH))
    step = make_step(model, optimizer)
    torch.manual_seed(0)
    for chosen in torch.randperm(len(labels)).split(BATCH):
        step(images[chosen], labels[chosen])
        scheduler.step()
    images, labels = read("t10k")
    with torch.no_grad():
        predicted = torch.cat([model.eval()(part).argmax(1) for part in images.split(500)])
    return 100 * (predicted == labels).float().mean().item()


@pytest.mark.parametrize("make", [cnn, Transformer])
def test_an_epoch_reaches_eagers_accuracy(make):
    model = make()
    expected = accuracy_after_an_epoch(copy.deepcopy(model), plain_step)
    assert expected > 75
    for way in WAYS:
        with ovbridge.report() as report:
            found = accuracy_after_an_epoch(copy.deepcopy(model), way)
        print(f"{make.__name__}, {way.__name__}: {found:.2f}% against eager's {expected:.2f}%")
        assert abs(found - expected) <= 0.5
        assert report.compiles == 1 and report.replays > 460, report
        assert {each.op for each in report.fell_back} <= {"aten::bernoulli_"}, report
