"""Gives replayed outputs their gradients, by running the call eagerly if a backward pass ever reaches them."""

import graphlib
import itertools
from collections.abc import Callable, Iterator, Sequence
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


class _Rerun:
    """The eager call that the stages of one replay share during a backward pass."""

    def __init__(self, recompute: Recompute, input_count: int) -> None:
        self._recompute, self._input_count = recompute, input_count
        self._by_pass: dict[int, tuple[list[Tensor], Sequence[Tensor], list[bool]]] = {}

    def get(self, saved: Sequence[Tensor]) -> tuple[list[Tensor], Sequence[Tensor], list[bool]]:
        """Its inputs, its outputs, and the switch of the gates in front of the inputs."""
        if (key := torch_c._current_graph_task_id()) not in self._by_pass:
            # An input may itself depend on the weights. That share of their gradients is not this call's to give.
            higher_order, is_open = torch.is_grad_enabled(), [False]
            with torch.enable_grad():
                inputs = [
                    _Gate.apply(t, is_open) if higher_order else t.detach().requires_grad_(t.requires_grad)  # type: ignore[no-untyped-call]
                    for t in saved[: self._input_count]
                ]
                self._by_pass[key] = inputs, self._recompute(inputs), is_open
            torch.autograd.Variable._execution_engine.queue_callback(partial(self._by_pass.__delitem__, key))
        return self._by_pass[key]


@contextmanager
def _ending_at(tensors: Sequence[Tensor], is_open: list[bool]) -> Iterator[None]:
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
def _without_hooks(weights: Sequence[Tensor]) -> Iterator[None]:
    """The outer backward pass runs the hooks of the weights, so the inner one must not."""
    aside = [(hooks, hooks.copy()) for weight in weights if (hooks := weight._backward_hooks)]
    for hooks, _ in aside:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, entries in aside:
            hooks.update(entries)


class Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: list[Tensor], stage: Stage, rerun: _Rerun, *sources: Tensor) -> Any:
        """`sources` are the stage's parents, the inputs and the weights."""
        ctx.stage, ctx.rerun = stage, rerun
        ctx.save_for_backward(*sources[len(stage.parents) :])
        ctx.set_materialize_grads(False)
        return tuple(outputs[index].detach() for index in stage.members)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        saved = ctx.saved_tensors
        inputs, results, is_open = ctx.rerun.get(saved)
        seeded = zip((results[index] for index in ctx.stage.members), gradients, strict=True)
        pairs = [(output, seed) for output, seed in seeded if seed is not None and output.requires_grad]
        if not pairs:  # The weights have been frozen since the call.
            return (None,) * len(ctx.needs_input_grad)
        parents, weights = [results[index] for index in ctx.stage.parents], saved[len(inputs) :]
        sources = [*parents, *inputs, *weights]
        needed = [tensor.requires_grad and need for tensor, need in zip(sources, ctx.needs_input_grad[3:], strict=True)]
        outputs, seeds = zip(*pairs, strict=True)
        with _ending_at(parents, is_open), _without_hooks(weights):
            wanted = [*itertools.compress(sources, needed)]
            found = iter(torch.autograd.grad(outputs, wanted, seeds, True, torch.is_grad_enabled(), allow_unused=True))
        return None, None, None, *(next(found) if need else None for need in needed)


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
        found.append(Stage([*members], sorted({parent for index in members for parent in parents[index]})))
        sorter.done(*members)
    return found


def reached(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[bool]:
    """For each input, whether gradients flow to it from the outputs."""
    ends = [get_gradient_edge(tensor).node if tensor.requires_grad else None for tensor in inputs]
    seen: set[object] = set()
    waiting = [tensor.grad_fn for tensor in outputs]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [] if node in ends else [following for following, _ in node.next_functions]
    return [end in seen for end in ends]


def attach(
    outputs: list[Tensor],
    order: Sequence[Stage],
    recompute: Recompute,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
) -> Sequence[Tensor]:
    """`outputs` as results of `inputs` and `weights`. The caller stays free to overwrite its inputs."""
    copies = [tensor.clone() for tensor in inputs]
    saved = [tensor for tensor in weights if not tensor.is_inference()]
    rerun, attached = _Rerun(recompute, len(copies)), [*outputs]
    for stage in order:
        parents = [attached[index] for index in stage.parents]
        results = Replay.apply(outputs, stage, rerun, *parents, *copies, *saved)  # type: ignore[no-untyped-call]
        for index, tensor in zip(stage.members, results, strict=True):
            attached[index] = tensor
    return attached
