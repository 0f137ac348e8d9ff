"""Reads autograd's graph of a call, and gives replayed outputs their gradients by running the call again eagerly."""

import graphlib
import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from ovbridge._torch.tensors import torch_c

# From the inputs to the outputs that need gradients, with autograd recording.
type Recompute = Callable[[Sequence[Tensor]], Sequence[Tensor]]


class _Gate(torch.autograd.Function):
    """Lets gradients through only once `is_open[0]` is set."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, is_open: list[bool]) -> Tensor:
        ctx.is_open = is_open
        ctx.set_materialize_grads(False)
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, None]:
        return gradient if ctx.is_open[0] else None, None


class Stage(NamedTuple):
    """Outputs that share a node of autograd, and the earlier outputs that they are computed from, by position.

    A caller who asks for the gradient at one output, as a saliency map does, expects the share of the later ones too.
    """

    members: list[int]
    parents: list[int]


class Rerun:
    """The eager call that the stages of one replay share during a backward pass."""

    def __init__(self, recompute: Recompute, input_count: int) -> None:
        self._recompute, self.input_count = recompute, input_count
        self._by_pass: dict[int, tuple[list[Tensor], Sequence[Tensor], list[bool]]] = {}

    def gradients(
        self,
        stage: Stage,
        kept_inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        given: Sequence[Tensor | None],
        needs: Sequence[bool],
    ) -> list[Tensor | None]:
        """The gradients of a stage's parents, the inputs and the weights, from those of its members."""
        inputs, results, is_open = self._run(kept_inputs)
        seeded = zip((results[index] for index in stage.members), given, strict=True)
        pairs = [(output, seed) for output, seed in seeded if seed is not None and output.requires_grad]
        if not pairs:  # The weights have been frozen since the call.
            return [None] * len(needs)
        parents = [results[index] for index in stage.parents]
        sources = [*parents, *inputs, *weights]
        needed = [tensor.requires_grad and need for tensor, need in zip(sources, needs, strict=True)]
        outputs, seeds = zip(*pairs, strict=True)
        with ending_at(parents, is_open), without_hooks(weights):
            wanted = [*itertools.compress(sources, needed)]
            found = iter(torch.autograd.grad(outputs, wanted, seeds, True, torch.is_grad_enabled(), allow_unused=True))
        return [next(found) if need else None for need in needed]

    def _run(self, kept_inputs: Sequence[Tensor]) -> tuple[list[Tensor], Sequence[Tensor], list[bool]]:
        """Its inputs, its outputs, and the switch of the gates in front of the inputs."""
        if (key := torch_c._current_graph_task_id()) not in self._by_pass:
            # An input may itself depend on the weights. That share of their gradients is not this call's to give.
            higher_order, is_open = torch.is_grad_enabled(), [False]
            with torch.enable_grad():
                inputs = [
                    _Gate.apply(t, is_open) if higher_order else t.detach().requires_grad_(t.requires_grad)  # type: ignore[no-untyped-call]
                    for t in kept_inputs
                ]
                self._by_pass[key] = inputs, self._recompute(inputs), is_open
            torch.autograd.Variable._execution_engine.queue_callback(partial(self._by_pass.__delitem__, key))
        return self._by_pass[key]


@contextmanager
def ending_at(tensors: Sequence[Tensor], is_open: list[bool]) -> Iterator[None]:
    """Let no gradient flow on from these tensors, nor through the gates."""

    def stop(position: int, gradients: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
        return *gradients[:position], None, *gradients[position + 1 :]

    hooks = [t.grad_fn.register_prehook(partial(stop, t.output_nr)) for t in tensors if t.grad_fn is not None]
    is_open[0] = False
    try:
        yield
    finally:
        is_open[0] = True
        for hook in hooks:
            hook.remove()


@contextmanager
def without_hooks(weights: Sequence[Tensor]) -> Iterator[None]:
    """The outer backward pass runs the hooks of the weights, so the inner one must not."""
    aside = [(hooks, hooks.copy()) for weight in weights if (hooks := weight._backward_hooks)]
    for hooks, _ in aside:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, entries in aside:
            hooks.update(entries)


def run_engine(
    outputs: Sequence[Tensor], seeds: Sequence[Tensor], sources: Sequence[Tensor], *, keep: bool
) -> Sequence[Tensor | None]:
    """`torch.autograd.grad`, which would set the torch function modes aside and hide what a custom backward does."""
    engine: Any = torch.autograd.Variable._execution_engine
    return engine.run_backward((*outputs,), (*seeds,), keep, False, (*sources,), True, False)  # type: ignore[no-any-return]


class Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rerun: Rerun, outputs: list[Tensor], stage: Stage, *sources: Tensor) -> Any:
        """`sources` are the stage's parents, the inputs and the weights."""
        ctx.stage, ctx.rerun = stage, rerun
        ctx.save_for_backward(*sources[len(stage.parents) :])
        ctx.set_materialize_grads(False)
        return tuple(outputs[index].detach() for index in stage.members)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(gradient is None for gradient in given):
            return (None,) * len(ctx.needs_input_grad)
        saved, count = ctx.saved_tensors, ctx.rerun.input_count
        found = ctx.rerun.gradients(ctx.stage, saved[:count], saved[count:], given, ctx.needs_input_grad[3:])
        return None, None, None, *found


