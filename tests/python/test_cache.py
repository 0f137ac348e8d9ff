"""cache_dir. HETERO over the CPU stands in for the devices whose compiled models are kept."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor

import ir_files
import numpy as np
import pytest
import torch
from processes import run_python
from support import assert_replays_like_eager

import ovbridge

DEVICE = "HETERO:CPU"


@pytest.fixture
def path(tmp_path):
    return ir_files.doubling(tmp_path, [2])


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "é cache"


@pytest.fixture
def load(path, cache, caplog):
    """Loads and checks the model, and says whether it was "Compiled" or "Imported"."""
    caplog.set_level(logging.INFO, "ovbridge")

    def load(**options):
        caplog.clear()
        model = ovbridge.load(path, **{"device": DEVICE, "cache_dir": cache} | options)
        assert model(np.float32([1, 3])).tolist() == [2, 6]
        (how,) = [message.split()[0] for message in caplog.messages if " a network " in message]
        return how

    return load


def entries(cache):
    return sorted((cache / "ovbridge-cache").iterdir())


def test_an_entry_serves_only_the_same_options(load, cache):
    for options in [{}, {"threads": 2}, {"optimize_for": "throughput"}, {"profile": True}]:
        assert [load(**options), load(**options)] == ["Compiled", "Imported"]
    assert len(entries(cache)) == 4


def test_an_entry_serves_only_the_same_graph_and_weights(cache, caplog):
    def imports(model):
        caplog.clear()
        assert_replays_like_eager(model, lambda: (torch.randn(4, 8),), device=DEVICE, cache_dir=cache)
        return "Imported" in caplog.text

    caplog.set_level(logging.INFO, "ovbridge")
    linear = torch.nn.Linear(8, 8).eval()
    assert [imports(linear), imports(linear)] == [False, True]
    assert not imports(torch.nn.Sequential(linear, torch.nn.Tanh()).eval())
    linear.weight.data[3, 3] += 1
    assert not imports(linear)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_an_import_keeps_the_properties_of_the_compile(load, caplog):
    def calls_at_once(**options):
        return load(**options), next(text for text in caplog.messages if "at once" in text).split()[-1]

    _, streams = calls_at_once(optimize_for="throughput")
    assert streams != "1." and calls_at_once(optimize_for="throughput") == ("Imported", streams)


@pytest.mark.parametrize("device", ["CPU", "AUTO:CPU"])
def test_no_model_is_kept_where_an_import_does_not_pay_or_exist(load, cache, device):
    assert [load(device=device), load(device=device)] == ["Compiled", "Compiled"]
    assert not cache.exists()


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:-9], lambda data: data[:-9] + b"123456789"])
def test_a_damaged_entry_is_made_anew(load, cache, damage):
    load()
    (entry,) = entries(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [load(), load()] == ["Compiled", "Imported"]


def test_the_entries_unused_for_longest_make_room(load, cache):
    load()
    (used,) = entries(cache)
    older, newer, foreign = (used.with_name(name) for name in ("a.ovbcache", "b.ovbcache", "notes.txt"))
    orphan = used.with_name(".ovbridge-1.tmp")
    orphan.mkdir()
    for file in (older, newer, foreign):
        file.write_bytes(bytes(600_000))
    for time, file in enumerate((orphan, foreign, used, older, newer)):
        os.utime(file, (time, time))
    assert [load(cache_limit_mb=1), load(cache_limit_mb=1, threads=2)] == ["Imported", "Compiled"]
    assert [file.exists() for file in (used, newer, foreign, older, orphan)] == [True, True, True, False, False]


def test_an_entry_over_the_limit_is_not_kept(cache, caplog):
    model = torch.nn.Linear(600, 600).eval()
    assert_replays_like_eager(model, lambda: (torch.randn(1, 600),), device=DEVICE, cache_dir=cache, cache_limit_mb=1)
    assert "over `cache_limit_mb`" in caplog.text and not entries(cache)


def test_a_folder_that_cannot_be_written_costs_one_warning(load, cache, caplog):
    cache.touch()
    assert load() == "Compiled" and "Cannot add to the cache" in caplog.text
    assert load() == "Compiled" and "Cannot add to the cache" not in caplog.text


LOAD = """
    import resource, sys, numpy, ovbridge
    if len(sys.argv) > 2:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
    for _ in range(5):
        assert ovbridge.load(sys.argv[1])(numpy.float32([1, 3])).tolist() == [2, 6]
"""


def test_a_full_disk_leaves_no_entry(path, cache):
    run_python(LOAD, path, 500, OVBRIDGE_DEVICE=DEVICE, OVBRIDGE_CACHE_DIR=cache)
    assert not entries(cache)


def test_processes_share_a_folder(path, cache, load):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: run_python(LOAD, path, OVBRIDGE_DEVICE=DEVICE, OVBRIDGE_CACHE_DIR=cache), range(3)))
    assert len(entries(cache)) == 1 and load() == "Imported"
