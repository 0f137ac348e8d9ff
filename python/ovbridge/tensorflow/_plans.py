"""Steps through the plans that the core makes."""

from collections.abc import Sequence
from typing import Any

import numpy
import tensorflow as tf

from ovbridge._errors import CheckFailed
from ovbridge._native import ffi, lib, raise_if_set, tensor_array
from ovbridge.tensorflow._buffers import Fresh, Recycled
from ovbridge.tensorflow._eager import DTYPES, Eager, constant, describe
from ovbridge.tensorflow._interpreter import Effects, run_once
from ovbridge.tensorflow._recording import Recording, pack_inputs


class SizesChanged(CheckFailed):
    """An op that ran in TensorFlow gave other sizes than the plan expects."""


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
        assigned = {self._computed.get(value) for value in self.program.writes.values()}
        for step in self._steps:
            if step["kind"] == "op":
                results = zip(step["results"], self._sources[step["source"]].outputs.values(), strict=True)
                self._opaque.update(slot for slot, tensor in results if tensor.opaque)
                continue
            for output in step["outputs"]:
                sizes, dtype = output["sizes"], DTYPES[output["dtype"]]
                if all(isinstance(size, int) for size in sizes):
                    is_recycled = output["slot"] in assigned and dtype == tf.float32 and all(sizes)
                    output["source"] = Recycled(sizes) if is_recycled else Fresh(sizes, dtype)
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
        raise_if_set(lib.ovb_plan_sizes(self._handle, tensor_array(pack_inputs(inputs)), len(inputs), sizes))
        for index, step in enumerate(self._steps):
            if step["kind"] == "core":
                self._run_core(index, step, slots, sizes)
            else:
                self._run_ops(step, slots, sizes, effects)
            for slot in step["release"]:
                del slots[slot]
        return slots

    def results(self, slots: dict[int, Eager], inputs: Sequence[Eager], variables: Sequence[Eager]) -> list[Eager]:
        """The program's outputs, and then the new values of its variables."""
        program, computed = self.program, self._computed
        if len(computed) == len(program.results):
            return [slots[slot] for slot in computed.values()]
        values = program.start(inputs, variables) | {value: slots[slot] for value, slot in computed.items()}
        return [values[value] for value in program.results]

    def to_verify(self, slots: dict[int, Eager]) -> Any:
        return self._describe(self._document["verify"], slots)

    def _describe(self, numbers: Sequence[int], slots: dict[int, Eager]) -> Any:
        return describe([slots[slot] for slot in numbers], [slot in self._opaque for slot in numbers])

    def _allocate(self, step: dict[str, Any], slots: dict[int, Eager], sizes: Any) -> list[Any]:
        """Fill the slots of a step's outputs, and give pointers to their memory."""
        pointers = []
        for output in step["outputs"]:
            source = output.get("source") or Fresh(_decode(output["sizes"], sizes), DTYPES[output["dtype"]])
            slots[output["slot"]], pointer = source.take()
            pointers.append(pointer)
        return pointers

    def _run_direct(self, step: dict[str, Any], slots: dict[int, Eager]) -> None:
        inputs = map(ffi.from_buffer, map(slots.__getitem__, step["inputs"]))
        raise_if_set(lib.ovb_plan_run(self._handle, [*inputs, *self._allocate(step, slots, ()), ffi.NULL]))

    def _run_core(self, index: int, step: dict[str, Any], slots: dict[int, Eager], sizes: Any) -> None:
        self._allocate(step, slots, sizes)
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
