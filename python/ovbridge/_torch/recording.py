"""Runs one call under a recorder, and finishes its trace."""

import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

import numpy
import torch
from torch import Tensor

from ovbridge._native import lib, raise_if_set
from ovbridge._protocol import to_document
from ovbridge._torch.calls import Call, Outcome, Tag, Unreplayable, tensor_paths
from ovbridge._torch.host_reads import HostReads
from ovbridge._torch.modes import current_modes
from ovbridge._torch.monitor import monitoring
from ovbridge._torch.nodes import Change
from ovbridge._torch.recorder import Recorder
from ovbridge._torch.retreat import diverting
from ovbridge._torch.snapshot import Snapshot
from ovbridge._torch.tensors import describe, digest, geometry, oddity, placement, storage_id
from ovbridge._torch.weights import Weight, move_out_of_files, watch


def _host_generators() -> object:
    # NumPy imports its generators lazily, and until then nothing can have drawn from them.
    state = numpy.random.get_state(legacy=False)["state"] if "numpy.random" in sys.modules else None
    return random.getstate(), state and (state["pos"], state["key"].tobytes())


def _properties(tensor: Tensor) -> object:
    return oddity(tensor) or (geometry(tensor), placement(tensor), tensor.requires_grad, bool(vars(tensor)))


def _was_written(tensor: Tensor, copy: Tensor) -> bool:
    return (not tensor.is_inference() and tensor._version > 0) or digest(tensor) != digest(copy)


def prepare_weights(snapshot: Snapshot) -> dict[int, Weight]:
    """Mark the model's tensors before a call makes views of them. The marks last as long as the result."""
    marked = watch(snapshot.tensors)
    if foreign := [tensor for tensor in snapshot.tensors if id(tensor) not in marked]:
        move_out_of_files(foreign)
        marked = watch(snapshot.tensors)
    snapshot.index_storages()
    return marked


