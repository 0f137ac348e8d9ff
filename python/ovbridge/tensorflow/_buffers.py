"""Memory for the results of a region."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import tensorflow as tf
from tensorflow.python.framework.ops import EagerTensor

from ovbridge._native import ffi
from ovbridge._words import expecting, words_at
from ovbridge.tensorflow._addresses import layout
from ovbridge.tensorflow._eager import CPU, DType, Eager, address_of, constant, execute

_SMALL_BYTES = 1 << 14  # Up to here, making a tensor of an array is quicker than running an op.


def allocator(sizes: Sequence[int], dtype: DType) -> Callable[[], Eager]:
    """What makes new tensors, without values."""
    number, numpy_type = dtype.as_datatype_enum, dtype.as_numpy_dtype
    if math.prod(sizes) * dtype.size <= _SMALL_BYTES:
        return lambda: EagerTensor(numpy.empty(sizes, numpy_type), CPU, number)
    inputs, attributes = [constant(sizes, tf.int32)], ("dtype", number, "init", False)
    return lambda: execute("Empty", inputs, attributes, 1)[0]


class _Bank(NamedTuple):
    tensors: list[Eager]
    pointers: list[Any]
    references: list[int]  # Python's counts, while only `take` has the tensors too.
    is_unshared: Callable[[], object]


class Recycled:
    """For gradients and new values of variables: gives the tensors of an earlier step, once nothing holds them.

    New memory for every weight in every step would cost more in page faults than the update does.
    """

    def __init__(self, allocators: Sequence[Callable[[], Eager]]) -> None:
        self._allocators, self._layout = allocators, layout()
        self._banks: list[_Bank] = []  # The last one first. The variables may have it, and have let go of the other.

    def take(self) -> tuple[list[Eager], list[Any]]:
        """The tensors, and pointers to their memory."""
        for bank in (banks := self._banks):
            tensors = bank.tensors.copy()  # Before the check, so that no two threads pass it.
            if [*map(sys.getrefcount, tensors)] == bank.references and bank.is_unshared():
                self._banks = banks if bank is banks[0] else banks[::-1]
                return tensors, bank.pointers
        tensors = [allocate() for allocate in self._allocators]
        pointers = [ffi.cast("void*", address_of(tensor)) for tensor in tensors]
        if self._layout:
            kept, counts = tensors.copy(), self._layout.counts(tensors)
            references = [*map(sys.getrefcount, tensors)]
            self._banks = [_Bank(kept, pointers, references, expecting(counts, words_at(counts))), *banks[:1]]
        return tensors, pointers
