"""A compiled function: serves each call by a replay, a trace, a retreat or eager PyTorch, as the core decides."""

import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.fx._symbolic_trace import is_fx_symbolic_tracing
from torch.nn import Module, Parameter
from torch.nn.parallel import DistributedDataParallel

from ovbridge._errors import InternalError
from ovbridge._native import ffi, lib, raise_if_set, take_json
from ovbridge._protocol import create_function, function_report, to_document, trace_document
from ovbridge._report import Fallback, Report
from ovbridge._torch import gradients, tracer
from ovbridge._torch.backward import Detour
from ovbridge._torch.calls import Call, Unreplayable
from ovbridge._torch.contexts import Context, Contexts
from ovbridge._torch.modes import Modes, current_modes, is_observed
from ovbridge._torch.monitor import is_tracing
from ovbridge._torch.origins import LIBRARY_FOLDERS
from ovbridge._torch.passes import Passes
from ovbridge._torch.plans import Plan
from ovbridge._torch.probes import takes_symbols, trace_probes
from ovbridge._torch.recorder import Recorder
from ovbridge._torch.recording import Recording, prepare_weights
from ovbridge._torch.retreat import Children
from ovbridge._torch.shortcuts import Miss, Shortcuts
from ovbridge._torch.tensors import describe, torch_c
from ovbridge._torch.tickets import Ticket

if TYPE_CHECKING:
    from ovbridge._torch.symbolic import SideTrace

_dynamo_callback = torch_c._dynamo.eval_frame.get_eval_frame_callback
_saved_tensor_hooks = torch_c._autograd._top_saved_tensors_default_hooks
_has_function_mode, _is_jit_tracing = torch_c._is_torch_function_mode_enabled, torch_c._is_tracing
_turn, _EAGER = lib.ovb_function_turn, lib.OVB_TURN_EAGER
_INT64_MAX = 2**63 - 1
_MAX_COUNTED_ITEMS = 64

OBSERVED = Fallback(
    "call", "", "a mode, a transform or a hook expects to see each op or module", "call the model outside of it"
)
_CHECKPOINTED = Fallback(
    "autograd", "", "a checkpoint or a hook expects the tensors that each op saves", "use torch.no_grad()"
)

# Is given a function's handle and a call's arguments, before the call is served.
type Calibrate = Callable[[Any, Sequence[Any], Mapping[str, Any]], None]

_functions: "weakref.WeakSet[Function]" = weakref.WeakSet()


def reset_functions() -> None:
    for function in list(_functions):
        function.reset()


def _count_elements(value: Any, levels: int = 2) -> int:
    """Of the tensors that are quick to find in an argument."""
    cls, count = type(value), 0
    if cls is Parameter:
        return value.numel()  # type: ignore[no-any-return]
    if levels and (cls is tuple or cls is list or cls is dict) and len(value) <= _MAX_COUNTED_ITEMS:
        for item in [*value.values()] if cls is dict else value:
            count += item.numel() if type(item) is Tensor else _count_elements(item, levels - 1)
    return count


@lru_cache(maxsize=64)
def _document_of(problem: Fallback) -> bytes:
    return to_document(problem._asdict())


def _is_training(target: Any) -> bool:
    if not (isinstance(target, Module) and target.training and is_grad_enabled()):
        return False
    return any(parameter.requires_grad for parameter in target.parameters())


