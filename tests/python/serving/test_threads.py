"""How many threads OpenVINO takes, and many callers at awkward times."""

import logging
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ir_files
import numpy as np
import pytest
import torch
from support import assert_agrees, on_openvino, randomise, replay, warm_up
from torch import nn

import ovbridge

needs_two_cores = pytest.mark.skipif(torch.get_num_threads() < 2, reason="it takes two cores to tell")


@pytest.fixture
def counts(caplog):
    """The threads of each network that has been compiled so far, as OpenVINO gives them."""
    caplog.set_level(logging.INFO, "ovbridge")
    threads = torch.get_num_threads()
    yield lambda: [int(count) for count in re.findall(r"Threads: (\d+)", caplog.text)]
    torch.set_num_threads(threads)


@needs_two_cores
def test_a_compiled_model_follows_pytorch(counts, no_grad):
    fast, x = on_openvino(nn.Linear(256, 256).eval()), torch.ones(64, 256)
    for threads in (2, 1, 2):
        torch.set_num_threads(threads)
        warm_up(fast, x)
    assert counts() == [2, 1]


@needs_two_cores
@pytest.mark.parametrize(
    ("make", "sizes", "options", "is_shared"),
    [
        (lambda: nn.Linear(256, 256), (32, 256), {}, True),
        (lambda: nn.Sequential(*[nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(32)]), (16, 64), {}, False),
        (lambda: nn.LSTM(64, 64, batch_first=True), (1, 100, 64), {}, False),
        (lambda: nn.Linear(64, 64), (4, 64), {"dynamic": {0: {0: (1, 16)}}}, False),
        (lambda: nn.Linear(64, 64), (4, 64), {"dynamic": {0: {0: (1, 4096)}}}, True),
    ],
    ids=["wide", "deep and narrow", "recurrent", "always small", "may be large"],
)
def test_only_large_layers_are_shared_among_threads(counts, no_grad, make, sizes, options, is_shared):
    warm_up(on_openvino(make().eval(), **options), torch.randn(sizes))
    assert (counts()[-1] > 1) == is_shared


@needs_two_cores
@pytest.mark.parametrize(("options", "expected"), [({}, 1), ({"optimize_for": "throughput"}, 1), ({"threads": 2}, 2)])
def test_a_loaded_model_follows_pytorch_unless_it_is_told(tmp_path, counts, options, expected):
    torch.set_num_threads(1)
    ovbridge.load(ir_files.doubling(tmp_path, [4]), **options)
    assert counts() == [expected]


@needs_two_cores
def test_a_blob_takes_the_limit_of_the_process_that_loads_it(tmp_path, counts):
    torch.set_num_threads(1)
    ovbridge.export(nn.Linear(256, 256), (torch.ones(64, 256),), tmp_path / "model.blob")
    for threads in (2, 1):
        torch.set_num_threads(threads)
        ovbridge.load(tmp_path / "model.blob")
    assert counts()[-2:] == [2, 1]


@pytest.mark.parametrize("options", [{}, {"optimize_for": "throughput"}, {"device": "HETERO:CPU"}], ids=str)
def test_the_affinity_mask_is_followed_and_kept(tmp_path, counts, options):
    def pinned():
        os.sched_setaffinity(0, mask)
        ovbridge.load(path, **options)(np.ones((64, 256), "f"))
        return os.sched_getaffinity(0)

    path, mask = ir_files.linear(tmp_path, np.eye(256), rows=64), {min(os.sched_getaffinity(0))}
    ovbridge.load(path)(np.ones((64, 256), "f"))  # OpenVINO's shared threads would keep the mask that they start with.
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(pinned).result() == mask
    assert "device" in options or counts()[1:] == [1]


@needs_two_cores
@pytest.mark.parametrize(("quota", "is_limited"), [(50_000, True), (-1, False)])
def test_a_containers_quota_is_followed(tmp_path, quota, is_limited):
    """The child sees a folder of this test in place of the control groups, in both versions' forms."""
    if subprocess.run(["sh", "-c", "unshare -Urm true"], capture_output=True).returncode:
        pytest.skip("this system has no private mounts")
    (groups := tmp_path / "groups").mkdir()
    (groups / "cpu").mkdir()
    (groups / "cpu.max").write_text(f"{quota if is_limited else 'max'} 100000\n")
    (groups / "cpu/cpu.cfs_quota_us").write_text(f"{quota}\n")
    (groups / "cpu/cpu.cfs_period_us").write_text("100000\n")
    code = "import logging, sys, ovbridge; logging.basicConfig(level='INFO'); ovbridge.load(sys.argv[1])"
    inside = ["sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', groups, sys.executable, "-c", code]
    command = ["unshare", "-Urm", *inside, ir_files.linear(tmp_path, np.eye(512), rows=512)]
    assert ("Threads: 1." in subprocess.run(command, capture_output=True, text=True, check=True).stderr) == is_limited


def test_many_threads_through_a_first_trace_and_retraces():
    model = randomise(nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Linear(8, 2))).requires_grad_(False)
    fast, start = on_openvino(model, fallback=False), threading.Barrier(8)

    def work(inputs):
        start.wait(60)
        return [(x, fast(x)) for x in inputs]

    with ThreadPoolExecutor(8) as pool:
        for rows in (1, 2, 3, 5):
            if rows == 3:
                model[0].weight.mul_(2)
            for pairs in pool.map(work, torch.randn(8, 15, rows, 4)):
                assert_agrees([y for _, y in pairs], [model(x) for x, _ in pairs])
            x = torch.randn(rows, 4)
            assert_agrees(replay(warm_up(fast, x), x), model(x))


def test_a_reset_during_calls_is_safe():
    fast, inputs = on_openvino(lambda x: x * 2), torch.randn(150, 3).unbind()
    with ThreadPoolExecutor(4) as pool:
        for _ in range(3):
            results = pool.map(warm_up(fast, inputs[0]), inputs)
            ovbridge.reset()
            assert_agrees(list(results), [x * 2 for x in inputs])
