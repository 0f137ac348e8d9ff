"""Lower precisions from TensorFlow."""

import keras
import numpy
import pytest
import tensorflow as tf
from checks import floats, layer_types, randomise, replay
from keras import layers

import ovbridge.tensorflow

MAX_ERROR = 0.05


def assert_close_but_not_equal(actual, expected):
    assert 1e-4 < numpy.linalg.norm(actual - expected) / numpy.linalg.norm(expected) < MAX_ERROR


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


def test_int8_weights_need_no_data():
    model = keras.Sequential([keras.Input((5, 256)), layers.Dense(256, "gelu"), layers.Dense(256)])
    fast, x = ovbridge.tensorflow.compile(model, precision="int8-weights", fallback=False), floats(2, 5, 256)
    fast(floats(2, 5, 256))
    assert_close_but_not_equal(replay(fast, x), model(x))
    assert fast.report().precision == "int8-weights"
