"""Steps through the plans that the core makes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ovbridge._native import ffi, lib, pack_tensor, raise_if_set, take_json, tensor_array
from ovbridge._torch.ops import decode, find_overload, op_of
from ovbridge._torch.tensors import DTYPE_NUMBERS, DTYPES, allocate, describe, pack, tensors_in, torch_c

type CustomResults = Mapping[int, tuple[list[Tensor], list[Tensor]]]

_SIZES = ffi.typeof("int64_t[]")


class _Output(NamedTuple):
    slot: int
    dtype: torch.dtype
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]


class _CoreStep:
    def __init__(self, step: dict[str, Any], index: int) -> None:
        self.index, self.inputs, self.release = index, step["inputs"], step["release"]
        self.outputs = [
            _Output(each["slot"], DTYPES[each["dtype"]], tuple(each["sizes"]), tuple(each["strides"]))
            for each in step["outputs"]
        ]


class _OpStep:
    def __init__(self, step: dict[str, Any]) -> None:
        self.call = find_overload(step["op"], step["overload"])
        self.source, self.results, self.release = step["source"], step["results"], step["release"]
        self.arguments = step["args"]
        self.encoded = [(name, value) for name, value in self.arguments.items() if isinstance(value, (list, dict))]


class Plan:
    """A plan of the core, and the values in it that only the host understands."""

    def __init__(self, handle: Any, host_values: Mapping[str, object]) -> None:
        self.handle = ffi.gc(handle, lib.ovb_plan_free)
        out = ffi.new("char**")
        raise_if_set(lib.ovb_plan_json(self.handle, out))
        self.document: dict[str, Any] = take_json(out)
        self.host_values = host_values
        steps: list[Any] = [
            _OpStep(step) if step["kind"] == "op" else _CoreStep(step, index)
            for index, step in enumerate(self.document.pop("steps"))
        ]
        self.before_commit, self.after_commit = steps[: self.document["commit"]], steps[self.document["commit"] :]
        self.has_ops = any(isinstance(step, _OpStep) for step in steps)
        self.backward = [Plan(self._pass(index), host_values) for index in range(self.document["passes"])]
        self.is_random: bool = self.document["random"]
        self.size_count: int = self.document["size_count"]
        self.is_direct = self.document["direct"] and set(self.document["outputs"]) <= {
            output.slot for output in steps[0].outputs
        }

    def _pass(self, index: int) -> Any:
        out = ffi.new("ovb_plan**")
        raise_if_set(lib.ovb_plan_backward(self.handle, index, out))
        return out[0]


class Run:
    """The state of one call of a plan."""

    def __init__(self, plan: Plan, externals: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        """`inputs` are those of the call, which give the sizes."""
        self.generator = torch.get_rng_state() if plan.is_random else None  # As it was before the call.
        self._plan = plan
        self._slots: list[Any] = [*externals, *[None] * (plan.document["slot_count"] - len(externals))]
        self._sizes = ffi.NULL
        if plan.size_count:
            self._sizes = ffi.new(_SIZES, plan.size_count)
            raise_if_set(lib.ovb_plan_sizes(plan.handle, describe(inputs), len(inputs), self._sizes))

    def compute(self, custom_results: CustomResults | None = None) -> None:
        """Run the steps that change nothing. Custom ops with an entry in `custom_results` are not run again."""
        if self._plan.has_ops:
            self._run_as_traced(self._plan.before_commit, custom_results or {})
        else:
            self._run(self._plan.before_commit, {})

    def commit(self) -> None:
        if self._plan.after_commit:
            self._run_as_traced(self._plan.after_commit, {})

    def tensors(self, key: str) -> list[Tensor]:
        """The tensors in the slots that the plan lists under `key`."""
        return [self._slots[slot] for slot in self._plan.document[key]]

    def sizes(self) -> tuple[int, ...]:
        """The symbolic integers in the result."""
        return self._evaluate(self._plan.document["sizes"])

    def _evaluate(self, sizes: Sequence[Any]) -> tuple[int, ...]:
        return tuple([size if type(size) is int else self._sizes[size["size"]] for size in sizes])

    def _run_as_traced(self, steps: Sequence[_CoreStep | _OpStep], custom_results: CustomResults) -> None:
        with torch_c._AutoDispatchBelowAutograd(), torch_c._DisableAutocast():
            self._run(steps, custom_results)

    def _run(self, steps: Sequence[_CoreStep | _OpStep], custom_results: CustomResults) -> None:
        for step in steps:
            if isinstance(step, _CoreStep):
                self._run_core(step)
            else:
                self._run_op(step, custom_results)
            for slot in step.release:
                self._slots[slot] = None

    def _run_core(self, step: _CoreStep) -> None:
        plan, slots = self._plan, self._slots
        packed = [pack(slots[slot]) for slot in step.inputs]
        for slot, dtype, sizes, strides in step.outputs:
            if plan.size_count:
                sizes, strides = self._evaluate(sizes), self._evaluate(strides)
            slots[slot] = output = allocate(sizes, strides, dtype)
            packed.append(pack_tensor(0, 0, output.data_ptr(), 0, DTYPE_NUMBERS[dtype], sizes, strides))
        raise_if_set(lib.ovb_plan_step(plan.handle, step.index, self._sizes, tensor_array(packed), len(packed)))

    def _run_op(self, step: _OpStep, custom_results: CustomResults) -> None:
        arguments = step.arguments.copy()
        for name, value in step.encoded:
            arguments[name] = decode(value, self._slots, self._sizes, self._plan.host_values)
        if step.source in custom_results and op_of(step.call).is_custom:
            returned, written = custom_results[step.source]
            results = [tensor.clone() for tensor in returned]
            targets = tensors_in([arguments[name] for name in op_of(step.call).writes(arguments)])
            for target, values in zip(targets, written, strict=True):
                target.copy_(values)
        else:
            results = tensors_in(step.call(**arguments))
        for slot, tensor in zip(step.results, results, strict=True):
            self._slots[slot] = tensor


def attempt(plan: Plan, externals: Sequence[Tensor], inputs: Sequence[Tensor]) -> Run | None:
    """A run up to its commit, or None if the plan does not serve these values. Then nothing has changed."""
    run = None
    try:
        run = Run(plan, externals, inputs)
        run.compute()
    except Exception:
        if run is not None and run.generator is not None:
            torch.set_rng_state(run.generator)
        return None
    return run
