"""Finds the words in which TensorFlow keeps the buffer of a tensor or of a variable, so that one gather reads them all.

The layout is searched for on probes, with reads that cannot fault, and then tried. Where that fails,
ops do the same work, at a few microseconds for each variable.
"""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import tensorflow as tf
from tensorflow.python.eager import context

from ovbridge._native import ffi
from ovbridge._words import WORD, expecting, words_at
from ovbridge.tensorflow._eager import Eager, address_of, constant, execute

type Addresses = Any  # A uint64 array.
type Path = tuple[int, ...]  # From an address: add an offset, read the word there, and so on.
type Follow = Callable[[int, Path], int]

_COUNT, _DATA = WORD, 2 * WORD  # In a buffer, after its table of virtual functions.
_OFFSETS = range(0, 96 * WORD, WORD)  # Past the end of any object on the way.
_PROBES = 3
_FLOAT = ("dtype", tf.float32.as_datatype_enum)


@dataclass(frozen=True)
class Layout:
    to_buffer: Path  # From an eager tensor.
    to_variable: Path  # From a handle.
    place: int  # Where a variable names its buffer.
    variable_class: int  # Its first word.
    own_count: int  # That of a buffer which one variable and one tensor share.

    def buffers(self, tensors: Sequence[Eager]) -> Addresses:
        addresses = numpy.fromiter(map(id, tensors), numpy.uint64, len(tensors))
        for offset in self.to_buffer:
            addresses = words_at(addresses + offset)
        return addresses

    def counts(self, tensors: Sequence[Eager]) -> Addresses:
        """Where the buffers of these tensors, none of them empty, count the tensors and variables that share them."""
        return self.buffers(tensors) + _COUNT

    def shared(self, tensors: Sequence[Eager], places: Addresses) -> list[int]:
        """The positions of the tensors, none of them empty, whose buffers are not theirs and their variables' alone."""
        buffers = self.buffers(tensors)
        others = (words_at(places) != buffers) | (words_at(buffers + _COUNT) != self.own_count)
        return others.nonzero()[0].tolist()  # type: ignore[no-any-return]

    def are_own(self, tensors: Sequence[Eager], places: Addresses) -> Callable[[], object]:
        """A quick test that `shared` would find none."""
        buffers = self.buffers(tensors)
        return expecting([*places, *(buffers + _COUNT)], [*buffers, *[self.own_count] * len(buffers)])

    def places(self, handles: Sequence[Eager]) -> Addresses | None:
        """Where variables name their buffers, for as long as the handles live. None if a handle only has a name."""
        with _careful_reads() as follow:
            variables = [follow(id(handle), self.to_variable) for handle in handles]
            if any(follow(variable, (0,)) != self.variable_class for variable in variables):
                return None
        return numpy.array(variables, numpy.uint64) + self.place


@functools.cache
def layout() -> Layout | None:
    if os.name != "posix" or sys.maxsize < 1 << 62 or sys.implementation.name != "cpython":
        return None
    with context.execution_mode(context.SYNC), _careful_reads() as follow:
        attributes = (*_FLOAT, "shape", [2], "shared_name", context.anonymous_name())
        handles = [execute("VarHandleOp", [], attributes, 1)[0] for _ in range(_PROBES)]
        values = _assign_anew(handles)
        fields = range(0, type(values[0]).__basicsize__, WORD)
        if not (to_buffer := _search(follow, [*map(id, values)], fields, (_DATA,), [*map(address_of, values)])):
            return None
        resources = [follow(id(handle), (*to_buffer, _DATA)) for handle in handles]
        if not (inner := _search(follow, resources, _OFFSETS, (), [follow(id(x), to_buffer) for x in values])):
            return None
        found = Layout(
            to_buffer,
            (*to_buffer, _DATA, inner[0]),
            inner[1],
            follow(resources[0], (inner[0], 0)),
            follow(id(values[0]), (*to_buffer, _COUNT)),
        )
        return found if _works(found, handles, values) else None


def is_async() -> bool:
    """Then an op that has returned may have yet to run, and the words tell nothing."""
    return bool(context.context().is_async())


def _assign_anew(handles: list[Eager]) -> list[Eager]:
    values = [constant([1, 2], tf.float32) for _ in handles]
    for handle, value in zip(handles, values, strict=True):
        execute("AssignVariableOp", [handle, value], _FLOAT, 0)
    return values


def _works(found: Layout, handles: list[Eager], values: list[Eager]) -> bool:
    if (places := found.places(handles)) is None:
        return False
    shared, new = words_at(found.counts(values)), _assign_anew(handles)
    counts_fall = (words_at(found.counts(values)) == shared - 1).all()
    return bool(counts_fall and (words_at(places) == found.buffers(new)).all())


def _search(follow: Follow, starts: list[int], firsts: range, rest: Path, ends: list[int]) -> Path | None:
    """Two offsets that, with `rest` after them, lead from each start to its end.

    The least second offset is the true one: a path from an object that merely lies before the true one is longer.
    """
    pointers = [first for first in firsts if follow(starts[0], (first, 0))]
    for second, first in itertools.product(_OFFSETS, pointers):
        if all(follow(start, (first, second, *rest)) == end for start, end in zip(starts, ends, strict=True)):
            return first, second
    return None


@contextlib.contextmanager
def _careful_reads() -> Iterator[Follow]:
    """The words go through a pipe, so that a wrong address is an error of the system call. It then gives 0."""
    out, into = os.pipe()

    def follow(address: int, path: Path) -> int:
        try:
            for offset in path:
                if address % WORD or not 0 < address < 1 << 56:
                    return 0
                os.write(into, ffi.buffer(ffi.cast("char*", address + offset), WORD))
                address = int.from_bytes(os.read(out, WORD), sys.byteorder)
        except OSError:
            return 0
        return address

    try:
        yield follow
    finally:
        os.close(out)
        os.close(into)
