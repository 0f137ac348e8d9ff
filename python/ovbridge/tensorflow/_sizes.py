"""Sizes that vary, as expressions of the host protocol. The core does the reasoning: these only cancel like terms."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

type Dim = int | Size
type Shape = tuple[Dim, ...]


@dataclass(frozen=True, order=True)
class _Atom:
    key: str
    expression: list[Any] = field(compare=False)
    hint: int = field(compare=False)


type _Terms = Mapping[tuple[_Atom, ...], int]


class Size:
    """A polynomial that is not constant. `==` tells whether two are written alike, not whether they are equal."""

    def __init__(self, terms: _Terms, hint: int) -> None:
        self.terms = terms
        self.hint = hint  # Its value in the traced call.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Dim) -> Dim:
        terms = Counter(self.terms)
        terms.update(_terms(other))
        return _sum(terms, self.hint + hint(other))

    def __mul__(self, other: Dim) -> Dim:
        terms = Counter[tuple[_Atom, ...]]()
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                terms[tuple(sorted(left + right))] += a * b
        return _sum(terms, self.hint * hint(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _quotient(self, other) or _apply("floordiv", operator.floordiv, self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return _apply("floordiv", operator.floordiv, other, self)

    def __mod__(self, other: Dim) -> Dim:
        return 0 if _quotient(self, other) else _apply("mod", operator.mod, self, other)

    def __rmod__(self, other: int) -> Dim:
        return _apply("mod", operator.mod, other, self)

    @property
    def symbol(self) -> int | None:
        """Its index, if it is one bare symbol."""
        written = expression(self)
        return written[1] if written[0] == "symbol" else None


def _terms(size: Dim) -> _Terms:
    return size.terms if isinstance(size, Size) else {(): size}


def _sum(terms: _Terms, value: int) -> Dim:
    terms = {factors: coefficient for factors, coefficient in terms.items() if coefficient}
    return Size(terms, value) if any(terms) else value


def _atom(written: list[Any], value: int) -> Size:
    return Size({(_Atom(repr(written), written, value),): 1}, value)


def _apply(name: str, compute: Callable[[int, int], int], a: Dim, b: Dim) -> Dim:
    value = int(compute(hint(a), hint(b)))
    return _atom([name, expression(a), expression(b)], value) if Size in (type(a), type(b)) else value


def _quotient(a: Size, b: Dim) -> Dim | None:
    """`a / b`, if `b` is one term that divides each term of `a`."""
    if len(_terms(b)) != 1:
        return None
    ((divisor, scale),) = _terms(b).items()
    terms = {}
    for factors, coefficient in a.terms.items():
        if coefficient % scale or not Counter(divisor) <= Counter(factors):
            return None
        terms[tuple(sorted((Counter(factors) - Counter(divisor)).elements()))] = coefficient // scale
    return _sum(terms, a.hint // hint(b))


def symbol(index: int, traced: int, low: int, high: int) -> Size:
    return _atom(["symbol", index, traced, low, high], traced)


def hint(size: Dim) -> int:
    return size.hint if isinstance(size, Size) else size


def hints(shape: Shape) -> tuple[int, ...]:
    return tuple(map(hint, shape))


def expression(size: Dim) -> Any:
    if not isinstance(size, Size):
        return size
    products = []
    for factors, coefficient in sorted(size.terms.items()):
        parts = [atom.expression for atom in factors] + ([coefficient] if coefficient != 1 or not factors else [])
        products.append(reduce(lambda a, b: ["mul", a, b], parts))
    return reduce(lambda a, b: ["add", a, b], products)


def product(sizes: Shape | list[Dim]) -> Dim:
    return reduce(operator.mul, sizes, 1)


def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def smaller(a: Dim, b: Dim) -> Dim:
    return a if a == b else _apply("min", min, a, b)


def larger(a: Dim, b: Dim) -> Dim:
    return a if a == b else _apply("max", max, a, b)


# Conditions are sizes that are 0 or 1.
def equal(a: Dim, b: Dim) -> Dim:
    return 1 if a == b else _apply("eq", operator.eq, a, b)


def less(a: Dim, b: Dim) -> Dim:
    return 0 if a == b else _apply("lt", operator.lt, a, b)


def at_most(a: Dim, b: Dim) -> Dim:
    return 1 - less(b, a)
