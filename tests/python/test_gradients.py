"""Forgetting `no_grad` keeps the speed, and a backward pass still gives eager's gradients."""

import copy
from functools import partial

import pytest
import torch
from support import StraightThrough, assert_agrees, on_openvino, randomise, replay, warm_up
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")


@pytest.fixture
def model():
    return randomise(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4)))


def sample(requires_grad=False):
    return torch.randn(3, 4, requires_grad=requires_grad)


def gradients(output, *sources):
    return torch.autograd.grad(output.square().sum(), sources)


@pytest.mark.parametrize("input_needs_gradient", [False, True])
def test_an_eval_model_is_replayed_and_differentiable(model, input_needs_gradient):
    fast, x = warm_up(on_openvino(model, fallback=False), sample(input_needs_gradient)), sample(input_needs_gradient)
    sources = [*model.parameters(), *[x] * input_needs_gradient]
    assert_agrees(gradients(replay(fast, x), *sources), gradients(model(x), *sources))


def test_outputs_require_gradients_as_in_eager(model):
    def function(x):
        y = model(x)
        return y, y.detach() * 2, y.argmax(), x + 1

    fast = warm_up(on_openvino(function), sample())
    assert [output.requires_grad for output in replay(fast, sample())] == [True, False, False, False]
    model.requires_grad_(False)
    assert not any(output.requires_grad for output in fast(sample()))


def test_an_output_that_is_fed_back_and_a_second_derivative(model):
    def penalty_gradients(function, x):
        (slope,) = torch.autograd.grad(function(function(x)).sum(), model[0].weight, create_graph=True)
        return slope, gradients(slope, x, model[0].weight, model[3].weight)

    fast, x = warm_up(on_openvino(model), sample(True)), sample(True)
    twice = fast(fast(x))
    assert_agrees(penalty_gradients(fast, x), penalty_gradients(model, x))
    assert_agrees(gradients(twice, *model.parameters()), gradients(model(model(x)), *model.parameters()))
    assert fast.report().traces == 2


def test_what_changes_before_the_backward_pass_does_not_matter(model):
    fast, x = warm_up(on_openvino(model), sample()), sample()
    expected = gradients(model(x), *model.parameters())
    output = replay(fast, x).mul_(1)
    x.zero_()
    model.train()
    assert_agrees(gradients(output, *model.parameters()), expected)
    assert model[1].training and model[1].num_batches_tracked == 0


def test_a_layer_that_is_frozen_before_the_backward_pass_gets_no_gradient(model):
    fast, x = warm_up(on_openvino(model), sample()), sample()
    (expected,) = gradients(model(x), model[0].weight)
    output = replay(fast, x)
    model[3].requires_grad_(False)
    output.square().sum().backward()
    assert_agrees((model[0].weight.grad, model[3].weight.grad), (expected, None))


def test_a_weight_that_is_overwritten_before_the_backward_pass_is_an_error(model):
    output = replay(warm_up(on_openvino(model), sample()), sample())
    model[3].weight.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_a_custom_backward():
    fast = warm_up(on_openvino(lambda x: StraightThrough.apply(x * 3), fallback=False), sample(True))
    x = sample(True)
    replay(fast, x).sum().backward()
    assert_agrees(x.grad, torch.full((3, 4), 3.0))


def test_a_gradient_hook_runs_once(model):
    fast, x = warm_up(on_openvino(model), sample()), sample()
    model[0].weight.register_hook(lambda gradient: gradient * 2)
    assert_agrees(gradients(fast(x), model[0].weight), gradients(model(x), model[0].weight))


@pytest.mark.parametrize("kind", ["random", "write", "view"])
def test_what_cannot_be_recomputed_runs_eagerly(model, kind):
    functions = {
        "random": lambda x: model(x) * torch.rand(4),
        "write": lambda x: model(x.add_(1)),
        "view": lambda x: model[0].weight[:3] if model(x).ndim else None,
    }
    fast, x = on_openvino(functions[kind]), sample()
    for _ in range(4):
        torch.manual_seed(1)
        found = gradients(fast(x.clone()), model[0].weight)
        torch.manual_seed(1)
        assert_agrees(found, gradients(functions[kind](x.clone()), model[0].weight))


def test_a_backward_pass_is_compiled_once_one_has_come(model):
    fast = warm_up(on_openvino(model), sample())
    for _ in range(4):
        x = sample()
        assert_agrees(gradients(fast(x), *model.parameters()), gradients(model(x), *model.parameters()))
    assert "aten::tanh_backward" in fast.report().ran_on_openvino


def test_detached_outputs_stay_detached(model):
    def function(x):
        return x.detach(), x.data[1:], model[0].weight.detach().t(), x.detach() + 1

    outputs = replay(warm_up(on_openvino(function), sample(True)), sample(True))
    assert [output.requires_grad for output in outputs] == [False] * 4


def test_state_that_the_model_detaches_ties_no_calls_together():
    class Truncated(nn.RNNCell):
        hidden = torch.zeros(3, 4)

        def forward(self, x):
            self.hidden = super().forward(x, self.hidden.detach())
            return self.hidden * 2

    model = Truncated(4, 4).eval()
    twin = copy.deepcopy(model)
    fast = on_openvino(twin)
    for _ in range(8):
        x = sample()
        assert_agrees(gradients(fast(x), twin.weight_hh), gradients(model(x), model.weight_hh))
    assert fast.report().replays >= 3


def test_the_gradient_at_one_output_has_the_share_of_those_that_follow_from_it(model):
    def function(x):
        early = model[0](x)
        late = model[2](model[1](early))
        return model[3](late) + early, early, late

    def saliency(function, x):
        outputs = function(x)
        outputs[2].register_hook(lambda gradient: gradient * 3)
        loss = sum(output.square().sum() for output in outputs)
        return torch.autograd.grad(loss, [*outputs, x, *model.parameters()])

    def penalty_gradients(function, x):
        (slope,) = torch.autograd.grad(function(x)[0].square().sum(), x, create_graph=True)
        return gradients(slope, x, *model.parameters())

    for measure in (saliency, penalty_gradients):
        fast, x = on_openvino(function), sample(True)
        for _ in range(2):  # By running the call again, and then from the passes that this has had compiled.
            warm_up(fast, sample(True))
            assert_agrees(measure(partial(replay, fast), x), measure(function, x))


def test_a_gradient_hook_that_is_added_after_the_call_runs_once(model):
    fast, x = warm_up(on_openvino(model), sample()), sample()
    output = replay(fast, x)
    model[0].weight.register_hook(lambda gradient: gradient * 2)
    assert_agrees(gradients(output, model[0].weight), gradients(model(x), model[0].weight))


def test_a_call_inside_a_checkpoint(model):
    fast = on_openvino(model)
    for _ in range(4):
        x = sample()
        output = checkpoint(fast, x, use_reentrant=False)
        assert_agrees(gradients(output, *model.parameters()), gradients(model(x), *model.parameters()))
