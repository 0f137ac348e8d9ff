"""Steps of training: the fused update, variables that change in place, and the race against Keras's own step."""

from types import SimpleNamespace

import keras
import numpy
import pytest
import tensorflow as tf
from checks import assert_agrees, assert_differ, fallen, floats, on_openvino, replay
from keras.optimizers import SGD, Adam, AdamW, schedules

import ovbridge.tensorflow
from ovbridge.tensorflow import _function

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")


def step_of(optimizer, start):
    """A step, and the variables that it changes."""
    weight = keras.Variable(start)
    optimizer.build([weight])

    def step(x):
        optimizer.apply([tf.sin(weight * x)], [weight])
        return x * 2

    return step, [weight, *optimizer.variables]


def values(variables):
    return [variable.numpy() for variable in variables]


OPTIMIZERS = {
    "fused with a schedule and decay": lambda: AdamW(schedules.CosineDecay(0.1, 9, 0, "decay", 0.2, 2), 0.5),
    "fused with other settings": lambda: Adam(0.05, 0.5, 0.9, 0.1, clipvalue=0.5),
    "amsgrad": lambda: Adam(0.05, amsgrad=True),
    "averages": lambda: Adam(0.05, use_ema=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_adam_leaves_every_variable_as_keras_does(name):
    start = floats(3, 200)
    (ours, found), (theirs, expected) = (step_of(OPTIMIZERS[name](), start) for _ in range(2))
    fast = on_openvino(ours)
    for call in [fast] * 2 + [lambda x: replay(fast, x)] * 4:
        call(x := floats(3, 200))
        theirs(x)
    assert_differ(found[0].numpy(), start)
    assert_agrees(values(found), values(expected), 1e-5)
    assert ("tf::Square" in fast.report().ran_on_openvino) != name.startswith("fused")


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(("optimizer", "size"), [(Adam, 8), (SGD, 8), (SGD, 300_000)])
def test_a_step_changes_nothing_that_others_hold_and_sees_what_they_assign(optimizer, size):
    start = floats(size).numpy()
    (ours, found), (theirs, expected) = (step_of(optimizer(0.1), start) for _ in range(2))
    fast, reading = on_openvino(ours, fallback=False), on_openvino(lambda x: x * found[0], fallback=False)
    kept = []
    for number in range(12):
        fast(x := floats(size))
        theirs(x)
        if number in (2, 3):
            kept.append([each[0].value.read_value() for each in (found, expected)])
        elif number in (5, 6):
            assert_agrees(reading(x), x * expected[0])
        elif number == 8:
            for each in (found, expected):
                each[0].assign(start)
        elif number == 9:  # From now on TensorFlow copies it whenever it is read or assigned.
            for each in (found, expected):
                each[0].value.scatter_add(tf.IndexedSlices([1.0], [0]))
    assert_agrees(values(found), values(expected))
    assert_agrees(*zip(*kept, strict=True))
    assert fast.report().replays == 12


def test_a_step_that_swaps_variables():
    a, b = tf.Variable([1.0]), tf.Variable([2.0])

    def step(x):
        old = a.read_value()
        a.assign(b + x)
        b.assign(old)
        return old

    fast = on_openvino(step, fallback=False)
    assert [y.numpy().item() for y in [fast(tf.constant([10.0])) for _ in range(6)]] == [1, 12, 11, 22, 21, 32]
    assert replay(fast, tf.constant([10.0])).numpy() == 31


def set_clock(monkeypatch, fast, replay_seconds, keras_seconds):
    report, readings = fast.report(), []

    def read():
        readings.append(keras_seconds * len(readings) + (replay_seconds - keras_seconds) * report.replays)
        return readings[-1]

    monkeypatch.setattr(_function, "time", SimpleNamespace(perf_counter=read))


def wide_model():
    keras.utils.set_random_seed(1)
    stack = [keras.Input((256,)), keras.layers.Dense(256, "tanh"), keras.layers.Dense(1)]
    model = keras.Sequential(stack)
    model.compile("adam", "mse")
    return model


@pytest.mark.parametrize(("replay_seconds", "replays"), [(0.5, 77), (1.1, 48)])
def test_fit_goes_on_where_its_steps_are_faster(monkeypatch, replay_seconds, replays):
    fast, reference, x = ovbridge.tensorflow.compile(wide_model()), wide_model(), floats(1280, 256).numpy()
    set_clock(monkeypatch, fast, replay_seconds, 1)
    losses = [each.fit(x, x[:, :1], 32, 2, 0, shuffle=False).history["loss"] for each in (fast, reference)]
    assert_agrees(*map(numpy.array, losses), 1e-3)
    assert fast.report().replays == replays and fast.optimizer.iterations.numpy() == 80
    assert ("call" in fallen(fast)) == (replay_seconds > 1)


def test_fit_is_not_raced_once_keras_would_trace_another_step(monkeypatch):
    model, x = wide_model(), floats(960, 256).numpy()
    fast = ovbridge.tensorflow.compile(model)
    set_clock(monkeypatch, fast, 1.1, 1)
    freeze = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(model.layers[0], "trainable", False))
    fast.fit(x, x[:, :1], 32, 2, 0, callbacks=[freeze])
    assert fast.report().replays == 60
