"""Makes a TorchScript graph fit to be traced. native/tap/script_graph.cpp does the same for TorchSharp."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ovbridge._torch.tensors import torch_c

# What TorchScript can do without the dispatcher.
_UNSEEN = frozenset(
    """
    prim::tolist prim::Print prim::PythonOp prim::fork prim::CallMethod prim::CallFunction prim::SetAttr
    aten::manual_seed aten::tensor aten::as_tensor aten::_pack_padded_sequence
    """.split()  # noqa: SIM905
)
_UNSEEN_ARGUMENTS = ("Tensor batch_sizes", "Tensor tensor_indices_or_sections")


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
    if isinstance(constant, Tensor) and constant.dtype == torch.int64 and not constant.ndim:
        constant = constant.item()
    return graph.insertConstant(constant) if type(constant) is int else None


def _is_natural(integer: Any) -> bool:
    """Whether it cannot be negative."""
    node = integer.node()
    if node.kind() in ("aten::add", "aten::mul", "aten::floordiv"):
        return all(map(_is_natural, node.inputs()))
    return bool(node.kind() == "aten::size" or (node.kind() == "prim::Constant" and integer.toIValue() >= 0))


def _integer_op(node: Any, integers: list[Any]) -> str | None:
    """The op that computes on these integers what the node computes on their tensors."""
    kind: str = node.kind()
    setting = [each.toIValue() for each in node.inputs()][2:]
    if (kind in ("aten::add", "aten::sub") and setting == [1]) or (
        kind in ("aten::mul", "aten::remainder") and not setting
    ):
        return kind
    floors = setting == ["floor"] or (setting == ["trunc"] and all(map(_is_natural, integers)))
    return (
        "aten::floordiv" if (kind == "aten::floor_divide" and not setting) or (kind == "aten::div" and floors) else None
    )


def traceable_graph(method: Any) -> Any:
    """A copy of a method's graph without the tensors that `torch.jit.trace` wraps sizes in, which no op makes."""
    graph = method.inlined_graph
    torch_c._jit_pass_constant_propagation(graph)
    for node in _nodes(graph):
        if node.inputsSize() < 2 or node.outputsSize() != 1 or node.output().type().kind() != "TensorType":
            continue
        with graph.insert_point_guard(node):
            integers = [_integer_in(graph, node.inputsAt(position)) for position in (0, 1)]
            if all(integers) and (op := _integer_op(node, integers)):
                node.output().replaceAllUsesWith(graph.insert("prim::NumToTensor", [graph.insert(op, integers)]))
    torch_c._jit_pass_peephole(graph, True)
    for node in graph.findAllNodes("prim::NumToTensor"):
        with graph.insert_point_guard(node):
            dtype = {"IntType": torch.int64, "BoolType": torch.bool}.get(node.input().type().kind(), torch.float64)
            arguments = [node.input(), *map(graph.insertConstant, (dtype, None, None, None))]
            node.output().replaceAllUsesWith(graph.insertNode(graph.create("aten::scalar_tensor", arguments)).output())
    torch_c._jit_pass_dce(graph)
    return graph
