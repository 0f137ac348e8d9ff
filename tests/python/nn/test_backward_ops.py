"""Every op that common layers emit for training has a row of its own, since C# has no decompositions."""

import math

import pytest
import torch
import torch.nn.functional as F
from layer_checks import Lambda, replayed
from support import assert_agrees, randomise, replay
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from ovbridge._native import lib

IMAGE, BATCH, ROWS = (2, 4, 7, 6), (8, 4, 7, 6), (5, 6)
LABELS = torch.tensor([0, 5, 2, 2, 1])
SHARES = torch.linspace(0.1, 0.9, 30).view(ROWS)
HIDDEN_ROW = torch.tensor([[False] * 5, *[[True, False, True, True, False]] * 4])


def of(function):
    return Lambda(function)


def resized(mode, **arguments):
    return of(lambda x: F.interpolate(x, mode=mode, **arguments))


def attention(**arguments):
    return of(lambda x: F.scaled_dot_product_attention(x, x[:, :2].sin(), x[:, 2:].cos(), enable_gqa=True, **arguments))


ACTIVATIONS = "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU ReLU"
ACTIVATIONS += " SELU SiLU Sigmoid Softplus Softshrink Tanh"
CASES = {
    **{name: (getattr(nn, name)(), ROWS) for name in ACTIVATIONS.split()},
    "elu in place": (nn.Sequential(nn.Linear(6, 6), nn.ELU(0.7, inplace=True)), ROWS),
    "tanh gelu": (nn.GELU("tanh"), ROWS),
    "softmax": (nn.Softmax(1), ROWS),
    "logit": (of(lambda x: x.sigmoid().logit(0.2)), ROWS),
    "cross entropy": (of(lambda x: F.cross_entropy(x, LABELS, SHARES[0], ignore_index=2)), ROWS),
    "cross entropy of pixels": (of(lambda x: F.cross_entropy(x, LABELS.view(1, 5, 1), reduction="none")), (1, 6, 5, 1)),
    "mse": (of(lambda x: F.mse_loss(x, SHARES)), ROWS),
    "smooth l1": (of(lambda x: F.smooth_l1_loss(x, SHARES, beta=0.7, reduction="sum")), ROWS),
    "huber": (of(lambda x: F.huber_loss(x, SHARES, delta=0.7, reduction="none")), ROWS),
    "soft margin": (of(lambda x: F.soft_margin_loss(x, SHARES)), ROWS),
    "bce": (of(lambda x: F.binary_cross_entropy(x.sigmoid(), SHARES, SHARES[0])), ROWS),
    "bce with logits": (of(lambda x: F.binary_cross_entropy_with_logits(x, SHARES)), ROWS),
    "multi margin": (of(lambda x: F.multi_margin_loss(x, LABELS, p=2, weight=SHARES[0])), ROWS),
    "multilabel margin": (of(lambda x: F.multilabel_margin_loss(x, LABELS.sub(1).expand(2, 5))), (2, 5)),
    "conv": (nn.Conv2d(4, 3, 3, 2, 1), IMAGE),
    "conv by patches": (nn.Conv2d(4, 3, 3, padding=1), BATCH),
    "strided conv by patches": (nn.Conv2d(4, 3, (3, 2), (2, 3), (3, 0), (2, 1)), BATCH),
    "pointwise conv": (nn.Sequential(nn.Conv2d(4, 3, 1), nn.Conv2d(3, 2, 1, 2, bias=False)), BATCH),
    "conv of one pixel": (nn.Conv2d(4, 3, (3, 5), padding=(1, 4), dilation=(1, 2)), (8, 4, 1, 1)),
    "grouped conv": (nn.Conv2d(4, 6, 3, 2, groups=2), BATCH),
    "conv1d": (nn.Conv1d(4, 3, 4, 3, 2), (8, 4, 11)),
    "conv3d": (nn.Conv3d(2, 3, 2, padding=1), (8, 2, 3, 4, 2)),
    "transposed conv": (nn.ConvTranspose2d(4, 6, 3, 1, 1, 1, groups=2, dilation=2), IMAGE),
    "transposed conv by patches": (nn.ConvTranspose2d(4, 3, 3, 2, 1, 1), BATCH),
    "batch norm": (nn.BatchNorm2d(4), IMAGE),
    "batch norm of rows": (nn.BatchNorm1d(6, affine=False), ROWS),
    "frozen batch norm": (of(lambda x: F.batch_norm(x, SHARES[0], SHARES[1], x[0], x[1])), ROWS),
    "instance norm": (nn.InstanceNorm2d(4, affine=True), IMAGE),
    "layer norm": (nn.LayerNorm((7, 6)), IMAGE),
    "group norm": (nn.GroupNorm(2, 4), IMAGE),
    "weight norm": (nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)), ROWS),
    "max pool": (nn.MaxPool2d(2), BATCH),
    "even max pool": (nn.MaxPool2d((1, 2)), BATCH),
    "overlapping max pool": (nn.MaxPool2d(3, 2, 1, ceil_mode=True), BATCH),
    "dilated max pool": (nn.MaxPool2d(3, 1, 1, 2), BATCH),
    "max pool of ties": (nn.Sequential(nn.Threshold(1, 0), nn.MaxPool2d(3, 2, 1)), BATCH),
    "max pool of one image": (nn.MaxPool3d(2), IMAGE),
    "adaptive max pool": (nn.AdaptiveMaxPool2d(3), IMAGE),
    "avg pool": (nn.AvgPool2d(2), IMAGE),
    "overlapping avg pool": (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
    "adaptive avg pool": (nn.AdaptiveAvgPool2d(3), IMAGE),
    "nearest": (resized("nearest", size=(14, 10)), IMAGE),
    "bilinear": (resized("bilinear", scale_factor=1.7), IMAGE),
    "bicubic": (resized("bicubic", size=(4, 9), align_corners=True), IMAGE),
    "antialiased": (resized("bilinear", size=(3, 4), antialias=True), IMAGE),
    "reflection": (nn.ReflectionPad2d((2, 1, -1, 3)), IMAGE),
    "replication": (nn.ReplicationPad2d((2, -1, 0, 3)), IMAGE),
    "grid": (of(lambda x: F.grid_sample(x, x[..., :2] * 1.5, "bilinear", "reflection", False)), IMAGE),
    "grid in space": (of(lambda x: F.grid_sample(x, x[..., :3], "bilinear", "zeros", True)), (2, 2, 3, 4, 5)),
    "bilinear layer": (Lambda(lambda layer, x: layer(x, x[:, :4].sin()), nn.Bilinear(6, 4, 3)), ROWS),
    "distances": (of(lambda x: torch.cdist(x, x[:3].sin(), 1.5)), ROWS),
    "views": (of(lambda x: x[1, ::2, 1:].diagonal(1, 1, 2).unfold(1, 3, 1)), IMAGE),
    "masked scatter": (of(lambda x: SHARES.masked_scatter(SHARES > 0.5, x)), ROWS),
    "embedding": (Lambda(lambda table, x: table(LABELS) * x, nn.Embedding(7, 6, 1, scale_grad_by_freq=True)), ROWS),
    "causal attention": (attention(is_causal=True), (2, 4, 5, 8)),
    "masked attention": (attention(attn_mask=HIDDEN_ROW), (2, 4, 5, 8)),
    "encoder": (nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), (2, 5, 8)),
    "gru": (Lambda(lambda gru, x: gru(x)[0], nn.GRU(6, 4)), (3, 2, 6)),
}


