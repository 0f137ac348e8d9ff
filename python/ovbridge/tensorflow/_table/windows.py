"""Ops on images: convolutions, poolings and their gradients, batch normalisation and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ovbridge.tensorflow._aten import Declined, Layout, Tensor, expect_floats
from ovbridge.tensorflow._ops import Op
from ovbridge.tensorflow._sizes import Dim, Shape, Size, ceil_div, hint, larger, less, product
from ovbridge.tensorflow._table.elementwise import channel_axis
from ovbridge.tensorflow._table.movement import counts


class Image:
    """Moves the tensors of an op to channels-first order and back, if its format needs that."""

    def __init__(self, op: Op, x: Tensor) -> None:
        expect_floats(x)
        self._moves = "data_format" not in op.attributes or not op["data_format"].startswith(b"NC")
        self._layout = Layout(x, channels_first=True)

    def enter(self, x: Tensor) -> Tensor:
        return self._layout.enter(x) if self._moves else x

    def leave(self, y: Tensor) -> Tensor:
        return self._layout.leave(y) if self._moves else y

    def arrange[T](self, for_each_axis: Sequence[T]) -> list[T]:
        return self._layout.arrange(for_each_axis) if self._moves else list(for_each_axis)


class Window(Image):
    """How a kernel slides over an input of the shape `shape`, which is in the op's format."""

    def __init__(self, op: Op, x: Tensor, shape: Sequence[Dim], kernel: Sequence[Dim] | None = None) -> None:
        super().__init__(op, x)
        self.shape = tuple(self.arrange(shape))
        self.kernel = self._spatial(op, "ksize") if kernel is None else [x.builder.fixed(size) for size in kernel]
        self.stride = self._spatial(op, "strides")
        self.dilation = self._spatial(op, "dilations") if "dilations" in op.attributes else [1] * len(self.kernel)
        self.margins: list[tuple[Dim, Dim]] = []
        self.result: list[Dim] = []
        for i, (size, step) in enumerate(zip(self.shape[2:], self.stride, strict=True)):
            reach = (self.kernel[i] - 1) * self.dilation[i] + 1
            if op["padding"] == b"SAME":
                self.result.append(ceil_div(size, step))
                total = larger((self.result[i] - 1) * step + reach - size, 0)
                self.margins.append((total // 2, total - total // 2))
            else:
                flat = op["explicit_paddings"] if op["padding"] == b"EXPLICIT" else [0, 0] * x.rank
                self.margins.append(self.arrange(list(zip(flat[::2], flat[1::2], strict=True)))[i + 2])
                self.result.append((size + sum(self.margins[i]) - reach) // step + 1)
            x.builder.require(less(0, self.result[i]), "its result is empty")
        # ATen pads both sides alike. What one side needs beyond that takes an op of its own.
        self.padding = [0 if Size in map(type, pair) else min(map(hint, pair)) for pair in self.margins]
        self.extra = [(a - both, b - both) for (a, b), both in zip(self.margins, self.padding, strict=True)]

    def _spatial(self, op: Op, name: str) -> list[int]:
        batch, channels, *spatial = self.arrange(op[name])
        if (batch, channels) != (1, 1):
            raise Declined("its window moves across the batch or the channels")
        return spatial

    def padded_shape(self) -> Shape:
        return (*self.shape[:2], *(size + a + b for size, (a, b) in zip(self.shape[2:], self.extra, strict=True)))

    def convolution(self, groups: Dim) -> dict[str, Any]:
        sliding = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        return sliding | {"transposed": False, "output_padding": [0], "groups": groups}

    def pooling(self) -> dict[str, Any] | None:
        """The arguments of a pooling that puts its windows in the same places, if there is one."""
        before = [hint(first) for first, _ in self.margins]
        arguments = {"kernel_size": self.kernel, "stride": self.stride, "padding": before, "count_include_pad": False}
        if all(pair == (0, 0) for pair in self.extra):
            return arguments | {"ceil_mode": False}
        for size, kernel, step, first, count in zip(
            self.shape[2:], self.kernel, self.stride, before, self.result, strict=True
        ):
            if isinstance(size, Size) or size + 2 * first < kernel:
                return None
            if ceil_div(size + 2 * first - kernel, step) + 1 != count:
                return None
        return arguments | {"ceil_mode": True}


def _is_depthwise(op: Op) -> bool:
    return op.type.startswith("Depthwise")


def _weight_shape(op: Op, shape: Sequence[Dim]) -> Shape:
    """ATen's shape for a filter of TensorFlow's shape."""
    *kernel, inputs, outputs = shape
    return (inputs * outputs, 1, *kernel) if _is_depthwise(op) else (outputs, inputs, *kernel)


def _weight(op: Op, kernel: Tensor) -> Tensor:
    outputs, inputs, *spatial = _weight_shape(op, kernel.shape)
    return kernel.reshape([*spatial, inputs, outputs]).permute([kernel.rank - 1, kernel.rank - 2, *range(len(spatial))])


def _groups(window: Window, weight: Tensor) -> int:
    return weight.builder.fixed(window.shape[1]) // weight.builder.fixed(weight.shape[1])


def convolution(op: Op, x: Tensor, kernel: Tensor) -> Tensor:
    window, weight = Window(op, x, x.shape, kernel.shape[:-2]), _weight(op, kernel)
    shape = (window.shape[0], weight.shape[0], *window.result)
    arguments = window.convolution(_groups(window, weight))
    x = window.enter(x).pad(window.extra)
    return window.leave(x.builder.emit("convolution", x.dtype, shape, input=x, weight=weight, **arguments))


def _backward(window: Window, gradient: Tensor, x: Tensor, weight: Tensor, of_weight: bool) -> Tensor:
    gradient = window.enter(gradient)
    for size, expected in zip(gradient.shape, (x.shape[0], weight.shape[0], *window.result), strict=True):
        x.builder.same(size, expected)
    arguments = window.convolution(_groups(window, weight)) | {"output_mask": [not of_weight, of_weight, False]}
    shape = (weight if of_weight else x).shape
    return x.builder.emit(
        "convolution_backward", x.dtype, shape, grad_output=gradient, input=x, weight=weight, **arguments
    )


def input_gradient(op: Op, sizes: Tensor, kernel: Tensor, gradient: Tensor) -> Tensor:
    """Also a transposed convolution."""
    if len(counts(sizes)) != gradient.rank:
        raise Declined("it is given only the spatial sizes")
    window = Window(op, gradient, counts(sizes), kernel.shape[:-2])
    x = gradient.builder.full(window.padded_shape(), 0, gradient.dtype)  # Only its sizes matter.
    y = _backward(window, gradient, x, _weight(op, kernel), of_weight=False)
    return window.leave(y.pad([(-before, -after) for before, after in window.extra]))


def filter_gradient(op: Op, x: Tensor, sizes: Tensor, gradient: Tensor) -> Tensor:
    shape = counts(sizes)
    window = Window(op, x, x.shape, shape[:-2])
    weight = x.builder.full(_weight_shape(op, shape), 0, x.dtype)
    y = _backward(window, gradient, window.enter(x).pad(window.extra), weight, of_weight=True)
    return y.permute([*range(2, y.rank), 1, 0]).reshape(shape)


def _pool(name: str, window: Window, x: Tensor, arguments: dict[str, Any] | None) -> Tensor:
    arguments = arguments or {"kernel_size": window.kernel, "stride": window.stride, "padding": [0]}
    return x.apply(name.format(len(window.kernel)), (*x.shape[:2], *window.result), **arguments)


def max_pool(op: Op, x: Tensor) -> Tensor:
    window = Window(op, x, x.shape)
    x, arguments = window.enter(x), window.pooling()
    if arguments is None:  # A window that reaches past an edge holds that edge too, so repeating it changes nothing.
        x = x.pad(window.margins, mode="replication")
    return window.leave(_pool("max_pool{}d_with_indices", window, x, arguments))


def average_pool(op: Op, x: Tensor) -> Tensor:
    window = Window(op, x, x.shape)
    x = window.enter(x)
    if arguments := window.pooling():
        return window.leave(_pool("avg_pool{}d", window, x, arguments))
    ones = x.builder.full((1, 1, *x.shape[2:]), 1, x.dtype)
    means, share = (_pool("avg_pool{}d", window, each.pad(window.margins), None) for each in (x, ones))
    # The limits hold anyway. They tell the core that the quotient is finite.
    return window.leave(means / share.map("clamp", min=1 / hint(product(tuple(window.kernel))), max=1))


def _pool_gradient(name: str, window: Window, gradient: Tensor, x: Tensor, **more: Tensor) -> Tensor:
    return window.leave(x.apply(name, x.shape, grad_output=window.enter(gradient), **_exact_pooling(window), **more))


def _exact_pooling(window: Window) -> dict[str, Any]:
    if (arguments := window.pooling()) is None:
        raise Declined("its padding is uneven")
    return arguments


def max_pool_gradient(op: Op, x: Tensor, y: Tensor, gradient: Tensor) -> Tensor:
    window = Window(op, x, x.shape)
    x, name = window.enter(x), f"max_pool{len(window.kernel)}d_with_indices"
    types = [(dtype, (*x.shape[:2], *window.result)) for dtype in (x.dtype, tf.int64)]
    _, indices = x.builder.emit_many(name, types, self=x, **_exact_pooling(window))
    return _pool_gradient(f"{name}_backward", window, gradient, x, indices=indices)


def average_pool_gradient(op: Op, sizes: Tensor, gradient: Tensor) -> Tensor:
    window = Window(op, gradient, counts(sizes))
    x = gradient.builder.full(window.shape, 0, gradient.dtype)
    return _pool_gradient(f"avg_pool{len(window.kernel)}d_backward", window, gradient, x)


def normalise(x: Tensor, axis: int, eps: float, mean: Tensor, variance: Tensor, **affine: Tensor | None) -> Tensor:
    """Batch normalisation by given statistics, which the core folds into a convolution before it."""
    layout = Layout(x, channels_first=axis > 1)
    x = layout.enter(x) if axis > 1 else x
    vectors = {name: each and each.flatten() for name, each in affine.items()}
    vectors |= {"running_mean": mean.flatten(), "running_var": variance.flatten()}
    y = x.builder.emit("_native_batch_norm_legit_no_training", x.dtype, x.shape, input=x, eps=eps, **vectors)
    return layout.leave(y) if axis > 1 else y


def fused_batch_norm(op: Op, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    if op["is_training"]:
        raise Declined("it has a translation only for inference")
    return normalise(x, channel_axis(op, x), op["epsilon"], mean, variance, weight=scale, bias=offset)


def resize(by_corners: str | None, by_centres: str, by_edges: str | None) -> Callable[..., Tensor]:
    """ATen's op for each way in which TensorFlow lines up the two grids."""

    def row(op: Op, x: Tensor, sizes: Tensor) -> Tensor:
        name = by_corners if op["align_corners"] else by_centres if op["half_pixel_centers"] else by_edges
        if name is None:
            raise Declined("ATen does not line up the pixels in that way")
        x = x.to(tf.float32) if op.type == "ResizeBilinear" else x
        layout = Layout(x, channels_first=True)
        x = layout.enter(x)
        return layout.leave(x.apply(name, (*x.shape[:2], *counts(sizes)), align_corners=op["align_corners"]))

    return row


ROWS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(["AvgPool", "AvgPool3D"], average_pool),
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative"], convolution),
    **dict.fromkeys(["Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter"], filter_gradient),
    **dict.fromkeys(["Conv2DBackpropInput", "DepthwiseConv2dNativeBackpropInput"], input_gradient),
    **dict.fromkeys(["MaxPool", "MaxPool3D"], max_pool),
    "AvgPoolGrad": average_pool_gradient,
    "FusedBatchNormV3": fused_batch_norm,
    "MaxPoolGrad": max_pool_gradient,
    "ResizeBilinear": resize("upsample_bilinear2d", "upsample_bilinear2d", None),
    "ResizeNearestNeighbor": resize(None, "_upsample_nearest_exact2d", "upsample_nearest2d"),
}
