"""The symbols of one side trace, and the guards that its code puts on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StrictMinMaxConstraint
from torch.utils._sympy.value_ranges import ValueRanges

from ovbridge._torch.symbolic_expressions import Expression, InexpressibleError, translate

type Size = int | torch.SymInt
type Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Symbols(ShapeEnv):
    """A shape environment that speaks the host protocol. `locate` gives the op and the module that are running."""

    def __init__(self, locate: Callable[[], dict[str, str]]) -> None:
        # Sizes that merely happen to be equal, or to be 1, must stay independent.
        super().__init__(
            duck_shape=False,
            specialize_zero_one=False,
            allow_scalar_outputs=False,
            allow_dynamic_output_shape_ops=False,
            should_record_events=False,
        )
        self._locate = locate
        self._declared: dict[sympy.Symbol, Expression] = {}
        self._places: dict[sympy.Basic, dict[str, str]] = {}
        self._translated: dict[sympy.Basic, Expression] = {}
        self._extents: set[sympy.Basic] = set()
        self._assuming = False

    def declare(self, traced: int, low: int, high: int) -> Size:
        """Make the symbol for one size of an input."""
        index = len(self._declared)
        if low == high or traced == 0:
            return traced
        low = max(low, 1)
        limits = StrictMinMaxConstraint(vr=ValueRanges(low, high), warn_only=False)
        symbol = self.create_symbol(traced, ConstantSource(f"size{index}"), DimDynamic.DYNAMIC, limits)
        self.size_like.add(symbol)
        self._declared[symbol] = ["symbol", index, traced, low, high]
        return self.create_symintnode(symbol, hint=traced)

    def express(self, size: Size) -> Expression:
        """Give a size in the protocol's form. One that has no such form is pinned."""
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
        """Express a tensor's sizes. Many ops treat an empty tensor differently, so whether it is one is guarded."""
        for size in sizes:
            if isinstance(size, torch.SymInt) and size.node.expr not in self._extents:
                self._extents.add(size.node.expr)
                bool(size > 0)
        return [self.express(size) for size in sizes]

    def pin(self, values: Iterable[Symbolic]) -> None:
        """Hold the symbols behind these values at their traced sizes."""
        for value in values:
            for symbol in value.node.expr.free_symbols:
                self.evaluate_expr(symbol)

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

    def conditions(self) -> list[dict[str, Any]]:
        """Give the guards for `ovb_trace_finish`."""
        found = [guard.expr for guard in self.guards]
        found += [check.expr for checks in self.deferred_runtime_asserts.values() for check in checks]
        return [{"size": self._condition(guard), **self._places.get(guard, {})} for guard in dict.fromkeys(found)]

    def _condition(self, guard: sympy.Basic) -> Expression:
        try:
            return translate(guard, self._declared)
        except InexpressibleError:
            pinned = (sympy.Eq(symbol, self.var_to_val[symbol]) for symbol in guard.free_symbols)
            return translate(sympy.And(*pinned), self._declared)

    def _log_guard(self, prefix: str, g: sympy.Basic, forcing_spec: bool) -> None:
        if g not in self._places:
            self._places[g] = self._locate()


def traced_value(value: Any) -> Any:
    """What a number, symbolic or not, is in the traced call."""
    return value.node.require_hint() if isinstance(value, SYMBOLIC) else value


def is_symbolic(value: object) -> bool:
    """Whether this is a number that still depends on a symbol."""
    return isinstance(value, SYMBOLIC) and bool(value.node.expr.free_symbols)
