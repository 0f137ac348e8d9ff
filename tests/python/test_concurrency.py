"""Threads and forked children."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_agrees, on_openvino, randomise, replay, warm_up
from torch import nn


def test_each_thread_gets_its_own_result():
    fast, inputs = on_openvino(lambda x: x * 2, fallback=False), torch.randn(200, 5).unbind()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, inputs))  # Any number of these run eagerly while one is traced.
        replays = warm_up(fast, inputs[0]).report().replays
        results += pool.map(fast, inputs)
    assert_agrees(results, [x * 2 for x in inputs * 2])
    assert fast.report().replays == replays + 200


def test_other_threads_are_not_recorded_and_can_call_during_a_trace():
    inside, done = threading.Event(), threading.Event()

    @torch.library.custom_op("ovbridge_test::pause", mutates_args=())
    def pause(x: torch.Tensor) -> torch.Tensor:
        if threading.current_thread() is threading.main_thread():
            inside.set()
            assert done.wait(60)
        return x.clone()

    def meanwhile():
        assert inside.wait(60)
        try:
            other = warm_up(on_openvino(torch.sin), torch.ones(2))
            return fast(torch.ones(2)), other(torch.zeros(2))
        finally:
            done.set()

    operator = torch.ops.ovbridge_test.pause
    fast = on_openvino(lambda x: operator(x) + 1)
    with ThreadPoolExecutor(1) as pool, pytest.warns(UserWarning, match="Part of this model"):
        others = pool.submit(meanwhile)
        assert [fast(torch.zeros(2)).tolist() for _ in range(4)] == [[1, 1]] * 4
    assert [each.tolist() for each in others.result()] == [[2, 2], [0, 0]]
    assert fast.report().replays > 0 and list(fast.report().ran_on_openvino) == ["aten::add"]


@pytest.mark.filterwarnings("ignore:Part of this model")
def test_threads_that_retreat_at_once():
    class Scaled(nn.Sequential):
        def forward(self, x):
            return super().forward(x) * x.max().item()

    model = randomise(Scaled(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))).requires_grad_(False)
    fast, inputs = on_openvino(model), torch.randn(100, 4).unbind()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, inputs))
        for x in inputs:  # How far the threads have come depends on their turns.
            fast(x)
        replays = fast.report().replays
        results += pool.map(fast, inputs)
    assert_agrees(results, [*map(model, inputs * 2)])
    assert fast.report().replays >= replays + 100 and nn.Module._call_impl.__name__ == "_call_impl"


def test_new_weights_take_effect_while_other_threads_call():
    model = nn.Linear(4, 4, bias=False).eval().requires_grad_(False)
    fast, x = on_openvino(model), torch.ones(4)
    with ThreadPoolExecutor(3) as pool:
        for value in range(5):
            warm_up(fast, x)
            others = [pool.submit(fast, x) for _ in range(60)]
            model.weight.data = torch.full((4, 4), float(value))
            assert [fast(x)[0].item() for _ in range(20)] == [4 * value] * 20
            assert all(other.result().shape == (4,) for other in others)
        assert replay(warm_up(fast, x), x).tolist() == [16] * 4


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_answers():
    fast = warm_up(on_openvino(lambda x: x * 2), torch.ones(3))
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(60)
            answers = [fast(torch.ones(size)).tolist() == [2] * size for size in (3, 3, 4, 4, 4)]
            del fast
            status = 0 if all(answers) else 2
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
