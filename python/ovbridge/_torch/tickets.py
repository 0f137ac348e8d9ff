"""What the host keeps of a trace in order to replay the plan that is made from it."""

import contextlib
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ovbridge._torch import gradients
from ovbridge._torch.backward import Backward, Detour, Earlier, OpenVINO
from ovbridge._torch.calls import Call, substituted
from ovbridge._torch.contexts import Context
from ovbridge._torch.passes import Passes
from ovbridge._torch.plans import Plan, attempt
from ovbridge._torch.recording import Recording
from ovbridge._torch.tensors import placement


class Ticket:
    def __init__(
        self, context: Context, recording: Recording, eager: Recording | None = None, passes: Passes | None = None
    ) -> None:
        """`eager` is the real call, if `recording` is its side trace."""
        recorder = recording.recorder
        self.context = context
        self.outcome = recording.outcome
        self.captured = recorder.externals[recorder.input_count :]
        self.host_values = recorder.host_values
        self.custom_calls = list(recorder.custom_results)  # A side trace numbers its calls differently.
        self.weights = recording.weights
        self.plan: Plan | None = None
        self.has_declared_sizes = False
        # A plan that writes is only right while the same tensors share memory.
        self._placements = [placement(tensor) for tensor in self.captured] if recorder.originals else None
        self._passes, self._trained = (passes.passes, passes.weights) if passes else ([], [])
        self._written = [tensor for tensor in self.captured if recorder.has_written(tensor)]
        self._read = [t for t in self.captured if not recorder.has_written(t) and not t.is_inference()]
        self._note_gradients(eager or recording)

    def _note_gradients(self, recording: Recording) -> None:
        recorder, outputs = recording.recorder, recording.outputs
        is_whole_step = recorder.trains and not self.context.trains
        self.differentiable = [i for i, t in enumerate(outputs) if t.grad_fn is not None and not is_whole_step]
        written = [*filter(recorder.has_written, recorder.externals)]
        self._writes_history = self.context.modes.grad and any(tensor.grad_fn is not None for tensor in written)
        self._reached = gradients.reached(outputs, recording.call.inputs) if self.differentiable else []
        self._stages = gradients.stages([outputs[index] for index in self.differentiable])
        self._needs_inference_mode = any(tensor.is_inference() for tensor in written)
        self._obstacle = recording.gradient_obstacle() if self.differentiable else None

    def memory_moved(self) -> bool:
        return self._placements is not None and self._placements != [placement(tensor) for tensor in self.captured]

    def gradient_obstacle(self, plan: Plan) -> str | None:
        """Why running the call again during a backward pass would not give eager's gradients."""
        if self._passes or not (self.differentiable or self._writes_history):
            return None
        if self._placements is not None:
            return "the call writes to its inputs or to the model's tensors"
        if plan.is_random:
            return "the call draws random numbers"
        if any(tensor._backward_hooks for tensor in self.captured):
            return "a tensor of the model has a hook"
        return self._obstacle

    def replay(
        self, plan: Plan, call: Call, function: Callable[..., Any], on_detour: Callable[[Detour | None], None]
    ) -> tuple[Any] | None:
        """The result in a tuple, or None if the plan does not serve these values. Then nothing has changed.

        `on_detour` hears of each backward pass that runs in PyTorch, with None if the plan has no passes.
        """
        if (run := attempt(plan, [*call.inputs, *self.captured], call.inputs)) is None:
            return None
        earlier = Earlier(run.generator, self._written, self._read) if self._passes else None
        with torch.inference_mode() if self._needs_inference_mode else contextlib.nullcontext():
            run.commit()
        outputs = run.tensors("outputs")
        if wanted := [outputs[index] for index in self.differentiable]:
            rerun = gradients.Rerun(self._recompute(call, function, earlier), len(call.inputs))
            if self._passes:
                backward = Backward(plan, self._passes, rerun, self._trained, on_detour)
                attached = self._with_passes(wanted, call, run.tensors("saved"), backward)
            else:
                attached = self._with_rerun(wanted, call, rerun)
                gradients.on_backward(attached, partial(on_detour, None))
            for index, tensor in zip(self.differentiable, attached, strict=True):
                outputs[index] = tensor
        return (self.outcome.apply(call, outputs, run.sizes()),)

    def _recompute(self, call: Call, function: Callable[..., Any], earlier: Earlier | None) -> gradients.Recompute:
        spec, variables, context, wanted = call.spec, call.variables, self.context, self.differentiable

        def recompute(inputs: Sequence[Tensor]) -> list[Tensor]:
            with (
                earlier.restored() if earlier else contextlib.nullcontext(),
                context.snapshot.restored(),
                substituted(spec, variables, inputs) as again,
                context.modes.applied(),
            ):
                _, results, _ = again.outcome(again.run(function), context.snapshot.objects)
            return [results[index] for index in wanted]

        return recompute

    def _kept_inputs(self, call: Call, saved: Container[int] = ()) -> list[Tensor]:
        """The caller stays free to overwrite an input, unless eager would have saved it too."""
        # What the model detaches must not tie this call to an earlier graph.
        inputs = [t if reached else t.detach() for t, reached in zip(call.inputs, self._reached, strict=True)]
        return [tensor if position in saved else tensor.clone() for position, tensor in enumerate(inputs)]

    def _with_passes(self, outputs: list[Tensor], call: Call, saved: list[Tensor], backward: Backward) -> list[Tensor]:
        inputs = self._kept_inputs(call, backward.plan.document["saved"])
        for position in backward.plan.document["viewed"]:
            saved[position] = saved[position].detach()  # A view keeps its memory if `data` is assigned meanwhile.
        node = partial(OpenVINO.apply, backward, [*inputs, *saved])
        return gradients.attach(outputs, self._stages, node, [*inputs, *self._trained])

    def _with_rerun(self, outputs: list[Tensor], call: Call, rerun: gradients.Rerun) -> list[Tensor]:
        node = partial(gradients.Replay.apply, rerun)
        return gradients.attach(outputs, self._stages, node, [*self._kept_inputs(call), *self._read])
