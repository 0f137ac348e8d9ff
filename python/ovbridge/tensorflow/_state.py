"""Watches the Python values that eager code reads on each call, and that a graph of it has frozen."""

import collections
import contextlib
import functools
import operator
import os
import pickle
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy
import tensorflow as tf

from ovbridge._words import KNOWN_INTERPRETER, Reading, dict_words, notices
from ovbridge._wrapper import CompiledFunction
from ovbridge.tensorflow._results import Untraceable

MAX_OBJECTS = 100_000

_LIBRARIES = tuple({*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1])})
# What Keras keeps on a layer or a model for its own ends.
_BOOKKEEPING_NAMES = """_build_shapes_dict _called _compile_config _compiled_trainable_state _eval_epoch_iterator
_inbound_nodes _jit_compile _loss_ids _losses _outbound_nodes _ovbridge _run_eagerly _self_setattr_tracking _tracker
built compiled history predict_function steps_per_execution stop_evaluating stop_predicting stop_training test_function
train_function"""
_BOOKKEEPING = frozenset(_BOOKKEEPING_NAMES.split())
# What `model.compile` sets. A step of the user's may read it, and a call of the model does not.
_TRAINING = frozenset(("_compile_loss", "_compile_metrics", "_loss_tracker", "_metrics", "loss", "optimizer"))
_KERAS_PARTS = (keras.Optimizer, keras.Loss, keras.Metric, keras.Regularizer)
_FRAMEWORK = ("keras.", "tensorflow.", "ovbridge.")
_MISSING = object()


def _is_library(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return file.startswith(_LIBRARIES) if file else module in sys.builtin_module_names


def is_built_in(layer: object) -> bool:
    return type(layer).__module__.startswith("keras.")


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


def _cell_value(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)


def _put_slot(owner: object, name: str, value: object) -> None:
    object.__delattr__(owner, name) if value is _MISSING else object.__setattr__(owner, name, value)


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, (int, float, str, bytes)) and a == b)


def _same_items(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(_is_same, a, b))


