"""Flattens a concrete function, and those that it calls, into one list of ops in which variables are plain values."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry

from ovbridge.tensorflow._adam import Adam, take_updates
from ovbridge.tensorflow._eager import DType, Eager, constant, execute, is_describable
from ovbridge.tensorflow._in_place import InPlace, is_quick_to_copy
from ovbridge.tensorflow._ops import Op, Value
from ovbridge.tensorflow._results import Result
from ovbridge.tensorflow._variables import Variable, Variables

type Shapes = tuple[tuple[int | None, ...], ...]  # Of its inputs.

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_CALL_SCOPE = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
_DRAWING = re.compile(r"Random|Multinomial|(Parameterized)?TruncatedNormal|.*CandidateSampler|SampleDistorted")
_IDENTITIES = {"Identity", "IdentityN", "NoOp", "PreventGradient", "Snapshot", "StopGradient"}
_UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
_WRITERS = ("Assign", "ResourceApply", "ResourceScatter")
_VARIABLE_OPS = {"AssignVariableOp", "ReadVariableOp", "ResourceGather", *_UPDATES}


class Program:
    """What a concrete function computes. It reads its variables at the start, and assigns them at the end.

    A variable that some op needs as a resource is not among them: its ops stay in the list, as stateful ones.
    """

    def __init__(self, concrete: Any, result: Result, *, assigns: bool = True) -> None:
        self.concrete = concrete  # It keeps alive the functions that control flow names.
        self.result, self.pack, self.output_names = result, result.pack, result.names
        # The shapes at which it was traced, for as long as a second trace has yet to agree with it.
        self.in_doubt: Shapes | None = None
        self.layer_names: Container[str] = ()
        self.constants: dict[Value, Eager] = {}
        self.ops: list[Op] = []
        self._op_types = _op_types(concrete.graph)
        self._values = itertools.count()
        signature = concrete.function_def.signature
        self.inputs = self._new(len(signature.input_arg) - len(concrete.captured_inputs))
        captures = {id(tensor): self._constant(tensor) for tensor in concrete.captured_inputs}
        arguments = [*self.inputs, *(captures[id(tensor)] for tensor in concrete.captured_inputs)]
        self.outputs = self._inline(concrete.function_def, arguments, "")
        self.reads: dict[Value, Variable] = {}
        self.writes: dict[Variable, Value] = {}
        self._resolve_variables()
        if not assigns:
            self.writes = {}
        self.changes = set(self.writes)  # Also those that `in_place` takes out of `writes`.
        updated = [variable.handle for variable in self.changes]
        updated += [self.constants.get(op.inputs[0]) for op in self.ops if op.type.startswith(_WRITERS)]
        trainable = {id(variable.handle) for variable in concrete.trainable_variables}
        # Whether it is a step of training or a backward pass, whose results are gradients or are made from them.
        self.trains = not assigns or not trainable.isdisjoint(map(id, updated))
        copied, adam = self._take_in_place() if self.trains else ({}, Adam(()))
        self.results = [*self.outputs, *self.writes.values(), *copied.values(), *adam.needs]
        self._prune()
        self.exposed = [index for index, value in enumerate(self.outputs) if value in self.reads]
        self.variables = Variables(self.reads.values(), self.writes)
        self.in_place = InPlace(copied, adam, self.reads.values()) if copied or adam.variables else None
        self.has_loops = any(op.type.endswith("While") for op in self.ops)
        self.draws = any(_DRAWING.match(name) for name in self._op_types)  # From a stream that an op keeps.
        self.has_effects = any(op.stateful for op in self.ops)

    def start(self, inputs: Sequence[Any], variables: Sequence[Eager]) -> dict[Value, Any]:
        """The values that no op computes."""
        return self.constants | dict(zip([*self.inputs, *self.reads], [*inputs, *variables], strict=True))

    def module_of(self, op: Op) -> str:
        """The path of an op in reports. Keras opens a layer's scope twice, so TensorFlow has numbered it."""
        scopes = [scope for scope in op.name.split("/")[:-1] if not _CALL_SCOPE.fullmatch(scope)]
        return ".".join(name if (name := re.sub(r"_\d+$", "", each)) in self.layer_names else each for each in scopes)

    def prepare_for_file(self) -> None:
        """Drop masks and losses. Each output gets an op of its own: it may be an input, a variable or another one."""
        del self.outputs[len(self.output_names) :]
        for index, (value, output) in enumerate(zip(self.outputs, self.concrete.outputs, strict=False)):
            self.ops.append(Op("Identity", f"output_{index}", [value], self._new(1), _types(T=output.dtype)))
            self.outputs[index] = self.ops[-1].outputs[0]
        self.results = self.outputs

    def _new(self, count: int) -> list[Value]:
        return [*itertools.islice(self._values, count)]

    def _constant(self, tensor: Eager) -> Value:
        self.constants[value := next(self._values)] = tensor
        return value

    def _take_in_place(self) -> tuple[dict[Variable, Value], Adam]:
        updates = [*take_updates(self.ops, self.constants, self.reads, self.writes)]
        for update in updates:
            update.gradient = self._broadcast(update.gradient, update.variables[0])
        # A value that no op computes may be another variable's, which must not change before it has been taken.
        read, computed = set(self.reads.values()), {value for op in self.ops for value in op.outputs}
        quick = [each for each, value in self.writes.items() if each in read and value in computed]
        return {each: self.writes.pop(each) for each in filter(is_quick_to_copy, quick)}, Adam(updates)

    def _broadcast(self, value: Value, like: Variable) -> Value:
        inputs, types = [value, self._constant(constant(like.shape, tf.int32))], _types(T=like.dtype, Tidx=tf.int32)
        self.ops.append(Op("BroadcastTo", f"gradient_{len(self.ops)}", inputs, self._new(1), types))
        return self.ops[-1].outputs[0]

    def _inline(self, function: Any, arguments: Sequence[Value], prefix: str) -> list[Value]:
        known = {port.name: value for port, value in zip(function.signature.input_arg, arguments, strict=True)}
        for node in in_order(function):
            inputs = [known[name] for name in node.input if name[0] != "^"]
            definition = op_def_registry.get(node.op)
            callee: Any = None if definition else context.get_function_def(node.op)
            definition = definition or callee.signature
            defaults = {each.name: each.default_value for each in definition.attr if each.HasField("default_value")}
            attributes = defaults | {name: node.attr[name] for name in node.attr if name[0] != "_"}
            ports = [*_ports(node.name, definition, attributes)]
            op = Op(node.op, prefix + node.name, inputs, [], attributes, definition.is_stateful)
            if callee or node.op in _CALLS:
                op.outputs = self._inline(callee or context.get_function_def(op["f"]), inputs, op.name + "/")
            elif node.op in _IDENTITIES:
                op.outputs = inputs
            elif node.op == "Const":
                text = tf.constant(attributes["value"].tensor.SerializeToString())
                op.outputs = [self._constant(execute("ParseTensor", [text], ("out_type", op["dtype"]), 1)[0])]
            else:
                op.outputs = self._new(len(ports))
                self.ops.append(op)
            known.update(zip(ports, op.outputs, strict=True))
        return [known[function.ret[port.name]] for port in function.signature.output_arg]

    def _plain_variables(self) -> dict[Value, Variable]:
        """The handles of the variables that have fixed sizes, and are only ever read or assigned as a whole."""
        if any("PyFunc" in name for name in self._op_types):  # That code may use any variable.
            return {}
        needed = set(self.outputs)
        for op in self.ops:
            is_plain = op.type in _VARIABLE_OPS and (op.type != "ResourceGather" or op["batch_dims"] == 0)
            needed.update(op.inputs[is_plain:])
        found = {}
        for value, handle in self.constants.items():
            data = getattr(handle, "_handle_data", None) if handle.dtype == tf.resource else None
            if value not in needed and data and len(data.shape_and_type) == 1:
                dtype, shape = tf.as_dtype(data.shape_and_type[0].dtype), tf.TensorShape(data.shape_and_type[0].shape)
                if shape.is_fully_defined() and is_describable(dtype, shape):
                    found[value] = Variable(handle, dtype, tuple(shape))
        return found

    def _resolve_variables(self) -> None:
        variables, ops, self.ops = self._plain_variables(), self.ops, []
        first: dict[Variable, Value] = {}
        renamed: dict[Value, Value] = {}

        def current(variable: Variable) -> Value:
            if variable not in self.writes and variable not in first:
                first[variable] = next(self._values)
                self.reads[first[variable]] = variable
            return self.writes[variable] if variable in self.writes else first[variable]

        for op in ops:
            op.inputs = [renamed.get(value, value) for value in op.inputs]
            variable = variables.get(op.inputs[0]) if op.type in _VARIABLE_OPS else None
            if variable is None:
                self.ops.append(op)
            elif op.type == "ReadVariableOp":
                renamed[op.outputs[0]] = current(variable)
            elif op.type == "AssignVariableOp":
                self.writes[variable] = op.inputs[1]
            elif op.type == "ResourceGather":
                inputs = [current(variable), op.inputs[1], self._constant(constant(0, tf.int32))]
                types = _types(Tparams=variable.dtype, Tindices=tf.as_dtype(op["Tindices"]), Taxis=tf.int32)
                self.ops.append(Op("GatherV2", op.name, inputs, op.outputs, types | {"batch_dims": AttrValue(i=0)}))
            else:
                inputs = [current(variable), op.inputs[1]]
                self.ops.append(Op(_UPDATES[op.type], op.name, inputs, self._new(1), _types(T=variable.dtype)))
                self.writes[variable] = self.ops[-1].outputs[0]
        self.outputs = [renamed.get(value, value) for value in self.outputs]

    def _prune(self) -> None:
        needed, kept = set(self.results), []
        for op in reversed(self.ops):
            if op.stateful or not needed.isdisjoint(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        self.ops = kept[::-1]
        updated = self.changes - self.writes.keys()
        self.reads = {value: each for value, each in self.reads.items() if value in needed or each in updated}
        self.constants = {value: tensor for value, tensor in self.constants.items() if value in needed}


def _types(**dtypes: DType) -> dict[str, Any]:
    return {name: AttrValue(type=dtype.as_datatype_enum) for name, dtype in dtypes.items()}


def _ports(node: str, definition: Any, attributes: Mapping[str, Any]) -> Iterator[str]:
    """The names by which a function's body refers to the results of a node."""
    for port in definition.output_arg:
        count = attributes[port.number_attr].i if port.number_attr else 1
        if port.type_list_attr:
            count = len(attributes[port.type_list_attr].list.type)
        yield from (f"{node}:{port.name}:{index}" for index in range(count))


def in_order(function: Any) -> Iterable[Any]:
    """The nodes that a function's results and effects need, each after those that it depends on."""
    nodes = {node.name: node for node in function.node_def}

    def sources(names: Iterable[str]) -> list[str]:
        return [name.lstrip("^").partition(":")[0] for name in names if name[0] == "^" or ":" in name]

    waits_for = {name: [each for each in sources(node.input) if each in nodes] for name, node in nodes.items()}
    needed, stack = set(), [*sources(function.ret.values()), *function.control_ret.values()]
    while stack:
        if (name := stack.pop()) not in needed:
            needed.add(name)
            stack += waits_for[name]

    ordered: dict[str, Any] = {}
    stack = [name for name in reversed(nodes) if name in needed]
    while stack:
        if missing := [name for name in waits_for[stack[-1]] if name not in ordered]:
            stack += reversed(missing)
        else:
            name = stack.pop()
            ordered[name] = nodes[name]
    return ordered.values()


def _op_types(graph: Any) -> set[str]:
    """Also those in the functions that it calls."""
    types = {op.type for op in graph.get_operations()}
    return types.union(node.op for each in graph._functions.values() for node in each.cached_definition.node_def)
