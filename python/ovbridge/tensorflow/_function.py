"""A compiled function: serves each call by a plan, by a trace or by TensorFlow, as the core decides."""

import contextlib
import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
import tensorflow as tf
from tensorflow.python.eager import record

from ovbridge._errors import CheckFailed
from ovbridge._native import ffi, lib, raise_if_set, tensor_array
from ovbridge._protocol import begin_trace, create_function, function_report, read_document, to_document, trace_document
from ovbridge._report import Report
from ovbridge.tensorflow import _tracing
from ovbridge.tensorflow._calls import Call, Shapes, Spec
from ovbridge.tensorflow._eager import Eager
from ovbridge.tensorflow._interpreter import interpret
from ovbridge.tensorflow._plans import SizesChanged
from ovbridge.tensorflow._program import Program
from ovbridge.tensorflow._recording import Recording, pack_inputs
from ovbridge.tensorflow._results import Untraceable
from ovbridge.tensorflow._targets import SetsUp, Target, is_left_to_tensorflow, left_to_tensorflow
from ovbridge.tensorflow._tracing import Run, Ticket
from ovbridge.tensorflow._translation import Translation

MAX_CONTEXTS = 64
MAX_PROGRAMS = 8  # Of one context.
MAX_CONFIRMED_SHAPES = 1 << 16
# Past this many, a call with other non-tensor arguments is traced only if they come back.
CONTEXTS_TRACED_AT_ONCE = 4
MAX_FAILED_TRACES = 3
MAX_STATE_CHANGES = 8
TOLERANCE = 1e-4

# Is given a function's handle and a call's arguments, before the call is served.
type Calibrate = Callable[[Any, Sequence[Any], Mapping[str, Any]], None]

MISSED: Any = object()

_LIBRARY_FOLDERS = (str(Path(__file__).parents[1]), str(Path(tf.__file__).parents[1]))
_functions: "weakref.WeakSet[Function]" = weakref.WeakSet()


def reset_functions() -> None:
    for function in list(_functions):
        function.reset()


@dataclass
class _Context:
    """The calls that differ in nothing but the sizes and values of their tensors."""

    number: int
    programs: dict[Shapes, Program] = field(default_factory=dict)
    varying: set[str] = field(default_factory=set)  # The ops whose results' sizes have turned out to depend on values.
    generalises: bool = True
    set_ups: int = 0
    failures: int = 0
    problem: str = ""


