"""`compile_step` and its fused optimizers."""

import copy
from functools import partial

import pytest
import torch
from support import assert_agrees, assert_differ
from torch import nn, optim
from torch.nn.functional import cross_entropy, mse_loss
from twins import Twins, batch, mlp, whole_step

import ovbridge

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")


def two_groups(parameters):
    first, *rest = parameters
    return optim.AdamW([{"params": [first], "lr": 0.1, "weight_decay": 0}, {"params": rest}], 0.02, weight_decay=0.3)


FUSED = {
    "sgd": partial(optim.SGD, lr=0.1),
    "momentum": partial(optim.SGD, lr=0.1, momentum=0.8, dampening=0.3, weight_decay=0.1),
    "nesterov": partial(optim.SGD, lr=0.1, momentum=0.8, nesterov=True, maximize=True),
    "adam": partial(optim.Adam, lr=0.02, weight_decay=0.1),
    "amsgrad": partial(optim.Adam, lr=0.02, betas=(0.4, 0.5), eps=1e-3, amsgrad=True, maximize=True),
    "adamw": two_groups,
    "tensor rate": lambda parameters: optim.Adam(parameters, torch.tensor(0.02)),
}


def assert_same_optimizers(twins):
    assert_agrees(twins.optimizer.state_dict(), twins.twin_optimizer.state_dict())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", FUSED)
def test_a_fused_update_follows_its_scheduler_and_keeps_the_state_true(name, monkeypatch):
    twins = Twins(mlp(), whole_step, FUSED[name])
    schedulers = [optim.lr_scheduler.ExponentialLR(each, 0.8) for each in (twins.optimizer, twins.twin_optimizer)]
    for index in range(6):
        twins.take(*batch())
        for scheduler in schedulers:
            scheduler.step()
        if index == 0:
            monkeypatch.setattr(twins.optimizer, "_init_group", None)  # Its own `step` would now fail.
    assert_same_optimizers(twins)
    assert twins.train(1).compiles == 1


@pytest.mark.parametrize("make", [optim.RMSprop, type("Mine", (optim.Adam,), {})])
def test_any_other_optimizer_runs_as_it_is(make):
    twins = Twins(mlp(), whole_step, make, max_grad_norm=0.1)
    twins.train()
    assert_same_optimizers(twins)


def test_an_optimizer_that_takes_a_closure():
    model = mlp()
    twin, (x, target) = copy.deepcopy(model), batch()
    step = whole_step(model, optim.LBFGS(model.parameters(), max_iter=5), cross_entropy)
    optimizer = optim.LBFGS(twin.parameters(), max_iter=5)

    def closure():
        optimizer.zero_grad()
        (loss := cross_entropy(twin(x), target)).backward()
        return loss.detach()

    assert_agrees((step(x, target), model(x)), (optimizer.step(closure), twin(x)), 1e-3)
    assert step.report().replays


def test_a_disabled_step_is_eager_to_the_bit():
    twins = Twins(mlp(), partial(whole_step, enabled=False), FUSED["adam"])
    for _ in range(4):
        twins.take(*batch())
    assert_agrees(twins.model.state_dict(), twins.twin.state_dict(), 0)
    assert not twins.step.report().traces


def test_an_optimizers_hook_runs():
    twins, seen = Twins(mlp(), whole_step), []
    twins.train()
    twins.optimizer.register_step_post_hook(lambda *_: seen.append(1))
    twins.train(2)
    assert len(seen) == 2


@pytest.mark.parametrize("limit", [0.05, 100])
def test_clipping(limit):
    twins = Twins(mlp(), whole_step, max_grad_norm=limit)
    twins.train()
    x, target = batch()
    found = torch.autograd.grad(cross_entropy(twins.twin(x), target), [*twins.twin.parameters()])
    twins.take(x, target)
    assert_agrees(twins.step.grad_norm, nn.utils.get_total_norm(found))


