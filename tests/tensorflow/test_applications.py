"""Each family of keras.applications, in its smallest variant, at small sizes and with random weights."""

import keras
import pytest
from checks import assert_agrees, assert_differ, floats, layer_types, randomise, replay, with_real_statistics

import ovbridge.tensorflow

QUICK = {"MobileNet": 64}
SLOW = {
    "ConvNeXtTiny": 64,
    "DenseNet121": 64,
    "EfficientNetB0": 64,
    "EfficientNetV2B0": 64,
    "InceptionResNetV2": 107,
    "InceptionV3": 107,
    "MobileNetV2": 64,
    "MobileNetV3Small": 64,
    "NASNetMobile": 64,
    "ResNet50": 64,
    "ResNet50V2": 64,
    "VGG16": 32,
    "Xception": 71,
}


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_runs_wholly_on_openvino(name, tmp_path):
    shape = ((QUICK | SLOW)[name],) * 2 + (3,)
    model = getattr(keras.applications, name)(weights=None, input_shape=shape, classes=10, classifier_activation=None)

    def images(count):
        return floats(count, *shape, low=0, high=255) * floats(count, 1, 1, 3, low=0, high=1)

    with_real_statistics(randomise(model), images(8))
    fast = ovbridge.tensorflow.compile(model, fallback=False, dump_dir=tmp_path, rewrites=False)
    first, x = fast(images(1)), images(1)
    expected = model(x)
    assert_agrees(replay(fast, x), expected)
    assert_differ(first, expected)

    (region,) = tmp_path.rglob("3-rewritten-*.xml")
    types = layer_types(region)
    assert types["Select"] == 0, "an activation is in its slow form"
    # One brings the image to channels-first order, and VGG flattens. ConvNeXt has dense layers in every block.
    assert types["Transpose"] <= 1 + (name == "VGG16") or name.startswith("ConvNeXt")
