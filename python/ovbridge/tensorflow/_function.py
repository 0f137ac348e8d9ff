"""A compiled function: serves each call by a plan, by a trace or by TensorFlow, as the core decides."""

import contextlib
import functools
import itertools
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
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
from ovbridge.tensorflow._calls import Call, Declared, Spec, count_elements
from ovbridge.tensorflow._contexts import UNSTEADY, Context
from ovbridge.tensorflow._eager import Eager
from ovbridge.tensorflow._interpreter import interpret
from ovbridge.tensorflow._plans import SizesChanged
from ovbridge.tensorflow._recording import Recording, describe_inputs, pack_inputs
from ovbridge.tensorflow._results import Untraceable
from ovbridge.tensorflow._targets import Target, is_left_to_tensorflow, left_to_tensorflow
from ovbridge.tensorflow._tracing import Run, Ticket
from ovbridge.tensorflow._translation import Translation

MAX_CONTEXTS = 64
MAX_CONFIRMED_SHAPES = 1 << 16
# Past this many, a call with other non-tensor arguments is traced only if they come back.
CONTEXTS_TRACED_AT_ONCE = 4
MAX_STATE_CHANGES = 8
TOLERANCE = 1e-4

# Is given a function's handle and a call's arguments, before the call is served.
type Calibrate = Callable[[Any, Sequence[Any], Mapping[str, Any]], None]

MISSED: Any = object()

_LIBRARY_FOLDERS = (str(Path(__file__).parents[1]), str(Path(tf.__file__).parents[1]))
_REMEDY = "let it run in TensorFlow (the default), or compile the parts that can do without that"
_EAGER_TURNS = (lib.OVB_TURN_EAGER, lib.OVB_TURN_TIMED_EAGER)
_TIMED_TURNS = (lib.OVB_TURN_TIMED_COMPILED, lib.OVB_TURN_TIMED_EAGER)
_UNLOCKED = contextlib.nullcontext()
_functions: "weakref.WeakSet[Function]" = weakref.WeakSet()


def reset_functions() -> None:
    for function in list(_functions):
        function.reset()


