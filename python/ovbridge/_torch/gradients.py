"""Gives replayed outputs their gradients, by running the call eagerly if a backward pass ever reaches them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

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


class Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: list[Tensor], recompute: Recompute, input_count: int, *sources: Tensor) -> Any:
        ctx.recompute, ctx.input_count = recompute, input_count
        ctx.save_for_backward(*sources)
        ctx.set_materialize_grads(False)
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        saved = ctx.saved_tensors
        needed = [tensor.requires_grad and need for tensor, need in zip(saved, ctx.needs_input_grad[3:], strict=True)]
        # An input may itself depend on the weights. That share of their gradients is not this node's to give.
        higher_order, is_open = torch.is_grad_enabled(), [False]
        with torch.enable_grad():
            inputs = [
                _Gate.apply(tensor, is_open) if higher_order else tensor.detach().requires_grad_(need)  # type: ignore[no-untyped-call]
                for tensor, need in zip(saved[: ctx.input_count], needed, strict=False)
            ]
            results = zip(ctx.recompute(inputs), gradients, strict=True)
        pairs = [(output, seed) for output, seed in results if seed is not None and output.requires_grad]
        if not pairs:  # The weights have been frozen since the call.
            return (None,) * len(ctx.needs_input_grad)
        sources = [tensor for tensor, need in zip([*inputs, *saved[ctx.input_count :]], needed, strict=True) if need]
        outputs, seeds = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(outputs, sources, seeds, create_graph=higher_order, allow_unused=True))
        is_open[0] = True
        return None, None, None, *(next(found) if need else None for need in needed)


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
    outputs: list[Tensor], recompute: Recompute, inputs: Sequence[Tensor], weights: Sequence[Tensor]
) -> Sequence[Tensor]:
    """`outputs` as results of `inputs` and `weights`. The caller stays free to overwrite its inputs."""
    copies = [tensor.clone() for tensor in inputs]
    saved = [tensor for tensor in weights if not tensor.is_inference()]
    attached: Sequence[Tensor] = Replay.apply(outputs, recompute, len(copies), *copies, *saved)  # type: ignore[no-untyped-call]
    return attached
