"""ONNX files: what they hold, the layers whose meaning differs from OpenVINO's, and loading them."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import torchvision
from onnx_files import assert_onnx_agrees, checked_session
from processes import run_python
from support import assert_agrees, assert_differ, randomise
from torch import nn

import ovbridge


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my modèle.onnx"


def test_names_sizes_and_metadata(path):
    def function(image, unused, shift):
        y = (image + shift).flatten(0, 1)
        return {"größe": y, "again": y, "image": image, "fixed": torch.ones(2)}

    examples = (torch.randn(2, 3, 4), torch.ones(1), torch.randn(2, 1, 1))
    dynamic = {"image": {0: (1, 8)}, "shift": {0: (1, 8)}}
    ovbridge.export(function, examples, path, dynamic=dynamic, metadata={"labels": "cat\ndog"})
    model = onnx.load(path)
    assert [port.name for port in model.graph.input] == ["image", "unused", "shift"]
    assert [port.name for port in model.graph.output] == ["größe", "again", "image_2", "fixed"]
    image, _, shift = (port.type.tensor_type.shape.dim for port in model.graph.input)
    assert image[0].dim_param == shift[0].dim_param != "" and image[1].dim_value == 3
    assert {entry.key: entry.value for entry in model.metadata_props}["labels"] == "cat\ndog"
    fresh = (torch.randn(5, 3, 4), torch.ones(1), torch.randn(5, 1, 1))
    assert_agrees(checked_session(path)(*fresh), list(function(*fresh).values()))


def test_nodes_are_named_after_their_modules_and_f16_weights_halve_the_file(path):
    model, x = nn.Sequential(nn.Tanh(), nn.Linear(256, 256)), torch.randn(2, 256)
    ovbridge.export(model, (-x,), path, f16_weights=True)
    assert "0/aten::tanh" in [node.name for node in onnx.load(path).graph.node]
    assert path.stat().st_size < 0.52 * model[1].weight.nbytes
    assert_agrees(checked_session(path)(x), [model(x)], tolerance=1e-3)


def with_indices(pool, *args, **kwargs):
    return lambda x: pool(x, *args, return_indices=True, **kwargs)


def rois(x):
    boxes = torch.tensor([[0, 1.0, 0.5, 5, 4], [1, 0, 0, 3.5, 6]])
    return [torchvision.ops.roi_align(x, boxes, (2, 3), 0.9, aligned=aligned) for aligned in (False, True)]


def strided_write(x):
    y = x.clone()
    y[:, :, 1::2] = x[:, :, :1] * 2
    return y


IMAGE_LAYERS = {
    "grouped": lambda: nn.Conv2d(4, 6, 3, 2, 1, groups=2),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2),
    "overhanging": lambda: nn.ConvTranspose2d(4, 2, 3, (3, 2), (1, 2), output_padding=(2, 3), dilation=4),
    "max_pool": lambda: with_indices(F.max_pool2d, 2, 2, 1, ceil_mode=True),
    "average_pool": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "adaptive_max_pool": lambda: with_indices(F.adaptive_max_pool2d, (3, 5)),
    "adaptive_average_pool": lambda: nn.AdaptiveAvgPool2d((3, 11)),
    "resize": lambda: lambda x: [F.interpolate(x, scale_factor=2, mode=m) for m in ("nearest", "bilinear", "bicubic")],
    "pads": lambda: lambda x: [F.pad(x, (1, 2, 2, 0), mode) for mode in ("constant", "reflect", "replicate")],
    "norms": lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.PReLU(4), nn.Mish(), nn.GELU("tanh"), nn.Hardswish()),
    "roi_align": lambda: rois,
    "causal": lambda: lambda x: F.scaled_dot_product_attention(x, x.sin(), x, is_causal=True),
    "fourier": lambda: lambda x: torch.fft.irfft(torch.fft.rfft(x[..., :8]) * 2),
    "one_row": lambda: lambda x: (x @ torch.eye(9).flip(0)).sin()[:, :, 0],
    "split": lambda: lambda x: [part + 1 for part in x.split([1, x.shape[2] - 3, 2], 2)],
    "strided_write": lambda: strided_write,
}


@pytest.mark.parametrize("dynamic", [{}, {0: {0: (2, 8), 2: (6, 16)}}], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_layers_on_images(name, dynamic):
    layer, shapes = IMAGE_LAYERS[name](), [(3, 4, 10, 9), (2, 4, 13, 9)] if dynamic else [(2, 4, 7, 9)]
    assert_onnx_agrees(layer, (torch.randn(2, 4, 7, 9),), *((torch.randn(s),) for s in shapes), dynamic=dynamic)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind):
    layer, traced, fresh = randomise(kind(3, 4, 2, bidirectional=True)), torch.randn(5, 2, 3), torch.randn(7, 3, 3)
    assert_differ(layer(traced)[0], layer(fresh[:5, :2])[0])
    assert_onnx_agrees(layer, (traced,), (fresh,), dynamic={0: {0: (1, 16), 1: (1, 4)}})


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int64], ids=str)
def test_types_that_onnx_runtime_lacks_ops_for(dtype):
    def function(a, b):
        moved = F.pad(a, (1, 0)), a.repeat(2, 1), a[:1].expand(3, -1) + b[:1], a.gather(1, b.long().abs() % 2)
        return *moved, torch.where(a > b, a, b), torch.maximum(a, b), a * b, a ^ b, a.amax(1), a.any(0), a.cumsum(1)

    traced, fresh = torch.randint(-120, 120, (2, 2, 3, 5)).to(dtype)
    assert_onnx_agrees(function, tuple(traced), tuple(fresh), (fresh[0], fresh[0] * False))


def test_small_probabilities():
    assert_onnx_agrees(torch.sigmoid, (torch.randn(4) - 12,), (torch.randn(4) - 14,))


def test_rounding():
    def function(x, a, b):
        return x.round(), x.long(), a // b, a % b, a.fmod(b), x[(1 - a.shape[0]) // 2 :]

    x, a, b = torch.tensor([-2.5, -0.5, 1.5, 2.5]), torch.tensor([-7, 7, -8, 41]), torch.tensor([2, -2, -3, 41])
    assert_onnx_agrees(
        function,
        (x + 1, b, a),
        (x, a, b),
        (x[:3], a[:3], b[:3]),
        dynamic={position: {0: (3, 8)} for position in range(3)},
    )


def test_a_failed_check_stops_onnx_runtime(path):
    table = nn.Embedding(10, 2)
    ovbridge.export(lambda ids: table(2 * ids + 1), (torch.tensor([1, 2]),), path)
    session = checked_session(path)
    assert_agrees(session(torch.tensor([4, 0])), [table(torch.tensor([9, 1]))])
    with pytest.raises(Exception, match="ovbridge found that an index is out of range"):
        session(torch.tensor([0, 5]))


def test_export_refuses_what_onnx_runtime_gets_wrong(path, monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession.run", lambda *_: [np.float32([-1, 1])])
    with pytest.raises(ovbridge.UnsupportedOpError, match="ONNX Runtime's `output` is not eager's: element 1"):
        ovbridge.export(torch.neg, (torch.ones(2),), path)
    assert not list(path.parent.iterdir())


@pytest.mark.slow
def test_weights_past_2_gb_go_beside_the_file(path):
    model = nn.Sequential(nn.Embedding.from_pretrained(torch.empty(2**21 + 9, 256).fill_(1)), nn.Linear(256, 256))
    rows = torch.tensor([0, 2**20, 2**21 + 8])
    model[0].weight[rows] = torch.randn(3, 256)
    ovbridge.export(model, (rows.flip(0),), path)
    data = path.with_name(path.name + ".data")
    assert path.stat().st_size < 10_000 and data.stat().st_size > 2**31
    assert_agrees(checked_session(path)(rows), [model(rows)])
    with data.open("r+b") as file:
        file.write(b"other")
    with pytest.raises(ovbridge.FileError, match="weights that were exported with it"):
        ovbridge.load(path)
    data.unlink()


def foreign_file(folder, **saving):
    """y = x @ weight, with the weight 0, 1, 2... in 2 rows, as ONNX's own library writes it."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18], metadata_props: ["author": "größe"]>
        g (float[n, 2] x) => (float[n, 300] y) { y = MatMul(x, weight) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(torch.arange(600.0).view(2, -1).numpy(), "weight"))
    onnx.save(model, folder / "foreign.onnx", **saving)
    return folder / "foreign.onnx"