@dataclass
class Recording:
    """One traced call. It keeps the outputs and the externals alive, as the core requires."""

    recorder: Recorder
    call: Call
    result: Any = None
    outcome: Outcome = field(default_factory=lambda: Outcome((Tag.VALUE, type(None), None), (), ()))
    outputs: list[Tensor] = field(default_factory=list)
    sizes: list[torch.SymInt] = field(default_factory=list)  # The symbolic integers in the outcome.
    changes: list[Change] = field(default_factory=list)  # What the call did to the snapshot.
    asked_about_gradients: list[Tensor] = field(default_factory=list)
    weights: dict[int, Weight] = field(default_factory=dict)  # The watched externals, by position.

    @contextmanager
    def watching(self, base_frame: FrameType) -> Iterator[None]:
        """Report all that this thread does to the recorder."""
        reads = HostReads(self.recorder)
        with monitoring(self.recorder), self.recorder.recording(base_frame), reads.watching():
            yield
        self.asked_about_gradients += reads.asked_about_gradients.values()

    def run(self, function: Callable[..., Any]) -> None:
        """Make the call. Its exceptions pass through. What stands in the way of a replay is left in the recorder."""
        recorder, snapshot = self.recorder, self.recorder.snapshot
        given = [*recorder.externals, *snapshot.tensors]
        snapshot.reread_caches()
        before = [_properties(tensor) for tensor in given], current_modes(), _host_generators()
        # Autocast's cache would hand out tensors that an earlier call made.
        cached = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        try:
            with self._following_scripts(function) as function, self.watching(sys._getframe()):
                self.result = self.call.run(function)
        finally:
            torch.set_autocast_cache_enabled(cached)
        self.changes = snapshot.changes()
        if snapshot.reread_caches():
            recorder.give_up("lru_cache", "the call keeps adding tensors to a cache", _MOVE_OUT, may_pass=True)
        snapshot.index_storages()
        after = [_properties(tensor) for tensor in given], current_modes(), _host_generators()
        for old, new, what in zip(before, after, _SURROUNDINGS, strict=True):
            if old != new:
                recorder.give_up("host state", f"the call changes {what}", _MOVE_OUT, may_pass=True)
        if any(_was_written(tensor, copy) for tensor, copy in recorder.borrowed):
            cause = "the call writes to memory that a tensor shares with a NumPy array"
            recorder.give_up("from_numpy", cause, "copy the array with torch.tensor()")
        if place := snapshot.unwatched():
            cause = f"{place.path} is too large or too opaque to compare between calls"
            recorder.give_up("host state", cause, "keep it in a tensor", module=place.module)
        self._take_outputs()

    @contextmanager
    def _following_scripts(self, function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
        """Have each TorchScript module run in the form that a trace can follow, `function` itself included."""
        recorder, snapshot = self.recorder, self.recorder.snapshot

        def find(module: object) -> Callable[..., Any] | None:
            script = snapshot.scripts.get(id(module))
            if script and script.unseen_op:
                cause = f"the TorchScript code has {script.unseen_op}, whose work a trace cannot see"
                recorder.give_up(script.unseen_op, cause, "use the Python module, or torch.jit.trace")
            return script.forward if script else None

        with ExitStack() as stack:
            # Only where it is needed, since torch.compile cannot follow a diverted call.
            snapshot.on_script = divert = cache(lambda: stack.enter_context(diverting(find)))
            stack.callback(setattr, snapshot, "on_script", None)
            if snapshot.scripts:
                divert()
            yield (isinstance(function, torch.ScriptMethod) and find(snapshot.root)) or function

    def _take_outputs(self) -> None:
        recorder, snapshot = self.recorder, self.recorder.snapshot
        if recorder.problem:
            return
        try:
            self.outcome, self.outputs, self.sizes = self.call.outcome(self.result, snapshot.objects)
        except Unreplayable as refusal:
            remedy = "return tensors, numbers, text and plain containers of them"
            recorder.give_up("return", f"the call hands back {refusal.found}", remedy)
            return
        recorder.record_outputs(self.outputs)
        for tensor in map(recorder.shown, self.outputs):
            if tensor.requires_grad and tensor.is_leaf and not tensor._is_view():
                recorder.give_up("return", "the call makes a new tensor that requires gradients", _MOVE_OUT)
        self.check_captured()

    def check_captured(self) -> None:
        recorder, snapshot = self.recorder, self.recorder.snapshot
        snapshot.index_storages()
        for position, tensor in enumerate(recorder.externals[recorder.input_count :], recorder.input_count):
            if position not in recorder.literals and not snapshot.shares_memory(tensor) and tensor.numel():
                cause = "a tensor comes from somewhere that tracing cannot see, such as another thread or a cache"
                recorder.give_up("unseen work", cause, "pass it in, or keep it on the module", may_pass=True)

    def gradient_obstacle(self) -> str | None:
        """Why one node of autograd cannot stand for the call."""
        recorder = self.recorder
        if any(tensor.grad_fn is not None for tensor in recorder.externals[recorder.input_count :]):
            return "a tensor of the model has a gradient history"
        storages = [storage_id(recorder.shown(tensor)) for tensor in self.outputs]
        shared = Counter([*storages, *map(storage_id, recorder.externals)])
        if any(shared[key] > 1 and t.grad_fn is not None for key, t in zip(storages, self.outputs, strict=True)):
            return "an output shares memory with another tensor"
        return None

    def output_names(self) -> list[str]:
        """`output` with the keys that lead to each, or those keys alone if the first is a name."""
        names: dict[int, str] = {}
        for index, path in tensor_paths(self.outcome.result, "output"):
            keys = path.removeprefix("output.")
            names.setdefault(index - len(self.call.inputs), path if keys[:1].isdigit() else keys)
        return [names.get(index, f"state.{index}") for index in range(len(self.outputs))]

    def finish(self, extra: Mapping[str, Any] | None = None) -> None:
        """Close the trace, as abandoned if the recorder has met a problem. `extra` is laid over the document."""
        recorder = self.recorder
        if recorder.problem:
            raise_if_set(lib.ovb_trace_abandon(recorder.handle, to_document(recorder.problem._asdict())))
        else:
            self._watch_weights()
        watched = sorted({*self.weights, *recorder.literals})
        document = {"names": self.output_names(), "structure": ascii(self.outcome), "watched": watched, **(extra or {})}
        externals = recorder.externals
        raise_if_set(lib.ovb_trace_finish(recorder.handle, to_document(document), describe(externals), len(externals)))

    def _watch_weights(self) -> None:
        recorder = self.recorder
        marked = watch(recorder.snapshot.tensors)
        self.weights = {
            position: marked[id(tensor)]
            for position, tensor in enumerate(recorder.externals)
            if position >= recorder.input_count
            and id(tensor) in marked
            and not recorder.has_written(tensor)
            and not (recorder.trains and tensor.requires_grad)
        }


_MOVE_OUT = "do that outside the compiled call"
_SURROUNDINGS = (
    "the shape, the memory or the attributes of a tensor that it was given",
    "the grad mode, the autocast mode, the default dtype or the number of threads",
    "the state of Python's or NumPy's random generator",
)
