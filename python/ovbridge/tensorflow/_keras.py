"""Puts compiled functions in the place of a Keras model's call and of its steps: in one stand-in, or in every model."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from ovbridge._calibration import Calibrator, core_options
from ovbridge._protocol import create_function
from ovbridge.tensorflow._function import Function
from ovbridge.tensorflow._rehearsal import calibrate_with
from ovbridge.tensorflow._steps import Steps
from ovbridge.tensorflow._targets import LayerTarget, is_left_to_tensorflow

_KINDS = ("train", "test", "predict")
_OWN = "_ovbridge"  # Where `enable` keeps a model's Compiled.


class Compiled:
    """The compiled functions of one model. They all report to that of its direct calls."""

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self.model = model
        self.function = Function(LayerTarget(model), core_options(options), calibrate=calibrate_with(options, model))
        self._steps: dict[str, Steps] = {}

    def steps(self, kind: str) -> Any:
        """What stands in for Keras's own function, such as `train_function`, for as long as Keras keeps that."""
        original = vars(self.model).get(f"{kind}_function")
        if original is None:
            return None
        if kind not in self._steps or self._steps[kind].original is not original:
            self._steps[kind] = Steps(self.model, kind, original, self.function)
        return self._steps[kind]


def _step_properties(compiled_of: Callable[[Any], Compiled]) -> Iterator[tuple[str, property]]:
    """Keras's own functions stay in the model's `__dict__`, behind these."""

    def get(kind: str, model: Any) -> Any:
        return vars(model).get(f"{kind}_function") and compiled_of(model).steps(kind)

    def put(kind: str, model: Any, function: Any) -> None:
        vars(model)[f"{kind}_function"] = function.original if isinstance(function, Steps) else function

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
