"""The ATen graph under construction, and the vocabulary in which the table writes to it."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy
import tensorflow as tf

from ovbridge.tensorflow._eager import DTYPE_NUMBERS, DType, Eager
from ovbridge.tensorflow._sizes import Dim, Shape, Size, equal, hint, product

type Operand = Tensor | Size | float


class Declined(Exception):
    """An op has no translation for these arguments. The message is the cause."""


class Part(NamedTuple):
    """One ATen op."""

    op: str
    arguments: dict[str, Any]
    results: list["Tensor"]


class Builder:
    def __init__(self) -> None:
        self.parts: list[Part] = []  # Of the op that is being translated.
        self.op = ""
        self.guards: dict[Size, str] = {}  # The conditions that the graph relies on, and the op behind each.
        self.equalities: list[tuple[Size, Size]] = []

    def emit_many(self, op: str, types: Iterable[tuple[DType, Sequence[Dim]]], /, **arguments: Any) -> list["Tensor"]:
        results = [Tensor(self, dtype, tuple(shape)) for dtype, shape in types]
        arguments = {name: self._as_data(value) for name, value in arguments.items()}
        self.parts.append(Part(f"aten::{op}", arguments, results))
        return results

    def emit(self, op: str, dtype: DType, shape: Sequence[Dim], /, **arguments: Any) -> "Tensor":
        return self.emit_many(op, [(dtype, shape)], **arguments)[0]

    def _as_data(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._as_data(item) for item in argument]
        is_symbolic = isinstance(argument, Tensor) and argument.sizes is not None
        return self.from_sizes(argument, argument.dtype) if is_symbolic else argument

    def from_sizes(self, known: "Tensor", dtype: DType) -> "Tensor":
        """Compute a tensor whose elements are sizes that vary."""
        parts = [self.full((), size, dtype) for size in known.array.flat]
        return self.emit("stack", dtype, [len(parts)], tensors=parts, dim=0).reshape(known.shape)

    def full(self, shape: Sequence[Dim], value: Operand, dtype: DType) -> "Tensor":
        return self.emit("full", dtype, shape, fill_value=value)

    def arange(self, count: Dim) -> "Tensor":
        return self.emit("arange", tf.int32, [count])

    def holds(self, condition: Dim) -> bool:
        """Decide as in the traced call, and keep calls that would decide otherwise away from this graph."""
        if isinstance(condition, Size):
            guard = condition if condition.hint else 1 - condition
            assert isinstance(guard, Size)
            self.guards.setdefault(guard, self.op)
        return bool(hint(condition))

    def require(self, condition: Dim, cause: str = "its sizes do not fit together") -> None:
        if not self.holds(condition):
            raise Declined(cause)

    def same(self, a: Dim, b: Dim) -> Dim:
        """A size that TensorFlow demands of two tensors."""
        self.require(equal(a, b))
        if isinstance(a, Size) and isinstance(b, Size):
            self.equalities.append((a, b))
        return b if isinstance(a, Size) and not isinstance(b, Size) else a

    def fixed(self, size: Dim) -> int:
        """Keep a size as it was traced."""
        return hint(self.same(size, hint(size)))

    def broadcast(self, *shapes: Shape) -> Shape:
        def join(sizes: Iterable[Dim]) -> Dim:
            first, *others = sorted(sizes, key=lambda size: (hint(size) == 1, size == 1))
            for other in others:
                if other != 1:
                    joined = self.same(other, first if hint(other) == hint(first) else 1)
                    first = first if joined == 1 or isinstance(joined, Size) else joined
            return first

        return tuple(map(join, itertools.zip_longest(*map(reversed, shapes), fillvalue=1)))[::-1]


@dataclass(eq=False)
class Tensor:
    """A value of the graph, with its dimensions in TensorFlow's order."""

    builder: Builder
    dtype: DType
    shape: Shape
    constant: Eager = None  # Its value, if that is the same in every call.
    sizes: Any = None  # Its value as an array of objects, if that follows from sizes that vary.
    opaque: bool = False
    # It is the last step of a permutation from channels-first order, which the next op can undo for nothing.
    channels_first: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_known(self) -> bool:
        return self.constant is not None or self.sizes is not None

    @property
    def array(self) -> Any:
        if not self.is_known:
            raise Declined("its sizes or axes depend on the values of a tensor")
        return self.sizes if self.constant is None else numpy.asarray(self.constant._numpy())

    def dims(self) -> list[Dim]:
        """The elements of a known tensor of integers."""
        return list(self.array.ravel().tolist())

    def ints(self) -> list[int]:
        """Likewise, for arguments that may not vary."""
        return [self.builder.fixed(size) for size in self.dims()]

    def number(self) -> float | None:
        """The value of a constant scalar."""
        return self.array.item() if self.constant is not None and not self.shape else None

    def axis(self, axis: int) -> int:
        return axis + self.rank if axis < 0 else axis

    def apply(self, op: str, shape: Sequence[Dim], /, **arguments: Any) -> "Tensor":
        """An op on `self` that keeps the dtype."""
        return self.builder.emit(op, self.dtype, shape, self=self, **arguments)

    def reshape(self, shape: Sequence[Dim]) -> "Tensor":
        return self if tuple(shape) == self.shape else self.apply("reshape", shape)

    def expand(self, shape: Sequence[Dim]) -> "Tensor":
        return self if tuple(shape) == self.shape else self.apply("expand", shape)

    def flatten(self) -> "Tensor":
        return self.reshape([product(self.shape)])

    def permute(self, order: Sequence[int]) -> "Tensor":
        if list(order) == sorted(order):
            return self
        return self.apply("permute", [self.shape[axis] for axis in order], dims=list(order))

    def resized(self, axis: int, size: Dim) -> Shape:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def slice(self, axis: int, start: Dim, length: Dim, step: int = 1) -> "Tensor":
        if start == 0 and length == self.shape[axis]:
            return self
        end = start + (length - 1) * step + 1
        return self.apply("slice", self.resized(axis, length), dim=axis, start=start, end=end, step=step)

    def pad(self, margins: Sequence[tuple[Dim, Dim]], value: float = 0, mode: str = "constant") -> "Tensor":
        """Widen the last dimensions by these amounts, before and after. A negative one cuts."""
        amounts = [amount for pair in reversed(margins) for amount in pair]
        if all(amount == 0 for amount in amounts):
            return self
        margins = [(0, 0)] * (self.rank - len(margins)) + list(margins)
        shape = [before + size + after for size, (before, after) in zip(self.shape, margins, strict=True)]
        if mode == "constant":
            return self.apply("constant_pad_nd", shape, pad=amounts, value=value)
        return self.apply(f"{mode}_pad3d", shape, padding=amounts)

    def to(self, dtype: DType) -> "Tensor":
        return self if dtype == self.dtype else pointwise("_to_copy", dtype, self=self, dtype=DTYPE_NUMBERS[dtype])

    def map(self, op: str, /, **arguments: Any) -> "Tensor":
        """An elementwise op on `self` that keeps the dtype."""
        return pointwise(op, self.dtype, self=self, **arguments)

    def test(self, op: str, /, **arguments: Any) -> "Tensor":
        return pointwise(op, tf.bool, self=self, **arguments)

    def reduce(self, op: str, axes: Sequence[int]) -> "Tensor":
        """It keeps the dimensions."""
        if not axes:
            return self
        layout = Layout(self)
        x, dims = layout.enter(self), sorted({layout.axis(self.axis(axis)) for axis in axes})
        shape = [1 if axis in dims else size for axis, size in enumerate(x.shape)]
        return layout.leave(x.apply(op, shape, dim=dims, keepdim=True))

    def __add__(self, other: Operand) -> "Tensor":
        return self.map("add", other=other, alpha=1)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.map("sub", other=other, alpha=1)

    def __rsub__(self, other: float) -> "Tensor":
        return self.map("rsub", other=other, alpha=1)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.map("mul", other=other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self.map("div", other=other)

    def __neg__(self) -> "Tensor":
        return self.map("neg")

    def __gt__(self, other: Operand) -> "Tensor":
        return self.test("gt", other=other)

    def __lt__(self, other: Operand) -> "Tensor":
        return self.test("lt", other=other)

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.test("logical_and", other=other)

    def equals(self, other: Operand) -> "Tensor":
        return self.test("eq", other=other)


class Layout:
    """The order of dimensions in which an op computes.

    ATen's convolutions and poolings want channels first. Each is therefore wrapped in a permutation and its inverse,
    and so is every op that reads their results and can work in either order. The core cancels the adjacent pairs.
    """

    def __init__(self, *tensors: Tensor, channels_first: bool = False) -> None:
        self._rank = rank = max(tensor.rank for tensor in tensors)
        self._moves = channels_first or any(tensor.channels_first and tensor.rank == rank for tensor in tensors)
        self._order = [0, rank - 1, *range(1, rank - 1)] if self._moves else list(range(rank))

    def enter(self, x: Tensor) -> Tensor:
        if not self._moves or not x.shape:
            return x
        return x.reshape((1,) * (self._rank - x.rank) + x.shape).permute(self._order)

    def leave(self, y: Tensor) -> Tensor:
        if self._moves:
            y = y.permute([self.axis(axis) for axis in range(self._rank)])
            y.channels_first = True
        return y

    def axis(self, axis: int) -> int:
        return self._order.index(axis)

    def arrange[T](self, for_each_axis: Sequence[T]) -> list[T]:
        return [for_each_axis[axis] for axis in self._order]


def pointwise(op: str, dtype: DType, /, **arguments: Any) -> Tensor:
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    layout = Layout(*tensors.values())
    tensors = {name: layout.enter(tensor) for name, tensor in tensors.items()}
    builder = next(iter(tensors.values())).builder
    shape = builder.broadcast(*(tensor.shape for tensor in tensors.values()))
    return layout.leave(builder.emit(op, dtype, shape, **(arguments | tensors)))


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    dtype = next(each.dtype for each in (a, b) if isinstance(each, Tensor))
    return pointwise("where", dtype, condition=condition, self=a, other=b)


def expect_floats(x: Tensor) -> None:
    if not x.dtype.is_floating:
        raise Declined(f"it has no translation for {x.dtype.name}")
