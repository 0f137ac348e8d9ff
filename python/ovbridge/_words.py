"""Reads many machine words at once, such as the versions of dicts, to tell cheaply that nothing has changed."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy

from ovbridge._native import LIBRARY

# Addresses of words: those in objects that the watch keeps alive, then those that are only valid while these hold.
type Words = tuple[Sequence[int], Sequence[int]]

WORD = 8
KNOWN_INTERPRETER = sys.implementation.name == "cpython" and sys.version_info[:2] == (3, 12) and sys.maxsize > 1 << 62

# Unlike cffi this keeps the interpreter's lock, so no other thread can free a word while it is read.
_words_hold = ctypes.PyDLL(str(LIBRARY)).ovb_words_hold


def dict_words(items: object) -> Words:
    return (id(items) + 3 * WORD,), ()


@cache
def _memory() -> Any:
    """Every word but the first."""
    return numpy.frombuffer((ctypes.c_uint64 * (1 << 56)).from_address(WORD), numpy.uint64)


def words_at(addresses: Any) -> Any:
    return _memory()[addresses // WORD - 1]


def expecting(addresses: Any, values: Any) -> Callable[[], int]:
    """A test that words have these values. It reads them in order, and none after the first that differs."""
    table = numpy.empty(1 + 2 * len(addresses), numpy.uint64)
    table[0], table[1::2], table[2::2] = len(addresses), addresses, values
    return partial(_words_hold, table.tobytes())


class Reading:
    """The words of some watches, as they were at one moment."""

    def __init__(self, all_words: Sequence[Words]) -> None:
        self._counts = [len(near) for near, _ in all_words]
        self._near = numpy.array([address for near, _ in all_words for address in near], numpy.uint64)
        self._near_values = words_at(self._near)
        far = numpy.array([address for _, far in all_words for address in far], numpy.uint64)
        # A run of the model leaves them out of the caches, and memory is quickest to read in order.
        addresses = numpy.concatenate([numpy.unique(self._near), numpy.unique(far)])
        self.holds = expecting(addresses, words_at(addresses))

    def moved(self) -> set[int]:
        """The positions of the watches whose first group of words has moved."""
        differs = words_at(self._near) != self._near_values
        return set(numpy.repeat(range(len(self._counts)), self._counts)[differs].tolist())


def notices(words: Words | None, change: Callable[[], object]) -> bool:
    reading = Reading([words or ((), ())])
    held = reading.holds()
    change()
    return bool(held) and not reading.holds()
