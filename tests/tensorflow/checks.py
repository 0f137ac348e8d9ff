"""What the tests share: TensorFlow is the oracle, and a replay must be what was compared."""

import collections
from xml.etree import ElementTree

import keras
import numpy
import tensorflow as tf
from replays import replay

import ovbridge.tensorflow

TOLERANCE = 1e-4  # Of the largest expected value.


def floats(*shape, low=None, high=None):
    values = numpy.random.standard_normal(shape) if low is None else numpy.random.uniform(low, high, shape)
    return tf.constant(values, tf.float32)


def ints(*shape, low=-9, high=10, dtype=tf.int32):
    return tf.constant(numpy.random.randint(low, high, shape), dtype)


def assert_agrees(actual, expected, tolerance=TOLERANCE):
    """The same structure, types and shapes, equal integers, and floats within `tolerance` of the largest."""
    tf.nest.assert_same_structure(actual, expected, expand_composites=True)
    leaves = (tf.nest.flatten(each, expand_composites=True) for each in (actual, expected))
    for found, wanted in zip(*leaves, strict=True):
        assert type(found) is type(wanted)
        found, wanted = numpy.asarray(found), numpy.asarray(wanted)
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind != "f":
            numpy.testing.assert_array_equal(found, wanted)
            continue
        largest = numpy.abs(wanted[numpy.isfinite(wanted)]).max(initial=0)
        numpy.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * largest)


def assert_differ(first, second):
    """Two results are far enough apart for a comparison to mean something."""
    gap = numpy.abs(numpy.asarray(first) - numpy.asarray(second)).max() / numpy.abs(second).max()
    assert gap > 100 * TOLERANCE, f"the outputs hardly depend on the inputs: {gap}"


def on_openvino(model, **options):
    """Compiled so that timing has no say in what runs where."""
    return ovbridge.tensorflow.compile(model, placement="openvino", **options)


def assert_replays(function, make_args, **options):
    """Trace a function, then compare a replay on new values with TensorFlow. Return the compiled function."""
    fast = on_openvino(function, **options)
    fast(*make_args())
    args = make_args()
    assert_agrees(replay(fast, *args), function(*args))
    return fast


def fallen(fast):
    return {each.op for each in fast.report().fell_back}


def randomise(model):
    """Give an untrained model outputs that depend on all of it."""
    for weight in model.weights:
        values = weight.numpy()
        if values.dtype.kind == "f" and values.size and values.min() == values.max():
            weight.assign(values + numpy.random.uniform(-0.1, 0.1, values.shape))
    return model


def with_real_statistics(model, images):
    """Without them, the signal dies out in an untrained network."""
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)
    return model


def layer_types(path):
    """How many layers of each type an IR file has."""
    return collections.Counter(layer.get("type") for layer in ElementTree.parse(path).iter("layer"))
