"""Trains a model through ovbridge and its copy eagerly, on the same batches and seeds, and compares the results."""

import copy

import torch
from support import assert_agrees, on_openvino
from torch import nn
from torch.nn import functional

import ovbridge

STEPS = 6


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))


def cnn():
    layers = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(nn.Unflatten(1, (1, 2, 3)), *layers, nn.Flatten(), nn.Linear(4, 3))


def batch(size=8):
    return torch.randn(size, 6), torch.randint(3, (size,))


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.1, momentum=0.9)


def plain_step(model, optimizer, loss_fn=functional.cross_entropy, max_grad_norm=None):
    def step(x, target):
        optimizer.zero_grad()
        loss = loss_fn(model(x), target)
        loss.backward()
        if max_grad_norm is not None:
            nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm)
        optimizer.step()
        return loss.detach()

    return step


def loop(model, optimizer, loss_fn=functional.cross_entropy, **options):
    fast = on_openvino(model, **options)
    step = plain_step(fast, optimizer, loss_fn)
    step.report = fast.report
    return step


def whole_step(model, optimizer, loss_fn=functional.cross_entropy, **options):
    return ovbridge.compile_step(model, loss_fn, optimizer, placement="openvino", **options)


WAYS = [loop, whole_step]


def assert_same_state(model, twin):
    """Gradients are judged together, since one that is zero in theory holds only noise."""

    def joined(tensors):
        return torch.cat([tensor.flatten() for tensor in tensors if tensor is not None])

    assert_agrees(dict(model.state_dict()), dict(twin.state_dict()))
    ours, theirs = ([each.grad for each in which.parameters()] for which in (model, twin))
    assert [each is None for each in ours] == [each is None for each in theirs]
    assert_agrees(joined(ours), joined(theirs))


class Twins:
    """`make_step(model, optimizer, loss_fn)` gives the step under test."""

    def __init__(self, model, make_step, make_optimizer=sgd, loss_fn=functional.cross_entropy, **step_options):
        self.model, self.twin = model, copy.deepcopy(model)
        self.optimizer, self.twin_optimizer = make_optimizer(model.parameters()), make_optimizer(self.twin.parameters())
        self.step = make_step(model, self.optimizer, loss_fn, **step_options)
        self.twin_step = plain_step(self.twin, self.twin_optimizer, loss_fn, **step_options)

    def both(self, change):
        change(self.model)
        change(self.twin)

    def train(self, steps=STEPS, make_batch=batch):
        """The last step must be a replay, and everything must agree after each."""
        for _ in range(steps):
            report = self.step.report()
            replays, traces = report.replays, report.traces
            self.take(*make_batch())
        assert report.replays > replays and report.traces == traces, f"the step was not replayed\n{report}"
        return report

    def take(self, *batch):
        generator = torch.get_rng_state()
        expected = self.twin_step(*batch), torch.get_rng_state()
        torch.set_rng_state(generator)
        assert_agrees((self.step(*batch), torch.get_rng_state()), expected)
        assert_same_state(self.model, self.twin)
