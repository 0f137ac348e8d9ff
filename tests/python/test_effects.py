"""Writes, views and rebound state: each effect happens once per call, as it does in eager."""

import copy

import pytest
import torch
from support import assert_agrees, assert_replays_like_eager, on_openvino, randomise, replay, warm_up
from torch import nn

pytestmark = pytest.mark.usefixtures("no_grad")
T = torch.tensor


def assert_stays_in_step(model, make_args, calls=8):
    """Call a model and a compiled copy side by side. The last call must be a replay."""
    twin = copy.deepcopy(model)
    fast = on_openvino(twin, fallback=False)
    for call in range(calls):
        args = make_args()
        given = copy.deepcopy(args)
        assert_agrees(replay(fast, *given) if call == calls - 1 else fast(*given), model(*args))
        assert_agrees(given, args)
        if isinstance(model, nn.Module):
            assert_agrees(twin.state_dict(), model.state_dict())
    return twin


def test_a_write_through_a_view():
    def function(x):
        y = x.clone()
        y.view(2, 2)[:, 0].add_(10)
        return y

    fast = warm_up(on_openvino(function, fallback=False), torch.zeros(4))
    assert replay(fast, torch.arange(4.0)).tolist() == [10, 1, 12, 3]


def test_a_written_input():
    def function(x):
        x.mul_(2)
        return x.sum()

    fast = on_openvino(function, fallback=False)
    for _ in range(4):
        x = T([1.0, 2.0])
        assert (fast(x).item(), x.tolist()) == (6, [2, 4])
    assert fast.report().replays == 2


def test_a_write_to_data():
    assert_stays_in_step(lambda x: x.data.add_(1).sum() + x, lambda: (torch.randn(3),))


def test_a_write_to_a_literal_starts_afresh():
    assert_stays_in_step(lambda x: T([1.0, 2.0]).add_(x), lambda: (torch.randn(2),))


@pytest.mark.parametrize(
    "join",
    [torch.add, torch.sub, torch.div, torch.maximum, lambda c, x: (c.exp() * x).sin(), lambda c, x: c[None].prelu(x)],
)
@pytest.mark.parametrize("derive", [torch.diagonal, lambda table: table.sort(0)[0][0]], ids=["diagonal", "sort"])
def test_no_replay_overwrites_a_value_that_follows_from_weights(derive, join):
    table = torch.randn(4, 4)
    assert_stays_in_step(lambda x: join(derive(table), x[:, -1]), lambda: (torch.randn(4, 4),), calls=5)


def test_outputs_alias_what_they_alias_in_eager():
    def function(x):
        y = x * 2
        return x, x[1:], y, y.view(2, 2)

    fast, x = warm_up(on_openvino(function), torch.zeros(4)), torch.ones(4)
    same, tail, doubled, square = replay(fast, x)
    tail.zero_()
    square.add_(1)
    assert same is x and (x.tolist(), doubled.tolist()) == ([1, 0, 0, 0], [3, 3, 3, 3])


@pytest.mark.filterwarnings("ignore:Part of this model")
def test_inputs_that_overlap():
    def function(a, b):
        a.add_(1)
        return a * b

    cuts = [lambda x: (x[:3], x[3:]), lambda x: (x[:3], x[1:4]), lambda x: (x[:3],) * 2, lambda x: (x[:3], x[:3] + 0)]
    fast = on_openvino(function)
    for cut in cuts * 4:
        x = torch.randn(6)
        given = x.clone()
        assert_agrees(fast(*cut(given)), function(*cut(x)))
        assert_agrees(given, x)
    assert fast.report().replays >= 4


def test_a_written_input_that_is_a_view_of_a_buffer():
    buffer = torch.ones(4)

    def function(x):
        x.add_(1)
        return buffer * 2

    fast = warm_up(on_openvino(function), torch.zeros(2))
    for _ in range(4):
        assert_agrees(fast(buffer[:2]), buffer * 2)


