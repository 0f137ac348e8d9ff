"""`export` writes a file that computes what the model does, or says why no file can."""

import collections
import copy
import random
import re
from xml.etree import ElementTree

import pytest
import torch
from support import assert_agrees, assert_differ, randomise
from torch import nn

import ovbridge


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.xml"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(inplace=True))
        self.head = nn.Linear(3, 4)

    def forward(self, image, shift=None, *, scale=1.0):
        features = (self.body(image) + image).mean((2, 3))
        logits = self.head(features) * scale
        return {"logits": logits if shift is None else logits + shift, "features": features}


def exported(model, examples, path, **options):
    ovbridge.export(model, examples, path, **options)
    return ovbridge.load(path)


def by_name(loaded, outputs):
    return {port.name: outputs[port.name] for port in loaded.outputs}


def names(ports):
    return [port.name for port in ports]


def test_the_file_agrees_with_eager_on_new_inputs(path):
    model, traced, fresh = randomise(Block()), torch.randn(2, 3, 8, 8), torch.randn(2, 3, 8, 8) + 1
    loaded = exported(model, (traced,), path)
    assert_differ(model(traced), model(fresh))
    assert_agrees(by_name(loaded, loaded(fresh)), model(fresh))


def test_inputs_outputs_and_layers_are_named(path):
    loaded = exported(randomise(Block()), (torch.randn(1, 3, 8, 8), torch.randn(4)), path)
    assert names(loaded.inputs) == ["image", "shift"]
    assert names(loaded.outputs) == ["logits", "features"]
    layers = {layer.get("type"): layer.get("name") for layer in ElementTree.parse(path).iter("layer")}
    assert "body.0" in layers["Convolution"] and "head" in layers["MatMul"]


def test_examples_may_be_any_mapping(path):
    model, image, shift = randomise(Block()), torch.randn(1, 3, 8, 8), torch.randn(4)
    loaded = exported(model, collections.UserDict(shift=shift * 2, scale=3.0, image=image * 2), path)
    assert_agrees(by_name(loaded, loaded(image=image, shift=shift)), model(image, shift, scale=3.0))
    assert_agrees(by_name(loaded, loaded(image, shift)), model(image, shift, scale=3.0))


def test_nested_arguments_and_results(path):
    loaded = exported(
        lambda pair: (pair["a"] + 1, [pair["b"][0] * 2]), ({"a": torch.ones(2), "b": [torch.ones(3)]},), path
    )
    assert names(loaded.inputs) == ["pair.a", "pair.b.0"]
    assert names(loaded.outputs) == ["output.0", "output.1.0"]


def test_repeated_tensors_get_ports_of_their_own(path):
    x, a, b = torch.randn(3, 2)
    loaded = exported(lambda a, b: (a, (c := a - b), c), (x, x), path)
    assert_agrees(tuple(loaded(a, b)), (a, a - b, a - b))


def test_a_compiled_model_exports_too(path):
    model, x = nn.Linear(3, 2).eval(), torch.randn(4, 3)
    assert_agrees(exported(ovbridge.compile(model), (x * 2,), path)(x), model(x))


def test_hooks_are_part_of_the_model(path):
    model, x = nn.Sequential(nn.Linear(3, 2)).eval(), torch.randn(4, 3)
    model[0].register_forward_hook(lambda module, args, output: output * 3)
    model.register_forward_pre_hook(lambda module, args: (args[0] + 1,))
    assert_agrees(exported(model, (x * 2,), path)(x), model(x))


def test_full_precision_survives_the_file(path):
    model, x = nn.Linear(64, 64, bias=False), torch.full((1, 64), 1 + 2**-12)
    nn.init.eye_(model.weight)
    assert torch.equal(exported(model, (torch.randn(1, 64),), path)(x), x)


def test_the_model_and_the_examples_stay_as_they_are(path):
    class Untidy(nn.Module):
        def forward(self, x, notes):
            self.last = x.mul_(2)
            notes.append("called")
            return x + 1

    model, x, notes = Untidy(), torch.ones(3), []
    loaded = exported(model, (x, notes), path)
    assert torch.equal(x, torch.ones(3)) and not notes and not hasattr(model, "last") and model.training
    assert_agrees(loaded(torch.arange(3.0)), torch.tensor([1.0, 3.0, 5.0]))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total = self.total + x
        return self.total


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.BatchNorm1d(3), "keeps no state"),
        (Accumulator(), "replaces total"),
        (nn.Sequential(nn.Dropout()), r"module 0 \(Dropout\)"),
    ],
)
def test_a_refusal_leaves_no_trace(path, model, message):
    x = torch.randn(4, 3)
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with pytest.raises(ovbridge.UnsupportedOpError, match=message):
        ovbridge.export(model, (x,), path)
    assert_agrees(model.state_dict(), state, tolerance=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * 2 if x.sum() > 0 else -x, "reads a value"),
        (lambda x: x * x.sum().item(), "reads a float"),
        (lambda x: x * random.random(), "random"),
        (lambda x: torch.linalg.inv(x), "aten::linalg_inv_ex"),
    ],
)
def test_what_a_file_cannot_do_is_refused(path, function, message):
    with pytest.raises(ovbridge.UnsupportedOpError, match=message):
        ovbridge.export(function, (torch.randn(3, 3),), path)


