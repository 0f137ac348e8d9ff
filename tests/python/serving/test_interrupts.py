"""Ctrl-C, which is pressed at a set call of a function, so that it always finds the work under way."""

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
from ovbridge._torch import recorder

ROWS = 500
CHECK = (_native.__file__, "<lambda>")  # What the core calls: before it starts some work, and then while it waits.


@contextmanager
def interrupted(function=CHECK, call=2):
    calls = itertools.count(1)

    def watch(frame, event, _):
        if event == "call" and (frame.f_code.co_filename, frame.f_code.co_name) == function and next(calls) == call:
            signal.raise_signal(signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(watch)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, earlier)


def slow_to_compile():
    """Each layer needs a kernel of its own."""
    layers = [layer for width in range(8, 38) for layer in (nn.Conv2d(width, width + 1, 1), nn.Softsign())]
    return nn.Sequential(*layers).eval().requires_grad_(False)


def powers(x, matrix, count=100):
    for _ in range(count):
        x = x @ matrix
    return x


def powers_of_a_file(folder, shape, count):
    ir = ir_files.Ir()
    value = x = ir.input("x", shape)
    for _ in range(count):
        value = ir.layer("MatMul", value, x)
    return ovbridge.load(ir.save(folder, value), threads=1)


def test_an_inference_stops_between_two_layers(tmp_path):
    model = powers_of_a_file(tmp_path, [2048, 2048], 300)  # Left alone, it would take a minute.
    x, out = np.eye(2048, dtype="f"), np.zeros((2048, 2048), "f")
    with interrupted():
        model.run_into(out, x)
    assert not out.any()


def test_an_inference_whose_sizes_vary_ends_unseen(tmp_path):
    model = powers_of_a_file(tmp_path, [-1, -1], 10)
    x, out = np.eye(ROWS, dtype="f"), np.zeros((ROWS, ROWS), "f")
    with interrupted():
        model.run_into(out, x)
    np.testing.assert_array_equal(model(2 * x), 2048 * x, strict=True)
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
    with interrupted((recorder.__file__, "_record"), call=20):
        fast(x)
    assert torch._C._len_torch_dispatch_stack() == torch._C._len_torch_function_stack() == 0
    assert_agrees(replay(warm_up(fast, x), 2 * x), model(2 * x))
