"""Models that are held in float16 or bfloat16."""

import copy

import pytest
import torch
from onnx_files import checked_session
from support import randomise, replay, warm_up
from torch import nn

import ovbridge


def convolutional():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 5)
    return nn.Sequential(*layers), (2, 3, 8, 8)


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (2, 5, 16)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("make", [convolutional, encoder])
def test_a_half_model_is_as_close_to_exact_as_eager_is(make, dtype, no_grad, tmp_path):
    model, shape = make()
    model = randomise(model).eval().to(dtype)
    fast = warm_up(ovbridge.compile(model, fallback=False), torch.randn(shape).to(dtype))
    x = torch.randn(shape).to(dtype)
    actual, eager, exact = replay(fast, x), model(x), copy.deepcopy(model).double()(x.double())

    step = torch.finfo(dtype).eps * exact.abs().max()
    ovbridge.export(model, (-x,), tmp_path / "model.onnx")
    for result in (actual, *checked_session(tmp_path / "model.onnx")(x)):
        assert result.dtype == dtype
        assert (result - exact).abs().max() <= (eager - exact).abs().max() + step
    assert (model(-x) - exact).abs().max() > 10 * step
