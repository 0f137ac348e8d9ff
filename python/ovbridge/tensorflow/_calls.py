"""Takes a call apart into tensors and a hashable description of the rest, and has TensorFlow trace it."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy
import tensorflow as tf
from tensorflow.python.autograph.core.ag_ctx import ControlStatusCtx, Status
from tensorflow.python.autograph.core.converter import ConversionOptions
from tensorflow.python.autograph.impl.api import converted_call
from tensorflow.python.framework.ops import EagerTensor

from ovbridge._protocol import positional_parameters
from ovbridge.tensorflow._eager import Eager, is_describable
from ovbridge.tensorflow._program import Program, Shapes
from ovbridge.tensorflow._results import PLAIN, VARIABLES, Result, Untraceable

MAX_DEPTH = 64
MAX_ITEMS = 100_000

type Spec = tuple[Any, ...]  # A class or a tag, followed by what tells its values apart.
# For each leaf of the arguments, None or the sizes that the code is to be shown. Those may be None.
type Declared = tuple[tuple[int | None, ...] | None, ...]

_MAX_COUNTED_ITEMS = 64
_AUTOGRAPH = ConversionOptions(recursive=True, optional_features=None)


class _Held:
    """An object that is known by its identity."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


class Call:
    """The arguments of one call. NumPy arrays among them become tensors, with `convert`.

    Raises:
        Untraceable: One of them cannot be described.
    """

    def __init__(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        convert: Callable[[Any], Eager] = tf.convert_to_tensor,
        declared: Declared = (),
    ) -> None:
        self.tensors: list[Eager] = []
        self._convert, self._budget = convert, MAX_ITEMS
        self.spec: Spec = (tuple(kwargs), self._all([*args, *kwargs.values()], 0))
        self.declared, self._args = declared, args

    @property
    def shapes(self) -> Shapes:
        return tuple([tensor._shape_tuple() for tensor in self.tensors])

    @property
    def shown_shapes(self) -> Shapes:
        """Those at which the code is traced."""
        leaves = tf.nest.flatten(self._args) if self.declared else ()
        declared = dict(zip(map(id, leaves), self.declared, strict=True))
        return tuple(declared.get(id(tensor)) or tensor._shape_tuple() for tensor in self.tensors)

    def _all(self, values: Sequence[Any], depth: int) -> tuple[Spec, ...]:
        self._budget -= len(values)
        if depth > MAX_DEPTH or self._budget < 0:
            raise Untraceable(f"its arguments nest more than {MAX_DEPTH} deep, or hold more than {MAX_ITEMS} values")
        return tuple([self._spec(value, depth + 1) for value in values])

    def _spec(self, value: Any, depth: int) -> Spec:
        cls = type(value)
        if cls is EagerTensor:
            return self._tensor(value)
        if cls in (tuple, list) or (isinstance(value, tuple) and hasattr(cls, "_make")):
            return "sequence", cls, self._all(value, depth)
        if cls in (dict, collections.OrderedDict):
            return "mapping", cls, self._all([*value.values()], depth), tuple(value)
        if cls is numpy.ndarray or isinstance(value, (numpy.number, numpy.bool_)):
            try:
                return self._tensor(self._convert(value))
            except (TypeError, ValueError):
                raise Untraceable(f"it is given an array of {value.dtype}") from None
        if isinstance(value, PLAIN):
            return "value", cls, value, repr(value)  # The text tells 0.0 from -0.0.
        if isinstance(value, VARIABLES):
            return "held", _Held(value)
        if isinstance(value, (tf.RaggedTensor, tf.SparseTensor, tf.experimental.ExtensionType)):
            parts = tf.nest.flatten(value, expand_composites=True)
            return "composite", tf.type_spec_from_value(value), self._all(parts, depth)
        if isinstance(value, keras.KerasTensor):  # A larger model is being built.
            raise Untraceable()
        raise Untraceable(f"it is given a {cls.__name__}, whose contents cannot be compared")

    def _tensor(self, tensor: Eager) -> Spec:
        if "CPU" not in tensor.backing_device:
            raise Untraceable(f"it is given a tensor on {tensor.backing_device}")
        if vars(tensor).get("_keras_mask") is not None:
            raise Untraceable("it is given a tensor with a Keras mask")
        self.tensors.append(tensor)
        dtype, shape = tensor.dtype, tensor._shape_tuple()
        # The core does not see the sizes of an opaque tensor.
        return "tensor", dtype, len(shape) if is_describable(dtype, shape) else shape

    def input_descriptions(self, function: Callable[..., Any]) -> list[dict[str, Any]]:
        """The name of each tensor, and the position of the argument that holds it."""
        keywords, specs = self.spec
        parameters, count = positional_parameters(function), len(specs) - len(keywords)
        roots: list[tuple[str, int | None]] = [
            *((parameters[i] if i < len(parameters) else f"input_{i}", i) for i in range(count)),
            *((name, parameters.index(name) if name in parameters else None) for name in keywords),
        ]
        pairs = zip(roots, specs, strict=True)
        return [{"name": name, "position": position} for (root, position), spec in pairs for name in _paths(spec, root)]

    def trace(
        self,
        function: Callable[..., Any],
        shapes: Shapes,
        result_of: Callable[[Any], Result] = Result,
        *,
        assigns: bool = True,
    ) -> Program:
        """The program that `function` is for arguments like these, with tensors of those shapes."""
        keywords, specs = self.spec
        result: Any = None

        def on_tensors(autograph: Status, *tensors: Any) -> list[Any]:
            nonlocal result
            source = iter(tensors)
            values = [_build(spec, source) for spec in specs]
            count = len(values) - len(keywords)
            args, kwargs = tuple(values[:count]), dict(zip(keywords, values[count:], strict=True))
            with ControlStatusCtx(autograph):
                result = result_of(converted_call(function, args, kwargs, options=_AUTOGRAPH))
            return result.tensors()  # type: ignore[no-any-return]

        signature = [tf.TensorSpec(shape, tensor.dtype) for shape, tensor in zip(shapes, self.tensors, strict=True)]

        def traced(autograph: Status) -> Any:
            return tf.function(lambda *x: on_tensors(autograph, *x), autograph=False).get_concrete_function(*signature)

        try:
            try:
                concrete = traced(Status.DISABLED)
            except tf.errors.OperatorNotAllowedInGraphError:  # AutoGraph turns `if` and `while` on tensors into ops.
                concrete = traced(Status.ENABLED)
        except Untraceable:
            raise
        except Exception as error:
            reason = next((line.strip() for line in reversed(str(error).splitlines()) if "Error: " in line), error)
            raise Untraceable(f"tf.function cannot trace it: {str(reason).partition('\n')[0]}") from error
        if any("CPU" not in tensor.device for tensor in concrete.captured_inputs):
            raise Untraceable("it uses a variable or a tensor that is not on the CPU")
        return Program(concrete, result, assigns=assigns)


