"""Ops that reshape, join, split, pad and make tensors."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from ovbridge.tensorflow._aten import Declined, Layout, Tensor, where
from ovbridge.tensorflow._ops import Op
from ovbridge.tensorflow._sizes import Dim, at_most, ceil_div, equal, hint, larger, less, product


def counts(known: Tensor) -> list[Dim]:
    """Sizes or amounts. Among them only a constant may be negative, since that often has a meaning of its own."""
    for size in known.dims():
        known.builder.require(isinstance(size, int) or at_most(0, size))
    return known.dims()


def reshape(op: Op, x: Tensor, sizes: Tensor) -> Tensor:
    shape, total = counts(sizes), product(x.shape)
    if -1 in shape:
        others = product([size for size in shape if size != -1])
        x.builder.require(less(0, others), "it infers a size of an empty tensor")
        shape[shape.index(-1)] = total // others
    x.builder.same(product(shape), total)
    return x.reshape(shape)


def expand_dims(op: Op, x: Tensor, axis: Tensor) -> Tensor:
    position = axis.ints()[0] % (x.rank + 1)
    return x.reshape((*x.shape[:position], 1, *x.shape[position:]))


def squeeze(op: Op, x: Tensor) -> Tensor:
    named = [x.axis(axis) for axis in op["squeeze_dims"]] or range(x.rank)
    dropped = [axis for axis in named if x.builder.holds(equal(x.shape[axis], 1))]
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


def ensure_shape(op: Op, x: Tensor) -> Tensor:
    for size, expected in zip(x.shape, op["shape"] or (), strict=False):
        x.builder.require(expected < 0 or equal(size, expected))
    return x


def join(parts: Sequence[Tensor], axis: int) -> Tensor:
    builder, layout = parts[0].builder, Layout(*parts)
    parts, axis = [layout.enter(part) for part in parts], layout.axis(axis)
    shape = list(parts[0].shape)
    for part in parts[1:]:
        pairs = enumerate(zip(shape, part.shape, strict=True))
        shape = [a + b if position == axis else builder.same(a, b) for position, (a, b) in pairs]
    return layout.leave(builder.emit("cat", parts[0].dtype, shape, tensors=parts, dim=axis))


def concat(op: Op, *inputs: Tensor) -> Tensor:
    *parts, axis = inputs
    if len({part.rank for part in parts}) > 1:
        raise Declined("its inputs differ in rank")
    return join(parts, parts[0].axis(axis.ints()[0]))


def stack(op: Op, *parts: Tensor) -> Tensor:
    axis = op["axis"] % (parts[0].rank + 1)
    return join([x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def pieces(x: Tensor, axis: int, lengths: Sequence[Dim]) -> list[Tensor]:
    x.builder.same(sum(lengths), x.shape[axis])
    layout = Layout(x)
    x, axis = layout.enter(x), layout.axis(axis)
    types = [(x.dtype, x.resized(axis, length)) for length in lengths]
    return [layout.leave(y) for y in x.builder.emit_many("split_with_sizes", types, self=x, dim=axis)]


def split(op: Op, axis: Tensor, x: Tensor) -> list[Tensor]:
    position = x.axis(axis.ints()[0])
    return pieces(x, position, [x.shape[position] // op["num_split"]] * op["num_split"])


def split_by_sizes(op: Op, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    position, lengths = x.axis(axis.ints()[0]), counts(sizes)
    if -1 in lengths:
        rest = lengths[lengths.index(-1)] = x.shape[position] - sum(lengths) - 1
        x.builder.require(at_most(0, rest))
    return pieces(x, position, lengths)


def unstack(op: Op, x: Tensor) -> list[Tensor]:
    axis = x.axis(op["axis"])
    return [y.reshape(y.shape[:axis] + y.shape[axis + 1 :]) for y in pieces(x, axis, [1] * op["num"])]


def pairs(amounts: Tensor) -> list[tuple[Dim, Dim]]:
    flat = counts(amounts)
    return list(zip(flat[::2], flat[1::2], strict=True))


def pad(op: Op, x: Tensor, amounts: Tensor, fill: Tensor | None = None) -> Tensor:
    if (value := fill.number() if fill else 0) is None:
        raise Declined("the value that it pads with is not constant")
    layout = Layout(x)
    return layout.leave(layout.enter(x).pad(layout.arrange(pairs(amounts)), value))


def mirror_pad(op: Op, x: Tensor, amounts: Tensor) -> Tensor:
    edge = int(op["mode"] == b"REFLECT")  # Whether the outermost element is left out.
    layout = Layout(x)
    x = layout.enter(x)
    for axis, (before, after) in enumerate(layout.arrange(pairs(amounts))):
        x.builder.require(at_most(larger(before, after) + edge, x.shape[axis]))
        if (before, after) != (0, 0):
            head, tail = x.slice(axis, edge, before), x.slice(axis, x.shape[axis] - edge - after, after)
            x = join(
                [head.apply("flip", head.shape, dims=[axis]), x, tail.apply("flip", tail.shape, dims=[axis])], axis
            )
    return layout.leave(x)


def tile(op: Op, x: Tensor, multiples: Tensor) -> Tensor:
    repeats = counts(multiples)
    return x.apply("repeat", [size * times for size, times in zip(x.shape, repeats, strict=True)], repeats=repeats)


def broadcast_to(op: Op, x: Tensor, sizes: Tensor) -> Tensor:
    shape = counts(sizes)
    for size, wanted in zip(reversed(x.shape), reversed(shape), strict=False):
        x.builder.same(size, wanted if hint(size) == hint(wanted) and size != 1 else 1)
    return x.expand(shape)


def sequence(op: Op, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if start.dtype not in (tf.int32, tf.int64):
        raise Declined("it counts in floats")
    (first,), (last,), (step,) = start.dims(), limit.dims(), delta.ints()
    distance = last - first if step > 0 else first - last
    start.builder.require(at_most(0, distance))
    return start.builder.emit("arange", start.dtype, [ceil_div(distance, abs(step))], start=first, step=step)


def band_part(op: Op, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    rows, columns = x.shape[-2:]
    offset = x.builder.arange(columns) - x.builder.arange(rows).reshape([rows, 1])
    for distance, (width,) in ((-offset, lower.ints()), (offset, upper.ints())):
        x = x if width < 0 else where(distance > width, 0, x)
    return x


def block_size(op: Op) -> int:
    if op["data_format"] != b"NHWC":
        raise Declined("it has a translation only for NHWC")
    return int(op["block_size"])


def depth_to_space(op: Op, x: Tensor) -> Tensor:
    (batch, height, width, depth), block = x.shape, block_size(op)
    channels = depth // (block * block)
    x.builder.same(channels * block * block, depth)
    blocks = x.reshape([batch, height, width, block, block, channels]).permute([0, 1, 3, 2, 4, 5])
    return blocks.reshape([batch, height * block, width * block, channels])


def in_blocks(x: Tensor, blocks: Sequence[int]) -> Tensor:
    """Split each dimension after the first into a count of blocks and a position in the block."""
    shape = [x.shape[0]]
    for size, block in zip(x.shape[1:], blocks, strict=False):
        x.builder.same(size % block, 0)
        shape += [size // block, block]
    return x.reshape([*shape, *x.shape[len(blocks) + 1 :]])


def space_to_depth(op: Op, x: Tensor) -> Tensor:
    blocks = in_blocks(x, [block_size(op)] * 2).permute([0, 1, 3, 2, 4, 5])
    return blocks.reshape([*blocks.shape[:3], product(blocks.shape[3:])])


def space_to_batch(op: Op, x: Tensor, block_shape: Tensor, amounts: Tensor) -> Tensor:
    blocks = block_shape.ints()
    count = len(blocks)
    y = in_blocks(x.pad(pairs(amounts) + [(0, 0)] * (x.rank - 1 - count)), blocks)
    y = y.permute([*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, y.rank)])
    return y.reshape([product(y.shape[: count + 1]), *y.shape[count + 1 :]])


def batch_to_space(op: Op, x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks = block_shape.ints()
    count, total = len(blocks), product(tuple(blocks))
    x.builder.same(x.shape[0] % total, 0)
    y = x.reshape([*blocks, x.shape[0] // total, *x.shape[1:]])
    interleaved = [axis for i in range(count) for axis in (count + 1 + i, i)]
    y = y.permute([count, *interleaved, *range(2 * count + 1, y.rank)])
    spatial = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    y = y.reshape([y.shape[0], *spatial, *x.shape[count + 1 :]])
    return y.pad([(-before, -after) for before, after in pairs(crops)] + [(0, 0)] * (x.rank - 1 - count))


ROWS: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {
    "BatchToSpaceND": batch_to_space,
    "BroadcastTo": broadcast_to,
    "ConcatV2": concat,
    "DepthToSpace": depth_to_space,
    "EnsureShape": ensure_shape,
    "ExpandDims": expand_dims,
    "Fill": lambda op, sizes, value: value.builder.full(counts(sizes), value, value.dtype),
    "Identity": lambda op, x: x,
    "MatrixBandPart": band_part,
    "MirrorPad": mirror_pad,
    "Pack": stack,
    "Pad": pad,
    "PadV2": pad,
    "Range": sequence,
    "Reshape": reshape,
    "ReverseV2": lambda op, x, axes: x.apply("flip", x.shape, dims=axes.ints()),
    "SpaceToBatchND": space_to_batch,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "SplitV": split_by_sizes,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": lambda op, x, order: x.permute([x.axis(axis) for axis in order.ints()]),
    "Unpack": unstack,
}
