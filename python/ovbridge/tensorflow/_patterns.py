"""Finds trees of ops in a program."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy

from ovbridge.tensorflow._ops import Op, Value

# An op and the patterns of its inputs, the name of any tensor, or a constant.
type Pattern = tuple[Any, ...] | str | float


class Found(NamedTuple):
    ops: list[Op]  # In the order in which they run.
    named: dict[str, Value]


def find(
    pattern: Pattern, last: Op | None, producers: Mapping[Value, Op], number_of: Callable[[Value], float | None]
) -> Found | None:
    """The tree that ends in `last`. `number_of` gives the value of a constant scalar."""
    named: dict[str, Value] = {}
    ops: dict[Op, None] = {}

    def op_fits(pattern: Any, op: Op | None) -> bool:
        if op is None or op.type != pattern[0] or not all(map(fits, pattern[1:], op.inputs)):
            return False
        ops[op] = None
        return op.type != "Mean" or op["keep_dims"]

    def fits(pattern: Pattern, value: Value) -> bool:
        if isinstance(pattern, tuple):
            return op_fits(pattern, producers.get(value))
        if isinstance(pattern, str):
            return named.setdefault(pattern, value) == value
        number = number_of(value)
        return isinstance(number, (int, float)) and number in (pattern, numpy.float32(pattern).item())

    return Found([*ops], named) if op_fits(pattern, last) else None
