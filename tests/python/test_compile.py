"""The compiled model stands in for the model: its class, its state, its arguments and its results."""

import collections
import copy
import dataclasses
import functools
import gc
import inspect
import io
import weakref

import pytest
import torch
from support import assert_agrees, assert_replays_like_eager, on_openvino, randomise, replay, warm_up
from torch import nn

import ovbridge

pytestmark = pytest.mark.usefixtures("no_grad")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 2.0
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.head = nn.Linear(4, 5)

    def forward(self, image, offset=0.0):
        return self.head(self.body(image).mean((2, 3))) * self.scale + offset

    def predict(self, image):
        return self(image).softmax(1)


def image():
    return torch.randn(2, 3, 6, 6)


@pytest.fixture
def net():
    return randomise(Net())


def test_a_network_runs_wholly_on_openvino(net):
    report = assert_replays_like_eager(net, lambda: (image(),), fallback=False).report()
    assert (report.traces, report.compiles, report.fell_back) == (2, 1, [])
    assert report.ran_on_openvino["aten::convolution"] == 1


def test_it_keeps_the_class_the_keys_and_the_signature(net):
    fast = ovbridge.compile(net)
    assert isinstance(fast, Net) and fast.__class__ is Net and type(fast).__name__ == "Net"
    assert list(fast.state_dict()) == list(net.state_dict())
    assert inspect.signature(fast.forward) == inspect.signature(net.forward)
    assert fast.head is net.head and repr(fast) == repr(net)


def test_state_is_shared_in_both_directions(net):
    fast = ovbridge.compile(net)
    assert fast.train() is fast and net.training
    net.eval()
    fast.scale, net.extra = 3.0, nn.Identity()
    assert (fast.training, net.scale, fast.extra) == (False, 3.0, net.extra)


def test_the_model_itself_stays_eager(net):
    before = dict(vars(net))
    fast = warm_up(on_openvino(net), image())
    replays = fast.report().replays
    net(image())
    assert fast.report().replays == replays and vars(net) == before and type(net) is Net


def test_methods_reach_the_compiled_forward(net):
    fast, x = warm_up(on_openvino(net), image()), image()
    replays = fast.report().replays
    assert_agrees(fast.predict(x), net.predict(x))
    assert fast.report().replays == replays + 1


def test_the_class_does_not_see_a_new_subclass():
    registered = []

    class Base(nn.ReLU):
        def __init_subclass__(cls):
            registered.append(cls)

    ovbridge.compile(Base())
    assert registered == []


def test_a_report_method_of_the_model_is_kept():
    class Reporting(nn.ReLU):
        def report(self):
            return "its own"

    assert ovbridge.compile(Reporting()).report() == "its own"


def through_a_file(model):
    buffer = io.BytesIO()
    torch.save(model, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_file])
def test_a_copy_is_compiled_and_independent(net, duplicate):
    twin, x = duplicate(warm_up(on_openvino(net), image())), image()
    expected = net(x)
    net.head.weight.zero_()
    assert_agrees(replay(warm_up(twin, image()), x), expected)


def test_a_method_can_be_decorated():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @ovbridge.compile
        def apply(self, x):
            return x * self.factor

    for factor in (2, 2, 2, 2, 3):
        x = torch.randn(3)
        assert_agrees(Scaler(factor).apply(x), x * factor)


def test_a_decorator_around_a_compiled_function_is_kept():
    inner = ovbridge.compile(lambda x: x + 1)
    outer = on_openvino(functools.wraps(inner)(lambda x: inner(x) * 2), fallback=False)
    assert replay(warm_up(outer, torch.zeros(1)), torch.ones(1)).item() == 4


def test_a_module_without_forward_is_compiled_by_its_call():
    class Called(nn.Module):
        def __call__(self, x):
            return x.sin()

    assert_replays_like_eager(Called(), lambda: (torch.randn(3),), fallback=False)


def test_names_may_hold_any_text():
    name = 'é<&"\udc80'
    layers = nn.ModuleDict({name: nn.Tanh()})
    assert_replays_like_eager(
        lambda d: {name: layers[name](d[name])}, lambda: ({name: torch.randn(3)},), fallback=False
    )


def test_a_disabled_model_runs_eagerly_without_a_word(net, recwarn):
    fast, x = ovbridge.compile(net, enabled=False), image()
    with torch.enable_grad():
        fast.train()(x)
    assert all(torch.equal(fast.eval()(x), net(x)) for _ in range(4))
    assert (fast.report().traces, fast.report().fell_back, len(recwarn)) == (0, [], 0)


def test_forward_can_be_replaced_by_its_compiled_form(net):
    x = image()
    expected = net(x)
    net.forward = on_openvino(net.forward)
    assert_agrees(replay(warm_up(net.forward, image()), x), expected)


