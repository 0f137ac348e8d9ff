"""The hot path: calls like earlier ones, served without asking the core."""

import struct
from collections import Counter
from collections.abc import Callable, KeysView, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from ovbridge._native import ffi, lib, raise_if_interrupted
from ovbridge._torch.calls import Call, Tag
from ovbridge._torch.guard import Guard
from ovbridge._torch.modes import current_modes
from ovbridge._torch.plans import Plan
from ovbridge._torch.tensors import DTYPES, address, allocate, torch_c
from ovbridge._torch.tickets import Ticket

MAX_SHORTCUTS = 32
MISSED = object()
# After this many calls that the core has left to PyTorch, it is asked again only once in a period.
EAGER_STREAK = 16
EAGER_PERIOD = 1024

_ADDRESSES = ffi.typeof("void*[]")


class _Shortcut(NamedTuple):
    form: tuple[object, ...]
    accepts: Callable[..., bool]  # Distinct tensors of the same classes, dispatch keys, dtypes, sizes and strides.
    guard: Guard
    state: KeysView[int]  # The ids of the model's own objects.
    run: Callable[[Sequence[Tensor]], Any]


class Shortcuts:
    """Calls on tensors alone that a direct plan has served."""

    def __init__(self) -> None:
        self._all: tuple[_Shortcut, ...] = ()  # Other threads may be reading it, so it is replaced and never changed.

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The result, or MISSED if the call has to take the long way."""
        if not self._all:
            return MISSED
        values = (*args, *kwargs.values()) if kwargs else args
        given = (current_modes(), len(args), *kwargs)
        for form, accepts, guard, state, run in self._all:
            if form != given or not accepts(*values):
                continue
            for value in values:
                if value.__dict__ or id(value) in state:
                    return MISSED
            if guard.holds() and (result := run(values)) is not MISSED:
                return result
            self._all = tuple(other for other in self._all if other.run is not run)
            break
        return MISSED

    def add(self, call: Call, ticket: Ticket, plan: Plan, guard: Guard) -> None:
        """Remember a call that the plan has just served, if the next one like it can do without the long way."""
        context, values = ticket.context, (*call.args, *call.kwargs.values())
        if not plan.is_direct or ticket.differentiable or call.variables or context.aliases:
            return
        if len(set(map(id, values))) < len(values) or any(
            type(value) is not Tensor or value.__dict__ for value in values
        ):
            return
        form = (current_modes(), len(call.args), *call.kwargs)
        accepts = torch_c._dynamo.guards.TensorGuards(*values, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        run = _direct_call(plan, ticket, len(values))
        self._all = (_Shortcut(form, accepts, guard, context.snapshot.objects.keys(), run), *self._all)[:MAX_SHORTCUTS]

    def clear(self) -> None:
        self._all = ()


class EagerCalls:
    """Calls that are too small to gain. PyTorch is always right, so their sizes are all that is looked at."""

    def __init__(self) -> None:
        self._streaks: Counter[object] = Counter()
        self.credits: dict[object, int] = {}

    def note(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if (sizes := _sizes(args, kwargs)) is None:
            return
        if len(self._streaks) > MAX_SHORTCUTS:
            self.clear()
        self._streaks[sizes] += 1
        if self._streaks[sizes] >= EAGER_STREAK:
            self.credits[sizes] = EAGER_PERIOD

    def include(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        sizes = _sizes(args, kwargs)
        if not (credit := self.credits.get(sizes)):
            return False
        self.credits[sizes] = credit - 1
        return True

    def clear(self) -> None:
        self._streaks.clear()
        self.credits.clear()


def _sizes(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[int, ...] | None:
    """None unless every argument is a tensor."""
    try:
        return tuple(map(Tensor.numel, (*args, *kwargs.values()) if kwargs else args))
    except TypeError:
        return None


def _direct_call(plan: Plan, ticket: Ticket, input_count: int) -> Callable[[Sequence[Tensor]], Any]:
    (step,) = plan.document["steps"]
    makers = [
        partial(allocate, tuple(output["sizes"]), tuple(output["strides"]), DTYPES[output["dtype"]])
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
            raise_if_interrupted()
            return MISSED
        return outputs[order[0]] if is_one_tensor else outcome.build([*inputs, *[outputs[i] for i in order]])

    return call
