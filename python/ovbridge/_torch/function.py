"""A compiled function: serves each call by a replay, a trace, a retreat or eager PyTorch, as the core decides."""

import warnings
import weakref
from collections.abc import Callable, KeysView, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from ovbridge._errors import InternalError
from ovbridge._native import ffi, lib, raise_if_set, take_json
from ovbridge._report import Fallback, Report
from ovbridge._torch import tracer
from ovbridge._torch.calls import Call, Unreplayable
from ovbridge._torch.contexts import Context, Contexts
from ovbridge._torch.documents import to_document
from ovbridge._torch.guard import Guard
from ovbridge._torch.modes import Modes, current_modes, is_observed
from ovbridge._torch.monitor import is_tracing
from ovbridge._torch.origins import LIBRARY_FOLDERS
from ovbridge._torch.plans import FAILED, Plan, direct_call
from ovbridge._torch.recorder import Recorder
from ovbridge._torch.recording import Recording, prepare_weights
from ovbridge._torch.retreat import Forward, diverting
from ovbridge._torch.tensors import describe, torch_c
from ovbridge._torch.tickets import Ticket

if TYPE_CHECKING:
    from ovbridge._torch.symbolic import SideTrace

MAX_SHORTCUTS = 64

_dynamo_callback = torch_c._dynamo.eval_frame.get_eval_frame_callback

type Shortcut = tuple[Guard, KeysView[int], Callable[[Sequence[Tensor]], Any]]

OBSERVED = Fallback(
    "call", "", "a mode, a transform or a hook expects to see each op or module", "call the model outside of it"
)
_TRAINING = Fallback(
    "autograd", "", "the model is in training mode, with gradients on", "call eval(), or use torch.no_grad()"
)


