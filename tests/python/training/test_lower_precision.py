"""Training in bf16, which OpenVINO computes as f32 on a CPU that has no units for it."""

import copy

import pytest
import torch
from support import assert_agrees, assert_differ
from twins import WAYS, batch, mlp, plain_step, sgd


@pytest.mark.parametrize("way", WAYS)
def test_bf16_trains_float32_master_weights(way):
    model = mlp()
    untrained, twin, optimizer = copy.deepcopy(model), copy.deepcopy(model), sgd(model.parameters())
    step, twin_step = way(model, optimizer, precision="bf16", fallback=False), plain_step(twin, sgd(twin.parameters()))
    for x, target in [batch() for _ in range(10)]:
        assert_agrees(step(x, target), twin_step(x, target), 5e-2)
    assert step.report().replays >= 4, step.report()
    assert_differ(untrained.state_dict(), twin.state_dict())
    assert_agrees(model.state_dict(), twin.state_dict(), 5e-2)
    for weight in model.parameters():
        assert weight.dtype == weight.grad.dtype == optimizer.state[weight]["momentum_buffer"].dtype == torch.float32
        assert not weight.equal(weight.bfloat16().float())
