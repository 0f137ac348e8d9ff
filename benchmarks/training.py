"""Times a step of training: eager, `compile_step`, and the usual loop around `ovbridge.compile`."""

import copy
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import ovbridge
import timing
from table import Row

ROUNDS = 5
WARM_UP_STEPS = 3
BATCHES = 8
MEAN_SPEED_UPS = {"python": 1.8, "C#": 1.5}


def mlp(*widths: int) -> nn.Module:
    hidden = [layer for a, b in itertools.pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*hidden[:-1])


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*[nn.TransformerEncoderLayer(256, 4, 1024, 0, batch_first=True) for _ in range(2)])
        self.head = nn.Linear(256, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(x).mean(1))  # type: ignore[no-any-return]


def cnn() -> nn.Module:
    def block(a: int, b: int) -> list[nn.Module]:
        return [nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 16), *block(16, 32), *block(32, 64), nn.Flatten(), nn.Linear(576, 10))


_adam = partial(torch.optim.Adam, lr=1e-4)
_sgd = partial(torch.optim.SGD, lr=1e-3, momentum=0.9)
# The model, the sizes of a batch, and the optimizer.
CASES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], Callable[..., torch.optim.Optimizer]]] = {
    "train-mlp": (partial(mlp, 784, 128, 64, 10), (64, 784), _adam),
    "train-wide-mlp": (partial(mlp, 784, 1024, 1024, 10), (256, 784), _adam),
    "train-encoder": (Encoder, (16, 64, 256), _adam),
    "train-cnn": (cnn, (64, 1, 28, 28), _adam),
    "train-resnet18": (partial(torchvision.models.resnet18, num_classes=10), (16, 3, 32, 32), _sgd),
}


def loop_step(model: Callable[[Tensor], Tensor], optimizer: torch.optim.Optimizer, x: Tensor, target: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss = cross_entropy(model(x), target)
    loss.backward()  # type: ignore[no-untyped-call]
    optimizer.step()
    return loss.detach()


def measure(case: str) -> Iterator[Row]:
    make_model, sizes, make_optimizer = CASES[case]
    torch.manual_seed(0)
    batches = [(torch.randn(sizes), torch.randint(10, sizes[:1])) for _ in range(BATCHES)]
    stream = itertools.cycle(batches)
    for name in (case, f"{case}, own loop"):
        model = make_model()
        optimizer = make_optimizer(model.parameters())
        fast = ovbridge.compile_step(model, cross_entropy, optimizer) if name == case else ovbridge.compile(model)
        step = fast if name == case else partial(loop_step, fast, optimizer)
        for batch in batches[:WARM_UP_STEPS]:
            step(*batch)
        eager = partial(loop_step, *copy.deepcopy((model, optimizer)))
        # The second loss depends on the gradients and the update of the first step.
        error = max(abs(step(*batch) / eager(*batch) - 1).item() for batch in batches[-2:])
        times = timing.compare(*[partial(lambda f: f(*next(stream)), each) for each in (eager, step)], rounds=ROUNDS)
        report = fast.report()
        yield Row(name, "python", *times, error, report.compiles, report.replays > 0 and not report.fell_back)


def means(rows: Sequence[Row]) -> Iterator[str]:
    """A sentence for each language in which all the cases ran."""
    for language, target in MEAN_SPEED_UPS.items():
        gains = [row.eager / row.ovbridge for row in rows if row.case in CASES and row.language == language]
        if len(gains) == len(CASES):
            mean = statistics.geometric_mean(gains)
            yield f"Training in {language}: {mean:.2f}x as a geometric mean (target {target}x)."
