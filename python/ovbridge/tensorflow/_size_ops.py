"""Evaluates the ops that only compute with sizes, so that the graph holds the sizes themselves and not those ops."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import tensorflow as tf

from ovbridge.tensorflow._aten import Builder, Tensor
from ovbridge.tensorflow._eager import DType, Eager, constant
from ovbridge.tensorflow._ops import Op
from ovbridge.tensorflow._sizes import Dim, Size, at_most, equal, larger, less, product, smaller

_QUERIES: dict[str, Callable[[Tensor], object]] = {
    "Rank": lambda x: x.rank,
    "Shape": lambda x: x.shape,
    "ShapeN": lambda x: x.shape,
    "Size": lambda x: product(x.shape),
}
_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Cast": lambda size: size,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": larger,
    "Minimum": smaller,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}
_COMPARISONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Equal": equal,
    "Greater": lambda a, b: less(b, a),
    "GreaterEqual": lambda a, b: at_most(b, a),
    "Less": less,
    "LessEqual": at_most,
    "NotEqual": lambda a, b: 1 - equal(a, b),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"Prod": numpy.prod, "Sum": numpy.sum}
# Ops that only move elements, and which of their inputs hold those.
_MOVES: dict[str, Callable[[int], range]] = {
    **dict.fromkeys(
        ["ExpandDims", "GatherV2", "Reshape", "ReverseV2", "Slice", "Squeeze", "StridedSlice", "Transpose", "Unpack"],
        lambda count: range(1),
    ),
    **dict.fromkeys(["Fill", "Select", "SelectV2", "Split"], lambda count: range(1, count)),
    "ConcatV2": lambda count: range(count - 1),
    "DynamicStitch": lambda count: range(count // 2, count),
    "Pack": range,
}


def known(builder: Builder, value: Eager) -> Tensor:
    return Tensor(builder, value.dtype, value._shape_tuple(), constant=value)


def _from_sizes(builder: Builder, sizes: object, dtype: DType) -> Tensor:
    array = numpy.array(sizes, object)
    if any(isinstance(size, Size) for size in array.flat):
        return Tensor(builder, dtype, array.shape, sizes=array)
    return known(builder, constant(array, dtype))


def evaluate(op: Op, inputs: Sequence[Tensor], dtypes: Sequence[DType]) -> list[Tensor] | None:
    """The results of an op that asks for sizes or computes with sizes that vary. None for any other."""
    if not inputs or any(x.opaque for x in inputs):
        return None
    builder = inputs[0].builder
    if op.type in _QUERIES:
        results = [_QUERIES[op.type](x) for x in inputs]
    elif all(x.is_known for x in inputs) and any(x.sizes is not None for x in inputs):
        results = _compute(op, inputs, dtypes[0] if dtypes else None)
    else:
        return None
    return [_from_sizes(builder, *pair) for pair in zip(results, dtypes, strict=True)] if results else None


def _compute(op: Op, inputs: Sequence[Tensor], dtype: DType) -> list[Any]:
    builder, arrays = inputs[0].builder, [x.array.astype(object) for x in inputs]
    if op.type in _COMPARISONS:
        return [numpy.frompyfunc(lambda a, b: builder.holds(_COMPARISONS[op.type](a, b)), 2, 1)(*arrays)]
    if dtype not in (tf.int32, tf.int64):
        return []
    if op.type in _ARITHMETIC:
        return [numpy.frompyfunc(_ARITHMETIC[op.type], len(arrays), 1)(*arrays)]
    if op.type in _REDUCTIONS:
        return [_REDUCTIONS[op.type](arrays[0], tuple(inputs[1].ints()), keepdims=op["keep_dims"])]
    if op.type == "BroadcastGradientArgs":
        return _broadcast_axes(builder, *(tuple(x.dims()) for x in inputs))
    return _moved(op, inputs) if op.type in _MOVES else []


def _broadcast_axes(builder: Builder, *shapes: tuple[Dim, ...]) -> list[list[int]]:
    whole = builder.broadcast(*shapes)
    aligned = [(1,) * (len(whole) - len(shape)) + shape for shape in shapes]
    # Summing over a size of one changes nothing, so only a size that may be larger needs to be told apart.
    return [
        [
            axis
            for axis, size in enumerate(shape)
            if size == 1 or (size != whole[axis] and builder.holds(equal(size, 1)))
        ]
        for shape in aligned
    ]


def _moved(op: Op, inputs: Sequence[Tensor]) -> list[Any]:
    """Let TensorFlow move the elements' positions, and look the sizes up afterwards."""
    elements: list[Dim] = []
    operands = []
    for index, x in enumerate(inputs):
        if index in _MOVES[op.type](len(inputs)):
            positions = numpy.arange(len(elements), len(elements) + x.array.size).reshape(x.array.shape)
            elements += x.dims()
            operands.append(constant(positions, x.dtype))
        elif x.constant is None:
            return []
        else:
            operands.append(x.constant)
    return [numpy.array(elements, object)[result.numpy()] for result in op.run(operands)]
