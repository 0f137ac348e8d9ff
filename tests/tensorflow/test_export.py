"""Files, and the options that all hosts share."""

import logging
import sys

import keras
import numpy
import onnxruntime
import pytest
import tensorflow as tf
from checks import assert_agrees, assert_replays, fallen, floats, layer_types, randomise, replay
from keras import layers

import ovbridge.tensorflow

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")


@pytest.fixture(scope="module")
def cnn():
    image = keras.Input((None, None, 3))
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(16, 3, 2, "same")(image)))
    gate = layers.Dense(16, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    x = layers.Concatenate()([x, layers.DepthwiseConv2D(3, padding="same", activation="swish")(x) * gate + x])
    x = layers.Conv2D(32, 3)(layers.ZeroPadding2D()(layers.MaxPooling2D(3, 2, "same")(x)))
    return randomise(keras.Model(image, layers.Dense(40)(layers.GlobalAveragePooling2D()(x))))


@pytest.mark.parametrize("extension", ["xml", "onnx", "blob"])
def test_a_file_gives_tensorflows_answer(cnn, extension, tmp_path):
    path = tmp_path / f"model.{extension}"
    sizes = {0: (1, 8), 1: (8, 64), 2: (8, 64)}
    ovbridge.tensorflow.export(cnn, (floats(2, 16, 16, 3),), path, dynamic={0: sizes}, metadata={"kind": "test"})
    if extension == "onnx":
        session = onnxruntime.InferenceSession(path)
        run, metadata = lambda x: session.run(None, {"inputs": x})[0], session.get_modelmeta().custom_metadata_map
    else:
        run = ovbridge.load(path)
        metadata = run.metadata
    assert metadata["kind"] == "test"
    for x in (floats(1, 9, 14, 3), floats(3, 32, 11, 3)):
        assert_agrees(run(x.numpy()), cnn(x).numpy())


def test_no_transpose_is_left_between_layers_and_batch_norm_is_folded(cnn, tmp_path):
    ovbridge.tensorflow.export(cnn, (floats(2, 16, 16, 3),), tmp_path / "model.xml")
    types = layer_types(tmp_path / "model.xml")
    assert (types["Transpose"], types["Multiply"]) == (1, 1)  # For the image, and for the gate.
    with pytest.raises(ovbridge.FileError, match="overwrite"):
        ovbridge.tensorflow.export(cnn, (floats(2, 16, 16, 3),), tmp_path / "model.xml")


def test_the_names_of_a_file_are_those_of_the_call(tmp_path):
    weight = tf.Variable(floats(3))

    def function(x, pair, scale):
        return {"sum": x + pair["a"] * scale, "same": x, "weight": weight.read_value()}

    x, a = floats(3).numpy(), floats(3).numpy()
    ovbridge.tensorflow.export(function, {"scale": 2, "pair": {"a": a}, "x": x}, tmp_path / "f.xml")
    loaded = ovbridge.load(tmp_path / "f.xml")
    assert [port.name for port in loaded.inputs] == ["x", "pair.a"]
    assert [port.name for port in loaded.outputs] == ["same", "sum", "weight"]
    assert_agrees([*loaded(a, x)], [a, a + x * 2, weight.numpy()])


def test_a_file_has_no_masks_and_no_losses(tmp_path):
    model = keras.Sequential([layers.Embedding(5, 4, mask_zero=True), layers.ActivityRegularization(l1=1)])
    tokens = numpy.array([[1, 0, 4]], "int32")
    ovbridge.tensorflow.export(model, (tokens,), tmp_path / "model.xml")
    assert not any(map(tf.is_symbolic_tensor, model.losses))
    assert_agrees(ovbridge.load(tmp_path / "model.xml")(tokens), model(tokens).numpy())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.linalg.inv(x), "tf::MatrixInverse"),
        (lambda x, total=tf.Variable(0.0): total.assign_add(tf.reduce_sum(x)), "keeps no state"),  # noqa: B008
        (lambda x: x * x.numpy(), "cannot trace"),
        (lambda x: tf.boolean_mask(x, x > 0), "tf::Where"),
    ],
)
def test_what_no_file_can_do_is_refused(function, message, tmp_path):
    with pytest.raises(ovbridge.UnsupportedOpError, match=message):
        ovbridge.tensorflow.export(function, (floats(2, 2),), tmp_path / "f.xml")
    assert not [*tmp_path.iterdir()]


def test_wrong_examples_are_refused(cnn, tmp_path):
    with pytest.raises(ovbridge.InvalidArgumentError, match=r"Write \(x,\)"):
        ovbridge.tensorflow.export(cnn, floats(1, 8, 8, 3), tmp_path / "f.xml")


def test_cache_dumps_profile_and_log(cnn, tmp_path, caplog):
    options = {"device": "HETERO:CPU", "cache_dir": tmp_path / "cache", "dump_dir": tmp_path / "dump"}
    with caplog.at_level(logging.INFO, "ovbridge"):
        for _ in range(2):
            assert_replays(cnn, lambda: (floats(1, 8, 8, 3),), **options)
    assert "from the cache" in caplog.text and "ops run on OpenVINO" in caplog.text
    assert any("tf::Conv2D" in path.read_text() for path in (tmp_path / "dump").rglob("1-*"))
    fast = assert_replays(cnn, lambda: (floats(1, 8, 8, 3),), profile=True)
    assert fast.report().seconds_by_module[f"{cnn.name}.{cnn.layers[1].name}"] > 0


def test_the_switch_and_reset():
    fast, x = assert_replays(tf.tanh, lambda: (floats(3),)), floats(3)
    ovbridge.configure(enabled=False)
    try:
        assert_agrees(fast(x), tf.tanh(x))
    finally:
        ovbridge.configure(enabled=None)
    assert fast.report().replays == 2
    ovbridge.reset()
    assert_agrees(fast(x), tf.tanh(x))
    assert fast.report().compiles == 2


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, set()),
        ({"min_region_ops": 2}, {"Exp"}),
        ({"min_region_ops": 3}, {"Exp", "Sin", "Cos"}),
        ({"max_regions": 1}, {"Exp", "Sin", "Cos"}),
    ],
)
def test_the_sizes_of_regions(options, kept):
    def function(x):
        y = tf.math.bessel_i0e(tf.sin(tf.cos(tf.math.bessel_i0e(tf.exp(x)))))
        return tf.tanh(y * y + y)

    fast, x = ovbridge.tensorflow.compile(function, **options), floats(4)
    fast(floats(4))
    assert_agrees(replay(fast, x), function(x))
    assert fallen(fast) == {f"tf::{op}" for op in {"BesselI0e", *kept}}


def test_torch_is_never_imported():
    assert_replays(tf.tanh, lambda: (floats(3),))
    assert "torch" not in sys.modules
