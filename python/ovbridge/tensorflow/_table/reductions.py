"""Reductions, scans, softmax and the losses that are single ops."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from ovbridge.tensorflow._aten import Declined, Tensor, expect_floats, where
from ovbridge.tensorflow._ops import Op
from ovbridge.tensorflow._sizes import at_most, less
from ovbridge.tensorflow._table.movement import counts


def reduction(name: str) -> Callable[..., Tensor]:
    def row(op: Op, x: Tensor, axes: Tensor) -> Tensor:
        dims = [x.axis(axis) for axis in axes.ints()]
        if name == "mean":
            expect_floats(x)
        for axis in dims if name in ("amax", "amin", "mean") else ():
            x.builder.require(less(0, x.shape[axis]), "it reduces an empty dimension")
        y = x.reduce(name, dims)
        return y if op["keep_dims"] else y.reshape([size for axis, size in enumerate(y.shape) if axis not in dims])

    return row


def position_of(name: str, worst: float) -> Callable[..., Tensor]:
    def row(op: Op, x: Tensor, axis: Tensor) -> Tensor:
        dim = x.axis(axis.ints()[0])
        if x.dtype.is_floating:  # TensorFlow passes over a NaN, where PyTorch picks it.
            x = where(x.test("isnan"), worst, x)
        shape = x.shape[:dim] + x.shape[dim + 1 :]
        return x.builder.emit(name, tf.int64, shape, self=x, dim=dim).to(tf.as_dtype(op["output_type"]))

    return row


def scan(name: str, first: int) -> Callable[..., Tensor]:
    def row(op: Op, x: Tensor, axis: Tensor) -> Tensor:
        dim = x.axis(axis.ints()[0])

        def directed(y: Tensor) -> Tensor:
            return y.apply("flip", y.shape, dims=[dim]) if op["reverse"] else y

        x = directed(x)
        if op["exclusive"]:
            x = x.pad([(1, -1)] + [(0, 0)] * (x.rank - 1 - dim), first)
        return directed(x.apply(name, x.shape, dim=dim))

    return row


def top_k(op: Op, x: Tensor, count: Tensor) -> list[Tensor]:
    (k,) = counts(count)
    x.builder.require(at_most(k, x.shape[-1]))
    if not op["sorted"]:
        raise Declined("with sorted=False, TensorFlow's order cannot be reproduced")
    types = [(dtype, x.resized(x.rank - 1, k)) for dtype in (x.dtype, tf.int64)]
    values, indices = x.builder.emit_many("topk", types, self=x, k=k, dim=-1, largest=True, sorted=True)
    return [values, indices.to(tf.as_dtype(op["index_type"]))]


def softmax(x: Tensor, name: str = "_softmax") -> Tensor:
    return x.apply(name, x.shape, dim=-1)


def cross_entropy(op: Op, logits: Tensor, labels: Tensor) -> list[Tensor]:
    """The loss of each row, and its gradient."""
    loss = -(labels * softmax(logits, "_log_softmax")).reduce("sum", [1]).flatten()
    return [loss, softmax(logits) - labels]


def sparse_cross_entropy(op: Op, logits: Tensor, labels: Tensor) -> list[Tensor]:
    builder = logits.builder
    index = labels.reshape([builder.same(logits.shape[0], labels.shape[0]), 1]).to(tf.int64)
    loss = -softmax(logits, "_log_softmax").apply("gather", index.shape, dim=1, index=index).flatten()
    return [loss, softmax(logits) - index.equals(builder.arange(logits.shape[1]).to(tf.int64)).to(logits.dtype)]


ROWS: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {
    "All": reduction("all"),
    "Any": reduction("any"),
    "ArgMax": position_of("argmax", -math.inf),
    "ArgMin": position_of("argmin", math.inf),
    "Cumprod": scan("cumprod", 1),
    "Cumsum": scan("cumsum", 0),
    "L2Loss": lambda op, x: (x * x).reduce("sum", range(x.rank)).reshape(()) * 0.5,
    "LogSoftmax": lambda op, x: softmax(x, "_log_softmax"),
    "Max": reduction("amax"),
    "Mean": reduction("mean"),
    "Min": reduction("amin"),
    "Prod": reduction("prod"),
    "Softmax": lambda op, x: softmax(x),
    "SoftmaxCrossEntropyWithLogits": cross_entropy,
    "SparseSoftmaxCrossEntropyWithLogits": sparse_cross_entropy,
    "Sum": reduction("sum"),
    "TopKV2": top_k,
}
