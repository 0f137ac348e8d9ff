"""What stays exact beside bf16. A CPU without that arithmetic runs these in f32."""

import pytest
import torch
from quantized import MAX_ERROR, error, mlp
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn
from torch.nn import functional

import ovbridge


class Decided(nn.Module):
    """Branches on what `decider` gives."""

    def __init__(self, decider):
        super().__init__()
        self.decider, self.other = decider, nn.Linear(16, 16)

    def forward(self, x):
        decisive = self.decider(x)
        return (decisive, self.other(x)) if decisive.sum() > -1e9 else None


class Attention(nn.Module):
    def forward(self, x, mask=None):
        return functional.scaled_dot_product_attention(x, x.flip(2), x + 1, mask)


class Positions(nn.Module):
    def __init__(self, angles):
        super().__init__()
        self.angles, self.linear = angles, nn.Linear(32, 16)
        self.register_buffer("frequencies", torch.rand(32))

    def forward(self, positions):
        return self.linear(self.angles(positions.float(), self.frequencies).cos())


@pytest.mark.parametrize("make", [lambda: nn.Linear(16, 16), Attention], ids=["linear", "attention"])
def test_layers_that_the_plugin_fuses_stay_in_f32(make):
    model, x = Decided(make()).eval(), torch.randn(2, 2, 8, 16)
    decisive, other = replay(warm_up(on_openvino(model, precision="bf16"), torch.randn_like(x)), x)
    assert_agrees(decisive, model(x)[0])
    assert error(other, model(x)[1]) <= MAX_ERROR


def test_keeping_linear_layers_in_f32_lowers_the_error():
    model, x = mlp(), torch.randn(64, 64)
    whole = warm_up(on_openvino(model, precision="bf16"), x).report()
    part = warm_up(on_openvino(model, precision="bf16", max_error=0.95 * whole.error or MAX_ERROR), x).report()
    assert part.precision == whole.precision and part.error <= 0.95 * whole.error


@pytest.mark.parametrize(
    "angles",
    [
        lambda positions, frequencies: (positions - positions.mean())[:, None] * frequencies,
        lambda positions, frequencies: positions[:, None] @ frequencies[None],
        lambda positions, frequencies: (frequencies[:, None] @ positions[None]).t(),
    ],
    ids=["centred", "outer product", "rotary"],
)
def test_later_positions_stay_exact(angles, tmp_path):
    model, first, later = Positions(angles).eval(), torch.arange(8), torch.arange(8) * 331
    fast = warm_up(on_openvino(model, precision="bf16"), first)
    ovbridge.export(model, (first,), tmp_path / "model.xml", precision="bf16")
    assert error(replay(fast, later), model(later)) <= MAX_ERROR
    assert error(ovbridge.load(tmp_path / "model.xml")(later), model(later)) <= MAX_ERROR


def test_a_row_that_the_lowest_float_masks_entirely():
    model, x, mask = Attention(), torch.randn(2, 2, 16, 16), torch.zeros(2, 1, 16, 16)
    mask[..., :3] = torch.finfo(torch.float32).min
    fast = warm_up(on_openvino(model, precision="bf16"), x, mask)
    mask[1], mask[0, :, :, 5] = torch.finfo(torch.float32).min, -torch.inf
    assert error(replay(fast, x, mask), model(x, mask)) <= MAX_ERROR


@pytest.mark.parametrize("device", ["HETERO:CPU", "AUTO:CPU"])
def test_a_combination_has_the_arithmetic_of_its_devices(device):
    model, x = mlp(), torch.randn(8, 64)
    alone, combined = (warm_up(on_openvino(model, precision="bf16", device=name), x) for name in ("CPU", device))
    assert combined.report().precision == alone.report().precision
    assert error(replay(combined, x), model(x)) <= MAX_ERROR
