"""What holds for every way of training: the user's loop around `compile` or `torch.compile`, and `compile_step`."""

import pytest
import torch
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from twins import WAYS, Twins, batch, cnn, mlp, plain_step

import ovbridge

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


def causes(report):
    return " ".join(each.cause for each in report.fell_back)


def encoder(dropout=0.0):
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout, batch_first=True)
    return nn.Sequential(nn.Unflatten(1, (3, 2)), nn.Linear(2, 4), layer, nn.Flatten(), nn.Linear(12, 3))


@pytest.mark.parametrize(
    ("make", "backward_op"),
    [(mlp, "aten::tanh_backward"), (cnn, "aten::convolution_backward"), (encoder, "aten::native_layer_norm_backward")],
)
def test_forward_and_backward_run_on_openvino_and_compile_once(way, make, backward_op):
    report = Twins(make(), way).train()
    assert backward_op in report.ran_on_openvino and not report.fell_back, report
    assert report.compiles == 1


def test_dropout_gives_eagers_values_and_only_its_draws_stay_behind(way):
    report = Twins(encoder(0.3), way).train()
    assert {each.op for each in report.fell_back} == {"aten::bernoulli_"}


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.inside = x.abs() < 2
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        inside, ctx.inside = ctx.inside, None
        return gradient * inside * 0.5


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.second, self.function = nn.Linear(6, 6), nn.Linear(6, 3), function

    def forward(self, x):
        return self.second(self.function(self.first(x)))


def test_a_custom_function(way):
    assert not Twins(Around(lambda x: StraightThrough.apply(x * 3)), way).train().fell_back


def test_the_effects_of_a_custom_backward_happen_once_in_each_step(way, capsys):
    class Noisy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: print("backward") or gradient)

    class Counting(Noisy):
        backward = staticmethod(lambda ctx, gradient: calls.append(1) or gradient)

    class Adding(Noisy):
        backward = staticmethod(lambda ctx, gradient: (total.add_(1), gradient)[1])

    calls, total = [], torch.zeros(())
    for function in (Noisy, Counting, Adding):
        Twins(Around(function.apply), way).train(9)
    assert (capsys.readouterr().out.count("backward"), len(calls), total) == (18, 18, 18)


def test_frozen_tied_and_unused_parameters(way):
    model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Linear(6, 3))
    model[4].weight = model[2].weight
    model[0].requires_grad_(False)
    model.unused = nn.Parameter(torch.ones(2))
    twins = Twins(model, way)
    assert twins.train().compiles == 1
    twins.both(lambda each: each[0].requires_grad_(True))
    twins.both(lambda each: each[5].requires_grad_(False))
    twins.train()


def test_a_short_last_batch_and_batches_of_many_sizes(way):
    twins = Twins(cnn(), way)
    for _ in range(3):
        twins.train(3)
        twins.take(*batch(5))
    twins.train(1, lambda: batch(5))
    for size in (3, 7, 9, 11, 12):
        twins.take(*batch(size))
    compiles = twins.step.report().compiles
    assert twins.train(2, lambda: batch(13)).compiles == compiles


def test_switching_between_train_and_eval(way):
    twins, x = Twins(cnn(), way), batch()[0]
    fast = on_openvino(twins.model)
    for _ in range(2):
        twins.both(nn.Module.train)
        twins.train(3)
        twins.both(nn.Module.eval)
        with torch.no_grad():
            assert_agrees(replay(warm_up(fast, x), x), twins.twin(x))
    assert "aten::native_batch_norm_backward" in twins.train().ran_on_openvino  # With its statistics frozen.


def test_gradient_hooks_run_once_whenever_they_are_added(way):
    twins, seen = Twins(mlp(), way), []
    twins.both(lambda each: each[0].weight.register_hook(lambda gradient: gradient * 2))
    twins.train()
    twins.both(lambda each: each[2].bias.register_post_accumulate_grad_hook(seen.append))
    assert twins.train(2).compiles == 1 and len(seen) == 4


def test_a_modules_backward_hook_that_is_added_late(way):
    twins = Twins(mlp(), way)
    twins.train()
    twins.both(lambda each: each[1].register_full_backward_hook(lambda _, found, given: (found[0] * 3,)))
    assert "hook" in causes(twins.train())


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_inside_the_model(way, reentrant):
    Twins(Around(lambda x: checkpoint(torch.tanh, x, use_reentrant=reentrant)), way).train(8)


def test_sparse_gradients(way):
    model = nn.Sequential(nn.Embedding(5, 2, sparse=True), nn.Flatten(), nn.Linear(12, 3))
    twins = Twins(model, way, lambda parameters: torch.optim.SGD(parameters, 0.1))
    for _ in range(5):
        x, target = torch.randint(5, (8, 6)), batch()[1]
        assert_agrees(twins.step(x, target), twins.twin_step(x, target))
    assert model[0].weight.grad.is_sparse and twins.step.report().replays


def test_a_bad_label_raises_and_a_nan_spreads_as_in_eager(way):
    twins = Twins(mlp(), way)
    twins.train()
    x, target = batch()
    with pytest.raises(IndexError, match="out of bounds"):
        twins.step(x, target + 3)
    twins.train(2)
    x[0, 0] = torch.nan
    twins.take(x, target)
    assert twins.model[0].weight.isnan().any()


@pytest.mark.parametrize("inplace", [False, True])
def test_relu_before_pooling_with_ties_overlaps_and_a_nan(way, inplace):
    def images():
        return torch.randn(8, 1, 5, 5), batch()[1]

    layers = nn.Conv2d(1, 3, 3, padding=1), nn.ReLU(inplace), nn.MaxPool2d(3, 2, 1)
    twins = Twins(nn.Sequential(*layers, nn.Flatten(), nn.Linear(27, 19), nn.ReLU(), nn.Linear(19, 3)), way)
    assert not twins.train(make_batch=images).fell_back
    twins.both(lambda each: each[4].bias.data[::9].fill_(torch.nan))
    twins.take(*images())  # The NaN is past the first plan's limits, so a second is made and verified on it.
    assert twins.step.report().compiles == 2 and not twins.step.report().fell_back


def test_a_model_with_its_own_loss_among_its_outputs(way):
    class Scored(nn.Sequential):
        def forward(self, x):
            logits = super().forward(x)
            return {"loss": logits.square().mean(), "logits": logits}

    def loss_fn(output, target):
        return output["loss"] + functional.cross_entropy(output["logits"], target)

    assert not Twins(Scored(*mlp()), way, loss_fn=loss_fn).train().fell_back


@pytest.mark.usefixtures("fresh_dynamo")
@pytest.mark.parametrize("make", [cnn, lambda: Around(lambda x: StraightThrough.apply(x * 3))])
def test_torch_compile(make):
    def through_dynamo(model, optimizer, loss_fn):
        fast = torch.compile(model, backend="ovbridge", options={"placement": "openvino"})
        step = plain_step(fast, optimizer, loss_fn)
        step.report = lambda: report
        return step

    with ovbridge.report() as report:
        twins = Twins(make(), through_dynamo)
        assert twins.train().compiles == 1
        twins.train(3, lambda: batch(5))
    assert not report.fell_back and "aten::sum" in report.ran_on_openvino, report
