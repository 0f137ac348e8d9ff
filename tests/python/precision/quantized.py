"""Small models and checks for the tests of lower precisions."""

import torch
from support import on_openvino, randomise, replay, warm_up
from torch import nn

MAX_ERROR = 0.05  # The option's default.


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def mlp(width=64):
    return nn.Sequential(nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 16)).eval()


class Cnn(nn.Module):
    """A pool, a residual sum, a depthwise and a grouped convolution, a concatenation and a signed 1x1 convolution."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1), nn.Hardswish(), nn.Conv2d(16, 16, 3, 1, 1, groups=16)
        )
        self.left, self.right = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 3, padding=1, groups=2)
        self.head = nn.Sequential(nn.Conv2d(32, 16, 1), nn.Conv2d(16, 8, 1), nn.Flatten(), nn.Linear(8 * 36, 16))
        randomise(self)

    def forward(self, x):
        x = self.stem(x)
        x = (x + self.block(x)).relu()
        return self.head(torch.cat([self.left(x), self.right(x)], 1))


def noise(*shape, count=16):
    return [torch.randn(shape) for _ in range(count)]


def assert_approximates(actual, expected, max_error=MAX_ERROR):
    """Close to eager, yet too far from it to have been computed in float32."""
    assert 1e-4 < error(actual, expected) <= max_error


def lowered(model, make_input, precision, **options):
    """Compile a model, and check a replay on a new input."""
    fast = warm_up(on_openvino(model, precision=precision, **options), make_input())
    x = make_input()
    assert_approximates(replay(fast, x), model(x), options.get("max_error", MAX_ERROR))
    assert fast.report().precision == precision, fast.report()
    return fast
