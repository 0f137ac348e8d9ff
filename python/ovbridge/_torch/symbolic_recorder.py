"""Records a call on fake tensors, so that the core learns each size as an expression.

Every op also runs on the shadows, and the core sees only those: it needs no notion of a fake tensor, values that the
model reads are the true ones, and each symbolic size is checked against a real one. What follows from no input stays an
ordinary tensor, so a cache that the model fills does not end up holding a fake.
"""

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ovbridge._torch.ops import Op, is_recorded_whole
from ovbridge._torch.origins import is_library_file
from ovbridge._torch.recorder import Recorder
from ovbridge._torch.snapshot import Snapshot
from ovbridge._torch.symbolic_composites import COMPOSITES
from ovbridge._torch.symbolic_script import Script
from ovbridge._torch.symbolic_sizes import SYMBOLIC, Place, Size, Symbols, is_symbolic, traced_value
from ovbridge._torch.symbolic_tensors import Fakes, shadow, symbolic_numbers
from ovbridge._torch.tensors import storage_id, tensors_in


class SymbolicRecorder(Recorder):
    """The recorder of a side trace. It stops the call at its first problem."""

    def __init__(self, inputs: Sequence[Tensor], snapshot: Snapshot, tolerated: Container[str] = ()) -> None:
        super().__init__(None, inputs, snapshot, tolerated)
        self.stops_at_problem = True
        self.symbols = Symbols(self._place)
        self.fakes = Fakes(self.symbols)
        self.script = Script()
        self._running: list[str] = []  # The ops that have been entered, outermost first.
        # `contiguous` and `reshape` copy at most sizes, but not at all. By storage: its twin, and the deciding sizes.
        self._twins: defaultdict[int, list[tuple[int, list[Size]]]] = defaultdict(list)
        self._outdated: defaultdict[int, list[Size]] = defaultdict(list)  # Storages whose twin has been written.

    def shown(self, tensor: Tensor) -> Tensor:
        return shadow(tensor)  # type: ignore[no-any-return]

    def encode_constant(self, value: object) -> object:
        if isinstance(value, torch.SymInt) and is_symbolic(value):
            return {"size": self.symbols.express(value)}
        if isinstance(value, SYMBOLIC):
            self.symbols.pin([value])
        return super().encode_constant(traced_value(value))

    def returned(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        return {"sizes": [self.symbols.express_shape(tensor.shape) for tensor in tensors]}

    def read(self, how: str, tensor: Tensor) -> None:
        self.script.add(how, tensor)
        super().read(how, tensor)

    def record_outputs(self, outputs: Sequence[Tensor], *how: Any) -> None:
        self._note_reads([*outputs, *self.externals])
        super().record_outputs(outputs, *how)

    def run(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        real_args, real_kwargs = tree_map(shadow, (args, kwargs))
        if op.is_query:
            if op.name == "aten::is_same_size":
                return args[0].shape == args[1].shape
            return op.overload(*real_args, **real_kwargs)
        arguments = op.bind(args, kwargs)
        if op.is_custom:
            return self._imitate(op, args, kwargs)
        result = op.overload(*real_args, **real_kwargs)
        self._follow_twins(op, arguments, result)
        leaves = tree_leaves((args, kwargs))
        if not any(isinstance(leaf, (FakeTensor, *SYMBOLIC)) for leaf in leaves):
            return result
        fakes = iter(self._fake_results(op, args, kwargs, tensors_in(result)))
        given = {id(shadow(leaf)): leaf for leaf in leaves if isinstance(leaf, Tensor)}

        def visible(real: Tensor) -> Tensor:
            fake = next(fakes)
            tensor: Tensor = given.get(id(real), fake)
            if not isinstance(tensor, FakeTensor):
                self.symbols.pin(symbolic_numbers(fake))
            return tensor

        return tree_map_only(Tensor, visible, result)

    def __torch_dispatch__(
        self, overload: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if overload is torch.ops.prim.device.default:
            return args[0].fake_device
        return super().__torch_dispatch__(overload, types, args, kwargs)

    def _dispatch(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._running.append(op.name)
        try:
            with torch.no_grad():
                if op.is_composite and not op.is_query and not is_recorded_whole(op.name, args):
                    result = self._expand(op, args, kwargs)
                else:
                    result = super()._dispatch(op, args, kwargs)
        finally:
            self._running.pop()
        if not self._running:
            self.script.add(op.overload, (args, kwargs), result)
        return result

    def _expand(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a composite op symbolically if any of its definitions can, and else at the traced sizes."""
        attempts = (COMPOSITES.get(op.overload), lambda *a, **k: op.run_composite(a, k), op.overload.decompose)
        for attempt in filter(None, attempts if symbolic_numbers((args, kwargs)) else ()):
            with contextlib.suppress(RuntimeError, TypeError), self.recording():
                if (result := attempt(*args, **kwargs)) is not NotImplemented:
                    return result
        self.symbols.pin(symbolic_numbers((args, kwargs)))
        return super()._dispatch(op, *tree_map(self._as_static, (args, kwargs)))

    def _as_static(self, value: Any) -> Any:
        if isinstance(value, FakeTensor) and value._has_symbolic_sizes_strides:
            return self.fakes.wrap(shadow(value))
        return traced_value(value)

    def _fake_results(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], reals: list[Tensor]) -> list[Any]:
        numbers = symbolic_numbers((args, kwargs))
        if torch.Tag.inplace_view in op.overload.tags:
            return self.fakes.results(op, args, kwargs, reals)
        # Strides mean something else at each size.
        if numbers and "as_strided" not in op.name:
            with contextlib.suppress(Exception):
                return self.fakes.results(op, args, kwargs, reals) if reals or op.overload._schema.is_mutable else []
        self.symbols.pin(numbers)
        return [self.fakes.wrap(real) for real in reals]

    def _imitate(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A custom op may have effects, so zeros stand in for its results."""
        try:
            result = self.fakes.infer(op, args, kwargs)
        except Exception:
            self.give_up(op.name, "it has no rule for the sizes of its results", "give it one with register_fake")
            raise

        def zeros(fake: Tensor) -> Tensor:
            return self.fakes.wrap(torch.zeros(tuple(map(traced_value, fake.shape)), dtype=fake.dtype), fake.shape)

        return tree_map_only(Tensor, zeros, result)

    def _follow_twins(self, op: Op, arguments: Mapping[str, Any], result: Any) -> None:
        """Pin the sizes that decide whether two tensors share memory, if a write to one would show in the other."""
        self._note_reads(tensors_in([*arguments.values()]))
        for written in tensors_in([arguments[name] for name in op.writes(arguments)]):
            for twin, sizes in self._twins.get(storage_id(shadow(written)), ()):
                self._outdated[twin] += sizes
        if op.name == "aten::clone" and arguments["memory_format"] is torch.contiguous_format:
            source = arguments["self"]
            if (sizes := symbolic_numbers(source)) and not source.is_contiguous():
                first, second = storage_id(shadow(source)), storage_id(result)
                self._twins[first].append((second, sizes))
                self._twins[second].append((first, sizes))

    def _note_reads(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self._outdated else ():
            self.symbols.pin(self._outdated.pop(storage_id(shadow(tensor)), ()))

    def _place(self) -> Place:
        """The op that is running, or else the line of the model's code."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and is_library_file(frame.f_code.co_filename):
            frame = frame.f_back
        line = f"line {frame.f_lineno} of {os.path.basename(frame.f_code.co_filename)}" if frame else "the call"
        return {"op": self._running[0] if self._running else line, "module": self.location()[0]}
