"""Models that PyTorch's own tools have rewritten, and compiled models inside those tools."""

import pytest
import torch
from support import assert_agrees, assert_replays_like_eager, on_openvino, randomise, replay, warm_up
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def model():
    return randomise(nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.GELU()))


def swish(x):
    return x * x.sigmoid()


def sample():
    return (torch.randn(2, 4),)


@pytest.mark.parametrize(
    "rewrite",
    [
        torch.fx.symbolic_trace,
        lambda model: torch.export.export(model, sample()).module(),
        lambda model: lambda x: checkpoint(model, x, use_reentrant=False),
        lambda model: (lambda scripted: lambda x: scripted(model(x)))(torch.jit.script(swish)),
    ],
    ids=["fx", "export", "checkpoint", "scripted function"],
)
def test_a_rewritten_model_runs_on_openvino(model, rewrite):
    assert_replays_like_eager(rewrite(model), sample, fallback=False)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda model: torch.compile(model, backend="eager"),
        lambda model: lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (model(x),)),
        lambda model: lambda x: torch.vmap(model)(x),
        lambda model: lambda x: torch.func.grad(lambda y: model(y).sum())(x),
        lambda model: torch.ao.quantization.quantize_dynamic(model),
    ],
    ids=["compile", "cond", "vmap", "grad", "quantized"],
)
def test_what_tracing_cannot_follow_still_agrees(model, rewrite):
    rewritten = rewrite(model)
    fast = on_openvino(rewritten)
    for call in range(8):
        if call == 6:
            model[1].weight.mul_(2)
        args = sample()
        assert_agrees(fast(*args), rewritten(*args))


@pytest.mark.parametrize(
    "tool",
    [
        lambda fast: torch.jit.trace(fast, sample()),
        lambda fast: torch.compile(fast, backend="eager"),
        lambda fast: torch.export.export(fast, sample()).module(),
        torch.fx.symbolic_trace,
    ],
    ids=["trace", "compile", "export", "fx"],
)
def test_another_tracer_sees_the_ops(model, tool):
    args = sample()
    assert_agrees(tool(warm_up(on_openvino(model), *sample()))(*args), model(*args))


def test_a_default_device_of_cpu_changes_nothing(model):
    with torch.device("cpu"):
        args = sample()
        assert_agrees(replay(warm_up(on_openvino(model, fallback=False), *sample()), *args), model(*args))
