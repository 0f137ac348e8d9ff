"""The symbols of one side trace, and the guards that its code puts on them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StrictMinMaxConstraint
from torch.utils._sympy.value_ranges import ValueRanges

from ovbridge._torch.symbolic_expressions import Expression, InexpressibleError, translate

type Size = int | torch.SymInt
type Place = Mapping[str, str]  # The "op" and the "module" behind a guard.

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

require: Callable[[object], None] = torch._check  # Leaves a guard, and raises if the traced call breaks it.
smaller: Callable[[Size, Size], Size] = torch.sym_min
larger: Callable[[Size, Size], Size] = torch.sym_max


def traced_value(value: Any) -> Any:
    """What a number, symbolic or not, is in the traced call."""
    return value.node.require_hint() if isinstance(value, SYMBOLIC) else value


def is_symbolic(value: object) -> bool:
    """Whether this is a number that still depends on a symbol."""
    return isinstance(value, SYMBOLIC) and bool(value.node.expr.free_symbols)


class Symbols(ShapeEnv):
    """A shape environment that speaks the host protocol. `locate` tells which code is running."""

    def __init__(self, locate: Callable[[], Place]) -> None:
        # Sizes that merely happen to be equal, or to be 1, must stay independent.
        super().__init__(
            duck_shape=False,
            specialize_zero_one=False,
            allow_scalar_outputs=False,
            allow_dynamic_output_shape_ops=False,
            should_record_events=False,
        )
        self._locate = locate
        self._by_index: dict[int, sympy.Symbol] = {}
        self._declared: dict[sympy.Symbol, Expression] = {}
        self._places: dict[sympy.Basic, Place] = {}
        self._translated: dict[sympy.Basic, Expression] = {}
        self._extents: set[sympy.Basic] = set()
        self._assuming = False

    def declare(self, index: int, traced: int, low: int, high: int) -> Size:
        """Make the symbol for a size of an input."""
        low = max(low, 1)
        if low == high or traced == 0:
            return traced
        limits = StrictMinMaxConstraint(vr=ValueRanges(low, high), warn_only=False)
        symbol = self.create_symbol(traced, ConstantSource(f"size{index}"), DimDynamic.DYNAMIC, limits)
        self.size_like.add(symbol)
        self._by_index[index] = symbol
        self._declared[symbol] = ["symbol", index, traced, low, high]
        size: Size = self.create_symintnode(symbol, hint=traced)
        return size

    def express(self, size: Size) -> Expression:
        """A size in the protocol's form. One that has no such form is pinned."""
        if isinstance(size, int):
            return size
        expression = size.node.expr
        if expression not in self._translated:
            try:
                self._translated[expression] = translate(expression, self._declared)
            except InexpressibleError:
                self.pin([size])
                return int(traced_value(size))
        return self._translated[expression]

    def express_shape(self, sizes: Sequence[Size]) -> list[Expression]:
        """A tensor's sizes. Many ops treat an empty tensor differently, so whether it is one is guarded."""
        for size in sizes:
            if isinstance(size, torch.SymInt) and size.node.expr not in self._extents:
                self._extents.add(size.node.expr)
                bool(size > 0)
        return [self.express(size) for size in sizes]

    def pin(self, numbers: Iterable[Any], place: Place | None = None) -> None:
        """Hold the symbols behind these numbers at their traced values."""
        for number in filter(is_symbolic, numbers):
            for symbol in number.node.expr.free_symbols:
                if place:
                    self._places[sympy.Eq(symbol, self.var_to_val[symbol])] = place
                self.evaluate_expr(symbol)

    def conditions(self) -> list[dict[str, Any]]:
        """The guards for `ovb_trace_finish`."""
        return [{"size": self._condition(guard), **self._places.get(guard, {})} for guard in self._all_guards()]

    def belong_together(self, first: int, second: int, alike: bool) -> bool:
        """Whether two symbols were equal and still vary, and a guard equates them or, if `alike`, relates them."""
        a, b = (self.replace(self._by_index.get(index, sympy.S.Zero)) for index in (first, second))
        if not (a.is_Symbol and b.is_Symbol) or self.var_to_val[a] != self.var_to_val[b]:
            return False
        related = ({*map(self.replace, guard.free_symbols)} for guard in self._all_guards())
        if a == b or (alike and any({a, b} <= symbols for symbols in related)):
            return True
        return all(self._maybe_evaluate_static(test) is sympy.true for test in (a <= b, b <= a))

    def pinned_by(self, index: int) -> Place | None:
        """The code that has left a symbol only one value, if any has."""
        symbol = self._by_index.get(index)
        if symbol is None or not self.replace(symbol).is_number:
            return None
        return next((place for guard, place in reversed(self._places.items()) if guard.has(symbol)), None)

    def barred_from_one(self, index: int) -> sympy.Symbol | None:
        """The symbol, if a guard keeps it from being 1 and from nothing else."""
        symbol = self._by_index.get(index)
        return symbol if symbol is not None and not _not_one(symbol).isdisjoint(self._all_guards()) else None

    def admit_one(self, symbol: sympy.Symbol, witness: "Symbols") -> None:
        """Let a symbol be 1 wherever the guards hold of a trace that did the same with a 1 in its place."""
        for guard in witness.guards:
            either = sympy.Or(sympy.Ne(symbol, 1), guard.expr)
            self.guards.append(guard._replace(expr=either))
            self._places[either] = witness._places.get(guard.expr, {})
        self.guards[:] = [guard for guard in self.guards if guard.expr not in _not_one(symbol)]

    @contextmanager
    def general_case(self) -> Iterator[None]:
        """Take sizes to be unequal unless they are known to be equal, and leave no guard."""
        self._assuming = True
        try:
            yield
        finally:
            self._assuming = False

    def evaluate_expr(self, orig_expr: sympy.Basic, *args: Any, **kwargs: Any) -> sympy.Basic:
        if self._assuming and isinstance(orig_expr, sympy.Eq | sympy.Ne):
            known = self._maybe_evaluate_static(orig_expr)
            return sympy.S(isinstance(orig_expr, sympy.Ne)) if known is None else known
        return super().evaluate_expr(orig_expr, *args, **kwargs)

    def _log_guard(self, prefix: str, g: sympy.Basic, forcing_spec: bool) -> None:
        if g not in self._places:
            self._places[g] = self._locate()

    def _all_guards(self) -> list[sympy.Basic]:
        deferred = [check for checks in self.deferred_runtime_asserts.values() for check in checks]
        return list(dict.fromkeys([each.expr for each in self.guards] + [each.expr for each in deferred]))

    def _condition(self, guard: sympy.Basic) -> Expression:
        try:
            return translate(guard, self._declared)
        except InexpressibleError:
            pinned = (sympy.Eq(symbol, self.var_to_val[symbol]) for symbol in guard.free_symbols)
            return translate(sympy.And(*pinned), self._declared)


def _not_one(symbol: sympy.Symbol) -> set[sympy.Basic]:
    return {sympy.Gt(symbol, 1), sympy.Lt(1, symbol), sympy.Ge(symbol, 2), sympy.Ne(symbol, 1)}
