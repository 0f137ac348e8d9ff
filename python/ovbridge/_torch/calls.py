"""Takes a call apart into tensors and a hashable description of the rest, and puts results together again."""

import collections
import contextlib
import enum
import types
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor

from ovbridge._torch.stores import (
    ATTRIBUTES,
    BYTES,
    MAX_ITEMS,
    MISSING,
    Contents,
    Nature,
    Slot,
    Store,
    is_too_large,
    layout_of,
    same,
    same_contents,
)
from ovbridge._torch.tensors import oddity

MAX_DEPTH = 64

# A tag, followed by what the comment on each tag says.
type Spec = tuple[Any, ...]


class Unreplayable(Exception):
    """A value that a replay could not recognise or rebuild."""

    def __init__(self, found: str) -> None:
        super().__init__(found)
        self.found = found


class Tag(enum.IntEnum):
    VALUE = enum.auto()  # class, value
    HELD = enum.auto()  # Held
    TENSOR = enum.auto()  # index
    SIZE = enum.auto()  # index
    SIZE_OF = enum.auto()  # index of a tensor, dimension
    SEEN = enum.auto()  # index of an earlier RECORD
    SLICE = enum.auto()  # start, stop, step
    RECORD = enum.auto()  # class, constructor arguments, (store, keys, values) for each store


class Held:
    """Keeps an object alive inside a spec, where it is compared by a token."""

    __slots__ = ("token", "value")

    def __init__(self, value: object, token: object) -> None:
        self.value, self.token = value, token

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and self.token == other.token

    def __hash__(self) -> int:
        return hash(self.token)

    def __repr__(self) -> str:
        return repr(self.token)


class _Flattener:
    """Makes specs. Tensors and mutable objects are numbered as they are met, so specs show what is shared."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.objects: list[object] = []
        self.held: list[object] = []
        self.classes: set[type] = set()
        self.sizes: list[torch.SymInt] = []
        self.contents: list[tuple[int, Store, Contents]] = []
        self.specs: dict[int, Spec] = {}
        self._budget = 10 * MAX_ITEMS

    def spec(self, value: Any, depth: int = 0) -> Spec:
        cls = type(value)
        layout = layout_of(cls)
        if layout.nature is Nature.EXACT:
            return Tag.VALUE, cls, value
        if layout.nature is Nature.INEXACT:
            return Tag.HELD, Held(value, (cls, repr(value)))
        if known := self.specs.get(id(value)):
            return known
        if layout.nature is Nature.TENSOR:
            return self.tensor(value)
        if cls is torch.SymInt:
            self.sizes.append(value)
            return Tag.SIZE, len(self.sizes) - 1
        if cls is slice:
            return Tag.SLICE, *(self.spec(part, depth + 1) for part in (value.start, value.stop, value.step))
        if layout.nature is Nature.RECORD:
            return self.record(value, layout.stores, depth + 1)
        return self.other(value)

    def tensor(self, value: Tensor) -> Spec:
        # torch.compile leaves marks that only it reads.
        if type(value) is Tensor and vars(value) and not all(name.startswith("_dynamo") for name in vars(value)):
            raise Unreplayable("a tensor with attributes of its own")
        self.specs[id(value)] = spec = (Tag.TENSOR, len(self.tensors))
        self.tensors.append(value)
        return spec

    def record(self, value: Any, stores: Sequence[Store], depth: int) -> Spec:
        if depth > MAX_DEPTH:
            raise Unreplayable(f"objects nested more than {MAX_DEPTH} deep")
        if is_too_large(value):
            raise Unreplayable(f"a {type(value).__name__} that is too large to compare")
        arguments: tuple[Spec, ...] = ()
        if isinstance(value, (tuple, frozenset)):
            arguments = self._all([*layout_of(type(value)).base.__iter__(value)], depth)
        elif isinstance(value, collections.deque):
            arguments = (self.spec(value.maxlen),)
        self.classes.add(type(value))
        index = len(self.objects)
        if stores:
            self.specs[id(value)] = (Tag.SEEN, index)
            self.objects.append(value)
        parts = []
        for store in stores:
            contents = store.read(value)
            self.contents.append((index, store, contents))
            parts.append(self.part(store, contents, depth))
        return Tag.RECORD, type(value), arguments, tuple(parts)

    def part(self, store: Store, contents: Contents, depth: int = 0) -> Spec:
        return store, self._all([*contents], depth), self._all([*contents.values()], depth)

    def _all(self, values: list[object], depth: int) -> tuple[Spec, ...]:
        self._budget -= len(values)
        if self._budget < 0:
            raise Unreplayable("more values than can be compared")
        return tuple([self.spec(value, depth) for value in values])

    def other(self, value: object) -> Spec:
        if type(value) is numpy.ndarray:
            return self.record(value, (BYTES,), 1)
        if isinstance(value, Iterator) or (hasattr(type(value), "__getitem__") and not callable(value)):
            raise Unreplayable(f"a {type(value).__name__}, whose contents cannot be compared")
        self.held.append(value)
        token = (id(value.__func__), id(value.__self__)) if isinstance(value, types.MethodType) else id(value)
        return Tag.HELD, Held(value, token)


class _ArgumentFlattener(_Flattener):
    """An attribute that counts what its object's tensors hold, as a cache's length does, is described by their size.

    Calls then keep their spec while the tensors grow.
    """

    def part(self, store: Store, contents: Contents, depth: int = 0) -> Spec:
        _, keys, values = part = super().part(store, contents, depth)
        counts = store is ATTRIBUTES and [i for i, value in enumerate(contents.values()) if type(value) is int]
        if not counts:
            return part
        sizes: dict[int, Spec] = {}
        for index in (spec[1] for spec in values if spec[0] is Tag.TENSOR and not self.tensors[spec[1]].is_nested):
            shape = self.tensors[index].shape
            # Most often the length is the last size but one. Trying it first keeps chance matches from changing a spec.
            for dim in sorted(range(len(shape)), key=lambda dim: dim != len(shape) - 2):
                if type(shape[dim]) is int and shape[dim] > 1:
                    sizes.setdefault(shape[dim], (Tag.SIZE_OF, index, dim))
        return store, keys, tuple([sizes.get(spec[2], spec) if i in counts else spec for i, spec in enumerate(values)])


class _ResultFlattener(_Flattener):
    """Goes on numbering where a call's arguments left off. What existed before the call is kept, not rebuilt."""

    def __init__(self, arguments: _Flattener, existing: Container[int]) -> None:
        super().__init__()
        self.tensors, self.objects, self.specs = [*arguments.tensors], [*arguments.objects], dict(arguments.specs)
        self._existing = existing

    def spec(self, value: Any, depth: int = 0) -> Spec:
        if id(value) in self._existing and id(value) not in self.specs and not isinstance(value, tuple):
            return Tag.HELD, Held(value, id(value))
        return super().spec(value, depth)

    def other(self, value: object) -> Spec:
        if isinstance(value, (type, types.ModuleType, types.BuiltinFunctionType)):
            return Tag.HELD, Held(value, id(value))
        raise Unreplayable(f"a new {type(value).__name__}")


