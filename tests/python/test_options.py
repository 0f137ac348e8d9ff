"""One table reads the options, from arguments, from configure and from the environment."""

import re

import ir_files
import numpy as np
import pytest
import torch
from support import assert_replays_like_eager, on_openvino, replay, warm_up

import ovbridge
from ovbridge._native import lib, raise_if_set

# Each option, in the table's order, as someone might type it into a variable.
TYPED = {
    "device": "cpu",
    "precision": " F32",
    "calibration": "",
    "max_error": " 1E-2",
    "metric": "",
    "fallback": "Yes",
    "placement": "OpenVINO ",
    "min_region_ops": "0",
    "max_regions": " 0",
    "dynamic": "{}",
    "disabled_ops": "ReLU, aten.tanh.default",
    "cache_dir": " ",
    "cache_limit_mb": "100",
    "threads": " 2 ",
    "optimize_for": "Throughput",
    "profile": "on",
    "rewrites": "no",
    "dump_dir": "",
    "enabled": "1",
    "config": '{"num_streams": 1}',
}
NAMES = list(TYPED)


@pytest.fixture(autouse=True)
def _restore_defaults():
    yield
    ovbridge.configure(**dict.fromkeys(NAMES))


@pytest.fixture
def path(tmp_path):
    return ir_files.doubling(tmp_path, [1])


def layers(x):
    return torch.relu(x.sin()).cos()


def test_an_unknown_name_lists_the_valid_ones(path):
    for call in (ovbridge.configure, lambda **options: ovbridge.load(path, **options)):
        with pytest.raises(ovbridge.InvalidArgumentError, match=f'"devise". The options are: {", ".join(NAMES)}.'):
            call(devise="CPU")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("device", " ", '"CPU"'),
        ("device", 0, '"CPU"'),
        ("precision", "int3", '"f32"'),
        ("fallback", "maybe", "true or false"),
        ("placement", "gpu", '"fastest" or "openvino"'),
        ("dynamic", [0], "[low, high]"),
        ("dynamic", {0: {0: (64, 1)}}, "low <= high"),
        ("dynamic", {0: {0: (1, 2**64)}}, "[low, high]"),
        ("dynamic", {0: {"batch": (1, 64)}}, "dimension"),
        ("disabled_ops", [1], "op names"),
        ("disabled_ops", ["aten::"], "op names"),
        ("threads", -1, "whole number"),
        ("threads", 1.5, "whole number"),
        ("threads", True, "whole number"),
        ("optimize_for", "speed", '"latency" or "throughput"'),
        ("cache_dir", True, "a folder"),
        ("dump_dir", "a\0b", "a folder"),
        ("config", {"NUM_STREAMS": [2]}, "OpenVINO properties"),
    ],
)
def test_a_wrong_value_says_what_is_valid(name, value, expected):
    with pytest.raises(ovbridge.InvalidArgumentError, match=f"`{name}` to be .*{re.escape(expected)}.*, but found"):
        ovbridge.configure(**{name: value})


@pytest.mark.parametrize("json", [b"[]", b"{", b'{"device": "\xff"}', b"[" * 1_000_000])
def test_text_that_is_no_object_of_options(json):
    with pytest.raises(ovbridge.InvalidArgumentError, match="Expected"):
        raise_if_set(lib.ovb_configure(json))


def test_an_argument_beats_configure_which_beats_the_environment(path, monkeypatch):
    def missing_device(**options):
        with pytest.raises(ovbridge.SetupError) as caught:
            ovbridge.load(path, **options)
        return re.search(r"the device (\w+)", str(caught.value))[1]

    monkeypatch.setenv("OVBRIDGE_DEVICE", " variable ")
    assert missing_device() == "VARIABLE"
    ovbridge.configure(device="configured")
    ovbridge.configure(threads=1)
    assert missing_device() == missing_device(device=None) == "CONFIGURED"
    assert missing_device(device="argument") == "ARGUMENT"
    ovbridge.configure(device=None)
    assert missing_device() == "VARIABLE"


def test_a_refused_configure_changes_nothing(path):
    with pytest.raises(ovbridge.InvalidArgumentError):
        ovbridge.configure(device="TPU", threads=-1)
    assert ovbridge.load(path)(np.float32([1])) == 2


def test_a_wrong_variable_is_named(path, monkeypatch):
    monkeypatch.setenv("OVBRIDGE_THREADS", "many")
    with pytest.raises(ovbridge.InvalidArgumentError, match=r'variable OVBRIDGE_THREADS to be .*, but found "many"'):
        ovbridge.load(path)


def test_every_option_can_be_typed_into_a_variable(monkeypatch, no_grad):
    for name, value in TYPED.items():
        monkeypatch.setenv(f"OVBRIDGE_{name.upper()}", value)
    with pytest.warns(match="aten::relu"):
        fast = warm_up(ovbridge.compile(layers), torch.randn(4))
    assert set(fast.report().ran_on_openvino) == {"aten::sin", "aten::cos"}


@pytest.mark.filterwarnings("ignore:(?s).*aten..relu")
@pytest.mark.parametrize(
    "spelling",
    ["relu", ["aten::relu"], ["aten.relu.default"], ["relu.default"], ["torch.relu"], ["torch.ops.aten.relu.default"]],
    ids=str,
)
def test_spellings_of_a_disabled_op(spelling):
    fast = assert_replays_like_eager(layers, lambda: (torch.randn(8),), disabled_ops=spelling)
    assert [entry.op for entry in fast.report().fell_back] == ["aten::relu"]


def test_no_fallback_places_even_a_tiny_function_on_openvino(no_grad):
    fast = warm_up(ovbridge.compile(layers, fallback=False, placement="fastest"), torch.randn(2))
    replay(fast, torch.randn(2))
    assert set(fast.report().ran_on_openvino) == {"aten::sin", "aten::relu", "aten::cos"}


def test_the_switch_reaches_what_is_compiled_already(no_grad):
    x = torch.randn(8)
    fast, pinned = (warm_up(on_openvino(layers, enabled=enabled), x) for enabled in (None, True))
    replay(fast, x)
    replays = fast.report().replays
    ovbridge.configure(enabled=False)
    assert torch.equal(fast(x), layers(x))
    assert (fast.report().replays, fast.report().traces) == (replays, 2)
    replay(pinned, x)
    ovbridge.configure(enabled=None)
    replay(fast, x)


def test_configure_switches_on_what_the_environment_has_switched_off(monkeypatch, no_grad):
    monkeypatch.setenv("OVBRIDGE_ENABLED", "off")
    fast, x = on_openvino(layers), torch.randn(8)
    fast(x)
    assert fast.report().traces == 0
    ovbridge.configure(enabled=True)
    replays = warm_up(fast, x).report().replays
    ovbridge.configure(enabled=None)
    fast(x)
    assert fast.report().replays == replays


def test_config_reaches_openvino(path):
    with pytest.raises(ovbridge.OpenVINOError, match="NO_SUCH_PROPERTY"):
        ovbridge.load(path, config={"no_such_property": True})
    with pytest.raises(ovbridge.InvalidArgumentError, match="takes a pointer"):
        ovbridge.load(path, config={"CACHE_ENCRYPTION_CALLBACKS": "text"})
