"""A kill, a read-only folder and a failed allocation. test_formats.py and test_cache.py have the full disk."""

import os
import subprocess
import sys

import ir_files
import numpy as np
import pytest
import torch
from processes import run_python

import ovbridge

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, resource limits and LD_PRELOAD")

# Each case runs in a child that is forked before OpenVINO is used, which spares it the imports.
PRELUDE = """
    import os, resource, signal, sys, traceback, numpy, ovbridge

    def in_child(work):
        if os.fork() == 0:
            try:
                work()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            sys.stdout.flush()
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        assert status in (0, -signal.SIGKILL, -signal.SIGXFSZ), status
        return "killed" if status else "done"

    def die_after_writing(size):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
"""

KILLER = """
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>

extern "C" int rename(const char* from, const char* to) noexcept {
  static int calls = 0;
  if (const char* fatal = getenv("FATAL_RENAME"); fatal && atoi(fatal) == ++calls) raise(SIGKILL);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""

DEVICE = "HETERO:CPU"  # One whose models the cache keeps.


@pytest.fixture(scope="module")
def killer(tmp_path_factory):
    """A library that kills its process just before the rename whose number is in FATAL_RENAME."""
    library = tmp_path_factory.mktemp("killer") / "killer.so"
    subprocess.run(
        ["g++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=KILLER.encode(), check=True
    )
    return library


def export_scaling(factor, path):
    weight = torch.full((2000,), float(factor))
    ovbridge.export(lambda x: x * weight, (torch.ones(2000),), path, overwrite=True)


def factor_in(path):
    return ovbridge.load(path)(np.ones(2000, np.float32)).mean()


def test_a_kill_at_any_step_of_an_export_leaves_the_earlier_model(tmp_path, killer, caplog):
    script = """
    import torch
    weight = torch.full((2000,), 3.0)
    def export():
        step = os.path.basename(os.path.dirname(path))
        die_after_writing(1000) if step == "write" else os.putenv("FATAL_RENAME", step)
        ovbridge.export(lambda x: x * weight, (torch.ones(2000),), path, overwrite=True)
    for path in sys.argv[1:]:
        print(in_child(export), flush=True)
    """
    names = ["write/m.xml", "1/m.xml", "2/m.xml", "3/m.xml", "write/m.blob", "1/m.blob", "4/m.xml"]
    *killed, finished = paths = [tmp_path / name for name in names]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        export_scaling(2, path)
    assert run_python(PRELUDE + script, *paths, LD_PRELOAD=killer).split() == ["killed"] * len(killed) + ["done"]
    assert [factor_in(path) for path in killed] == [2] * len(killed) and factor_in(finished) == 3
    assert caplog.text.count("has not finished") == sum(not path.exists() for path in killed) == 2

    # The next export takes over, and what was killed does not come back.
    export_scaling(5, path := tmp_path / "3/m.xml")
    assert factor_in(path) == 5
    path.unlink()
    with pytest.raises(ovbridge.FileError):
        ovbridge.load(path)


def test_an_old_draft_is_removed_unless_it_holds_the_last_copy_of_a_model(tmp_path):
    orphan, keeper, busy = drafts = [tmp_path / f".ovbridge-{number}.tmp" for number in range(3)]
    for folder in (*drafts, keeper / ".earlier"):
        folder.mkdir()
    for folder in (orphan, keeper):
        os.utime(folder, (0, 0))
    export_scaling(2, tmp_path / "m.xml")
    assert not orphan.exists() and keeper.exists() and busy.exists()


def test_a_kill_during_a_cache_write_leaves_the_earlier_entries(tmp_path, killer):
    script = """
    def load(threads):
        assert ovbridge.load(sys.argv[1], threads=threads)(numpy.float32([1, 3])).tolist() == [2, 6]
    def entries():
        return {file: file.read_bytes() for file in pathlib.Path(sys.argv[2]).glob("*/*.ovbcache")}
    import pathlib
    in_child(lambda: load(1))
    earlier = entries()
    for doom in (lambda: die_after_writing(100), lambda: os.putenv("FATAL_RENAME", "1")):
        assert in_child(lambda: (doom(), load(2))) == "killed" and entries() == earlier
    assert in_child(lambda: (load(1), load(2))) == "done"
    print(len(earlier), len(entries()))
    """
    cache = tmp_path / "cache"
    variables = {"LD_PRELOAD": killer, "OVBRIDGE_DEVICE": DEVICE, "OVBRIDGE_CACHE_DIR": cache}
    assert run_python(PRELUDE + script, ir_files.doubling(tmp_path, [2]), cache, **variables) == "1 2"


def test_a_read_only_cache_still_serves_its_entries(tmp_path):
    script = """
        import ctypes, logging, sys, numpy, ovbridge
        # Root may write anywhere until it gives up its capabilities.
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
        logging.basicConfig(level=logging.INFO, stream=sys.stdout)
        for threads in (1, 2, 2):
            assert ovbridge.load(sys.argv[1], threads=threads)(numpy.float32([1, 3])).tolist() == [2, 6]
    """
    path, cache = ir_files.doubling(tmp_path, [2]), tmp_path / "cache"
    ovbridge.load(path, device=DEVICE, cache_dir=cache, threads=1)
    (entry,) = cache.glob("*/*")
    before = entry.read_bytes()
    entry.parent.chmod(0o555)
    log = run_python(script, path, OVBRIDGE_DEVICE=DEVICE, OVBRIDGE_CACHE_DIR=cache)
    entry.parent.chmod(0o755)
    assert [log.count(words) for words in ("Imported", "Compiled", "Permission denied")] == [1, 2, 1]
    assert list(cache.glob("*/*")) == [entry] and entry.read_bytes() == before


# A thread that starts late would reserve an arena of its own, and so move the address space that is left.
ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}


def test_a_failed_allocation_is_an_error_or_an_eager_call(tmp_path):
    script = """
        import contextlib, pathlib, resource, sys, warnings, numpy, torch, ovbridge
        torch.set_grad_enabled(False)
        folder, rows = pathlib.Path(sys.argv[1]), torch.tensor([1, 19_999])
        small, large = torch.nn.Embedding(20_000, 1), torch.nn.Embedding.from_pretrained(torch.rand(20_000, 1000))
        for model, name in ((small, "m.xml"), (large, "large.xml")):
            ovbridge.export(model, (rows,), folder / name)
        before = (folder / "m.xml").read_bytes(), (folder / "m.bin").read_bytes()
        wide = ovbridge.load(folder / "model.xml")
        fast = ovbridge.compile(large, placement="openvino")
        fast(rows)

        @contextlib.contextmanager
        def little_memory():
            used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (40 << 20), -1))
            try:
                yield
            except (ovbridge.Error, MemoryError) as error:
                print(type(error).__name__, str(error).splitlines()[0])
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))

        with little_memory():
            ovbridge.export(large, (rows,), folder / "m.xml", overwrite=True)
        with little_memory():
            ovbridge.load(folder / "large.xml")
        with little_memory():
            wide(numpy.ones((10_000, 1), "f"), numpy.ones((1, 10_000), "f"))
        with little_memory(), warnings.catch_warnings(record=True) as caught:
            assert all(torch.equal(fast(rows), large(rows)) for _ in range(3))
            print(*[repr(str(warning.message)) for warning in caught])

        assert before == ((folder / "m.xml").read_bytes(), (folder / "m.bin").read_bytes())
        assert not list(folder.glob(".*"))
        assert torch.equal(ovbridge.load(folder / "large.xml")(rows), large(rows))
        assert wide(numpy.ones((1, 1), "f"), numpy.ones((1, 1), "f"))["sum"] == 2
    """
    ir_files.sum_and_difference(tmp_path, ["?", "?"])
    export, load, run, compiled = run_python(script, tmp_path, **ONE_ARENA).splitlines()
    assert "Out of memory" in export
    assert load.startswith("FileError Cannot read the 8000") and "Cannot allocate memory" in load
    assert run.startswith("OpenVINOError") and "alloc" in run
    assert "not enough memory" in compiled and "bug" not in compiled


def test_a_replay_that_openvino_fails_is_reported_in_its_words():
    script = """
        import pathlib, resource, torch, ovbridge
        def function(a, b):
            return (a.tanh() @ b).softmax(1).sum(0)
        small, large = (torch.randn(3, 2), torch.randn(2, 4)), (torch.randn(10_000, 2), torch.randn(2, 10_000))
        fast = ovbridge.compile(function, fallback=False, dynamic={0: {0: (1, 10_000)}, 1: {1: (1, 10_000)}})
        while not fast.report().replays:
            fast(*small)
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (40 << 20), -1))
        try:
            fast(*large)
        except ovbridge.UnsupportedOpError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        torch.testing.assert_close(fast(*small), function(*small))
        assert fast.report().replays == 2
    """
    message = run_python(script)
    assert "OpenVINO failed to" in message and "alloc" in message


@pytest.mark.parametrize("name", ["m.xml", "m.blob"])
def test_a_run_that_fails_midway_does_not_spoil_the_next(tmp_path, name):
    script = """
        import pathlib, resource, sys, numpy, torch, ovbridge
        def function(a, b):
            return (a.tanh() @ b).softmax(1)
        a, b = torch.randn(3, 2), torch.randn(2, 4)
        ovbridge.export(function, (a, b), sys.argv[1], dynamic={0: {0: (1, 10_000)}, 1: {1: (1, 10_000)}})
        model = ovbridge.load(sys.argv[1])
        model(a, b)
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (40 << 20), -1))
        try:
            model(numpy.ones((10_000, 2), "f"), numpy.ones((2, 10_000), "f"))
        except ovbridge.OpenVINOError:
            print("failed")
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        for _ in range(2):
            torch.testing.assert_close(model(a, b), function(a, b))
    """
    assert run_python(script, tmp_path / name, **ONE_ARENA).strip() == "failed"
