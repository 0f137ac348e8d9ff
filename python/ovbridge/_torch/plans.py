"""Steps through the plans that the core makes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ovbridge._native import ffi, lib, raise_if_set, take_json
from ovbridge._torch.ops import decode, find_overload, op_of
from ovbridge._torch.tensors import DTYPES, allocate, describe, tensors_in, torch_c

type CustomResults = Mapping[int, tuple[list[Tensor], list[Tensor]]]


class Plan:
    """A plan of the core, and the values in it that only the host understands."""

    def __init__(self, handle: Any, host_values: Mapping[str, object]) -> None:
        self.handle = ffi.gc(handle, lib.ovb_plan_free)
        out = ffi.new("char**")
        raise_if_set(lib.ovb_plan_json(self.handle, out))
        self.document: dict[str, Any] = take_json(out)
        self.host_values = host_values
        steps, commit = self.document["steps"], self.document["commit"]
        for index, step in enumerate(steps):
            step["index"] = index
            if step["kind"] == "op":
                step["call"] = find_overload(step["op"], step["overload"])
        self.before_commit, self.after_commit = steps[:commit], steps[commit:]
        self.backward = [Plan(self._pass(index), host_values) for index in range(self.document["passes"])]
        self.is_random: bool = self.document["random"]
        self.is_direct = self.document["direct"] and set(self.document["outputs"]) <= {
            output["slot"] for output in steps[0]["outputs"]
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
        self._sizes = ffi.new("int64_t[]", plan.document["size_count"] + 1)
        if plan.document["size_count"]:
            raise_if_set(lib.ovb_plan_sizes(plan.handle, describe(inputs), len(inputs), self._sizes))

    def compute(self, custom_results: CustomResults | None = None) -> None:
        """Run the steps that change nothing. Custom ops with an entry in `custom_results` are not run again."""
        self._run(self._plan.before_commit, custom_results or {})

    def commit(self) -> None:
        self._run(self._plan.after_commit, {})

    def tensors(self, key: str) -> list[Tensor]:
        """The tensors in the slots that the plan lists under `key`."""
        return [self._slots[slot] for slot in self._plan.document[key]]

    def sizes(self) -> list[int]:
        """The symbolic integers in the result."""
        return self._decode(self._plan.document["sizes"])  # type: ignore[no-any-return]

    def _decode(self, value: Any) -> Any:
        return decode(value, self._slots, self._sizes, self._plan.host_values)

    def _run(self, steps: Sequence[dict[str, Any]], custom_results: CustomResults) -> None:
        if not steps:
            return
        # As the trace saw them.
        with torch_c._AutoDispatchBelowAutograd(), torch_c._DisableAutocast():
            for step in steps:
                if step["kind"] == "core":
                    self._run_core(step)
                else:
                    self._run_op(step, custom_results)
                for slot in step.get("release", ()):
                    self._slots[slot] = None

    def _run_core(self, step: dict[str, Any]) -> None:
        tensors = [self._slots[slot] for slot in step["inputs"]]
        for output in step["outputs"]:
            sizes, strides = output["sizes"], output["strides"]
            if self._plan.document["size_count"]:
                sizes, strides = self._decode(sizes), self._decode(strides)
            tensors.append(allocate(tuple(sizes), tuple(strides), DTYPES[output["dtype"]]))
            self._slots[output["slot"]] = tensors[-1]
        raise_if_set(lib.ovb_plan_step(self._plan.handle, step["index"], self._sizes, describe(tensors), len(tensors)))

    def _run_op(self, step: dict[str, Any], custom_results: CustomResults) -> None:
        arguments = {name: self._decode(value) for name, value in step["args"].items()}
        if step["source"] in custom_results and op_of(step["call"]).is_custom:
            returned, written = custom_results[step["source"]]
            results = [tensor.clone() for tensor in returned]
            targets = tensors_in([arguments[name] for name in op_of(step["call"]).writes(arguments)])
            for target, values in zip(targets, written, strict=True):
                target.copy_(values)
        else:
            results = tensors_in(step["call"](**arguments))
        for slot, tensor in zip(step["results"], results, strict=True):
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
