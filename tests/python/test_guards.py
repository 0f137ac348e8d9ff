"""Whatever changes between calls, the next call gives eager's answer."""

import contextvars
import ctypes
import functools
import os
import sys
import threading
import types

import numpy
import pytest
import torch
from support import assert_agrees, assert_differ, on_openvino, randomise, replay, warm_up
from torch import nn

from ovbridge._torch import guard

pytestmark = pytest.mark.usefixtures("no_grad")

GAIN = 1.0
settings = types.ModuleType("settings")


class Block(nn.Module):
    bias = 0.0

    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.activation = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LeakyReLU(0.1)
        self.options = types.SimpleNamespace(gains=[1.0, 2.0], table={"shift": 0.0}, array=numpy.ones(2), ids={1})
        self.unregistered = [nn.Linear(4, 4)]
        self.plain = torch.ones(4)

    def forward(self, x):
        options = self.options
        x = self.activation(self.norm(self.linear(x))) + self.unregistered[0](x) * self.plain
        x = x * sum(options.gains) * max(options.ids) * float(options.array.sum()) + options.table["shift"]
        return x * GAIN * settings.factor + self.bias


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(settings, "factor", 1.0, raising=False)
    return randomise(Block())


def optimizer_step(m, _):
    m.linear.weight.grad = torch.ones(4, 4)
    torch.optim.SGD([m.linear.weight], lr=0.5).step()


def write_through_numpy(m, _):
    m.linear.weight.detach().numpy()[:] += 1


def swap_tensors(m, _):
    torch.utils.swap_tensors(m.linear.weight, nn.Parameter(torch.randn(4, 4)))


