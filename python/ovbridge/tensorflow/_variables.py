"""Reads and assigns variables, and notices when one has changed.

TensorFlow never writes to a buffer that someone else holds: it gives the variable another one. So while we hold what a
read returned, the variable has that value for exactly as long as it has that buffer.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tensorflow as tf

from ovbridge._native import ffi
from ovbridge._words import expecting
from ovbridge.tensorflow._addresses import is_async, layout
from ovbridge.tensorflow._eager import DType, Eager, execute

_ON_THIS_THREAD = ("executor_type", "SINGLE_THREADED_EXECUTOR")


@dataclass(frozen=True, eq=False)
class Variable:
    handle: Eager
    dtype: DType
    shape: tuple[int, ...]


class Variables:
    """Those of one program."""

    def __init__(self, read: Iterable[Variable], written: Iterable[Variable]) -> None:
        self._read = list(read)
        self.handles = [variable.handle for variable in self._read]
        self._attributes = ("N", len(self._read), "dtypes", [each.dtype.as_datatype_enum for each in self._read])
        self._written = list(written)
        positions = {variable: position for position, variable in enumerate(self._read)}
        # Of each one that is both read and written, its position among the former and among the latter.
        self.updated = [(positions[each], index) for index, each in enumerate(self._written) if each in positions]

    def read(self) -> list[Eager]:
        """It copies nothing, and costs about a microsecond for each variable."""
        return execute("_ReadVariablesOp", self.handles, self._attributes, len(self.handles)) if self.handles else []

    def assign(self, values: Sequence[Eager]) -> None:
        """One function assigns them all, in a fraction of the time that an op for each would take."""
        if values:
            _, name, handles = self._assigning
            execute(name, [*values, *handles], _ON_THIS_THREAD, 0)

    @cached_property
    def _assigning(self) -> tuple[Any, str, list[Eager]]:
        """The function, which TensorFlow forgets unless it is held; its name; and the handles that it takes."""

        def assign(*values: Any) -> None:
            for variable, value in zip(self._written, values, strict=True):
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)

        specs = [tf.TensorSpec(None, variable.dtype) for variable in self._written]
        function = tf.function(assign, autograph=False).get_concrete_function(*specs)
        return function, function.function_def.signature.name, function.captured_inputs

    def share_again(self, position: int) -> Eager:
        """Read a variable without a copy. After a sparse op on it, each read copies until that is turned off."""
        variable = self._read[position]
        execute("DisableCopyOnRead", [variable.handle], (), 0)
        return execute("ReadVariableOp", [variable.handle], ("dtype", variable.dtype.as_datatype_enum), 1)[0]


class Held:
    """The variables of a plan: the values that it has folded, and those that they all had at its last call."""

    def __init__(self, variables: Variables, folded: Sequence[int], values: Sequence[Eager]) -> None:
        self._variables, self._positions = variables, folded
        # Each of these keeps its tensor alive, and they compare by address.
        self._buffers = self._of(values)
        self._layout = layout() if variables.handles else None
        self._places = self._layout.places(variables.handles) if self._layout else None
        self._last: tuple[Sequence[Eager], Callable[[], object]] = (), bool

    def current(self) -> Sequence[Eager] | None:
        """The values, if no variable has got another buffer since the last call. It reads one word for each."""
        values, have_stayed = self._last
        return values if have_stayed() and not is_async() else None

    def keep(self, values: Sequence[Eager], assigned: Sequence[Eager]) -> None:
        """Note what a call has read, which `fits` or `current` has passed, and what it has then assigned."""
        if self._layout is None or self._places is None or (values is self._last[0] and not assigned):
            return
        values = [*values]
        for position, index in self._variables.updated:
            values[position] = assigned[index]
        self._last = values, expecting(self._places, self._layout.buffers(values))

    def _of(self, values: Sequence[Eager]) -> list[object]:
        return list(map(ffi.from_buffer, map(values.__getitem__, self._positions)))

    def fits(self, values: Sequence[Eager]) -> bool:
        """Whether the variables, just read as `values`, are still what was folded."""
        now = self._of(values)
        if now == self._buffers:
            return True
        for index, (old, new) in enumerate(zip(self._buffers, now, strict=True)):
            if old != new:
                shared = ffi.from_buffer(self._variables.share_again(self._positions[index]))
                if ffi.buffer(old) != ffi.buffer(shared):
                    return False
                self._buffers[index] = shared
        return True
