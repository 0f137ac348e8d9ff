"""Exported IR has the layers that the plugins fuse, and nothing between them."""

import math

import pytest
import torch
import torch.nn.functional as F
from layer_checks import Lambda, exported_layers, replayed
from support import randomise
from torch import nn


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("groups", "kind"), [(1, "Convolution"), (2, "GroupConvolution"), (4, "GroupConvolution")])
def test_batch_norm_folds_into_convolution(tmp_path, bias, groups, kind):
    model = randomise(nn.Sequential(nn.Conv2d(4, 8, 3, groups=groups, bias=bias), nn.BatchNorm2d(8), nn.ReLU()))
    weight = model[0].weight.clone()
    assert exported_layers(model, tmp_path, (2, 4, 6, 6)) == {kind: 1, "Add": 1, "ReLU": 1}
    assert torch.equal(model[0].weight, weight)


@pytest.mark.parametrize("activation", [F.relu, lambda y: F.gelu(y) / 3])
def test_activation_of_a_transposed_convolution_result(activation):
    replayed(Lambda(lambda conv, x: activation(conv(x).transpose(1, 2)), nn.Conv1d(6, 6, 3, padding=1)), (2, 6, 16))


def test_convolution_that_is_read_twice_is_computed_once(tmp_path):
    model = randomise(Lambda(lambda conv, norm, x: norm(y := conv(x)) + y, nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4)))
    layers = exported_layers(model, tmp_path, (2, 4, 6))
    assert (layers["Convolution"], layers["Multiply"]) == (1, 1)


def test_shared_weight_is_folded_with_each_of_its_norms(tmp_path):
    parts = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.BatchNorm2d(3)
    model = randomise(Lambda(lambda conv, first, second, x: second(conv(first(conv(x)))), *parts))
    assert exported_layers(model, tmp_path, (1, 3, 4, 4)) == {"Convolution": 2, "Add": 2}


def test_factor_along_the_width_is_not_taken_for_one_along_the_channels(tmp_path):
    factor = torch.randn(4)
    model = randomise(Lambda(lambda conv, x: conv(x) * factor, nn.Conv2d(4, 4, 1)))
    assert exported_layers(model, tmp_path, (1, 4, 4, 4))["Multiply"] == 1


@pytest.mark.parametrize("dynamic", [None, {0: {0: (1, 8), 1: (1, 32)}}], ids=["static", "dynamic"])
def test_linear_layers_keep_their_leading_dimensions(tmp_path, dynamic):
    block = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8, bias=False))
    model = randomise(Lambda(lambda block, x: block(x) + x, block))
    options = {"dynamic": dynamic, "then": [[(3, 9, 8)], [(1, 1, 8)]]} if dynamic else {}
    layers = exported_layers(model, tmp_path, (2, 5, 8), **options)
    assert layers == {"MVN": 1, "Multiply": 1, "Add": 3, "MatMul": 2, "Gelu": 1}


def test_batched_product_keeps_its_dimensions(tmp_path):
    layers = exported_layers(lambda q, k: q @ k.transpose(-1, -2), tmp_path, (2, 3, 4, 5), (2, 3, 6, 5))
    assert layers == {"MatMul": 1}


def test_repeated_work_is_done_once(tmp_path):
    layers = exported_layers(lambda x: (x * 3).sin() + (x * 3).sin() + (x * 4).sin(), tmp_path, (5,))
    assert layers == {"Multiply": 2, "Sin": 2, "Add": 2}


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (lambda x: 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0)))), True),
        (lambda x: x * 0.5 * (1.0 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x))), True),
        (lambda x: 0.5 * x * (1.0 + torch.tanh(0.79788456 * (x + 0.05 * x**3))), False),
        (lambda x: 0.4 * x * (1.0 + torch.tanh(0.79788456 * (x + 0.044715 * x**3))), False),
    ],
)
def test_hand_written_gelu(tmp_path, function, fused):
    assert (exported_layers(function, tmp_path, (4, 16)) == {"Gelu": 1}) == fused


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (lambda x: (x - (u := x.mean(1, True))) / torch.sqrt((x - u).pow(2).mean(1, True) + 1e-6), True),
        (lambda x: (x - x.mean(-1, True)) * torch.rsqrt(x.var(-1, correction=0, keepdim=True) + 1e-5), True),
        (lambda x: (x - x.mean(-1, True)) * torch.rsqrt(x.var(-1, keepdim=True) + 1e-5), False),
        (lambda x: (x - (u := x.mean(1, True))) / torch.sqrt((x - u).pow(2).mean(2, True) + 1e-6), False),
    ],
)
def test_hand_written_layer_norm(tmp_path, function, fused):
    assert (exported_layers(function, tmp_path, (2, 6, 8)) == {"MVN": 1}) == fused


def test_deep_network_keeps_the_plain_activations(tmp_path):
    blocks = [layer for _ in range(60) for layer in (nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU())]
    model = randomise(nn.Sequential(*blocks, nn.MaxPool2d(2)))
    for norm in model[1::3]:
        nn.init.constant_(norm.weight[:1], 20)
        nn.init.constant_(norm.bias[:1], -1e3)
    assert exported_layers(model, tmp_path, (1, 2, 4, 4)) == {"Convolution": 60, "Add": 60, "ReLU": 60, "MaxPool": 1}


def test_attention_is_one_layer(tmp_path):
    layers = exported_layers(F.scaled_dot_product_attention, tmp_path, (2, 2, 4, 8), (2, 2, 5, 8), (2, 2, 5, 8))
    assert layers == {"ScaledDotProductAttention": 1}


def test_encoder_layer(tmp_path):
    model = randomise(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    layers = exported_layers(model, tmp_path, (2, 5, 8))
    expected = {"MatMul": 6, "ScaledDotProductAttention": 1, "MVN": 2, "ReLU": 1, "Transpose": 4, "Reshape": 4}
    assert {kind: layers[kind] for kind in expected} == expected


def perceptron():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda mlp, x: (y := x + 1) + mlp(y), (3, 4)),
        (
            lambda _, x: F.scaled_dot_product_attention(x, x, x).transpose(1, 2) * x.view(2, 16, 2, 8).cumsum(0).sin(),
            (2, 2, 16, 8),
        ),
        (lambda _, x: ((y := (x @ x.mT).softmax(-1) @ x) * (x * x)).cumsum(0) + y, (2, 2, 16, 8)),
    ],
    ids=["residual perceptron", "gated attention", "hand-written attention"],
)
def test_arithmetic_after_a_closed_kernel_does_not_crash_the_plugin(tmp_path, function, shape):
    assert exported_layers(randomise(Lambda(function, perceptron())), tmp_path, shape)["Squeeze"] > 0


def test_plain_perceptron_is_left_whole(tmp_path):
    assert exported_layers(randomise(perceptron()), tmp_path, (3, 4)) == {"MatMul": 2, "Add": 2, "ReLU": 1}
