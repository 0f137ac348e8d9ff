"""Records the backward passes of a traced call, which nobody has asked for yet and which must leave no mark."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ovbridge._native import lib, raise_if_set
from ovbridge._torch import gradients
from ovbridge._torch.recorder import Stopped
from ovbridge._torch.recording import Recording
from ovbridge._torch.tensors import describe

_REMEDY = "compile the modules around it instead"


class Pass(NamedTuple):
    """From the gradients of some outputs of one stage to those of its parents, the inputs and the weights."""

    seeded: tuple[int, ...]  # Positions among the outputs that need gradients.
    reached: list[int]  # Positions among the sources.


class Passes:
    """The passes of one trace. It keeps their seeds and gradients alive, as the core requires."""

    def __init__(self, recording: Recording, seedings: Collection[tuple[int, ...]]) -> None:
        """`seedings` are sets of outputs that have had gradients while others of their stage had none."""
        self._recording, self._recorder = recording, recording.recorder
        self._outputs = [tensor for tensor in recording.outputs if tensor.grad_fn is not None]
        self._inputs = recording.call.inputs
        self._nodes = gradients.nodes_between(self._outputs, self._inputs)
        self.weights = gradients.leaves(self._nodes)
        self.changes_state = False  # Whether the real pass will change what the next call finds.
        self.passes: list[Pass] = []
        self.seeds: list[list[Tensor]] = []
        self._gradients: list[Tensor] = []
        if obstacle := self._obstacle():
            self._recorder.give_up("autograd", f"the call is trained, and {obstacle}", _REMEDY)
            return
        for stage in gradients.stages(self._outputs):
            for seeded in (tuple(stage.members), *sorted(each for each in seedings if {*each} < {*stage.members})):
                if not self._recorder.problem:
                    self._record(seeded, [self._outputs[index] for index in stage.parents])
        recording.check_captured()

    def _obstacle(self) -> str | None:
        if any(map(self._recorder.has_written, self._inputs)):
            return "it writes to its inputs"
        if any(id(weight) not in self._recorder.snapshot.objects for weight in self.weights):
            return "it makes a new tensor that requires gradients"
        return self._recording.gradient_obstacle()

    def _record(self, seeded: tuple[int, ...], parents: Sequence[Tensor]) -> None:
        recorder, outputs = self._recorder, [self._outputs[index] for index in seeded]
        sources = [*parents, *self._inputs, *self.weights]
        wanted = [position for position, tensor in enumerate(sources) if tensor.requires_grad]
        generator = torch.Generator().manual_seed(len(self.passes))
        self.seeds.append([torch.empty_like(tensor).normal_(generator=generator) for tensor in outputs])
        seeds = [seed.clone() for seed in self.seeds[-1]]
        raise_if_set(lib.ovb_trace_backward(recorder.handle, describe(seeds), len(seeds)))
        try:
            with self._without_effects(sources, parents), self._recording.watching(sys._getframe()):
                found = gradients.run_engine(outputs, seeds, [sources[position] for position in wanted], keep=True)
        except Stopped:
            return
        except Exception as error:
            message = str(error).partition("\n")[0]
            recorder.give_up("autograd", f"its backward pass raises {type(error).__name__}: {message}", _REMEDY)
            return
        defined = {position: tensor for position, tensor in zip(wanted, found, strict=True) if tensor is not None}
        self.passes.append(Pass(seeded, [*defined]))
        self._gradients += defined.values()
        recorder.record_outputs([*defined.values()], lib.ovb_trace_gradients)

    @contextmanager
    def _without_effects(self, sources: Sequence[Tensor], parents: Sequence[Tensor]) -> Iterator[None]:
        recorder = self._recorder
        with ExitStack() as undo:
            undo.callback(self._undo_changes)
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            undo.enter_context(torch.autocast("cpu", enabled=False))
            undo.enter_context(gradients.without_hooks(sources))
            undo.enter_context(gradients.ending_at([*parents, *self._inputs], [False]))
            for tensor in self._inputs:
                if tensor.grad_fn is not None:
                    # Where earlier calls share a weight, autograd goes on into their nodes, after all of this call's.
                    undo.callback(tensor.grad_fn.register_prehook(self._pause).remove)
                if tensor.retains_grad:
                    undo.callback(setattr, tensor, "grad", tensor.grad)
                    tensor.grad = None
            for node in self._nodes:
                if isinstance(node, BackwardCFunction):  # Its code may drop what it has kept, to save memory.
                    undo.callback(vars(node).update, dict(vars(node)))
            undo.callback(vars(recorder).update, paused=False, stops_at_problem=False)
            recorder.stops_at_problem = True
            yield

    def _pause(self, _: Any) -> None:
        self._recorder.paused = True

    def _undo_changes(self) -> None:
        if changes := self._recorder.snapshot.changes():
            self._recorder.snapshot.restore()
            self.changes_state = True
            self._recorder.give_up("host state", f"its backward pass changes {changes[0].slot.path}", _REMEDY)
