"""Winograd's convolution gives eager's results, and stays away from where its rounding would show."""

import re

import pytest
import torch
import torch.nn.functional as F
from layer_checks import Lambda, last_graph
from support import assert_agrees, assert_replays_like_eager, on_openvino, randomise, replay, warm_up
from torch import nn
from torchvision.models.resnet import BasicBlock

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="the costs are known only for x86"
)

WIDE = 256  # Tiles pay with this many channels on any such processor.
SLOPES = torch.linspace(0.1, 0.9, WIDE)


def tiled(folder):
    """How many convolutions became grouped ones in the last graph that was compiled."""
    return len(re.findall(r'convolution[^"]*" type="GroupConvolution"', last_graph(folder)))


def check(model, shape, folder, **options):
    model = randomise(model)
    assert_replays_like_eager(model, lambda: (torch.randn(shape),), dump_dir=folder, threads=1, **options)
    return tiled(folder)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 24, 24), {"kernel_size": 3, "padding": 1}),
        ((3, 13, 18), {"kernel_size": 3, "bias": False}),
        ((2, 17, 19), {"kernel_size": 3, "padding": (2, 0)}),
        ((1, 25, 27), {"kernel_size": 3, "padding": (2, 3), "dilation": (2, 3)}),
        ((1, 23, 22), {"kernel_size": 5, "padding": 2}),
        ((1, 30, 31), {"kernel_size": (1, 5), "padding": (0, 2)}),
        ((1, 24, 24), {"kernel_size": 3, "padding": 1, "padding_mode": "reflect"}),
    ],
    ids=str,
)
def test_convolution(tmp_path, shape, settings):
    assert check(nn.Conv2d(WIDE, WIDE + 3, **settings), (shape[0], WIDE, *shape[1:]), tmp_path) == 1


@pytest.mark.parametrize("settings", [{"padding": (1, 3)}, {"padding": (0, 2), "dilation": (1, 2)}], ids=str)
def test_kernel_too_wide_for_a_tile_is_tiled_along_the_height(tmp_path, settings):
    assert check(nn.Conv2d(72, 100, (3, 7), **settings), (2, 72, 25, 31), tmp_path) == 1


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("join", [lambda a, b: torch.cat([a, b], 1), lambda a, b: torch.cat([b, a], 1), None])
def test_doubling_merges_into_the_next_convolution(tmp_path, bias, join):
    def decode(grow, mix, x):
        large = grow(F.max_pool2d(x, 2))
        return mix(join(x[:, :40], large) if join else large).relu()

    layers = nn.ConvTranspose2d(44, WIDE, 2, 2, bias=bias), nn.Conv2d(WIDE + 40 * bool(join), 48, 3, padding=1)
    check(Lambda(decode, *layers), (2, 44, 28, 22), tmp_path)
    assert "BackpropData" not in last_graph(tmp_path)


@pytest.mark.parametrize(
    ("settings", "decode"),
    [
        ({}, lambda grow, mix, x: mix(grow(x).relu())),
        ({}, lambda grow, mix, x: (mix(large := grow(x)), large)),
        ({"output_padding": 1}, lambda grow, mix, x: mix(grow(x))),
        ({"padding": 1}, lambda grow, mix, x: mix(grow(x))),
    ],
)
def test_other_transposed_convolutions_stay(tmp_path, settings, decode):
    layers = nn.ConvTranspose2d(44, WIDE, 2, 2, **settings), nn.Conv2d(WIDE, 48, 3, padding=1)
    check(Lambda(decode, *layers), (2, 44, 14, 11), tmp_path)
    assert "BackpropData" in last_graph(tmp_path)


@pytest.mark.parametrize("classes", [1, 3])
def test_joined_tiles_feed_tiles_and_a_head(tmp_path, classes):
    def segment(first, second, mix, head, x):
        return head(mix(torch.cat([first(x), x, second(x)], 1)).relu())

    parts = nn.Conv2d(WIDE, WIDE, 3, padding=1), nn.Conv2d(WIDE, WIDE, 3, padding=2, dilation=2)
    model = Lambda(segment, *parts, nn.Conv2d(3 * WIDE, WIDE, 3), nn.Conv2d(WIDE, classes, 1))
    assert check(model, (2, WIDE, 15, 18), tmp_path) == 3
    assert 'type="Convolution"' not in last_graph(tmp_path)


def test_residual_blocks_stay_in_tiles(tmp_path):
    model = nn.Sequential(BasicBlock(WIDE, WIDE), BasicBlock(WIDE, WIDE))
    assert check(model, (1, WIDE, 18, 22), tmp_path) == 4