class Function:
    """The contexts, tickets and compiled children of one module or function."""

    def __init__(
        self,
        target: Any,
        options: bytes,
        path: str = "",
        parent: "Function | None" = None,
        *,
        is_pure: bool = False,
        gradients: Callable[[Any], Sequence[Tensor]] | None = None,
        calibrate: Calibrate | None = None,
    ) -> None:
        """`is_pure` vouches that the target has no host state, so that its first trace needs no second one.

        A target that runs its own backward pass comes with `gradients`, which picks them out of its result.
        """
        self._gradients, self._calibrate = gradients, calibrate
        self.target, self._path, self._is_pure = target, path, is_pure
        # A module without a forward is compiled by its own `__call__`.
        self.by_forward = isinstance(target, Module) and getattr(target.forward, "__func__", None) is not Module.forward
        self._handle: Any = create_function(options, path, parent and parent._handle)
        self._enabled = lib.ovb_function_enabled(self._handle)
        self._submitting = 0  # The number of that ticket.
        self._races = bool(lib.ovb_function_races(self._handle))
        self._start_afresh()
        _functions.add(self)

    def _start_afresh(self) -> None:
        target, path = self.target, self._path
        # The reference is weak so that dropping the compiled model frees its plans at once.
        drop = weakref.WeakMethod(self._drop)
        is_step = self._gradients is not None
        self._contexts = Contexts(target, path, lambda *reason: (method := drop()) and method(*reason), is_step)
        self._tickets: dict[int, Ticket] = {}
        self._shortcuts = Shortcuts()
        self._forgiven: set[Fallback] = set()
        self._lasting_problem: Fallback | None = None
        self._latest_problem: Fallback | None = None
        self._children = Children(target, path)

    def reset(self) -> None:
        """Drop the traces, the plans and all that has been learnt. The report stays."""
        self._contexts.clear()
        self._start_afresh()

    @property
    def _eager(self) -> Callable[..., Any]:
        return self.target.forward if self.by_forward else self.target  # type: ignore[no-any-return]

    @property
    def is_enabled(self) -> bool:
        return bool(self._enabled[0])

    def report(self) -> Report:
        """What ran on OpenVINO, and what stayed in PyTorch and why."""
        return function_report(self._handle)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(args, kwargs)

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if is_dynamo_compiling() or _dynamo_callback() or not self._enabled[0]:
            return self._eager(*args, **kwargs)
        turn = 0
        # These two observers would see the counting. The others cost an eager turn nothing.
        if self._races and not ((_has_function_mode() or _is_jit_tracing()) and is_observed()):
            elements = 0
            for value in (*args, *kwargs.values()) if kwargs else args:
                elements += value.numel() if type(value) is Tensor else _count_elements(value)
            elements &= _INT64_MAX
            if (turn := _turn(self._handle, elements, is_grad_enabled())) == _EAGER:
                return (self.target.forward if self.by_forward else self.target)(*args, **kwargs)  # `_eager`, inlined.
        if is_observed():
            if not is_tracing():  # Else the outer trace takes this call in.
                self.fall_back(OBSERVED)
            return self._eager(*args, **kwargs)
        if turn:
            return self._timed(args, kwargs, elements, turn)
        result = self._shortcuts.call(args, kwargs)
        return self._select(args, kwargs, result.attempts) if type(result) is Miss else result

    def _timed(self, args: Sequence[Any], kwargs: Mapping[str, Any], elements: int, turn: int) -> Any:
        start = time.perf_counter()
        if turn == lib.OVB_TURN_TIMED_EAGER:
            result = self._eager(*args, **kwargs)
        elif type(result := self._shortcuts.call(args, kwargs)) is Miss:
            result = self._select(args, kwargs, result.attempts)
        raise_if_set(
            lib.ovb_function_timed(self._handle, elements, is_grad_enabled(), turn, time.perf_counter() - start)
        )
        return result

    def _select(self, args: Sequence[Any], kwargs: Mapping[str, Any], attempt: int) -> Any:
        # Traces do not nest, as they would inside a custom op.
        if is_tracing() or is_fx_symbolic_tracing():  # type: ignore[no-untyped-call]
            return self._eager(*args, **kwargs)
        if self._calibrate and not _is_training(self.target):
            self._calibrate(self._handle, args, kwargs)
        if isinstance(self.target, DistributedDataParallel):
            return self._with_children(args, kwargs, search=True)
        if self._lasting_problem:
            return self._retreat(args, kwargs, self._lasting_problem)
        try:
            call, context = self._contexts.enter(args, kwargs, Modes(*current_modes()))
        except Unreplayable as refusal:
            remedy = "pass dense CPU tensors, and plain values that repeat"
            problem = Fallback("call", "", f"the call is given {refusal.found}", remedy)
        else:
            return self._serve(call, context, attempt)
        return self._retreat(args, kwargs, problem)

    def _serve(self, call: Call, context: Context, attempt: int) -> Any:
        if context.modes.grad and _saved_tensor_hooks(False):
            self.fall_back(_CHECKPOINTED)
            return call.run(self._eager)
        inputs, decision = describe(call.inputs), ffi.new("ovb_decision*")
        while True:
            raise_if_set(lib.ovb_function_select(self._handle, context.number, inputs, len(inputs), attempt, decision))
            if decision.action != lib.OVB_ACTION_REPLAY:
                break
            # In this order, the guard covers the ticket's weights even if another thread is dropping it.
            guard, ticket = context.guard, self._tickets.get(decision.ticket)
            if ticket is None:  # As when the weights changed while its plan was being made.
                self._drop(context, False)
            if ticket is None or (plan := ticket.plan or self._load_plan(decision.ticket)) is None:
                break  # Another thread has dropped it.
            ticket.plan = plan
            if ticket.memory_moved():
                self._drop(context, False)
                continue
            if obstacle := ticket.gradient_obstacle(plan):
                self.fall_back(Fallback("autograd", "", f"gradients are on, and {obstacle}", "use torch.no_grad()"))
                break
            if replayed := ticket.replay(plan, call, self._eager, partial(self._note_detour, context)):
                if attempt == 0:
                    self._shortcuts.add(call, ticket, plan, guard)
                return replayed[0]
            attempt += 1
        if decision.action == lib.OVB_ACTION_TRACE:
            return self._trace(call, context)
        if attempt:
            self._poll()
        if decision.action == lib.OVB_ACTION_RETREAT:
            self._children.adopt(context.snapshot.modules)
            return self._retreat(call.args, call.kwargs)
        return call.run(self._eager)

    def _note_detour(self, context: Context, detour: Detour | None) -> None:
        """A backward pass runs in PyTorch, with None if no pass was recorded. Have the next compiled, or report it."""
        if detour is None:
            self._contexts.learn_to_train(context)
        elif detour.seeded is None or not self._contexts.learn_seeding(context, detour.seeded):
            self.fall_back(Fallback("autograd", "", detour.cause, "none is needed: the call is run again in PyTorch"))

    def _trace(self, call: Call, context: Context) -> Any:
        inputs = call.input_descriptions(tracer.positional_parameters(self._eager))
        trains = context.trains or self._gradients is not None
        # A symbolic run is below autograd, and the ops of a first call are too cold to race against.
        symbolic = not trains and takes_symbols(context.snapshot)
        document = {"inputs": inputs, "symbolic": symbolic, "sideless": trains, "pure": self._is_pure and not trains}
        marks = prepare_weights(context.snapshot)
        trace = tracer.begin_trace(self._handle, context.number, document, call)
        if trace is None:
            return call.run(self._eager)
        try:
            recording = Recording(Recorder(trace, call.inputs, context.snapshot), call)
            recording.recorder.trains = trains
            side = self._side_trace(trace, call, context, inputs)
            probes = trace_probes(trace, self._eager, call, inputs, context.snapshot)
            generator = torch.get_rng_state()
            try:
                recording.run(self._eager)
                passes = self._record_passes(recording) if context.trains else None
            finally:
                context.refresh(call, recording.asked_about_gradients)
            if passes and passes.changes_state and recording.recorder.problem:
                self._retreat_for_good(recording.recorder.problem, context)
            elif not (trains or context.trains):  # Else a new context would forget what only a trace can find.
                gradients.on_backward(recording.outputs, partial(self._note_detour, context, None))
            # The call may have shown that it trains only as it ran.
            if self._is_worth_submitting(recording, context) and (trains or not context.trains):
                try:
                    self._submit(recording, side, probes, passes, context, generator)
                except InternalError as error:
                    self._retreat_for_good(Fallback("", "", str(error), "report this as a bug in ovbridge"), context)
            del marks
        finally:
            self._submitting = 0
            ffi.release(trace)
        self._poll()
        return recording.result

    def _record_passes(self, recording: Recording) -> Passes | None:
        if recording.recorder.problem or recording.changes or all(t.grad_fn is None for t in recording.outputs):
            return None
        return Passes(recording, self._contexts.seedings)

    def _side_trace(self, trace: Any, call: Call, context: Context, inputs: Any) -> "SideTrace | None":
        """Trace the call at symbolic sizes, if the core asks for that."""
        if not (dynamic := trace_document(trace)["dynamic"]):
            return None
        from ovbridge._torch.symbolic import Subject, trace_symbolically  # It takes seconds to import.

        return trace_symbolically(Subject(self._eager, call, context.snapshot, inputs), dynamic)

    def _is_worth_submitting(self, recording: Recording, context: Context) -> bool:
        """A call that initialises something is not: the next one is traced in its place."""
        recorder = recording.recorder
        if problem := self._contexts.learn_from_trace(context, recording.changes):
            self._retreat_for_good(recorder.problem or problem, context)
        if recorder.problem and recorder.may_pass and recorder.problem not in self._forgiven:
            self._forgiven.add(recorder.problem)
            return False
        if not recorder.problem:
            self._forgiven.clear()
        return not recording.changes

    def _retreat_for_good(self, problem: Fallback, context: Context) -> None:
        self._lasting_problem = problem
        self._contexts.clear()
        self._children.adopt(context.snapshot.modules)
        self.fall_back(problem)

    def _submit(
        self,
        recording: Recording,
        side: "SideTrace | None",
        probes: Sequence[Recording],
        passes: Passes | None,
        context: Context,
        generator: Tensor,
    ) -> None:
        recorder = recording.recorder
        picked = set(map(id, self._gradients(recording.result))) if self._gradients else ()
        ending = {"gradients": [index for index, tensor in enumerate(recording.outputs) if id(tensor) in picked]}
        recording.finish(ending)
        document = trace_document(recorder.handle)
        number = self._submitting = document["ticket"]
        self._tickets[number] = Ticket(context, recording, passes=passes)
        sides = [probe.recorder.handle for probe in probes]
        if side:
            side.require_same_effects(recording)
            sides.append(side.finish())
            self._tickets[-number] = ticket = Ticket(context, side.recording, recording)
            ticket.has_declared_sizes = document["declared"]
        decision = ffi.new("ovb_decision*")
        raise_if_set(lib.ovb_function_submit(self._handle, recorder.handle, sides, len(sides), decision))
        while decision.action == lib.OVB_ACTION_VERIFY and (plan := self._load_plan(decision.ticket)):
            seeds = passes.seeds if passes else []
            decision = tracer.verify(self._handle, plan, recorder, self._tickets[decision.ticket], generator, seeds)

    def _load_plan(self, number: int) -> Plan | None:
        """Fetch a ticket's plan, and start watching the weights that it has folded."""
        out = ffi.new("ovb_plan**")
        raise_if_set(lib.ovb_function_plan(self._handle, number, out))
        ticket = self._tickets.get(number)
        plan = Plan(out[0], ticket.host_values if ticket else {}) if out[0] else None
        if plan is None or ticket is None:
            return None
        ticket.context.fold(ticket.weights[i] for i in plan.document["folded"] if i in ticket.weights)
        return plan

    def _drop(self, context: Context, weights_changed: bool) -> None:
        raise_if_set(lib.ovb_function_drop(self._handle, context.number, weights_changed))
        self._shortcuts.clear()
        for number, ticket in list(self._tickets.items()):
            if ticket.context is context:
                self._tickets.pop(number, None)

    def _poll(self) -> None:
        # The core does not list a trace while another thread is still submitting it.
        known, out = [number for number in list(self._tickets) if abs(number) != self._submitting], ffi.new("char**")
        raise_if_set(lib.ovb_function_poll(self._handle, out))
        state = take_json(out)
        for number in known:
            if number not in state["tickets"] and -number not in state["tickets"]:
                self._tickets.pop(number, None)
                self._shortcuts.clear()
        if state["warning"]:
            warnings.warn(state["warning"], skip_file_prefixes=LIBRARY_FOLDERS, stacklevel=2)

    def fall_back(self, problem: Fallback) -> None:
        """Report it, or raise if fallback is off. It may come with every call."""
        raise_if_set(lib.ovb_function_fall_back(self._handle, _document_of(problem)))
        if problem != self._latest_problem:
            self._latest_problem = problem
            self._poll()

    def _retreat(self, args: Sequence[Any], kwargs: Mapping[str, Any], problem: Fallback | None = None) -> Any:
        if problem:
            self.fall_back(problem)
        # Without a context, nothing else notices that a child has been replaced.
        return self._with_children(args, kwargs, search=bool(problem))

    def _with_children(self, args: Sequence[Any], kwargs: Mapping[str, Any], search: bool) -> Any:
        with self._children.diverted(lambda child, path: Function(child, b"{}", path, self), search=search):
            return self._eager(*args, **kwargs)
