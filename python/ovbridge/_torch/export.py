"""`ovbridge.export`: traces one call, and has the core write it as a model file."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map_only

from ovbridge._calibration import core_options
from ovbridge._draft import export_trace
from ovbridge._errors import InvalidArgumentError
from ovbridge._native import encode_path, lib, raise_if_set
from ovbridge._protocol import create_function, to_document, trace_document
from ovbridge._report import Fallback
from ovbridge._torch import programs, tracer
from ovbridge._torch.calls import Call, Unreplayable, substituted
from ovbridge._torch.compile import original
from ovbridge._torch.probes import takes_symbols, trace_probes
from ovbridge._torch.recorder import Recorder
from ovbridge._torch.recording import Recording
from ovbridge._torch.rehearsal import calibrate_with
from ovbridge._torch.snapshot import Snapshot
from ovbridge._torch.symbolic import Subject, trace_symbolically
from ovbridge._torch.tensors import describe

# A compiled model must repeat these on every call. Nobody expects a file to.
_TOLERATED = frozenset({"forward hook", "import", "logging", "print"})


def export(
    model: Callable[..., Any] | ExportedProgram,
    examples: Sequence[Any] | Mapping[str, Any] | None,
    path: str | os.PathLike[str],
    **options: Any,
) -> None:
    """Write what a module or a function computes as OpenVINO IR (`.xml`), ONNX (`.onnx`) or a compiled `.blob`.

    `examples` are the arguments of one call: a tuple, or a mapping of keywords. Their tensors become the file's inputs,
    with the names and the order of the parameters, and keep their sizes unless `dynamic` says that they vary. All other
    arguments become constants. The file is checked against PyTorch on the examples. Neither they nor the model change.
    Beside the options of `compile`, it takes `overwrite`, `f16_weights` and `metadata`.

    An `ExportedProgram` keeps its dynamic sizes, and with `examples=None` it uses its own.

    Raises:
        ovbridge.UnsupportedOpError: No file can do what the call does. The message names each op in the way.
        ovbridge.InvalidArgumentError: The model, the examples, the path or an option is wrong.
        ovbridge.FileError: The files exist, or cannot be written.
    """
    if isinstance(model, ExportedProgram):
        model, examples, options = programs.to_export(model, examples, options)
    model, file = original(model, "export"), encode_path(path)
    parameters = tracer.positional_parameters(model.forward if isinstance(model, Module) else model)
    call = _example_call(examples, parameters)
    function = create_function(core_options(options))
    if calibrate := calibrate_with(options, model):
        with torch.no_grad():
            calibrate(function, call.args, call.kwargs)
    inputs = call.input_descriptions(parameters)
    snapshot = _Snapshot([model, *call.held])
    snapshot.index_storages()
    traced = partial(_with_distinct_outputs, model, snapshot)

    with _on_copies(call) as copy:
        document = {"inputs": inputs, "symbolic": takes_symbols(snapshot), "export": True}
        trace = tracer.begin_trace(function, 0, document, copy)
        eager = _trace_eagerly(traced, _Recorder(trace, copy.inputs, snapshot), copy)
    side_traces = []
    if not eager.recorder.problem and not takes_symbols(snapshot):
        with _on_copies(call) as copy:
            probes = trace_probes(trace, traced, copy, inputs, snapshot, _TOLERATED, _weights)
        side_traces += [probe.recorder.handle for probe in probes]
    elif not eager.recorder.problem:
        with _on_copies(call) as copy:
            subject = Subject(traced, copy, snapshot, inputs, _TOLERATED)
            side = trace_symbolically(subject, trace_document(trace)["dynamic"])
        side_traces.append(side.finish(_weights(side.recorder)))
    export_trace(trace, side_traces, describe(call.inputs), file, partial(_as_arrays, call.inputs, eager.outputs))


def _as_arrays(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Any] | None:
    if any(tensor.dtype is torch.bfloat16 for tensor in (*inputs, *outputs)):
        return None
    return [tensor.contiguous().numpy() for tensor in inputs]


class _Recorder(Recorder):
    """Notes every problem, and records on after those that leave the graph whole, so that one error lists them all."""

    def __init__(self, handle: Any, inputs: Sequence[Tensor], snapshot: Snapshot) -> None:
        super().__init__(handle, inputs, snapshot, _TOLERATED)
        self.problems: dict[Fallback, None] = {}

    def give_up(self, op: str, cause: str, remedy: str, *, may_pass: bool = False, module: str | None = None) -> None:
        if op in self.tolerated or (op == "unseen work" and self.problems):  # That follows from the others.
            return
        problem = Fallback(op, self.location()[0] if module is None else module, cause, remedy)
        self.problems[problem] = None
        if self.busy or op == "return":
            self.problem = self.problem or problem

    def abandon(self) -> None:
        """Hand the problems to the core. The last is left for `Recording.finish`."""
        if self.problems:
            *others, self.problem = self.problems
            for problem in others:
                raise_if_set(lib.ovb_trace_abandon(self.handle, to_document(problem._asdict())))


class _Snapshot(Snapshot):
    def unwatched(self) -> None:
        """There is no later call to compare with."""


def _example_call(examples: object, parameters: Sequence[str]) -> Call:
    if not isinstance(examples, (tuple, list, Mapping)):
        remedy = " Write (x,) for a single argument." if isinstance(examples, Tensor) else ""
        found = type(examples).__name__
        raise InvalidArgumentError(f"Expected a tuple or a mapping of example arguments, but found {found}.{remedy}")
    arguments: tuple[tuple[Any, ...], dict[str, Any]] = (tuple(examples), {})
    if isinstance(examples, Mapping):
        arguments = (), {name: examples[name] for name in (*parameters, *examples) if name in examples}
    try:
        call = Call(*tree_map_only(Tensor, Tensor.detach, arguments))  # A tensor that is given twice is two inputs.
        call.check_inputs()
    except Unreplayable as refusal:
        expected = "dense CPU tensors, plain values and containers of them"
        raise InvalidArgumentError(f"Expected the examples to be {expected}, but found {refusal.found}.") from None
    return call


@contextmanager
def _on_copies(call: Call) -> Iterator[Call]:
    """The same call, without gradients, on inputs that it may write to."""
    with torch.no_grad(), substituted(call.spec, (), [tensor.clone() for tensor in call.inputs]) as copy:
        yield copy


def _with_distinct_outputs(model: Callable[..., Any], snapshot: Snapshot, /, *args: Any, **kwargs: Any) -> Any:
    """A tensor that is returned twice, or that is an input or the model's own, needs an output of its own in a file."""
    taken = set(map(id, tree_leaves((args, kwargs))))

    def distinct(tensor: Tensor) -> Tensor:
        if id(tensor) in taken or id(tensor) in snapshot.objects:
            return tensor.clone()
        taken.add(id(tensor))
        return tensor

    return tree_map_only(Tensor, distinct, model(*args, **kwargs))


def _trace_eagerly(model: Callable[..., Any], recorder: _Recorder, call: Call) -> Recording:
    recording, generator = Recording(recorder, call), torch.get_rng_state()
    try:
        recording.run(model)
        captured = set(map(id, recorder.externals))
        for change in recording.changes:
            if id(change.old) in captured:
                cause = f"the call replaces {change.slot.path}, and a file keeps no state"
                recorder.give_up("host state", cause, "pass the state in and return it", module=change.slot.module)
        recorder.abandon()
        recording.finish(_weights(recorder))
    finally:
        recorder.undo_writes(first=recorder.input_count)
        recorder.snapshot.restore()
        torch.set_rng_state(generator)
    return recording


def _weights(recorder: Recorder) -> dict[str, Any]:
    """A file holds the present value of everything captured, so it needs no watching."""
    return {"watched": list(range(recorder.input_count, len(recorder.externals)))}
