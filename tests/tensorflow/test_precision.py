"""Lower precisions from TensorFlow."""

import keras
import numpy
import pytest
import tensorflow as tf
from checks import assert_agrees, floats, layer_types, randomise, replay
from keras import layers

import ovbridge.tensorflow

MAX_ERROR = 0.05


def error(actual, expected):
    return numpy.linalg.norm(actual - expected) / numpy.linalg.norm(expected)


def assert_close_but_not_equal(actual, expected):
    assert 1e-4 < error(actual, expected) < MAX_ERROR


def cnn():
    stack = [layers.Conv2D(32, 3), layers.BatchNormalization(), layers.ReLU(), layers.Conv2D(32, 3, activation="relu")]
    return randomise(keras.Sequential([keras.Input((8, 8, 8)), *stack, layers.Flatten(), layers.Dense(64)]))


def test_int8_is_calibrated_on_a_dataset_and_serves_calls_predict_and_evaluate():
    model, x = cnn(), floats(4, 8, 8, 8)
    model.compile(loss="mse")
    data = tf.data.Dataset.from_tensor_slices((floats(64, 8, 8, 8), tf.zeros(64))).batch(8)
    fast = ovbridge.tensorflow.compile(model, precision="int8", calibration=data, fallback=False)
    assert_close_but_not_equal(fast.predict(x, verbose=0), model(x).numpy())
    fast(floats(4, 8, 8, 8))
    assert_close_but_not_equal(replay(fast, x), model(x))
    y = floats(4, 64)
    assert fast.evaluate(x, y, verbose=0) == pytest.approx(model.evaluate(x, y, verbose=0), MAX_ERROR)
    assert fast.report().precision == "int8"


def test_an_int8_file(tmp_path):
    model, x, path = cnn(), floats(4, 8, 8, 8).numpy(), tmp_path / "model.xml"
    ovbridge.tensorflow.export(model, (x,), path, precision="int8", calibration=[numpy.random.randn(64, 8, 8, 8)])
    assert layer_types(path)["FakeQuantize"] >= 3
    assert_close_but_not_equal(ovbridge.load(path)(x), model(x).numpy())


def mlp():
    return keras.Sequential([keras.Input((5, 256)), layers.Dense(256, "gelu"), layers.Dense(256)])


@pytest.mark.parametrize(("precision", "least", "most"), [("int8-weights", 1e-4, 0.02), ("int4-weights", 0.02, 0.2)])
def test_integer_weights_need_no_data(precision, least, most):
    model, x = mlp(), floats(2, 5, 256)
    fast = ovbridge.tensorflow.compile(model, precision=precision, max_error=most, fallback=False)
    fast(floats(2, 5, 256))
    assert least < error(replay(fast, x), model(x)) < most
    assert (fast.report().precision, fast.report().kept_in_float) == (precision, [])


def test_bf16_is_reported_only_where_the_device_has_it():
    model, x = mlp(), floats(2, 5, 256)
    fast = ovbridge.tensorflow.compile(model, precision="bf16", fallback=False)
    fast(floats(2, 5, 256))
    if fast.report().precision == "bf16":
        assert_close_but_not_equal(replay(fast, x), model(x))
    else:
        assert_agrees(replay(fast, x), model(x))
        assert fast.report().notes == ["This CPU has no bf16 arithmetic."]


@pytest.mark.parametrize("precision", ["bf16", "int4-weights", "auto"])
def test_fit_takes_any_precision(precision):
    def fitted(wrap):
        keras.utils.set_random_seed(1)
        model = wrap(keras.Sequential([keras.Input((64,)), layers.Dense(64)]))
        model.compile("adam", "mse")
        return model, [model.train_on_batch(x, x) for _ in range(3)][-1]

    x = floats(8, 64)
    fast, loss = fitted(lambda model: ovbridge.tensorflow.compile(model, precision=precision, fallback=False))
    assert loss == pytest.approx(
        fitted(lambda model: model)[1], 1e-4 if fast.report().precision == "f32" else MAX_ERROR
    )
    assert fast.report().replays == 3 and fast.report().precision in ("f32", "bf16", "f16")


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_auto_measures_each_precision(is_calibrated):
    model, x, calibration = mlp(), floats(2, 5, 256), [floats(64, 5, 256)] if is_calibrated else None
    fast = ovbridge.tensorflow.compile(model, precision="auto", calibration=calibration, max_error=0.03, fallback=False)
    fast(floats(2, 5, 256))
    assert error(replay(fast, x), model(x)) < MAX_ERROR
    # Which of the two it says of a precision depends on the clock.
    timed = {note.split()[0] for note in fast.report().notes if "times the speed" in note or "misses" in note}
    assert "int8-weights" in timed and ("int8" in timed) == is_calibrated
