"""Times Keras models against the better of TensorFlow's graph and XLA. That is the column "Eager" of their rows."""

import gc
import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy

import timing
from table import TENSORFLOW_SPEED_UPS, Row

CASES = list(TENSORFLOW_SPEED_UPS)
APPLICATIONS = {"keras-resnet50": "ResNet50", "keras-mobilenet_v2": "MobileNetV2"}
ROUNDS = 5
BATCH = 64
EPOCHS = 2
STEPS = {"keras-fit-mlp": 200, "keras-fit-cnn": 8}  # Of an epoch.


def measure(cases: Sequence[str]) -> Iterator[Row]:
    """In a process of its own, so that PyTorch's threads are not in the way."""
    if chosen := [case for case in cases if case in CASES]:
        done = subprocess.run([sys.executable, __file__, *chosen], stdout=subprocess.PIPE, text=True, check=True)
        yield from (Row(**json.loads(line)) for line in done.stdout.splitlines())


def row(case: str, calls: Sequence[Callable[[], object]], error: float, fast: Any, steps: int = 1) -> Row:
    """`calls` are TensorFlow's graph, ovbridge and XLA."""
    gc.freeze()  # A full collection over TensorFlow's objects would be charged to whoever happens to meet it.
    graph, ours, xla = (
        seconds / steps for seconds in timing.compare(*calls, rounds=ROUNDS if steps == 1 else 3) if seconds
    )
    print(f"{case}: graph {graph * 1e3:.2f} ms, XLA {xla * 1e3:.2f} ms", file=sys.stderr)
    report = fast.report()
    return Row(case, "Python", min(graph, xla), ours, None, error, report.compiles, not report.fell_back)


def inference(case: str) -> Row:
    import keras
    import tensorflow as tf

    import ovbridge.tensorflow

    model = getattr(keras.applications, APPLICATIONS[case])(weights=None, classifier_activation=None)
    for layer in model.layers:  # Without real statistics, the output hardly depends on the input.
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(tf.random.normal((2, 224, 224, 3)), training=True)
    functions = tf.function(model), ovbridge.tensorflow.compile(model), tf.function(model, jit_compile=True)
    for _ in range(2):
        x = tf.random.normal((1, 224, 224, 3))
        expected, actual, _ = (function(x).numpy() for function in functions)
    error = float(numpy.abs(actual - expected).max() / numpy.abs(expected).max())
    return row(case, [partial(lambda f: f(x).numpy(), function) for function in functions], error, functions[1])


def fitting(case: str) -> Row:
    import keras
    from keras.layers import Conv2D, Dense, Flatten, MaxPooling2D

    import ovbridge.tensorflow

    def model(jit_compile: bool) -> Any:
        keras.utils.set_random_seed(0)
        if case == "keras-fit-mlp":
            layers = [Dense(128, "relu"), Dense(64, "relu")]
        else:
            blocks = [(Conv2D(width, 3, padding="same", activation="relu"), MaxPooling2D()) for width in (16, 32, 64)]
            layers = [*(layer for block in blocks for layer in block), Flatten()]
        made = keras.Sequential([keras.Input(x.shape[1:]), *layers, Dense(10)])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        made.compile("adam", loss, metrics=["accuracy"], jit_compile=jit_compile)
        return made

    def fit(model: Any, epochs: int = EPOCHS, steps: int = STEPS[case]) -> float:
        count = steps * BATCH
        return float(model.fit(x[:count], y[:count], BATCH, epochs, shuffle=False, verbose=0).history["loss"][-1])

    sizes = (784,) if case == "keras-fit-mlp" else (28, 28, 1)
    x = numpy.random.default_rng(0).standard_normal((STEPS[case] * BATCH, *sizes), numpy.float32)
    y = x.reshape(len(x), -1)[:, :10].argmax(1)
    models = model(False), ovbridge.tensorflow.compile(model(False)), model(True)
    expected, actual, _ = (fit(each, epochs=1, steps=8) for each in models)
    return row(
        case, [partial(fit, each) for each in models], abs(actual / expected - 1), models[1], EPOCHS * STEPS[case]
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(json.dumps(asdict((inference if name in APPLICATIONS else fitting)(name))), flush=True)
