"""The `ovbridge` command. Every model is local or untrained, so nothing is downloaded."""

import json
import re

import ir_files
import numpy as np
import onnxruntime
import pytest
import torch
from processes import run_python
from support import assert_agrees, assert_differ, randomise
from torch import nn

import ovbridge
from ovbridge._cli import main

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("ignore:`torch.jit")]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives its output, or its messages if it is to fail."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        try:
            found = main([*map(str, arguments)])
        except SystemExit as refusal:
            found = refusal.code
        out, err = capsys.readouterr()
        assert found == status, out + err
        return out + err if status else out

    return run


def network():
    return randomise(nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()))


def assert_file_agrees(path, model, *sizes):
    first, second = torch.randn(sizes), 3 * torch.randn(sizes)
    assert_differ(model(first), model(second))
    assert_agrees(ovbridge.load(path)(second), model(second))


def test_doctor_finds_the_libraries_and_the_cpu(run):
    out = run("doctor")
    assert re.search(r"ok +OpenVINO +20\d\d\.\d.* from .*libopenvino_c", out) and re.search(r"ok +CPU .*FP32", out)
    assert re.search(rf"ok +torch +{torch.__version__[:4]}", out)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("OVBRIDGE_THREDS", "2", "The nearest is OVBRIDGE_THREADS"),
        ("OVBRIDGE_THREADS", "[b]many", r'whole number.*found "\[b\]many"'),
        ("OVBRIDGE_DEVICE", "TPU", "Expected the device TPU"),
        ("OVBRIDGE_CACHE_DIR", f"{__file__}/cache", "a folder that can be written"),
    ],
)
def test_doctor_names_a_wrong_setting(run, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    out = run("doctor", status=1)
    assert re.search(f"FAIL.*{message}", out) and "Problems: 1" in out


def test_the_commands_for_files_need_no_pytorch(tmp_path):
    script = """
        import runpy, sys
        sys.modules["torch"] = None
        sys.stderr, path = sys.stdout, sys.argv[1]
        for command in ["doctor"], ["inspect", path], ["bench", path, "--seconds=0.01"], ["export", "a.pt2", path]:
            sys.argv[1:] = command
            try:
                runpy.run_module("ovbridge")
            except SystemExit as end:
                print("status", end.code)
    """
    out = run_python(script, path := ir_files.doubling(tmp_path, [2]))
    assert re.findall(r"status (\d)", out) == ["0", "0", "0", "1"] and "Install ovbridge[torch]" in out
    out = run_python(script, path, OVBRIDGE_OPENVINO=tmp_path)
    assert re.search(r"FAIL +OpenVINO +Expected OpenVINO's library", out) and "status 0" not in out


def test_a_pt2_file_keeps_its_dynamic_sizes(run):
    model, batch = network(), torch.export.Dim("batch", max=8)
    torch.export.save(torch.export.export(model, (torch.randn(2, 3, 9, 9),), dynamic_shapes=[{0: batch}]), "é 1.pt2")
    run("export", "é 1.pt2", "model.xml")
    assert_file_agrees("model.xml", model, 5, 3, 9, 9)
    assert "exists" in run("export", "é 1.pt2", "model.xml", status=1)
    run("export", "é 1.pt2", "model.xml", "--overwrite", "-o", """metadata={"labels": "[red]a\\nb"}""")
    out = run("inspect", "model.xml")
    assert re.search(r"input +input +float32 +1\.\.8 x 3 x 9 x 9", out) and re.search(r"Convolution +1", out)
    assert re.search(r"labels +\[red\]a, b", out)
    assert json.loads(run("bench", "é 1.pt2", "--seconds=0.01", "--json"))["error"] < 1e-4


def test_torchscript_exports_in_each_format(run):
    torch.jit.script(model := network()).save("model.pt")
    for output in ("model.xml", "model.blob", "model.onnx"):
        run("export", "model.pt", output, "--input", "1..4X3, 9,9")
    assert_file_agrees("model.xml", model, 3, 3, 9, 9)
    assert_file_agrees("model.blob", model, 3, 3, 9, 9)
    session, x = onnxruntime.InferenceSession("model.onnx"), torch.randn(3, 3, 9, 9)
    assert_agrees(torch.from_numpy(*session.run(None, {session.get_inputs()[0].name: x.numpy()})), model(x))


def test_a_torchvision_model_takes_a_state_dict(run):
    import torchvision

    torch.save((model := randomise(torchvision.models.squeezenet1_1())).state_dict(), "weights.pth")
    run("export", "torchvision:squeezenet1_1", "model.xml", "--weights", "weights.pth", "-i", "1x3x48x48")
    assert_file_agrees("model.xml", model, 1, 3, 48, 48)
    assert "pass it as --weights" in run("export", "weights.pth", "other.xml", status=1)


def test_a_timm_model_by_folder_and_by_name(run):
    import timm

    model = randomise(timm.create_model("test_resnet"))
    timm.models.save_for_hf(model, "folder", safe_serialization=True)
    run("export", "folder", "model.xml")
    assert_file_agrees("model.xml", model, 1, *model.pretrained_cfg["input_size"])
    out = run("inspect", "timm:test_resnet", "--untrained", "--profile", "--report", "report.json", "-i", "1x3x64x64")
    assert "20 replays" in out and "Nothing fell back" in out
    with open("report.json") as file:
        assert json.load(file)["seconds_by_module"]["layer1"] > 0


def test_a_transformers_folder_exports_for_any_batch_and_length(run):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=50, initializer_range=0.5, id2label={0: "no", 1: "yes"}, **sizes)
    (model := randomise(transformers.BertForSequenceClassification(config))).save_pretrained("folder")
    run("export", "folder", "model.xml")
    tokens = {"input_ids": torch.randint(50, (3, 7)), "attention_mask": torch.ones(3, 7).long().tril(3)}
    tokens["token_type_ids"] = torch.randint(2, (3, 7))
    loaded = ovbridge.load("model.xml")
    assert_agrees(loaded(**tokens), model(**tokens).logits)
    assert loaded.metadata == {"labels": "no\nyes"}
    assert "input_ids=1x22:int64" in run("bench", "model.xml", "--seconds=0.01")
    assert "attention_mask=2x9:int64" in run("bench", "model.xml", "--seconds=0.01", "-i", "input_ids=2x9")


