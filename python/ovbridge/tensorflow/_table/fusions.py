"""Layers that TensorFlow and Keras spell out in several ops. As one ATen op each, they get the core's fast forms."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from ovbridge.tensorflow._aten import Declined, Tensor, expect_floats
from ovbridge.tensorflow._ops import Op, Value
from ovbridge.tensorflow._patterns import Pattern, find
from ovbridge.tensorflow._sizes import product
from ovbridge.tensorflow._table.windows import normalise

type Translate = Callable[[], Tensor | Sequence[Tensor]]


class Match(NamedTuple):
    name: str
    ops: list[Op]  # In the order in which they run.
    translate: Translate


def _epsilon(eps: Tensor) -> float:
    if (value := eps.number()) is None:
        raise Declined("its epsilon is not constant")
    return value


def batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, eps: Tensor, scale: Tensor | None = None, offset: Tensor | None = None
) -> Tensor:
    expect_floats(x)
    shapes = {(1,) * (x.rank - each.rank) + each.shape for each in (mean, variance, scale, offset) if each}
    for axis in (x.rank - 1, 1) if x.rank > 1 else ():
        if shapes == {tuple(size if i == axis else 1 for i, size in enumerate(x.shape))}:
            return normalise(x, axis, _epsilon(eps), mean, variance, weight=scale, bias=offset)
    raise Declined("it has no vector for each channel")


def layer_norm(
    x: Tensor, axes: Tensor, again: Tensor, eps: Tensor, scale: Tensor | None = None, offset: Tensor | None = None
) -> Tensor:
    expect_floats(x)
    first = x.rank - len(axes.ints())
    features = x.shape[first:]
    if any(sorted(map(x.axis, each.ints())) != list(range(first, x.rank)) for each in (axes, again)):
        raise Declined("it does not normalise the last dimensions")
    if any(
        each
        and (each.shape[-len(features) :] != features or product(each.shape) != product(features) or each.rank > x.rank)
        for each in (scale, offset)
    ):
        raise Declined("it has no weight for each feature")
    affine = {"weight": scale and scale.reshape(features), "bias": offset and offset.reshape(features)}
    return x.builder.emit(
        "native_layer_norm", x.dtype, x.shape, input=x, normalized_shape=features, eps=_epsilon(eps), **affine
    )


def sign_bit(x: Tensor) -> Tensor:
    if x.dtype != tf.float32:
        raise Declined("it does not read a float32")
    return x.test("signbit")


def _normalisations(mean: Pattern, variance: Pattern) -> Iterator[Pattern]:
    """x * factor + (offset - mean * factor), in each way that it is written."""
    spread = ("Rsqrt", ("AddV2", variance, "eps"))
    for factor in (("Mul", spread, "scale"), spread):
        negated = ("Mul", ("Neg", mean), factor)
        for shift in (("Sub", "offset", ("Mul", mean, factor)), ("AddV2", negated, "offset"), negated):
            yield "AddV2", ("Mul", "x", factor), shift


_MEAN = ("Mean", "x", "axes")
_VARIANCE = ("Mean", ("SquaredDifference", "x", _MEAN), "again")
_FUSIONS: list[tuple[str, Sequence[Pattern], Callable[..., Tensor]]] = [
    ("LayerNormalization", [*_normalisations(_MEAN, _VARIANCE)], layer_norm),
    ("BatchNormalization", [*_normalisations("mean", "variance")], batch_norm),
    (
        "Gelu",
        [("Mul", ("Mul", 0.5, "x"), ("Erfc", ("Mul", ("Neg", "x"), math.sqrt(0.5))))],
        lambda x: x.map("gelu", approximate="none"),
    ),
    ("Swish", [("Mul", "x", ("Sigmoid", ("Mul", 1, "x")))], lambda x: x.map("silu")),
    # Keras's argmax, and so its accuracy, looks at the sign of each zero.
    ("SignBit", [("Less", ("BitwiseAnd", ("Bitcast", "x"), -(2**31)), 0)], sign_bit),
]


def matches(op: Op, producers: Mapping[Value, Op], tensors: Mapping[Value, Tensor]) -> Iterator[Match]:
    """The fusions that may end in `op`."""
    for name, patterns, translate in _FUSIONS:
        for pattern in patterns:
            if found := find(pattern, op, producers, lambda value: tensors[value].number()):
                arguments = {key: tensors[value] for key, value in found.named.items()}
                yield Match(name, found.ops, partial(translate, **arguments))
