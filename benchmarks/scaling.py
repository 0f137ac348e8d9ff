"""How the CPU time of tracing and lowering grows with the number of ops."""

import time
from functools import partial

import torch
from torch import Tensor

import ovbridge
from table import Lines

LENGTHS = [200, 10_000, 100_000]  # The first only warms up.


def chain(length: int, x: Tensor) -> Tensor:
    for _ in range(length // 2):
        x = x.clamp(min=-9).neg()
    return x


def measure() -> Lines:
    yield "| Ops | Trace and lower, CPU s |\n|--:|--:|", True
    for length in LENGTHS:
        # Without fallback, the first call lowers its trace too, and leaves OpenVINO's compile to the second.
        fast, x = ovbridge.compile(partial(chain, length), fallback=False), torch.randn(2, 8)
        start = time.thread_time()
        with torch.no_grad():
            result = fast(x)
        seconds = time.thread_time() - start
        if length != LENGTHS[0]:
            yield f"| {length:,} | {seconds:.1f} |", torch.equal(result, chain(length, x)) and fast.report().traces == 1
