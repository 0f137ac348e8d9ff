"""Turns a graph of Dynamo, whose arguments are weights, inputs and numbers alike, into a module of its inputs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from ovbridge._calibration import core_options
from ovbridge._torch.function import Calibrate, Function
from ovbridge._torch.fx_graphs import LARGEST_SIZE, prepare, ranges_of

if TYPE_CHECKING:
    from ovbridge._torch.backend_caller import Caller


@dataclass(frozen=True)
class Placeholder:
    """One argument of a graph."""

    node: Node
    source: Any  # Where Dynamo finds its value, if it says.
    example: Any  # A fake tensor or a symbolic number.
    is_float: bool  # Dynamo wraps a float that has changed in a tensor, and the graph unwraps it.

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.example, Tensor) and not self.is_float


def placeholders_of(graph: GraphModule) -> list[Placeholder]:
    def describe(node: Node) -> Placeholder:
        is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
        is_float = is_wrapped and bool(node.users) and all(user.target == "item" for user in node.users)
        return Placeholder(node, getattr(node, "_dynamo_source", None), node.meta.get("example_value"), is_float)

    return [describe(node) for node in graph.graph.find_nodes(op="placeholder")]


def _as_size(number: int) -> Tensor | int:
    """Only sizes vary within one plan, so an integer travels as the length of an empty tensor if it can."""
    return torch.empty(number, 0, dtype=torch.uint8, device="cpu") if 0 < number <= LARGEST_SIZE else number


def number_in(carrier: Tensor | int) -> int:
    return carrier.size(0) if isinstance(carrier, Tensor) else carrier


class BoundGraph:
    """A graph with its weights, by position, as attributes. `function` takes the other arguments that it needs."""

    def __init__(
        self,
        graph: GraphModule,
        placeholders: Sequence[Placeholder],
        weights: Mapping[int, Tensor],
        caller: "Caller",
        options: Mapping[str, Any],
        calibrate: Calibrate | None,
    ) -> None:
        self._positions: list[int] = []  # Of the arguments that are passed on.
        self._conversions: dict[int, Callable[[Any], Any]] = {}  # By position among those.
        self._dynamic: dict[int, dict[int, tuple[int, int]]] = {}
        self._graph = Graph()
        self._module = module = self._build(graph, placeholders, weights)
        prepare(module, functools.cache(caller.path_of))
        text = core_options({**options, "dynamic": self._dynamic})
        self.function = Function(module, text, caller.path, is_pure=True, calibrate=calibrate)

    def call(self, args: Sequence[Any]) -> Any:
        inputs = [args[position] for position in self._positions]
        for index, convert in self._conversions.items():
            inputs[index] = convert(inputs[index])
        return self.function.call(inputs, {})

    def set_training(self, training: bool) -> None:
        if training != self._module.training:
            self._module.training = training

    def _build(
        self, source: GraphModule, placeholders: Sequence[Placeholder], weights: Mapping[int, Tensor]
    ) -> GraphModule:
        graph, values = self._graph, dict[Node, Node]()
        sizes: dict[object, tuple[Node, int]] = {}  # For each symbol, a tensor that has it as a size.
        for each in placeholders:
            if each.is_tensor:
                shape = enumerate(each.example.shape)
                sizes |= {size.node.expr: (each.node, dim) for dim, size in shape if isinstance(size, torch.SymInt)}
        numbers = []
        for position, each in enumerate(placeholders):
            if position in weights:
                continue
            if each.is_float:
                values |= dict.fromkeys((each.node, *each.node.users), self._add_input(position, each, Tensor.item))
            elif not isinstance(each.example, torch.SymInt):
                values[each.node] = self._add_input(position, each)
            elif each.node.users and each.example.node.expr not in sizes:
                numbers.append((each.node, self._add_input(position, each, _as_size)))
        for position in weights:
            values[placeholders[position].node] = graph.create_node("get_attr", _attribute(placeholders[position]))
        for node, carrier in numbers:
            values[node] = graph.call_function(number_in, (carrier,))
        for each in placeholders:
            if each.node.users and each.node not in values:
                tensor, dim = sizes[each.example.node.expr]
                values[each.node] = graph.call_method("size", (values[tensor], dim))
        for node in source.graph.nodes:
            if node.op != "placeholder" and node not in values:
                values[node] = graph.node_copy(node, values.__getitem__)
        targets = {node.target for node in source.graph.nodes if node.op in ("get_attr", "call_module")}
        attributes = {target: functools.reduce(getattr, target.split("."), source) for target in targets}
        module = GraphModule(attributes | {_attribute(placeholders[i]): weights[i] for i in weights}, graph)
        module.training = False
        return module

    def _add_input(self, position: int, each: Placeholder, convert: Callable[[Any], Any] | None = None) -> Node:
        index = len(self._positions)
        self._positions.append(position)
        if convert:
            self._conversions[index] = convert
        if ranges := {0: (1, LARGEST_SIZE)} if convert is _as_size else each.is_tensor and ranges_of(each.example):
            self._dynamic[index] = ranges
        return self._graph.placeholder(each.node.name)


def _attribute(weight: Placeholder) -> str:
    return f"weight_{weight.node.name}"
