import asyncio
import contextlib
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ir_files
import numpy as np
import pytest
import torch
from support import assert_agrees, on_openvino, warm_up
from torch import nn

import ovbridge


def gathered(calls):
    async def main():
        return await asyncio.gather(*calls)

    return asyncio.run(main())


def test_each_call_gets_its_own_result(no_grad):
    model, inputs = nn.Linear(4, 4).eval(), torch.randn(40, 4).unbind()
    fast = on_openvino(model, fallback=False, optimize_for="throughput")

    def replays_in_a_round():
        before = fast.report().replays
        assert_agrees(gathered([ovbridge.call_async(fast, input=x) for x in inputs]), [*map(model, inputs)])
        return fast.report().replays - before

    replays_in_a_round()  # Any number of these run eagerly while one is traced.
    warm_up(fast, input=inputs[0])
    assert replays_in_a_round() == 40


def test_a_loaded_model_answers_and_raises(tmp_path):
    model = ovbridge.load(ir_files.doubling(tmp_path, [1]))
    assert gathered([ovbridge.call_async(model, np.float32([i])) for i in range(9)]) == [2 * i for i in range(9)]
    with pytest.raises(ovbridge.InvalidArgumentError, match=r"float32\[1\]"):
        asyncio.run(ovbridge.call_async(model, np.float32([1, 2])))


@pytest.mark.filterwarnings("ignore:Part of this model")
@pytest.mark.parametrize(
    "mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_modes_are_those_of_the_caller(mode):
    model, x = nn.Linear(4, 4).eval(), torch.randn(2, 4)
    fast = on_openvino(model)
    for _ in range(4):
        with mode():
            expected, call = model(x), ovbridge.call_async(fast, x)
        found = asyncio.run(call)
        assert (found.requires_grad, found.is_inference()) == (expected.requires_grad, expected.is_inference())
        assert_agrees(found, expected, 1e-2 if expected.dtype is torch.bfloat16 else 1e-4)


def test_cancelling_drops_a_waiting_call_and_keeps_the_arguments_of_a_running_one():
    begun, may_end, seen = threading.Event(), threading.Event(), []

    def slow(x):
        begun.set()
        assert may_end.wait(60)
        seen.append(x.tolist())

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        x = torch.ones(1)
        alive, tasks = weakref.ref(x), [asyncio.create_task(ovbridge.call_async(slow, each)) for each in (x, 2 * x)]
        del x
        while not begun.is_set():
            await asyncio.sleep(0.001)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks) and alive() is not None
        may_end.set()

    asyncio.run(main())
    assert seen == [[1]]
