"""The compiled steps of `fit`, `evaluate` and `predict`."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.trainer import concat

from ovbridge.tensorflow._batches import Source
from ovbridge.tensorflow._calls import Declared, count_elements
from ovbridge.tensorflow._function import MISSED, Function
from ovbridge.tensorflow._results import Untraceable
from ovbridge.tensorflow._state import State
from ovbridge.tensorflow._targets import Target, left_to_tensorflow


def _obstacle(model: Any, kind: str, original: Any) -> str | None:
    if model.run_eagerly:
        return "the model was compiled with run_eagerly=True"
    if model._distribute_strategy is not None or tf.distribute.has_strategy():
        return "the model runs under a distribution strategy"
    if not getattr(original, "__module__", "").startswith("keras."):
        return f"the model has a {kind}_function of its own"
    return None


class Steps:
    """Takes batches as Keras's own function does, and runs a compiled step on each."""

    def __init__(self, model: Any, kind: str, original: Callable[[Any], Any], parent: Function) -> None:
        self.original, self._model, self._kind = original, model, kind
        step = Target(getattr(self._model, f"{kind}_step"), fits_any_size=True)
        self._function = Function(step, b"{}", parent)
        self._calibrate = parent.calibrate
        self._obstacle = _obstacle(self._model, kind, original)
        self._graphs: dict[str, Any] = {}
        self._elements = 0  # Of the last batch that was seen here. Keras's own function takes its batches unseen.
        self._has_run = False
        self._state: State | None = None  # As the first step left it, until Keras has made a step of its own.

    def __call__(self, batches: Any) -> Any:
        if self._function.is_active and self._obstacle:
            self._function.fall_back(self._obstacle, "none is needed; or compile the step function yourself")
        if self._obstacle or not self._function.is_active or not tf.executing_eagerly():
            with left_to_tensorflow():
                return self.original(batches)
        compiled = self._predict if self._kind == "predict" else self._run
        result = self._function.race(self._elements, lambda: compiled(batches), lambda: self._rival(compiled, batches))
        if not self._has_run and self._function.races:
            self._has_run = True
            try:
                self._state = State(self._function.target)
            except Untraceable:
                self._function.races = False
        return result

    def _rival(self, compiled: Callable[[Any], Any], batches: Any) -> Any:
        """Keras traces its function only now, so it would freeze other values if Python's have changed."""
        state, self._state = self._state, None
        if state is None or state.holds():
            return self.original(batches)
        self._function.races = False
        return compiled(batches)

    def _run(self, batches: Any) -> Any:
        result = MISSED
        if isinstance(batches, tf.data.Iterator):
            source = Source.of(batches)
            in_tensorflow: Callable[[Any], Any] = functools.partial(self._in_graph, source)
            batches, declared = source.batches(batches), source.declared
        else:
            in_tensorflow, declared = self._in_keras, ()
        for data in itertools.islice(batches, self._model.steps_per_execution):
            result = self._step(data, in_tensorflow, declared)
        if result is MISSED:
            raise StopIteration
        return result

    def _in_keras(self, batch: Any) -> Any:
        return self.original(iter([batch]))

    def _in_graph(self, source: Source, batch: Any) -> Any:
        """Keras's own step, at the sizes at which Keras would trace it."""
        if source.key not in self._graphs:
            self._graphs[source.key] = tf.function(self._in_keras, autograph=False).get_concrete_function(source.spec)
        return self._graphs[source.key](batch)

    def _predict(self, batches: list[Any]) -> Any:
        results = [self._step(data, lambda batch: self.original([batch])) for data in batches]
        return results[0] if len(results) == 1 else keras.tree.map_structure(lambda *parts: concat(parts), *results)

    def _step(self, data: Any, in_tensorflow: Callable[[Any], Any], declared: Declared = ()) -> Any:
        self._elements = count_elements([data], 3)
        if self._kind != "train":
            self._calibrate(keras.utils.unpack_x_y_sample_weight(data)[:1], {})
        if (result := self._function.attempt((data,), {}, declared)) is not MISSED:
            return result
        with left_to_tensorflow():
            return in_tensorflow(data)
