"""The ways in which Python objects hold other objects, behind one interface for reading and writing them."""

import collections
import contextlib
import enum
import functools
import gc
import operator
import pathlib
import re
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy
import torch

type Contents = dict[Any, Any]

# Containers and arrays beyond these sizes are not compared between calls.
MAX_ITEMS = 10_000
MAX_BYTES = 1 << 16


class Absence(enum.Enum):
    MISSING = enum.auto()


MISSING = Absence.MISSING

_EXACT = (
    *(type(None), bool, int, str, bytes, range, type(...), type(NotImplemented), re.Pattern, numpy.dtype),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, enum.Enum, pathlib.PurePath),
    *(numpy.integer, numpy.bool_),
)
_INEXACT = (float, complex, numpy.inexact)


class Nature(enum.Enum):
    """How the instances of a class are told apart."""

    EXACT = enum.auto()  # By equality.
    INEXACT = enum.auto()  # By their text, since NaN is unequal to itself and -0.0 is equal to 0.0.
    TENSOR = enum.auto()
    RECORD = enum.auto()  # By what their stores hold. They can be rebuilt from it.
    OTHER = enum.auto()  # By identity.


class Store:
    """One kind of place inside an object. Reading and writing it runs none of the object's own code."""

    keyed = True  # Whether one entry can be rebound without regard to the others.

    def read(self, owner: Any) -> Contents:
        raise NotImplementedError

    def fill(self, owner: Any, contents: Contents) -> None:
        """Make `contents` all that the store holds."""
        for key in self.read(owner).keys() - contents.keys():
            self.put(owner, key, MISSING)
        for key, value in contents.items():
            self.put(owner, key, value)

    def put(self, owner: Any, key: Any, value: object) -> None:
        """Rebind one entry. MISSING removes it."""
        contents = {**self.read(owner), key: value}
        self.fill(owner, {key: value for key, value in contents.items() if value is not MISSING})

    def backing(self, owner: Any) -> Contents | None:
        """The dict that changes whenever the store does, if there is one."""
        return None

    def __repr__(self) -> str:
        return type(self).__name__


class _DictStore(Store):
    def backing(self, owner: Any) -> Contents:
        raise NotImplementedError

    def read(self, owner: Any) -> Contents:
        return dict(dict.items(self.backing(owner)))

    def put(self, owner: Any, key: Any, value: object) -> None:
        if value is MISSING:
            dict.pop(self.backing(owner), key, None)
        else:
            dict.__setitem__(self.backing(owner), key, value)


class _Items(_DictStore):
    def backing(self, owner: Any) -> Contents:
        items: Contents = owner
        return items

    def fill(self, owner: Any, contents: Contents) -> None:
        dict.clear(owner)
        dict.update(owner, contents)


class _Attributes(_DictStore):
    def backing(self, owner: Any) -> Contents:
        attributes: Contents = object.__getattribute__(owner, "__dict__")
        return attributes


class _ClassAttributes(_DictStore):
    def backing(self, owner: Any) -> Contents:
        attributes: Contents = gc.get_referents(vars(owner))[0]
        return attributes

    def put(self, owner: Any, key: Any, value: object) -> None:
        if value is MISSING:
            type.__delattr__(owner, key)
        else:
            type.__setattr__(owner, key, value)


class _OrderedItems(Store):
    def read(self, owner: Any) -> Contents:
        return dict(collections.OrderedDict.items(owner))

    def fill(self, owner: Any, contents: Contents) -> None:
        collections.OrderedDict.clear(owner)
        for key, value in contents.items():
            collections.OrderedDict.__setitem__(owner, key, value)

    def backing(self, owner: Any) -> Contents | None:
        # Reordering leaves the underlying dict alone.
        return owner if dict.__len__(owner) < 2 else None


class _ThreadAttributes(Store):
    def read(self, owner: Any) -> Contents:
        return dict(vars(owner))

    def fill(self, owner: Any, contents: Contents) -> None:
        ITEMS.fill(vars(owner), contents)


class _Elements(Store):
    def __init__(self, base: Any) -> None:
        self._base = base

    def read(self, owner: Any) -> Contents:
        return dict(enumerate(self._base.__iter__(owner)))

    def fill(self, owner: Any, contents: Contents) -> None:
        self._base.clear(owner)
        self._base.extend(owner, contents.values())


class _Members(Store):
    keyed = False

    def read(self, owner: Any) -> Contents:
        return dict.fromkeys(set.__iter__(owner))

    def fill(self, owner: Any, contents: Contents) -> None:
        set.clear(owner)
        set.update(owner, contents)


class _Fields(Store):
    """`__slots__`, or the fields of a built-in class."""

    def __init__(self, descriptors: dict[str, Any]) -> None:
        self._descriptors = descriptors

    def read(self, owner: Any) -> Contents:
        contents = {}
        for name, descriptor in self._descriptors.items():
            with contextlib.suppress(AttributeError, ValueError):
                contents[name] = descriptor.__get__(owner)
        return contents

    def put(self, owner: Any, key: Any, value: object) -> None:
        if value is MISSING:
            self._descriptors[key].__delete__(owner)
        else:
            self._descriptors[key].__set__(owner, value)


