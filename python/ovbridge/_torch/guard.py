"""Answers "has anything changed?" for thousands of objects in microseconds.

Every watch can answer exactly, in about a microsecond. To skip that, a watch also names machine words that move
whenever its object changes, such as a dict's version or a tensor's strides, and the guard reads all of them in one
call. The words only ever save time: where the self-test does not find the expected layouts, every watch is asked.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor

from ovbridge._words import KNOWN_INTERPRETER, WORD, Reading, notices
from ovbridge._words import Words as Words
from ovbridge._words import dict_words as dict_words

_MAX_POLLED = 24
_MANAGED_DICT = 1 << 4
_INLINE_RANK = 5


class Watch(Protocol):
    def unchanged(self) -> bool: ...

    def words(self) -> Words | None:
        """None if the watch must be asked every time."""


def _read(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def attribute_words(owner: object, attributes: object) -> Words:
    """The class of an object, the address of its dict where the interpreter manages it, and the dict's version."""
    pointer = (id(owner) - 3 * WORD,) if type(owner).__flags__ & _MANAGED_DICT else ()
    return (id(owner) + WORD, *pointer, id(attributes) + 3 * WORD), ()


def list_words(items: list[Any]) -> Words:
    first = _read(id(items) + 3 * WORD)
    return (id(items) + 2 * WORD, id(items) + 3 * WORD), range(first, first + list.__len__(items) * WORD, WORD)


def set_words(members: object) -> Words:
    """The count, the size and the address of the table, and the member in each of its entries."""
    mask, table = _read(id(members) + 4 * WORD), _read(id(members) + 5 * WORD)
    return range(id(members) + 3 * WORD, id(members) + 6 * WORD, WORD), range(
        table, table + (mask + 1) * 2 * WORD, 2 * WORD
    )


def cell_words(cell: object) -> Words:
    return (id(cell) + 2 * WORD,), ()


def function_words(function: object) -> Words:
    """The code, the defaults and the defaults of keywords."""
    return range(id(function) + 6 * WORD, id(function) + 9 * WORD, WORD), ()


def tensor_words(tensor: Tensor) -> Words | None:
    """The address of the TensorImpl, and in it the storage, rank, sizes, strides, offset and type."""
    if (rank := tensor.ndim) > _INLINE_RANK:
        return None
    fields = (2, 8, *range(9, 9 + rank), *range(14, 14 + rank), 19, 21)
    start = tensor._cdata
    return (id(tensor) + 2 * WORD,), [start + field * WORD for field in fields]


def storage_words(storage: torch.UntypedStorage) -> Words:
    """The address of the data, and its deleter, which is what marks it as copy-on-write."""
    return (storage._cdata + 2 * WORD, storage._cdata + 3 * WORD), ()


@cache
def words_are_reliable() -> bool:
    """Whether this Python and this PyTorch lay their objects out as the functions above assume."""
    if not KNOWN_INTERPRETER:
        return False
    with torch.inference_mode(False):
        base = torch.zeros(4, 4)
        tensor, owner, items, cell = base[:3, :3], torch.nn.Identity(), [0], (lambda: base).__closure__
        members = {0}
        if cell is None or _read(id(tensor) + 2 * WORD) != tensor._cdata:
            return False
        views: list[Callable[[Tensor], Tensor]] = [
            lambda t: t.t(),
            lambda t: t[:2],
            lambda t: t.as_strided(t.shape, t.stride(), 1),
            lambda t: t.view(torch.int32),
            lambda t: t.clone(),
            lambda t: torch.empty_like(t),
        ]

        def swaps(view: Callable[[Tensor], Tensor]) -> bool:
            return notices(tensor_words(tensor), lambda: setattr(tensor, "data", view(tensor)))

        return (
            all(map(swaps, views))
            and notices(storage_words(base.untyped_storage()), lambda: torch._lazy_clone(base))
            and notices(storage_words(base.untyped_storage()), base.zero_)
            and notices(dict_words(vars(owner)), owner.eval)
            and notices(attribute_words(owner, vars(owner)), lambda: setattr(owner, "__dict__", dict(vars(owner))))
            and notices(attribute_words(owner, vars(owner)), lambda: setattr(owner, "__class__", torch.nn.Tanh))
            and notices(list_words(items), lambda: items.__setitem__(0, 1))
            and notices(set_words(members), lambda: members.symmetric_difference_update({0, 1}))
            and notices(function_words(views[0]), lambda: setattr(views[0], "__code__", views[1].__code__))
            and notices(function_words(views[0]), lambda: setattr(views[0], "__defaults__", (0,)))
            and notices(cell_words(cell[0]), lambda: setattr(cell[0], "cell_contents", None))
        )


class Guard:
    """A set of watches that are checked together."""

    def __init__(self, watches: Sequence[Watch]) -> None:
        self._watches = watches
        self._noisy: set[Watch] = set()
        # One attribute, so that other threads see a consistent state: the reading, its watches, and the others.
        self._state: tuple[Reading | None, list[Watch], list[Watch]] = (None, [], [])

    def holds(self) -> bool:
        reading, _, polled = self._state
        if reading is None or not reading.holds():
            return self._ask_all()
        return not polled or all(watch.unchanged() for watch in polled)

    def _ask_all(self) -> bool:
        watches, (previous, read, _) = self._watches, self._state
        moved = [read[position] for position in previous.moved()] if previous else []
        if not all(watch.unchanged() for watch in (*moved, *watches)):
            return False
        if not words_are_reliable():
            return True
        # A script's globals move all the time, without any change to the few that the model uses.
        if len(moved) + len(self._noisy) <= _MAX_POLLED:
            self._noisy.update(moved)
        words = {watch: None if watch in self._noisy else watch.words() for watch in watches}
        reading = Reading([found for found in words.values() if found])
        # Another thread may have changed something between the question and the reading.
        if threading.active_count() > 1 and not all(watch.unchanged() for watch in watches):
            return False
        self._state = (reading, [w for w in watches if words[w]], [w for w in watches if not words[w]])
        return True
