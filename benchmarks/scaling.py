"""How the CPU time of tracing, lowering and planning grows with the number of ops."""

import time
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import ovbridge
from ovbridge._torch.function import Function
from table import Lines

LENGTHS = [200, 10_000, 100_000]  # The first only warms up.


def chain(length: int, x: Tensor) -> Tensor:
    """The rewrites cancel four ops in five, or OpenVINO would compile for ten minutes."""
    for i in range(length // 10):
        x = x.flip(i % 3 % 2).t().t().t().t().neg().t().t().t().t()
    return x


def timed_call(fast: Any, x: Tensor) -> tuple[float, float, float]:
    """The seconds of the trace, of what the core makes of it, and of OpenVINO's compile, which has its own threads."""
    submit, submitting = Function._submit, 0.0

    def timed_submit(*arguments: Any) -> None:
        nonlocal submitting
        start = time.thread_time()
        submit(*arguments)
        submitting = time.thread_time() - start

    own, everything = time.thread_time(), time.process_time()
    with mock.patch.object(Function, "_submit", timed_submit):
        fast(x)
    own = time.thread_time() - own
    return own - submitting, submitting, time.process_time() - everything - own


@torch.no_grad()
def measure() -> Lines:
    yield "| Ops | Trace, CPU s | Lower | Lower, plan and verify | OpenVINO's compile |\n|--:|--:|--:|--:|--:|", True
    for length in LENGTHS:
        fast, x = ovbridge.compile(partial(chain, length), fallback=False), torch.randn(2, 8)
        # Without fallback, the first call lowers its trace too. The second makes the plan.
        tracing, lowering, _ = timed_call(fast, x)
        _, planning, compiling = timed_call(fast, x)
        is_right = torch.equal(fast(2 * x), chain(length, 2 * x)) and fast.report().replays == 1
        if length != LENGTHS[0]:
            yield f"| {length:,} | {tracing:.2f} | {lowering:.2f} | {planning:.2f} | {compiling:.1f} |", is_right
