"""Translates PyTorch's sympy expressions into the size expressions of the host protocol."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import sympy
from torch.utils._sympy import functions

type Expression = int | list[Any]
type _Fraction = tuple[Expression, int]  # The denominator is positive.

# With factors this coarse, float arithmetic on sizes does not round, so integer arithmetic agrees with it.
_FINEST_FLOAT = 1024

_OPERATORS = (
    (sympy.Add, "add"),
    (sympy.Mul | sympy.And, "mul"),
    (functions.FloorDiv, "floordiv"),
    (functions.Mod | functions.PythonMod | sympy.Mod, "mod"),
    (functions.Min | sympy.Min, "min"),
    (functions.Max | sympy.Max | sympy.Or, "max"),
    (sympy.Eq, "eq"),
    (sympy.Lt, "lt"),
    (sympy.Le, "le"),
)


class InexpressibleError(Exception):
    """The expression needs more than integer arithmetic."""


def translate(expression: sympy.Basic, symbols: Mapping[sympy.Symbol, Expression]) -> Expression:
    """Give an integer or a condition in the protocol's form, in which a condition is 0 or 1."""

    def integer(e: sympy.Basic) -> Expression:
        if e in symbols:
            return symbols[e]
        if isinstance(e, sympy.Integer):
            return int(e)
        if isinstance(e, sympy.logic.boolalg.BooleanAtom):
            return int(bool(e))
        if isinstance(e, sympy.Gt | sympy.Ge):
            return integer(e.reversed)
        if isinstance(e, sympy.Ne):
            return ["eq", _fold("eq", map(integer, e.args)), 0]
        if isinstance(e, sympy.Not):
            return ["eq", integer(e.args[0]), 0]
        if isinstance(e, sympy.Pow | functions.PowByNatural) and e.args[1] in range(1, 9):
            return _fold("mul", [integer(e.args[0])] * int(e.args[1]))
        if isinstance(e, functions.FloorToInt | functions.CeilToInt | functions.TruncToInt):
            return rounded(e)
        for kind, operator in _OPERATORS:
            if isinstance(e, kind):
                return _fold(operator, map(integer, e.args))
        raise InexpressibleError(str(e))

    def rounded(e: sympy.Basic) -> Expression:
        (real,) = e.args
        is_quotient = isinstance(real, functions.IntTrueDiv)
        top, bottom = map(integer, real.args) if is_quotient else fraction(real)
        down: Expression = ["floordiv", top, bottom]
        up: Expression = ["mul", -1, ["floordiv", ["mul", -1, top], bottom]]
        if isinstance(e, functions.TruncToInt):
            return ["add", ["max", down, 0], ["min", up, 0]]
        return down if isinstance(e, functions.FloorToInt) else up

    def fraction(e: sympy.Basic) -> _Fraction:
        if isinstance(e, functions.ToFloat):
            return integer(e.args[0]), 1
        if isinstance(e, sympy.Number):
            top, bottom = float(e).as_integer_ratio()
            if bottom <= _FINEST_FLOAT and abs(top) <= _FINEST_FLOAT**2:
                return top, bottom
        if isinstance(e, functions.IntTrueDiv | functions.FloatTrueDiv) and _is_power_of_two(e.args[1]):
            return _multiply(fraction(e.args[0]), (1, int(e.args[1])))
        if isinstance(e, sympy.Add | sympy.Mul):
            return reduce(_add if isinstance(e, sympy.Add) else _multiply, map(fraction, e.args))
        return integer(e), 1

    return integer(expression)


def _fold(operator: str, operands: Iterable[Expression]) -> Expression:
    return reduce(lambda a, b: [operator, a, b], operands)


def _add(a: _Fraction, b: _Fraction) -> _Fraction:
    return ["add", ["mul", a[0], b[1]], ["mul", b[0], a[1]]], a[1] * b[1]


def _multiply(a: _Fraction, b: _Fraction) -> _Fraction:
    return ["mul", a[0], b[0]], a[1] * b[1]


def _is_power_of_two(e: sympy.Basic) -> bool:
    return isinstance(e, sympy.Number) and float(e) in {2.0**k for k in range(_FINEST_FLOAT.bit_length())}
