"""Rows that nothing reads in the end are not computed."""

from xml.etree import ElementTree

import pytest
import torch
from layer_checks import Lambda, exported_layers
from support import randomise
from torch import nn

DYNAMIC = {"dynamic": {0: {0: (1, 8), 1: (4, 32)}}, "then": [[(3, 9, 8)], [(1, 4, 8)]]}


def products_are_narrowed(folder, read, **options):
    block = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
    exported_layers(randomise(Lambda(lambda block, x: read(block(x) + x, x), block)), folder, (2, 7, 8), **options)
    types = [layer.get("type") for layer in ElementTree.parse(folder / "model.xml").iterfind("layers/layer")]
    return "Slice" in types[: types.index("MatMul")]


@pytest.mark.parametrize("options", [{}, DYNAMIC], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    "read",
    [
        lambda y, x: y[:, 0],
        lambda y, x: y[:, -1],
        lambda y, x: y[:, -2:],
        lambda y, x: (y[:, 1:3], x.sin()),
        lambda y, x: (y * x[:, :1] + x[0, 0])[:, -3],
    ],
)
def test_only_the_rows_that_are_read_are_computed(tmp_path, read, options):
    assert products_are_narrowed(tmp_path, read, **options)


@pytest.mark.parametrize(
    "read",
    [
        lambda y, x: (y[:, 0], y),
        lambda y, x: y[:, 0] + y[:, 1],
        lambda y, x: y[..., 0],
        lambda y, x: y.softmax(1)[:, 0],
        lambda y, x: torch.layer_norm(y, (7, 8))[:, 0],
    ],
)
def test_all_rows_are_computed_where_they_matter(tmp_path, read):
    assert not products_are_narrowed(tmp_path, read)
