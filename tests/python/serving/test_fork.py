import ir_files
import numpy as np
import pytest
from processes import run_python

FORK = """
import os, signal, sys, threading, numpy, ovbridge
def in_a_child(work):
    if os.fork() == 0:
        signal.alarm(200)
        print(work(), flush=True)
        sys.exit()
    assert os.wait()[1] == 0
"""


def test_a_child_runs_on_openvino_only_if_its_parent_has_not():
    script = """
import torch
torch.set_num_threads(1)  # PyTorch's own threads do not survive a fork.
fast = ovbridge.compile(lambda x: x * 2, fallback=False)
def work():
    before = fast.report().replays
    return [int(fast(torch.tensor([float(i)]))) for i in range(4)], fast.report().replays - before
in_a_child(work)
work()
in_a_child(work)
"""
    assert run_python(FORK + script).splitlines() == ["([0, 2, 4, 6], 2)", "([0, 2, 4, 6], 0)"]


@pytest.mark.parametrize("busy", [0, 2])
def test_a_loaded_model_fails_at_once_and_advises_spawn(tmp_path, busy):
    script = """
model, x = ovbridge.load(sys.argv[1]), numpy.ones((64, 512), "f")
def serve():
    while True:
        model(x)
for _ in range(int(sys.argv[2])):
    threading.Thread(target=serve, daemon=True).start()
def refusal(call):
    try:
        call()
    except ovbridge.SetupError as error:
        return error
model(x)
in_a_child(lambda: refusal(lambda: model(x)))
in_a_child(lambda: refusal(lambda: ovbridge.load(sys.argv[1])))
print(model(x).min())
"""
    *refusals, answer = run_python(FORK + script, ir_files.linear(tmp_path, np.ones((512, 512)), 64), busy).splitlines()
    assert answer == "512.0" and ["`spawn`" in each for each in refusals] == [True, True]
