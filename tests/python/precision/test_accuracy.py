"""int8 with default options, on trained models and real data. `pytest -s` shows the figures."""

import gzip
from pathlib import Path

import pytest
import torch
from support import replay, warm_up
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import ovbridge

pytestmark = pytest.mark.slow

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Zalando's, from Debian's dataset-fashion-mnist.


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")


def fashion_mnist(part):
    if not FASHION_MNIST.is_dir():
        pytest.skip("dataset-fashion-mnist is not installed")

    def read(name, header):
        data = bytearray(gzip.decompress((FASHION_MNIST / f"{part}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header)

    return TensorDataset(
        (read("images-idx3", 16).view(-1, 1, 28, 28) / 255 - 0.29) / 0.35, read("labels-idx1", 8).long()
    )


def unit(inputs, outputs, size=3, stride=1, groups=1, activation=nn.Identity):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


class Residual(nn.Module):
    def __init__(self, *layers, shortcut=None, activation=nn.Identity):
        super().__init__()
        self.layers, self.shortcut, self.activation = nn.Sequential(*layers), shortcut or nn.Identity(), activation()

    def forward(self, x):
        return self.activation(self.layers(x) + self.shortcut(x))


def resnet():
    def block(inputs, outputs, stride):
        layers = unit(inputs, outputs, 3, stride, activation=nn.ReLU), unit(outputs, outputs)
        return Residual(*layers, shortcut=unit(inputs, outputs, 1, stride) if stride > 1 else None, activation=nn.ReLU)

    return [
        unit(1, 16, 5, activation=nn.ReLU),
        nn.MaxPool2d(3, 2, 1),
        block(16, 32, 2),
        block(32, 32, 1),
        block(32, 64, 2),
    ]


def mobilenet():
    def inverted(inputs, outputs, stride):
        wide = 3 * inputs
        expand, depthwise = unit(inputs, wide, 1, activation=nn.ReLU6), unit(wide, wide, 3, stride, wide, nn.Hardswish)
        return nn.Sequential(expand, depthwise, unit(wide, outputs, 1))

    blocks = inverted(8, 16, 2), Residual(inverted(16, 16, 1)), inverted(16, 32, 2), Residual(inverted(32, 32, 1))
    return [unit(1, 8, 3, 2, activation=nn.Hardswish), *blocks, unit(32, 64, 1, activation=nn.ReLU6)]


def trained(layers, data, steps=400):
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.015, total_steps=steps)
    for batch in torch.randperm(len(data))[: 64 * steps].split(64):
        x, labels = data[batch]
        optimizer.zero_grad()
        functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@pytest.mark.parametrize("layers", [resnet, mobilenet])
def test_fashion_mnist_loses_at_most_half_a_point(layers):
    training, (x, labels) = fashion_mnist("train"), fashion_mnist("t10k").tensors
    model, batches = trained(layers(), training), x.split(100)
    with torch.no_grad():
        fast = ovbridge.compile(model, precision="int8", calibration=DataLoader(training, batch_size=100, shuffle=True))
        warm_up(fast, batches[0])
        before = (torch.cat([model(batch) for batch in batches]).argmax(1) == labels).float().mean()
        after = (torch.cat([replay(fast, batch) for batch in batches]).argmax(1) == labels).float().mean()
    print(f"{before:.2%} in f32, {after:.2%} in int8.", *fast.report().notes)
    assert fast.report().precision == "int8" and before > 0.8 and before - after <= 0.005


@pytest.mark.usefixtures("no_grad", "benchmarks")
def test_resnet18_keeps_its_answers(real_models):
    import photos
    from precision import resnet18

    model, crops = resnet18(real_models), photos.crops(photos.UNSEEN, 160).split(1)
    fast = ovbridge.compile(model, precision="int8", calibration=photos.crops(photos.CALIBRATION, 64))
    warm_up(fast, crops[0])
    confidence, expected = torch.cat([model(crop) for crop in crops]).softmax(1).max(1)
    kept = (torch.cat([replay(fast, crop) for crop in crops]).argmax(1) == expected)[confidence > 0.5]
    print(f"{kept.sum()} of {len(kept)} kept.", *fast.report().notes)
    assert fast.report().precision == "int8" and len(kept) >= 40 and kept.float().mean() >= 0.97


@pytest.mark.usefixtures("no_grad", "benchmarks")
def test_minilm_keeps_its_embeddings(real_models):
    from transformers import AutoModel, AutoTokenizer

    import sentences

    folder, text = real_models / "all-MiniLM-L6-v2", sentences.sentences()
    model, tokenizer = AutoModel.from_pretrained(folder, dtype=torch.float32), AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(text[:128], padding="max_length", truncation=True, max_length=32, return_tensors="pt")
    batches = [{name: tensor[start : start + 4] for name, tensor in tokens.items()} for start in range(0, 128, 4)]
    fast = warm_up(ovbridge.compile(model, precision="int8", calibration=batches[:16]), **batches[0])

    def embed(run):
        return torch.cat([(run(**each)[0] * each["attention_mask"][..., None]).sum(1) for each in batches[16:]])

    cosines = functional.cosine_similarity(embed(lambda **each: replay(fast, **each)), embed(model))
    print(f"The least cosine is {cosines.min():.4f}.", *fast.report().notes)
    assert fast.report().precision == "int8" and cosines.min() >= 0.99
