"""Makes the symbolic side trace of a call: a run on fake tensors that leaves no effect."""

import contextlib
import json
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch

from ovbridge._native import ffi, lib, raise_if_set
from ovbridge._torch.calls import Call, Tag, substituted
from ovbridge._torch.recording import Recording
from ovbridge._torch.snapshot import Snapshot
from ovbridge._torch.symbolic_recorder import Stopped, SymbolicRecorder
from ovbridge._torch.symbolic_sizes import Size, traced_value
from ovbridge._torch.symbolic_tensors import size_oblivious
from ovbridge._torch.tensors import describe, torch_c


class SideTrace:
    """One side trace. `inputs` are as `ovb_trace_begin` took them, and `dynamic` is as `ovb_trace_json` gave it."""

    def __init__(
        self,
        call: Call,
        snapshot: Snapshot,
        inputs: Sequence[Mapping[str, Any]],
        dynamic: Sequence[Mapping[str, int]],
        tolerated: Container[str] = (),
    ) -> None:
        self._call = call
        self.recorder = recorder = SymbolicRecorder(call.inputs, snapshot, tolerated)
        self.recording = Recording(recorder, call)
        shapes: list[list[Size]] = [list(tensor.shape) for tensor in call.inputs]
        for each in dynamic:
            shape = shapes[each["input"]]
            shape[each["dim"]] = recorder.symbols.declare(int(shape[each["dim"]]), each["low"], each["high"])
        self._fakes = [
            recorder.fakes.wrap(tensor, shape).requires_grad_(tensor.requires_grad)
            for tensor, shape in zip(call.inputs, shapes, strict=True)
        ]
        sized = [
            {**each, "sizes": recorder.symbols.express_shape(shape)} for each, shape in zip(inputs, shapes, strict=True)
        ]
        out = ffi.new("ovb_trace**")
        document = json.dumps({"inputs": sized}).encode()
        raise_if_set(lib.ovb_trace_begin_side(document, describe(call.inputs), len(call.inputs), out))
        recorder.handle = ffi.gc(out[0], lib.ovb_trace_free)

    def run(self, function: Callable[..., Any]) -> None:
        """Record the call, and undo all that it did. A failure is left in the recorder."""
        recorder, generator = self.recorder, torch.get_rng_state()
        try:
            # Above autograd, composite ops would be taken apart before the recorder could choose how.
            with (
                substituted(self._call.spec, self._call.variables, self._fakes) as self.recording.call,
                torch.set_grad_enabled(torch.is_grad_enabled()),
                torch_c._AutoDispatchBelowAutograd(),
                size_oblivious(True),
            ):
                self.recording.run(function)
        except Stopped:
            pass
        except Exception as error:
            message = str(error).partition("\n")[0]
            self._abandon("call", f"at symbolic sizes it raises {type(error).__name__}: {message}")
        finally:
            recorder.undo_writes()
            recorder.snapshot.restore()
            torch.set_rng_state(generator)

    def require_same_effects(self, eager: Recording) -> None:
        """Abandon the trace unless, tensors aside, it did what the real call did. It may have printed a size, say."""
        for change in self.recording.changes:
            if type(change.new) is not bool:  # PyTorch sets flags of its own when it first meets a fake tensor.
                self._abandon("host state", f"at symbolic sizes the call changes {change.slot.path}")
        sizes = [traced_value(size) for size in self.recording.sizes]
        if _with_sizes([*vars(self.recording.outcome).values()], sizes) != [*vars(eager.outcome).values()]:
            self._abandon("return", "at symbolic sizes the call hands back something else")

    def _abandon(self, op: str, cause: str) -> None:
        with contextlib.suppress(Stopped):
            self.recorder.give_up(op, cause, "leave the sizes that it needs out of `dynamic`")

    def finish(self, extra: Mapping[str, Any] | None = None) -> Any:
        """Close the trace, and return it for the core."""
        symbols = self.recorder.symbols
        sizes = [symbols.express(size) for size in self.recording.sizes]
        self.recording.finish({"sizes": sizes, "guards": symbols.conditions(), **(extra or {})})
        return self.recorder.handle


def _with_sizes(spec: Any, sizes: Sequence[int]) -> Any:
    """Nested specs, with a number in place of each symbolic size."""
    if type(spec) not in (tuple, list):
        return spec
    if spec and spec[0] is Tag.SIZE:
        return Tag.VALUE, int, sizes[spec[1]]
    return type(spec)(_with_sizes(part, sizes) for part in spec)