class _Builder:
    """Makes the values that specs describe, in the order in which the specs were made."""

    def __init__(self, tensors: Sequence[Tensor], objects: list[object], sizes: Sequence[int]) -> None:
        self._tensors, self._objects, self._sizes = tensors, objects, sizes

    def build(self, spec: Spec) -> Any:
        match spec[0]:
            case Tag.TENSOR:
                return self._tensors[spec[1]]
            case Tag.VALUE:
                return spec[2]
            case Tag.RECORD:
                return self._record(*spec[1:])
            case Tag.HELD:
                return spec[1].value
            case Tag.SEEN:
                return self._objects[spec[1]]
            case Tag.SIZE:
                return self._sizes[spec[1]]
            case Tag.SIZE_OF:
                return self._tensors[spec[1]].shape[spec[2]]
        return slice(*map(self.build, spec[1:]))

    def _record(self, cls: type, arguments: tuple[Spec, ...], parts: tuple[Spec, ...]) -> object:
        base = layout_of(cls).base
        if base is numpy.ndarray:
            contents = self.contents(parts[0])
            self._objects.append(value := numpy.empty(contents["shape"], contents["dtype"]))
            BYTES.fill(value, contents)
            return value
        items = [self.build(argument) for argument in arguments]
        record = base.__new__(cls, items) if issubclass(cls, (tuple, frozenset)) else base.__new__(cls)
        if base is collections.deque:
            base.__init__(record, (), *items)
        if parts:
            self._objects.append(record)
        for part in parts:
            part[0].fill(record, self.contents(part))
        return record

    def contents(self, part: Spec) -> Contents:
        return dict(zip([*map(self.build, part[1])], [*map(self.build, part[2])], strict=True))


@dataclass(frozen=True)
class Outcome:
    """All that a call returned and rebound, apart from the values of its tensors."""

    result: Spec
    refills: tuple[tuple[int, Spec], ...]  # The new contents of objects inside the arguments.
    rebinds: tuple[tuple[int, Spec], ...]  # The new values of variables.

    def apply(self, call: "Call", outputs: Sequence[Tensor], sizes: Sequence[int] = ()) -> Any:
        """Repeat the effects on another call with the same spec, and return its result."""
        builder = _Builder([*call.inputs, *outputs], [*call.objects], sizes)
        result = builder.build(self.result)
        for index, part in self.refills:
            part[0].fill(call.objects[index], builder.contents(part))
        for index, spec in self.rebinds:
            call.variables[index].put(builder.build(spec))
        return result

    def build(self, tensors: Sequence[Tensor], sizes: Sequence[int] = ()) -> Any:
        """The result of a call on tensors and plain values, from its inputs followed by its outputs."""
        return _Builder(tensors, [], sizes).build(self.result)


