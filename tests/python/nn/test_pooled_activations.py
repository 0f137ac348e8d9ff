"""The plugin would apply these activations before the pooling, which shows only in a window of negative values."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn

ACTIVATIONS = {
    "abs": torch.abs,
    "gelu": F.gelu,
    "hardswish": F.hardswish,
    "mish": F.mish,
    "silu": F.silu,
    "silu in two ops": lambda x: x * x.sigmoid(),
    "gelu by erf": lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)),
    "quick gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "hardswish by relu6": lambda x: x * F.relu6(x + 3) / 6,
    "negative slope": lambda x: F.leaky_relu(x, -0.5),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_that_is_not_monotonic_stays_after_the_pooling(name, no_grad):
    convolution = nn.Conv2d(3, 8, 3, bias=False)
    convolution.weight.abs_()

    def model(x):
        return ACTIVATIONS[name](F.max_pool2d(convolution(x), 2))

    fast, x = warm_up(on_openvino(model), torch.rand(1, 3, 10, 10) + 1), torch.randn(1, 3, 10, 10) * 2
    assert_agrees(replay(fast, x), model(x))
