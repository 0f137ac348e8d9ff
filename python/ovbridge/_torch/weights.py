"""Notices writes to weights, by whatever route they come.

A storage that is marked copy-on-write, with no second owner, turns ordinary without a copy when anyone asks to write to
it. Saving it or taking its address does the same, so a lost mark only means that the values must be compared. Marking
again would hide a write from another compiled model, so one registry owns the marks.
"""

import collections
import ctypes
import weakref
from collections.abc import Iterable

import torch
from torch import Tensor

from ovbridge._native import ffi, lib, raise_if_set
from ovbridge._torch import guard
from ovbridge._torch.locks import fork_safe_lock
from ovbridge._torch.tensors import address, copy_of_storage, digest, oddity, placement, storage_id, torch_c, view_like


class _Mark:
    """The mark on one storage. It is replaced, never repaired, so a watch can tell that it was once lost."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage = storage
        self.replaced = ctypes.c_uint64(0)
        self.digests: dict[tuple[object, ...], int] = {}


_marks: weakref.WeakValueDictionary[int, _Mark] = weakref.WeakValueDictionary()
_lock = fork_safe_lock()  # Marking one storage from two threads would free it twice.


def _other_users(tensor: Tensor, known: int) -> bool:
    """Whether more than `known` tensors use this one's storage. The storage's Python object counts as a user."""
    storage = tensor.untyped_storage()
    return bool(torch_c._storage_Use_Count(storage._cdata) > known + 1)


def _place_mark(tensor: Tensor) -> bool:
    storage = ffi.cast("void*", storage_id(tensor))
    try:
        raise_if_set(lib.ovb_marking_begin(storage, ffi.cast("void*", torch_c._data_address(tensor))))
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # PyTorch did not allocate this memory.
        return False
    finally:
        raise_if_set(lib.ovb_marking_end(storage))
    return True


def _mark(tensor: Tensor, known_users: int) -> _Mark | None:
    """The storage's mark, which is made anew if it was lost. None if a write could go unnoticed."""
    storage = tensor.untyped_storage()
    mark = _marks.get(storage._cdata)
    if mark and torch_c._is_cow_tensor(tensor):
        return mark
    if mark:
        mark.replaced.value = 1
        _marks.pop(storage._cdata, None)
    # `numpy()` makes a storage unresizable, and its array keeps a tensor alive through which it can write unseen.
    if storage.is_shared() or (not storage.resizable() and _other_users(tensor, known_users)):
        return None
    if not (torch_c._is_cow_tensor(tensor) or _place_mark(tensor)):
        return None
    _marks[storage._cdata] = mark = _Mark(storage)
    return mark


def _digest(tensor: Tensor, mark: _Mark) -> int:
    view = (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())
    if view not in mark.digests:
        mark.digests[view] = digest(tensor)
    return mark.digests[view]


class Weight:
    """Watches the values of one tensor, from the moment that `remember` is called."""

    def __init__(self, tensor: Tensor, mark: _Mark, known_users: int) -> None:
        self.tensor, self._mark, self._known_users = tensor, mark, known_users
        self._placement = placement(tensor)
        self._digest: int | None = None

    def remember(self) -> None:
        if self._is_intact():
            self._digest = _digest(self.tensor, self._mark)

    def _is_intact(self) -> bool:
        marked = torch_c._is_cow_tensor(self.tensor) and not self._mark.replaced.value
        return bool(marked and placement(self.tensor) == self._placement)

    def unchanged(self) -> bool:
        if self._is_intact():
            return True
        with _lock:
            mark = None if oddity(self.tensor) else _mark(self.tensor, self._known_users)
        if mark is None or _digest(self.tensor, mark) != self._digest:
            return False
        self._mark, self._placement = mark, placement(self.tensor)
        return True

    def words(self) -> guard.Words | None:
        # The snapshot watches the tensor itself, and has this watch asked whenever that has moved.
        near, far = guard.storage_words(self._mark.storage)
        return [*near, ctypes.addressof(self._mark.replaced)], far


def watch(tensors: Iterable[Tensor]) -> dict[int, Weight]:
    """Mark plain tensors, and return watches by `id` for those that can be marked."""
    distinct = {id(tensor): tensor for tensor in tensors}
    users = collections.Counter(map(storage_id, distinct.values()))
    with _lock:
        return {
            key: Weight(tensor, mark, users[storage_id(tensor)])
            for key, tensor in distinct.items()
            if (mark := _mark(tensor, users[storage_id(tensor)]))
        }


def _private_file_mappings() -> list[range]:
    try:
        with open("/proc/self/maps", "rb") as maps:
            rows = [line.split(maxsplit=5) for line in maps]
    except OSError:
        return []
    bounds = [row[0].split(b"-") for row in rows if row[1].endswith(b"p") and row[4] != b"0"]
    return [range(int(start, 16), int(end, 16)) for start, end in bounds]


def move_out_of_files(tensors: Iterable[Tensor]) -> None:
    """Copy file-mapped weights, which cannot be marked, into ordinary memory, unless something else shares them."""
    alone = [tensor for tensor in tensors if not _other_users(tensor, 1)]
    mappings = _private_file_mappings() if alone else []
    for tensor in alone:
        start = address(tensor)
        if any(start in mapping for mapping in mappings):
            with torch.inference_mode(tensor.is_inference()):
                whole = tensor.untyped_storage().nbytes() == tensor.nbytes
                tensor.data = view_like(tensor, copy_of_storage(tensor)) if whole else tensor.detach().clone()