class Function:
    def __init__(
        self, target: Target, options: bytes, parent: "Function | None" = None, calibrate: Calibrate | None = None
    ) -> None:
        self._target, self._calibrate = target, calibrate
        self.target = target.function
        lib.ovb_limit_threads(tf.config.threading.get_intra_op_parallelism_threads())
        self._handle: Any = create_function(options, parent=parent and parent._handle)
        self._enabled = lib.ovb_function_enabled(self._handle)
        self._numbers = itertools.count()
        self._contexts: dict[tuple[Spec, bool], _Context] = {}
        self._tickets: dict[int, Ticket] = {}
        self._state_changes = 0
        self._lock = threading.RLock()
        self._writes = False
        _functions.add(self)

    def reset(self) -> None:
        """Drop the traces, the plans and all that has been learnt. The report stays."""
        contexts, self._contexts = self._contexts, {}
        for context in contexts.values():
            self._drop(context)

    def report(self) -> Report:
        """What ran on OpenVINO, and what stayed in TensorFlow and why."""
        return function_report(self._handle)

    @property
    def is_active(self) -> bool:
        return bool(self._enabled[0]) and not is_left_to_tensorflow()

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any], original: Callable[..., Any] | None = None) -> Any:
        original = original or self.target
        if not self.is_active:
            return original(*args, **kwargs)
        if (result := self.attempt(args, kwargs)) is not MISSED:
            return result
        with left_to_tensorflow():
            return original(*args, **kwargs)

    def attempt(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The result, or MISSED if the call is TensorFlow's to make. Nothing has happened then."""
        if caller := self._target.caller():
            self.fall_back(f"it is called inside {caller}", "compile that instead")
            return MISSED
        if self._state_changes <= MAX_STATE_CHANGES and self._target.has_changed():
            self._state_changes += 1
            self.reset()
        try:
            if self._state_changes > MAX_STATE_CHANGES:
                raise Untraceable("the Python values that it reads keep changing")
            run = Run(Call(args, kwargs, self._target.convert))
            if record.could_possibly_record():
                from ovbridge.tensorflow._gradients import call_under_tape  # Its backward passes are Functions.

                return call_under_tape(self, run)
            if not kwargs.get("training"):
                self.calibrate(args, kwargs)
            outputs = self.serve(run)
        except Untraceable as refusal:
            cause = str(refusal)
        else:
            return MISSED if outputs is None or run.program is None else run.program.pack(outputs)
        if cause:
            self.fall_back(
                cause, "let it run in TensorFlow (the default), or compile the parts that can do without that"
            )
        return MISSED

    def calibrate(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Run the calibration data as a call like this one, if the core asks for that. Children share what it finds."""
        if self._calibrate:
            self._calibrate(self._handle, args, kwargs)

    def program(self, run: Run, shapes: Shapes | None = None) -> Program:
        """The program for the call's own shapes, or for others.

        Raises:
            Untraceable: There is none. Without a message, that is not worth reporting.
        """
        context, own = self._context(run), shapes is None
        shapes = run.call.shapes if shapes is None else shapes
        with self._lock:
            if context.problem:
                raise Untraceable(context.problem)
            if shapes not in context.programs:
                try:
                    program = self._target.trace(run.call, shapes)
                except SetsUp as change:
                    context.set_ups += 1
                    context.problem = str(change) if context.set_ups > 1 else ""
                    raise Untraceable(context.problem) from None
                except Untraceable as refusal:
                    # It may be these sizes that are wrong, and then TensorFlow will say so.
                    context.failures += own and not context.programs
                    context.problem = str(refusal) if context.failures >= MAX_FAILED_TRACES else ""
                    raise
                if len(context.programs) >= MAX_PROGRAMS:
                    del context.programs[next(iter(context.programs))]
                context.programs[shapes] = program
                self._writes |= bool(program.writes)
            return context.programs[shapes]

    def _context(self, run: Run) -> _Context:
        key = run.call.spec, run.trains
        if context := self._contexts.get(key):
            return context
        with self._lock:
            if len(self._contexts) >= MAX_CONTEXTS:
                self._drop(self._contexts.pop(next(iter(self._contexts))))
            twin = self._contexts.get((run.call.spec, not run.trains))
            context = self._contexts.setdefault(key, _Context(next(self._numbers), twin.programs if twin else {}))
        if len(self._contexts) > CONTEXTS_TRACED_AT_ONCE and not twin and run.given is None:
            raise Untraceable()
        return context

    def serve(self, run: Run) -> Sequence[Eager] | None:
        """Give the outputs of `run.program`, and assign its variables. None if nothing has been done."""
        # From reading a variable to assigning it, no other call may come between.
        with self._lock if self._writes or not self._tickets else contextlib.nullcontext():
            results = self._results(run, self._context(run))
            if results is None and run.program and run.effects:
                results = run.interpret(run.program).results
            if results is None or run.program is None:
                return None
            count = len(run.program.outputs)
            run.program.variables.assign(results[count:])
        return results[:count]

    def _results(self, run: Run, context: _Context) -> Sequence[Eager] | None:
        inputs, decision, attempt = tensor_array(pack_inputs(run.call.tensors)), ffi.new("ovb_decision*"), 0
        traced = None
        while True:
            raise_if_set(lib.ovb_function_select(self._handle, context.number, inputs, len(inputs), attempt, decision))
            if decision.action == lib.OVB_ACTION_TRACE and traced is None:
                if (traced := self._trace(run, context, inputs)) is None:
                    return None
                if attempt:
                    return traced
                continue  # The first result comes from the plan too, so that all calls round alike.
            ticket = self._tickets.get(decision.ticket) if decision.action == lib.OVB_ACTION_REPLAY else None
            if ticket is None or ticket.plan is None or ticket.folded is None:
                if attempt:
                    self._poll()
                return traced
            if traced is not None and ticket.program is not run.program:
                return traced
            if run.may_use(ticket.program):
                run.use(ticket.program)
                if not ticket.folded.hold(run.variables):
                    self._drop(context, weights_changed=True)
                    continue
                try:
                    return self._replay(run, context, ticket)
                except CheckFailed:
                    if traced is not None:
                        return traced
            attempt += 1

    def _replay(self, run: Run, context: _Context, ticket: Ticket) -> Sequence[Eager] | None:
        assert ticket.plan
        inputs = run.call.tensors
        try:
            results = ticket.plan.results(
                ticket.plan.compute(inputs, run.variables, run.effects), inputs, run.variables
            )
        except SizesChanged:
            return self._learn_sizes(run, context, ticket)
        if ticket.confirmed is None or run.call.shapes in ticket.confirmed:
            return results
        expected = run.interpret(self.program(run)).results
        if len(ticket.confirmed) >= MAX_CONFIRMED_SHAPES:
            ticket.confirmed.clear()
        if len(results) == len(expected) and all(map(_agrees, results, expected)):
            ticket.confirmed.add(run.call.shapes)
        else:
            context.generalises = False
            self._drop(context)
        return expected

    def _learn_sizes(self, run: Run, context: _Context, ticket: Ticket) -> Sequence[Eager]:
        """Finish a call in which an op of TensorFlow gave unexpected sizes, and plan for that from now on."""
        outcome, translation = run.interpret(ticket.program), ticket.recording.translation
        if run.call.shapes == tuple(translation.types[value][1] for value in ticket.program.inputs):
            changed = {value for value, seen in outcome.types.items() if seen != translation.types[value]}
            context.varying.update(op.name for op in ticket.program.ops if not changed.isdisjoint(op.outputs))
        else:
            context.generalises = False
        self._drop(context)
        return outcome.results

    def _trace(self, run: Run, context: _Context, inputs: Any) -> Sequence[Eager] | None:
        descriptions = run.call.input_descriptions(self._target.signature)
        document = {"inputs": descriptions, "symbolic": True, "graph": True}
        if (trace := begin_trace(self._handle, context.number, document, inputs)) is None:
            return None
        try:
            results = self._submit(trace, run, context, descriptions)
        finally:
            ffi.release(trace)
        self._poll()
        return results

    def _general_program(self, run: Run, context: _Context, dynamic: list[Any]) -> tuple[Program, list[Any]]:
        """A program in which these sizes are unknown, or else in which those of them are that have varied."""
        if not context.generalises or run.effects:
            raise Untraceable("it does something else at other sizes")
        shapes = run.call.shapes
        try:
            return self.program(run, _tracing.relaxed(shapes, dynamic)), dynamic
        except Untraceable:
            seen = [*context.programs, shapes]
            varied = [size for size in dynamic if len({each[size["input"]][size["dim"]] for each in seen}) > 1]
            if not varied or varied == dynamic:
                raise
        return self.program(run, _tracing.relaxed(shapes, varied)), varied

    def _submit(self, trace: Any, run: Run, context: _Context, descriptions: list[dict[str, Any]]) -> Sequence[Eager]:
        request = trace_document(trace)
        is_trusted = request["declared"] or self._target.fits_any_size()
        general, dynamic, obstacle = None, request["dynamic"], "comparing it with the code would repeat its effects"
        if dynamic:
            try:
                general, dynamic = self._general_program(run, context, dynamic)
            except Untraceable as refusal:
                obstacle = str(refusal)
        if general and general.has_effects and not is_trusted:
            general = None
        program = (run.program if run.effects else general if is_trusted else None) or self.program(run)
        if request["races"] and program.trains and program.has_loops and not run.effects:
            context.problem = "it trains through a loop, which is faster within TensorFlow's own graph"
            raise Untraceable(context.problem)
        outcome = run.interpret(program)
        races = request["races"] and program.trains and not program.has_effects
        seconds = _tracing.seconds_in_tensorflow(program, run) if races else 0

        translation = Translation(program, outcome.types, context.varying)
        recording = Recording(trace, translation, run.call.tensors, run.variables, seconds)
        _tracing.finish(recording, outcome.results, run)
        self._tickets[request["ticket"]] = Ticket(context.number, recording)
        sides = []
        if general:
            seen = outcome if general is program else interpret(general, run.call.tensors, run.read(general), {})
            side, recording = _tracing.record_side(general, seen.types, context.varying, dynamic, descriptions, run)
            _tracing.finish(recording, seen.results, run)
            sides.append(side)
            confirmed = None if is_trusted else {run.call.shapes}
            self._tickets[-request["ticket"]] = Ticket(context.number, recording, confirmed=confirmed)
        elif dynamic:
            sides.append(_tracing.abandoned_side(descriptions, run, obstacle))

        decision = ffi.new("ovb_decision*")
        raise_if_set(lib.ovb_function_submit(self._handle, trace, sides, len(sides), decision))
        while decision.action == lib.OVB_ACTION_VERIFY:
            ticket = self._tickets.get(decision.ticket)
            if ticket is None or not _tracing.load_plan(self._handle, decision.ticket, ticket):
                break  # Another thread has dropped it.
            decision = _tracing.verify(self._handle, trace, ticket, run)
        for number in (request["ticket"], -request["ticket"]):
            if ticket := self._tickets.get(number):
                ticket.recording.variables = ()  # Else a step of training would keep its first weights alive.
        return outcome.results

    def _drop(self, context: _Context, weights_changed: bool = False) -> None:
        raise_if_set(lib.ovb_function_drop(self._handle, context.number, weights_changed))
        for number, ticket in list(self._tickets.items()):
            if ticket.context == context.number:
                self._tickets.pop(number, None)

    def _poll(self) -> None:
        known, state = list(self._tickets), read_document(lib.ovb_function_poll, self._handle)
        for number in known:
            if number not in state["tickets"]:
                self._tickets.pop(number, None)
        if state["warning"]:
            warnings.warn(state["warning"], skip_file_prefixes=_LIBRARY_FOLDERS, stacklevel=2)

    def fall_back(self, cause: str, remedy: str) -> None:
        raise_if_set(lib.ovb_function_fall_back(self._handle, to_document({"cause": cause, "remedy": remedy})))
        self._poll()


def _agrees(actual: Eager, expected: Eager) -> bool:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if not expected.dtype.is_floating:
        return bool(numpy.array_equal(actual, expected))
    wanted = numpy.asarray(expected, numpy.float64)
    allowed = TOLERANCE * numpy.abs(wanted[numpy.isfinite(wanted)]).max(initial=0)
    return bool(numpy.allclose(numpy.asarray(actual, numpy.float64), wanted, rtol=0, atol=allowed, equal_nan=True))
