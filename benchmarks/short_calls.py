"""Calls of microseconds with default options, where the host's own work decides whether ovbridge keeps up."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import ovbridge
import suite
import timing
from table import Row

CASES = ["short"]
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
    x = sample()

    def pair(model: Callable[..., Any], *args: Any, **options: Any) -> tuple[partial[Any], partial[Any]]:
        return partial(model, *args), partial(ovbridge.compile(model, **options), *args)

    yield "three arguments", *pair(lambda a, b, c: a * b + c, x, sample(), sample())
    yield "a list", *pair(lambda parts: torch.cat(parts), [x, sample()])
    eager, fast = (partial(call, c=x, scale=0.5) for call in pair(mixed, sample(), sample()))
    yield "keywords", eager, fast
    yield "one layer", *pair(nn.Linear(64, 256).eval(), x)
    yield "dynamic mlp", *pair(mlp, torch.randn(4, 64), dynamic={0: {0: (1, 64)}})
    yield "mlp with fallback ops", *pair(mlp, x, disabled_ops=["relu"])
    yield "mlp in a retreat", *pair(Counting(mlp).eval(), x)
    with torch.enable_grad():
        yield "mlp without no_grad", *pair(mlp, x)
    yield "mlp through torch.compile", partial(mlp, x), partial(torch.compile(mlp, backend="ovbridge"), x)
    # What no backend can avoid, and what Dynamo costs around PyTorch's own ops.
    outputs = (mlp(x),)
    backends: dict[str, Any] = {"no work": lambda graph, examples: lambda *inputs: outputs, "eager ops": "eager"}
    for work, backend in backends.items():
        torch.compiler.reset()
        yield f"Dynamo around {work}", partial(mlp, x), partial(torch.compile(mlp, backend=backend), x)


def measure_pair(name: str, eager: timing.Call, fast: timing.Call) -> Row:
    for _ in range(SETTLING_CALLS):
        fast()
    times = timing.compare(eager, fast, rounds=2)
    with ovbridge.report() as report:
        actual, expected = (torch.as_tensor(call()).detach() for call in (fast, eager))
    error = float((actual - expected).abs().max() / expected.abs().max())
    return Row(f"short: {name}", "Python", *times, error, 0, report.replays > 0 and not report.fell_back)


@torch.no_grad()
def measure(case: str, peer_folder: Path | None, minilm: Path | None) -> list[Row]:
    torch.compiler.reset()
    with warnings.catch_warnings(action="ignore"):
        return [measure_pair(*pair) for pair in pairs()]
