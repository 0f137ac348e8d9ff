"""Results stay right, and memory stays flat, over many calls, shapes and compiles."""

import ctypes
import gc
import json
import subprocess
import sys

import pytest
import soak
import torch
from support import assert_agrees, on_openvino, replay
from torch import nn

MB = 1 << 20


class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "f", "g", "in_use", "i", "j")]


def allocated():
    """Unlike resident memory, this does not depend on which thread freed what, or on the system's need for pages."""
    gc.collect()
    (statistics := ctypes.CDLL(None).mallinfo2).restype = Heap
    return statistics().in_use + statistics().mapped


@pytest.mark.parametrize(("run", "arguments"), [(soak.calls, [8000]), (soak.shapes, [100]), (soak.rounds, [10, 1024])])
def test_a_short_soak(run, arguments, monkeypatch):
    monkeypatch.setattr(soak, "resident", allocated)
    sizes = run(*arguments)
    assert sizes[-1] - sizes[1] < 16 * MB  # Six rounds that each kept one copy of the weights would add 24 MB.


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), [("calls", 1_000_000), ("shapes", 5000), ("rounds", 1000)])
def test_a_long_soak(name, count):
    sizes = json.loads(subprocess.check_output([sys.executable, soak.__file__, name, str(count)]))
    print(name, [round(size / MB, 1) for size in sizes])
    assert sizes[-1] < 1.02 * sizes[0 if name == "calls" else 2]


def test_a_large_model_keeps_one_static_plan_beside_its_dynamic_one():
    model = nn.Linear(2048, 4200).eval().requires_grad_(False)
    fast = on_openvino(model, threads=1)
    for rows in [1] * 3 + [2, 3, 4] + [2] * 60:
        fast(torch.ones(rows, 2048))
    assert fast.report().compiles == 3
    assert sum(ticket.plan is not None for ticket in fast._ovbridge_function._tickets.values()) <= 2
    x = torch.randn(1, 2048)
    assert_agrees(replay(fast, x), model(x))