def test_bench_of_a_file(run, tmp_path):
    path = ir_files.doubling(tmp_path, ["?", 4])
    flags = "-i", "x=3x4", "--seconds=0.02", "--callers=2", "-o", "optimize-for=throughput", "--json"
    results = json.loads(run("bench", path, *flags))
    assert results["inputs"] == ["x=3x4:float32"]
    assert 0 < results["ovbridge"]["median_ms"] <= results["ovbridge"]["p99_ms"]
    assert "`x` to be float32[?, 4]" in run("bench", path, "-i", "3x5", status=1)
    assert "one of the inputs x=" in run("bench", path, "-i", "y=3x4", status=1)


def test_bench_of_a_model_compares_with_eager(run):
    torch.jit.script(network()).save("model.pt")
    out = run("bench", "model.pt", "-i", "1x3x64x64", "--seconds=0.01")
    assert re.search(r"times the speed of eager. Ops on OpenVINO: [1-9]\d*. Fallbacks: 0.", out)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.pt"], 1, "found nothing at missing.pt"),
        (["torchvision:no_such_net", "--untrained"], 1, "no_such_net"),
        (["."], 1, "config.json"),
        (["model.pt"], 1, "Expected --input"),
        (["model.pt", "-i", "1x5x9x9"], 1, "The model fails on 1x5x9x9:float32"),
        (["model.pt", "-i", "1x3x9x9", "--untrained"], 1, "holds its own weights"),
        (["model.pt", "-i", "1x3x9x9", "-o", "treads=2"], 1, "The options are"),
        (["model.pt", "-i", "1x3x9x9", "--calibration", "model.npz"], 1, "numpy.savez"),
        (["model.pt", "-i", "999999999999x999999999999"], 1, "Cannot make the input"),
        (["model.pt", "-i", "8..1x3"], 2, "expected sizes"),
        (["model.pt", "-i", "1x3:real"], 2, "one of the dtypes"),
    ],
)
def test_a_wrong_export_says_why_and_writes_nothing(run, tmp_path, arguments, status, message):
    torch.jit.script(network()).save("model.pt")
    assert message in run("export", *arguments, "out.xml", status=status)
    assert [path.name for path in tmp_path.iterdir()] == ["model.pt"]


def test_calibration_comes_from_a_file(run):
    torch.jit.script(model := network()).save("model.pt")
    np.savez("data.npz", (data := torch.randn(16, 3, 16, 16)).numpy())
    run("export", "model.pt", "model.xml", "-i", "1x3x16x16", "--precision=int8", "--calibration=data.npz")
    assert "FakeQuantize" in run("inspect", "model.xml")
    assert_agrees(ovbridge.load("model.xml")(data[:1]), model(data[:1]), tolerance=0.05)
