"""TorchScript modules: what they hold, and a way to run them in which a trace sees every op.

A module's own executor fuses ops once it is warm, and fused kernels pass the dispatcher by. A trace therefore runs a
copy of the graph that is never optimised. native/tap/script.cpp does the same for TorchSharp.
"""

import operator
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.jit import ScriptModule
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from ovbridge._torch.nodes import Change, Place
from ovbridge._torch.stores import ATTRIBUTES, MISSING, Slot
from ovbridge._torch.tensors import torch_c

# What TorchScript can do without the dispatcher.
_UNSEEN = frozenset(
    """
    prim::tolist prim::Print prim::PythonOp prim::fork prim::CallMethod prim::CallFunction prim::SetAttr
    aten::manual_seed aten::tensor aten::as_tensor aten::_pack_padded_sequence
    """.split()  # noqa: SIM905
)
_UNSEEN_ARGUMENTS = ("Tensor batch_sizes", "Tensor tensor_indices_or_sections")
_INTEGER_FORMS = {"aten::add": "add", "aten::sub": "sub", "aten::mul": "mul", "aten::floor_divide": "floordiv"}
_PLAIN = (bool, int, float, complex, str, torch.device, type(None))
_read_attribute = torch_c.ScriptModule.getattr


def _nodes(block: Any) -> Iterator[Any]:
    for node in list(block.nodes()):
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def unseen_op(graph: Any) -> str | None:
    """An op of the graph that reads, writes or calls something behind a trace's back."""
    for node in _nodes(graph):
        kind: str = node.kind()
        formats = kind in ("aten::format", "aten::str") and any("Tensor" in str(each.type()) for each in node.inputs())
        if formats or kind in _UNSEEN or any(argument in node.schema() for argument in _UNSEEN_ARGUMENTS):
            return kind
    return None


def _integer_in(graph: Any, value: Any) -> Any:
    """The integer that a tensor of the graph stands for, if it is known to be one."""
    node = value.node()
    if node.kind() == "prim::NumToTensor" and node.input().type().kind() == "IntType":
        return node.input()
    constant = value.toIValue() if node.kind() == "prim::Constant" else None
    is_integer = isinstance(constant, Tensor) and constant.dtype == torch.int64 and not constant.ndim
    return graph.insertConstant(constant.item()) if is_integer else None  # type: ignore[union-attr]


def _unwrap_sizes(graph: Any) -> None:
    """`torch.jit.trace` computes with sizes as tensors, which it makes without the dispatcher."""
    for node in _nodes(graph):
        if (name := _INTEGER_FORMS.get(node.kind())) and node.inputsSize() > 1:
            first, second, *alpha = node.inputs()
            with graph.insert_point_guard(node):
                integers = [_integer_in(graph, first), _integer_in(graph, second)]
                if all(integers) and all(each.toIValue() == 1 for each in alpha):
                    result = graph.insert("prim::NumToTensor", [graph.insert(f"aten::{name}", integers)])
                    node.output().replaceAllUsesWith(result)
    torch_c._jit_pass_peephole(graph, True)
    torch_c._jit_pass_dce(graph)
    for node in graph.findAllNodes("prim::NumToTensor"):
        with graph.insert_point_guard(node):
            dtype = {"IntType": torch.int64, "BoolType": torch.bool}.get(node.input().type().kind(), torch.float64)
            arguments = [node.input(), *map(graph.insertConstant, (dtype, None, None, None))]
            node.output().replaceAllUsesWith(graph.insertNode(graph.create("aten::scalar_tensor", arguments)).output())
    torch_c._jit_pass_dce(graph)


class Script:
    """Watches the attributes of a TorchScript module and its children, which only libtorch holds, and runs it."""

    def __init__(self, module: ScriptModule, place: Place) -> None:
        self._module, self._place = module, place
        names = [
            (child._c, name, f"{path}.{name}".lstrip("."))
            for path, child in module.named_modules(prefix=place.path)
            for name in torch_c.ConcreteModuleType.from_jit_type(child._c._type()).get_attributes()
            if name != "_is_full_backward_hook"
        ]
        self._owners, self._names, self._paths = ([each[part] for each in names] for part in range(3))
        self.values = self.read()
        self._copied = [i for i, (old, new) in enumerate(zip(self.values, self.read(), strict=True)) if old is not new]
        with _disable_current_modes():
            graph = module.forward.inlined_graph
            torch_c._jit_pass_constant_propagation(graph)
            _unwrap_sizes(graph)
            constants = [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
        self._function = torch_c._create_function_from_graph("forward", graph)
        self.unseen_op = unseen_op(graph)
        leaves = tree_leaves(self.values)
        self.tensors = [leaf for leaf in (*leaves, *tree_leaves(constants)) if isinstance(leaf, Tensor)]
        self.is_opaque = not all(isinstance(leaf, (Tensor, *_PLAIN)) for leaf in leaves)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """What the module's own does."""
        method = self._module.forward
        omitted = method.schema.arguments[1 + len(args) :]
        required = {each.name for each in omitted if not each.has_default_value()}
        if self.unseen_op or not required <= kwargs.keys() <= {each.name for each in omitted}:
            return method(*args, **kwargs)
        rest = [kwargs.get(each.name, each.default_value) for each in omitted]
        # Below autograd, recurrent layers arrive whole.
        below = nullcontext() if torch.is_grad_enabled() else torch_c._AutoDispatchBelowAutograd()
        with torch.jit.optimized_execution(False), below:
            return self._function(self._module._c, *args, *rest)

    def unchanged(self) -> bool:
        now = self.read()
        for index in self._copied:
            if _is_equal(now[index], self.values[index]):
                now[index] = self.values[index]
        return all(map(operator.is_, now, self.values))

    def words(self) -> None:
        return None

    def changes(self) -> Iterator[Change]:
        for path, old, new in zip(self._paths, self.values, self.read(), strict=True):
            if not _is_equal(old, new):
                yield Change(Slot(self._module, ATTRIBUTES, MISSING, path, self._place.module), old, new, False)

    def write(self, values: list[Any]) -> None:
        for owner, name, value, now in zip(self._owners, self._names, values, self.read(), strict=True):
            if not _is_equal(value, now):
                owner.setattr(name, value)

    def read(self) -> list[Any]:
        return list(map(_read_attribute, self._owners, self._names))


def _is_equal(first: Any, second: Any) -> bool:
    """Each read of a number or a container makes a new one."""
    if first is second or type(first) is not type(second) or isinstance(first, Tensor):
        return first is second
    if isinstance(first, dict):
        return _is_equal([*first.items()], [*second.items()])
    if isinstance(first, (list, tuple)):
        return len(first) == len(second) and all(map(_is_equal, first, second))
    return not isinstance(first, _PLAIN) or repr(first) == repr(second)