def _signature(values: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[object, ...] | None:
    """All that a direct plan needs to know about a call on distinct, ordinary tensors. None for any other call."""
    signature: list[object] = [current_modes(), *keywords]
    for value in values:
        if type(value) is not Tensor or not value.is_cpu or value.is_nested or value.layout is not torch.strided:
            return None
        if value.__dict__ or value.has_names():
            return None
        signature += value.dtype, value.shape, value.stride(), value.requires_grad, value.is_neg()
    return tuple(signature) if len(values) < 2 or len(set(map(id, values))) == len(values) else None


class Function:
    """The contexts, tickets and compiled children of one module or function."""

    def __init__(self, target: Any, options: bytes, path: str = "", parent: "Function | None" = None) -> None:
        self.target = target
        # A module without a forward is compiled by its own `__call__`.
        self.by_forward = isinstance(target, Module) and getattr(target.forward, "__func__", None) is not Module.forward
        self._path = path
        out = ffi.new("ovb_function**")
        above = parent._handle if parent else ffi.NULL
        raise_if_set(lib.ovb_function_create(options, path.encode(errors="replace"), above, out))
        self._handle: Any = ffi.gc(out[0], lib.ovb_function_free)
        # The reference is weak so that dropping the compiled model frees its plans at once.
        drop = weakref.WeakMethod(self._drop)
        self._contexts = Contexts(target, path, lambda *reason: (method := drop()) and method(*reason))
        self._tickets: dict[int, Ticket] = {}
        self._shortcuts: dict[object, Shortcut] = {}
        self._forgiven: set[Fallback] = set()
        self._lasting_problem: Fallback | None = None
        self._modules: Mapping[int, tuple[Module, str]] = {}
        self._children: dict[int, Function] = {}

    @property
    def _eager(self) -> Callable[..., Any]:
        return self.target.forward if self.by_forward else self.target  # type: ignore[no-any-return]

    def report(self) -> Report:
        """What ran on OpenVINO, and what stayed in PyTorch and why."""
        out = ffi.new("ovb_report**")
        raise_if_set(lib.ovb_function_report(self._handle, out))
        return Report(out[0])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(args, kwargs)

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if is_dynamo_compiling() or _dynamo_callback():
            return self._eager(*args, **kwargs)
        if is_observed():
            if not is_tracing():  # Else the outer trace takes this call in.
                self.fall_back(OBSERVED)
            return self._eager(*args, **kwargs)
        if self._shortcuts:
            values = (*args, *kwargs.values()) if kwargs else args
            if shortcut := self._shortcuts.get(signature := _signature(values, kwargs)):
                guard, state, run = shortcut
                if guard.holds() and state.isdisjoint(map(id, values)) and (result := run(values)) is not FAILED:
                    return result
                self._shortcuts.pop(signature, None)
        return self._select(args, kwargs)

    def _select(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if is_tracing():  # A custom op has made this call, and traces do not nest.
            return self._eager(*args, **kwargs)
        if self._lasting_problem:
            return self._retreat(args, kwargs, self._lasting_problem)
        try:
            call, context = self._contexts.enter(args, kwargs, Modes(*current_modes()))
        except Unreplayable as refusal:
            remedy = "pass dense CPU tensors, and plain values that repeat"
            problem = Fallback("call", "", f"the call is given {refusal.found}", remedy)
        else:
            return self._serve(call, context)
        return self._retreat(args, kwargs, problem)

    def _serve(self, call: Call, context: Context) -> Any:
        if context.trains:
            self.fall_back(_TRAINING)
            return call.run(self._eager)
        inputs, decision, attempt = describe(call.inputs), ffi.new("ovb_decision*"), 0
        while True:
            raise_if_set(lib.ovb_function_select(self._handle, context.number, inputs, len(inputs), attempt, decision))
            if decision.action != lib.OVB_ACTION_REPLAY:
                break
            # In this order, the guard covers the ticket's weights even if another thread is dropping it.
            guard, ticket = context.guard, self._tickets.get(decision.ticket)
            if ticket is None or (plan := ticket.plan or self._load_plan(decision.ticket)) is None:
                break  # Another thread has dropped it.
            ticket.plan = plan
            if ticket.memory_moved():
                self._drop(context, False)
                continue
            if obstacle := ticket.gradient_obstacle(plan):
                self.fall_back(Fallback("autograd", "", f"gradients are on, and {obstacle}", "use torch.no_grad()"))
                break
            if replayed := ticket.replay(plan, call, self._eager):
                if attempt == 0:
                    self._add_shortcut(call, ticket, plan, guard)
                return replayed[0]
            attempt += 1
        if decision.action == lib.OVB_ACTION_TRACE:
            return self._trace(call, context)
        if attempt:
            self._poll()
        if decision.action == lib.OVB_ACTION_RETREAT:
            self._adopt(context.snapshot.modules)
            return self._retreat(call.args, call.kwargs)
        return call.run(self._eager)

    def _add_shortcut(self, call: Call, ticket: Ticket, plan: Plan, guard: Guard) -> None:
        context = ticket.context
        if not plan.is_direct or ticket.differentiable or call.variables or context.aliases:
            return
        if signature := _signature((*call.args, *call.kwargs.values()), call.kwargs):
            if len(self._shortcuts) >= MAX_SHORTCUTS:
                self._shortcuts.clear()
            run = direct_call(plan, ticket.captured, len(call.inputs), ticket.outcome)
            self._shortcuts[signature] = (guard, context.snapshot.objects.keys(), run)

    def _trace(self, call: Call, context: Context) -> Any:
        document = {"inputs": call.input_descriptions(tracer.positional_parameters(self._eager)), "symbolic": True}
        marks = prepare_weights(context.snapshot)
        trace = tracer.begin_trace(self._handle, context.number, document, call)
        if trace is None:
            return call.run(self._eager)
        try:
            recording = Recording(Recorder(trace, call.inputs, context.snapshot), call)
            side = self._side_trace(trace, call, context, document["inputs"])
            generator = torch.get_rng_state()
            try:
                recording.run(self._eager)
            finally:
                context.refresh(call, recording.asked_about_gradients)
            if self._is_worth_submitting(recording, context):
                try:
                    self._submit(recording, side, context, generator)
                except InternalError as error:
                    self._retreat_for_good(Fallback("", "", str(error), "report this as a bug in ovbridge"), context)
            del marks
        finally:
            ffi.release(trace)
        self._poll()
        return recording.result

    def _side_trace(self, trace: Any, call: Call, context: Context, inputs: Any) -> "SideTrace | None":
        """Trace the call at symbolic sizes, if the core asks for that."""
        if not (dynamic := tracer.trace_document(trace)["dynamic"]):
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
        return not recording.changes and not context.trains

    def _retreat_for_good(self, problem: Fallback, context: Context) -> None:
        self._lasting_problem = problem
        self._contexts.clear()
        self._adopt(context.snapshot.modules)
        self.fall_back(problem)

    def _submit(self, recording: Recording, side: "SideTrace | None", context: Context, generator: Tensor) -> None:
        recorder = recording.recorder
        recording.finish()
        number = tracer.trace_document(recorder.handle)["ticket"]
        self._tickets[number] = Ticket(context, recording)
        sides = []
        if side:
            side.require_same_effects(recording)
            sides.append(side.finish())
            self._tickets[-number] = Ticket(context, side.recording, recording)
        decision = ffi.new("ovb_decision*")
        raise_if_set(lib.ovb_function_submit(self._handle, recorder.handle, sides, len(sides), decision))
        while decision.action == lib.OVB_ACTION_VERIFY and (plan := self._load_plan(decision.ticket)):
            decision = tracer.verify(self._handle, plan, recorder, self._tickets[decision.ticket], generator)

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
        known, out = list(self._tickets), ffi.new("char**")
        raise_if_set(lib.ovb_function_poll(self._handle, out))
        state = take_json(out)
        for number in known:
            if number not in state["tickets"] and -number not in state["tickets"]:
                self._tickets.pop(number, None)
                self._shortcuts.clear()
        if state["warning"]:
            warnings.warn(state["warning"], skip_file_prefixes=LIBRARY_FOLDERS, stacklevel=2)

    def fall_back(self, problem: Fallback) -> None:
        raise_if_set(lib.ovb_function_fall_back(self._handle, to_document(problem._asdict())))
        self._poll()

    def _retreat(self, args: Sequence[Any], kwargs: Mapping[str, Any], problem: Fallback | None = None) -> Any:
        if problem:
            self.fall_back(problem)
        is_module = isinstance(self.target, Module)
        if len(self._modules) <= is_module and not (is_module and self.target._modules):
            return self._eager(*args, **kwargs)
        # Without a context, nothing else notices that a child has been replaced.
        may_search = is_module and problem is not None

        def find(module: Module) -> Forward | None:
            nonlocal may_search
            if id(module) not in self._modules and may_search:
                may_search = False
                named = {id(each): (each, path) for path, each in self.target.named_modules(prefix=self._path)}
                if id(module) in named:
                    self._adopt(named)
            return self._child(module)

        with diverting(find):
            return self._eager(*args, **kwargs)

    def _adopt(self, modules: Mapping[int, tuple[Module, str]]) -> None:
        if modules is not self._modules:
            self._modules = modules
            self._children = {key: child for key, child in list(self._children.items()) if key in modules}

    def _child(self, module: Module) -> Forward | None:
        if module is self.target or (found := self._modules.get(id(module))) is None:
            return None
        if id(module) not in self._children:
            self._children[id(module)] = Function(module, b"{}", found[1], self)
        return self._children[id(module)]
