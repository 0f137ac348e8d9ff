"""The node of autograd that runs a replayed call's backward passes on OpenVINO."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ovbridge._torch import gradients
from ovbridge._torch.modes import is_observed
from ovbridge._torch.passes import Pass
from ovbridge._torch.plans import Plan, attempt
from ovbridge._torch.tensors import oddity


class Detour(NamedTuple):
    """Why a backward pass ran in PyTorch."""

    cause: str
    seeded: tuple[int, ...] | None = None  # The outputs that had gradients, if a pass from those would have served.


class Earlier:
    """What a call has changed or may see changed, as it was before, for running the call again."""

    def __init__(self, generator: Tensor | None, written: Sequence[Tensor], weights: Sequence[Tensor]) -> None:
        self._generator, self._written, self._weights = generator, written, weights
        self._values = [tensor.clone() for tensor in written]
        self._versions = [weight._version for weight in weights]

    @contextmanager
    def restored(self) -> Iterator[None]:
        if [weight._version for weight in self._weights] != self._versions:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation"
            )
        now = [tensor.clone() for tensor in self._written]
        with torch.random.fork_rng(devices=()):
            if self._generator is not None:
                torch.set_rng_state(self._generator)
            self._put(self._values)
            try:
                yield
            finally:
                self._put(now)

    def _put(self, values: Sequence[Tensor]) -> None:
        for tensor, value in zip(self._written, values, strict=True):
            tensor.data.copy_(value)  # Through `data`, autograd does not take it for a change.


class Backward(NamedTuple):
    """What the stages of one replay share."""

    plan: Plan
    passes: Sequence[Pass]
    rerun: gradients.Rerun
    weights: Sequence[Tensor]
    on_detour: Callable[[Detour], None]

    def run(
        self, seeds: dict[int, Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor]
    ) -> dict[int, Tensor] | Detour:
        """The gradients by the position of their source."""
        if torch.is_grad_enabled():
            return Detour("a backward pass with create_graph=True, as for a second derivative, needs eager's graph")
        if is_observed() or any(map(oddity, seeds.values())):
            return Detour("a mode, a transform or an unusual tensor takes part in the backward pass")
        for each, plan in zip(self.passes, self.plan.backward, strict=True):
            if each.seeded == tuple(seeds):
                if (run := attempt(plan, [*saved, *seeds.values()], inputs)) is None:
                    return Detour("the values in a backward pass failed a check that OpenVINO needs")
                return dict(zip(each.reached, run.tensors("outputs"), strict=True))
        return Detour("the set of outputs that get gradients keeps changing", tuple(seeds))


class OpenVINO(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, backward: Backward, kept: list[Tensor], outputs: list[Tensor], stage: gradients.Stage, *_: Tensor
    ) -> Any:
        """`kept` has the inputs and the saved tensors. The rest are the stage's parents, the inputs and the weights."""
        ctx.stage, ctx.shared = stage, backward
        ctx.save_for_backward(*kept)
        ctx.set_materialize_grads(False)
        return tuple(outputs[index].detach() for index in stage.members)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        stage, backward, needs = ctx.stage, ctx.shared, ctx.needs_input_grad[4:]
        seeds = {index: seed for index, seed in zip(stage.members, given, strict=True) if seed is not None}
        if not seeds:
            return (None,) * len(ctx.needs_input_grad)
        tensors, count = ctx.saved_tensors, backward.rerun.input_count
        found = backward.run(seeds, tensors[:count], tensors[count:])
        if isinstance(found, Detour):
            backward.on_detour(found)
            eagers = backward.rerun.gradients(stage, tensors[:count], backward.weights, given, needs)
            return None, None, None, None, *eagers
        return None, None, None, None, *map(found.get, range(len(needs)))
