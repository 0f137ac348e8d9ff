"""`ovbridge.tensorflow.compile`."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from ovbridge._calibration import core_options
from ovbridge._wrapper import CompiledFunction
from ovbridge.tensorflow._function import Function
from ovbridge.tensorflow._keras import StandIn, stand_in
from ovbridge.tensorflow._rehearsal import calibrate_with
from ovbridge.tensorflow._targets import target_of


def compile(model: Callable[..., Any], /, **options: Any) -> Any:
    """Make a Keras model, a `tf.function`, a plain function or a SavedModel's signature run on OpenVINO.

    What is returned stands in for `model`. For a Keras model it has the same class, attributes and weights, and its
    `predict`, `evaluate` and `fit` run on OpenVINO too. `model` itself stays in TensorFlow. `report()` tells what ran
    where.

    Raises:
        ovbridge.InvalidArgumentError: `model` is not callable, or an option is unknown or has a wrong value.
    """
    model = original(model)
    compile_again = functools.partial(compile, **options)
    if isinstance(model, keras.Layer):
        return stand_in(model, options, compile_again)
    function = Function(target_of(model, "compile"), core_options(options), calibrate=calibrate_with(options, model))
    return CompiledFunction(function, compile_again)


def original(model: Any) -> Any:
    """The Keras model that `model` stands in for, or `model` itself."""
    return model._ovbridge_compiled.model if isinstance(model, StandIn) else model
