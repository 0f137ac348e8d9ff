"""One traced call: it runs in TensorFlow, and its translations go to the core."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from ovbridge._native import ffi, lib, raise_if_set, tensor_array
from ovbridge._protocol import begin_side_trace, read_document, to_document
from ovbridge.tensorflow._calls import Call
from ovbridge.tensorflow._eager import Eager, alias
from ovbridge.tensorflow._interpreter import Effects, Outcome, Types, interpret
from ovbridge.tensorflow._plans import Plan
from ovbridge.tensorflow._program import Program, Shapes
from ovbridge.tensorflow._recording import Recording, pack_inputs
from ovbridge.tensorflow._sizes import expression
from ovbridge.tensorflow._translation import translate_symbolically
from ovbridge.tensorflow._variables import Held


@dataclass
class Run:
    """The state of one call."""

    call: Call
    trains: bool = False  # Whether a tape watches it, or it is the backward pass of such a call.
    # The values of the variables, by the id of their handle. A backward pass is given those of its forward pass.
    given: dict[int, Eager] | None = None
    program: Program | None = None
    variables: Sequence[Eager] = ()
    held: Held | None = None  # What is to remember the variables for the next call.
    effects: Effects = field(default_factory=dict)
    traced: list[Program] = field(default_factory=list)  # The programs that the code has given in this very call.
    own: Program | None = None  # One of them that no other call shares.

    def read(self, program: Program) -> Sequence[Eager]:
        if program is self.program:
            return self.variables
        values = program.variables.read()
        return values if self.given is None else [*map(self.given.get, map(id, program.variables.handles), values)]

    def use(self, program: Program) -> None:
        if program is not self.program:
            self.variables, self.program, self.held = self.read(program), program, None

    def use_held(self, program: Program, held: Held) -> bool:
        """Likewise, for the program of a plan. False if a variable that the plan has folded has changed."""
        if self.trains:  # Nothing is folded. If we held the weights, the optimizer would have to copy them.
            self.use(program)
            return True
        if program is not self.program and (values := held.current()) is not None:
            self.variables, self.program = values, program
        else:
            self.use(program)
            if not held.fits(self.variables):
                return False
        self.held = held
        return True

    def may_use(self, program: Program) -> bool:
        """Once an op has had its effect, the call has to go on with the program that the op belongs to."""
        return not self.effects or program is self.program

    def commit(self, results: Sequence[Eager]) -> list[Eager]:
        """Change the variables as the program's results say, and give its outputs."""
        assert self.program
        program, values = self.program, self.variables
        outputs = [*results[: len(program.outputs)]]
        for index in program.exposed:  # Whatever the caller holds must show in the buffer's count.
            outputs[index] = alias(outputs[index])
        assigned = results[len(outputs) : len(outputs) + len(program.writes)]
        program.variables.assign(assigned)
        if program.in_place:
            values = program.in_place.apply(values, results[len(outputs) + len(assigned) :])
        if self.held:
            self.held.keep(values, assigned)
        return outputs

    def interpret(self, program: Program) -> Outcome:
        self.use(program)
        return interpret(program, self.call.tensors, self.variables, self.effects)


@dataclass
class Ticket:
    """What the host keeps of a trace."""

    context: int
    recording: Recording
    plan: Plan | None = None
    held: Held | None = None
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
        not run.trains and variable not in program.changes and not (program.changes and tensor.rank == 0)
        for variable, tensor in zip(program.reads.values(), translation.reads, strict=True)
    ]
    # What an optimizer makes of a gradient is as noisy as the gradient.
    noisy = set(program.results[len(program.outputs) :] or program.outputs) if program.trains else set()
    gradients = [
        i for i, value in enumerate(translation.results) if value in noisy and translation.tensors[value].shape
    ]
    recording.finish(dict(zip(program.results, results, strict=True)), watched, names=names, gradients=gradients)


def load_plan(function: Any, number: int, ticket: Ticket) -> bool:
    """Fetch a ticket's plan, and start watching the variables that it has folded."""
    out = ffi.new("ovb_plan**")
    raise_if_set(lib.ovb_function_plan(function, number, out))
    if not out[0]:
        return False
    handle = ffi.gc(out[0], lib.ovb_plan_free)
    plan = Plan(handle, read_document(lib.ovb_plan_json, handle), ticket.recording)
    ticket.held = Held(ticket.program.variables, plan.folded, ticket.recording.variables)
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
