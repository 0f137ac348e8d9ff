"""What eager code reads from Python and from the world, and what it leaves in `model.losses`."""

import argparse
import dataclasses
import datetime
import itertools
import os
import time

import keras
import numpy
import pytest
import tensorflow as tf
from checks import assert_agrees, assert_differ, assert_replays, floats, on_openvino, replay
from keras import layers

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")


def causes(fast):
    return " ".join(each.cause for each in fast.report().fell_back)


@pytest.mark.parametrize("clock", [time.monotonic, time.time_ns, datetime.datetime.now])
def test_code_that_reads_a_clock_runs_eagerly_however_coarse_its_reading(clock):
    fast = on_openvino(lambda x: x * float(bool(clock())))
    assert [fast(tf.ones(1)).numpy().item() for _ in range(3)] == [1, 1, 1]
    assert fast.report().replays == 0 and f"calls {clock.__qualname__}" in causes(fast)


def test_a_model_prints_in_every_call(capsys):
    model = keras.Sequential([keras.Input((1,)), layers.Lambda(lambda x: print("seen") or x + 1)])
    fast, _ = on_openvino(model), capsys.readouterr()
    assert [fast(tf.ones((1, 1))).numpy().item() for _ in range(3)] == [2, 2, 2]
    assert capsys.readouterr().out == "seen\n" * 3


HIDDEN = {
    "constant": lambda x, count: x * float(next(count)),
    "captured": lambda x, count: x * numpy.full(1000, next(count), "float32"),
    "branch": lambda x, count: tf.cond(x[0] > 0, lambda: x * float(next(count)), lambda: x),
    "op": lambda x, count: (tf.sin, tf.cos, tf.exp)[next(count) % 3](x),
    "result": lambda x, count: (x * 2, next(count)),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_state_that_nothing_watches_is_found_by_a_second_trace(name):
    ours, theirs, x = itertools.count(1), itertools.count(1), tf.ones(1000)
    fast = on_openvino(lambda x: HIDDEN[name](x, ours))
    for _ in range(4):
        assert_agrees(fast(x), HIDDEN[name](x, theirs))
    assert "two traces" in causes(fast)


def test_such_state_in_a_model_under_a_tape():
    class Stepped(keras.Model):
        count = itertools.count(1)

        def call(self, x):
            return x * float(next(self.count))

    model, x, gradients = Stepped(), tf.ones(1), []
    model(x)
    fast = on_openvino(model)
    for _ in range(4):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = fast(x)
        gradients.append(tape.gradient(y, x).numpy().item())
    assert gradients == [2, 3, 4, 5]


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 1.0


def test_namespaces_slots_sets_the_environment_and_compiled_functions_are_watched(monkeypatch):
    arguments, slotted, flags, inner_gain = argparse.Namespace(gain=1.0), Slotted(), set(), [1.0]
    inner = on_openvino(lambda x: x * inner_gain[0])

    def function(x):
        return inner(x) * arguments.gain * slotted.gain * (len(flags) + 1.0) * float(os.getenv("GAIN", "1"))

    fast, x = assert_replays(function, lambda: (floats(2),)), floats(2)
    for doublings, change in enumerate(
        [
            lambda: setattr(arguments, "gain", 2.0),
            lambda: setattr(slotted, "gain", 2.0),
            lambda: flags.add("double"),
            lambda: monkeypatch.setenv("GAIN", "2"),
            lambda: inner_gain.insert(0, 2.0),
        ],
        1,
    ):
        change()
        assert_agrees(fast(x), x * 2.0**doublings)
    assert_agrees(replay(fast, x), x * 32)


def test_a_step_follows_the_optimizer_of_its_model():
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])

    def step(gradient):
        model.optimizer.apply([gradient], model.trainable_weights)
        return model.weights[0] * 1

    fast, moved = on_openvino(step), []
    for change in (
        lambda: model.compile(keras.optimizers.SGD(1.0)),
        lambda: model.compile(keras.optimizers.SGD(10.0)),
        lambda: setattr(model.optimizer, "clipvalue", 0.5),
    ):
        change()
        moved += [-fast(tf.ones((1, 1))).numpy().item() for _ in range(3)]
    assert moved == [1, 2, 3, 13, 23, 33, 38, 43, 48]
    replay(fast, tf.ones((1, 1)))


class Penalised(layers.Layer):
    def call(self, x, training=False):
        if training:
            self.add_loss(tf.reduce_sum(x * x))
        return x


def penalised():
    return keras.Sequential([keras.Input((3,)), layers.Dense(4, kernel_regularizer="l2"), Penalised(), layers.Dense(2)])


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: lambda x, **more: model(x, **more) + 1])
def test_a_replay_clears_and_adds_losses(wrap):
    model, x = penalised(), floats(2, 3)
    fast = on_openvino(wrap(model), fallback=False)
    model(x, training=True)
    expected = model.losses
    fast(floats(2, 3), training=True), fast(x)
    assert_agrees(model.losses, expected[1:])
    replay(fast, x * 2, training=True)
    assert_differ(model.losses[0], expected[0])
    replay(fast, x, training=True)
    assert_agrees(model.losses, expected)
    replay(fast, x)
    assert_agrees(model.losses, expected[1:])


def test_added_losses_have_gradients():
    def gradients(call):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(call(x, training=True)) + sum(model.losses)
        return tape.gradient(loss, model.trainable_weights)

    model, x = penalised(), floats(2, 3)
    fast = on_openvino(model, fallback=False)
    assert_agrees(gradients(fast), gradients(model))
    assert fast.report().replays == 2


def test_losses_that_another_call_has_left_are_read_afresh():
    model, x = penalised(), floats(2, 3)

    def total(scale):
        return sum(model.losses) * scale

    fast = assert_replays(total, lambda: (floats(1),))
    for gain in (1, 2):
        model(x * gain, training=True)
        assert_agrees(fast(tf.ones(1)), total(tf.ones(1)))
