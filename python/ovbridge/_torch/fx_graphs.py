"""Makes the FX graphs of torch.compile and torch.export fit for the recorder, which runs their generated code."""

import copy
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch.fx import GraphModule

aten = torch.ops.aten

LARGEST_SIZE = 1 << 24  # That a dynamic plan takes.

# A global of each prepared graph's code: the path and the class of the module behind each line.
_PLACES = "_ovbridge_places"


def cond(predicate: Any, if_true: GraphModule, if_false: GraphModule, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false).forward(*operands)


def while_loop(goes_on: GraphModule, body: GraphModule, carried: Sequence[Any], fixed: Sequence[Any]) -> Any:
    values = tuple(value.clone() if isinstance(value, Tensor) else value for value in carried)
    while goes_on.forward(*values, *fixed):
        values = tuple(body.forward(*values, *fixed))
    return values


class _CustomFunction(torch.autograd.Function):
    """An autograd function of the model's, which Dynamo has captured as two graphs."""

    @staticmethod
    def forward(ctx: Any, parts: tuple[GraphModule, GraphModule, Sequence[Any], Sequence[int]], *_: Tensor) -> Any:
        forward, ctx.backward_graph, args, constant_outputs = parts
        output, ctx.kept = forward.forward(None, *args)
        if constant_outputs:
            ctx.mark_non_differentiable(*[output[index] for index in constant_outputs])
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        found = ctx.backward_graph.forward(None, *gradients, *ctx.kept)
        return None, *(found if isinstance(found, (tuple, list)) else [found])


def custom_function(
    forward: GraphModule, backward: GraphModule, *args: Any, args_tensor_mask: list[bool], non_differentiable_idx: Any
) -> Any:
    parts = forward, backward, args, non_differentiable_idx
    return _CustomFunction.apply(parts, *args[: sum(args_tensor_mask)])  # type: ignore[no-untyped-call]


def checkpoint(body: GraphModule, *operands: Any, **settings: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(body.forward, *operands, **settings)


def assert_scalar(condition: Any, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def assert_tensor_metadata(
    tensor: Tensor, size: Any = None, stride: Any = None, dtype: Any = None, **rest: Any
) -> None:
    if size is not None or stride is not None or dtype not in (None, tensor.dtype):
        aten._assert_tensor_metadata.default(tensor, size, stride, dtype, **rest)


# What Python can answer itself leaves a check or a guard, where the op would end the trace or fall back.
_PLAIN_FORMS: dict[Any, Callable[..., Any]] = {
    torch.ops.higher_order.autograd_function_apply: custom_function,
    torch.ops.higher_order.cond: cond,
    torch.ops.higher_order.while_loop: while_loop,
    tag_activation_checkpoint: checkpoint,
    aten._assert_scalar.default: assert_scalar,
    aten._assert_tensor_metadata.default: assert_tensor_metadata,
}
_METHODS = {aten.sym_size.int: "size", aten.sym_numel.default: "numel", aten.sym_stride.int: "stride"}


def prepare(module: GraphModule, path_of: Callable[[str], str] = str) -> GraphModule:
    """Rewrite a graph in place. `path_of` gives a module's path from its name in `nn_module_stack`."""
    for name, child in module.named_children():
        if isinstance(child, GraphModule):  # Others may be using it.
            setattr(module, name, prepare(GraphModule(child, copy.deepcopy(child.graph)), path_of))
    nodes = list(module.graph.nodes)
    for node in nodes:
        if node.op == "call_function" and node.target in _METHODS:
            node.op, node.target = "call_method", _METHODS[node.target]
        elif node.op == "call_function":
            node.target = _PLAIN_FORMS.get(node.target, node.target)
    module.recompile()
    places = {}
    for line, index in module._lineno_map.items():
        if index is not None and (stack := nodes[index].meta.get("nn_module_stack")):
            name, cls = next(reversed(stack.values()))
            if not name.startswith("_empty_nn_module_stack"):
                places[line] = path_of(name), getattr(cls, "__name__", str(cls)).rpartition(".")[2]
    module.forward.__globals__[_PLACES] = places
    return module


def place_of(frame: FrameType) -> tuple[str, str] | None:
    """The path and the class of the module that the running line came from, if the frame is a prepared graph's."""
    places = frame.f_globals.get(_PLACES)
    return places.get(frame.f_lineno - frame.f_code.co_firstlineno) if places else None


def ranges_of(fake: Tensor) -> dict[int, tuple[int, int]]:
    """The smallest and the largest value of each symbolic size, as the `dynamic` option takes them."""
    ranges: dict[int, tuple[int, int]] = {}
    for dim, size in enumerate(fake.shape):
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
            bounds = size.node.shape_env.bound_sympy(size.node.expr)
            ranges[dim] = int(min(max(bounds.lower, 1), LARGEST_SIZE)), int(min(bounds.upper, LARGEST_SIZE))
    return ranges
