"""The hot path: calls like earlier ones, served without asking the core."""

import struct
from collections.abc import Callable, KeysView, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

from torch import Tensor

from ovbridge._native import ffi, lib, raise_if_interrupted
from ovbridge._torch.calls import Call, Outcome, Spec, Tag
from ovbridge._torch.guard import Guard
from ovbridge._torch.modes import current_modes
from ovbridge._torch.plans import Plan, attempt
from ovbridge._torch.tensors import address, allocate, layout_check
from ovbridge._torch.tickets import Ticket

MAX_SHORTCUTS = 32
MAX_VARYING_SHORTCUTS = 8  # A call that misses has tried them all.

_ADDRESSES = ffi.typeof("void*[]")
_PLAIN_VALUES = frozenset({type(None), bool, int, str})


@dataclass(frozen=True)
class Miss:
    """The call has to take the long way."""

    attempts: int  # The plans that have been run for it in vain.


MISSED, FAILED = Miss(0), Miss(1)


@dataclass(frozen=True, slots=True)
class _Shortcut:
    form: list[object]
    accepts: Callable[..., bool]
    guard: Guard
    state: KeysView[int]  # The ids of the model's own objects.
    run: Callable[[list[Tensor]], Any]


def _take_apart(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[object] | None, list[Tensor]]:
    """All about a call but its tensors, and those. The first is None unless the arguments are plain."""
    form, tensors = [current_modes(), len(args), *kwargs], []
    for value in (*args, *kwargs.values()) if kwargs else args:
        cls = type(value)
        if cls is Tensor and not value.__dict__:
            tensors.append(value)
        elif cls in _PLAIN_VALUES:
            form.append((len(tensors), cls, value))
        elif cls is float:
            form.append((len(tensors), cls, value.hex()))
        else:
            return None, tensors
    return form, tensors


class Shortcuts:
    """Calls on tensors and plain values that a plan has served without any effect."""

    def __init__(self) -> None:
        self._all: tuple[_Shortcut, ...] = ()  # Other threads may be reading it, so it is replaced and never changed.

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The result, or a Miss."""
        if not self._all:
            return MISSED
        given, tensors = _take_apart(args, kwargs)
        for shortcut in self._all:
            if shortcut.form != given or not shortcut.accepts(*tensors):
                continue
            for tensor in tensors:
                if id(tensor) in shortcut.state:
                    return MISSED
            result = shortcut.run(tensors) if shortcut.guard.holds() else MISSED
            if type(result) is Miss:
                self._all = tuple(other for other in self._all if other is not shortcut)
            return result
        return MISSED

    def add(self, call: Call, ticket: Ticket, plan: Plan, guard: Guard) -> None:
        """Remember a call that the plan has just served, if the next one like it can do without the long way."""
        context = ticket.context
        if not plan.document["plain"] or ticket.differentiable or call.variables or context.aliases:
            return
        # The core has to see the calls of undeclared sizes, so that a common one gets a plan of its own.
        if plan.size_count and (not ticket.has_declared_sizes or len(self._all) >= MAX_VARYING_SHORTCUTS):
            return
        form, tensors = _take_apart(call.args, call.kwargs)
        if form is None or len(tensors) != len(call.inputs):
            return
        run = _direct_call(plan, ticket, len(tensors)) if plan.is_direct else partial(_stepped_call, plan, ticket)
        shortcut = _Shortcut(form, layout_check(tensors), guard, context.snapshot.objects.keys(), run)
        self._all = (shortcut, *self._all)[:MAX_SHORTCUTS]

    def clear(self) -> None:
        self._all = ()


def _stepped_call(plan: Plan, ticket: Ticket, inputs: list[Tensor]) -> Any:
    if (run := attempt(plan, [*inputs, *ticket.captured], inputs)) is None:
        return FAILED
    run.commit()
    return ticket.outcome.build([*inputs, *run.tensors("outputs")], run.sizes())


def _direct_call(plan: Plan, ticket: Ticket, input_count: int) -> Callable[[list[Tensor]], Any]:
    (step,) = plan.before_commit
    layouts = [(output.sizes, output.strides, output.dtype) for output in step.outputs]
    made = [output.slot for output in step.outputs]
    # A call's tensors are its inputs and then the step's outputs. The model's own may be marked, and are kept apart.
    order = [*range(input_count), *(input_count + made.index(slot) for slot in plan.document["outputs"])]
    build = _builder(ticket.outcome, order)
    sources, captured = step.inputs, ticket.captured
    pack = struct.Struct(f"{len(sources) + len(layouts)}P").pack
    handle, run, from_buffer = plan.handle, lib.ovb_plan_run, ffi.from_buffer

    def call(tensors: list[Tensor]) -> Any:
        addresses = [tensors[i].data_ptr() if i < input_count else address(captured[i - input_count]) for i in sources]
        for layout in layouts:
            tensors.append(output := allocate(*layout))
            addresses.append(output.data_ptr())
        if error := run(handle, from_buffer(_ADDRESSES, pack(*addresses))):
            lib.ovb_error_free(error)
            raise_if_interrupted()
            return FAILED
        return build(tensors)

    return call


def _builder(outcome: Outcome, order: Sequence[int]) -> Callable[[list[Tensor]], Any]:
    """Makes the result from a call's tensors. `order` has the position among those of each that the outcome names."""
    return _plain_builder(outcome.result, order) or (lambda tensors: outcome.build([tensors[i] for i in order]))


def _plain_builder(spec: Spec, order: Sequence[int]) -> Callable[[list[Tensor]], Any] | None:
    """For a result of nothing but tuples, tensors and objects that outlive the call."""
    match spec:
        case (Tag.TENSOR, index):
            return itemgetter(order[index])
        case (Tag.HELD, held):
            return lambda _: held.value
        case (Tag.RECORD, cls, items, ()) if cls is tuple:
            if len(items) > 1 and all(item[0] is Tag.TENSOR for item in items):
                return itemgetter(*[order[index] for _, index in items])
            builders = [builder for item in items if (builder := _plain_builder(item, order))]
            if len(builders) == len(items):
                return lambda tensors: tuple([builder(tensors) for builder in builders])
    return None
