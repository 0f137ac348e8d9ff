"""Slices and gathers, and their gradients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from ovbridge.tensorflow._aten import Builder, Layout, Tensor, where
from ovbridge.tensorflow._ops import Op
from ovbridge.tensorflow._sizes import Dim, Shape, at_most, ceil_div, larger, less, product, smaller
from ovbridge.tensorflow._table.movement import counts


class Span(NamedTuple):
    """Elements of one dimension. With a negative step, `start` counts from its end."""

    start: Dim
    length: Dim
    step: int = 1


def take(x: Tensor, spans: Sequence[Span]) -> Tensor:
    layout = Layout(x)
    x = layout.enter(x)
    for axis, (start, length, step) in enumerate(layout.arrange(spans)):
        x = (x if step > 0 else x.apply("flip", x.shape, dims=[axis])).slice(axis, start, length, abs(step))
    return layout.leave(x)


def plain_slice(op: Op, x: Tensor, begin: Tensor, sizes: Tensor) -> Tensor:
    spans = []
    for size, start, length in zip(x.shape, counts(begin), counts(sizes), strict=True):
        spans.append(Span(start, size - start if length == -1 else length))
        x.builder.require(at_most(start + (0 if length == -1 else length), size))
    return take(x, spans)


def _span(builder: Builder, size: Dim, begin: Dim | None, end: Dim | None, step: int) -> Span:
    """`[begin:end:step]`, by Python's rules."""

    def position(index: Dim | None, absent: Dim) -> Dim:
        if index is None:
            return absent
        index = index + size if builder.holds(less(index, 0)) else index
        index = index if step > 0 else size - 1 - index
        return index if index == 0 else smaller(larger(index, 0), size)

    start, stop = position(begin, 0), position(end, size)
    return Span(start, ceil_div(stop if start == 0 else larger(stop - start, 0), abs(step)), step)


def _subscript(op: Op, shape: Shape, begin: Tensor, end: Tensor, strides: Tensor) -> tuple[list[Span], list[Dim]]:
    """What a strided slice takes of each dimension, and the shape of its result."""
    builder = begin.builder
    entries = list(zip(begin.dims(), end.dims(), strides.ints(), strict=True))

    def has(mask: str, entry: int) -> bool:
        return bool(op[f"{mask}_mask"] >> entry & 1)

    spans: list[Span] = []
    result: list[Dim] = []
    named = sum(not has("ellipsis", i) and not has("new_axis", i) for i in range(len(entries)))
    for i, (first, last, step) in enumerate(entries):
        if has("ellipsis", i):
            skipped = shape[len(spans) : len(spans) + len(shape) - named]
            spans += [Span(0, size) for size in skipped]
            result += skipped
        elif has("new_axis", i):
            result.append(1)
        elif has("shrink_axis", i):
            size = shape[len(spans)]
            spans.append(Span(first + size if builder.holds(less(first, 0)) else first, 1))
            builder.require(at_most(0, spans[-1].start) * less(spans[-1].start, size))
        else:
            ends = (None if has("begin", i) else first, None if has("end", i) else last)
            spans.append(_span(builder, shape[len(spans)], *ends, step))
            result.append(spans[-1].length)
    rest = shape[len(spans) :]
    return spans + [Span(0, size) for size in rest], [*result, *rest]


def strided_slice(op: Op, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Tensor:
    spans, shape = _subscript(op, x.shape, begin, end, strides)
    return take(x, spans).reshape(shape)


def strided_slice_gradient(op: Op, sizes: Tensor, begin: Tensor, end: Tensor, strides: Tensor, y: Tensor) -> Tensor:
    shape = tuple(counts(sizes))
    spans, _ = _subscript(op, shape, begin, end, strides)
    y = y.reshape([span.length for span in spans])
    for axis, (start, length, step) in enumerate(spans):
        if (start, length) != (0, shape[axis]):
            zeros = y.builder.full(y.resized(axis, shape[axis]), 0, y.dtype)
            y = zeros.apply("slice_scatter", zeros.shape, src=y, dim=axis, start=start, step=abs(step))
        y = y if step > 0 else y.apply("flip", y.shape, dims=[axis])
    return y


def gather(op: Op, x: Tensor, indices: Tensor, axis: Tensor) -> Tensor:
    position, batch = x.axis(axis.ints()[0]), indices.axis(op["batch_dims"])
    before, taken, after = x.shape[:position], indices.shape[batch:], x.shape[position + 1 :]
    if batch == 0:
        return x.apply("index_select", before + taken + after, dim=position, index=indices)
    batches = product([x.builder.same(a, b) for a, b in zip(before[:batch], indices.shape, strict=False)])
    rows = x.reshape([batches, product(before[batch:]), x.shape[position], product(after)])
    index = indices.reshape([batches, 1, product(taken), 1]).expand(rows.resized(2, product(taken)))
    return rows.apply("gather", index.shape, dim=2, index=index).reshape(before + taken + after)


def gather_nd(op: Op, x: Tensor, indices: Tensor) -> Tensor:
    *taken, depth = indices.shape
    count = x.builder.fixed(depth)
    columns = [indices.slice(indices.rank - 1, i, 1).reshape(taken) for i in range(count)]
    # ATen would count a negative index from the end. This puts it out of range, which is an error in both.
    columns = [where(column < 0, x.shape[axis], column) for axis, column in enumerate(columns)]
    return x.apply("index", [*taken, *x.shape[count:]], indices=columns)


def one_hot(op: Op, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    axis, (count,) = op["axis"] % (indices.rank + 1), counts(depth)
    classes = indices.builder.arange(count).reshape([count] + [1] * (indices.rank - axis))
    labels = indices.reshape((*indices.shape[:axis], 1, *indices.shape[axis:]))
    return where(labels.to(tf.int64).equals(classes.to(tf.int64)), on, off)


def segment_sum(op: Op, x: Tensor, ids: Tensor, segments: Tensor) -> Tensor:
    (count,), rest, index = counts(segments), x.shape[ids.rank :], ids.flatten()
    rows = x.reshape([x.builder.same(product(x.shape[: ids.rank]), index.shape[0]), *rest])
    # A row with a negative id is dropped, by way of one more segment in front.
    zeros = x.builder.full([count + 1, *rest], 0, x.dtype)
    sums = zeros.apply("index_add", zeros.shape, dim=0, index=index.map("clamp", min=-1) + 1, source=rows, alpha=1)
    return sums.slice(0, 1, count)


ROWS: dict[str, Callable[..., Tensor]] = {
    "GatherNd": gather_nd,
    "GatherV2": gather,
    "OneHot": one_hot,
    "Slice": plain_slice,
    "StridedSlice": strided_slice,
    "StridedSliceGrad": strided_slice_gradient,
    "UnsortedSegmentSum": segment_sum,
}
