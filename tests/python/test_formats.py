"""The rules that hold for every format: names, metadata, f16 weights, checks, and files that are whole or absent."""

import os

import pytest
import torch
from processes import run_python
from support import assert_agrees, assert_differ, randomise
from torch import nn

import ovbridge


@pytest.fixture(params=[".xml", ".blob"])
def path(request, tmp_path):
    folder = tmp_path / "größe 尺寸"
    folder.mkdir()
    return folder / f"my modèle{request.param}"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def network():
    return randomise(nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.Tanh(), nn.Conv2d(32, 64, 3)))


def test_names_sizes_and_metadata_come_back(path):
    model, metadata = network(), {"labels": 'cat\r\n<dog> & "größe"\n\x01', "": "", "a b": "尺寸"}
    ovbridge.export(model, (torch.randn(2, 3, 8, 8),), path, dynamic={0: {0: (1, 4)}}, metadata=metadata)
    loaded = ovbridge.load(path)
    assert loaded.metadata == metadata
    ports = [(port.name, port.shape) for port in loaded.inputs + loaded.outputs]
    assert ports == [("input", (-1, 3, 8, 8)), ("output", (-1, 64, 4, 4))]
    x = torch.randn(3, 3, 8, 8)
    assert_agrees(loaded(x), model(x))
    with pytest.raises(ovbridge.InvalidArgumentError, match="between 1 and 4"):
        loaded(torch.randn(5, 3, 8, 8))


def test_nothing_is_overwritten_unless_asked(path):
    first, second, x = nn.Linear(4, 4), nn.Linear(4, 4), torch.randn(1, 4)
    ovbridge.export(first, (x,), path)
    before = contents(path.parent)
    with pytest.raises(ovbridge.FileError, match=r"the file exists.*overwrite"):
        ovbridge.export(second, (x,), path)
    assert contents(path.parent) == before
    path.chmod(0o600)
    ovbridge.export(second, (x,), path, overwrite=True)
    assert_differ(first(x), second(x))
    assert_agrees(ovbridge.load(path)(x), second(x))
    assert contents(path.parent).keys() == before.keys() and path.stat().st_mode & 0o777 == 0o600


def test_a_companion_is_not_overwritten_either(tmp_path):
    (tmp_path / "model.bin").write_text("a checkpoint")
    with pytest.raises(ovbridge.FileError, match=r"model\.bin: the file exists"):
        ovbridge.export(nn.Linear(4, 4), (torch.randn(1, 4),), tmp_path / "model.xml")
    assert contents(tmp_path) == {"model.bin": b"a checkpoint"}


def test_a_write_that_runs_out_of_room_leaves_the_earlier_files(tmp_path):
    script = """
        import resource, sys, torch, ovbridge
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        for path in sys.argv[1:]:
            try:
                ovbridge.export(torch.nn.Linear(256, 256), (torch.ones(1, 256),), path, overwrite=True)
            except ovbridge.Error:
                print("refused")
    """
    paths = [tmp_path / f"model{extension}" for extension in (".xml", ".blob", ".onnx")]
    for path in paths:
        ovbridge.export(nn.Linear(4, 4), (torch.ones(1, 4),), path)
    before = contents(tmp_path)
    assert run_python(script, *paths).split() == ["refused"] * len(paths)
    assert contents(tmp_path) == before


def test_a_bare_file_name_is_in_the_working_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    ovbridge.export(torch.neg, (torch.ones(2),), path.name.upper())
    assert_agrees(ovbridge.load(path.name.upper())(torch.arange(2.0)), -torch.arange(2.0))
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_f16_weights_are_rounded_as_pytorch_does_in_half_the_space(tmp_path):
    table, rows = nn.Embedding(512, 64), torch.arange(512)
    with torch.no_grad():
        table.weight *= 2.0 ** torch.randint(-28, 10, (512, 64))
    for name, halved in (("full", False), ("half", True)):
        ovbridge.export(table, (rows,), tmp_path / f"{name}.xml", f16_weights=halved)
    assert (tmp_path / "half.bin").stat().st_size < 0.51 * (tmp_path / "full.bin").stat().st_size
    assert torch.equal(ovbridge.load(tmp_path / "half.xml")(rows), table.weight.half().float())


def test_f16_weights_keep_float32_arithmetic_and_what_f16_cannot_hold(path):
    model = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(3)))
    for layer, scale in zip(model, (2.0**-30, 1, 2.0**30), strict=True):
        layer.weight.data = scale * torch.eye(64)
    ovbridge.export(model, (torch.randn(1, 64),), path, f16_weights=True)
    x = torch.full((1, 64), 1 + 2**-12)
    assert torch.equal(ovbridge.load(path)(x), x)


def test_f16_weights_that_spoil_the_result_are_refused(path):
    model, x = nn.Linear(64, 2, bias=False), torch.tensor([[1.0, -1.0] * 32])
    model.weight.data = 1 + 2**-12 * x.expand(2, 64)
    with pytest.raises(ovbridge.UnsupportedOpError, match="without f16_weights"):
        ovbridge.export(model, (x,), path, f16_weights=True)
    assert not contents(path.parent)


@pytest.mark.parametrize("options", [{}, {"dynamic": {0: {0: (1, 8)}}}], ids=["static", "dynamic"])
def test_a_computed_index_out_of_range_is_an_error(path, options):
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(10, 2)

        def forward(self, ids):
            return self.table(2 * ids + 1)

    model = Shifted()
    ovbridge.export(model, (torch.tensor([1, 2]),), path, **options)
    loaded = ovbridge.load(path)
    with pytest.raises(ovbridge.InvalidArgumentError, match="out of range, at aten::embedding in module table"):
        loaded(torch.tensor([0, 5]))
    assert_agrees(loaded(torch.tensor([4, 0])), model(torch.tensor([4, 0])))


def test_ties_are_no_error(path):
    ovbridge.export(lambda x: tuple(x.topk(2)), (torch.arange(4.0),), path)
    values, indices = ovbridge.load(path)(torch.tensor([1.0, 3.0, 0.0, 3.0]))
    assert values.tolist() == [3, 3] and sorted(indices.tolist()) == [1, 3]
