"""Checks that the tests of the neural network lowerings share."""

from collections import Counter
from xml.etree import ElementTree

import torch
from support import assert_agrees, replay, warm_up
from torch import nn
from torch.utils._pytree import tree_leaves

import ovbridge


class Lambda(nn.Module):
    """A function of some modules and then of its inputs."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def last_graph(folder):
    """The text of the last network that was compiled with this `dump_dir`."""
    return max(folder.rglob("*rewritten*.xml")).read_text()


def _made(inputs):
    return [torch.randn(x) if isinstance(x, tuple) else x() if callable(x) else x for x in inputs]


@torch.no_grad()
def replayed(model, *inputs, then=(), **options):
    """Compares replays on new values, and on each of `then`, with eager.

    An input is a shape, a function that makes a tensor, or a tensor.
    """
    fast = ovbridge.compile(model, fallback=False, **options)
    warm_up(fast, *_made(inputs))
    for case in (inputs, *then):
        arguments = _made(case)
        assert_agrees(replay(fast, *arguments), model(*arguments))
    return fast


@torch.no_grad()
def exported_layers(model, folder, *inputs, then=(), **options):
    """Counts the types of the layers that compute in the model's IR, once that is seen to equal eager."""
    path = folder / "model.xml"
    ovbridge.export(model, tuple(_made(inputs)), path, overwrite=True, **options)
    loaded = ovbridge.load(path)
    for case in (inputs, *then):
        arguments = _made(case)
        outputs = loaded(*arguments)
        assert_agrees(list(outputs) if isinstance(outputs, tuple) else [outputs], tree_leaves(model(*arguments)))
    types = (layer.get("type") for layer in ElementTree.parse(path).iterfind("layers/layer"))
    return Counter(kind for kind in types if kind not in {"Parameter", "Const", "Result"})