def as_ops(model, shape):
    """A pass forward and backward as a function that calls ATen ops, and inputs for it."""
    weights = dict(randomise(model).train().named_parameters())

    def both_ways(x, *values):
        sources = [tensor.detach().requires_grad_() for tensor in (x, *values)]
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        y = torch.func.functional_call(model, (dict(zip(weights, sources[1:], strict=True)), buffers), sources[0])
        return y.detach(), *torch.autograd.grad(y, sources, (y.detach() * 3).cos())

    inputs = [torch.randn(shape), *(weight.detach() for weight in weights.values())]
    return make_fx(both_ways)(*inputs), inputs


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name):
    model, shape = CASES[name]
    function, inputs = as_ops(model, shape)
    fast = replayed(function, shape, *inputs[1:])
    assert [op for op in fast.report().ran_on_openvino if not lib.ovb_has_lowering(op.encode())] == []


@pytest.mark.parametrize("name", ["ReLU", "overlapping max pool", "even max pool", "batch norm", "conv by patches"])
def test_nan_reaches_the_gradients_that_it_reaches_in_eager(name):
    model, shape = CASES[name]
    function, inputs = as_ops(model, shape)
    inputs[0].view(-1)[[3, 4, 20]] = math.nan
    fast = replayed(function, *inputs)
    with torch.no_grad():
        assert_agrees(replay(fast, *inputs), function(*inputs))