@pytest.mark.parametrize("settings", [{}, {"ceil_mode": True}, {"padding": 1}, {"stride": 1}], ids=str)
def test_pooling_between_tiles(tmp_path, settings):
    model = nn.Sequential(nn.Conv2d(WIDE, WIDE, 3), nn.MaxPool2d(2, **settings), nn.Conv2d(WIDE, WIDE, 3, padding=1))
    assert check(model, (2, WIDE, 31, 35), tmp_path) == 2


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b, x: torch.cat([a, x, b], 1),
        lambda a, b, x: torch.cat([a, b], 2),
        lambda a, b, x: F.silu(a) * b - x,
        lambda a, b, x: a * x.mean((2, 3), keepdim=True) + b * x.mean(1, keepdim=True),
        lambda a, b, x: (F.leaky_relu(a), F.prelu(b, SLOPES), F.max_pool2d(a + b, 2), F.avg_pool2d(a, 3)),
    ],
)
@pytest.mark.parametrize("batch", [1, 2])
def test_layers_after_unlike_tiles(tmp_path, join, batch):
    convolutions = nn.Conv2d(WIDE, WIDE, 3, padding=1), nn.Conv2d(WIDE, WIDE, 3, padding=2, dilation=2)
    model = Lambda(lambda first, second, x: join(first(x), second(x), x), *convolutions)
    assert check(model, (batch, WIDE, 24, 24), tmp_path) == 2


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.Conv2d(8, 8, 3), {}),
        (nn.Conv2d(WIDE, WIDE, 1), {}),
        (nn.Conv2d(WIDE, WIDE, 3, stride=2), {}),
        (nn.Conv2d(WIDE, WIDE, 3), {"rewrites": False}),
    ],
    ids=["narrow", "pointwise", "strided", "switched off"],
)
def test_plain_convolution_stays(tmp_path, layer, options):
    assert check(layer, (1, layer.in_channels, 24, 24), tmp_path, **options) == 0


@torch.no_grad()
def test_nan_reaches_only_its_own_windows():
    model, x = nn.Conv2d(WIDE, WIDE, 3), torch.randn(1, WIDE, 24, 24)
    fast = warm_up(on_openvino(model, threads=1), x)
    x[0, 0, 9, 9] = torch.nan
    assert_agrees(replay(warm_up(fast, x), x), model(x))


@torch.no_grad()
@pytest.mark.parametrize("read", [lambda y: y > 0, lambda y: y / (y + 1e-8), lambda y: y.flatten(1).sign()])
def test_zeros_stay_exact_where_they_are_told_apart(read):
    model = Lambda(lambda grow, mask: read(grow(mask)), nn.Conv2d(WIDE, WIDE, 3, padding=1, bias=False))
    for weight in model.parameters():
        weight.uniform_(1, 2)
    fast = warm_up(on_openvino(model, threads=1), torch.ones(1, WIDE, 24, 24))
    mask = (torch.rand(1, 1, 24, 24) > 0.95).float().repeat(1, WIDE, 1, 1)
    assert_agrees(replay(fast, mask), model(mask))


@torch.no_grad()
def test_tiles_are_given_up_where_they_cost_too_much_accuracy(tmp_path):
    layer = nn.Conv2d(WIDE, WIDE, 3, bias=False)
    layer.weight.copy_(torch.randint(-1, 2, layer.weight.shape))
    layer.weight[:, :, 2] = -layer.weight[:, :, 0]
    layer.weight[:, :, 1] = 0

    def make():
        return (torch.randint(2, (1, WIDE, 24, 24)) + 1000.0,)  # The offset cancels exactly, but not in tiles.

    assert_replays_like_eager(layer, make, dump_dir=tmp_path, threads=1)
    assert sum("GroupConvolution" in path.read_text() for path in tmp_path.rglob("*rewritten*.xml")) == 1
    assert tiled(tmp_path) == 0


@torch.no_grad()
def test_layer_that_stays_in_float_under_int8_gets_tiles(tmp_path):
    edges = nn.Conv2d(WIDE, WIDE, 3, bias=False)
    model = nn.Sequential(edges, nn.ReLU(), nn.Conv2d(WIDE, 16, 1)).eval()

    def make():
        return torch.randn(1, WIDE, 18, 18) + torch.randn(1, WIDE, 1, 1) * 300

    edges.weight -= edges.weight.mean((2, 3), keepdim=True)  # It reads small steps on large offsets, which int8 loses.
    fast = on_openvino(model, precision="int8", calibration=[make() for _ in range(32)], dump_dir=tmp_path, threads=1)
    x = make()
    actual, expected = replay(warm_up(fast, x), x), model(x)
    assert fast.report().precision == "int8"
    assert (actual - expected).norm() < 0.05 * expected.norm()
    assert tiled(tmp_path) == 1
    assert "FakeQuantize" in last_graph(tmp_path)
