"""Exports at lower precisions."""

import numpy
import pytest
import torch
from processes import run_python
from quantized import Cnn, assert_approximates, error, mlp, noise
from torch import nn

import ovbridge

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.mark.parametrize("suffix", [".xml", ".blob"])
def test_int8(suffix, tmp_path):
    model, path, x = Cnn(), tmp_path / f"m{suffix}", torch.randn(3, 3, 12, 12)
    options = {"precision": "int8", "calibration": noise(8, 3, 12, 12, count=8), "dynamic": {0: {0: (1, 8)}}}
    with ovbridge.report() as report:
        ovbridge.export(model, (torch.zeros(2, 3, 12, 12),), path, **options)
    assert report.precision == "int8" and not report.kept_in_float
    assert_approximates(ovbridge.load(path)(x), model(x))


def test_a_transformer_finds_its_calibration_in_the_file(tmp_path):
    model, (example, x) = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval(), noise(2, 9, 32, count=2)
    with ovbridge.report() as report:
        ovbridge.export(model, (example,), tmp_path / "m.xml", precision="int8", calibration=noise(2, 9, 32))
    assert report.precision == "int8" and not report.kept_in_float, report
    assert_approximates(ovbridge.load(tmp_path / "m.xml")(x), model(x))


def test_int8_is_qdq_in_onnx(tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model, path, (example, x) = Cnn(), tmp_path / "m.onnx", noise(4, 3, 12, 12, count=2)
    ovbridge.export(model, (example,), path, precision="int8", calibration=noise(4, 3, 12, 12))
    onnx.checker.check_model(path, full_check=True)
    nodes = onnx.load(path).graph.node
    makers = {name: node.op_type for node in nodes for name in node.output}
    assert all(makers[node.input[1]] == "DequantizeLinear" for node in nodes if node.op_type == "Conv")
    assert sum(node.op_type == "QuantizeLinear" for node in nodes) >= 7
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    assert_approximates(torch.from_numpy(y), model(x))


@pytest.mark.parametrize(("precision", "shrinks"), [("int8-weights", 3.7), ("int4-weights", 5)])
def test_smaller_weights(precision, shrinks, tmp_path):
    model = nn.Sequential(nn.Embedding(256, 256), nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256)).eval()
    example, x = torch.randint(256, (2, 1, 16))
    ovbridge.export(model, (example,), tmp_path / "m.xml", precision=precision, max_error=0.25)
    assert (tmp_path / "m.bin").stat().st_size * shrinks < sum(weight.nbytes for weight in model.parameters())
    assert_approximates(ovbridge.load(tmp_path / "m.xml")(x), model(x), 0.25)


def test_a_file_refuses_nan_that_a_quantizer_would_hide(tmp_path):
    layers, data = mlp(), torch.rand(17, 4, 64) + 0.5
    ovbridge.export(lambda x: layers(x.log()), (data[0],), tmp_path / "m.xml", precision="int8", calibration=data[1:])
    with pytest.raises(ovbridge.InvalidArgumentError, match="NaN"):
        ovbridge.load(tmp_path / "m.xml")(-data[0])


def test_what_cannot_be_exported_leaves_no_file(tmp_path):
    with pytest.raises(ovbridge.InvalidArgumentError, match="calibration"):
        ovbridge.export(mlp(), (torch.randn(4, 64),), tmp_path / "m.xml", precision="int8")
    with pytest.raises(ovbridge.UnsupportedOpError, match="4 bits"):
        ovbridge.export(mlp(), (torch.randn(4, 64),), tmp_path / "m.onnx", precision="int4-weights", max_error=1)
    assert not list(tmp_path.iterdir())


LOADED = """
    import sys, numpy, ovbridge
    numpy.save(sys.argv[3], ovbridge.load(sys.argv[1])(numpy.load(sys.argv[2])))
"""


def test_a_file_keeps_its_results_without_vnni(tmp_path):
    model, x = nn.TransformerEncoderLayer(64, 2, 64, batch_first=True).eval(), torch.randn(2, 16, 64)
    model.self_attn.in_proj_bias.fill_(3)  # Queries and keys near the ends of their ranges.
    file, given, result = (tmp_path / name for name in ("m.xml", "x.npy", "y.npy"))
    ovbridge.export(model, (x,), file, precision="int8", calibration=noise(2, 16, 64), max_error=float("inf"))
    numpy.save(given, x)
    run_python(LOADED, file, given, result, ONEDNN_MAX_CPU_ISA="AVX2")
    assert error(torch.from_numpy(numpy.load(result)), ovbridge.load(file)(x)) < 1e-3


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections, self.last = nn.ModuleList(nn.Linear(64, 64) for _ in range(3)), nn.Linear(64, 64)

    def forward(self, x, mask):
        heads = (layer(x).unflatten(2, (4, 16)).transpose(1, 2) for layer in self.projections)
        return self.last(nn.functional.scaled_dot_product_attention(*heads, mask).transpose(1, 2).flatten(2))


def test_a_mask_of_the_lowest_float_keeps_its_effect_without_vnni(tmp_path):
    attention, x = Masked(), torch.randn(2, 16, 64)

    def model(x):
        return attention(x, (x[:, None, :, :16] < -1) * torch.finfo(torch.float32).min)

    file, given, result = (tmp_path / name for name in ("m.xml", "x.npy", "y.npy"))
    ovbridge.export(model, (x,), file, precision="int8", calibration=noise(2, 16, 64))
    numpy.save(given, x)
    run_python(LOADED, file, given, result, ONEDNN_MAX_CPU_ISA="AVX2")
    assert_approximates(torch.from_numpy(numpy.load(result)), model(x))


def test_arithmetic_on_a_boolean_input(tmp_path):
    attention, file = Masked(), tmp_path / "m.xml"

    def model(x, seen):
        return attention(x, (1 - seen.float()) * -1e4)

    first, later, *data = [(x, torch.rand(2, 1, 16, 16) > 0.3) for x in noise(2, 16, 64, count=18)]
    ovbridge.export(model, first, file, precision="int8", calibration=data)
    assert_approximates(ovbridge.load(file)(*later), model(*later))
