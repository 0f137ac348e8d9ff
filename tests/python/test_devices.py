"""Other devices than the plain CPU, calls side by side, and a device that fails."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from processes import run_python
from support import assert_agrees, assert_replays_like_eager, randomise
from torch import nn

import ovbridge


def network():
    return randomise(nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(2)))


@pytest.mark.parametrize("device", ["AUTO", "AUTO:CPU", "HETERO:CPU", *(d for d in ovbridge.devices() if d != "CPU")])
def test_a_device_gives_eagers_results(device):
    fast = assert_replays_like_eager(network(), lambda: (torch.randn(2, 8, 16, 16),), device=device, fallback=False)
    assert json.loads(fast.report().to_json())["device"] == device


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("size", [4, 96], ids=["tiny", "large"])
def test_throughput_runs_calls_side_by_side(size, caplog):
    def call(x):
        with torch.no_grad():
            return fast(x), model(x)

    caplog.set_level(logging.INFO, "ovbridge")
    model = network()
    for goal in ("latency", "throughput"):
        fast = assert_replays_like_eager(model, lambda: (torch.randn(1, 8, size, size),), optimize_for=goal)
    latency, throughput = map(int, re.findall(r"at once: (\d+)", caplog.text))
    assert latency == 1 < throughput
    replays = fast.report().replays
    with ThreadPoolExecutor(4) as pool:
        for actual, expected in pool.map(call, [torch.randn(1, 8, size, size) for _ in range(40)]):
            assert_agrees(actual, expected)
    assert fast.report().replays == replays + 40


# Stands in front of OpenVINO's library, and fails every inference while the variable LOST is set.
FAILING_OPENVINO = """
#include <dlfcn.h>
#include <cstdlib>
#include <cstring>

static void* real(const char* name) { return dlsym(dlopen(REAL, RTLD_LAZY), name); }

extern "C" int ov_infer_request_infer(void* request) {
  return getenv("LOST") ? -1 : reinterpret_cast<int (*)(void*)>(real("ov_infer_request_infer"))(request);
}

extern "C" const char* ov_get_last_err_msg() {
  if (getenv("LOST")) return strcpy(new char[32], "the device was lost");
  return reinterpret_cast<const char* (*)()>(real("ov_get_last_err_msg"))();
}
"""

CALLS_WHILE_LOST = """
    import logging, os, sys, torch, ovbridge

    logging.basicConfig(stream=sys.stdout)
    x = torch.randn(8)
    fast, strict, late = (ovbridge.compile(torch.sin, placement="openvino", fallback=on) for on in (1, 0, 1))
    for _ in range(4):
        fast(x), strict(x)
    report = fast.report()

    os.environ["LOST"] = "1"
    assert torch.equal(fast(x), x.sin())
    assert (report.traces, report.replays) == (2, 2), report
    assert [each.cause for each in report.fell_back] == ["OpenVINO failed to run the model: the device was lost"]
    try:
        strict(x)
    except ovbridge.UnsupportedOpError as error:
        assert "the device was lost" in str(error)
    else:
        raise AssertionError("fallback=False fell back")
    late(x), late(x)
    assert late.report().fell_back == report.fell_back

    del os.environ["LOST"]
    fast(x)
    assert (report.compiles, report.replays) == (1, 3), "one failure must not cost the plan"

    os.environ["LOST"] = "1"
    for _ in range(2):
        assert torch.equal(fast(x), x.sin())
    del os.environ["LOST"]
    for _ in range(4):
        assert torch.allclose(fast(x), x.sin())
    assert report.compiles == 2 and report.replays > 3, report
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_failed_inference_is_reported_at_once_in_openvinos_words(tmp_path):
    real, failing = min(Path(sys.prefix).glob("lib/libopenvino_c.so*")), tmp_path / "libopenvino_c.so"
    command = ["g++", "-shared", "-fPIC", f'-DREAL="{real}"', "-o", failing, "-xc++", "-", "-xnone", "-ldl"]
    subprocess.run([*command, "-Wl,--no-as-needed", real], input=FAILING_OPENVINO, text=True, check=True)
    log = run_python(CALLS_WHILE_LOST, OVBRIDGE_OPENVINO=failing)
    assert re.match("WARNING:ovbridge:A plan of the model has failed.*the device was lost", log)