@pytest.fixture
def front_end():
    """The Python of an environment with conda-forge's ONNX front end, whose protobuf is not PyTorch's."""
    return os.environ.get("OVBRIDGE_TEST_ONNX_FRONT_END") or pytest.skip("OVBRIDGE_TEST_ONNX_FRONT_END is not set")


@pytest.mark.parametrize("external", [False, True])
def test_loads_the_files_of_other_tools(tmp_path, front_end, external):
    script = """
        import pathlib, sys, numpy, ovbridge
        model = ovbridge.load(sys.argv[1])
        for file in pathlib.Path(sys.argv[1]).parent.iterdir():
            file.write_bytes(b"")
        print(model.metadata, model(numpy.float32([[0, 1]] * 3))[2, :2], "torch" in sys.modules)
    """
    folder = tmp_path / "größe 尺寸"
    folder.mkdir()
    printed = run_python(script, foreign_file(folder, save_as_external_data=external), python=front_end)
    assert printed == "{'author': 'größe'} [300. 301.] False"


def test_loads_its_own_files_with_their_checks(path, front_end):
    script = """
        import sys, numpy, ovbridge
        model = ovbridge.load(sys.argv[1])
        print(model.metadata, model(numpy.array([4])))
        try:
            model(numpy.array([5]))
        except ovbridge.InvalidArgumentError as error:
            print(error)
    """
    table = torch.arange(10.0)
    ovbridge.export(lambda i: table[2 * i + 1], (torch.tensor([1]),), path, metadata={"labels": "cat"})
    answer, refusal = run_python(script, path, python=front_end).splitlines()
    assert answer == "{'labels': 'cat'} [9.]" and "an index is out of range" in refusal


