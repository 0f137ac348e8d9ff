"""Large and deep models work, and what is past a limit of docs/architecture.md is refused."""

import logging
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import ir_files
import pytest
import torch
from support import assert_agrees, assert_replays_like_eager, on_openvino, replay, warm_up
from torch import nn

import ovbridge


def wrapped(value, depth):
    for _ in range(depth):
        value = [value]
    return value


def unwrapped(value):
    while isinstance(value, list):
        (value,) = value
    return value


@pytest.mark.parametrize("side", ["arguments", "results"])
@pytest.mark.parametrize("depth", [60, 5000])
def test_nested_arguments_and_results(side, depth, no_grad):
    def function(x):
        return wrapped(unwrapped(x).sin(), depth if side == "results" else 0)

    fast, x = on_openvino(function), torch.randn(3)
    given = wrapped(x, depth if side == "arguments" else 0)
    if depth <= 64:
        assert_agrees(unwrapped(replay(warm_up(fast, given), given)), x.sin())
        return
    with pytest.warns(UserWarning, match="nested more than 64 deep"):
        for _ in range(3):
            assert_agrees(unwrapped(fast(given)), x.sin())


def test_deeply_nested_modules():
    model = nn.Linear(4, 4)
    for _ in range(150):
        model = nn.Sequential(model)
    assert "aten::" in str(assert_replays_like_eager(model.eval(), lambda: (torch.randn(2, 4),)).report())


def test_many_inputs_that_may_share_memory(no_grad):
    def function(parts):
        parts[0].add_(1)
        return torch.cat(parts)

    fast = warm_up(on_openvino(function), [torch.randn(2) for _ in range(200)])
    apart, memory = [torch.randn(2) for _ in range(200)], torch.randn(3)
    expected = function([part.clone() for part in apart])
    assert_agrees(replay(fast, apart), expected)
    apart[0], apart[150] = memory[1:], memory[:2]
    assert_agrees(fast(apart), torch.cat(apart))


def shrinking(x):
    view = y = x.clone()
    for _ in range(len(x) - 1):
        view = view[1:]
        view[0] += view[-1]
    return y


def turning(x):
    view = y = x.clone()
    for _ in range(len(x)):
        view = view.t()
        view[0].neg_()
    return y, view


@pytest.mark.parametrize("function", [shrinking, turning])
def test_writes_through_a_deep_chain_of_views_add_a_few_ops_each(function):
    report = assert_replays_like_eager(function, lambda: (torch.randn(80, 2),), fallback=False).report()
    assert sum(report.ran_on_openvino.values()) < 80 * 30  # To climb the whole chain each time would take over 6,000.


@pytest.mark.parametrize(("name", "limit"), [("m.xml", 2), ("m.onnx", 2), ("m.blob", 256)])
def test_a_file_that_is_too_large_is_not_read(tmp_path, name, limit):
    (path := tmp_path / name).touch()
    os.truncate(path, (limit << 30) + 1)
    with pytest.raises(ovbridge.FileError, match=f"at most {limit} GiB"):
        ovbridge.load(path)
    path.unlink()


def test_xml_that_is_too_deep_is_not_given_to_openvino(tmp_path):
    path, depth = ir_files.doubling(tmp_path, [2]), 100_000
    path.write_text(path.read_text().replace("</net>", f"<rt_info>{'<a>' * depth}{'</a>' * depth}</rt_info></net>"))
    with pytest.raises(ovbridge.FileError, match="at most 64 levels deep"):
        ovbridge.load(path)


def test_brackets_in_text_are_no_nesting(tmp_path):
    metadata = {"pattern": '\\"' + "[{" * 300 + "\\"}
    ovbridge.export(torch.neg, (torch.ones(1),), tmp_path / "m.xml", metadata=metadata)
    assert ovbridge.load(tmp_path / "m.xml").metadata == metadata


def on_a_small_stack(work):
    earlier = threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()
    finally:
        threading.stack_size(earlier)


def chain(length):
    def function(x):
        for i in range(length // 2):
            x = x.flip(i % 3 % 2).neg()
        return x

    return function


@pytest.mark.slow
def test_a_long_chain_is_split_and_needs_little_stack(caplog):
    caplog.set_level(logging.INFO, "ovbridge")
    on_a_small_stack(lambda: assert_replays_like_eager(chain(10_002), lambda: (torch.randn(2, 3),), fallback=False))
    assert caplog.text.count("Compiled a network") == 3


@pytest.mark.slow
def test_a_long_chain_in_one_file_needs_little_stack(tmp_path):
    def work():
        ovbridge.export(chain(10_000), (torch.randn(2, 3),), tmp_path / "m.xml")
        return ovbridge.load(tmp_path / "m.xml")(x)

    x = torch.randn(2, 3)
    assert_agrees(on_a_small_stack(work), chain(10_000)(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "m.xml", "m.blob"])
def test_weights_past_4_gb(tmp_path, name, no_grad):
    count = (1 << 20) + 1000
    table, rows = torch.zeros(count, 1024), torch.tensor([0, count // 2 + 1, count - 1])
    table[rows] = torch.randn(3, 1024)
    model = nn.Sequential(nn.Embedding.from_pretrained(table), nn.Linear(1024, 8)).eval()
    if name:
        ovbridge.export(model, (rows,), tmp_path / name)
        found = ovbridge.load(tmp_path / name)(rows.flip(0))
    else:
        found = replay(warm_up(on_openvino(model, fallback=False, dump_dir=tmp_path), rows), rows.flip(0))
        (weights,) = tmp_path.glob("*/*.bin")
        assert weights.stat().st_size > 1 << 32, "the table was not folded"
    shutil.rmtree(tmp_path)
    assert_agrees(found, model(rows.flip(0)))
