"""What an exported pair of files holds, and what loading them enforces."""

import shutil
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import torch
from support import assert_agrees
from torch import nn

import ovbridge


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.xml"


def exported(model, examples, path, **options):
    ovbridge.export(model, examples, path, **options)
    return ovbridge.load(path)


def test_layers_have_unique_names_with_their_module_paths(path):
    shared = nn.Linear(4, 4)
    ovbridge.export(nn.Sequential(shared, nn.Tanh(), shared), (torch.randn(1, 4),), path)
    names = [layer.get("name") for layer in ET.parse(path).iter("layer")]
    assert len(names) == len(set(names))
    assert "1/aten::tanh" in names


def test_a_weight_that_is_used_twice_is_stored_once(path):
    shared = nn.Linear(64, 64, bias=False)
    ovbridge.export(nn.Sequential(shared, nn.Tanh(), shared), (torch.randn(1, 64),), path)
    assert path.with_suffix(".bin").stat().st_size < 2 * shared.weight.nbytes


def test_inputs_keep_their_order_even_if_unused(path):
    def function(first, unused, last):
        return last.sin() - first

    model = exported(function, tuple(torch.randn(3, 4)), path)
    assert [port.name for port in model.inputs] == ["first", "unused", "last"]
    inputs = torch.randn(3, 4)
    assert_agrees(model(*inputs), function(*inputs))


@pytest.mark.parametrize("size", [3, 40_000])
def test_outputs_that_are_inputs_constants_or_each_other(path, size):
    constant = torch.randn(size)

    def function(x):
        y = x.sin()
        return {"same": x, "y": y, "again": y, "constant": constant, "total": x.abs().sum(), "positive": x > 0}

    model = exported(function, (torch.randn(size),), path)
    for x in torch.randn(2, size):
        outputs = model(x)
        assert_agrees({name: outputs[name] for name in outputs.names}, function(x))


def test_names_stay_text(path):
    names = ['<a href="x">&amp;', "a,b,,c,", "größe 尺寸", " spaced ", "]]><!--"]
    model = exported(lambda x: {name: x + i for i, name in enumerate(names)}, (torch.randn(2),), path)
    assert [port.name for port in model.outputs] == names


def test_names_that_ir_cannot_hold_are_changed(path):
    model = exported(lambda x: {"x": x + 1, "a\\": x + 2, "a\n": x + 3}, (torch.randn(2),), path)
    assert [port.name for port in model.outputs] == ["x_2", "a_", "a__2"]


@pytest.mark.parametrize("index", [-1, 10, 2**32 + 1])
def test_an_index_out_of_range_is_refused(path, index, no_grad):
    table = nn.Embedding(10, 2)
    model = exported(table, (torch.tensor([1, 2]),), path)
    assert_agrees(model(torch.tensor([9, 0])), table(torch.tensor([9, 0])))
    with pytest.raises(ovbridge.InvalidArgumentError, match=f"between 0 and 9, but found {index}"):
        model(np.array([3, index]))


def test_a_size_out_of_range_is_refused(path):
    model = exported(lambda x: x.sin().sum(1), (torch.randn(4, 3),), path, dynamic={0: {0: (1, 8)}})
    assert model.inputs[0].shape == (-1, 3)
    for x in (torch.randn(1, 3), torch.randn(8, 3)):
        assert_agrees(model(x), x.sin().sum(1))
    with pytest.raises(ovbridge.InvalidArgumentError, match=r"between 1 and 8, but found float32\[9, 3\]"):
        model(torch.randn(9, 3))


def test_the_weights_of_another_export_are_refused(path):
    other = path.with_name("other.xml")
    for target in (path, other):
        ovbridge.export(nn.Linear(4, 4), (torch.randn(1, 4),), target)
    shutil.copy(other.with_suffix(".bin"), path.with_suffix(".bin"))
    with pytest.raises(ovbridge.FileError, match="Expected the weights that were exported with"):
        ovbridge.load(path)


def test_a_failed_export_leaves_earlier_files_whole(path):
    path.write_text("earlier")
    path.with_suffix(".bin").mkdir()
    with pytest.raises(ovbridge.FileError, match=r"Cannot write .*model\.bin: Is a directory"):
        ovbridge.export(nn.Linear(4, 4), (torch.randn(1, 4),), path, overwrite=True)
    assert path.read_text() == "earlier"
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.bin", "model.xml"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ovbridge.FileError, match=r"Cannot write .*absent/model\.xml: No such file"):
        ovbridge.export(nn.Linear(4, 4), (torch.randn(1, 4),), tmp_path / "absent" / "model.xml")


@pytest.mark.parametrize("name", ["model.bin", "model"])
def test_the_path_must_name_a_format(tmp_path, name):
    with pytest.raises(ovbridge.InvalidArgumentError, match=rf"\.xml.*{name}"):
        ovbridge.export(nn.Linear(4, 4), (torch.randn(1, 4),), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_nan_is_refused_or_kept_but_never_lost(path):
    x = torch.tensor([-2, torch.nan, 3])
    with pytest.raises(ovbridge.InvalidArgumentError, match="to be finite"):
        exported(torch.relu, (torch.randn(3),), path)(x)
    assert_agrees(exported(torch.relu, (x.flip(0),), path, overwrite=True)(x), x.relu())
