"""Compares two traces of the same code. If they differ, it has read some state of the host that nothing watches."""

import functools
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry

from ovbridge.tensorflow._eager import Eager
from ovbridge.tensorflow._program import Program, in_order


def are_alike(a: Program, b: Program) -> bool:
    first, second = a.concrete.captured_inputs, b.concrete.captured_inputs
    if a.result.outline != b.result.outline or len(first) != len(second) or not all(map(_is_same, first, second)):
        return False

    @functools.cache
    def outline(name: str) -> object:
        """A function without its names, in which TensorFlow counts its traces."""
        function = context.get_function_def(name)
        nodes = [*in_order(function)]
        numbers = {each.name: number for number, each in enumerate([*function.signature.input_arg, *nodes])}

        def source(reference: str) -> object:
            node, _, port = reference.lstrip("^").partition(":")
            return numbers[node], port

        def attribute(value: Any) -> object:
            callees = [value.func] if value.HasField("func") else value.list.func
            return [outline(callee.name) for callee in callees] or value.SerializeToString(deterministic=True)

        return [source(function.ret[port.name]) for port in function.signature.output_arg], [
            (
                node.op if op_def_registry.get(node.op) else outline(node.op),
                [source(each) for each in node.input if each[0] != "^"],
                # A token stands for the Python function of a `tf.py_function`.
                {key: attribute(node.attr[key]) for key in node.attr if key[0] != "_" and key != "token"},
            )
            for node in nodes
        ]

    return outline(a.concrete.function_def.signature.name) == outline(b.concrete.function_def.signature.name)


def _is_same(a: Eager, b: Eager) -> bool:
    if a is b or not {a.dtype, b.dtype}.isdisjoint((tf.resource, tf.variant)):
        return a is b
    return bool(tf.io.serialize_tensor(a).numpy() == tf.io.serialize_tensor(b).numpy())
