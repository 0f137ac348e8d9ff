"""Steps through the plans that the core makes."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy

from ovbridge._errors import CheckFailed
from ovbridge._native import ffi, lib, raise_if_set
from ovbridge.tensorflow._buffers import Recycled, allocator
from ovbridge.tensorflow._eager import DTYPES, Eager, constant, describe
from ovbridge.tensorflow._interpreter import Effects, run_once
from ovbridge.tensorflow._recording import Recording, describe_inputs


class SizesChanged(CheckFailed):
    """An op that ran in TensorFlow gave other sizes than the plan expects."""


class _Outputs:
    """Those of a core step. The ones in the slots `assigned` never reach the caller."""

    def __init__(self, outputs: Sequence[dict[str, Any]], assigned: Container[int | None]) -> None:
        self._fresh: list[tuple[int, dict[str, Any], Callable[[], Eager] | None]] = []
        recycled = {}
        for position, output in enumerate(outputs):
            is_static = all(isinstance(size, int) for size in output["sizes"])
            allocate = allocator(output["sizes"], DTYPES[output["dtype"]]) if is_static else None
            if allocate and output["slot"] in assigned and all(output["sizes"]):
                recycled[output["slot"]] = allocate
            else:
                self._fresh.append((position, output, allocate))
        self._recycled_slots, self._recycled = [*recycled], Recycled([*recycled.values()])

    def allocate(self, slots: dict[int, Eager], sizes: Any) -> list[Any]:
        """Fill their slots, and give pointers to their memory."""
        pointers = []
        if self._recycled_slots:
            tensors, known = self._recycled.take()
            slots.update(zip(self._recycled_slots, tensors, strict=True))
            pointers += known
        for position, output, allocate in self._fresh:
            allocate = allocate or allocator(_decode(output["sizes"], sizes), DTYPES[output["dtype"]])
            slots[output["slot"]] = tensor = allocate()
            pointers.insert(position, ffi.from_buffer(tensor))
        return pointers


class Plan:
    def __init__(self, handle: Any, document: dict[str, Any], recording: Recording) -> None:
        self._handle, self._document, self._sources = handle, document, recording.sources
        translation = recording.translation
        self.program = translation.program
        input_count = len(translation.inputs)
        self.folded = [recording.captured[slot - input_count] or 0 for slot in document["folded"]]
        self._computed = dict(zip(translation.results, document["outputs"], strict=True))
        self._opaque = {slot for slot, tensor in enumerate(translation.inputs) if tensor.opaque}
        self._steps = document["steps"]
        assigned = {self._computed.get(value) for value in {*self.program.results} - {*self.program.outputs}}
        for step in self._steps:
            if step["kind"] == "op":
                results = zip(step["results"], self._sources[step["source"]].outputs.values(), strict=True)
                self._opaque.update(slot for slot, tensor in results if tensor.opaque)
                continue
            step["memory"] = _Outputs(step["outputs"], assigned)
        read = {slot for step in self._steps for slot in _slots_read(step)}
        captured = enumerate(recording.captured, input_count)
        self._variables = [(slot, position) for slot, position in captured if slot in read and position is not None]

    def compute(self, inputs: Sequence[Eager], variables: Sequence[Eager], effects: Effects) -> dict[int, Eager]:
        """Run the steps, and give the slots that remain.

        Raises:
            CheckFailed: The plan does not serve this call.
        """
        slots = dict(enumerate(inputs))
        for slot, position in self._variables:
            slots[slot] = variables[position]
        if self._document["direct"]:
            self._run_direct(self._steps[0], slots)
            return slots
        sizes = ffi.new("int64_t[]", self._document["size_count"] + 1)
        raise_if_set(lib.ovb_plan_sizes(self._handle, describe_inputs(inputs), len(inputs), sizes))
        for index, step in enumerate(self._steps):
            if step["kind"] == "core":
                self._run_core(index, step, slots, sizes)
            else:
                self._run_ops(step, slots, sizes, effects)
            for slot in step["release"]:
                del slots[slot]
        return slots

    def results(self, slots: dict[int, Eager], inputs: Sequence[Eager], variables: Sequence[Eager]) -> list[Eager]:
        """The program's outputs, and then what changes its variables."""
        program, computed = self.program, self._computed
        if len(computed) == len(program.results):
            return [*map(slots.__getitem__, computed.values())]
        values = program.start(inputs, variables) | {value: slots[slot] for value, slot in computed.items()}
        return [values[value] for value in program.results]

    def to_verify(self, slots: dict[int, Eager]) -> Any:
        return self._describe(self._document["verify"], slots)

    def _describe(self, numbers: Sequence[int], slots: dict[int, Eager]) -> Any:
        return describe([slots[slot] for slot in numbers], [slot in self._opaque for slot in numbers])

    def _run_direct(self, step: dict[str, Any], slots: dict[int, Eager]) -> None:
        inputs = map(ffi.from_buffer, map(slots.__getitem__, step["inputs"]))
        raise_if_set(lib.ovb_plan_run(self._handle, [*inputs, *step["memory"].allocate(slots, ()), ffi.NULL]))

    def _run_core(self, index: int, step: dict[str, Any], slots: dict[int, Eager], sizes: Any) -> None:
        step["memory"].allocate(slots, sizes)
        tensors = self._describe([*step["inputs"], *[output["slot"] for output in step["outputs"]]], slots)
        try:
            raise_if_set(lib.ovb_plan_step(self._handle, index, sizes, tensors, len(tensors)))
        except CheckFailed as failure:
            checks_sizes = index > 0 and self._steps[index - 1].get("results") == step["inputs"] and not step["outputs"]
            raise (SizesChanged(*failure.args) if checks_sizes else failure) from None

    def _run_ops(self, step: dict[str, Any], slots: dict[int, Eager], sizes: Any, effects: Effects) -> None:
        node = self._sources[step["source"]]
        tensors, lists = iter(step["args"]["inputs"]), iter(step["args"].get("sizes", ()))
        values = {}
        for value, x in node.inputs.items():
            if x.sizes is not None:
                values[value] = constant(numpy.reshape(_decode(next(lists), sizes), x.sizes.shape), x.dtype)
            else:
                values[value] = slots[next(tensors)["tensor"]] if x.constant is None else x.constant
        for op in node.ops:
            values.update(zip(op.outputs, run_once(op, [values[each] for each in op.inputs], effects), strict=True))
        slots.update(zip(step["results"], map(values.get, node.outputs), strict=True))


def _decode(numbers: Sequence[Any], sizes: Any) -> list[int]:
    return [number if isinstance(number, int) else sizes[number["size"]] for number in numbers]


def _slots_read(step: dict[str, Any]) -> list[int]:
    return step["inputs"] if step["kind"] == "core" else [each["tensor"] for each in step["args"]["inputs"]]
