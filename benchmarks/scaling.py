"""How the CPU time of the first calls grows with the number of ops."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

import ovbridge
from table import Lines

LENGTHS = [1_000, 10_000, 100_000]  # The first only warms up.


def chain(length: int) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor) -> Tensor:
        for _ in range(length // 2):
            x = x.clamp(min=-9).neg()
        return x

    return function


def cpu_seconds(call: Callable[[Tensor], Tensor], x: Tensor) -> tuple[float, float]:
    """On this thread, and on others. A call from the main thread leaves OpenVINO's compile to another."""
    own, every = time.thread_time(), time.process_time()
    call(x)
    own = time.thread_time() - own
    return own, time.process_time() - every - own


def measure() -> Lines:
    yield "| Ops | Trace, s | Lower, plan and verify, s | OpenVINO's compile, s |\n|--:|--:|--:|--:|", True
    for length in LENGTHS:
        function, (traced, fresh) = chain(length), torch.randn(2, 8)
        fast = ovbridge.compile(function, placement="openvino", threads=1)
        with torch.no_grad():
            (first, _), (second, compiling) = cpu_seconds(fast, traced), cpu_seconds(fast, traced)
            correct = torch.equal(fast(fresh), function(fresh)) and fast.report().replays == 1
        if length != LENGTHS[0]:
            yield f"| {length:,} | {first:.1f} | {second - first:.1f} | {compiling:.1f} |", correct
