"""Calls of microseconds with default options, where the host's own work decides whether ovbridge keeps up."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import ovbridge
import suite
import timing
from table import TOLERANCE, Lines, duration, keeps_up, line

SETTLING_CALLS = 700  # Enough for ovbridge to have timed both ways of serving them.


class Counting(nn.Module):
    """Its own state changes in each call, so it retreats."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner, self.calls = inner, 0

    def forward(self, x: Tensor) -> Any:
        self.calls += 1
        return self.inner(x)


def mixed(a: Tensor, b: Tensor, *, c: Tensor, scale: float) -> Tensor:
    return torch.addcmul(a, b, c, value=scale)


def pairs() -> Iterator[tuple[str, timing.Call, timing.Call]]:
    """Each case's name, its eager call and its compiled one."""
    mlp, sample = suite.make("mlp")
    x, layer = sample(), nn.Linear(64, 256).eval()

    def pair(model: Callable[..., Any], *args: Any, **options: Any) -> tuple[timing.Call, timing.Call]:
        return partial(model, *args), partial(ovbridge.compile(model, **options), *args)

    yield "`x + 1`", *pair(lambda x: x + 1, x)
    yield "Three arguments", *pair(lambda a, b, c: a * b + c, x, sample(), sample())
    yield "A list of tensors", *pair(lambda parts: torch.cat(parts), [x, sample()])
    keywords = {"c": sample(), "scale": 0.5}
    yield "Keywords and a float", *(partial(call, **keywords) for call in pair(mixed, x, sample()))
    yield "One linear layer", *pair(layer, x)
    yield "The MLP", *pair(mlp, x)
    yield "The MLP with a dynamic batch", *pair(mlp, torch.randn(4, 64), dynamic={0: {0: (1, 64)}})
    yield "The MLP with fallback ops", *pair(mlp, x, disabled_ops=["relu"])
    yield "The MLP inside a module that retreats", *pair(Counting(mlp).eval(), x)
    with torch.enable_grad():
        yield "The MLP without `no_grad`", *pair(mlp, x)
    yield "The MLP through `torch.compile`", partial(mlp, x), partial(torch.compile(mlp, backend="ovbridge"), x)


def measure() -> Lines:
    yield line("Call", "Eager", "ovbridge", "Within 5% or 3 us"), True
    yield "|---|--:|--:|---|", True
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for name, eager, fast in pairs():
            for _ in range(SETTLING_CALLS):
                fast()
            times = timing.compare(eager, fast, rounds=2)
            actual, expected = (torch.as_tensor(call()) for call in (fast, eager))
            correct = bool((actual - expected).abs().max() <= TOLERANCE * expected.abs().max())
            result = "WRONG" if not correct else "pass" if keeps_up(times.eager, times.ovbridge) else "miss"
            yield line(name, duration(times.eager), duration(times.ovbridge), result), correct
        # Dynamo's own share of the last row: a backend that computes nothing.
        torch.compiler.reset()
        mlp, sample = suite.make("mlp")
        outputs = (mlp(x := sample()),)
        idle = partial(torch.compile(mlp, backend=lambda graph, examples: lambda *inputs: outputs), x)
        idle()
        times = timing.compare(partial(mlp, x), idle, rounds=2)
        yield line("Dynamo alone, around no work", duration(times.eager), duration(times.ovbridge), ""), True
