"""Long runs. Each checks its results, and returns the resident memory in bytes after each of five equal parts."""

import gc
import itertools
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import torch
from torch import nn

import ovbridge

PARTS, THREADS = 5, 8


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss


def doubler(width):
    """Its results are exact, so that one call's cannot pass for another's."""
    layer = nn.Linear(width, width, bias=False).eval().requires_grad_(False)
    layer.weight.copy_(2 * torch.eye(width))
    return layer


def calls(count):
    """Eight threads take turns between a compiled model and a loaded one, with garbage collections in between."""
    model = doubler(8)
    fast = ovbridge.compile(model, fallback=False)
    with tempfile.TemporaryDirectory() as folder:
        ovbridge.export(model, (torch.ones(8),), Path(folder, "model.xml"))
        loaded = ovbridge.load(Path(folder, "model.xml"))

    def work(numbers):
        for number, callee in zip(numbers, itertools.cycle((fast, loaded))):
            assert callee(torch.full((8,), float(number))).tolist() == [2 * number] * 8
            if number % 1000 == 0:
                gc.collect(1)

    sizes, each = [], count // PARTS // THREADS
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, [range(20)] * THREADS))  # Any number of these run eagerly while one is traced.
        work(range(6))
        replays = fast.report().replays
        for first in range(0, count, each * THREADS):
            list(pool.map(work, [range(first + i * each, first + (i + 1) * each) for i in range(THREADS)]))
            sizes.append(resident())
    assert fast.report().compiles == 1 and fast.report().replays == replays + count // 2
    return sizes


def shapes(count):
    """Cached kernels grow with the length, so each part spans the whole range."""
    model = nn.Conv1d(4, 4, 3).eval().requires_grad_(False)
    fast, sizes = ovbridge.compile(model, fallback=False), []
    for part in range(PARTS):
        for length in range(8 + part, 8 + count, PARTS):
            x = torch.randn(1, 4, length)
            y = fast(x)
            assert y.shape == (1, 4, length - 2)
            # Eager keeps memory for each length too, so it sees only the end.
            torch.testing.assert_close(y[..., -6:], model(x[..., -8:]), rtol=0, atol=1e-4)
        sizes.append(resident())
    assert fast.report().replays > count - 20
    return sizes


def rounds(count, width=128):
    sizes = []
    for _ in range(PARTS):
        for number in range(count // PARTS):
            fast = ovbridge.compile(doubler(width), fallback=False)
            for _ in range(3):
                assert fast(torch.full((width,), float(number))).tolist() == [2 * number] * width
            assert fast.report().replays == 1
        del fast
        sizes.append(resident())
    return sizes


if __name__ == "__main__":
    for name, count in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        print(json.dumps(globals()[name](int(count))), flush=True)
