"""Reads and assigns variables, and notices when one has changed.

TensorFlow never writes to a buffer that someone else holds: it gives the variable another one. So while we hold what a
read returned, the variable has that value for exactly as long as further reads return the same address.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tensorflow as tf

from ovbridge._native import ffi
from ovbridge.tensorflow._eager import DType, Eager, execute

_ON_THIS_THREAD = ("executor_type", "SINGLE_THREADED_EXECUTOR")


@dataclass(frozen=True, eq=False)
class Variable:
    handle: Eager
    dtype: DType


class Variables:
    """Those of one program."""

    def __init__(self, read: Iterable[Variable], written: Iterable[Variable]) -> None:
        self._read = list(read)
        self.handles = [variable.handle for variable in self._read]
        self._attributes = ("N", len(self._read), "dtypes", [each.dtype.as_datatype_enum for each in self._read])
        self._written = list(written)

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


class Folded:
    """The values that a plan has copied from some variables of a program."""

    def __init__(self, variables: Variables, positions: Sequence[int], values: Sequence[Eager]) -> None:
        self._variables, self._positions = variables, positions
        # Each of these keeps its tensor alive, and they compare by address.
        self._buffers = self._of(values)

    def _of(self, values: Sequence[Eager]) -> list[object]:
        return list(map(ffi.from_buffer, map(values.__getitem__, self._positions)))

    def hold(self, values: Sequence[Eager]) -> bool:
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
