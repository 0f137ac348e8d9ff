"""The ops that a model's code asked for, in a form that two side traces can be compared by."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from ovbridge._torch.symbolic_sizes import SYMBOLIC


class Script:
    """Lists each op with where its tensors came from, its other arguments, and the sizes of its results."""

    def __init__(self) -> None:
        self._lines: list[Any] = []
        self._names: dict[int, str] = {}

    def name_inputs(self, inputs: Sequence[Tensor]) -> None:
        self._names.update({id(tensor): f"input {index}" for index, tensor in enumerate(inputs)})

    def add(self, op: Any, arguments: Any, result: Any = None) -> None:
        # Python skips this op for a tensor that is contiguous already, as more are at a size of one.
        if op is torch.ops.aten.contiguous.default:
            self._names[id(result)] = self._name(arguments[0][0])
            return
        given = result.tolist() if op is torch.ops.aten.lift_fresh.default else tree_map(self._name, arguments)
        results = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        self._names.update({id(tensor): f"result {len(self._lines)}.{index}" for index, tensor in enumerate(results)})
        self._lines.append((op, given, [[*map(self._name, tensor.shape)] for tensor in results]))

    def at(self, values: Mapping[sympy.Symbol, int]) -> Any:
        """The lines, with numbers in place of some symbols."""
        numbers = {symbol: sympy.Integer(value) for symbol, value in values.items()}
        return tree_map(lambda leaf: leaf.xreplace(numbers) if isinstance(leaf, sympy.Basic) else leaf, self._lines)

    def _name(self, value: object) -> Any:
        if isinstance(value, Tensor):
            return self._names.get(id(value), f"captured {id(value)}")
        return value.node.expr if isinstance(value, SYMBOLIC) else value