class Stubborn(nn.Module):
    def __init__(self, compute):
        super().__init__()
        self.compute = compute

    def forward(self, x):
        return self.compute(x)


@pytest.mark.parametrize("with_host_code", [False, True])
def test_every_obstacle_is_listed(path, with_host_code):
    steps = [torch.linalg.inv] * 22 + [lambda x: x * 2 if x.sum() > 0 else -x]
    if with_host_code:
        steps += [lambda x: x * x.sum().item(), lambda x: x + len(x.numpy()), lambda x: x * x.max().item(), *steps[-2:]]
    with pytest.raises(ovbridge.UnsupportedOpError) as refusal:
        ovbridge.export(nn.Sequential(*map(Stubborn, steps)), (torch.randn(3, 3),), path)
    assert set(re.findall(r"in module (\d+)", str(refusal.value))) == set(map(str, range(len(steps))))


@pytest.mark.parametrize(
    "layer", [nn.Dropout(0.1), nn.BatchNorm1d(4), nn.RReLU(), nn.GRU(4, 4, 2, dropout=0.5)], ids=str
)
def test_train_mode_is_refused_where_it_matters(path, layer):
    with pytest.raises(ovbridge.UnsupportedOpError, match=r"eval\(\)"):
        ovbridge.export(layer, (torch.randn(3, 4),), path)


def test_train_mode_and_gradients_are_no_obstacle_elsewhere(path):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout(0.0)), torch.randn(3, 4)
    assert_agrees(exported(model, (torch.randn(3, 4, requires_grad=True),), path)(x), model(x))
    assert model.training and torch.is_grad_enabled()


def test_torchscript_is_left_to_pytorch(tmp_path):
    with pytest.raises(ovbridge.InvalidArgumentError, match=r"torch\.jit\.trace"):
        ovbridge.export(torch.neg, (torch.ones(2),), tmp_path / "model.pt")


def test_one_file_serves_the_declared_sizes(path):
    model = randomise(Block())
    dynamic = {"image": {0: (1, 8), -2: (4, 32), -1: (4, 32)}}
    loaded = exported(model, (torch.randn(1, 3, 8, 8),), path, dynamic=dynamic)
    for shape in [(1, 3, 4, 4), (8, 3, 5, 32)]:
        x = torch.randn(shape)
        assert_agrees(by_name(loaded, loaded(x)), model(x))
    with pytest.raises(ovbridge.InvalidArgumentError, match="image"):
        loaded(torch.randn(9, 3, 8, 8))


@pytest.mark.parametrize(
    ("model", "culprit"),
    [
        (nn.Sequential(nn.Flatten(), nn.Linear(12, 2)), r"aten::linear in module 1\b"),
        (lambda x: x + torch.ones(4, 3), "aten::add"),
        (lambda x: x * 2 if x.shape[1] > 2 else -x, r"line \d+ of test_export.py"),
    ],
)
def test_a_pinned_size_is_named_with_its_cause(path, model, culprit):
    with pytest.raises(ovbridge.UnsupportedOpError, match=rf"(?s){culprit}.*pins size 1 of `(x|input)`"):
        ovbridge.export(model, (torch.randn(2, 4, 3),), path, dynamic={0: {0: (1, 8), 1: (1, 8)}})


def test_a_branch_on_two_sizes_is_not_frozen(path):
    def function(x):
        return x * 2 if x.shape[0] * x.shape[1] < 40 else -x

    with pytest.raises(ovbridge.UnsupportedOpError, match="pins size"):
        ovbridge.export(function, (torch.ones(2, 3),), path, dynamic={0: {0: (1, 8), 1: (1, 9)}})


def test_sizes_that_the_code_compares_stay_equal(path):
    def function(a, b):
        return a.sum() + b.sum() if a.shape[0] <= b.shape[0] else a.sum() - b.sum()

    loaded = exported(function, (torch.ones(3), torch.ones(3)), path, dynamic={0: {0: (1, 8)}, 1: {0: (1, 8)}})
    a, b = torch.rand(2, 5)
    assert_agrees(loaded(a, b), function(a, b))
    with pytest.raises(ovbridge.InvalidArgumentError, match="`b`"):
        loaded(a, b[:2])


@pytest.mark.parametrize(
    ("model", "examples", "options", "message"),
    [
        ("relu", (torch.ones(2),), {}, "to export, but found str"),
        (torch.relu, torch.ones(2), {}, r"Write \(x,\)"),
        (torch.relu, (torch.ones(2).to_sparse(),), {}, "layout torch.sparse_coo"),
        (torch.relu, (torch.ones(2),), {"dynamics": {}}, "dynamic"),
        (nn.ReLU(), (torch.ones(2),), {"dynamic": {"x": {0: (1, 4)}}}, "the tensor inputs are: input"),
        (nn.ReLU(), (torch.ones(9),), {"dynamic": {0: {0: (1, 4)}}}, "from 1 to 4"),
    ],
)
def test_wrong_arguments(path, model, examples, options, message):
    with pytest.raises(ovbridge.InvalidArgumentError, match=message):
        ovbridge.export(model, examples, path, **options)


def test_the_models_own_error_passes_through(path):
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        ovbridge.export(nn.Linear(3, 2), (torch.ones(1, 4),), path)