class _ContextValue(Store):
    def read(self, owner: Any) -> Contents:
        return {"value": owner.get(MISSING)}

    def put(self, owner: Any, key: Any, value: object) -> None:
        if value is not MISSING:
            owner.set(value)


class _Bytes(Store):
    keyed = False

    def read(self, owner: Any) -> Contents:
        array = numpy.asarray(owner)
        return {"dtype": array.dtype, "shape": array.shape, "bytes": array.tobytes()}

    def fill(self, owner: Any, contents: Contents) -> None:
        numpy.asarray(owner)[...] = numpy.frombuffer(contents["bytes"], contents["dtype"]).reshape(contents["shape"])


def _fields(cls: type, *names: str) -> Store:
    return _Fields({name: vars(cls)[name] for name in names})


ITEMS = _Items()
ORDERED_ITEMS = _OrderedItems()
ATTRIBUTES = _Attributes()
CLASS_ATTRIBUTES = _ClassAttributes()
THREAD_ATTRIBUTES = _ThreadAttributes()
ELEMENTS = _Elements(list)
MEMBERS = _Members()
CELL = _fields(types.CellType, "cell_contents")
CONTEXT_VALUE = _ContextValue()
BYTES = _Bytes()

_BUILT_IN_STORES: dict[type, tuple[Store, ...]] = {
    object: (),
    tuple: (),
    frozenset: (),
    list: (ELEMENTS,),
    dict: (ITEMS,),
    set: (MEMBERS,),
    collections.OrderedDict: (ORDERED_ITEMS,),
    collections.defaultdict: (ITEMS, _fields(collections.defaultdict, "default_factory")),
    collections.deque: (_Elements(collections.deque),),
    types.SimpleNamespace: (),
}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def _is_written_in_python(cls: type) -> bool:
    native_constructor = isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not native_constructor


class Layout:
    """What the instances of one class are made of."""

    def __init__(self, cls: type) -> None:
        native = [base for base in cls.__mro__ if not _is_written_in_python(base) and base.__module__ != "typing"]
        self.base: Any = native[0]
        self.stores = _BUILT_IN_STORES.get(self.base, ())
        if issubclass(cls, threading.local):
            self.stores += (THREAD_ATTRIBUTES,)
        elif cls.__dictoffset__:
            self.stores += (ATTRIBUTES,)
        slots = {
            name: member
            for base in cls.__mro__
            if base not in native and not vars(base).get("_ovbridge_stand_in")
            for name, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType)
        }
        if slots:
            self.stores += (_Fields(slots),)
        self.nature = self._nature(cls)

    def _nature(self, cls: type) -> Nature:
        if issubclass(cls, _EXACT):
            return Nature.EXACT
        if issubclass(cls, _INEXACT):
            return Nature.INEXACT
        if issubclass(cls, torch.Tensor):
            return Nature.TENSOR
        if cls is object or issubclass(cls, torch.nn.Module):
            return Nature.OTHER
        return Nature.RECORD if self.base in _BUILT_IN_STORES or issubclass(cls, tuple) else Nature.OTHER


layout_of: Callable[[type], Layout] = functools.lru_cache(maxsize=512)(Layout)


def is_too_large(value: object) -> bool:
    """Whether comparing a container on every call would cost more than a replay is likely to save."""
    if isinstance(value, (dict, list, tuple, set, frozenset, collections.deque)):
        return bool(layout_of(type(value)).base.__len__(value) > MAX_ITEMS)
    if isinstance(value, numpy.ndarray):
        return value.nbytes > MAX_BYTES or value.dtype.hasobject
    return isinstance(value, bytearray) and len(value) > MAX_BYTES


def same(old: Any, new: Any) -> bool:
    """Whether no code could tell that an entry was rebound from `old` to `new`."""
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(same, old, new))
    if isinstance(old, types.MethodType):
        return old.__func__ is new.__func__ and old.__self__ is new.__self__
    nature = layout_of(type(old)).nature
    return bool(old == new) if nature is Nature.EXACT else nature is Nature.INEXACT and repr(old) == repr(new)


def same_contents(old: Contents, new: Contents) -> bool:
    if len(old) != len(new):
        return False
    before, now = [*old, *old.values()], [*new, *new.values()]
    return all(map(operator.is_, before, now)) or all(map(same, before, now))


class Slot:
    """One entry of one object's store."""

    def __init__(self, owner: object, store: Store, key: object, path: str, module: str) -> None:
        self.owner, self.store, self.key = owner, store, key
        self.path = path
        self.module = module  # The path of the nearest module that holds it.
        self.identity = (id(owner), store, key)

    def get(self) -> object:
        backing = self.store.backing(self.owner)
        return dict.get(self.store.read(self.owner) if backing is None else backing, self.key, MISSING)

    def put(self, value: object) -> None:
        self.store.put(self.owner, self.key, value)
