"""Makes the symbolic side trace of a call: a run on fake tensors that leaves no effect."""

import contextlib
import logging
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ovbridge._torch.calls import Call, Tag, substituted
from ovbridge._torch.fx_blocks import closing_blocks
from ovbridge._torch.monitor import is_tracing
from ovbridge._torch.recorder import Stopped
from ovbridge._torch.recording import Recording
from ovbridge._torch.snapshot import Snapshot
from ovbridge._torch.symbolic_recorder import SymbolicRecorder
from ovbridge._torch.symbolic_sizes import Size, traced_value
from ovbridge._torch.symbolic_tensors import size_oblivious
from ovbridge._torch.tensors import torch_c
from ovbridge._torch.tracer import begin_side_trace

# These log the errors that the recorder recovers from.
for _name in ("fx.experimental.symbolic_shapes", "fx.experimental.sym_node", "_subclasses.fake_tensor"):
    logging.getLogger(f"torch.{_name}").addFilter(lambda record: not is_tracing())


@dataclass(frozen=True)
class Subject:
    """The call to be traced. `descriptions` are its inputs as `ovb_trace_begin` took them."""

    function: Callable[..., Any]
    call: Call
    snapshot: Snapshot
    descriptions: Sequence[Mapping[str, Any]]
    tolerated: Container[str] = ()


@dataclass(frozen=True)
class _Varying:
    """The sizes that share one symbol."""

    spots: tuple[tuple[int, int], ...]  # Each an input and a dimension.
    low: int
    high: int
    pinned_by: Mapping[str, str] | None = None


def trace_symbolically(subject: Subject, dynamic: Sequence[Mapping[str, int]]) -> "SideTrace":
    """Trace a call with the sizes symbolic that `ovb_trace_json` lists under "dynamic"."""
    inputs = subject.call.inputs
    sizes = [_Varying(((each["input"], each["dim"]),), each["low"], each["high"]) for each in dynamic]
    side = SideTrace(subject, inputs, sizes)
    # A second run knows from its start which sizes are equal or fixed. Its expressions are simpler, and code that takes
    # no symbolic value gets a plain one.
    if (learnt := side.learnt_sizes()) != sizes:
        side, sizes = SideTrace(subject, inputs, learnt), learnt
    if not side.recorder.problem:
        _serve_size_one(subject, side, sizes)
    return side


def _serve_size_one(subject: Subject, side: "SideTrace", sizes: list[_Varying]) -> None:
    """Drop a guard against a size of one if the code does the same there, as after `length > 1 and is_causal`."""
    symbols = side.recorder.symbols
    for index, varying in enumerate(sizes):
        if varying.low > 1 or (symbol := symbols.barred_from_one(index)) is None:
            continue
        inputs = list(subject.call.inputs)
        for position, dim in varying.spots:
            inputs[position] = inputs[position].detach().narrow(dim, 0, 1).clone()
        other = SideTrace(subject, inputs, [*sizes[:index], replace(varying, high=1), *sizes[index + 1 :]])
        if not other.recorder.problem and side.behaviour({symbol: 1}) == other.behaviour({}):
            symbols.admit_one(symbol, other.recorder.symbols)
            return  # The other trace has not shown what happens where two sizes are one.


