"""Memory for the results of a region."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy
import tensorflow as tf
from tensorflow.python.dlpack.dlpack import from_dlpack

from ovbridge._native import ffi
from ovbridge.tensorflow._eager import DType, Eager, constant, execute

_ALIGNMENT = 64  # TensorFlow's kernels insist on it.
_MAX_SPARE = 2


class Fresh:
    """Gives a new tensor of TensorFlow's own each time, and a pointer to its memory."""

    def __init__(self, sizes: Sequence[int], dtype: DType) -> None:
        self._sizes, self._attributes = [constant(sizes, tf.int32)], ("dtype", dtype.as_datatype_enum, "init", False)

    def take(self) -> tuple[Eager, Any]:
        (tensor,) = execute("Empty", self._sizes, self._attributes, 1)
        return tensor, ffi.from_buffer(tensor)


class Recycled:
    """For the next value of a float32 variable: gives the memory of an earlier one, once TensorFlow has let go of it.

    New memory for every weight in every step would cost more in page faults than the update does.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = tuple(sizes)
        self._buffers: list[tuple[Any, Any]] = []
        self._unused = 0  # The count of references to an array that no tensor holds.

    def take(self) -> tuple[Eager, Any]:
        for buffer in self._buffers:
            if sys.getrefcount(buffer[0]) == self._unused:
                break
        else:
            buffer = self._allocate()
            self._unused = sys.getrefcount(buffer[0])
            self._buffers = [buffer, *self._buffers[:_MAX_SPARE]]
        return from_dlpack(buffer[0].__dlpack__()), buffer[1]

    def _allocate(self) -> tuple[Any, Any]:
        size = 4 * math.prod(self._sizes)
        memory = numpy.empty(size + _ALIGNMENT, numpy.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        return memory[start : start + size].view(numpy.float32).reshape(self._sizes), ffi.from_buffer(memory[start:])
