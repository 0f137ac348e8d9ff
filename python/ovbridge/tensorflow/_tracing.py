"""One traced call: it runs in TensorFlow, and its translations go to the core."""

import time
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record

from ovbridge._native import ffi, lib, raise_if_set, tensor_array
from ovbridge._protocol import begin_side_trace, read_document, to_document
from ovbridge.tensorflow._calls import Call, Shapes
from ovbridge.tensorflow._eager import Eager
from ovbridge.tensorflow._interpreter import Effects, Outcome, Types, add_to_graph, interpret
from ovbridge.tensorflow._plans import Plan
from ovbridge.tensorflow._program import Program
from ovbridge.tensorflow._recording import Recording, pack_inputs
from ovbridge.tensorflow._sizes import expression
from ovbridge.tensorflow._translation import translate_symbolically
from ovbridge.tensorflow._variables import Folded

_TIMED_RUNS = 3


@dataclass
class Run:
    """The state of one call."""

    call: Call
    trains: bool = False  # Whether a tape watches it, or it is the backward pass of such a call.
    # The values of the variables, by the id of their handle. A backward pass is given those of its forward pass.
    given: dict[int, Eager] | None = None
    program: Program | None = None
    variables: Sequence[Eager] = ()
    effects: Effects = field(default_factory=dict)

    def read(self, program: Program) -> Sequence[Eager]:
        if program is self.program:
            return self.variables
        values = program.variables.read()
        return values if self.given is None else [*map(self.given.get, map(id, program.variables.handles), values)]

    def use(self, program: Program) -> None:
        self.variables, self.program = self.read(program), program

    def may_use(self, program: Program) -> bool:
        """Once an op has had its effect, the call has to go on with the program that the op belongs to."""
        return not self.effects or program is self.program

    def interpret(self, program: Program) -> Outcome:
        self.use(program)
        return interpret(program, self.call.tensors, self.variables, self.effects)


@dataclass
class Ticket:
    """What the host keeps of a trace."""

    context: int
    recording: Recording
    plan: Plan | None = None
    folded: Folded | None = None
    # The shapes at which a graph with unknown sizes has agreed with the code. None if it needs no such proof.
    confirmed: set[Shapes] | None = None

    @property
    def program(self) -> Program:
        return self.recording.translation.program


def relaxed(shapes: Shapes, dynamic: Sequence[dict[str, int]]) -> Shapes:
    unknown = {(size["input"], size["dim"]) for size in dynamic}
    return tuple(
        tuple(None if (index, dim) in unknown else size for dim, size in enumerate(shape))
        for index, shape in enumerate(shapes)
    )


def record_side(
    program: Program, types: Types, varying: Container[str], dynamic: Any, inputs: Sequence[dict[str, Any]], run: Run
) -> tuple[Any, Recording]:
    """Begin and record a side trace in which the sizes that `dynamic` lists are symbols."""
    translation = translate_symbolically(program, types, varying, dynamic)
    sizes = [[] if x.opaque else [expression(size) for size in x.shape] for x in translation.inputs]
    document = {"inputs": [each | {"sizes": own} for each, own in zip(inputs, sizes, strict=True)]}
    trace = begin_side_trace(document, tensor_array(pack_inputs(run.call.tensors)))
    return trace, Recording(trace, translation, run.call.tensors, run.read(program))


def abandoned_side(inputs: Sequence[dict[str, Any]], run: Run, cause: str) -> Any:
    trace = begin_side_trace({"inputs": inputs}, tensor_array(pack_inputs(run.call.tensors)))
    remedy = "write the code so that tf.function can trace it with None for those sizes"
    raise_if_set(lib.ovb_trace_abandon(trace, to_document({"cause": cause, "remedy": remedy})))
    raise_if_set(lib.ovb_trace_finish(trace, b"{}", ffi.NULL, 0))
    return trace


def finish(recording: Recording, results: Sequence[Eager], run: Run, names: Sequence[str] = ()) -> None:
    translation = recording.translation
    program = translation.program
    # In a step that updates variables, a scalar is a setting such as the learning rate, and folding it gains nothing.
    watched = [
        not run.trains and variable not in program.writes and not (program.writes and tensor.rank == 0)
        for variable, tensor in zip(program.reads.values(), translation.reads, strict=True)
    ]
    # What an optimizer makes of a gradient is as noisy as the gradient.
    noisy = set(program.writes.values() or program.outputs) if program.trains else set()
    gradients = [
        i for i, value in enumerate(translation.results) if value in noisy and translation.tensors[value].shape
    ]
    recording.finish(dict(zip(program.results, results, strict=True)), watched, names=names, gradients=gradients)


def seconds_in_tensorflow(program: Program, run: Run) -> float:
    """What the program takes as a graph, which is TensorFlow's best. Its variables are not assigned."""
    count = len(run.call.tensors)
    graph: Callable[..., Any] = tf.function(
        lambda *tensors: add_to_graph(program, tensors[:count], tensors[count:]), autograph=False
    ).get_concrete_function(*run.call.tensors, *run.variables)
    times = []
    for _ in range(1 + _TIMED_RUNS):
        start = time.perf_counter()
        with record.stop_recording():
            graph(*run.call.tensors, *run.variables)
        times.append(time.perf_counter() - start)
    return min(times)


def load_plan(function: Any, number: int, ticket: Ticket) -> bool:
    """Fetch a ticket's plan, and start watching the variables that it has folded."""
    out = ffi.new("ovb_plan**")
    raise_if_set(lib.ovb_function_plan(function, number, out))
    if not out[0]:
        return False
    handle = ffi.gc(out[0], lib.ovb_plan_free)
    plan = Plan(handle, read_document(lib.ovb_plan_json, handle), ticket.recording)
    ticket.folded = Folded(ticket.program.variables, plan.folded, ticket.recording.variables)
    ticket.plan = plan
    return True


def verify(function: Any, trace: Any, ticket: Ticket, run: Run) -> Any:
    """Run a plan on what the traced call was given, and return the core's next decision."""
    assert ticket.plan
    results, failure = tensor_array([]), ffi.NULL
    try:
        slots = ticket.plan.compute(run.call.tensors, ticket.recording.variables, run.effects)
        results = ticket.plan.to_verify(slots)
    except Exception as error:
        failure = str(error).encode(errors="replace")
    decision = ffi.new("ovb_decision*")
    raise_if_set(lib.ovb_function_verify(function, trace, results, len(results), failure, decision))
    return decision