CHANGES = {
    "optimizer step": optimizer_step,
    "load_state_dict": lambda m, _: m.load_state_dict(randomise(Block()).state_dict()),
    "load_state_dict by assignment": lambda m, _: m.load_state_dict(randomise(Block()).state_dict(), assign=True),
    "write to .data": lambda m, _: m.linear.weight.data.mul_(2),
    "write to a view": lambda m, _: m.state_dict()["linear.weight"][1].add_(1),
    "write through NumPy": write_through_numpy,
    "new .data": lambda m, _: setattr(m.linear.weight, "data", torch.randn(4, 4)),
    "transposed .data": lambda m, _: setattr(m.linear.weight, "data", m.linear.weight.data.t()),
    ".data of another weight": lambda m, _: setattr(m.linear.weight, "data", m.unregistered[0].weight.data),
    "swap_tensors": swap_tensors,
    "new parameter": lambda m, _: setattr(m.linear, "weight", nn.Parameter(torch.randn(4, 4))),
    "removed parameter": lambda m, _: setattr(m.linear, "bias", None),
    "buffer": lambda m, _: m.norm.running_var.mul_(3),
    "plain tensor": lambda m, _: m.plain.neg_(),
    "new submodule": lambda m, _: setattr(m, "activation", nn.Tanh()),
    "class of a submodule": lambda m, _: setattr(m.activation, "__class__", nn.Tanh),
    "train": lambda m, _: m.train(),
    "attribute of a submodule": lambda m, _: setattr(m.activation, "negative_slope", 0.9),
    "list item": lambda m, _: m.options.gains.__setitem__(0, 5.0),
    "list length": lambda m, _: m.options.gains.append(4.0),
    "set member": lambda m, _: m.options.ids.symmetric_difference_update({1, 2}),
    "dict item": lambda m, _: m.options.table.update(shift=3.0),
    "NumPy array": lambda m, _: m.options.array.fill(3),
    "unregistered layer": lambda m, _: m.unregistered[0].weight.mul_(3),
    "attribute that hides the class's": lambda m, _: setattr(m, "bias", 2.0),
    "class attribute": lambda _, patch: patch.setattr(Block, "bias", 2.0),
    "method": lambda _, patch: patch.setattr(nn.LeakyReLU, "forward", lambda self, x: x * 3),
    "function of PyTorch": lambda _, patch: patch.setattr(nn.functional, "leaky_relu", lambda x, *_: x * 3),
    "global": lambda _, patch: patch.setattr(sys.modules[__name__], "GAIN", 2.0),
    "member of another module": lambda _, patch: patch.setattr(settings, "factor", 2.0),
    "forward of a submodule": lambda m, _: setattr(m.activation, "forward", torch.sin),
    "parametrization": lambda m, _: nn.utils.parametrize.register_parametrization(m.linear, "weight", nn.Sigmoid()),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_followed(model, monkeypatch, name):
    fast, x = on_openvino(model), torch.randn(3, 4)
    before = replay(warm_up(fast, x), x)
    CHANGES[name](model, monkeypatch)
    after = fast(x)
    assert_differ(before, after)
    assert_agrees(after, model(x))
    x = torch.randn(3, 4)
    assert_agrees(replay(warm_up(fast, torch.randn(3, 4)), x), model(x))


def test_changes_are_followed_without_reading_words(model, monkeypatch):
    assert guard.words_are_reliable()
    monkeypatch.setattr(guard, "words_are_reliable", lambda: False)
    fast, x = on_openvino(model), torch.randn(3, 4)
    for name in ("write to .data", "transposed .data", "list item"):
        warm_up(fast, x)
        CHANGES[name](model, monkeypatch)
        assert_agrees(fast(x), model(x))


def test_what_changes_no_value_costs_no_compile(model, tmp_path):
    fast, x = on_openvino(model), torch.randn(3, 4)
    warm_up(fast, x)
    torch.save(model.state_dict(), tmp_path / "weights")
    model.linear.weight.data_ptr()
    replay(fast, x)
    model.load_state_dict(torch.load(tmp_path / "weights"))
    model.norm.weight.data = model.norm.weight.data.clone()
    model.options.gains[0] = float("1")
    model.train().eval()
    assert_agrees(replay(fast, x), model(x))
    model.linear.weight.data.mul_(2)
    assert_agrees(fast(x), model(x))


def test_an_earlier_state_finds_its_plan_again(model):
    fast, x = on_openvino(model), torch.randn(3, 4)
    warm_up(fast, x)
    model.activation.negative_slope = 0.5
    warm_up(fast, x)
    model.activation.negative_slope = 0.1
    assert_agrees(replay(fast, x), model(x))


def test_two_compiled_forms_both_see_a_write(model):
    x = torch.randn(3, 4)
    first, second = warm_up(on_openvino(model), x), warm_up(on_openvino(model), x)
    replay(second, x)
    model.linear.weight.data.mul_(2)
    assert_agrees(replay(warm_up(first, x), x), model(x))
    assert_agrees(second(x), model(x))


def test_weights_that_keep_changing_stop_costing_compiles(model):
    fast, x = on_openvino(model), torch.randn(3, 4)
    for _ in range(5):
        model.linear.weight.add_(0.1)
        warm_up(fast, x)
    for _ in range(3):
        model.linear.weight.add_(0.1)
        assert_agrees(replay(fast, x), model(x))


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_numpy_view_of_a_weight_can_write_at_any_time(model, when):
    fast, x = on_openvino(model), torch.randn(3, 4)
    if when == "after":
        warm_up(fast, x)
    view = model.linear.weight.detach().numpy()
    warm_up(fast, x)
    view += 1
    assert_agrees(fast(x), model(x))


@pytest.mark.parametrize("kind", ["numpy", "shared", "inference"])
def test_weights_in_unusual_memory(kind):
    array = numpy.ones(4, numpy.float32)
    with torch.inference_mode(kind == "inference"):
        weight = torch.from_numpy(array) if kind == "numpy" else torch.ones(4)
    if kind == "shared":
        weight.share_memory_()
    fast, x = on_openvino(lambda x: x * weight, fallback=False), torch.randn(4)
    warm_up(fast, x)
    with torch.inference_mode():
        array.fill(3) if kind == "numpy" else weight.fill_(3)
    assert_agrees(fast(x), x * 3)


def test_weights_that_are_mapped_from_a_file(tmp_path):
    from transformers import BertConfig, BertModel

    config = BertConfig(vocab_size=16, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    BertModel(config).save_pretrained(tmp_path)
    model, ids = BertModel.from_pretrained(tmp_path), torch.tensor([[1, 5, 7]])
    fast = warm_up(on_openvino(model, fallback=False), ids)
    weight = model.pooler.dense.weight
    assert torch._C._is_cow_tensor(weight), "it was not moved, so it cannot be folded"
    before = replay(fast, ids).pooler_output
    weight.data.mul_(2)
    assert_differ(before, model(ids).pooler_output)
    assert_agrees(fast(ids), model(ids))


def test_a_closure_is_guarded():
    weight, shift = torch.ones(3), 1.0
    fast, x = on_openvino(lambda x: x * weight + shift), torch.randn(3)
    warm_up(fast, x)
    weight.mul_(2)
    assert_agrees(fast(x), x * 2 + 1)
    warm_up(fast, x)
    weight, shift = torch.full((3,), 5.0), 2.0
    assert_agrees(fast(x), x * 5 + 2)


def test_a_tensor_that_the_caller_keeps_rebinding_becomes_an_input(model):
    fast, x = on_openvino(model), torch.randn(3, 4)
    for _ in range(8):
        model.plain = torch.randn(4)
        assert_agrees(fast(x), model(x))
    model.plain = torch.randn(4)
    assert_agrees(replay(fast, x), model(x))


def test_the_environment_and_thread_state_are_guarded(monkeypatch):
    variable, local = contextvars.ContextVar("gain", default=1), threading.local()

    def function(x):
        return x * int(os.environ.get("TEST_GAIN", "1")) * variable.get() * getattr(local, "gain", 1)

    fast, x = on_openvino(function, fallback=False), torch.randn(3)
    for change in (
        lambda: monkeypatch.setenv("TEST_GAIN", "2"),
        lambda: variable.set(3),
        lambda: setattr(local, "gain", 5),
    ):
        warm_up(fast, x)
        change()
        assert_agrees(fast(x), function(x))


def test_the_class_of_an_argument_is_guarded():
    class Settings:
        gain = 1

    fast, x = warm_up(on_openvino(lambda x, settings: x * settings.gain), torch.ones(3), Settings()), torch.randn(3)
    Settings.gain = 2
    assert_agrees(fast(x, Settings()), x * 2)


@pytest.mark.parametrize("size", [8, None])
def test_cached_results_are_guarded(size):
    start = [0]

    @functools.lru_cache(size)
    def lookup(length):
        return types.SimpleNamespace(gain=1, positions=torch.arange(length) + start[0])

    def function(x):
        return (x + lookup(len(x)).positions) * lookup(len(x)).gain

    def refill():
        start[0] = 5
        lookup.cache_clear()

    fast, x = on_openvino(function, fallback=False), torch.randn(3)
    for change in (lambda: setattr(lookup(3), "gain", 2), lambda: lookup(3).positions.neg_(), refill):
        before = replay(warm_up(fast, x), x)
        lookup(7)
        replay(fast, x)
        change()
        after = fast(x)
        assert_differ(before, after)
        assert_agrees(after, function(x))


def test_a_module_that_the_code_imports_is_guarded(monkeypatch):
    monkeypatch.setitem(sys.modules, "late_settings", types.SimpleNamespace(gain=1))

    def function(x):
        from late_settings import gain

        return x * gain

    fast, x = warm_up(on_openvino(function), torch.ones(3)), torch.randn(3)
    sys.modules["late_settings"].gain = 2
    assert_agrees(fast(x), x * 2)


@pytest.mark.filterwarnings("ignore:Part of this model")
def test_a_native_object_is_not_frozen():
    gain = ctypes.c_int(1)
    fast, x = on_openvino(lambda x: x * gain.value), torch.randn(3)
    for gain.value in (1, 1, 1, 1, 2):
        assert_agrees(fast(x), x * gain.value)


def test_an_input_that_is_also_a_weight():
    weight = torch.randn(3)
    fast, x = on_openvino(lambda x: x * weight + (x is weight)), torch.randn(3)
    warm_up(fast, weight)
    assert_agrees(replay(warm_up(fast, torch.randn(3)), x), x * weight)
    assert_agrees(replay(fast, weight), weight * weight + 1)


@pytest.mark.filterwarnings("ignore:Part of this model")
def test_autocast_is_guarded(model):
    fast, x = on_openvino(model), torch.randn(3, 4)
    warm_up(fast, x)
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(4):
            assert_agrees(fast(x), model(x), tolerance=2**-6)  # Two roundings of bfloat16.
    assert_agrees(replay(fast, x), model(x))


def test_inference_mode(model):
    fast, x = on_openvino(model, fallback=False), torch.randn(3, 4)
    with torch.inference_mode():
        result = replay(warm_up(fast, torch.randn(3, 4)), x)
    assert result.is_inference()
    assert_agrees(result, model(x))
    assert not replay(warm_up(fast, x), x).is_inference()


def test_cycles_depth_and_size_in_attributes_are_survived(model):
    model.options.owner, model.vocabulary, model.chain = model, dict.fromkeys(range(100_000)), None
    model.samples = [{"features": numpy.ones(3)} for _ in range(5000)]
    for _ in range(3000):
        model.chain = [model.chain]
    x = torch.randn(3, 4)
    assert_agrees(replay(warm_up(on_openvino(model, fallback=False), torch.randn(3, 4)), x), model(x))


@pytest.mark.filterwarnings("ignore:Part of this model")
def test_a_large_attribute_that_is_read_is_not_frozen():
    table = list(range(100_000))
    fast, x = on_openvino(lambda x: x * table[7]), torch.randn(3)
    for value in range(5):
        table[7] = 7 if value < 4 else -1
        assert_agrees(fast(x), x * table[7])
    assert "table is too large" in fast.report().fell_back[0].cause


@pytest.mark.filterwarnings("ignore:Part of this model")
def test_an_argument_that_never_repeats_stops_being_traced():
    fast, x = on_openvino(lambda x, step: x + step), torch.randn(3)
    for step in range(100):
        assert_agrees(fast(x, step), x + step)
    assert fast.report().traces < 20 and "keep changing" in fast.report().fell_back[0].cause


def test_a_function_that_is_reloaded_in_place():
    def function(x, gain=2):
        return x * gain

    fast, x = warm_up(on_openvino(function), torch.ones(2)), torch.randn(2)
    function.__code__ = (lambda x, gain: x + gain).__code__
    assert_agrees(replay(warm_up(fast, x), x), x + 2)
    function.__defaults__ = (3,)
    assert_agrees(fast(x), x + 3)


def test_the_first_attribute_of_a_weight_is_noticed():
    weight, x = torch.ones(2), torch.randn(2)
    fast = warm_up(on_openvino(lambda x: x * weight * getattr(weight, "scale", 1)), x)
    weight.scale = 3
    assert_agrees(fast(x), x * 3)


def test_a_setting_of_pytorch_that_the_code_reads():
    def scaled(x):
        return x * (2 if torch.are_deterministic_algorithms_enabled() else 3)

    x = torch.randn(4)
    fast = warm_up(on_openvino(scaled), x)
    assert_agrees(replay(fast, x), x * 3)
    torch.use_deterministic_algorithms(True)
    try:
        assert_agrees(fast(x), x * 2)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_weight_may_get_other_memory_before_there_is_a_plan(no_grad):
    model, x = nn.Linear(4, 4).eval(), torch.randn(4)
    fast = on_openvino(model, fallback=False)
    fast(x)
    model.weight.data = torch.randn(4, 4)
    assert_agrees(replay(warm_up(fast, x), x), model(x))
