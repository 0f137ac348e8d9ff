"""Puts compiled functions in the place of a Keras model's call and of its steps: in one stand-in, or in every model."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.trainer import concat

from ovbridge._calibration import Calibrator, core_options
from ovbridge._protocol import create_function
from ovbridge.tensorflow._batches import Source
from ovbridge.tensorflow._calls import Declared, count_elements
from ovbridge.tensorflow._function import MISSED, Function
from ovbridge.tensorflow._rehearsal import calibrate_with
from ovbridge.tensorflow._targets import LayerTarget, Target, is_left_to_tensorflow, left_to_tensorflow

_KINDS = ("train", "test", "predict")
_OWN = "_ovbridge"  # Where `enable` keeps a model's Compiled.


class Compiled:
    """The compiled functions of one model. They all report to that of its direct calls."""

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self.model = model
        self.function = Function(LayerTarget(model), core_options(options), calibrate=calibrate_with(options, model))
        self._steps: dict[str, _Steps] = {}

    def steps(self, kind: str) -> Any:
        """What stands in for Keras's own function, such as `train_function`, for as long as Keras keeps that."""
        original = vars(self.model).get(f"{kind}_function")
        if original is None:
            return None
        if kind not in self._steps or self._steps[kind].original is not original:
            self._steps[kind] = _Steps(self, kind, original)
        return self._steps[kind]


def _obstacle(model: Any, kind: str, original: Any) -> str | None:
    if model.run_eagerly:
        return "the model was compiled with run_eagerly=True"
    if model._distribute_strategy is not None or tf.distribute.has_strategy():
        return "the model runs under a distribution strategy"
    if not getattr(original, "__module__", "").startswith("keras."):
        return f"the model has a {kind}_function of its own"
    return None


class _Steps:
    """Takes batches as Keras's own function does, and runs a compiled step on each."""

    def __init__(self, compiled: Compiled, kind: str, original: Callable[[Any], Any]) -> None:
        self.original, self._model, self._kind = original, compiled.model, kind
        step = Target(getattr(self._model, f"{kind}_step"), fits_any_size=True)
        self._function = Function(step, b"{}", compiled.function)
        self._calibrate = compiled.function.calibrate
        self._obstacle = _obstacle(self._model, kind, original)
        self._graphs: dict[str, Any] = {}
        self._elements = 0  # Of the last batch that was seen here. Keras's own function takes its batches unseen.

    def __call__(self, batches: Any) -> Any:
        if self._function.is_active and self._obstacle:
            self._function.fall_back(self._obstacle, "none is needed; or compile the step function yourself")
        if self._obstacle or not self._function.is_active or not tf.executing_eagerly():
            with left_to_tensorflow():
                return self.original(batches)
        compiled = self._predict if self._kind == "predict" else self._run
        return self._function.race(self._elements, lambda: compiled(batches), lambda: self.original(batches))

    def _run(self, batches: Any) -> Any:
        result = MISSED
        if isinstance(batches, tf.data.Iterator):
            source = Source.of(batches)
            in_tensorflow = functools.partial(self._in_graph, source)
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


def _step_properties(compiled_of: Callable[[Any], Compiled]) -> Iterator[tuple[str, property]]:
    """Keras's own functions stay in the model's `__dict__`, behind these."""

    def get(kind: str, model: Any) -> Any:
        return vars(model).get(f"{kind}_function") and compiled_of(model).steps(kind)

    def put(kind: str, model: Any, function: Any) -> None:
        vars(model)[f"{kind}_function"] = function.original if isinstance(function, _Steps) else function

    for kind in _KINDS:
        yield f"{kind}_function", property(functools.partial(get, kind), functools.partial(put, kind))


class StandIn:
    """Comes before the model's class among the bases of its stand-in."""

    __slots__ = ()
    _ovbridge_compiled: Compiled
    _ovbridge_compile: Callable[[Any], Any]

    def __init_subclass__(cls) -> None:
        """Keep the model's class from registering the stand-in as a new subclass."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._ovbridge_compiled.model)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ovbridge_compiled.function.call(args, kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._ovbridge_compile, (self._ovbridge_compiled.model,)


def stand_in(model: Any, options: Mapping[str, Any], compile_again: Callable[[Any], Any]) -> Any:
    """An instance of a new subclass that shares the model's `__dict__`."""
    cls, compiled = type(model), Compiled(model, options)
    namespace: dict[str, Any] = {"__qualname__": cls.__qualname__, "__module__": cls.__module__, "__doc__": cls.__doc__}
    own: dict[str, Any] = {"_ovbridge_compiled": compiled, "_ovbridge_compile": compile_again}
    if not hasattr(model, "report"):
        own["report"] = compiled.function.report
    if isinstance(model, keras.Model):
        namespace |= _step_properties(lambda self: self._ovbridge_compiled)
        # Keras's own functions are to call the model itself.
        own |= {f"make_{kind}_function": getattr(model, f"make_{kind}_function") for kind in _KINDS}
    result: Any = object.__new__(
        type.__new__(type(cls), cls.__name__, (StandIn, cls), namespace | {"__slots__": tuple(own)})
    )
    for name, value in {**own, "__dict__": vars(model)}.items():
        object.__setattr__(result, name, value)
    return result


_enabled_models: "weakref.WeakSet[Any]" = weakref.WeakSet()
_patched: list[str] = []


def enable(**options: Any) -> None:
    """Run every Keras model in the process on OpenVINO: its calls, `predict`, `evaluate` and `fit`.

    `ovbridge.report()` tells what ran where. A model that was given to `compile` keeps its own options.

    Raises:
        ovbridge.InvalidArgumentError: An option is unknown or has a wrong value.
    """
    create_function(core_options(options))  # Wrong options are refused now, and not at some later call.
    Calibrator.of(options)
    disable()

    def compiled_of(model: Any) -> Compiled:
        if _OWN not in vars(model):
            vars(model)[_OWN] = Compiled(model, options)
            _enabled_models.add(model)
        return vars(model)[_OWN]  # type: ignore[no-any-return]

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        original = functools.partial(keras.Layer.__call__, self)
        if not tf.executing_eagerly() or is_left_to_tensorflow():
            return original(*args, **kwargs)
        return compiled_of(self).function.call(args, kwargs, original)

    for name, value in (("__call__", call), *_step_properties(compiled_of)):
        setattr(keras.Model, name, value)
        _patched.append(name)


def disable() -> None:
    """Undo `enable`, and free the plans that it has made."""
    while _patched:
        delattr(keras.Model, _patched.pop())
    for model in list(_enabled_models):
        del vars(model)[_OWN]
    _enabled_models.clear()


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return bool(_patched)