class Function:
    def __init__(
        self, target: Target, options: bytes, parent: "Function | None" = None, calibrate: Calibrate | None = None
    ) -> None:
        self._target, self._calibrate = target, calibrate
        self.target = target.function
        lib.ovb_limit_threads(tf.config.threading.get_intra_op_parallelism_threads())
        self._handle: Any = create_function(options, parent=parent and parent._handle)
        self._enabled = lib.ovb_function_enabled(self._handle)
        self.races = bool(lib.ovb_function_races(self._handle))
        self._numbers = itertools.count()
        self._contexts: dict[tuple[Spec, Declared, bool], Context] = {}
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
        eager = functools.partial(original or self.target, *args, **kwargs)
        if not self.is_active:
            return eager()
        compiled = functools.partial(self.attempt, args, kwargs)
        return self.race(count_elements((*args, *kwargs.values())) if self.races else 0, compiled, eager)

    def race(self, elements: int, compiled: Callable[[], Any], in_tensorflow: Callable[[], Any]) -> Any:
        """Make a call in the way whose turn it is. `compiled` may give MISSED."""
        # The time of a call under a tape says nothing about that of its gradients.
        is_fair = self.races and not record.could_possibly_record() and tf.executing_eagerly()
        turn = lib.ovb_function_turn(self._handle, elements, False) if is_fair else lib.OVB_TURN_COMPILED
        start = time.perf_counter() if turn in _TIMED_TURNS else None
        if turn in _EAGER_TURNS or (result := compiled()) is MISSED:
            with left_to_tensorflow():
                result = in_tensorflow()
        if start is not None:
            raise_if_set(lib.ovb_function_timed(self._handle, elements, False, turn, time.perf_counter() - start))
        return result

    def attempt(self, args: Sequence[Any], kwargs: Mapping[str, Any], declared: Declared = ()) -> Any:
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
            run = Run(Call(args, kwargs, self._target.convert, declared))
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
            self.fall_back(cause, _REMEDY)
        return MISSED

    def calibrate(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Run the calibration data as a call like this one, if the core asks for that. Children share what it finds."""
        if self._calibrate:
            self._calibrate(self._handle, args, kwargs)

    def context(self, run: Run) -> Context:
        """Raises Untraceable if such calls are TensorFlow's to make."""
        key = run.call.spec, run.call.declared, run.trains
        if (context := self._contexts.get(key)) is None:
            with self._lock:
                if len(self._contexts) >= MAX_CONTEXTS:
                    self._drop(self._contexts.pop(next(iter(self._contexts))))
                twin = self._contexts.get((*key[:2], not run.trains))
                context = Context(next(self._numbers), self._target, self._lock, twin.programs if twin else {})
                context = self._contexts.setdefault(key, context)
            if len(self._contexts) > CONTEXTS_TRACED_AT_ONCE and not twin and run.given is None:
                raise Untraceable()
        if context.problem and not run.own:
            self._drop(context)
            raise Untraceable(context.problem)
        return context

    def serve(self, run: Run) -> Sequence[Eager] | None:
        """Give the outputs of `run.program`, and assign its variables. None if nothing has been done."""
        # From reading a variable to assigning it, no other call may come between.
        with self._lock if self._writes or not self._tickets else _UNLOCKED:
            context = self.context(run)
            results = self._results(run, context)
            if run.own:
                self.fall_back(UNSTEADY, _REMEDY)
            if results is None and (program := run.own or (run.program if run.effects else None)):
                results = run.interpret(program).results
            return None if results is None else run.commit(results)

    def _results(self, run: Run, context: Context) -> Sequence[Eager] | None:
        inputs, decision, attempt = describe_inputs(run.call.tensors), ffi.new("ovb_decision*"), 0
        traced = None
        while not run.own:
            raise_if_set(lib.ovb_function_select(self._handle, context.number, inputs, len(inputs), attempt, decision))
            if decision.action == lib.OVB_ACTION_TRACE and traced is None:
                if (traced := self._trace(run, context)) is None or attempt:
                    return traced
                continue  # The first result comes from the plan too, so that all calls round alike.
            ticket = self._tickets.get(decision.ticket) if decision.action == lib.OVB_ACTION_REPLAY else None
            if ticket is None or ticket.held is None:
                if attempt:
                    self._poll()
                return traced
            program = ticket.program
            if traced is not None and program is not run.program:
                return traced
            if program.in_doubt is not None and not run.effects:
                context.confirm(run, program)
            if run.may_use(program) and not run.own:
                if not run.use_held(program, ticket.held):
                    self._drop(context, weights_changed=True)
                    continue
                try:
                    return self._replay(run, context, ticket)
                except CheckFailed:
                    if traced is not None:
                        return traced
            attempt += 1
        return traced

    def _replay(self, run: Run, context: Context, ticket: Ticket) -> Sequence[Eager] | None:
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
        expected = run.interpret(context.program(run)).results
        if len(ticket.confirmed) >= MAX_CONFIRMED_SHAPES:
            ticket.confirmed.clear()
        if len(results) == len(expected) and all(map(_agrees, results, expected)):
            ticket.confirmed.add(run.call.shapes)
        else:
            context.generalises = False
            self._drop(context)
        return expected

    def _learn_sizes(self, run: Run, context: Context, ticket: Ticket) -> Sequence[Eager]:
        """Finish a call in which an op of TensorFlow gave unexpected sizes, and plan for that from now on."""
        outcome, translation = run.interpret(ticket.program), ticket.recording.translation
        if run.call.shapes == tuple(translation.types[value][1] for value in ticket.program.inputs):
            changed = {value for value, seen in outcome.types.items() if seen != translation.types[value]}
            context.varying.update(op.name for op in ticket.program.ops if not changed.isdisjoint(op.outputs))
        else:
            context.generalises = False
        self._drop(context)
        return outcome.results

    def _trace(self, run: Run, context: Context) -> Sequence[Eager] | None:
        inputs = tensor_array(pack_inputs(run.call.tensors))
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

    def _submit(self, trace: Any, run: Run, context: Context, descriptions: list[dict[str, Any]]) -> Sequence[Eager]:
        request = trace_document(trace)
        is_trusted = request["declared"] or self._target.fits_any_size()
        general, dynamic, obstacle = None, request["dynamic"], "comparing it with the code would repeat its effects"
        if dynamic:
            try:
                general, dynamic = context.general_program(run, dynamic)
            except Untraceable as refusal:
                obstacle = str(refusal)
        if general and general.has_effects and not is_trusted:
            general = None
        program = (run.program if run.effects else general if is_trusted else None) or context.program(run)
        if run.own:
            return run.interpret(run.own).results
        self._writes |= bool(program.changes)
        self.races &= not program.draws  # TensorFlow's own graph would start the same stream of numbers again.
        if request["races"] and self._target.is_graph and program.trains and program.has_loops and not run.effects:
            context.problem = "it trains through a loop, which is faster within TensorFlow's own graph"
            raise Untraceable(context.problem)
        outcome = run.interpret(program)

        translation = Translation(program, outcome.types, context.varying)
        recording = Recording(trace, translation, run.call.tensors, run.variables)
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

    def _drop(self, context: Context, weights_changed: bool = False) -> None:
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
