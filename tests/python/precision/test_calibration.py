"""What `calibration` takes, and what it leaves as it was."""

import itertools
import random
import weakref

import pytest
import torch
from quantized import assert_approximates, lowered, mlp, noise
from support import on_openvino, replay, warm_up
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ovbridge

pytestmark = pytest.mark.usefixtures("no_grad")

FORMS = {
    "loader": lambda x: DataLoader(TensorDataset(x, torch.arange(len(x))), batch_size=24, shuffle=True),
    "data set": lambda x: TensorDataset(x, torch.arange(len(x))),
    "tensor": lambda x: x,
    "arrays": lambda x: [part.double().numpy() for part in x.split(8)],
    "named": lambda x: [{"labels": 3, "input": part} for part in x.split(1)],
    "other names": lambda x: ({"label": torch.zeros(8), "image": part} for part in x.split(8)),
    "one batch": lambda x: {"input": x},
}


@pytest.mark.parametrize("form", FORMS)
def test_data_as_users_have_it(form):
    model = nn.Linear(64, 64).eval()
    fast = lowered(model, lambda: torch.randn(1, 64), "int8", calibration=FORMS[form](torch.randn(64, 64)))
    assert "16 held-out inputs (48 others set its ranges)" in fast.report().notes[0]


@pytest.mark.parametrize(
    "form", [dict, lambda x, y: (x, y), lambda x, y: ({"y": y, "x": x}, 0), lambda x, y: [(x, y), 0]]
)
def test_several_arguments(form):
    layers = mlp()

    def model(x, y, scale=1):
        return layers(x + y) * scale

    data = [form(x=x, y=torch.randn(64)) for x in noise(4, 64)]
    fast = on_openvino(model, precision="int8", calibration=data)
    x, y = torch.randn(4, 64), torch.randn(64)
    assert_approximates(replay(warm_up(fast, x, y=y, scale=2), x, y=y, scale=2), model(x, y, 2))


def test_samples_of_many_lengths():
    lowered(mlp(), lambda: torch.randn(1, 7, 64), "int8", calibration=[torch.randn(1, n, 64) for n in range(3, 19)])


def test_an_endless_stream_is_read_in_part_and_not_kept(capsys):
    alive, most = weakref.WeakSet(), 0

    def stream():
        nonlocal most
        for _ in itertools.count():
            alive.add(x := torch.randn(64, 64))
            most = max(most, len(alive))
            yield x

    lowered(mlp(), lambda: torch.randn(64, 64), "int8", calibration=stream())
    assert most <= 3
    assert capsys.readouterr().err.splitlines()[:2] == ["ovbridge: calibrating", "ovbridge: measuring int8"]


def test_the_model_the_data_and_the_generators_stay_as_they_were():
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.layers, self.calls = nn.BatchNorm1d(64), mlp(), 0
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            self.total = self.total + x.sum()
            return self.layers(self.norm(x.mul_(2))) + torch.rand(()) + random.random()

    def one_call(wrap):
        torch.manual_seed(1), random.seed(1)
        model, data = Stateful(), torch.randn(64, 64)
        y = wrap(model, DataLoader(data, batch_size=8, shuffle=True))(torch.randn(8, 64))
        return y, model.state_dict(), model.calls, data, torch.rand(1), random.random()

    eager = one_call(lambda model, data: model)
    ours = one_call(lambda model, data: ovbridge.compile(model, precision="int8", calibration=data))
    torch.testing.assert_close(ours, eager, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "found no `calibration`"),
        ([], "found it empty"),
        ([torch.zeros(4, 64)] * 8, "constant"),
        (noise(1, 64, count=4), "at least 16 inputs.*but found 4, with 1"),
        ([torch.randn(20, 2, 64), torch.randn(1, 3, 64)], "with 4 to measure.*but found 21, with 1"),
        ([*noise(4, 64, count=5), torch.full((4, 64), torch.inf)], "NaN or an infinity in tensor 0 of sample 5"),
        (["a sentence"], "to give tensors.*found str"),
        (noise(4, 63), r"on torch.float32\[4, 63\] the model raised RuntimeError"),
    ],
)
def test_bad_data_is_refused_on_every_call(data, message):
    fast = on_openvino(mlp(), precision="int8", calibration=data)
    for _ in range(2):
        with pytest.raises(ovbridge.InvalidArgumentError, match=message):
            fast(torch.randn(4, 64))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": 64}, "an iterable of sample inputs"),
        ({"calibration": "images/"}, "an iterable of sample inputs"),
        ({"metric": max}, "found no `calibration`"),
        ({"max_error": -1}, "a number from 0 up"),
        ({"precision": "int4"}, "int4-weights"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(ovbridge.InvalidArgumentError, match=message):
        ovbridge.compile(mlp(), **options)
