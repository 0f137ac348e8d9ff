"""The things that can be compiled, and what each of them means by a call."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common.global_state import get_global_attribute

from ovbridge._errors import InvalidArgumentError
from ovbridge.tensorflow._calls import Call
from ovbridge.tensorflow._eager import Eager
from ovbridge.tensorflow._losses import Losses
from ovbridge.tensorflow._outside import kept_inside
from ovbridge.tensorflow._program import Program, Shapes
from ovbridge.tensorflow._results import Result, SetsUp, Untraceable
from ovbridge.tensorflow._state import State, global_generators, is_built_in

_thread = threading.local()


@contextlib.contextmanager
def left_to_tensorflow() -> Iterator[None]:
    """Within it, whatever is compiled runs as the original does. Its caller has been traced, or has been reported."""
    outer, _thread.is_inside = is_left_to_tensorflow(), True
    try:
        yield
    finally:
        _thread.is_inside = outer


def is_left_to_tensorflow() -> bool:
    return getattr(_thread, "is_inside", False)


class Unbuilt(SetsUp):
    """A first call, in which layers may make their variables."""


class Target:
    """Code that TensorFlow itself would run as a graph, which Python's state does not reach once it is traced."""

    is_graph = True

    def __init__(self, function: Callable[..., Any], *, fits_any_size: bool = False) -> None:
        self.function = function
        self.signature = function  # What names the arguments.
        self._fits_any_size = fits_any_size

    def fits_any_size(self) -> bool:
        """Whether a graph with unknown sizes is what the code means. Else it may look at a size, and find None."""
        return self._fits_any_size

    def convert(self, array: Any) -> Eager:
        return tf.convert_to_tensor(array)

    def caller(self) -> str | None:
        """What the call is part of, if that gives it a meaning which its arguments do not show."""
        return None if tf.executing_eagerly() else "a tf.function"

    def has_changed(self) -> bool:
        """Whether the programs that have been traced are out of date. It says so once."""
        return False

    def trace(self, call: Call, shapes: Shapes) -> Program:
        return self._trace(call, shapes, Result)

    def _trace(self, call: Call, shapes: Shapes, result_of: Callable[[Any], Result]) -> Program:
        with left_to_tensorflow():
            program = call.trace(self.function, shapes, result_of)
        if isinstance(owner := getattr(self.function, "__self__", self.function), keras.Layer):
            program.layer_names = {layer.name for layer in owner._flatten_layers()}
        return program


class EagerTarget(Target):
    """Code that reads Python's state on each call."""

    is_graph = False

    def __init__(self, function: Callable[..., Any], *, stands_for_calls: bool = True) -> None:
        """A file does not stand for calls: it keeps what the code has read once."""
        super().__init__(function)
        self._stands_for_calls = stands_for_calls
        self._state: State | None = None
        self._empty_losses: dict[int, list[Any]] = {}  # By id.
        self._has_run = False

    def caller(self) -> str | None:
        # Layers take `training` from the layer that calls them, and variables take their values from a scope.
        is_in_keras = get_global_attribute("current_call_ctx") or get_global_attribute("stateless_scope")
        return super().caller() or ("another Keras layer" if is_in_keras else None)

    def has_changed(self) -> bool:
        if self._state is None or (self._state.holds() and not any(self._empty_losses.values())):
            return False
        self._state, self._empty_losses = None, {}
        return True

    def trace(self, call: Call, shapes: Shapes) -> Program:
        state, generators = State(self.function), global_generators()
        is_first, self._has_run = not self._has_run, True
        if is_first and state.unbuilt:
            raise Unbuilt("it builds layers")
        losses = Losses(state.layers)
        try:
            with losses.watching(), kept_inside(state.codes if self._stands_for_calls else ()):
                program = self._trace(call, shapes, losses.result)
        except Untraceable:
            state.restore()
            raise
        if not state.holds() or global_generators() != generators:
            state.restore()
            raise SetsUp("it changes Python's state, or draws from Python's or NumPy's random numbers")
        self._state = state
        self._empty_losses |= {id(each): each for each in losses.found_empty()}
        program.in_doubt = None if state.is_all_keras else shapes
        return program


class LayerTarget(EagerTarget):
    """A direct call of a Keras model or layer."""

    def __init__(self, layer: Any, *, stands_for_calls: bool = True) -> None:
        super().__init__(layer, stands_for_calls=stands_for_calls)
        self.signature = layer.call
        self._layer = layer

    def fits_any_size(self) -> bool:
        layers = self._layer._flatten_layers()
        return all(is_built_in(each) and not isinstance(each, keras.layers.Lambda) for each in layers)

    def convert(self, array: Any) -> Eager:
        """Keras would cast NumPy's default type at once."""
        if array.dtype == "float64":
            ports = getattr(self._layer, "inputs", None) or ()
            if {self._layer.input_dtype, *(port.dtype for port in ports)} == {"float32"}:
                array = array.astype("float32")
        return super().convert(array)


def target_of(model: Any, purpose: str) -> Target:
    if isinstance(model, keras.Layer):
        return LayerTarget(model, stands_for_calls=purpose != "export")
    if not callable(model) or isinstance(model, type):
        found = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        remedy = ' Pass one of its signatures, such as signatures["serving_default"].' * hasattr(model, "signatures")
        raise InvalidArgumentError(f"Expected a Keras model or a function to {purpose}, but found {found}.{remedy}")
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        return Target(model, fits_any_size=True)
    if isinstance(model, tf.types.experimental.PolymorphicFunction):
        return Target(model, fits_any_size=model.input_signature is not None or model._reduce_retracing)
    return EagerTarget(model, stands_for_calls=purpose != "export")
