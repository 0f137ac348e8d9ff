"""Turns calibration data, as users have it, into arguments like those of a call. It knows no framework."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ovbridge._errors import InvalidArgumentError

type Slots = dict[int | str, Any]  # Arguments, by position or by keyword.


class Sample(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    labels: Any = None


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """The same containers, with `function` applied to the tensors and arrays in them."""
    if is_array(value):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_arrays(function, item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [map_arrays(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def arrays_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, value)
    return found


class Binder:
    """Puts each item of the data in the place of a call's tensors. What is left over are its labels."""

    def __init__(self, call: Sample, parameters: Sequence[str], adopt: Callable[[Any, Any], Any]) -> None:
        """`adopt(array, like)` copies an array into a tensor that can stand in for `like`, which may be None."""
        self._slots: Slots = dict([*enumerate(call.args), *call.kwargs.items()])
        self._wanted = [slot for slot, value in self._slots.items() if arrays_in(value)]
        self._names = {slot: slot for slot in call.kwargs} | dict(zip(range(len(call.args)), parameters, strict=False))
        self._adopt = adopt

    def samples(self, item: Any) -> Iterator[Sample]:
        """A batch that is larger than the call's is cut to its size, so that one plan serves both."""
        if not arrays_in(item):
            expected = "tensors, or tuples or dicts of them"
            raise InvalidArgumentError(f"Expected `calibration` to give {expected}, but found {type(item).__name__}.")
        given, labels = self._bind(item)
        arrays, likes = arrays_in(given), arrays_in([self._slots[slot] for slot in given])
        if len(arrays) != len(likes):
            likes = [None] * len(arrays)
        elif arrays and all(len(a.shape) + 1 == len(b.shape) for a, b in zip(arrays, likes, strict=True)):
            given, labels = map_arrays(lambda array: array[None], (given, labels))
        rows, batch = _rows_and_batch(arrays_in(given), likes)
        if rows <= batch:
            yield self._sample(given, labels, likes)
            return
        for start in range(0, rows - batch + 1, batch):

            def cut(array: Any, start: int = start) -> Any:
                return array[start : start + batch] if tuple(array.shape[:1]) == (rows,) else array

            yield self._sample(map_arrays(cut, given), map_arrays(cut, labels), likes)

    def _bind(self, item: Any) -> tuple[Slots, Any]:
        first = self._slots[self._wanted[0]] if self._wanted else None
        if isinstance(item, Mapping):
            if named := {slot: self._names[slot] for slot in self._wanted if self._names.get(slot) in item}:
                rest = {key: value for key, value in item.items() if key not in named.values()}
                return {slot: item[name] for slot, name in named.items()}, _only(rest)
            if isinstance(first, Mapping):
                rest = {key: value for key, value in item.items() if key not in first}
                return {self._wanted[0]: {key: item[key] for key in first if key in item}}, _only(rest)
            values = sorted((key for key in item if arrays_in(item[key])), key=_looks_like_labels)
            item = [item[key] for key in values]
        if not isinstance(item, (tuple, list)) or (isinstance(first, (tuple, list)) and is_array(item[0])):
            item = [item]
        if not is_array(item[0]) and (is_array(first) or isinstance(item[0], Mapping)):  # As in ((x, mask), labels).
            given, labels = self._bind(item[0])
            return given, _only(item[1:]) if item[1:] else labels
        return dict(zip(self._wanted, item, strict=False)), _only(item[len(self._wanted) :])

    def _sample(self, given: Slots, labels: Any, likes: Sequence[Any]) -> Sample:
        remaining = iter(likes)
        given = map_arrays(lambda array: self._adopt(array, next(remaining)), given)
        slots = {slot: value for slot, value in self._slots.items() if slot not in self._wanted} | given
        args: list[Any] = []
        while len(args) in slots:
            args.append(slots[len(args)])
        kwargs = {self._names[slot]: value for slot, value in slots.items() if slot in self._names}
        for position in range(len(args)):
            kwargs.pop(self._names.get(position, ""), None)
        return Sample(args, kwargs, map_arrays(lambda array: self._adopt(array, None), labels))


def _looks_like_labels(key: object) -> bool:
    return str(key).lower() in ("label", "labels", "target", "targets", "y")


def _only(values: Sequence[Any] | Mapping[Any, Any]) -> Any:
    """None, the one value, or all of them."""
    if len(values) > 1:
        return values
    return next(iter(values.values() if isinstance(values, Mapping) else values), None)


def _rows_and_batch(arrays: Sequence[Any], likes: Sequence[Any]) -> tuple[int, int]:
    """The first size of all arrays and that of all the call's tensors, if they differ in nothing else. Else zeros."""
    sizes = set()
    for array, like in zip(arrays, likes, strict=True):
        if (
            like is None
            or not len(like.shape)
            or not len(array.shape)
            or tuple(array.shape[1:]) != tuple(like.shape[1:])
        ):
            return 0, 0
        sizes.add((int(array.shape[0]), int(like.shape[0])))
    rows, batch = sizes.pop() if len(sizes) == 1 else (0, 0)
    return (rows, batch) if batch else (0, 0)
