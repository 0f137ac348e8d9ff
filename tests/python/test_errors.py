"""A missing library, device or file and a wrong input each say what was expected and what was found."""

import re
import sys
from pathlib import Path

import ir_files
import numpy as np
import pytest
import torch
from processes import run_python

import ovbridge
from ovbridge._native import ffi, lib, raise_if_set

LIST_DEVICES = """
    import ovbridge
    try:
        print(ovbridge.devices())
    except ovbridge.SetupError as error:
        print(error)
"""


def raises(exception, *parts):
    return pytest.raises(exception, match="(?s)" + ".*".join(re.escape(str(part)) for part in parts))


def test_openvino_is_taken_from_the_variable():
    assert "'CPU'" in run_python(LIST_DEVICES, OVBRIDGE_OPENVINO=Path(sys.prefix) / "lib")


def test_missing_openvino(tmp_path):
    message = run_python(LIST_DEVICES, OVBRIDGE_OPENVINO=tmp_path)
    assert re.search(f"(?s)Expected .*libopenvino_c.so.*{tmp_path}.*OVBRIDGE_OPENVINO", message)


def test_damaged_openvino_gives_the_loaders_words(tmp_path):
    (tmp_path / "libopenvino_c.so.2640").write_text("no library")
    assert "libopenvino_c.so.2640: file too short" in run_python(LIST_DEVICES, OVBRIDGE_OPENVINO=tmp_path)


def test_another_library_in_place_of_openvino():
    assert "Expected OpenVINO 2026.4 or newer in libm.so.6" in run_python(LIST_DEVICES, OVBRIDGE_OPENVINO="libm.so.6")


@pytest.mark.parametrize("device", ["TPU", "GPU.99", "HETERO:TPU,CPU", "AUTO:TPU", ":"])
def test_missing_device(tmp_path, device):
    with raises(ovbridge.SetupError, f"Expected the device {device}", "found only CPU"):
        ovbridge.load(ir_files.doubling(tmp_path, [1]), device=device)


@pytest.mark.parametrize(
    ("suffix", "damage", "parts"),
    [
        (".xml", Path.unlink, ["Expected a model at", "model.xml", "No such file"]),
        (".bin", Path.unlink, ["Expected the model's weights at", "model.bin", "No such file"]),
        (".xml", lambda path: path.write_bytes(b""), ["Expected the .xml file", "no valid XML"]),
        (".xml", lambda path: path.write_bytes(path.read_bytes()[:200]), ["Expected the .xml file", "no valid XML"]),
        (".xml", lambda path: path.write_text("<html/>"), ["Expected the .xml file", "other XML"]),
        (".bin", lambda path: path.write_bytes(b"1234"), ["Expected at least 64 bytes", "model.bin", "found 4."]),
    ],
)
def test_missing_or_damaged_file(tmp_path, suffix, damage, parts):
    path = ir_files.linear(tmp_path, np.eye(4))
    damage(path.with_suffix(suffix))
    with raises(ovbridge.FileError, *parts):
        ovbridge.load(path)


def test_folder_in_place_of_a_file(tmp_path):
    with raises(ovbridge.FileError, "Expected a model at", tmp_path, "Is a directory"):
        ovbridge.load(tmp_path)


def test_layer_that_openvino_does_not_know(tmp_path):
    ir = ir_files.Ir()
    with raises(ovbridge.OpenVINOError, "Cannot load", "model.xml", "Frobnicate"):
        ovbridge.load(ir.save(tmp_path, ir.layer("Frobnicate", ir.input("x", [1]))))


@pytest.mark.parametrize(
    ("x", "found"),
    [
        (np.zeros((2, 3)), "float64[2, 3]"),
        (np.zeros((2, 4), np.float32), "float32[2, 4]"),
        (np.zeros(3, np.float32), "float32[3]"),
        (np.zeros((1,) * 13, np.float32), "13"),
        (np.array(["text"]), "<U4"),
        ([[1.0, 2.0, 3.0]], "list"),
        (None, "NoneType"),
        (torch.zeros(2, 3, dtype=torch.int64), "int64[2, 3]"),
        (torch.zeros(2, 3, device="meta"), "meta"),
        (torch.zeros(2, 3).to_sparse(), "sparse"),
    ],
)
def test_wrong_input(tmp_path, x, found):
    model = ovbridge.load(ir_files.doubling(tmp_path, [-1, 3]))
    with raises(ovbridge.InvalidArgumentError, "Expected", "but found", found):
        model(x)


def test_wrong_set_of_inputs(tmp_path):
    model = ovbridge.load(ir_files.sum_and_difference(tmp_path, [1]))
    x = np.float32([1])
    for args, kwargs, found in [
        ((x,), {}, "1"),
        ((x, x, x), {}, "3"),
        ((x,), {"a": x}, "a by"),
        ((x,), {"c": x}, "c by"),
    ]:
        with raises(ovbridge.InvalidArgumentError, "Expected 2 inputs (a, b), but found", found):
            model(*args, **kwargs)
    with raises(KeyError, "sum, difference", "product"):
        model(x, x)["product"]


def test_integers_that_openvino_would_wrap(tmp_path):
    model = ovbridge.load(ir_files.doubling(tmp_path, [2], "int64"))
    with raises(ovbridge.InvalidArgumentError, "`x` to lie between -2147483648 and 2147483647", 2**40):
        model(np.array([1, 2**40]))


def test_model_still_runs_after_openvino_has_failed(tmp_path):
    model = ovbridge.load(ir_files.sum_and_difference(tmp_path, [-1]))
    with raises(ovbridge.OpenVINOError, "OpenVINO failed to run the model"):
        model(np.ones(2, np.float32), np.ones(3, np.float32))
    assert model(np.float32([5]), np.float32([3]))["difference"].tolist() == [2]


def test_null_arguments_are_errors():
    with raises(ovbridge.InvalidArgumentError, "Expected `path`, but found NULL"):
        raise_if_set(lib.ovb_model_load(ffi.NULL, b"{}", ffi.new("ovb_model**")))
    with raises(ovbridge.InvalidArgumentError, "Expected `model`, but found NULL"):
        raise_if_set(lib.ovb_model_run(ffi.NULL, ffi.NULL, 0, ffi.NULL, 0))
