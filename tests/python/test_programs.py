"""What `torch.export` and TorchScript make, in place of a module."""

import copy
import io

import pytest
import torch
from support import assert_agrees, assert_differ, assert_replays_like_eager, on_openvino, randomise, replay, warm_up
from torch import nn
from torch.export import Dim

import ovbridge

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("ignore")]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2)
        self.head = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())
        self.gain = 2.0

    def forward(self, x, bias):
        y = self.attention(x, x, x)[0] + bias.to(torch.float32)
        return self.head(y.reshape(x.size(0) * x.size(1), -1)) * self.gain


def sample(length=5, batch=3):
    return torch.randn(length, batch, 8), torch.randn(batch, 8)


@pytest.fixture
def model():
    return randomise(Encoder())


def reloaded(module, kind):
    kind.save(module, file := io.BytesIO())
    file.seek(0)
    return kind.load(file)


@pytest.fixture(scope="module")
def exported():
    model, (x, bias), batch = randomise(Encoder()), sample(), Dim("batch", max=16)
    shapes = {"x": {0: Dim.AUTO, 1: batch}, "bias": {0: batch}}
    return model, torch.export.export(model, (x,), {"bias": bias}, dynamic_shapes=shapes)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(lambda program: program, id="fresh"),
        pytest.param(lambda program: reloaded(program, torch.export), id="loaded", marks=pytest.mark.slow),
        pytest.param(lambda program: program.run_decompositions(), id="core ATen", marks=pytest.mark.slow),
    ],
)
def test_a_program_keeps_its_dynamic_sizes(exported, form, tmp_path):
    model, program = exported[0], form(exported[1])
    x, bias = sample()
    fast = warm_up(ovbridge.compile(program, fallback=False), x, bias=bias)
    ovbridge.export(program, None, tmp_path / "model.xml")
    loaded = ovbridge.load(tmp_path / "model.xml")
    for x, bias in [sample(9, 2), sample(2, 16), sample(4, 1)]:
        assert_agrees(replay(fast, x, bias=bias), model(x, bias))
        assert_agrees(loaded(x=x, bias=bias), model(x, bias))
    assert fast.report().compiles == 1
    x, bias = sample(3, 17)
    with pytest.raises(AssertionError, match="<= 16"):
        fast(x, bias=bias)
    with pytest.raises(ovbridge.InvalidArgumentError, match="16"):
        loaded(x=x, bias=bias)


def test_a_program_exports_on_other_examples_and_fixed_sizes(exported, tmp_path):
    model, program = exported
    ovbridge.export(program, sample(4, 2), tmp_path / "model.xml", dynamic={})
    loaded, args = ovbridge.load(tmp_path / "model.xml"), sample(4, 2)
    assert_agrees(loaded(*args), model(*args))
    with pytest.raises(ovbridge.InvalidArgumentError):
        loaded(*sample(5, 2))


def test_a_programs_report_has_module_paths(exported):
    x, bias = sample()
    fast = warm_up(on_openvino(exported[1], disabled_ops=["tanh"], dynamic={}), x, bias=bias)
    assert [each.module for each in fast.report().fell_back] == ["head.2"]


def test_a_program_with_a_derived_size_compiles_and_can_be_copied():
    class Sum(nn.Module):
        def forward(self, x, y):
            return x.flatten() + y

    rows, args = Dim("rows", max=64), (torch.randn(3, 2), torch.randn(6))
    program = torch.export.export(Sum(), args, dynamic_shapes=({0: rows}, {0: 2 * rows}))
    fast, others = copy.deepcopy(ovbridge.compile(program, fallback=False)), (torch.randn(5, 2), torch.randn(10))
    assert_agrees(replay(warm_up(fast, *args), *others), Sum()(*others))


def test_a_program_branches_and_writes_its_buffers():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.count = nn.Buffer(torch.zeros(()))

        def forward(self, x):
            self.count.add_(1)
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * self.count

    fast, twin = ovbridge.compile(torch.export.export(Counter(), (torch.ones(3),)), fallback=False), Counter()
    for call, sign in enumerate([1, 1, -1, -1, 1, -1]):
        x = torch.rand(3) * sign
        twin.count += 1
        assert_agrees(replay(fast, x) if call > 3 else fast(x), (x.sin() if sign > 0 else x.cos()) * twin.count)
    assert fast.count == 6


SCRIPTS = {
    "scripted": torch.jit.script,
    "traced": lambda model: torch.jit.trace(model, sample()),
    "loaded": lambda model: reloaded(torch.jit.trace(model, sample()), torch.jit),
    "frozen": lambda model: torch.jit.freeze(torch.jit.script(model)),
}


@pytest.mark.parametrize("form", SCRIPTS)
def test_torchscript_compiles_and_exports(model, form, tmp_path):
    script = SCRIPTS[form](model)
    for _ in range(3):
        script(*sample())  # Its executor optimises it.
    assert_replays_like_eager(script, sample, fallback=False)

    dynamic = {"x": {0: (2, 64), 1: (2, 16)}, "bias": {0: (2, 16)}}
    fast = warm_up(ovbridge.compile(script, dynamic=dynamic, fallback=False), *sample())
    ovbridge.export(script, sample(), tmp_path / "model.xml", dynamic=dynamic)
    x, bias = sample(11, 7)
    assert_agrees(replay(fast, x, bias), model(x, bias))
    assert_agrees(ovbridge.load(tmp_path / "model.xml")(x=x, bias=bias), model(x, bias))


CHANGES = {
    "weight": lambda script: script.attention.in_proj_weight.mul_(2),
    "new weight": lambda script: setattr(script.attention, "in_proj_weight", nn.Parameter(torch.randn(24, 8))),
    "attribute": lambda script: setattr(script, "gain", 3.0),
    "mode": lambda script: getattr(script.head, "1").train(),
    "child": lambda script: setattr(script, "head", torch.jit.script(randomise(Encoder()).head)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_torchscript_is_noticed(model, change):
    script, args = torch.jit.script(model), sample()
    fast = warm_up(on_openvino(script), *args)
    before = script(*args)
    CHANGES[change](script)
    assert_differ(before, script(*args))
    assert_agrees(fast(*args), script(*args))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4)

    def forward(self, x, shift: float = 1.0):
        y = self.lstm(x)[0] * torch.tensor([1.0, 2.0, 3.0, 4.0])
        return {"y": y + shift} if bool(x.abs().sum() > 0) else {"y": y}


def test_torchscript_inside_python_is_taken_in(tmp_path):
    script = torch.jit.script(Recurrent().eval())
    fast = assert_replays_like_eager(
        lambda x: script(x * 2, shift=3.0), lambda: (torch.randn(3, 1, 4),), fallback=False
    )
    assert "aten::lstm" in fast.report().ran_on_openvino
    linear, x = torch.jit.script(nn.Linear(4, 4)), torch.randn(2, 4)
    ovbridge.export(lambda x: linear(x).relu(), (torch.randn(2, 4),), tmp_path / "model.xml")
    assert_agrees(ovbridge.load(tmp_path / "model.xml")(x), linear(x).relu())


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def test_torchscript_with_host_state_stays_in_pytorch(tmp_path):
    fast = on_openvino(torch.jit.script(Stateful()))
    assert [fast(torch.ones(())).item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    with pytest.raises(ovbridge.UnsupportedOpError, match="prim::SetAttr"):
        ovbridge.export(script := torch.jit.script(Stateful()), (torch.ones(2),), tmp_path / "model.xml")
    assert script.calls == 0
