"""Linear layers that run as convolutions give eager's results, with no transposes between them."""

import pytest
import torch
import torch.nn.functional as F
from layer_checks import Lambda, last_graph
from support import assert_replays_like_eager, randomise
from torch import nn
from torchvision.models.convnext import CNBlock, LayerNorm2d

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="the costs are known only for x86"
)


def counts(model, shape, folder, *types, **options):
    assert_replays_like_eager(randomise(model), lambda: (torch.randn(shape),), dump_dir=folder, **options)
    return [last_graph(folder).count(f'type="{kind}"') for kind in types]


@pytest.mark.parametrize("shape", [(130, 96), (2, 65, 96), (2, 9, 8, 96), (2, 3, 5, 5, 96)], ids=str)
@pytest.mark.parametrize(("activation", "bias"), [(nn.GELU, True), (nn.ReLU, False)])
def test_feed_forward_block(tmp_path, shape, activation, bias):
    block = nn.Sequential(nn.LayerNorm(96), nn.Linear(96, 384, bias), activation(), nn.Linear(384, 96, bias))
    model = Lambda(lambda block, x: block(x) + x, block)
    assert counts(model, shape, tmp_path, "Convolution", "MatMul") == [2, 0]


def test_weights_that_are_stored_transposed(tmp_path):
    model = Lambda(lambda layer, x: F.silu(x @ layer.weight), nn.Linear(384, 96))
    assert counts(model, (128, 96), tmp_path, "Convolution") == [1]


def test_result_that_is_read_twice_is_computed_once(tmp_path):
    model = Lambda(lambda layer, x: (y := layer(x)).relu() * y, nn.Linear(96, 384))
    assert counts(model, (128, 96), tmp_path, "Convolution", "MatMul") == [0, 1]


@pytest.mark.parametrize(("rows", "options"), [(8, {}), (128, {"rewrites": False})])
def test_linear_layer_stays(tmp_path, rows, options):
    model = nn.Sequential(nn.Linear(96, 384), nn.GELU())
    assert counts(model, (rows, 96), tmp_path, "Convolution", **options) == [0]


def test_convnext_keeps_transposes_only_around_its_layer_norms(tmp_path):
    model = nn.Sequential(CNBlock(96, 0.5, 0), CNBlock(96, 0.5, 0), LayerNorm2d(96), nn.Conv2d(96, 8, 2, 2))
    for norm in (module for module in model.modules() if isinstance(module, nn.LayerNorm)):
        nn.init.uniform_(norm.weight, 0.5, 1.5)
    assert counts(model, (2, 96, 6, 8), tmp_path, "MatMul", "MVN", "Transpose") == [0, 3, 7]  # One is the result's.


@pytest.mark.parametrize(
    "between",
    [
        lambda y: F.layer_norm(y, y.shape[2:]),
        lambda y: F.layer_norm(y, y.shape[3:]).transpose(1, 2),
        lambda y: F.layer_norm(y.reshape(2, 8, 6, 8), [8]),
        lambda y: y * torch.arange(8.0)[:, None],
    ],
)
def test_other_layers_between_transposes(tmp_path, between):
    model = Lambda(lambda conv, x: conv(between(conv(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)), nn.Conv2d(8, 8, 1))
    assert counts(model, (2, 8, 6, 8), tmp_path, "Convolution") == [2]