def on_backward(outputs: Sequence[Tensor], notify: Callable[[], None]) -> None:
    """Call `notify` when a backward pass that a plan could serve reaches one of the outputs."""
    for tensor in outputs:
        if tensor.grad_fn is not None:
            tensor.grad_fn.register_prehook(lambda _: None if torch.is_grad_enabled() else notify())


def stages(outputs: Sequence[Tensor]) -> list[Stage]:
    """The outputs of an eager call, grouped so that each comes after those that it is computed from."""
    if len(outputs) < 2:
        return [Stage([0], [])] if outputs else []
    positions = {(tensor.grad_fn, tensor.output_nr): index for index, tensor in enumerate(outputs)}

    def parents_of(tensor: Tensor) -> set[int]:
        seen: set[tuple[Any, int]] = set()
        waiting: list[Any] = [tensor.grad_fn]
        while waiting:
            edges = {edge for edge in waiting.pop().next_functions if edge[0] is not None} - seen
            seen |= edges
            waiting += [edge[0] for edge in edges if edge not in positions]
        return {positions[edge] for edge in seen if edge in positions}

    parents = dict(enumerate(map(parents_of, outputs)))
    sorter, found = graphlib.TopologicalSorter(parents), []
    sorter.prepare()
    while members := sorter.get_ready():
        found.append(Stage(sorted(members), sorted({parent for index in members for parent in parents[index]})))
        sorter.done(*members)
    return found


def _end(tensor: Tensor) -> tuple[Any, int] | None:
    return (get_gradient_edge(tensor).node, tensor.output_nr) if tensor.requires_grad else None


def _edges_between(outputs: Sequence[Tensor], ends: Container[object]) -> dict[tuple[Any, int], None]:
    """The edges of autograd from the outputs up to the ends, in an order that is the same for equal graphs."""
    seen: dict[tuple[Any, int], None] = {}
    waiting: list[Any] = [(tensor.grad_fn, tensor.output_nr) for tensor in outputs]
    while waiting:
        if (edge := waiting.pop())[0] is not None and edge not in seen:
            seen[edge] = None
            waiting += () if edge in ends else edge[0].next_functions
    return seen


def nodes_between(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Any]:
    """The nodes of autograd that a call has made, and those of the weights that they lead to."""
    ends = set(map(_end, inputs))
    return [*dict.fromkeys(edge[0] for edge in _edges_between(outputs, ends) if edge not in ends)]


def leaves(nodes: Sequence[Any]) -> list[Tensor]:
    return [node.variable for node in nodes if isinstance(node, torch_c._functions.AccumulateGrad)]


def reached(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[bool]:
    """For each input, whether gradients flow to it from the outputs."""
    ends = [*map(_end, inputs)]
    seen = _edges_between(outputs, ends)
    return [end in seen for end in ends]


def attach(
    outputs: list[Tensor], order: Sequence[Stage], node: Callable[..., Sequence[Tensor]], sources: Sequence[Tensor]
) -> list[Tensor]:
    """The outputs with a history. `node` makes a stage's members from them, the stage, its parents and `sources`."""
    attached = [*outputs]
    for stage in order:
        results = node(outputs, stage, *[attached[index] for index in stage.parents], *sources)
        for index, tensor in zip(stage.members, results, strict=True):
            attached[index] = tensor
    return attached