@pytest.mark.parametrize(
    "restride",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.transpose(2, 3),
        lambda x: x[:1].expand_as(x),
    ],
    ids=["channels_last", "transposed", "expanded"],
)
def test_any_strides(restride):
    model = randomise(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten()))
    fast = warm_up(on_openvino(model, fallback=False), torch.randn(2, 3, 5, 5))
    for _ in range(4):
        x = restride(torch.randn(2, 3, 5, 5))
        assert_agrees(fast(x), model(x))
    assert_agrees(replay(fast, x), model(x))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("n", torch.zeros(1))

    def forward(self, x):
        self.n = self.n + x
        return self.n


def test_a_rebound_buffer():
    model = Accumulator()
    fast = on_openvino(model, fallback=False)
    results = [fast(T([2.0])) for _ in range(6)]
    assert torch.cat(results).tolist() == [2, 4, 6, 8, 10, 12]
    assert replay(fast, T([1.0])) is model.n
    model.n = T([100.0])
    assert replay(fast, T([1.0])).tolist() == [101]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.state, self.memory = nn.LSTMCell(3, 3), None, {"history": [torch.zeros(1, 3)]}

    def forward(self, x):
        self.state = self.cell(x, self.state)
        history = self.memory["history"]
        previous, history[0] = history[0], x * 2
        return self.state[0] + previous


def test_state_that_is_rebound_in_attributes_and_containers():
    model = Recurrent().eval()
    assert_agrees(assert_stays_in_step(model, lambda: (torch.randn(1, 3),)).state, model.state)


def test_a_rebound_closure_variable():
    total = torch.zeros(2)

    def function(x):
        nonlocal total
        total = total + x

    fast = on_openvino(function, fallback=False)
    for _ in range(5):
        fast(torch.ones(2))
    assert replay(fast, torch.ones(2)) is None and total.tolist() == [6, 6]


def test_batch_statistics_move_once_per_call():
    model, twin = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    fast = on_openvino(twin)
    for _ in range(5):
        x = torch.randn(4, 3)
        assert_agrees(fast(x), model(x))
        assert_agrees(twin.state_dict(), model.state_dict())
    assert fast.report().replays == 3


class Cache:
    def __init__(self):
        self.layers, self.length = [], 0


def test_an_object_in_the_arguments_is_changed_as_in_eager():
    def function(x, cache):
        cache.layers.append({"keys": x * 2})
        cache.length += len(x)
        return x + 1, cache

    fast = on_openvino(function, fallback=False)
    for _ in range(4):
        x, cache = torch.randn(3), Cache()
        assert fast(x, cache)[1] is cache
        assert_agrees(vars(cache), vars(function(x, Cache())[1]))
    assert fast.report().replays == 2


class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.calls_seen, self.linear = None, False, nn.LazyLinear(3)

    def forward(self, x):
        if self.table is None:
            self.table, self.calls_seen = torch.arange(x.shape[-1]), True
        return self.linear(x + self.table)


def test_lazy_initialisation_is_compiled_afterwards():
    assert_replays_like_eager(Lazy().eval(), lambda: (torch.randn(2, 4),), fallback=False)


def test_weight_norm_by_hook_is_replayed():
    with pytest.warns(FutureWarning):
        model = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 4))).eval()
    assert_replays_like_eager(model, lambda: (torch.randn(2, 4),), fallback=False)


@pytest.mark.filterwarnings("ignore:Part of this model")
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.unsqueeze_(0),
        lambda x: setattr(x, "data", x * 2),
        lambda x: x.requires_grad_(),
        lambda x: setattr(x, "note", 1),
    ],
    ids=["shape", "data", "requires_grad", "attribute"],
)
def test_changes_to_the_input_object_itself(change):
    def function(x):
        change(x)
        return x + 1

    fast = on_openvino(function)
    for _ in range(5):
        x = torch.randn(3)
        given = x.clone()
        assert_agrees(fast(given), function(x))
        assert_agrees((given, given.requires_grad, vars(given)), (x, x.requires_grad, vars(x)))
