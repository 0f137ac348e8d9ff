"""Runs each op that reaches the dispatcher, and reports it to a trace in the core."""

import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ovbridge._errors import Error, UnsupportedOpError
from ovbridge._native import ffi, lib, raise_if_set
from ovbridge._protocol import to_document
from ovbridge._report import Fallback
from ovbridge._torch.fx_graphs import place_of
from ovbridge._torch.ops import Op, encode_constant, is_recorded_whole, op_of
from ovbridge._torch.snapshot import Snapshot
from ovbridge._torch.tensors import copy_of_storage, describe, oddity, storage_id, tensors_in, torch_c, view_like

_MODULE_CALL = torch.nn.Module._call_impl.__code__


class _NotDecomposable(Exception):
    """Ends a decomposition that has left the ops that the core can be told about."""


class Stopped(BaseException):
    """Ends a run that nobody asked for, before it does what could not be undone. The model's handlers let it pass."""


class Recorder:
    """A dispatch mode for one trace. Subclasses may change `shown`, `encode_constant`, `run` and `returned`."""

    supports_higher_order_operators = True

    def __init__(
        self, handle: Any, inputs: Sequence[Tensor], snapshot: Snapshot, tolerated: Container[str] = ()
    ) -> None:
        self.handle = handle
        self.snapshot = snapshot
        self.externals = [self.shown(tensor) for tensor in inputs]
        self.input_count = len(inputs)
        self.literals: set[int] = set()  # Positions in `externals`.
        self.borrowed: list[tuple[Tensor, Tensor]] = []  # Literals in NumPy's memory, and their copies.
        self.originals: dict[int, torch.UntypedStorage] = {}  # Copies of written memory, by storage id.
        self.host_values: dict[str, object] = {}
        self.custom_results: dict[int, tuple[list[Tensor], list[Tensor]]] = {}  # Returned and written, by call.
        self.problem: Fallback | None = None
        self.tolerated = tolerated  # The `op` of each problem that does not count as one.
        self.may_pass = False  # Whether the problem may be one of the first call only.
        self.busy = False  # Whether the code that runs now is ours or an op's, and not the model's.
        self.torch_function = ""  # The function of PyTorch that the model's code is in the middle of calling.
        self.is_function_foreign = False  # Whether that may itself be the model's code.
        self.stops_at_problem = False
        self.paused = False  # Whether the ops that run now are no part of the call.
        self.trains = False  # Whether the call is part of training, so that its weights are about to change.
        self.op_count = 0
        self._needs = ffi.new("ovb_needs*")
        self._storages: dict[int, StorageWeakRef] = {}
        self._decomposing: list[Op] = []
        self._base_frame: FrameType | None = None

    def shown(self, tensor: Tensor) -> Tensor:
        """The tensor that the core sees in place of one that the model holds."""
        return tensor

    def encode_constant(self, value: object) -> object:
        return encode_constant(value, self.host_values)

    def run(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return op.overload(*args, **kwargs)

    def returned(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        """The document for `ovb_trace_return`."""
        return {}

    @classmethod
    def is_infra_mode(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return False

    @contextmanager
    def recording(self, base_frame: FrameType | None = None) -> Iterator[None]:
        # TorchDispatchMode's own __enter__ keeps flags in globals, which traces on two threads would leave set.
        self._base_frame = base_frame or self._base_frame
        torch_c._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch_c._pop_torch_dispatch_stack(None)
            if base_frame:
                self._base_frame = None

    def location(self) -> tuple[str, str]:
        """The path and the class of the innermost module that is running."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not self._base_frame:
            if frame.f_code is _MODULE_CALL and (found := self.snapshot.modules.get(id(frame.f_locals["self"]))):
                return found[1], type(found[0]).__name__
            if place := place_of(frame):
                return place
            frame = frame.f_back
        return self.snapshot.path, "" if self.snapshot.root is None else type(self.snapshot.root).__name__

    def give_up(self, op: str, cause: str, remedy: str, *, may_pass: bool = False, module: str | None = None) -> None:
        """Note the first thing that no replay can do. The rest of the call runs without being recorded."""
        if self.problem is None and op not in self.tolerated:
            self.problem = Fallback(op, self.location()[0] if module is None else module, cause, remedy)
            self.may_pass = may_pass
        if self.problem and self.stops_at_problem:
            raise Stopped

    def read(self, how: str, tensor: Tensor) -> None:
        """The model's code has taken a tensor's values without the dispatcher."""
        shown = [self.shown(tensor)]
        if self._admit(how, shown):
            module, cls = self.location()
            document = to_document({"op": how, "module": module, "class": cls})
            if self._accepted(how, lib.ovb_trace_read(self.handle, document, describe(shown), self._needs)):
                self._meet_needs(shown)

    def record_outputs(self, outputs: Sequence[Tensor], record: Callable[..., Any] = lib.ovb_trace_outputs) -> None:
        shown = [self.shown(tensor) for tensor in outputs]
        if self._admit("return", shown):
            raise_if_set(record(self.handle, describe(shown), len(shown), self._needs))
            self._meet_needs(shown)

    def has_written(self, tensor: Tensor) -> bool:
        return storage_id(tensor) in self.originals

    def as_before(self, externals: Sequence[Tensor]) -> list[Tensor]:
        """Externals with the values that they had before the call."""
        copies = self.originals
        return [view_like(t, copies[storage_id(t)]) if storage_id(t) in copies else t for t in externals]

    def undo_writes(self, first: int = 0) -> None:
        """Restore the values of the externals from position `first` on."""
        for tensor in self.externals[first:]:
            if (original := self.originals.get(storage_id(tensor))) is not None:
                tensor.untyped_storage().copy_(original)

    def __torch_dispatch__(
        self, overload: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(overload, torch._ops.OpOverload):
            self.give_up(overload.name(), "it takes functions as arguments", "use Python's own control flow")
            return overload(*args, **kwargs)
        was_busy, self.busy = self.busy, True
        try:
            with torch_c.DisableTorchFunction():
                return self._dispatch(op_of(overload), args, kwargs)
        finally:
            self.busy = was_busy

    def _dispatch(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if op.is_query or self.paused:
            return self.run(op, args, kwargs)
        if self._decomposing and op.is_primitive:
            with self.recording():
                return op.run_composite(args, kwargs)
        if self._decomposing and (op in self._decomposing or op.is_custom or op.is_random or op.returns_host_values):
            raise _NotDecomposable
        if op.name == "aten::_conj" and self.torch_function.startswith("fft_"):
            # It is of a temporary, or is only read, so a copy does as well as the lazy view.
            with self.recording():
                return torch.ops.aten._conj_physical.default(*args)
        arguments = op.bind(args, kwargs)
        tensors: list[Tensor] = []
        encoded = {name: self._encode(value, tensors) for name, value in arguments.items()}
        if isinstance(arguments.get("generator"), torch.Generator):
            self.give_up(op.name, "it draws from a generator of its own", "use PyTorch's default generator")
        if self._decomposing and any(map(oddity, tensors)):
            raise _NotDecomposable
        if not self._admit(op.name, tensors):
            self._keep_written(op, arguments)
            return self.run(op, args, kwargs)
        if op.is_composite and not is_recorded_whole(op.name, args):
            with self.recording():
                return op.run_composite(args, kwargs)
        if op.returns_host_values:
            return self._run_for_host(op, args, kwargs)
        return self._record(op, args, kwargs, arguments, encoded, tensors)

    def _run_for_host(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if op.name == "aten::allclose":
            with self.recording():
                return torch.isclose(*args, **kwargs).all().item()
        self.give_up(op.name, "it returns a value that is not a tensor", "return tensors only")
        return self.run(op, args, kwargs)

    def _record(
        self,
        op: Op,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        arguments: Mapping[str, Any],
        encoded: Mapping[str, object],
        tensors: list[Tensor],
    ) -> Any:
        module, cls = self.location()
        writes = op.writes(arguments)
        is_literal = op.name == "aten::lift_fresh"
        document = {
            "op": op.name,
            "overload": op.overload_name,
            "args": encoded,
            "module": module,
            "class": cls,
            "writes": writes,
            "random": op.is_random,
            "varies": op.varies,
            "literals": [0] if is_literal else [],
        }
        source, self.op_count = self.op_count, self.op_count + 1
        error = lib.ovb_trace_call(self.handle, to_document(document), describe(tensors), len(tensors), self._needs)
        if not self._accepted(op.name, error):
            self._keep_written(op, arguments)
            return self.run(op, args, kwargs)
        self._meet_needs(tensors, is_literal)
        parts = self._decompose(op, args, kwargs) if op.decomposition else None
        start = perf_counter()
        try:
            result = self.run(op, args, kwargs)
        except Exception:
            self._fail(op)
            raise
        seconds = perf_counter() - start
        results = tensors_in(result)
        if self._decomposing and any(oddity(self.shown(tensor)) for tensor in results):
            self._fail(op)
            raise _NotDecomposable
        if op.is_custom:
            written = tensors_in([arguments[name] for name in writes])
            self.custom_results[source] = (self._copies(results), self._copies(written))
        self._return(op, results, parts, seconds)
        return result

    def _fail(self, op: Op) -> None:
        self._accepted(op.name, lib.ovb_trace_return(self.handle, b'{"failed":true}', ffi.NULL, 0))

    def _copies(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self.shown(tensor).clone() for tensor in tensors]

    def _decompose(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor] | None:
        """Record the op's decomposition, whose results serve only to tell the core what stands for what."""
        assert op.decomposition
        self._decomposing.append(op)
        try:
            with self.recording():
                return tensors_in(op.decomposition(*args, **kwargs))
        except Exception:
            return None
        finally:
            self._decomposing.pop()

    def _return(self, op: Op, results: list[Tensor], parts: list[Tensor] | None, seconds: float) -> None:
        document = self.returned(results) | ({"seconds": seconds} if self.trains else {})
        shown = [self.shown(tensor) for tensor in results]
        if parts is not None:
            parts = [self.shown(tensor) for tensor in parts]
            if not any(map(oddity, parts)) and [(t.dtype, t.shape) for t in parts] == [
                (t.dtype, t.shape) for t in shown
            ]:
                document["decomposed"] = True
                shown += parts
        if self._admit(op.name, shown):
            error = lib.ovb_trace_return(self.handle, to_document(document), describe(shown), len(shown))
            self._accepted(op.name, error)

    def _encode(self, value: object, tensors: list[Tensor]) -> object:
        if isinstance(value, Tensor):
            tensors.append(self.shown(value))
            return {"tensor": len(tensors) - 1}
        if isinstance(value, (list, tuple)):
            return [self._encode(item, tensors) for item in value]
        return value if type(value) is bool or value is None else self.encode_constant(value)

    def _admit(self, op_name: str, tensors: Sequence[Tensor]) -> bool:
        """Whether the trace goes on, now that these tensors are in it."""
        if self.problem:
            return False
        for tensor in tensors:
            if found := oddity(tensor):
                self.give_up(op_name, f"it involves {found}", "use dense tensors on the CPU")
                return False
            if (key := storage_id(tensor)) not in self._storages:
                # A weak reference keeps the address from being reused, and lets the data be freed.
                self._storages[key] = StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
        return True

    def _accepted(self, op_name: str, error: Any) -> bool:
        try:
            raise_if_set(error)
        except UnsupportedOpError as refusal:
            self.give_up(op_name, str(refusal), "write to a copy")
        except Error as failure:
            self.give_up(op_name, f"it could not be recorded: {failure}", "report this as a bug in ovbridge")
        return self.problem is None

    def _meet_needs(self, tensors: Sequence[Tensor], literal: bool = False) -> None:
        needs = self._needs
        for i in range(needs.captured_count):
            tensor = tensors[needs.captured[i]]
            if literal:
                self.literals.add(len(self.externals))
            self.externals.append(tensor.clone() if literal else tensor)
            if literal and not tensor.untyped_storage().resizable():
                self.borrowed.append((tensor, self.externals[-1]))
        for i in range(needs.written_count):
            self._keep(self.externals[needs.written[i]])

    def _keep(self, tensor: Tensor) -> None:
        if storage_id(tensor) not in self.originals:
            self.originals[storage_id(tensor)] = copy_of_storage(tensor)

    def _keep_written(self, op: Op, arguments: Mapping[str, Any]) -> None:
        """Keep `undo_writes` complete after recording has stopped."""
        for tensor in map(self.shown, tensors_in([arguments[name] for name in op.writes(arguments)])):
            if oddity(tensor):
                continue
            known = any(storage_id(tensor) == storage_id(external) for external in self.externals)
            if known or self.snapshot.shares_memory(tensor):
                self.externals += [] if known else [tensor]
                self._keep(tensor)
