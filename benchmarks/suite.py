"""Twelve models, most of which nothing was tuned on, and the costs around a call."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
import torchvision
from torch import Tensor, nn

import cases
import ovbridge
import precision
import sentences
import timing
from peer import Peer
from table import Row

MODELS = [*cases.CNNS, "vgg16", "unet", "efficientnet_b0", "convnext_tiny", "vit_b_16", "minilm", "lstm", "mlp"]
TUNING = ["resnet18-tuning", "vgg16-tuning"]
CASES = [*MODELS, *(f"{name}-auto" for name in MODELS), *TUNING, "resnet18-plain", "mlp-strict", "add", "pipeline"]
PYTHON_ONLY = [
    f"{name}{kind}" for name in ("efficientnet_b0", "convnext_tiny", "vit_b_16", "minilm") for kind in ("", "-auto")
] + TUNING
MEAN_SPEED_UPS = {"": 3, "-auto": 5.5}
TUNING_FACTOR = 2
CALIBRATION_SAMPLES = 16
PHOTO = (1, 3, 480, 640)


class UNet(nn.Module):
    """64 to 512 channels."""

    def __init__(self) -> None:
        def block(*widths: int) -> nn.Module:
            pairs = zip(widths, (widths[-1],) * 2, strict=True)
            return nn.Sequential(
                *[layer for a, b in pairs for layer in (nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU())]
            )

        super().__init__()
        self.down = nn.ModuleList(block(a, b) for a, b in [(3, 64), (64, 128), (128, 256), (256, 512)])
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in (256, 128, 64))
        self.up = nn.ModuleList(block(2 * width, width) for width in (256, 128, 64))
        self.head = nn.Conv2d(64, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down in self.down:
            x = down(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for grow, up, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = up(torch.cat([skip, grow(x)], 1))
        return self.head(x)  # type: ignore[no-any-return]


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(128, 256, 2, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0]  # type: ignore[no-any-return]


def make(name: str, minilm: Path | None = None, batch: int = 1) -> tuple[nn.Module, Callable[[], Tensor]]:
    """A model in eval mode, and what makes its inputs."""
    if name == "minilm":
        return cases.Encoder(minilm), partial(torch.randint, sentences.VOCABULARY, (batch, 128))
    if name == "mlp":
        mlp = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
        return mlp.eval(), partial(torch.randn, batch, 64)
    if name == "lstm":
        return Recurrent().eval(), partial(torch.randn, batch, 64, 128)
    if name == "unet":
        return cases.with_statistics(UNet()), partial(torch.randn, batch, 3, 256, 256)
    model = torchvision.models.vgg16().features.eval() if name == "vgg16" else cases.cnn(name)
    return model, partial(torch.randn, batch, *cases.IMAGE[1:])


def steady(case: str, peer_folder: Path | None, minilm: Path | None) -> Row:
    """The baseline is the converter's IR, or our own graph without rewrites where there is none."""
    name, _, kind = case.partition("-")
    model, sample = make(name, minilm)
    x = sample()
    fast = ovbridge.compile(model, rewrites=kind != "plain", fallback=kind != "strict")
    cases.warm_up(fast, x)
    baseline: timing.Call | None = None
    if peer_folder and (path := peer_folder / f"{name}.xml").exists():
        baseline = Peer(path, x)
    elif not kind:
        plain = ovbridge.compile(model, rewrites=False)
        cases.warm_up(plain, x)
        baseline = partial(plain, x)
    return cases.row(case, timing.compare(partial(model, x), partial(fast, x), baseline), model, fast, [[sample()]])


def automatic(case: str, minilm: Path | None) -> Row:
    """The baseline is f32 with its rewrites."""
    model, sample = make(case.removesuffix("-auto"), minilm)
    x = sample()
    fast = ovbridge.compile(model, precision="auto", calibration=[sample() for _ in range(CALIBRATION_SAMPLES)])
    cases.warm_up(fast, x)
    full = ovbridge.compile(model)
    cases.warm_up(full, x)
    times = timing.compare(partial(model, x), partial(fast, x), partial(full, x), rounds=2)
    return Row(**precision.checked(case, times, model, fast, sample()))


def tuning(case: str) -> Row:
    """The time to the first compiled result. The baseline has no rewrites, and each is the lesser of two tries."""
    model, sample = make(case.removesuffix("-tuning"))
    x = sample()
    eager = statistics.median(timing.block(partial(model, x), timing.BLOCK_SECONDS))
    seconds = {False: math.inf, True: math.inf}
    for rewrites in (False, True) * 2:
        fast = ovbridge.compile(model, rewrites=rewrites)
        start = time.perf_counter()
        cases.warm_up(fast, x)
        seconds[rewrites] = min(seconds[rewrites], time.perf_counter() - start)
    row = cases.row(case, timing.Times(eager, seconds[True], seconds[False]), model, fast, [[sample()]])
    factor = seconds[True] / seconds[False]
    verdict = f"at most {TUNING_FACTOR}x the baseline (took {factor:.2f}x)", factor <= TUNING_FACTOR
    return precision.JudgedRow(**vars(row), verdict=verdict)


def add() -> Row:
    def eager(x: Tensor) -> Tensor:
        return x + 1

    fast, x = ovbridge.compile(eager), torch.randn(16)
    return cases.row("add", timing.compare(partial(eager, x), partial(fast, x)), eager, fast, [[torch.randn(16)]])


def pipeline() -> Row:
    """A parallel eager op, then a compiled ResNet-18. The baseline is the sum of the two, each timed on its own."""
    model, photo = cases.cnn("resnet18"), torch.randn(PHOTO)
    resize = partial(nn.functional.interpolate, photo, cases.IMAGE[2:], mode="bilinear")
    fast, x = ovbridge.compile(model), resize()
    cases.warm_up(fast, x)
    eager, together, alone = timing.compare(lambda: model(resize()), lambda: fast(resize()), partial(fast, x))
    apart = (alone or 0) + statistics.median(timing.block(resize, timing.BLOCK_SECONDS))
    return cases.row("pipeline", timing.Times(eager, together, apart), model, fast, [[torch.randn(cases.IMAGE)]])


@torch.no_grad()
def measure(case: str, peer_folder: Path | None, minilm: Path | None) -> list[Row]:
    torch.manual_seed(0)
    if case in ("add", "pipeline"):
        return [add() if case == "add" else pipeline()]
    if case in TUNING:
        return [tuning(case)]
    return [automatic(case, minilm) if case.endswith("-auto") else steady(case, peer_folder, minilm)]


def means(rows: Sequence[Row]) -> Iterator[str]:
    """A sentence for each language and precision at which every model ran."""
    for language in ("Python", "C#"):
        for kind, target in MEAN_SPEED_UPS.items():
            wanted = {name + kind for name in MODELS} - set(PYTHON_ONLY if language == "C#" else ())
            gains = [row.eager / row.ovbridge for row in rows if row.case in wanted and row.language == language]
            if len(gains) == len(wanted):
                mean, at = statistics.geometric_mean(gains), "auto" if kind else "f32"
                yield f"{len(gains)} models in {language} at {at}: {mean:.2f}x as a geometric mean (target {target}x)."
