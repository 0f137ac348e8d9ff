"""Translates a program, at the sizes of one call or at sizes that vary, into nodes for the core."""

import itertools
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import tensorflow as tf

from ovbridge.tensorflow import _size_ops
from ovbridge.tensorflow._aten import Builder, Declined, Part, Tensor
from ovbridge.tensorflow._eager import is_describable
from ovbridge.tensorflow._interpreter import Types
from ovbridge.tensorflow._ops import Op, Value
from ovbridge.tensorflow._program import Program
from ovbridge.tensorflow._sizes import Shape, Size, hints, symbol
from ovbridge.tensorflow._table import TABLE, fusions

NO_VALUE = -1
MAX_FOLDED_ELEMENTS = 1 << 16  # A larger result of constants is left to the core, which need not store it.


@dataclass(eq=False)
class Node:
    """What runs on OpenVINO as `parts`, or else in TensorFlow as `ops`."""

    name: str
    ops: Sequence[Op]
    inputs: dict[Value, Tensor]
    outputs: dict[Value, Tensor]
    parts: Sequence[Part] = ()
    translated: Sequence[Tensor] = ()  # What the parts give for the outputs.
    cause: str = ""  # Why there is no translation.


class Translation:
    """`types` are what the traced call saw, and `varying` names the ops whose results' sizes depend on values."""

    def __init__(self, program: Program, types: Types, varying: Container[str], shapes: Sequence[Shape] = ()) -> None:
        self.program, self.types, self._varying = program, types, varying
        self.builder = builder = Builder()
        self.tensors = {value: _size_ops.known(builder, tensor) for value, tensor in program.constants.items()}
        self.tensors.update({value: self._as_seen(value) for value in (*program.inputs, *program.reads)})
        self.inputs = [self.tensors[value] for value in program.inputs]
        self.reads = [self.tensors[value] for value in program.reads]
        for tensor, shape in zip(self.inputs, shapes, strict=False):
            tensor.shape = shape
        self._producers = {value: op for op in program.ops for value in op.outputs}
        self._read = {*program.results, *(value for op in program.ops for value in op.inputs)}
        self.nodes: list[Node] = []
        for op in program.ops:
            builder.op = op.type
            self._add(op)
        # The others are inputs, variables and constants, which the host has anyway.
        self.results = [value for value in dict.fromkeys(program.results) if value in self._producers]
        for value in self.results:
            if self.tensors[value].is_known:
                self._add_copy(value)
        self._prune()

    def _as_seen(self, value: Value, opaque: bool = False) -> Tensor:
        dtype, shape = self.types[value]
        return Tensor(self.builder, dtype, shape, opaque=opaque or not is_describable(dtype, shape))

    def _add(self, op: Op) -> None:
        inputs = [self.tensors[value] for value in op.inputs]
        if (results := self._evaluate(op, inputs)) is not None:
            self.tensors.update(zip(op.outputs, results, strict=True))
            return
        for match in fusions.matches(op, self._producers, self.tensors):
            if not (node := self._node(match.name, match.ops, match.translate)).cause:
                break
        else:
            node = self._node(op.type, [op], lambda: self._look_up(op, inputs))
        self.tensors.update(node.outputs)
        self.nodes.append(node)

    def _evaluate(self, op: Op, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        """The results, if they are the same in every call or follow from sizes."""
        if op.type == "Assert" and inputs[0].number():
            return []
        if op.stateful:
            return None
        if all(x.constant is not None for x in inputs):
            elements = sum(math.prod(self.types[value][1]) for value in op.outputs)
            if elements <= MAX_FOLDED_ELEMENTS or op.type not in TABLE:
                return [_size_ops.known(self.builder, result) for result in op.run([x.constant for x in inputs])]
        return _size_ops.evaluate(op, inputs, [self.types[value][0] for value in op.outputs])

    @staticmethod
    def _look_up(op: Op, inputs: Sequence[Tensor]) -> Tensor | Sequence[Tensor]:
        if op.type not in TABLE:
            raise Declined("it has effects or state" if op.stateful else "it has no translation")
        return TABLE[op.type](op, *inputs)

    def _node(self, name: str, ops: Sequence[Op], translate: fusions.Translate) -> Node:
        made = {value for op in ops for value in op.outputs}
        inputs = {value: self.tensors[value] for op in ops for value in op.inputs if value not in made}
        seen = {value: self._as_seen(value, ops[-1].name in self._varying) for value in ops[-1].outputs}
        self.builder.parts = []
        try:
            if ops[-1].type in TABLE:
                _expect_arrays([*inputs.values(), *seen.values()])
            results = self._own(translate())
            if not self._read.isdisjoint(ops[-1].outputs[len(results) :]):
                raise Declined("only its first result has a translation")
            outputs = dict(itertools.islice(seen.items(), len(results)))
            if [(x.dtype, hints(x.shape)) for x in results] != [(x.dtype, x.shape) for x in outputs.values()]:
                raise Declined("its translation gives other sizes or types than TensorFlow")
        except Declined as cause:
            for tensor in seen.values():
                tensor.shape = self._likely_shape(hints(tensor.shape), inputs.values())
            # The recorder expects a result of every op, also of one that is run for its effect.
            seen = seen or {NO_VALUE: Tensor(self.builder, tf.resource, (), opaque=True)}
            return Node(name, ops, inputs, seen, cause=str(cause))
        for tensor, result in zip(outputs.values(), results, strict=True):
            tensor.shape, tensor.channels_first = result.shape, result.channels_first
        return Node(name, ops, inputs, outputs, self.builder.parts, results)

    def _own(self, results: Tensor | Sequence[Tensor]) -> list[Tensor]:
        """A known result needs an op to stand for it."""
        results = [results] if isinstance(results, Tensor) else results
        return [x.apply("clone", x.shape) if x.is_known else x for x in results]

    def _likely_shape(self, seen: Sequence[int], inputs: Iterable[Tensor]) -> Shape:
        """Guess which sizes of a result of TensorFlow vary, and how. The plan checks that on every call."""
        tensors = [*inputs, *self.inputs]
        sizes = [size for x in tensors for size in (x.shape if x.sizes is None else x.dims()) if isinstance(size, Size)]
        shape = []
        for size in seen:
            shape.append(found := next((each for each in sizes if each.hint == size), size))
            sizes = [each for each in sizes if each != found]
        return tuple(shape)

    def _add_copy(self, value: Value) -> None:
        """Make a node compute a result that would otherwise need none."""
        source = self.tensors[value]
        result = self.tensors[value] = Tensor(self.builder, source.dtype, source.shape)
        result.opaque = not is_describable(source.dtype, source.shape)
        self.builder.parts = []
        translated = [] if result.opaque else [source.apply("clone", source.shape)]
        self.nodes.append(
            Node("Identity", [], {value: source}, {value: result}, self.builder.parts, translated, "it is no array")
        )

    def _prune(self) -> None:
        needed, kept = {self.tensors[value] for value in self.results}, []
        for node in reversed(self.nodes):
            if any(op.stateful for op in node.ops) or not needed.isdisjoint(node.outputs.values()):
                needed.update(node.inputs.values())
                kept.append(node)
        self.nodes = kept[::-1]


def _expect_arrays(tensors: Iterable[Tensor]) -> None:
    for x in tensors:
        if not is_describable(x.dtype, x.shape):
            raise Declined(f"OpenVINO cannot hold a {x.dtype.name} tensor of {x.rank} dimensions")
        if x.opaque:
            raise Declined("the size of one of its tensors depends on values")


def translate_symbolically(
    program: Program, types: Types, varying: Container[str], dynamic: Sequence[Mapping[str, int]]
) -> Translation:
    """`dynamic` lists the sizes that vary, as the core asks for them. Those that must be equal share a symbol."""
    shapes = [list[int | Size](types[value][1]) for value in program.inputs]
    for index, size in enumerate(dynamic):
        if traced := types[program.inputs[size["input"]]][1][size["dim"]]:
            shapes[size["input"]][size["dim"]] = symbol(index, traced, max(size["low"], 1), size["high"])
    while True:
        translation = Translation(program, types, varying, [tuple(shape) for shape in shapes])
        pairs = [(a, b) for a, b in translation.builder.equalities if None not in (a.symbol, b.symbol) and a != b]
        if not pairs:
            return translation
        a, b = pairs[0]
        shapes = [[a if size == b else size for size in shape] for shape in shapes]
