"""Runs a program op by op in TensorFlow. That serves a traced call, and finishes one that has failed a check."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ovbridge.tensorflow._eager import DType, Eager
from ovbridge.tensorflow._ops import Op, Value
from ovbridge.tensorflow._program import Program

# The results of the stateful ops that have run in a call. However the call goes on, none of them runs again.
type Effects = dict[Op, list[Eager]]
type Types = Mapping[Value, tuple[DType, tuple[int, ...]]]


class Outcome(NamedTuple):
    results: list[Eager]
    types: Types  # Of every value.


def run_once(op: Op, inputs: Sequence[Eager], effects: Effects) -> list[Eager]:
    if not op.stateful:
        return op.run(inputs)
    if op not in effects:
        effects[op] = op.run(inputs)
    return effects[op]


def interpret(program: Program, inputs: Sequence[Eager], variables: Sequence[Eager], effects: Effects) -> Outcome:
    """Compute the results, without assigning the variables."""
    values = program.start(inputs, variables)
    types = {value: (tensor.dtype, tensor._shape_tuple()) for value, tensor in values.items()}
    last_reader: dict[Value, Op | None] = {value: op for op in program.ops for value in op.inputs}
    last_reader.update(dict.fromkeys(program.results))
    for op in program.ops:
        results = run_once(op, [values[value] for value in op.inputs], effects)
        for value, tensor in zip(op.outputs, results, strict=True):
            values[value], types[value] = tensor, (tensor.dtype, tensor._shape_tuple())
        for value in op.inputs:
            if last_reader[value] is op:
                values.pop(value, None)
    return Outcome([values[value] for value in program.results], types)


def add_to_graph(program: Program, inputs: Sequence[Any], variables: Sequence[Eager]) -> list[Any]:
    """Put the program's ops into the graph that is being traced, and give its results there."""
    graph, values = tf.compat.v1.get_default_graph(), program.start(inputs, variables)
    for function in program.concrete.graph._functions.values():
        graph._add_function_recursive(function)
    for op in program.ops:
        added = graph._create_op_internal(op.type, [values[value] for value in op.inputs], attrs=dict(op.attributes))
        values.update(zip(op.outputs, added.outputs, strict=True))
    return [values[value] for value in program.results]
