"""Ctrl-C, which arrives here as a timer's signal so that it can aim at the time that the core is at work."""

import itertools
import signal
import sys
from contextlib import contextmanager

import ir_files
import numpy as np
import pytest
import torch
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn

import ovbridge
from ovbridge import _native

ROWS = 2000  # For a third of a second of work.


def in_the_core(frame):
    return frame.f_code.co_filename == _native.__file__ and frame.f_code.co_name == "<lambda>"


@contextmanager
def interrupted(hits=2):
    """The first hit in the core can come before a compile has begun."""

    def handle(number, frame):
        nonlocal hits
        hits -= in_the_core(frame)
        if hits == 0:
            hits = -1
            raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGALRM, handle)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def slow_to_compile():
    """Each layer needs a kernel of its own."""
    layers = [layer for width in range(8, 38) for layer in (nn.Conv2d(width, width + 1, 1), nn.Softsign())]
    return nn.Sequential(*layers).eval().requires_grad_(False)


def powers(x, matrix, count=100):
    for _ in range(count):
        x = x @ matrix
    return x


@pytest.mark.parametrize("varies", [False, True])
def test_an_inference_stops_before_it_writes_its_result(tmp_path, varies):
    ir = ir_files.Ir()
    value, identity = ir.input("x", [-1 if varies else ROWS, 256]), ir.constant(np.eye(256, dtype="f"))
    for _ in range(100):
        value = ir.layer("MatMul", value, identity)
    model = ovbridge.load(ir.save(tmp_path, value), threads=1)
    x, out = np.ones((ROWS, 256), "f"), np.zeros((ROWS, 256), "f")
    usual = x[:1] if varies else x
    if varies:
        model(usual)
    with interrupted():
        model.run_into(out, x)
    np.testing.assert_array_equal(model(3 * usual), 3 * usual, strict=True)
    assert not out.any()


def test_a_replay_stops_and_its_plan_stays():
    fast, matrix = on_openvino(powers, dynamic={0: {0: (1, ROWS)}}, threads=1), torch.eye(256)
    warm_up(fast, torch.ones(2, 256), matrix)
    replays = fast.report().replays
    with interrupted():
        fast(torch.ones(ROWS, 256), matrix)
    assert fast.report().replays == replays and not fast.report().fell_back
    x = torch.randn(2, 256)
    assert_agrees(replay(fast, x, matrix), x)


def test_a_compile_is_tried_again():
    model, x = slow_to_compile(), torch.randn(1, 8, 2, 2)
    fast = on_openvino(model, fallback=False)
    fast(x)
    with interrupted():
        fast(x)
    assert fast.report().compiles == 0
    assert_agrees(replay(warm_up(fast, x), 2 * x), model(2 * x))


def test_an_export_leaves_the_earlier_file_and_no_other(tmp_path):
    path = tmp_path / "model.xml"
    path.write_text("earlier")
    with interrupted():
        ovbridge.export(slow_to_compile(), (torch.randn(1, 8, 2, 2),), path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_a_calibration_starts_again():
    model, samples = slow_to_compile(), torch.randn(16, 1, 8, 2, 2).unbind()
    fast = on_openvino(model, precision="int8", calibration=samples, max_error=0.5)
    with interrupted():
        fast(samples[0])
    assert_agrees(replay(warm_up(fast, samples[0]), samples[1]), model(samples[1]), 0.5)


def test_a_trace_leaves_pytorch_as_it_was():
    model, x = slow_to_compile(), torch.randn(1, 8, 2, 2)
    fast = on_openvino(model, fallback=False)
    calls = itertools.count()

    def interrupt(frame, event, _):  # A timer could miss a trace, which is over in milliseconds.
        if event == "call" and frame.f_code.co_name == "_record" and next(calls) == 20:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            fast(x)
    finally:
        sys.setprofile(None)
    assert torch._C._len_torch_dispatch_stack() == torch._C._len_torch_function_stack() == 0
    assert_agrees(replay(warm_up(fast, x), 2 * x), model(2 * x))