@pytest.mark.parametrize("thing", [3, None, nn.ReLU])
def test_what_is_not_callable_is_refused(thing):
    with pytest.raises(ovbridge.InvalidArgumentError, match="Module or a function to compile, but found"):
        ovbridge.compile(thing)


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(slots=True)
class Batch:
    values: torch.Tensor
    gain: float


def test_nested_arguments_and_results():
    def function(items, pair, *, batch, table):
        total = items[0] + items[1][0] * pair.left - pair.right * table["k"]
        return {"sum": total, "rest": [Pair(batch.values * batch.gain, None), total.shape, "text"], "top": total.max(0)}

    def make():
        a, b, c, d, e, f = torch.randn(6, 3).unbind()
        return ([a, (b,)], Pair(c, d)), {"batch": Batch(e, 1.5), "table": collections.UserDict(k=f)}

    fast = on_openvino(function, fallback=False)
    args, kwargs = make()
    warm_up(fast, *args, **kwargs)
    args, kwargs = make()
    assert_agrees(replay(fast, *args, **kwargs), function(*args, **kwargs))


def test_objects_in_the_result_are_made_anew():
    def function(x):
        shared = [x * 2]
        return Batch(x + 1, 0.5), shared, shared

    fast = warm_up(on_openvino(function), torch.zeros(2))
    first, second = replay(fast, torch.zeros(2)), replay(fast, torch.ones(2))
    assert first[0] is not second[0] and second[1] is second[2]
    assert (first[0].values.tolist(), second[0].values.tolist(), second[0].gain) == ([1, 1], [2, 2], 0.5)


@pytest.mark.parametrize(
    ("traced", "other"), [(1, True), (1, 1.0), (0.0, -0.0), (2, 3), (None, 0), ("a", "b"), ((1,), [1]), (len, max)]
)
def test_other_arguments_are_guarded(traced, other):
    def function(x, value):
        return x + sum(map(ord, repr(value)))

    fast, x = warm_up(on_openvino(function), torch.ones(2), traced), torch.randn(2)
    for _ in range(3):
        assert_agrees(fast(x, other), function(x, other))
    assert_agrees(replay(fast, x, traced), function(x, traced))


def test_nan_as_an_argument_is_recognised():
    fast = warm_up(on_openvino(lambda x, fill: x.masked_fill(x > 0, fill)), torch.ones(2), float("nan"))
    assert_agrees(replay(fast, torch.tensor([1.0, -1.0]), float("nan")), torch.tensor([torch.nan, -1.0]))


def test_a_module_as_an_argument_is_guarded():
    first, second, x = nn.Linear(3, 3).eval(), nn.Linear(3, 3).eval(), torch.randn(3)
    fast = warm_up(on_openvino(lambda layer, x: layer(x)), first, x)
    assert_agrees(fast(second, x), second(x))
    first.weight.mul_(2)
    assert_agrees(fast(first, x), first(x))


def test_results_are_not_overwritten():
    fast = warm_up(on_openvino(lambda x: x + 1), torch.zeros(3))
    first, second = replay(fast, torch.zeros(3)), replay(fast, torch.ones(3))
    assert (first.tolist(), second.tolist()) == ([1, 1, 1], [2, 2, 2])


def test_an_error_in_the_model_passes_through(net):
    fast = warm_up(on_openvino(net), image())
    with pytest.raises(RuntimeError, match="to have 3 channels") as raised:
        fast(torch.randn(2, 5, 6, 6))
    assert raised.value.__context__ is None
    x = image()
    assert_agrees(replay(fast, x), net(x))


def test_a_compiled_model_inside_another_is_traced_through(net):
    inner = warm_up(on_openvino(net), image())
    outer = assert_replays_like_eager(nn.Sequential(inner, nn.Tanh()).eval(), lambda: (image(),), fallback=False)
    net.scale, x = 0.5, image()
    assert_agrees(outer(x), net(x).tanh())


def test_a_function_can_call_itself():
    def power(x, n):
        return x if n == 1 else x * fast(x, n - 1)

    fast, x = on_openvino(power, fallback=False), torch.randn(3)
    assert_agrees(replay(warm_up(fast, torch.ones(3), 3), x, 3), x**3)


def test_dropping_the_compiled_model_frees_the_model():
    model = randomise(Net())
    fast = warm_up(on_openvino(model), image())
    alive = [weakref.ref(model), weakref.ref(model.head.weight)]
    gc.disable()
    try:
        del fast, model
        assert [reference() for reference in alive] == [None, None]
    finally:
        gc.enable()


def test_inputs_and_results_are_not_kept_alive(net):
    fast = on_openvino(net)
    for _ in range(4):
        x = image()
        alive = [weakref.ref(x), weakref.ref(fast(x))]
        del x
        assert [reference() for reference in alive] == [None, None]


def test_a_chain_too_wide_for_the_plugins_registers_still_runs():
    def wide(x):
        terms = [(i + 1) / (x + i) for i in range(30)]
        return sum(terms[1:], terms[0])

    assert_replays_like_eager(wide, lambda: (torch.rand(64) + 1,))