class State:
    """All that can be reached from a function or a model through its own code, as it is now.

    Raises:
        Untraceable: There is too much of it.
    """

    def __init__(self, root: object) -> None:
        self.unbuilt: list[Any] = []  # Layers, optimizers and metrics that have yet to make their variables.
        self.layers: list[Any] = []
        self.codes: list[types.CodeType] = []  # The user's own.
        self.is_all_keras = isinstance(root, keras.Layer)  # Whether no other code than Keras's own can run.
        self._ignored = _BOOKKEEPING | _TRAINING if isinstance(root, keras.Layer) else _BOOKKEEPING
        self._seen: set[int] = set()
        self._todo = [root]
        self._mentioned: set[str] = set()
        self._modules: list[types.ModuleType] = []
        # Attributes are most of it, so they are compared in one go: the dicts, and a copy of each.
        self._dicts: list[dict[Any, Any]] = []
        self._copies: list[dict[Any, Any]] = []
        self._layer_dicts: set[int] = set()
        # For all else: how to read it, what was read, how to compare that, and how to put it back.
        self._others: list[tuple[Callable[[], Any], Any, Callable[[Any, Any], bool], Callable[[Any], object]]] = []
        self._walk()
        for module in self._modules:  # Only now are all the names known by which code may reach into it.
            self._watch_names(vars(module), self._mentioned & vars(module).keys())
            self._walk()
        if not self._mentioned.isdisjoint(("environ", "getenv")):
            self._watch_dict(vars(os.environ)["_data"])
        # A proxy, such as TensorFlow wraps a module's dicts in, has no version.
        self._have_versions = _versions_move() and all(issubclass(type(each), dict) for each in self._dicts)
        self._versions: Reading | None = None

    def _walk(self) -> None:
        while self._todo:
            if id(value := self._todo.pop()) not in self._seen and not isinstance(value, (int, float, str)):
                self._seen.add(id(value))
                self._visit(value)
            if len(self._seen) + len(self._todo) > MAX_OBJECTS:
                raise Untraceable(f"its code can reach more than {MAX_OBJECTS} Python objects")

    def _visit(self, value: Any) -> None:
        if isinstance(value, keras.Layer):
            self._visit_layer(value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._todo += value.__func__, value.__self__
        elif isinstance(value, CompiledFunction):
            self._todo.append(value.target)
        elif isinstance(value, functools.partial):
            self._todo += value.func, value.args, value.keywords
        elif isinstance(value, (property, staticmethod, classmethod)):
            self._todo.append(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, tuple):
            self._todo += value
        elif isinstance(value, list):
            self._watch(lambda: [*value], _same_items, lambda old: list.__setitem__(value, slice(None), old))
            self._todo += value
        elif isinstance(value, dict):
            self._watch_dict(value)
            self._todo += value.values()
        elif isinstance(value, (set, collections.deque, bytearray)):
            self._watch(lambda: [*value], _same_items, functools.partial(_refill, value))
            self._todo += value
        elif isinstance(value, numpy.ndarray):
            self._watch(value.tobytes, operator.eq)
        elif isinstance(value, (random.Random, numpy.random.RandomState, numpy.random.Generator)):
            self._watch(functools.partial(pickle.dumps, value), operator.eq)
        elif isinstance(value, types.ModuleType):
            self._modules += [] if _is_library(value.__name__) else [value]
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, types.SimpleNamespace | tf.Module) or not _is_library(type(value).__module__):
            self._todo += type(value), getattr(value, "__dict__", None)
            self._watch_slots(value)
        elif isinstance(value, _KERAS_PARTS) or not str(type(value).__module__).startswith(_FRAMEWORK):
            self._watch_library_object(value)
        if isinstance(value, (keras.Layer, keras.Optimizer, keras.Metric)) and not getattr(value, "built", True):
            self.unbuilt.append(value)

    def _visit_layer(self, layer: Any) -> None:
        attributes = vars(layer)
        self._layer_dicts.add(id(attributes))
        self._watch_dict(attributes)
        self.layers.append(layer)
        self._todo += layer._layers
        self._todo += map(attributes.get, _TRAINING - self._ignored)
        if is_built_in(layer):
            called = [value for name, value in attributes.items() if callable(value) and name not in self._ignored]
            self._todo += called
            self.is_all_keras &= all(str(getattr(each, "__module__", "")).startswith("keras.") for each in called)
        else:
            self.is_all_keras = False
            self._todo += [value for name, value in attributes.items() if name not in _keras_attributes()]
            self._todo.append(type(layer))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._todo.append(getattr(function, "__wrapped__", None))
        if _is_library(function.__globals__.get("__name__")):
            return
        self.codes += (codes := [*_codes(function.__code__)])
        names = {name for code in codes for name in code.co_names}
        self._mentioned |= names
        self._watch_names(function.__globals__, names & function.__globals__.keys())
        for cell in function.__closure__ or ():
            self._watch(
                functools.partial(_cell_value, cell), _is_same, functools.partial(setattr, cell, "cell_contents")
            )
            self._todo.append(_cell_value(cell))
        self._todo += function.__defaults__, function.__kwdefaults__

    def _visit_class(self, cls: type) -> None:
        if not _is_library(cls.__module__):
            names = [name for name in vars(cls) if name == "__call__" or not name.startswith("__")]
            self._watch(lambda: [*map(vars(cls).get, names)], _same_items)
            self._todo += *cls.__bases__, *map(vars(cls).get, names)

    def _watch_slots(self, value: Any) -> None:
        members = [each for cls in type(value).__mro__ if "__slots__" in vars(cls) for each in vars(cls).values()]
        for name in [each.__name__ for each in members if isinstance(each, types.MemberDescriptorType)]:
            read = functools.partial(getattr, value, name, _MISSING)
            self._watch(read, _is_same, functools.partial(_put_slot, value, name))
            self._todo.append(read())

    def _watch_library_object(self, value: Any) -> None:
        """Only its own attributes, such as the settings in an `argparse.Namespace`."""
        if type(attributes := getattr(value, "__dict__", None)) is dict:
            self._watch_dict(attributes)

    def _watch(
        self, read: Callable[[], Any], same: Callable[[Any, Any], bool], put: Callable[[Any], object] = lambda old: None
    ) -> None:
        self._others.append((read, read(), same, put))

    def _watch_names(self, namespace: dict[str, Any], names: set[str]) -> None:
        self._watch(
            lambda: [*map(namespace.get, names)],
            _same_items,
            lambda old: namespace.update(zip(names, old, strict=True)),
        )
        self._todo += map(namespace.get, names)

    def _watch_dict(self, items: dict[Any, Any]) -> None:
        # A variable or a tensor compares by value, so another one could pass for it.
        if names := {
            key
            for key, value in items.items()
            if tf.is_tensor(value) and tf.TensorShape(value.shape).num_elements() == 1
        }:
            self._watch_names(items, names)
        self._dicts.append(items)
        self._copies.append(dict(items))

    def _changed_keys(self, items: dict[Any, Any], copy: dict[Any, Any]) -> list[Any]:
        keys = (items.keys() | copy.keys()) - (self._ignored if id(items) in self._layer_dicts else frozenset())
        return [key for key in keys if not _is_same(items.get(key, _MISSING), copy.get(key, _MISSING))]

    def holds(self) -> bool:
        return self._dicts_hold() and all(same(read(), old) for read, old, same, _ in self._others)

    def _dicts_hold(self) -> bool:
        if self._versions and self._versions.holds():
            return True
        versions = Reading([*map(dict_words, self._dicts)]) if self._have_versions else None
        if not self._are_equal():
            if any(map(self._changed_keys, self._dicts, self._copies)):
                return False
            self._copies = list(map(dict, self._dicts))
        self._versions = versions
        return True

    def _are_equal(self) -> bool:
        """Equal values are nearly always the same objects, which a dict does not go on to compare."""
        with contextlib.suppress(Exception):
            return self._dicts == self._copies
        return False

    def restore(self) -> None:
        """Undo what tracing has done, which may have left symbolic tensors behind."""
        if any(each.built for each in self.unbuilt):  # Keras cannot take a build back.
            return
        for items, copy in zip(self._dicts, self._copies, strict=True):
            for key in self._changed_keys(items, copy):
                if key in copy:
                    items[key] = copy[key]
                else:
                    del items[key]
        for read, old, same, put in self._others:
            if not same(read(), old):
                put(old)


@functools.cache
def _versions_move() -> bool:
    probe = {0: 0}
    return KNOWN_INTERPRETER and notices(dict_words(probe), lambda: probe.update({0: 1}))


@functools.cache
def _keras_attributes() -> frozenset[str]:
    return _BOOKKEEPING.union(
        _TRAINING, vars(keras.Layer(name="probe")), ["_nodes", "_nodes_by_depth", "_operations_by_depth"]
    )


def global_generators() -> bytes:
    """Where Python's and NumPy's own random streams stand."""
    return pickle.dumps((random.getstate(), numpy.random.get_state()))
