"""Cases that PyTorch's own samples leave out: sizes that vary, state, and windows that hold NaN or only -inf."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import torchvision
from layer_checks import Lambda, exported_layers, replayed
from support import assert_agrees, randomise
from torch import nn

import ovbridge

ON_IMAGES = {
    "convolution": lambda: nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
    "max pool": lambda: nn.MaxPool2d(2, 3, 1, ceil_mode=True),
    "max pool indices": lambda: nn.MaxPool2d(3, 2, 1, return_indices=True),
    "average pool": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "average pool without padding": lambda: nn.AvgPool2d(2, 3, 1, ceil_mode=True, count_include_pad=False),
    "adaptive average": lambda: nn.AdaptiveAvgPool2d((3, 2)),
    "adaptive maximum": lambda: nn.AdaptiveMaxPool2d((3, 2)),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "instance norm": lambda: nn.InstanceNorm2d(4, affine=True),
    "nearest twice": lambda: nn.Upsample(scale_factor=2),
    "nearest to a size": lambda: nn.Upsample((22, 5)),
    "nearest exact": lambda: nn.Upsample((22, 5), mode="nearest-exact"),
    "bilinear twice": lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
    "bicubic corners": lambda: nn.Upsample((9, 5), mode="bicubic", align_corners=True),
    "antialias": lambda: Lambda(partial(F.interpolate, size=(4, 5), mode="bilinear", antialias=True)),
}


@pytest.mark.parametrize("make", ON_IMAGES.values(), ids=ON_IMAGES)
def test_image_sizes_vary(tmp_path, make):
    sizes = [[(3, 4, 13, 8)], [(2, 4, 14, 21)], [(2, 4, 7, 7)]]
    dynamic = {0: {0: (2, 4), 2: (6, 32), 3: (6, 32)}}
    assert exported_layers(randomise(make()), tmp_path, (2, 4, 11, 12), then=sizes, dynamic=dynamic)


@pytest.mark.parametrize("options", [{"padding": (3, 4)}, {"padding": (25, 0), "dilation": (24, 1)}], ids=str)
def test_convolution_with_windows_that_hold_only_padding(options):
    replayed(nn.Conv2d(1, 1, (3, 1), **options), (2, 1, 23, 20))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_resizing_a_long_axis(mode, align_corners):
    replayed(nn.Upsample((3, 1999), mode=mode, align_corners=align_corners), (1, 4, 3, 1333))


def test_max_pool_keeps_nan_and_minus_infinity():
    def values():
        x = torch.rand(1, 2, 6, 6)
        x[0, 0, :2, :2] = 0
        x[0, 1, 3, 3] = -1
        return x

    replayed(lambda x: F.max_pool2d(x.log(), 2), values)


@pytest.mark.parametrize("make", [nn.BatchNorm1d, partial(nn.InstanceNorm1d, track_running_stats=True)])
@torch.no_grad()
def test_training_updates_running_statistics(make):
    model = randomise(make(3)).train()
    eager = copy.deepcopy(model)
    fast = ovbridge.compile(model, fallback=False)
    for _ in range(6):
        x = torch.randn(4, 3, 5) + 1
        assert_agrees(fast(x), eager(x))
        assert_agrees(model.state_dict(), eager.state_dict())
    assert fast.report().replays >= 2


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")])
@pytest.mark.parametrize("options", [{"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}])
def test_recurrent(kind, options):
    replayed(randomise(kind(4, 6, **options)), (3, 5, 4))


def test_projected_lstm_from_a_given_state():
    lstm = nn.LSTM(4, 6, num_layers=2, bidirectional=True, proj_size=3)
    replayed(randomise(Lambda(lambda lstm, x, h, c: lstm(x, (h, c)), lstm)), (5, 2, 4), (4, 2, 3), (4, 2, 6))


@pytest.mark.parametrize(
    ("kind", "layer"), [(nn.LSTM, "LSTMSequence"), (nn.GRU, "GRUSequence"), (nn.RNN, "RNNSequence")]
)
def test_recurrent_layer_is_not_unrolled(tmp_path, kind, layer):
    model = randomise(kind(4, 6))
    layers = exported_layers(model, tmp_path, (5, 3, 4), then=[[(40, 2, 4)]], dynamic={0: {0: (2, 64), 1: (2, 8)}})
    assert layers[layer] == 1


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_roi_align(aligned, sampling_ratio):
    def boxes():
        corner = torch.rand(30, 2) * 30 - 6
        return torch.cat([torch.randint(2, (30, 1)), corner, corner + torch.rand(30, 2) ** 3 * 20 + 0.01], 1)

    align = torchvision.ops.RoIAlign((3, 2), 0.5, sampling_ratio, aligned)
    replayed(align, (2, 3, 9, 11), boxes)