def test_a_missing_front_end_is_named(tmp_path):
    with pytest.raises(ovbridge.SetupError, match=r"Cannot load .*foreign\.onnx.*ONNX front end.*Install"):
        ovbridge.load(foreign_file(tmp_path))


def test_a_front_end_with_another_protobuf_is_refused_before_it_can_crash(tmp_path):
    script = """
        import sys, ovbridge
        try:
            ovbridge.load(sys.argv[1])
        except ovbridge.SetupError as error:
            print(error)
    """
    for library in Path(sys.prefix, "lib").glob("libopenvino_c.so*"):
        (tmp_path / library.name).symlink_to(library)
    for name in ("libopenvino_onnx_frontend.so.1", "libprotobuf-lite.so.1.2.3"):
        (tmp_path / name).touch()
    refusal = run_python(script, foreign_file(tmp_path), OVBRIDGE_OPENVINO=tmp_path)
    assert f"but found {os.path.realpath(sys.prefix)}/lib/libprotobuf" in refusal and "own environment" in refusal


def test_a_file_that_is_cut_short_or_foreign_is_refused(path):
    ovbridge.export(nn.Linear(2, 2), (torch.ones(1, 2),), path)
    whole = path.read_bytes()
    for damaged in (*(whole[:size] for size in range(len(whole))), b"<net/>", b"\xff" * 99):
        path.write_bytes(damaged)
        with pytest.raises(ovbridge.FileError, match="Expected an ONNX model"):
            ovbridge.load(path)


@pytest.mark.parametrize(
    ("damage", "found"), [(lambda file: file.write_bytes(b"12"), "2"), (lambda f: f.unlink(), "no")]
)
def test_external_data_that_is_short_or_missing_is_refused(tmp_path, damage, found):
    path = foreign_file(tmp_path, save_as_external_data=True, location="weights")
    damage(tmp_path / "weights")
    with pytest.raises(ovbridge.FileError, match=f"2400 bytes of weights in .*weights, but found {found}"):
        ovbridge.load(path)