def count_elements(values: Iterable[Any], levels: int = 2) -> int:
    """Of the tensors and arrays that are quick to find."""
    count = 0
    for value in values:
        if (cls := type(value)) is EagerTensor:
            count += value._num_elements()
        elif cls is numpy.ndarray:
            count += value.size
        elif levels and cls in (tuple, list, dict) and len(value) <= _MAX_COUNTED_ITEMS:
            count += count_elements(value.values() if cls is dict else value, levels - 1)
    return count


def _build(spec: Spec, tensors: Iterator[Any]) -> Any:
    match spec[0]:
        case "tensor":
            return next(tensors)
        case "value":
            return spec[2]
        case "held":
            return spec[1].value
    kind, items = spec[1], [_build(each, tensors) for each in spec[2]]
    if spec[0] == "composite":
        return tf.nest.pack_sequence_as(kind, items, expand_composites=True)
    if spec[0] == "mapping":
        return kind(zip(spec[3], items, strict=True))
    return kind._make(items) if hasattr(kind, "_make") else kind(items)


def _paths(spec: Spec, path: str) -> Iterator[str]:
    if spec[0] == "tensor":
        yield path
    elif spec[0] in ("sequence", "mapping", "composite"):
        keys = spec[3] if spec[0] == "mapping" else getattr(spec[1], "_fields", range(len(spec[2])))
        for key, item in zip(keys, spec[2], strict=True):
            yield from _paths(item, f"{path}.{key}")
