"""A compiled model in train mode is an ordinary part of autograd's graph."""

import copy

import pytest
import torch
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn
from twins import assert_same_state, batch, cnn, mlp

import ovbridge

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")


def sample():
    return batch()[0].requires_grad_()


def compiled_gradients(fast, loss, sources):
    """The gradients, from a backward pass that a plan must serve."""
    replays = fast.report().replays
    found = torch.autograd.grad(loss, sources, allow_unused=True)
    assert fast.report().replays > replays, fast.report()
    return found


def test_calls_that_wait_for_one_backward_pass_and_accumulation():
    model = cnn()
    twin, fast = copy.deepcopy(model), on_openvino(model, fallback=False)
    for _ in range(3):
        first, second = sample(), sample()
        for each in (fast, twin):
            (each(first) * each(second)).square().sum().backward()
        assert_same_state(model, twin)
    assert fast.report().replays == 8


def test_a_cell_that_is_fed_its_own_output():
    cell = nn.GRUCell(6, 6)
    fast = on_openvino(cell, fallback=False)

    def loss(function, x):
        hidden = x
        for _ in range(4):
            hidden = function(x, hidden.sin())
        return hidden.square().sum()

    for _ in range(2):
        sources = [x := sample(), *cell.parameters()]
        assert_agrees(compiled_gradients(fast, loss(fast, x), sources), torch.autograd.grad(loss(cell, x), sources))


def test_a_function_that_trains_a_tensor_of_its_closure():
    weight = torch.randn(4, 3, requires_grad=True)

    def function(x):
        return (x @ weight).tanh()

    fast = on_openvino(function, fallback=False)
    for _ in range(4):
        fast(torch.randn(8, 4)).sum().backward()
    x = torch.randn(8, 4)
    found = compiled_gradients(fast, replay(fast, x).square().sum(), [weight])
    assert_agrees(found, torch.autograd.grad(function(x).square().sum(), [weight]))


def test_tracing_leaves_no_mark_on_hooks_or_retained_gradients():
    fast, seen = on_openvino(mlp(), fallback=False), []
    for _ in range(3):
        x = sample() * 2
        x.retain_grad()
        x.register_hook(seen.append)
        output = fast(x)
        assert x.grad is None and not seen
        output.sum().backward()
        assert_agrees(x.grad, seen.pop())


def test_outputs_without_gradients_leave_their_weights_without():
    class TwoHeads(nn.Module):
        def __init__(self):
            super().__init__()
            self.trunk, self.heads = nn.Linear(6, 4), nn.ModuleList([nn.Linear(4, 2), nn.Linear(4, 2)])

        def forward(self, x):
            shared = self.trunk(x).tanh()
            return [head(shared) for head in self.heads]

    model = TwoHeads()
    fast, weights = on_openvino(model, fallback=False), [*model.parameters()]
    for _ in range(6):
        x = sample()
        expected = torch.autograd.grad(model(x)[1].square().sum(), weights, allow_unused=True)
        assert_agrees(torch.autograd.grad(fast(x)[1].square().sum(), weights, allow_unused=True), expected)
    assert_agrees(compiled_gradients(fast, fast(x)[1].square().sum(), weights), expected)
    assert expected[2] is None


def test_weights_that_get_new_data_before_the_backward_pass():
    """Eager's linear layer has kept a view of the old memory, and its convolution the weight itself."""
    model = nn.Sequential(nn.Unflatten(1, (2, 3)), nn.Conv1d(2, 2, 2), nn.Flatten(), nn.Linear(4, 3))
    twin, fast = copy.deepcopy(model), warm_up(on_openvino(model, fallback=False), sample())
    x = sample()
    ours, theirs = replay(fast, x), twin(x)
    for weight in (*model.parameters(), *twin.parameters()):
        weight.data = weight.data + 1
    assert_agrees(compiled_gradients(fast, ours.sum(), [x]), torch.autograd.grad(theirs.sum(), [x]))


