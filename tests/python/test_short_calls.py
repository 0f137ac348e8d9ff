"""The shortcut around the core's choice of a plan, and the race of whole calls against eager."""

from types import SimpleNamespace

import pytest
import torch
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn
from torch.overrides import TorchFunctionMode

import ovbridge
from ovbridge._native import lib
from ovbridge._torch import function

pytestmark = pytest.mark.usefixtures("no_grad")

CALLS_TO_SETTLE = 650


@pytest.fixture
def mlp():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)).eval()


def set_clock(monkeypatch, fast, replay_seconds, eager_seconds):
    """Have timed calls take exactly this long. Returns the list of the clock's readings."""
    report, readings = fast.report(), []

    def read():
        readings.append(eager_seconds * len(readings) + (replay_seconds - eager_seconds) * report.replays)
        return readings[-1]

    monkeypatch.setattr(function, "time", SimpleNamespace(perf_counter=read))
    return readings


def settle(fast, x):
    for _ in range(CALLS_TO_SETTLE):
        fast(x)


def test_a_shortcut_tells_plain_values_apart():
    def scaled(*values, factor=1):
        x, y = (value for value in values if torch.is_tensor(value))
        (number,) = (value for value in values if not torch.is_tensor(value))
        sign = -1 if str(number).startswith("-") or values[0] is not x else 1
        return x * number + sign * factor, y + len(type(number).__name__)

    fast = on_openvino(scaled)
    for number in (1, True, 1.0, 0.0, -0.0):
        for place, factor in [(0, 1), (2, 3)]:
            values = [torch.arange(4), torch.randn(4)]
            values.insert(place, number)
            warm_up(fast, *values, factor=factor)
            assert_agrees(replay(fast, *values, factor=factor), scaled(*values, factor=factor))
    for values in [(1, torch.arange(4), torch.randn(4)), (torch.arange(4), torch.randn(4), 1)]:
        assert_agrees(fast(*values, factor=3), scaled(*values, factor=3))


@pytest.mark.filterwarnings("ignore:Part of this model")
@pytest.mark.parametrize("options", [{"disabled_ops": ["relu"]}, {"dynamic": {0: {0: (1, 8)}}}], ids=str)
def test_a_shortcut_steps_through_a_plan(mlp, monkeypatch, options):
    def rows(x):
        y = mlp(x)
        return {"all": y, "first": y[0], "count": x.shape[0]}

    fast = warm_up(on_openvino(rows, **options), torch.randn(5, 64))
    with monkeypatch.context() as patch:
        patch.setattr(function.Function, "_select", None)
        assert_agrees(result := replay(fast, x := torch.randn(5, 64)), rows(x))
    assert result["first"].data_ptr() == result["all"].data_ptr()
    mlp[0].weight.data.mul_(2)
    assert_agrees(fast(x), rows(x))


def test_replays_by_a_shortcut_pay_for_rare_misses():
    fast, x = on_openvino(lambda x: x * x.max().long().item()), torch.full((4,), 2.0)
    warm_up(fast, x)
    for rare in range(3, 15):
        for _ in range(20):
            assert_agrees(replay(fast, x), x * 2)
        assert_agrees(fast(torch.full((4,), float(rare))), torch.full((4,), float(rare * rare)))


def test_calls_that_lose_their_race_go_to_pytorch(mlp, monkeypatch):
    fast, x, large = ovbridge.compile(mlp), torch.randn(1, 64), torch.randn(32, 64)
    set_clock(monkeypatch, fast, 30e-6, 20e-6)
    settle(fast, x)
    report = fast.report()
    replays = report.replays
    assert 500 < replays < CALLS_TO_SETTLE - 15
    mlp[0].weight.mul_(2)
    assert torch.equal(fast(x), mlp(x)) and report.replays == replays
    assert [each.cause for each in report.fell_back] == ["its calls measured faster in the framework"]
    assert_agrees(replay(warm_up(fast, large), large), mlp(large))


@pytest.mark.parametrize(
    ("replay_seconds", "eager_seconds", "eager_calls"),
    [(20e-6, 25e-6, 15), (20e-6, 100e-6, 3), (5e-3, 1e-3, 0)],
    ids=["narrow win", "clear win", "too long to race"],
)
def test_other_calls_stay_on_openvino(mlp, monkeypatch, replay_seconds, eager_seconds, eager_calls):
    fast, x = ovbridge.compile(mlp), torch.randn(1, 64)
    set_clock(monkeypatch, fast, replay_seconds, eager_seconds)
    settle(fast, x)
    report = fast.report()
    assert CALLS_TO_SETTLE - report.replays - report.traces == eager_calls and not report.fell_back
    assert_agrees(replay(fast, x := torch.randn(1, 64)), mlp(x))


@pytest.mark.parametrize("options", [{"placement": "openvino"}, {"fallback": False}, {"profile": True}], ids=str)
def test_options_that_rule_out_a_race(mlp, monkeypatch, options):
    fast, x = ovbridge.compile(mlp, **options), torch.randn(1, 64)
    readings = set_clock(monkeypatch, fast, 30e-6, 20e-6)
    settle(fast, x)
    assert not readings
    assert_agrees(replay(fast, x), mlp(x))


@pytest.mark.filterwarnings("ignore:Part of this model")
@pytest.mark.parametrize("training", [False, True])
def test_a_model_whose_children_train_is_not_raced_by_its_forward_pass(mlp, monkeypatch, training):
    mlp.register_forward_pre_hook(lambda *_: None)  # Its parent retreats.
    fast, turns = ovbridge.compile(nn.Sequential(mlp).train(training)), []
    timed = function.Function._timed
    monkeypatch.setattr(function.Function, "_timed", lambda *all: turns.append(all[-1]) or timed(*all))
    with torch.enable_grad():
        settle(fast, torch.randn(1, 64))
    assert (lib.OVB_TURN_TIMED_COMPILED in turns) != training


def test_calls_that_have_become_long_are_compiled_again(mlp, monkeypatch):
    fast, x = ovbridge.compile(lambda x, heavy: mlp(x) if heavy else x + 1), torch.randn(1, 64)
    for _ in range(20):
        fast(x, False)
    set_clock(monkeypatch, fast, 5e-3, 9e-3)
    for _ in range(40):
        fast(x, True)
    assert_agrees(replay(fast, x, True), mlp(x))


def test_calls_that_are_too_small_stop_asking_the_core(monkeypatch):
    fast, x, large = ovbridge.compile(lambda parts, k: parts[0] * k + 1), torch.randn(4), torch.randn(1000, 1000)
    for _ in range(20):
        fast([x], k=2)
    with monkeypatch.context() as patch:
        patch.setattr(function.Function, "_select", None)
        assert torch.equal(fast([x], k=3), x * 3 + 1)
    assert_agrees(replay(warm_up(fast, [large], k=2), [large], k=2), large * 2 + 1)


def test_a_mode_sees_only_the_models_own_calls():
    class Listing(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    fast, x, seen = ovbridge.compile(torch.neg), torch.randn(4), []
    with Listing(), pytest.warns(UserWarning, match="expects to see each op"):
        fast(x)
    assert seen == [torch.neg]
