"""The parts of a snapshot, each of which watches one object."""

import gc
import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from ovbridge._torch import guard, stores
from ovbridge._torch.stores import MISSING, Contents, Slot, Store, same, same_contents
from ovbridge._torch.tensors import geometry, oddity

# The dicts in which a module keeps its parts. Their names are left out of paths.
REGISTRIES = frozenset({"_parameters", "_buffers", "_modules"})


class Place(NamedTuple):
    """Where an object was found."""

    path: str
    module: str  # The path of the nearest module that holds it.
    name: str  # The nearest attribute or variable, which code must mention to reach it.

    def inside(self, key: object) -> "Place":
        if not isinstance(key, (str, int)) or key in REGISTRIES:
            return self
        return Place(f"{self.path}.{key}" if self.path else str(key), self.module, self.name)


class Change(NamedTuple):
    slot: Slot
    old: object
    new: object
    rebinding: bool  # Whether only this entry was rebound, so that it could become a variable.


class Node:
    """Watches one store of one object. With `names`, it watches only those entries."""

    __slots__ = ("cls", "contents", "names", "owner", "place", "store", "variables")

    def __init__(self, owner: Any, store: Store, place: Place, names: list[str] | None = None) -> None:
        self.owner, self.cls, self.store, self.place, self.names = owner, type(owner), store, place, names
        self.variables: set[object] = set()
        self.contents = self.read()

    def read(self) -> Contents:
        if self.names is None:
            contents = self.store.read(self.owner)
        else:
            backing = self.store.backing(self.owner) or {}
            contents = {name: backing.get(name, MISSING) for name in self.names}
        for key in self.variables:
            contents.pop(key, None)
        return contents

    def unchanged(self) -> bool:
        return type(self.owner) is self.cls and same_contents(self.contents, self.read())

    def cost(self) -> int:
        """Roughly how many words could be read in the time that it takes to check this node."""
        if self.store is stores.ELEMENTS or self.store is stores.MEMBERS:
            return 4 + 4 * len(self.contents)
        return 3 if self.store.backing(self.owner) is not None else 100 + 10 * len(self.contents)

    def words(self) -> guard.Words | None:
        if self.variables:
            return None
        if self.store is stores.ELEMENTS:
            return guard.list_words(self.owner)
        if self.store is stores.MEMBERS:
            return guard.set_words(self.owner)
        if self.store is stores.CELL:
            return guard.cell_words(self.owner)
        backing = self.store.backing(self.owner)
        if backing is None:
            return None
        if self.store is stores.ATTRIBUTES:
            return guard.attribute_words(self.owner, backing)
        return guard.dict_words(backing)

    def changes(self) -> Iterator[Change]:
        if self.unchanged():
            return
        old, new = self.contents, self.read()
        keys = [key for key in old | new if not same(old.get(key, MISSING), new.get(key, MISSING))]
        resized = len(old) != len(new) and isinstance(self.owner, (list, deque)) and self.store is not stores.ATTRIBUTES
        if resized or not keys or not self.store.keyed:
            yield Change(Slot(self.owner, self.store, MISSING, *self.place[:2]), self.owner, self.owner, False)
            return
        for key in keys:
            place = self.place if self.store is stores.CELL else self.place.inside(key)
            yield Change(Slot(self.owner, self.store, key, *place[:2]), old.get(key), new.get(key), True)

    def write(self, contents: Contents) -> None:
        now = self.read()
        for key in reversed(now | contents):
            if key not in contents:
                self.store.put(self.owner, key, MISSING)
        for key, value in contents.items():
            if not same(now.get(key, MISSING), value) and self.store.keyed:
                self.store.put(self.owner, key, value)
        if not self.store.keyed:
            self.store.fill(self.owner, contents)


class CacheNode:
    """Watches that a `functools.lru_cache` keeps the entries that it had. It may gain others."""

    def __init__(self, cache: object) -> None:
        self._cache = cache
        self._table = self._parts()[1]
        self._entries: Contents = {}

    def _parts(self) -> tuple[list[object], Contents]:
        """Only the garbage collector's view of a cache shows what it holds: any list of links, and then its table."""
        parts = gc.get_referents(self._cache)
        end = max(i for i, part in enumerate(parts) if type(part) is dict and part is not vars(self._cache))
        return parts[:end], parts[end]

    def read(self) -> list[object]:
        """Watch the present entries too, and return all that they hold."""
        self._entries = self._entries | self._table
        return [*self._parts()[0], *self._entries.values()]

    def unchanged(self) -> bool:
        return all(map(operator.is_, map(self._table.get, self._entries), self._entries.values()))

    def words(self) -> guard.Words | None:
        return guard.dict_words(self._table)

    def changes(self) -> Iterator[Change]:
        if not self.unchanged():
            name = f"the cache of {getattr(self._cache, '__name__', 'a function')}"
            yield Change(Slot(self._cache, stores.ATTRIBUTES, MISSING, name, ""), self._cache, self._cache, False)


class AnswerNode:
    """Watches that a question keeps getting the same objects for an answer."""

    def __init__(self, question: Callable[[], tuple[object, ...]], name: str, words: guard.Words | None = None) -> None:
        self._question, self._answer, self._name, self._words = question, question(), name, words

    def unchanged(self) -> bool:
        return all(map(operator.is_, self._question(), self._answer))

    def words(self) -> guard.Words | None:
        return self._words

    def changes(self) -> Iterator[Change]:
        if not self.unchanged():
            yield Change(Slot(self, stores.ATTRIBUTES, MISSING, self._name, ""), self, self, False)


class TensorNode:
    """Watches what code can learn about a tensor without reading it."""

    __slots__ = ("attributes", "geometry", "is_bare", "place", "tensor")

    def __init__(self, tensor: Tensor, place: Place) -> None:
        self.tensor, self.place, self.geometry = tensor, place, geometry(tensor)
        # Once it has attributes, a Node watches them.
        self.attributes, self.is_bare = vars(tensor), not vars(tensor)

    def unchanged(self) -> bool:
        if self.is_bare and self.attributes:
            return False
        return not oddity(self.tensor) and geometry(self.tensor) == self.geometry

    def words(self) -> guard.Words | None:
        words = guard.tensor_words(self.tensor)
        return words and ([*words[0], *guard.dict_words(self.attributes)[0]], words[1])

    def changes(self) -> Iterator[Change]:
        if not self.unchanged():
            slot = Slot(self.tensor, stores.ATTRIBUTES, MISSING, *self.place[:2])
            yield Change(slot, self.tensor, self.tensor, False)
