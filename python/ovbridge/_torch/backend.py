"""The backend of `torch.compile`.

Dynamo passes a graph its weights as arguments, and serves every instance of a class with the same graph. Each set of
weights is therefore bound into a module of its own, which is compiled as any other is.
"""

import operator
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import is_grad_enabled
from torch.fx import GraphModule
from torch.nn import Module

from ovbridge._calibration import core_options
from ovbridge._torch.backend_calibration import calibrate_graphs_with
from ovbridge._torch.backend_caller import Caller, mark_dynamic
from ovbridge._torch.backend_graph import BoundGraph, Placeholder, placeholders_of
from ovbridge._torch.function import Function
from ovbridge._torch.fx_blocks import closing_blocks, has_blocks
from ovbridge._torch.locks import fork_safe_lock

# A tensor that a module keeps replacing, such as a running state, is no weight.
_REPLACEMENTS_BEFORE_INPUT = 2

_graphs: "weakref.WeakSet[CompiledGraph]" = weakref.WeakSet()
_lock = fork_safe_lock()


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Run a graph of `torch.compile` on OpenVINO. `options` are those of `ovbridge.compile`, and `mode` is ignored."""
    options = dict(options or {})
    Function(graph, core_options(options))  # Refuses wrong options.
    placeholders = placeholders_of(graph)
    mark_dynamic(options.get("dynamic") or {}, placeholders, example_inputs)
    compiled = CompiledGraph(graph, placeholders, options)
    return closing_blocks()(compiled.__call__) if has_blocks(graph) else compiled


def reset() -> None:
    """Let go of every weight and plan."""
    with _lock:
        for graph in list(_graphs):
            graph.reset()


vars(backend).update(reset=reset)  # `torch.compiler.reset` calls it.


class _Binding:
    """A graph on one set of weights. It lasts no longer than any of the modules that hold them."""

    def __init__(self, bound: BoundGraph, owners: Sequence[Module], on_death: Callable[[object], None]) -> None:
        self.bound = bound
        self.owners = [weakref.ref(owner, on_death) for owner in owners]

    def is_of(self, owners: Sequence[Module]) -> bool:
        return len(owners) == len(self.owners) and all(map(operator.is_, owners, map(operator.call, self.owners)))

    def is_training(self) -> bool:
        return any(owner is not None and owner.training for owner in map(operator.call, self.owners))


class CompiledGraph:
    """What Dynamo calls in place of a graph, once its guards have passed."""

    def __init__(self, graph: GraphModule, placeholders: Sequence[Placeholder], options: Mapping[str, Any]) -> None:
        self._graph, self._placeholders, self._options = graph, placeholders, options
        self._calibrate = calibrate_graphs_with(options)
        self._replacements: Counter[int] = Counter()
        # The positions of the weights, and the bindings by the ids of those. One attribute, for other threads' sake.
        self._table: tuple[Sequence[int], dict[tuple[int, ...], _Binding]] = ((), {})
        _graphs.add(self)

    def __call__(self, *args: Any) -> Any:
        positions, bindings = self._table
        binding = bindings.get(tuple([id(args[position]) for position in positions])) or self._bind(args)
        if is_grad_enabled():
            binding.bound.set_training(binding.is_training())
        return binding.bound.call(args)

    def reset(self) -> None:
        self._replacements.clear()
        self._unbind_all()

    def _unbind_all(self) -> None:
        (_, bindings), self._table = self._table, ((), {})
        while bindings:
            bindings.popitem()[1].bound.function.reset()

    def _bind(self, args: Sequence[Any]) -> _Binding:
        caller = Caller()
        found = {i: caller.owner(each.source) for i, each in enumerate(self._placeholders) if each.is_tensor}
        holders = {position: owner for position, owner in found.items() if owner is not None}
        owners = list({id(owner): owner for owner in holders.values()}.values())
        with _lock:
            self._unbind_replaced(owners, args)
            positions = [each for each in holders if self._replacements[each] < _REPLACEMENTS_BEFORE_INPUT]
            if positions != self._table[0]:
                self._unbind_all()
                self._table = (positions, {})
            bindings, key = self._table[1], tuple([id(args[position]) for position in positions])
            if key not in bindings:
                weights = {position: args[position] for position in positions}
                bound = BoundGraph(self._graph, self._placeholders, weights, caller, self._options, self._calibrate)
                bindings[key] = _Binding(bound, owners, lambda _: _unbind(bindings, key))
            return bindings[key]

    def _unbind_replaced(self, owners: Sequence[Module], args: Sequence[Any]) -> None:
        positions, bindings = self._table
        for key, binding in list(bindings.items()):
            replaced = [position for position, old in zip(positions, key, strict=True) if old != id(args[position])]
            if replaced and binding.is_of(owners):
                self._replacements.update(replaced)
                _unbind(bindings, key)


def _unbind(bindings: dict[tuple[int, ...], _Binding], key: tuple[int, ...]) -> None:
    if binding := bindings.pop(key, None):
        binding.bound.function.reset()  # A graph refers to itself, so its plans would wait for the collector.