def test_a_second_derivative_runs_eagerly_with_the_same_draws_and_is_reported():
    model = nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6)), nn.Dropout(), cnn())
    twin, fast = copy.deepcopy(model), on_openvino(model)
    for seed in range(5):
        x = sample()
        for each in (fast, twin):
            torch.manual_seed(seed)
            (slope,) = torch.autograd.grad(each(x).square().sum(), x, create_graph=True)
            (slope * torch.rand(6)).square().sum().backward()
        assert_same_state(model, twin)
    assert fast.report().replays and any("second derivative" in each.cause for each in fast.report().fell_back)


def test_without_fallback_a_second_derivative_is_an_error():
    fast, x = warm_up(on_openvino(mlp(), fallback=False), sample()), sample()
    with pytest.raises(ovbridge.UnsupportedOpError, match="second derivative"):
        torch.autograd.grad(replay(fast, x).sum(), x, create_graph=True)


def test_the_graph_is_freed_or_retained_as_in_eager():
    model = mlp()
    fast, x = warm_up(on_openvino(model), sample()), sample()
    loss = replay(fast, x).square().sum()
    first = torch.autograd.grad(loss, x, retain_graph=True)
    assert_agrees(torch.autograd.grad(loss, x), first)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_weight_that_is_overwritten_before_the_backward_pass_is_an_error():
    model = mlp()
    output = replay(warm_up(on_openvino(model), sample()), sample())
    model[2].weight.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_the_caller_may_overwrite_what_eager_does_not_keep():
    model = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(2, 2, 1), nn.ReLU(), nn.MaxPool2d(2))
    fast = on_openvino(model, fallback=False)

    def loss(function, x):
        output = function(given := x * 2).mul_(3)
        given.zero_()
        return output.sum()

    x = torch.randn(3, 2, 8, 8, requires_grad=True)
    warm_up(fast, x * 2)
    assert_agrees(compiled_gradients(fast, loss(fast, x), x), torch.autograd.grad(loss(model, x), x))


def test_gradients_that_overflow():
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
    fast, x = warm_up(on_openvino(model), sample()), sample()
    scale = torch.ones(8, 3).index_put_((torch.tensor(0), torch.tensor(1)), torch.tensor(torch.inf))
    assert_agrees(
        compiled_gradients(fast, (fast(x) * scale).sum(), x), torch.autograd.grad((model(x) * scale).sum(), x)
    )


def test_under_autocast():
    model = mlp()
    fast, weights = on_openvino(model), [*model.parameters()]
    for _ in range(3):
        x = sample()
        with torch.autocast("cpu"):
            losses = [each(x).float().square().sum() for each in (fast, model)]
    assert_agrees(compiled_gradients(fast, losses[0], weights), torch.autograd.grad(losses[1], weights), 5e-2)


def test_a_region_that_measures_slower_runs_in_the_framework(monkeypatch):
    monkeypatch.setattr("ovbridge._torch.recorder.perf_counter", iter(torch.arange(1e4).mul(1e-9).tolist()).__next__)
    model = nn.Sequential(nn.Linear(6, 1024), nn.Linear(1024, 1024))
    fast, x = ovbridge.compile(model), torch.randn(64, 6, requires_grad=True)
    for _ in range(4):
        assert_agrees(torch.autograd.grad(fast(x).sum(), x), torch.autograd.grad(model(x).sum(), x))
    assert not fast.report().replays and "measured slower" in fast.report().fell_back[0].cause


def test_a_call_stays_in_the_framework_if_its_backward_pass_measures_slower(monkeypatch):
    now = [0.0]

    def clock():
        now[0] += 10 if torch.is_grad_enabled() else 1e-9
        return now[0]

    monkeypatch.setattr("ovbridge._torch.recorder.perf_counter", clock)
    model = nn.Sequential(nn.Conv1d(6, 256, 1), nn.Conv1d(256, 256, 1))
    fast, x = ovbridge.compile(model), torch.randn(8, 6, 64, requires_grad=True)
    for _ in range(4):
        assert_agrees(torch.autograd.grad(fast(x).sum(), x), torch.autograd.grad(model(x).sum(), x))
    assert not fast.report().replays and "measured slower" in fast.report().fell_back[0].cause
