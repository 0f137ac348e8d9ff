from functools import partial

import pytest
import torch
import torch.nn.functional as F
from layer_checks import Lambda, replayed
from support import assert_agrees, randomise
from torch import nn

import ovbridge

QUERY, KEY = (2, 4, 3, 8), (2, 4, 5, 8)


def visible(*shape):
    """A random mask whose first row hides every key."""
    mask = torch.rand(shape) < 0.6
    mask[..., 0, :] = False
    return mask


MASKS = {
    "bool": lambda: visible(2, 1, 3, 5),
    "bool 2-d": lambda: visible(3, 5),
    "padding": lambda: torch.arange(5).view(1, 1, 1, 5) < torch.randint(0, 6, (2, 1, 1, 1)),
    "float": lambda: torch.randn(2, 4, 3, 5),
    "lowest float": lambda: torch.where(visible(2, 1, 3, 5), 0, torch.finfo().min),
    "-inf": lambda: torch.where(visible(2, 1, 3, 5), torch.randn(5), -torch.inf),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_mask(mask):
    replayed(F.scaled_dot_product_attention, QUERY, KEY, KEY, mask)


@pytest.mark.parametrize("keys", [2, 3, 5])
def test_causal(keys):
    key = (2, 4, keys, 8)
    replayed(partial(F.scaled_dot_product_attention, is_causal=True), QUERY, key, key)


def test_scale_and_grouped_heads():
    replayed(partial(F.scaled_dot_product_attention, scale=0.7, enable_gqa=True), QUERY, (2, 2, 5, 8), (2, 2, 5, 8))


def test_varying_lengths():
    def case(batch, length):
        return [(batch, 2, length, 8), lambda: visible(batch, 1, length, length)]

    replayed(
        lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask),
        *case(3, 5),
        then=[case(4, 9), case(2, 2)],
        dynamic={0: {0: (2, 8), 2: (2, 16)}, 1: {0: (2, 8), 2: (2, 16), 3: (2, 16)}},
    )


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("position", range(4))
def test_values_that_are_not_finite(position, value):
    fast = ovbridge.compile(F.scaled_dot_product_attention, placement="openvino")
    for call in range(8):
        inputs = [torch.randn(shape) for shape in (QUERY, KEY, KEY, (3, 5))]
        if call >= 3:
            inputs[position].view(-1)[call] = value
        assert_agrees(fast(*inputs), F.scaled_dot_product_attention(*inputs))
    assert fast.report().replays > 0


def padding():
    return torch.arange(5) >= torch.randint(1, 5, (2, 1))


@pytest.mark.parametrize("options", [{}, {"need_weights": False}, {"average_attn_weights": False}], ids=str)
@pytest.mark.parametrize("masked", [False, True])
def test_fused_multi_head_attention(options, masked):
    def attend(attention, x, mask):
        return attention(x, x, x, key_padding_mask=mask if masked else None, **options)

    fast = replayed(randomise(Lambda(attend, nn.MultiheadAttention(8, 2, batch_first=True))), (2, 5, 8), padding)
    assert "aten::_native_multi_head_attention" in fast.report().ran_on_openvino


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
@pytest.mark.parametrize("masks", ["none", "causal", "padding", "both"])
def test_fused_encoder_layer(norm_first, activation, masks):
    future = torch.ones(5, 5, dtype=torch.bool).triu(1) if masks in {"causal", "both"} else None

    def encode(layer, x, mask):
        return layer(x, future, mask if masks in {"padding", "both"} else None)

    layer = nn.TransformerEncoderLayer(8, 2, 16, activation=activation, batch_first=True, norm_first=norm_first)
    fast = replayed(randomise(Lambda(encode, layer)), (2, 5, 8), padding)
    assert "aten::_transformer_encoder_layer_fwd" in fast.report().ran_on_openvino
