"""Tells the core's recorder of a translation. Only its inputs, variables and results have values."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ovbridge._native import ffi, lib, raise_if_set, tensor_array
from ovbridge._protocol import to_document
from ovbridge.tensorflow._aten import Tensor
from ovbridge.tensorflow._eager import DTYPE_NUMBERS, DType, Eager, is_describable, pack, pack_eager, pack_opaque
from ovbridge.tensorflow._ops import Value
from ovbridge.tensorflow._sizes import Size, expression, hints
from ovbridge.tensorflow._translation import Node, Translation

_FIRST_LITERAL = 1 << 62  # Above any address, which is what most other tensors go by.


def pack_inputs(inputs: Sequence[Eager]) -> list[bytes]:
    """Each is a tensor of its own, even if the call was given one twice."""
    return [
        pack_eager(x, identity) if is_describable(x.dtype, x._shape_tuple()) else pack_opaque(identity)
        for identity, x in enumerate(inputs, 1)
    ]


def describe_inputs(inputs: Sequence[Eager]) -> Any:
    """An `ovb_tensor[]` without values, for the core's decisions on types and sizes."""
    return _describe_types(*[(x.dtype, x._shape_tuple()) for x in inputs])


@functools.lru_cache(maxsize=256)
def _describe_types(*types: tuple[DType, tuple[int, ...]]) -> Any:
    return tensor_array(
        pack(identity, 0, DTYPE_NUMBERS[dtype], shape) if is_describable(dtype, shape) else pack_opaque(identity)
        for identity, (dtype, shape) in enumerate(types, 1)
    )


class Recording:
    """Records one trace, and keeps what the numbers in its plans stand for."""

    def __init__(
        self, trace: Any, translation: Translation, inputs: Sequence[Eager], variables: Sequence[Eager]
    ) -> None:
        self.translation = translation
        self.variables = variables  # The core reads their memory until the trace has been verified.
        self.sources: dict[int, Node] = {}
        # For each external after the inputs, its position among the program's variables. None for a literal.
        self.captured: list[int | None] = []
        self._trace, self._needs = trace, ffi.new("ovb_needs*")
        self._calls, self._literals = itertools.count(), itertools.count(_FIRST_LITERAL)
        self._externals = pack_inputs(inputs)
        self._packed = dict(zip(translation.inputs, self._externals, strict=True))
        self._positions = {tensor: position for position, tensor in enumerate(translation.reads)}
        for tensor, variable, value in zip(
            translation.reads, translation.program.reads.values(), variables, strict=True
        ):
            self._packed[tensor] = pack_eager(value, id(variable.handle))
        for node in translation.nodes:
            self._add(node)

    def _pack(self, tensor: Tensor) -> bytes:
        if tensor.constant is not None:  # A literal belongs to the op that reads it.
            return pack_eager(tensor.constant, next(self._literals))
        if tensor.opaque:
            return self._packed.get(tensor) or pack_opaque(id(tensor))
        return self._packed.get(tensor) or pack(id(tensor), 0, DTYPE_NUMBERS[tensor.dtype], hints(tensor.shape))

    def _call(self, op: str, arguments: Mapping[str, Any], module: str) -> int:
        tensors: list[Tensor] = []

        def encode(value: Any) -> Any:
            if isinstance(value, Tensor):
                tensors.append(value)
                return {"tensor": len(tensors) - 1}
            if isinstance(value, (list, tuple)):
                return [encode(item) for item in value]
            if isinstance(value, float) and not math.isfinite(value):
                return {"float": str(value)}
            return {"size": expression(value)} if isinstance(value, Size) else value

        encoded = {name: encode(value) for name, value in arguments.items()}
        literals = [position for position, tensor in enumerate(tensors) if tensor.constant is not None]
        document = {"op": op, "module": module, "args": encoded, "literals": literals}
        packed = [self._pack(tensor) for tensor in tensors]
        text, needs = to_document(document), self._needs
        raise_if_set(lib.ovb_trace_call(self._trace, text, tensor_array(packed), len(packed), needs))
        for position in needs.captured[0 : needs.captured_count] if needs.captured_count else ():
            self._externals.append(packed[position])
            self.captured.append(self._positions.get(tensors[position]))
        return next(self._calls)

    def _return(self, results: Sequence[Tensor], translated: Sequence[Tensor] = ()) -> None:
        sizes = [[] if x.opaque else [expression(size) for size in x.shape] for x in results]
        packed = [self._pack(tensor) for tensor in (*results, *translated)]
        text = to_document({"sizes": sizes, "decomposed": bool(translated)})
        raise_if_set(lib.ovb_trace_return(self._trace, text, tensor_array(packed), len(packed)))

    def _add(self, node: Node) -> None:
        module = self.translation.program.module_of(node.ops[-1]) if node.ops else ""
        arguments: dict[str, Any] = {"inputs": [x for x in node.inputs.values() if not x.is_known]}
        if sizes := [x.dims() for x in node.inputs.values() if x.sizes is not None]:
            arguments["sizes"] = sizes
        if len(node.ops) > 1:
            arguments["stands_for"] = [f"tf::{op.type}" for op in node.ops]
        if not node.translated:
            arguments["declined"] = node.cause
        self.sources[self._call(f"tf::{node.name}", arguments, module)] = node
        for part in node.parts:
            self._call(part.op, part.arguments, module)
            self._return(part.results)
        self._return([*node.outputs.values()], node.translated)

    def finish(self, results: Mapping[Value, Eager], watched: Sequence[bool], **more: object) -> None:
        """`results` are TensorFlow's. `watched` tells for each variable whether the core may fold it."""
        tensors = self.translation.tensors
        packed = [
            pack_opaque(id(tensors[value])) if tensors[value].opaque else pack_eager(results[value], id(tensors[value]))
            for value in self.translation.results
        ]
        raise_if_set(lib.ovb_trace_outputs(self._trace, tensor_array(packed), len(packed), self._needs))
        captured = enumerate(self.captured, len(self.translation.inputs))
        guards = self.translation.builder.guards
        document = more | {
            "watched": [external for external, position in captured if position is not None and watched[position]],
            "guards": [{"size": expression(condition), "op": f"tf::{op}"} for condition, op in guards.items()],
        }
        externals = tensor_array(self._externals)
        raise_if_set(lib.ovb_trace_finish(self._trace, to_document(document), externals, len(externals)))