class SideTrace:
    """One run at symbolic sizes, recorded and then undone. A failure is left in its recorder."""

    def __init__(self, subject: Subject, inputs: Sequence[Tensor], sizes: Sequence[_Varying]) -> None:
        self._sizes = sizes
        self.recorder = SymbolicRecorder(inputs, subject.snapshot, subject.tolerated)
        self.recording = Recording(self.recorder, subject.call)
        self._run(subject, self._begin(subject, inputs))

    def learnt_sizes(self) -> list[_Varying]:
        """The varying sizes, with those joined that the run found to be equal, and those marked that it pinned."""
        symbols = self.recorder.symbols
        learnt: dict[int, _Varying] = {}
        for index, each in enumerate(self._sizes):
            alike = {other: known.spots[0][1] == each.spots[0][1] for other, known in learnt.items()}  # In dimension.
            first = next((other for other in learnt if symbols.belong_together(other, index, alike[other])), index)
            if known := learnt.get(first):
                each = _Varying(known.spots + each.spots, max(known.low, each.low), min(known.high, each.high))
            learnt[first] = replace(each, pinned_by=symbols.pinned_by(index))
        return list(learnt.values())

    def behaviour(self, values: Mapping[Any, int]) -> object:
        """All that the model's code did, with numbers in place of some symbols."""
        return self.recorder.script.at(values), self.recording.outcome, self._changed_paths()

    def require_same_effects(self, eager: Recording) -> None:
        """Abandon the trace unless, tensors aside, it did what the real call did. It may have printed a size, say."""
        for path in self._changed_paths():
            self._abandon("host state", f"at symbolic sizes the call changes {path}")
        sizes = [traced_value(size) for size in self.recording.sizes]
        if _with_sizes([*vars(self.recording.outcome).values()], sizes) != [*vars(eager.outcome).values()]:
            self._abandon("return", "at symbolic sizes the call hands back something else")

    def finish(self, extra: Mapping[str, Any] | None = None) -> Any:
        """Close the trace, and return it for the core."""
        symbols = self.recorder.symbols
        sizes = [symbols.express(size) for size in self.recording.sizes]
        self.recording.finish({"sizes": sizes, "guards": symbols.conditions(), **(extra or {})})
        return self.recorder.handle

    def _begin(self, subject: Subject, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Open the trace in the core, and return the fake inputs."""
        symbols = self.recorder.symbols
        shapes: list[list[Size]] = [list(tensor.shape) for tensor in inputs]
        descriptions = [{**each, "sizes": [*shape]} for each, shape in zip(subject.descriptions, shapes, strict=True)]
        for index, varying in enumerate(self._sizes):
            position, dim = varying.spots[0]
            size = symbols.declare(index, inputs[position].shape[dim], varying.low, varying.high)
            for position, dim in varying.spots:
                descriptions[position]["sizes"][dim] = symbols.express(size)
                shapes[position][dim] = traced_value(size) if varying.pinned_by else size
            if varying.pinned_by:
                symbols.pin([size], varying.pinned_by)
        self.recorder.handle = begin_side_trace(descriptions, inputs)
        pairs = zip(inputs, shapes, strict=True)
        return [self.recorder.fakes.wrap(real, shape).requires_grad_(real.requires_grad) for real, shape in pairs]

    def _run(self, subject: Subject, fakes: Sequence[Tensor]) -> None:
        recorder, generator = self.recorder, torch.get_rng_state()
        recorder.script.name_inputs(fakes)
        try:
            # Above autograd, composite ops would be taken apart before the recorder could choose how.
            with (
                substituted(subject.call.spec, subject.call.variables, fakes) as self.recording.call,
                torch.set_grad_enabled(torch.is_grad_enabled()),
                torch_c._AutoDispatchBelowAutograd(),
                size_oblivious(True),
                closing_blocks(),
            ):
                self.recording.run(subject.function)
            recorder.script.add("return", (self.recording.outputs, self.recording.sizes))
        except Stopped:
            pass
        except Exception as error:
            message = str(error).partition("\n")[0]
            self._abandon("call", f"at symbolic sizes it raises {type(error).__name__}: {message}")
        finally:
            recorder.undo_writes()
            recorder.snapshot.restore()
            torch.set_rng_state(generator)

    def _changed_paths(self) -> list[str]:
        # PyTorch sets flags of its own when a custom op first meets a fake tensor.
        return [change.slot.path for change in self.recording.changes if type(change.new) is not bool]

    def _abandon(self, op: str, cause: str) -> None:
        with contextlib.suppress(Stopped):
            self.recorder.give_up(op, cause, "leave the sizes that it needs out of `dynamic`")


def _with_sizes(spec: Any, sizes: Sequence[int]) -> Any:
    """Nested specs, with a number in place of each symbolic size."""
    if type(spec) not in (tuple, list):
        return spec
    if spec and spec[0] is Tag.SIZE:
        return Tag.VALUE, int, sizes[spec[1]]
    return type(spec)(_with_sizes(part, sizes) for part in spec)