def test_weights_that_are_large_transposed_or_not_float32():
    model = nn.Sequential(nn.Linear(6, 1001), nn.Tanh(), nn.Linear(1001, 701), nn.Linear(701, 3))
    model[0].weight = nn.Parameter(model[0].weight.detach().t().contiguous().t())
    Twins(model, whole_step, partial(optim.AdamW, eps=1e-3), max_grad_norm=0.5).train(4)
    twins = Twins(mlp().double(), whole_step)
    twins.train(4, lambda: (batch()[0].double(), batch()[1]))


def test_resuming_from_a_checkpoint():
    twins = Twins(mlp(), whole_step, FUSED["adam"])
    twins.train()
    saved = copy.deepcopy((twins.model.state_dict(), twins.optimizer.state_dict()))
    twins.train(2)
    twins.both(lambda each: each.load_state_dict(saved[0]))
    for optimizer in (twins.optimizer, twins.twin_optimizer):
        optimizer.load_state_dict(copy.deepcopy(saved[1]))
    assert twins.train(2).compiles == 1
    assert_same_optimizers(twins)


def test_the_output_is_exposed_and_survives_later_steps():
    twins = Twins(mlp(), whole_step)
    twins.train()
    x, target = batch()
    expected = twins.twin(x).detach()
    twins.take(x, target)
    output = twins.step.output
    twins.train(1)
    assert_agrees(output, expected)
    assert_differ(twins.step.output, expected)
    assert not output.requires_grad


def test_a_graph_from_before_the_update_is_stale():
    twins = Twins(mlp(), whole_step)
    twins.train()
    output = twins.model(batch()[0])
    twins.train(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_several_inputs_keywords_and_weights_that_the_optimizer_lacks():
    class Scaled(nn.Bilinear):
        def forward(self, a, b, *, scale):
            return super().forward(a, b) * scale

    model = Scaled(6, 6, 2)
    twin = copy.deepcopy(model)
    step = whole_step(model, optim.SGD([model.weight], 0), mse_loss)
    for _ in range(4):
        a, b, target = batch()[0], batch()[0], torch.randn(8, 2)
        step(a, b, target, scale=2)
        mse_loss(twin(a, b, scale=2), target).backward()
    assert_agrees(model.bias.grad, twin.bias.grad)  # Nothing clears it, so it adds up.
    assert step.report().replays == 2


def test_an_input_that_comes_from_another_trained_module():
    front, model = nn.Linear(6, 6), mlp()
    twin = copy.deepcopy(whole := nn.Sequential(front, model))
    step = whole_step(model, optim.SGD(whole.parameters(), 0), cross_entropy)
    for _ in range(5):
        x, target = batch()
        step(front(x), target)
    assert_agrees((front.weight.grad,), torch.autograd.grad(cross_entropy(twin(x), target), twin[0].weight))
    assert step.report().replays


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer": optim.SGD}, "Expected a torch.optim.Optimizer, but found type"),
        ({"loss_fn": nn.MSELoss}, "to compute the loss, but found the class MSELoss"),
        ({"loss_fn": lambda output, target: 1.0}, "return a tensor, but found float"),
        ({"max_grad_norm": -1}, "a number from 0 up, but found -1"),
        ({"max_norm": 1}, "max_norm"),
    ],
)
def test_wrong_arguments(change, message):
    model = mlp()
    arguments = {"loss_fn": cross_entropy, "optimizer": optim.SGD(model.parameters())} | change
    with pytest.raises(ovbridge.InvalidArgumentError, match=message):
        whole_step(model, **arguments)(*batch())


def test_a_loss_that_is_no_scalar_raises_as_in_eager():
    model = mlp()
    step = whole_step(model, optim.SGD(model.parameters()), partial(cross_entropy, reduction="none"))
    with pytest.raises(RuntimeError, match="only for scalar outputs"):
        step(*batch())