class Call:
    """The arguments of one call, and the values of the variables: state that counts as further arguments.

    Raises:
        Unreplayable: One of them cannot be described.
    """

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], variables: Sequence[Slot] = ()) -> None:
        self.args, self.kwargs, self.variables = args, kwargs, variables
        self._values = [variable.get() for variable in variables]
        self._flat = flat = _ArgumentFlattener()
        specs = tuple([flat.spec(value) for value in (*args, *kwargs.values(), *self._values)])
        self.spec: Spec = (tuple(kwargs), specs)
        self.inputs = flat.tensors
        self.objects = flat.objects
        self.held = [*flat.held, *flat.classes]  # What the spec knows by identity alone.

    def check_inputs(self) -> None:
        """Raise Unreplayable unless the core can read every input."""
        for tensor in self.inputs:
            if found := oddity(tensor):
                raise Unreplayable(found)

    def run(self, function: Callable[..., Any]) -> Any:
        return function(*self.args, **self.kwargs)

    def outcome(self, result: object, existing: Container[int]) -> tuple[Outcome, list[Tensor], list[torch.SymInt]]:
        """What the call has done, with its outputs and symbolic sizes. `existing` has the ids of the model's state."""
        flat = _ResultFlattener(self._flat, existing)
        spec = flat.spec(result)
        refills = tuple(
            (index, flat.part(store, now))
            for index, store, before in self._flat.contents
            if not same_contents(before, now := store.read(self.objects[index]))
        )
        if any(part[0] is BYTES for _, part in refills):
            raise Unreplayable("a NumPy array that it has written to")
        rebinds = tuple(
            (index, flat.spec(value))
            for index, variable in enumerate(self.variables)
            if not same(self._values[index], value := variable.get())
        )
        return Outcome(spec, refills, rebinds), flat.tensors[len(self.inputs) :], flat.sizes

    def input_descriptions(self, parameters: Sequence[str]) -> list[dict[str, Any]]:
        """The name of each input, and the position of the argument that holds it. `parameters` names the positions."""
        roots: list[tuple[str, int | None]] = [
            *((parameters[i] if i < len(parameters) else f"input_{i}", i) for i in range(len(self.args))),
            *((name, parameters.index(name) if name in parameters else None) for name in self.kwargs),
            *((variable.path, None) for variable in self.variables),
        ]
        found: dict[int, dict[str, Any]] = {}
        for (root, position), spec in zip(roots, self.spec[1], strict=True):
            for index, name in tensor_paths(spec, root):
                found.setdefault(index, {"name": name} | ({} if position is None else {"position": position}))
        return [found[index] for index in range(len(self.inputs))]


@contextlib.contextmanager
def substituted(spec: Spec, variables: Sequence[Slot], inputs: Sequence[Tensor]) -> Iterator[Call]:
    """A call with this spec on other tensors, in new containers. The variables get their own values back afterwards."""
    keywords, specs = spec
    builder = _Builder(inputs, [], ())
    values = [builder.build(each) for each in specs]
    end = len(values) - len(variables)
    start = end - len(keywords)
    originals = [variable.get() for variable in variables]
    try:
        for variable, value in zip(variables, values[end:], strict=True):
            variable.put(value)
        yield Call(values[:start], dict(zip(keywords, values[start:end], strict=True)), variables)
    finally:
        for variable, value in zip(variables, originals, strict=True):
            if value is not MISSING or variable.get() is not MISSING:
                variable.put(value)


def tensor_paths(spec: Spec, path: str) -> Iterator[tuple[int, str]]:
    """The index of each tensor in a spec, and the keys that lead to it from `path`, joined by dots."""
    if spec[0] is Tag.TENSOR:
        yield spec[1], path
    elif spec[0] is Tag.SLICE:
        for name, part in zip(("start", "stop", "step"), spec[1:], strict=True):
            yield from tensor_paths(part, f"{path}.{name}")
    elif spec[0] is Tag.RECORD:
        for name, item in zip(getattr(spec[1], "_fields", range(len(spec[2]))), spec[2], strict=False):
            yield from tensor_paths(item, f"{path}.{name}")
        for _, keys, values in spec[3]:
            for position, (key, value) in enumerate(zip(keys, values, strict=True)):
                inner = f"{path}.{key[2] if key[0] is Tag.VALUE else position}"
                yield from tensor_paths(key, f"{inner}.key")
                yield from tensor_paths(value, inner)
