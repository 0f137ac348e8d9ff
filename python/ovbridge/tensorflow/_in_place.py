"""Changes the variables of a training step in their own memory, so that a step runs no op of TensorFlow to do it.

As in TensorFlow's own fused optimizers, a buffer that anything else holds is copied first, and no lock is taken.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ovbridge._native import ffi
from ovbridge.tensorflow._adam import Adam
from ovbridge.tensorflow._addresses import is_async, layout
from ovbridge.tensorflow._eager import Eager, address_of, execute
from ovbridge.tensorflow._ops import Value
from ovbridge.tensorflow._variables import Variable, Variables

_MAX_COPIED_BYTES = 1 << 20  # To assign a larger value is quicker than to copy it.


def _bytes(variable: Variable) -> int:
    return math.prod(variable.shape) * int(variable.dtype.size)


def is_quick_to_copy(variable: Variable) -> bool:
    return 0 < _bytes(variable) <= _MAX_COPIED_BYTES


class InPlace:
    """`copied` has the new value of some variables, and `adam` updates others. All are among those that are `read`."""

    def __init__(self, copied: Mapping[Variable, Value], adam: Adam, read: Iterable[Variable]) -> None:
        self._variables, self._count, self._adam = [*copied, *adam.variables], len(copied), adam
        positions = {variable: position for position, variable in enumerate(read)}
        self._positions = [positions[variable] for variable in self._variables]
        self._assign = Variables((), self._variables).assign
        self._layout = layout()
        self._places = self._layout.places([each.handle for each in self._variables]) if self._layout else None
        self._targets: list[Any] = []
        # The ids of the tensors that the last step wrote to, and whether nothing else has got hold of them.
        self._ids: list[int] = []
        self._are_own: Callable[[], object] = bool

    def apply(self, values: Sequence[Eager], results: Sequence[Eager]) -> Sequence[Eager]:
        """Change the variables, which the program has read as `values`, and give their values after that."""
        tensors = [*map(values.__getitem__, self._positions)]
        is_as_before = [*map(id, tensors)] == self._ids and self._are_own() and not is_async()
        has_copies = not is_as_before and self._own(tensors)
        self._adam.run(results[self._count :])
        for target, result in zip(self._targets, results, strict=False):
            target[:] = result
        if not has_copies:
            return values
        self._assign(tensors)
        changed = dict(zip(self._positions, tensors, strict=True))
        return [changed.get(position, value) for position, value in enumerate(values)]

    def _own(self, tensors: list[Eager]) -> bool:
        """Put a copy in the place of each tensor that is shared, and aim at their memory. False if none is."""
        shared: Sequence[int] = range(len(tensors))
        self._ids = []
        if self._layout and self._places is not None and not is_async():
            shared = self._layout.shared(tensors, self._places)
        for index in shared:
            (tensors[index],) = execute("DeepCopy", [tensors[index]], ("T", tensors[index]._datatype_enum()), 1)
        addresses = [*map(address_of, tensors)]
        copied = zip(addresses[: self._count], self._variables, strict=False)
        self._targets = [ffi.buffer(ffi.cast("char*", address), _bytes(variable)) for address, variable in copied]
        self._adam.point_to(addresses[self._count :])
        if self._layout and self._places is not None:
            self._ids, self._are_own = [*map(id, tensors)], self._layout.are_own(tensors, self._places)
        return bool(shared)
