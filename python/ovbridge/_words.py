"""Reads many machine words in one gather, such as the versions of dicts, to tell cheaply that nothing has changed."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy

# Addresses of words: those in objects that the watch keeps alive, then those that are only valid while these hold.
type Words = tuple[Sequence[int], Sequence[int]]

WORD = 8
KNOWN_INTERPRETER = sys.implementation.name == "cpython" and sys.version_info[:2] == (3, 12) and sys.maxsize > 1 << 62


def dict_words(items: object) -> Words:
    return (id(items) + 3 * WORD,), ()


@cache
def _gather() -> Callable[[Any], Any]:
    """Reads the words at an array of indices, as `_indices` makes them."""
    memory = (ctypes.c_uint64 * (1 << 56)).from_address(WORD)
    return numpy.frombuffer(memory, numpy.uint64).__getitem__


def _indices(addresses: list[int]) -> Any:
    return numpy.array(addresses, numpy.int64) // WORD - 1


class Reading:
    """The words of some watches, as they were at one moment."""

    def __init__(self, all_words: Sequence[Words]) -> None:
        self._gather = _gather()
        self._counts = [len(near) for near, _ in all_words]
        self._near = _indices([address for near, _ in all_words for address in near])
        self._far = _indices([address for _, far in all_words for address in far])
        self._near_values = self._gather(self._near).tobytes()
        self._far_values = self._gather(self._far).tobytes()

    def holds(self) -> bool:
        gather = self._gather
        return bool(
            gather(self._near).tobytes() == self._near_values and gather(self._far).tobytes() == self._far_values
        )

    def moved(self) -> set[int]:
        """The positions of the watches whose first group of words has moved."""
        differs = self._gather(self._near) != numpy.frombuffer(self._near_values, numpy.uint64)
        return set(numpy.repeat(range(len(self._counts)), self._counts)[differs].tolist())


def notices(words: Words | None, change: Callable[[], object]) -> bool:
    reading = Reading([words or ((), ())])
    held = reading.holds()
    change()
    return held and not reading.holds()
