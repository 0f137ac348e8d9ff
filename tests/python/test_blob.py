"""A blob runs as it was compiled, and only where it was compiled for."""

import ctypes
import json
import struct
import sys
from pathlib import Path

import pytest
import torch
from support import assert_agrees
from torch import nn

import ovbridge

PREFIX = struct.Struct("<8sIIQQ")  # As docs/files.md gives it.


@pytest.fixture(scope="module")
def blob(tmp_path_factory):
    model, path = nn.Linear(64, 64, bias=False), tmp_path_factory.mktemp("blob") / "model.blob"
    nn.init.eye_(model.weight)
    ovbridge.export(model, (torch.randn(1, 64),), path)
    return path.read_bytes()


@pytest.fixture
def load(tmp_path):
    def load(data, **options):
        (tmp_path / "model.blob").write_bytes(data)
        return ovbridge.load(tmp_path / "model.blob", **options)

    return load


def header_of(blob):
    return json.loads(blob[PREFIX.size :][: PREFIX.unpack_from(blob)[2]])


def with_header(blob, **changes):
    """The blob as another machine would have written it."""
    magic, version, _, payload_size, _ = PREFIX.unpack_from(blob)
    header = json.dumps(header_of(blob) | changes).encode()
    rest = header + blob[-payload_size:]
    checksum = ctypes.CDLL(str(Path(sys.prefix, "lib", "libxxhash.so"))).XXH3_64bits
    checksum.restype, checksum.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    return PREFIX.pack(magic, version, len(header), payload_size, checksum(rest, len(rest))) + rest


@pytest.mark.parametrize("options", [{}, {"threads": 2}], ids=str)
def test_full_precision_survives(blob, load, options):
    x = torch.full((1, 64), 1 + 2**-12)
    assert header_of(blob)["properties"]["INFERENCE_PRECISION_HINT"] == "f32"
    assert torch.equal(load(blob, **options)(x), x)


def test_weights_that_openvino_reads_late_outlive_the_file(tmp_path):
    model, x, path = nn.Conv2d(3, 32, 3), torch.randn(3, 3, 8, 8), tmp_path / "model.blob"
    ovbridge.export(model, (x[:2],), path, dynamic={0: {0: (1, 4)}})
    loaded, size = ovbridge.load(path), path.stat().st_size
    path.write_bytes(b"")
    _litter = [b"\xff" * size for _ in range(100)]
    assert_agrees(loaded(x), model(x))


def test_the_stored_properties_reach_openvino(blob, load):
    with pytest.raises(ovbridge.OpenVINOError, match="INFERENCE_PRECISION_HINT"):
        load(with_header(blob, properties={"INFERENCE_PRECISION_HINT": "i4"}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"openvino": "2025.1.0"}, r"for OpenVINO 20\d\d\..*but found one for OpenVINO 2025.1.0"),
        ({"device": "GPU", "hardware": "Arc A770"}, r"device CPU, but found one for GPU \(Arc A770\)"),
        ({"hardware": "Atom x6425E"}, "this machine's .*but found one for Atom x6425E"),
        ({"inputs": 3}, "header"),
    ],
)
def test_a_blob_for_something_else_is_refused_by_name(blob, load, changes, message):
    with pytest.raises(ovbridge.FileError, match=message):
        load(with_header(blob, **changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda blob: b"", "another kind of file"),
        (lambda blob: blob[-PREFIX.unpack_from(blob)[3] :], "another kind of file"),
        (lambda blob: blob[:20], "only 20 bytes"),
        (lambda blob: blob[:-1], r"a blob of \d+ bytes"),
        (lambda blob: blob + b"\n", r"a blob of \d+ bytes"),
        (lambda blob: blob[:8] + b"\2" + blob[9:], "version 1 of the blob format, but found version 2"),
        (lambda blob: blob[:5000] + bytes([blob[5000] ^ 1]) + blob[5001:], "checksum"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(blob, load, damage, message):
    with pytest.raises(ovbridge.FileError, match=rf"Cannot load .*model\.blob.*{message}"):
        load(damage(blob))


def test_a_blob_is_for_one_device(tmp_path):
    with pytest.raises(ovbridge.InvalidArgumentError, match=r"one device.*AUTO"):
        ovbridge.export(torch.neg, (torch.ones(2),), tmp_path / "model.blob", device="AUTO")
    assert not list(tmp_path.iterdir())
