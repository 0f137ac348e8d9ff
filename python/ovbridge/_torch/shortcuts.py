"""The hot path: calls on tensors alone that a direct plan has served before, run without asking the core."""

import struct
from collections.abc import Callable, KeysView, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ovbridge._native import ffi, lib
from ovbridge._torch.calls import Call, Tag
from ovbridge._torch.guard import Guard
from ovbridge._torch.modes import current_modes
from ovbridge._torch.plans import Plan
from ovbridge._torch.tensors import DTYPES, address
from ovbridge._torch.tickets import Ticket

MAX_SHORTCUTS = 64
MISSED = object()

_ADDRESSES = ffi.typeof("void*[]")


class Shortcuts:
    def __init__(self) -> None:
        # By signature: the guard, the ids of the model's own objects, and the call.
        self._table: dict[object, tuple[Guard, KeysView[int], Callable[[Sequence[Tensor]], Any]]] = {}

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The result, or MISSED if the call has to take the long way."""
        values = (*args, *kwargs.values()) if kwargs else args
        if self._table and (shortcut := self._table.get(signature := _signature(values, kwargs))):
            guard, state, run = shortcut
            if guard.holds() and state.isdisjoint(map(id, values)) and (result := run(values)) is not MISSED:
                return result
            self._table.pop(signature, None)
        return MISSED

    def add(self, call: Call, ticket: Ticket, plan: Plan, guard: Guard) -> None:
        """Remember a call that the plan has just served, if the next one like it can do without the long way."""
        context = ticket.context
        if not plan.is_direct or ticket.differentiable or call.variables or context.aliases:
            return
        if signature := _signature((*call.args, *call.kwargs.values()), call.kwargs):
            if len(self._table) >= MAX_SHORTCUTS:
                self.clear()
            run = _direct_call(plan, ticket, len(call.inputs))
            self._table[signature] = (guard, context.snapshot.objects.keys(), run)

    def clear(self) -> None:
        self._table.clear()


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


def _direct_call(plan: Plan, ticket: Ticket, input_count: int) -> Callable[[Sequence[Tensor]], Any]:
    (step,) = plan.document["steps"]
    makers = [
        partial(torch.empty_strided, tuple(output["sizes"]), tuple(output["strides"]), dtype=DTYPES[output["dtype"]])
        for output in step["outputs"]
    ]
    made = [output["slot"] for output in step["outputs"]]
    order = [made.index(slot) for slot in plan.document["outputs"]]
    sources, captured, outcome = step["inputs"], ticket.captured, ticket.outcome
    is_one_tensor = outcome.result == (Tag.TENSOR, input_count)
    pack = struct.Struct(f"{len(sources) + len(makers)}P").pack
    handle, run, from_buffer, data_ptr = plan.handle, lib.ovb_plan_run, ffi.from_buffer, Tensor.data_ptr

    def call(inputs: Sequence[Tensor]) -> Any:
        outputs = [make() for make in makers]
        addresses = [data_ptr(inputs[i]) if i < input_count else address(captured[i - input_count]) for i in sources]
        if error := run(handle, from_buffer(_ADDRESSES, pack(*addresses, *map(data_ptr, outputs)))):
            lib.ovb_error_free(error)
            return MISSED
        return outputs[order[0]] if is_one_tensor else outcome.build([*inputs, *[outputs[i] for i in order]])

    return call
