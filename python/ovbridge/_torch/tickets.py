"""What the host keeps of a trace in order to replay the plan that is made from it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ovbridge._torch import gradients
from ovbridge._torch.calls import Call, substituted
from ovbridge._torch.contexts import Context
from ovbridge._torch.plans import Plan, Run
from ovbridge._torch.recording import Recording
from ovbridge._torch.tensors import placement, storage_id


class Ticket:
    def __init__(self, context: Context, recording: Recording, eager: Recording | None = None) -> None:
        """`eager` is the real call, if `recording` is its side trace."""
        recorder = recording.recorder
        self.context = context
        self.outcome = recording.outcome
        self.captured = recorder.externals[recorder.input_count :]
        self.host_values = recorder.host_values
        self.custom_calls = list(recorder.custom_results)  # A side trace numbers its calls differently.
        self.weights = recording.weights
        self.plan: Plan | None = None
        # A plan that writes is only right while the same tensors share memory.
        self._placements = [placement(tensor) for tensor in self.captured] if recorder.originals else None
        self._note_gradients(eager or recording)

    def _note_gradients(self, recording: Recording) -> None:
        recorder, outputs = recording.recorder, recording.outputs
        self.differentiable = [i for i, tensor in enumerate(outputs) if tensor.grad_fn is not None]
        written = [t for t in recorder.externals if storage_id(t) in recorder.originals]
        self._writes_history = self.context.modes.grad and any(tensor.grad_fn is not None for tensor in written)
        self._reached = gradients.reached(outputs, recording.call.inputs) if self.differentiable else []
        self._stages = gradients.stages([outputs[index] for index in self.differentiable])
        self._needs_inference_mode = any(tensor.is_inference() for tensor in written)
        storages = [storage_id(recorder.shown(tensor)) for tensor in outputs]
        external = set(map(storage_id, recorder.externals))
        self._shares_memory = any(
            storages[i] in external or storages.count(storages[i]) > 1 for i in self.differentiable
        )

    def memory_moved(self) -> bool:
        return self._placements is not None and self._placements != [placement(tensor) for tensor in self.captured]

    def gradient_obstacle(self, plan: Plan) -> str | None:
        """Why running the call again during a backward pass would not give eager's gradients."""
        if not self.differentiable and not self._writes_history:
            return None
        if self._placements is not None:
            return "the call writes to its inputs or to the model's tensors"
        if plan.is_random:
            return "the call draws random numbers"
        if self._shares_memory:
            return "an output shares memory with another tensor"
        if any(tensor.grad_fn is not None or tensor._backward_hooks for tensor in self.captured):
            return "a tensor of the model has a gradient history or a hook"
        return None

    def replay(self, plan: Plan, call: Call, function: Callable[..., Any]) -> tuple[Any] | None:
        """The result in a tuple, or None if the plan does not serve these values. Then nothing has changed."""
        generator = torch.get_rng_state() if plan.is_random else None
        try:
            run = Run(plan, [*call.inputs, *self.captured], len(call.inputs))
            run.compute()
        except Exception:
            if generator is not None:
                torch.set_rng_state(generator)
            return None
        with torch.inference_mode() if self._needs_inference_mode else contextlib.nullcontext():
            run.commit()
        outputs = run.tensors("outputs")
        if self.differentiable:
            self._attach_gradients(outputs, call, function)
        return (self.outcome.apply(call, outputs, run.sizes()),)

    def _attach_gradients(self, outputs: list[Tensor], call: Call, function: Callable[..., Any]) -> None:
        spec, variables, context, wanted = call.spec, call.variables, self.context, self.differentiable

        def recompute(inputs: Sequence[Tensor]) -> list[Tensor]:
            with context.snapshot.restored(), substituted(spec, variables, inputs) as again, context.modes.applied():
                _, results, _ = again.outcome(again.run(function), context.snapshot.objects)
            return [results[index] for index in wanted]

        # What the model detaches must not tie this call to an earlier graph.
        inputs = [t if reached else t.detach() for t, reached in zip(call.inputs, self._reached, strict=True)]
        attached = gradients.attach(
            [outputs[index] for index in wanted], self._stages, recompute, inputs, self.captured
        )
        for index, tensor in zip(wanted, attached, strict=True):
            outputs[index] = tensor
