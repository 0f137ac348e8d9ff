"""Threads that clear the mark on one weight at the same moment. Each test has a process, which a race would crash."""

import subprocess

import pytest
from processes import run_python

# As a custom op would be, this is loaded after the first mark. Its threads leave a spinning barrier together.
RACERS = """
#include <atomic>
#include <thread>
extern "C" void clear(void* storage) asm("_ZN3c104impl3cow23materialize_cow_storageERNS_11StorageImplE");
extern "C" void race(void** storages, int count) {
  std::atomic<int> arrived{0};
  const auto run = [&] {
    for (int i = 0; i < count; ++i) {
      ++arrived;
      for (int spins = 0; arrived < 2 * (i + 1) && spins < 100000;) ++spins;
      clear(storages[i]);
    }
  };
  std::thread other(run);
  run();
  other.join();
}
"""


def test_two_threads_clear_the_same_marks(tmp_path):
    script = """
        import ctypes, sys, torch
        from ovbridge._torch.weights import watch
        weights = [torch.full((4,), float(i)) for i in range(2000)]
        watches = watch(weights)
        ctypes.CDLL("libc10.so", ctypes.RTLD_GLOBAL)
        storages = (ctypes.c_void_p * len(weights))(*map(torch._C._storage_id, weights))
        assert all(map(torch._C._is_cow_tensor, weights))
        ctypes.CDLL(sys.argv[1]).race(storages, len(weights))
        assert not any(map(torch._C._is_cow_tensor, weights))
        print(torch.stack(weights)[:, 3].tolist() == [*range(2000)])
    """
    library = tmp_path / "racers.so"
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=RACERS.encode(), check=True)
    assert run_python(script, library) == "True"


def test_a_mark_is_not_cleared_while_it_is_being_placed():
    """This shows, without a race, that the calls of PyTorch's own libraries go through the lock."""
    script = """
        import torch
        from ovbridge._native import ffi, lib
        for touch in (torch.Tensor.zero_, torch.Tensor.data_ptr):
            weight = torch.ones(4)
            storage, data = ffi.cast("void*", torch._C._storage_id(weight)), weight.data_ptr()
            assert not lib.ovb_marking_begin(storage, ffi.cast("void*", data))
            clone = torch._lazy_clone(weight)
            touch(weight)
            assert torch._C._is_cow_tensor(weight)
            del clone
            assert not lib.ovb_marking_end(storage)
            print(torch._C._is_cow_tensor(weight), weight.data_ptr() == data)
    """
    assert run_python(script).splitlines() == ["False True"] * 2


@pytest.mark.parametrize("rounds", [3, pytest.param(1000, marks=pytest.mark.slow)])
def test_layers_that_ask_to_write_to_their_weights_run_beside_a_compiled_model(rounds):
    script = """
        import sys, threading, torch, ovbridge
        from concurrent.futures import ThreadPoolExecutor
        from torch import nn
        class Careless(nn.Module):
            def __init__(self):
                super().__init__()
                self.norms = nn.ModuleList([nn.BatchNorm1d(4), nn.InstanceNorm1d(4, track_running_stats=True)] * 4)
                self.lstm, self.linear = nn.LSTM(4, 4), nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
            def forward(self, x):
                return self.linear(self.lstm(sum(norm(x[..., ::2]) for norm in self.norms))[0])
        model, x, start = Careless().eval().requires_grad_(False), torch.randn(2, 4, 8), threading.Barrier(4)
        fast, expected = ovbridge.compile(model, placement="openvino"), model(x)
        def work(callee):
            start.wait()
            return [callee(x) for _ in range(5)]
        for _ in range(4):
            fast(x)
        with ThreadPoolExecutor(4) as pool:
            for _ in range(int(sys.argv[1])):
                for results in pool.map(work, [fast, fast, model, model]):
                    torch.testing.assert_close(results, [expected] * 5, rtol=0, atol=1e-4)
        print(fast.report().replays > 0)
    """
    assert run_python(script, rounds) == "True"
